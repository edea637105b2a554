//! The sites at which calls of a program's functions begin and end.
//!
//! The kernel's return probe replaces the return address. That aborts C++ exceptions, crashes Go,
//! cuts stacks and stops at a depth of 64. So a return is probed at the `ret` instructions, and
//! the kernel's probe is left for the paths on which those cannot be found.

use anyhow::Result;
use object::elf::PF_X;

use super::code_map::CodeMap;
use super::exits::{self, CallExit};
use super::{MatchedProbe, ProbeLocation, ProbeSite, ProbedFile, UsdtOperand};
use crate::symbols::Machine;

/// Where a site is in a call of a function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallPoint {
    /// The file offset of the function.
    pub function: u64,
    pub step: CallStep,
    /// Whether other calls reach it too, so that it counts only after the function's entry.
    pub shared: bool,
    pub is_go: bool,
    /// For [`CallStep::TailCall`] and [`CallStep::ReturnProbe`], what about the function needs it.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CallStep {
    /// The first instruction. Among the sites of a return, it records nothing itself.
    Entry,
    /// A `ret` instruction.
    Return,
    /// A jump to unknown code that may throw. The call is taken to end here, with a result of 0.
    TailCall,
    /// The kernel's return probe, on a jump to unknown code or else on the first instruction.
    ReturnProbe,
}

/// Completes the probes in `found`, whose sites are the entries of functions in `file`. Those on
/// returns get the sites at which the calls end. A Go function that can have none is dropped, and
/// the result says why.
pub fn place_sites(file: &ProbedFile, found: &mut Vec<MatchedProbe>) -> Result<Option<String>> {
    file.inspect(|image| {
        if !image.has_go() && !found.iter().any(|found| found.on_return) {
            return Ok(None);
        }
        let (map, mut refusal) = (CodeMap::read(image)?, None);
        found.retain_mut(|found| {
            let entries = std::mem::take(&mut found.probe.sites);
            let sites = entries
                .iter()
                .map(|entry| sites(&map, entry, found.on_return));
            match sites.collect::<Result<Vec<_>, _>>() {
                Ok(sites) => found.probe.sites = sites.concat(),
                Err(reason) => {
                    refusal = Some(format!(
                        "{} in {file} {reason}, and the kernel's return probe would crash a Go \
                         program; use uprobe: instead",
                        found.probe.name
                    ));
                }
            }
            !found.probe.sites.is_empty()
        });
        Ok(refusal)
    })
}

fn sites(
    map: &CodeMap,
    entry: &ProbeSite,
    on_return: bool,
) -> Result<Vec<ProbeSite>, &'static str> {
    let ProbeLocation::File { offset, .. } = entry.location else {
        return Ok(vec![entry.clone()]);
    };
    let address = map.image.address(offset).ok_or("is not in the file")?;
    let is_go = map.is_go(address);
    let at_entry = |step, reason: Option<&str>| CallExit {
        address,
        step,
        shared: false,
        reason: reason.map(str::to_owned),
    };
    let mut exits = match on_return.then(|| exits::find(map, address)) {
        None => Vec::new(),
        Some(Ok(exits)) => exits,
        Some(Err(reason)) if is_go => return Err(reason),
        Some(Err(reason)) => vec![at_entry(CallStep::ReturnProbe, Some(reason))],
    };
    // A function that never returns has this site alone.
    if exits.is_empty() || exits.iter().any(|exit| exit.shared) {
        exits.push(at_entry(CallStep::Entry, None));
    }
    let site = |exit: CallExit| {
        let mut site = entry.clone();
        site.location = ProbeLocation::File {
            offset: (map.image.offset(exit.address, PF_X)).ok_or("jumps out of the file's code")?,
            semaphore: None,
        };
        if is_go && !on_return {
            let registers = Machine::NATIVE.go_argument_registers();
            for (argument, register) in site.arguments.iter_mut().zip(registers) {
                argument.operand = Ok(UsdtOperand::register(register));
            }
        }
        if exit.step == CallStep::TailCall {
            site.arguments[0].operand = Ok(UsdtOperand::default());
        }
        site.call = Some(CallPoint {
            function: offset,
            step: exit.step,
            shared: exit.shared,
            is_go,
            reason: exit.reason,
        });
        Ok(site)
    };
    exits.into_iter().map(site).collect()
}
