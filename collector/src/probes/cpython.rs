//! CPython 3.11 reaches its `function__entry` probe only on the slow path that the semaphore of
//! its `line` probe turns on. On its own, that probe would record nothing.

use std::ops::Range;

use object::elf::PF_X;

use super::image::ProbeElf;
use super::{Probe, ProbeLocation, ProbeSite, UsdtSemaphore};

/// As values of `Py_Version`. The first releases of 3.11 are reported to crash on that path.
const AFFECTED: Range<i32> = 0x030b_0200..0x030c_0000;
/// A breakpoint here holds the semaphore up, and costs nothing, where one on each line would.
const NEVER_CALLED: &str = "Py_FatalError";
const NOTICE: &str = "Python 3.11 fires function__entry only while the semaphore of python:line is \
                      up, so that is raised too; it slows the interpreter";

/// Gives `function__entry` a site that raises the semaphore of `line`, if the file needs one.
pub fn mend(image: &ProbeElf, probes: &mut [Probe]) -> Option<()> {
    let position = |name| probes.iter().position(|probe| probe.name == name);
    let (entry, line) = (
        position("python:function__entry")?,
        position("python:line")?,
    );
    let ProbeLocation::File {
        offset: line,
        semaphore: Some(semaphore),
    } = probes[line].sites[0].location
    else {
        return None;
    };
    let symbols = image.symbols().ok()?;
    let address = |name| Some(symbols.iter().find(|symbol| symbol.name == name)?.address);
    image
        .int_at(address("Py_Version")?)
        .filter(|version| AFFECTED.contains(version))?;
    let offset = image.offset(address(NEVER_CALLED)?, PF_X)?;
    let distance = semaphore.distance.wrapping_add(line).wrapping_sub(offset);
    probes[entry].sites.push(ProbeSite {
        location: ProbeLocation::File {
            offset,
            semaphore: Some(UsdtSemaphore {
                distance,
                ..semaphore
            }),
        },
        arguments: Vec::new(),
        is_entry: false,
        call: None,
        only_for_semaphore: Some(NOTICE),
        semaphore_out_of_reach: false,
    });
    Some(())
}
