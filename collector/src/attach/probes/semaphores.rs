//! Raises the [shadowed](Semaphore::shadowed) semaphores that the kernel misses in new processes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::since;
use crate::kernel::event::PerfEvent;
use crate::kernel::probe::ProbePmu;
use crate::plan::probes::Breakpoint;
use crate::probes::{
    InodeId, ProbeLocation, ProbedFile, ProbedProcess, SemaphoreResult, UsdtSemaphore,
};

/// How long a loader may take between a file's code and its data.
const LOADER_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Semaphores {
    procfs: PathBuf,
    files: BTreeMap<InodeId, SitesBySemaphore>,
    /// Processes that have mapped one of `files`, with when they did and when we heard.
    pending: BTreeMap<(u32, InodeId), (u64, Instant)>,
    hold: Option<EntryPointStop>,
}

/// The attached sites of one file, by semaphore.
struct SitesBySemaphore {
    file: Arc<ProbedFile>,
    sites: BTreeMap<u64, Vec<(u64, UsdtSemaphore)>>,
    reported: bool,
}

/// The command, which stops at its entry point: its files are all mapped there, and it has not run.
struct EntryPointStop {
    pid: Pid,
    trap: PerfEvent,
}

impl Semaphores {
    pub fn new(procfs: &Path) -> Self {
        Self {
            procfs: procfs.to_owned(),
            files: BTreeMap::new(),
            pending: BTreeMap::new(),
            hold: None,
        }
    }

    /// Takes the breakpoints that are in force.
    pub fn settle<'a>(&mut self, breakpoints: impl Iterator<Item = &'a Breakpoint<'a>>) {
        self.files
            .values_mut()
            .for_each(|guarded| guarded.sites.clear());
        for breakpoint in breakpoints {
            if let ProbeLocation::File { offset, semaphore } = breakpoint.site.location
                && let Some(semaphore) = semaphore.filter(|semaphore| semaphore.shadowed)
                && let Some(file) = &breakpoint.found.file
            {
                let guarded = self
                    .files
                    .entry(file.id())
                    .or_insert_with(|| SitesBySemaphore {
                        file: Arc::clone(file),
                        sites: BTreeMap::new(),
                        reported: false,
                    });
                let sites = guarded.sites.entry(semaphore.offset).or_default();
                // Two events on one site share its breakpoint.
                if !sites.contains(&(offset, semaphore)) {
                    sites.push((offset, semaphore));
                }
            }
        }
        self.files.retain(|_, guarded| !guarded.sites.is_empty());
    }

    /// Whether [`Semaphores::tick`] has something to wait for.
    pub fn is_busy(&self) -> bool {
        self.hold.is_some() || !self.pending.is_empty()
    }

    /// Holds the command `pid` at its entry point, if one of its `files` needs that. The first of
    /// them is its program. Call it before the command is released.
    pub fn hold_command(&mut self, pid: u32, files: &[PathBuf], sysfs: &Path) -> Result<()> {
        let mut guarded = self.files.values().map(|guarded| guarded.file.path());
        if !guarded.any(|path| files.iter().any(|own| own == path)) {
            return Ok(());
        }
        let program = ProbedFile::open(&files[0])?;
        if let (Some(entry), Some(pid)) = (program.entry()?, Pid::from_raw(pid as i32)) {
            let trap =
                ProbePmu::uprobe(sysfs)?.stop_at(program.proc_fd_path(), entry, pid.as_raw_pid());
            let trap =
                trap.with_context(|| format!("cannot probe the entry point of {program}"))?;
            self.hold = Some(EntryPointStop { pid, trap });
        }
        Ok(())
    }

    /// Hears that the process `pid` mapped `file` at `time_ns`.
    pub fn note(&mut self, pid: u32, file: InodeId, time_ns: u64) {
        let is_held = matches!(&self.hold, Some(hold) if hold.pid.as_raw_pid() == pid as i32);
        if self.files.contains_key(&file) && !is_held {
            self.pending.insert((pid, file), (time_ns, Instant::now()));
        }
    }

    pub fn tick(&mut self) {
        if let Some(hold) = self.hold.take_if(|hold| hold.has_stopped() != Ok(false)) {
            let process = ProbedProcess::new(&self.procfs, hold.pid.as_raw_pid() as u32);
            self.files
                .values()
                .for_each(|guarded| _ = guarded.raise(&process));
        }
        self.pending.retain(|&(pid, file), &mut (time_ns, heard)| {
            let Some(guarded) = self.files.get_mut(&file) else {
                return false;
            };
            let raised = guarded.raise(&ProbedProcess::new(&self.procfs, pid));
            if raised != SemaphoreResult::Already
                && raised != SemaphoreResult::NotYet
                && !guarded.reported
            {
                guarded.reported = true;
                log::warn!(
                    "the semaphores of {} were raised {} after process {pid} loaded it, and so \
                     will be in others; hits before that are missed. Link it with \
                     -Wl,-z,separate-loadable-segments",
                    guarded.file,
                    since(time_ns)
                );
            }
            raised == SemaphoreResult::NotYet && heard.elapsed() < LOADER_TIMEOUT
        });
    }
}

impl SitesBySemaphore {
    fn raise(&self, process: &ProbedProcess) -> SemaphoreResult {
        let results = self.sites.values().map(|sites| {
            let raised = process.raise_semaphore(&self.file, sites);
            raised
                .inspect_err(|error| log::debug!("{error:#}"))
                .unwrap_or(SemaphoreResult::TooLate)
        });
        results.max().unwrap_or(SemaphoreResult::Already)
    }
}

impl EntryPointStop {
    fn has_stopped(&self) -> rustix::io::Result<bool> {
        let changes = WaitIdOptions::STOPPED | WaitIdOptions::EXITED;
        let peek = WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        Ok(waitid(WaitId::Pid(self.pid), changes | peek)?.is_some())
    }
}

impl Drop for EntryPointStop {
    fn drop(&mut self) {
        // Neither fails while the command is our child, and after that nothing is held.
        let _ = self.trap.switch(false);
        if self.has_stopped().is_ok() {
            let _ = kill_process(self.pid, Signal::CONT);
        }
    }
}
