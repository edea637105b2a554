//! Finds probes: USDT notes and functions in ELF files, and functions in the kernel.

mod arch;
mod binary;
mod branches;
mod calls;
mod catalog;
mod code_map;
mod cpython;
mod exits;
mod functions;
mod image;
mod loader;
mod lttng;
mod names;
pub mod operand;
mod process;
pub mod python;
mod select;
mod usdt;

pub use crate::kernel::probe::{ProbeLocation, UsdtSemaphore};
pub use arch::Register;
pub use binary::{InodeId, ProbedFile};
pub use calls::{CallPoint, CallStep};
pub use catalog::{MatchedProbe, ProbeFiles, ScannedFile, SearchScope};
pub use functions::DemangledName;
pub use loader::LibrarySearch;
pub use operand::UsdtOperand;
pub use process::{ProbedProcess, SemaphoreResult};

/// The most arguments that `<sys/sdt.h>` can describe.
const MAX_ARGUMENTS: usize = 12;

/// A named point of one file, or of the kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    /// What patterns are matched against: `provider:name`, or the function.
    pub name: String,
    /// The `system:name` of the event that it is recorded as.
    pub event: String,
    /// Never empty. Inlining gives one probe many sites.
    pub sites: Vec<ProbeSite>,
}

/// One instruction to trap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProbeSite {
    pub location: ProbeLocation,
    pub arguments: Vec<ProbeArgument>,
    /// For a site that records nothing, why its semaphore is wanted.
    pub only_for_semaphore: Option<&'static str>,
    /// Whether it has a semaphore that the file does not hold, as in `.bss`. The kernel cannot
    /// raise that, and if we did, nothing would lower it after a `SIGKILL`.
    pub semaphore_out_of_reach: bool,
    /// Whether it is where calls of a function arrive.
    pub is_entry: bool,
    /// For the returns of a program's function, and for the entries in a Go program.
    pub call: Option<CallPoint>,
}

impl ProbeSite {
    pub fn step(&self) -> Option<CallStep> {
        self.call.as_ref().map(|call| call.step)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProbeArgument {
    /// The field that it is recorded as.
    pub name: String,
    /// The operand as its note spells it. A function's arguments have none.
    pub text: String,
    /// Where it is, or why we cannot tell.
    pub operand: Result<UsdtOperand, String>,
}

/// `name` with only the characters that readers of a format file accept in one.
fn identifier(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}
