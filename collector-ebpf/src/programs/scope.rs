//! Keeps scope flags for every task, so that a hit learns its scope from one byte.
//!
//! A new task's flags are written in `task_newtask`, so a reused pid never inherits stale ones and
//! nothing has to happen at exit.

use aya_log_ebpf::debug;
use collector_ebpf::decide::GlobState;
use collector_ebpf::record::COMM_SIZE;
use collector_ebpf::scope::{
    MAX_CGROUPS, MAX_COMM_PATTERNS, OtherTasks, PID_LIMIT, PathHash, flag, mode, target_key,
};
use collector_ebpf::state::ControlBlock;

use crate::helpers::{Context, opaque, read_kernel, repeat};
use crate::maps::{CONTROL, TARGETS, TASK_SCOPE, entry, setting};
use crate::task::{TaskAddress, TaskIds, comm_byte, field};

/// A target cgroup is looked for this many levels above a task's own.
const MAX_CGROUP_DEPTH: u32 = 64;
/// The longest path that the kernel passes to its cgroup tracepoints.
const MAX_CGROUP_PATH: u32 = 1024;

struct ScopeFlags(&'static mut [u8; PID_LIMIT]);

impl ScopeFlags {
    #[inline(always)]
    fn of_host() -> Option<Self> {
        entry(&TASK_SCOPE, 0).map(Self)
    }

    #[inline(always)]
    fn at(&mut self, pid: u32) -> &mut u8 {
        &mut self.0[opaque(pid.into()) as usize % PID_LIMIT]
    }

    /// The flags of a running task.
    #[inline(always)]
    fn current(&mut self, ids: TaskIds) -> u8 {
        let own = *self.at(ids.tid);
        if setting!(scope) & mode::DYNAMIC == 0 {
            return own;
        }
        // A process that is renamed or moved gets its flags once. Its threads copy them here.
        let fresh = own & !flag::OF_PROCESS | *self.at(ids.pid) & flag::OF_PROCESS;
        if fresh != own {
            *self.at(ids.tid) = fresh;
        }
        fresh
    }
}

#[inline(always)]
fn admits(flags: u8) -> bool {
    flags & flag::COLLECTOR == 0
        && (setting!(scope) & mode::EVERYTHING != 0 || flags & flag::IN_SCOPE != 0)
}

/// Whether the current task is in scope.
#[inline(always)]
pub fn in_scope(ids: TaskIds) -> bool {
    ScopeFlags::of_host().is_some_and(|mut all_flags| admits(all_flags.current(ids)))
}

/// Whether a scheduler event is in scope: it is when any of its tasks is. `other` reads a pid from
/// the record.
#[inline(always)]
pub fn any_in_scope(ids: TaskIds, others: OtherTasks, other: impl Fn(u8) -> u32) -> bool {
    let Some(mut all_flags) = ScopeFlags::of_host() else {
        return false;
    };
    let [first, second] = others.offsets;
    let other_tid = other(first);
    let (own, theirs) = (all_flags.current(ids), *all_flags.at(other_tid));
    if (own | theirs) & flag::COLLECTOR != 0 {
        // The collector's wakeups and its switches with the idle task are its own doing.
        return if own & flag::COLLECTOR != 0 {
            other_tid != 0 && admits(theirs)
        } else {
            others.is_switch != 0 && ids.tid != 0 && admits(own)
        };
    }
    admits(own) || admits(theirs) || second != 0 && admits(*all_flags.at(other(second)))
}

/// `task_newtask(task, flags)`, in the parent.
#[inline(always)]
pub fn created(context: Context) -> Option<()> {
    let task = TaskAddress(context.word::<0>());
    let (parent, child) = (TaskIds::current(), task.ids());
    let mut all_flags = ScopeFlags::of_host()?;
    let (thread, process) = (*all_flags.at(parent.tid), *all_flags.at(parent.pid));
    let mut flags = 0;
    if setting!(scope) & mode::INHERIT != 0 {
        flags = process & flag::BY_COMM;
        if thread & flag::MEMBER != 0 || process & flag::WHOLE_PROCESS != 0 {
            flags |= flag::MEMBER;
        }
    }
    if child.pid == parent.pid {
        *all_flags.at(child.tid) = flags | process & (flag::COLLECTOR | flag::OF_PROCESS);
    } else {
        *all_flags.at(child.tid) = flags;
        classify(task, 0);
    }
    Some(())
}

/// `task_rename(task, name)`. An `exec` renames its task just after the point where perf would
/// start its events, and before the new program's first instruction.
#[inline(always)]
pub fn renamed(context: Context) -> Option<()> {
    let task = TaskAddress(context.word::<0>());
    let ids = task.ids();
    let mut all_flags = ScopeFlags::of_host()?;
    let flags = all_flags.at(ids.tid);
    if *flags & flag::ON_EXEC != 0 {
        *flags = *flags & !flag::ON_EXEC | flag::MEMBER;
        debug!(&context, "the command starts as host pid {}", ids.tid);
    }
    if ids.tid == ids.pid {
        classify(task, context.word::<8>());
    }
    Some(())
}

/// `sched_process_exec(task, old_tid, program)`. A thread that calls `exec` takes its leader's id.
#[inline(always)]
pub fn executed(context: Context) -> Option<()> {
    let mut all_flags = ScopeFlags::of_host()?;
    let member = *all_flags.at(context.word::<8>() as u32) & flag::MEMBER;
    let flags = all_flags.at(TaskIds::current().tid);
    *flags = *flags & !flag::MEMBER | member;
    Some(())
}

/// `cgroup_attach_task(cgroup, path, task, whole_process)`.
#[inline(always)]
pub fn moved(context: Context) {
    classify(TaskAddress(context.word::<16>()).leader(), 0);
}

/// `cgroup_mkdir(cgroup, path)`. It runs before any task can be in the cgroup, so a target that
/// starts or restarts need not wait for the collector to notice.
#[inline(always)]
pub fn cgroup_made(context: Context) -> Option<()> {
    let (cgroup, path) = (context.word::<0>(), context.word::<8>());
    // A version 1 hierarchy can have the same paths, with ids of its own.
    let hierarchy = |cgroup: u64| -> u64 { field!(cgroup, cgroup_root) };
    if hierarchy(cgroup) != hierarchy(TaskAddress::current().cgroup()) {
        return None;
    }
    // Beginning with what a helper wrote keeps the verifier from following the value.
    let mut hash = PathHash(PathHash::EMPTY.0 | read_kernel::<u64>(0));
    repeat(MAX_CGROUP_PATH, |index| {
        let byte: u8 = read_kernel(path + u64::from(index));
        if byte != 0 {
            hash = hash.then(byte);
        }
        byte == 0
    });
    let (control, id) = (entry(&CONTROL, 0)?, cgroup_id(cgroup));
    for index in 0..MAX_CGROUPS {
        if control.cgroup_paths[index] == hash.0 {
            control.cgroups_made[index] = id;
        }
    }
    Some(())
}

#[inline(always)]
fn cgroup_id(cgroup: u64) -> u64 {
    let node: u64 = field!(cgroup, cgroup_kn);
    field!(node, kernfs_node_id)
}

/// Sets the flags of one task that exists already. This task iterator runs over every task that we can see,
/// in the order of their pids, after the programs above are attached.
#[inline(always)]
pub fn existing_task(context: Context) -> Option<()> {
    let address = context.word::<8>();
    if address == 0 {
        return None;
    }
    // A pointer that has been through a helper is a plain number to the verifier.
    let task = TaskAddress(read_kernel((&raw const address) as u64));
    let (control, collector) = (entry(&CONTROL, 0)?, TaskAddress::current());
    (control.pid_level, control.pid_namespace) = collector.pid_namespace();

    let (ids, own_pid) = (task.ids(), TaskIds::current().pid);
    let tid = task.visible_tid(control);
    if tid == 1 && (ids.pid == own_pid || task.container()[0] != collector.container()[0]) {
        control.own_container = collector.container();
    }
    let wanted = |pid, whole| {
        let flags = TARGETS.get_ptr(target_key(pid, whole));
        // SAFETY: the map's entries are never removed.
        flags.map_or(0, |flags| unsafe { *flags })
    };
    let mut flags = wanted(tid, false) | wanted(task.leader().visible_tid(control), true);
    if ids.pid == own_pid {
        flags = flag::COLLECTOR;
    }
    let mut all_flags = ScopeFlags::of_host()?;
    if flags != 0 {
        *all_flags.at(ids.tid) |= flags;
        debug!(
            &context,
            "task {} is host pid {}, flags {:x}", tid, ids.tid, flags
        );
    }
    if ids.tid == ids.pid {
        classify(task, task.comm_address());
    }
    all_flags.current(ids);
    Some(())
}

/// Sets the flags of a process by its cgroup, and by the name at `comm` unless that is 0.
#[inline(never)]
fn classify(process: TaskAddress, comm: u64) -> Option<()> {
    let scope = setting!(scope);
    if scope & mode::DYNAMIC == 0 {
        return None;
    }
    let control = entry(&CONTROL, 0)?;
    let visible_pid = process.visible_tid(control);
    let mut all_flags = ScopeFlags::of_host()?;
    let flags = all_flags.at(process.ids().pid);
    let mut fresh = *flags & !flag::BY_CGROUP;
    if scope & mode::BY_COMM != 0 && comm != 0 && visible_pid != 0 && is_named(control, comm) {
        fresh |= flag::BY_COMM;
    }
    if scope & mode::BY_POD != 0 && visible_pid != 0
        || scope & mode::BY_CGROUP != 0 && is_under_target(control, process.cgroup())
    {
        fresh |= flag::BY_CGROUP;
    }
    let ([mounts, cgroup], [own_mounts, own_cgroup]) = (process.container(), control.own_container);
    if mounts == own_mounts && cgroup == own_cgroup {
        fresh &= !flag::OF_PROCESS;
    }
    *flags = fresh;
    if visible_pid != 0 {
        *ScopeFlags(entry(&TASK_SCOPE, 1)?).at(visible_pid) = fresh;
    }
    Some(())
}

#[inline(always)]
fn is_named(control: &ControlBlock, comm: u64) -> bool {
    // Results go through memory that a helper wrote, which the verifier takes to hold anything.
    let mut found: u64 = read_kernel(0);
    repeat(MAX_COMM_PATTERNS as u32, |index| {
        let glob = &control.comms[opaque(index.into()) as usize % MAX_COMM_PATTERNS];
        let mut progress = GlobState::START;
        for index in 0..COMM_SIZE as u32 {
            if let Some(matches) = progress.feed(glob, comm_byte(comm, index)) {
                found |= u64::from(matches);
                break;
            }
        }
        found != 0
    });
    found != 0
}

#[inline(always)]
fn is_under_target(control: &ControlBlock, mut cgroup: u64) -> bool {
    let mut found: u64 = read_kernel(0);
    repeat(MAX_CGROUP_DEPTH, |_| {
        let id = cgroup_id(cgroup);
        let is_in =
            |targets: &[u64; MAX_CGROUPS]| targets.iter().any(|&target| opaque(target) == id);
        found |= u64::from(id != 0 && (is_in(&control.cgroups) || is_in(&control.cgroups_made)));
        cgroup = field!(cgroup, cgroup_parent);
        found != 0 || cgroup == 0
    });
    found != 0
}

impl aya_ebpf::EbpfContext for Context {
    fn as_ptr(&self) -> *mut core::ffi::c_void {
        self.0
    }
}
