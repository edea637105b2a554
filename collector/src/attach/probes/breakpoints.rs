//! Sets the breakpoints that a plan wants, with our program on each, and lets go of the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use collector_ebpf::probe::ProbeCookie;
use collector_ebpf::table::EventSlot;

use crate::attach::kernel_errors::KernelErrorExplainer;
use crate::attach::links::LinkTable;
use crate::host::privilege::PrivilegedAction;
use crate::kernel::bpf::{BpfLink, BpfProgram, LoadedBpf};
use crate::kernel::event::ANY;
use crate::kernel::probe::ProbePmu;
use crate::plan::probes::{Breakpoint, BreakpointKey, fields};
use crate::plan::recording::{RecordingPlan, RefusedEvent};
use crate::probes::{InodeId, ProbeLocation};

/// The kernel's own code for an unsupported operation, which leaks out of uprobes.
const ENOTSUPP: i32 = 524;
/// The program ignores a hit whose layout does not exist.
const NO_LAYOUT: u16 = u16::MAX;

pub struct Breakpoints {
    sysfs: PathBuf,
    /// The processes to set a file's breakpoints in, or [`ANY`] alone.
    processes: Vec<i32>,
    links: LinkTable<(BreakpointKey, i32)>,
    /// The sites that the kernel has refused, of events that have others.
    skipped: BTreeSet<(BreakpointKey, i32)>,
    warned: BTreeSet<String>,
}

impl Breakpoints {
    pub fn new(sysfs: &Path, processes: Vec<i32>) -> Self {
        Self {
            sysfs: sysfs.to_owned(),
            processes,
            // An idle breakpoint is not free as an idle tracepoint almost is.
            links: LinkTable::new(Duration::ZERO),
            skipped: BTreeSet::new(),
            warned: BTreeSet::new(),
        }
    }

    /// Gives the events that have no site left, and warnings. Until the plan's table is published,
    /// the program ignores the new events.
    pub fn attach(
        &mut self,
        wanted: &BTreeMap<BreakpointKey, Breakpoint>,
        bpf: &mut LoadedBpf,
        refusals: &KernelErrorExplainer,
    ) -> Result<(Vec<RefusedEvent>, Vec<String>)> {
        let count = wanted.len() * self.processes.len();
        if count > self.links.wanted() {
            refusals.check_descriptors(count)?;
        }
        let (mut attached, mut failed) = (BTreeSet::new(), Vec::new());
        for (point, breakpoint) in wanted {
            for &pid in point.file.map_or(&[ANY][..], |_| &self.processes) {
                let key = (point.clone(), pid);
                if self.skipped.contains(&key) {
                    continue;
                }
                let name = &breakpoint.found.probe.name;
                let open = || link(point, breakpoint, pid, &self.sysfs, bpf, refusals);
                let linked = self.links.want(key.clone(), open);
                match linked.with_context(|| format!("cannot attach to {name}"))? {
                    Ok(()) => drop(attached.insert(point.slot)),
                    Err(cause) => failed.push((key, name, cause)),
                }
            }
        }
        let mut refused = BTreeMap::new();
        let mut warnings = Vec::from_iter(wanted.values().flat_map(Breakpoint::warnings));
        for (key, name, cause) in failed {
            if attached.contains(&key.0.slot) {
                warnings.push(format!("left out a site of {name}: {cause}"));
                self.skipped.insert(key);
            } else {
                refused.insert(key.0.slot, cause);
            }
        }
        warnings.retain(|warning| self.warned.insert(warning.clone()));
        Ok((Vec::from_iter(refused), warnings))
    }

    /// Takes the breakpoints of the plan in force. No target maps the files in `unmapped`, so
    /// nothing need wait for their breakpoints to go.
    pub fn settle(
        &mut self,
        wanted: &BTreeMap<BreakpointKey, Breakpoint>,
        plan: &RecordingPlan,
        unmapped: &[InodeId],
    ) {
        self.skipped.retain(|(point, _)| wanted.contains_key(point));
        let slots = BTreeSet::from_iter(wanted.keys().map(|point| point.slot));
        // The table cannot silence a site whose event stays on in another file, or whose slot a
        // failed change took and another event will get.
        let is_heard =
            |slot: EventSlot| slots.contains(&slot) || slot.index() >= plan.events().len();
        self.links.settle(
            |(point, _)| wanted.contains_key(point),
            |(point, _)| {
                is_heard(point.slot) && point.file.is_none_or(|file| !unmapped.contains(&file))
            },
        );
        self.links.close_idle();
        self.links.prune();
    }

    /// The open links: first those that hold a semaphore up, then the others.
    pub fn into_links(self) -> (Vec<BpfLink>, Vec<BpfLink>) {
        let (mut guarded, mut plain) = (Vec::new(), Vec::new());
        for ((point, _), link) in self.links.into_open() {
            match point.location {
                ProbeLocation::File {
                    semaphore: Some(_), ..
                } => guarded.push(link),
                _ => plain.push(link),
            }
        }
        (guarded, plain)
    }
}

/// The outer error would meet any probe. The inner one is this site's own.
fn link(
    point: &BreakpointKey,
    Breakpoint {
        found,
        site,
        format,
    }: &Breakpoint,
    pid: i32,
    sysfs: &Path,
    bpf: &mut LoadedBpf,
    refusals: &KernelErrorExplainer,
) -> Result<Result<BpfLink, String>> {
    let (pmu, program, need) = match found.file {
        Some(_) => (
            ProbePmu::uprobe(sysfs)?,
            BpfProgram::UserProbe,
            PrivilegedAction::Uprobes,
        ),
        None => (
            ProbePmu::kprobe(sysfs)?,
            BpfProgram::KernelProbe,
            PrivilegedAction::Kprobes,
        ),
    };
    let layout = match site.only_for_semaphore {
        Some(_) => NO_LAYOUT,
        None => bpf.layout_index(&fields::layout(format, site))?,
    };
    let cookie = ProbeCookie::new(point.slot, layout);
    let path = found.file.as_ref().map(|file| file.route());
    let attached = match pmu.open(path, &site.location, found.on_return, pid) {
        Ok(event) => bpf.attach(program, event, cookie.0)?,
        Err(error) => Err(error),
    };
    let error = match attached {
        Ok(link) => return Ok(Ok(link)),
        Err(error) => error,
    };
    Ok(Err(match (error.raw_os_error(), &found.file) {
        (Some(libc::EACCES | libc::EPERM | libc::EMFILE | libc::ENFILE | libc::ENOMEM), _) => {
            return Err(refusals.explain(error, need));
        }
        (Some(libc::ESRCH), _) => format!("process {pid} has ended"),
        (Some(ENOTSUPP | libc::EOPNOTSUPP | libc::ENOEXEC | libc::EILSEQ), _) => {
            "the kernel cannot step over its instruction".into()
        }
        (Some(libc::EINVAL), Some(file)) => format!(
            "the kernel refuses a breakpoint there in {file}; another tracer may have one with \
             another semaphore"
        ),
        (Some(libc::EINVAL | libc::ENOENT | libc::EBUSY | libc::EADDRNOTAVAIL), None) => {
            "the kernel does not let this function be probed".into()
        }
        _ => format!("the kernel refuses it: {error}"),
    }))
}
