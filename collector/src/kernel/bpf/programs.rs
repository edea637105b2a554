//! Loads the programs that handle hits, each when it is first needed, and attaches them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, bail};
use aya::programs::{Program as Loadable, ProgramError};
use aya::util::KernelVersion;

use super::{LoadedBpf, syscall};
use crate::kernel::event::PerfEvent;

/// A program that handles hits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BpfProgram {
    /// For a tracepoint whose record has at least this one of the `DIRECT_LENGTHS`. Its cookie is
    /// a `TracepointCookie`, as are those of the next two.
    Tracepoint(usize),
    /// For a tracepoint that is about other tasks too.
    Scheduler,
    /// For `sched_switch` in its usual layout.
    ContextSwitch,
    /// For `raw_syscalls:sys_enter`.
    SyscallEnter,
    /// For `raw_syscalls:sys_exit`.
    SyscallExit,
    /// For uprobes and uretprobes. Its cookie is a `ProbeCookie`.
    UserProbe,
    /// For kprobes and kretprobes. Its cookie is a `ProbeCookie`.
    KernelProbe,
    /// For the sampling event that [`LoadedBpf::assign_sampler`] gave this number.
    Sampler(usize),
}

impl BpfProgram {
    fn name(self) -> String {
        match self {
            Self::Tracepoint(length) => format!("tracepoint_{length}"),
            Self::Scheduler => "scheduler".into(),
            Self::ContextSwitch => "context_switch".into(),
            Self::SyscallEnter => "syscall_enter".into(),
            Self::SyscallExit => "syscall_exit".into(),
            Self::UserProbe => "user_probe".into(),
            Self::KernelProbe => "kernel_probe".into(),
            Self::Sampler(number) => format!("sample_{number}"),
        }
    }
}

/// A program on a perf event. It keeps the event open. Closing it can take tens of milliseconds.
pub struct BpfLink(OwnedFd);

impl From<BpfLink> for OwnedFd {
    fn from(link: BpfLink) -> Self {
        link.0
    }
}

impl LoadedBpf {
    /// The program, loaded.
    pub fn program(&mut self, program: BpfProgram) -> Result<BorrowedFd<'_>> {
        let name = program.name();
        if !self.loaded.contains(&program) {
            self.load_program(&name)?;
            self.loaded.push(program);
        }
        self.descriptor(&name)
    }

    /// Attaches `program` to `event`. The outer error is ours, and the inner one is the kernel's
    /// refusal of this event.
    pub fn attach(
        &mut self,
        program: BpfProgram,
        event: PerfEvent,
        cookie: u64,
    ) -> Result<io::Result<BpfLink>> {
        let program = self.program(program)?;
        Ok(syscall::link_perf_event(program, event.as_fd(), cookie).map(BpfLink))
    }

    /// The hits, of any task, that the kernel did not show to our programs because they interrupted
    /// a BPF program. Kernels before 6.7 do not count them.
    pub fn missed(&self) -> Option<u64> {
        let misses = |program: &BpfProgram| {
            syscall::recursion_misses(self.descriptor(&program.name()).ok()?).ok()
        };
        let missed = self.loaded.iter().map(misses).sum::<Option<u64>>()?;
        let counts = KernelVersion::current().is_ok_and(|v| v >= KernelVersion::new(6, 7, 0));
        (counts || missed > 0).then_some(missed)
    }

    fn descriptor(&self, name: &str) -> Result<BorrowedFd<'_>> {
        let program = self.ebpf.program(name).with_context(|| missing(name))?;
        Ok(program.fd()?.as_fd())
    }

    pub(super) fn load_program(&mut self, name: &str) -> Result<&mut Loadable> {
        let program = self.ebpf.program_mut(name).with_context(|| missing(name))?;
        let loaded = match program {
            _ if program.fd().is_ok() => Ok(()),
            Loadable::TracePoint(program) => program.load(),
            Loadable::RawTracePoint(program) => program.load(),
            Loadable::UProbe(program) => program.load(),
            Loadable::KProbe(program) => program.load(),
            Loadable::PerfEvent(program) => program.load(),
            Loadable::Iter(program) => program.load("task", &aya::Btf::from_sys_fs()?),
            _ => bail!(missing(name)),
        };
        match loaded {
            Ok(()) => Ok(program),
            Err(ProgramError::LoadError {
                io_error,
                verifier_log,
            }) => {
                let log = verifier_log.to_string();
                log::debug!("the verifier's log for {name}:\n{log}");
                let lines: Vec<&str> = log.lines().collect();
                bail!(
                    "the kernel refused the BPF program {name}: {io_error}. perfsieve needs Linux \
                     6.1 or later; `perfsieve doctor` checks this host. The verifier's last words:\n{}",
                    lines[lines.len().saturating_sub(12)..].join("\n")
                )
            }
            Err(error) => Err(error).with_context(|| format!("cannot load the BPF program {name}")),
        }
    }
}

fn missing(name: &str) -> String {
    format!("the BPF object has no program {name}")
}
