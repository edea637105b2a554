//! Tells the kernel which tasks are in scope.

use std::io;
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use anyhow::{Context, Result};
use aya::maps::HashMap;
use aya::programs::{Iter, RawTracePoint};
use collector_ebpf::scope::{
    MAX_CGROUPS, MAX_COMM_PATTERNS, PID_LIMIT, PathHash, flag, mode, target_key,
};
use collector_ebpf::state::ControlBlock;
use collector_ebpf::table::GlobAutomaton;
use zerocopy::IntoBytes;

use super::LoadedBpf;
use crate::kernel::memory::SharedMmap;

/// A target, by its id in our PID namespace.
#[derive(Clone, Copy, Debug)]
pub enum ScopeTarget {
    Process(u32),
    Thread(u32),
    /// A command that is held before its `exec`.
    Held(u32),
}

/// What is known of a target cgroup.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CgroupTarget {
    /// While it exists.
    pub id: Option<u64>,
    pub path: Option<PathHash>,
}

/// The scope flags that the programs keep, one byte for each pid.
pub struct TaskScopeMap(pub(super) SharedMmap);

impl TaskScopeMap {
    /// Whether a thread, by its id on the host, is a named target or descends from one.
    pub fn has_member(&self, tid: u32) -> bool {
        self.0.u8(tid as usize % PID_LIMIT).load(Relaxed) & flag::MEMBER != 0
    }

    /// Whether a process is in a scope whose targets come and go. Only such a scope may ask.
    pub fn has_process(&self, pid: u32) -> bool {
        self.0
            .u8(PID_LIMIT + pid as usize % PID_LIMIT)
            .load(Relaxed)
            & flag::OF_PROCESS
            != 0
    }
}

impl LoadedBpf {
    /// Starts to follow tasks as they are made, and then marks those that exist.
    pub fn start_scope(&mut self, targets: &[ScopeTarget], comms: &[GlobAutomaton]) -> Result<()> {
        let size = MAX_COMM_PATTERNS * size_of::<GlobAutomaton>();
        // SAFETY: no program is attached yet.
        let patterns = unsafe {
            self.control
                .bytes_mut(offset_of!(ControlBlock, comms), size)
        };
        patterns[..size_of_val(comms)].copy_from_slice(comms.as_bytes());

        let mut hooks = vec![
            ("task_created", "task_newtask"),
            ("task_renamed", "task_rename"),
            ("task_executed", "sched_process_exec"),
        ];
        if self.settings.scope & mode::DYNAMIC != 0 {
            hooks.push(("task_moved", "cgroup_attach_task"));
        }
        if self.settings.scope & mode::BY_CGROUP != 0 {
            hooks.push(("cgroup_made", "cgroup_mkdir"));
        }
        for (name, tracepoint) in hooks {
            self.hook(name, tracepoint)?;
        }
        self.add_targets(targets)?;
        // Only now do the programs know which namespace is ours.
        if self.settings.scope & mode::NAMESPACED != 0 {
            self.hook("task_exiting", "sched_process_exit")?;
        }
        Ok(())
    }

    /// Marks these tasks as targets.
    pub fn add_targets(&mut self, targets: &[ScopeTarget]) -> Result<()> {
        self.store_targets(targets.iter().map(|&target| entry(target)))?;
        self.mark_existing_tasks()?;
        // A later pass must not mark a stranger that has got a target's pid.
        self.store_targets(targets.iter().map(|&target| (entry(target).0, 0)))
    }

    fn store_targets(&mut self, mut entries: impl Iterator<Item = (u64, u8)>) -> Result<()> {
        let map = self.ebpf.map_mut("TARGETS").context("no map of targets")?;
        let mut waiting: HashMap<_, u64, u8> = map.try_into()?;
        Ok(entries.try_for_each(|(key, flags)| waiting.insert(key, flags, 0))?)
    }

    fn hook(&mut self, name: &str, tracepoint: &str) -> Result<()> {
        let program: &mut RawTracePoint = self.load_program(name)?.try_into()?;
        program
            .attach(tracepoint)
            .with_context(|| format!("cannot attach to the raw tracepoint {tracepoint}"))?;
        Ok(())
    }

    /// Sets the target cgroups, always in the same order. [`LoadedBpf::mark_existing_tasks`] applies them
    /// to the tasks that are there already.
    pub fn set_cgroups(&self, targets: &[CgroupTarget]) {
        for (index, target) in targets.iter().take(MAX_CGROUPS).enumerate() {
            let place = |array: usize| self.control.u64(array + index * size_of::<u64>());
            place(offset_of!(ControlBlock, cgroups)).store(target.id.unwrap_or(0), SeqCst);
            place(offset_of!(ControlBlock, cgroup_paths))
                .store(target.path.map_or(0, |hash| hash.0), SeqCst);
        }
    }

    /// Runs the seeding program over every task of our PID namespace. It is the only way to learn
    /// the host's pids from inside a container.
    pub fn mark_existing_tasks(&mut self) -> Result<()> {
        let program: &mut Iter = self.load_program("existing_task")?.try_into()?;
        let link = program.attach().context("cannot iterate over the tasks")?;
        let mut iteration = program.take_link(link)?.into_file()?;
        // The kernel pauses a long iteration that has printed nothing.
        while let Err(error) = io::copy(&mut iteration, &mut io::sink()) {
            if error.kind() != io::ErrorKind::WouldBlock {
                return Err(error).context("cannot iterate over the tasks");
            }
        }
        self.flush_log();
        Ok(())
    }

    pub fn task_scope(&self) -> &Arc<TaskScopeMap> {
        &self.task_scope
    }
}

fn entry(target: ScopeTarget) -> (u64, u8) {
    match target {
        ScopeTarget::Process(pid) => (target_key(pid, true), flag::MEMBER | flag::WHOLE_PROCESS),
        ScopeTarget::Thread(tid) => (target_key(tid, false), flag::MEMBER),
        ScopeTarget::Held(pid) => (target_key(pid, false), flag::ON_EXEC),
    }
}
