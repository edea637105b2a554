//! Keeps a mark for every task, so that a hit learns its scope from one byte.
//!
//! Each new task's mark is written as it is made, so a reused pid never inherits a stale one and
//! nothing has to happen at exit.

use aya_log_ebpf::debug;
use collector_ebpf::decide::GlobState;
use collector_ebpf::record::COMM_SIZE;
use collector_ebpf::scope::{
    MAX_CGROUPS, MAX_COMM_PATTERNS, OtherTasks, PID_LIMIT, PathHash, mark, mode, seed_key,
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

    /// The mark of a running task.
    #[inline(always)]
    fn current(&mut self, ids: TaskIds) -> u8 {
        let own = *self.at(ids.tid);
        if setting!(scope) & mode::DYNAMIC == 0 {
            return own;
        }
        // A process that is renamed or moved is marked once. Its threads catch up here.
        let fresh = own & !mark::OF_PROCESS | *self.at(ids.pid) & mark::OF_PROCESS;
        if fresh != own {
            *self.at(ids.tid) = fresh;
        }
        fresh
    }
}

#[inline(always)]
fn admits(mark: u8) -> bool {
    mark & mark::OWN == 0 && (setting!(scope) & mode::EVERYTHING != 0 || mark & mark::IN_SCOPE != 0)
}

/// Whether the current task is in scope.
#[inline(always)]
pub fn in_scope(ids: TaskIds) -> bool {
    ScopeFlags::of_host().is_some_and(|mut marks| admits(marks.current(ids)))
}

/// Whether a scheduler event is in scope: it is when any of its tasks is. `other` reads a pid from
/// the record.
#[inline(always)]
pub fn any_in_scope(ids: TaskIds, others: OtherTasks, other: impl Fn(u8) -> u32) -> bool {
    let Some(mut marks) = ScopeFlags::of_host() else {
        return false;
    };
    let [first, second] = others.offsets;
    let other_tid = other(first);
    let (own, theirs) = (marks.current(ids), *marks.at(other_tid));
    if (own | theirs) & mark::OWN != 0 {
        // The collector's wakeups and its switches with the idle task are its own doing.
        return if own & mark::OWN != 0 {
            other_tid != 0 && admits(theirs)
        } else {
            others.is_switch != 0 && ids.tid != 0 && admits(own)
        };
    }
    admits(own) || admits(theirs) || second != 0 && admits(*marks.at(other(second)))
}

/// `task_newtask(task, flags)`, in the parent.
#[inline(always)]
pub fn created(context: Context) -> Option<()> {
    let task = TaskAddress(context.word::<0>());
    let (parent, child) = (TaskIds::current(), task.ids());
    let mut marks = ScopeFlags::of_host()?;
    let (thread, process) = (*marks.at(parent.tid), *marks.at(parent.pid));
    let mut mark = 0;
    if setting!(scope) & mode::INHERIT != 0 {
        mark = process & mark::NAMED;
        if thread & mark::MEMBER != 0 || process & mark::WHOLE != 0 {
            mark |= mark::MEMBER;
        }
    }
    if child.pid == parent.pid {
        *marks.at(child.tid) = mark | process & (mark::OWN | mark::OF_PROCESS);
    } else {
        *marks.at(child.tid) = mark;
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
    let mut marks = ScopeFlags::of_host()?;
    let mark = marks.at(ids.tid);
    if *mark & mark::ARMED != 0 {
        *mark = *mark & !mark::ARMED | mark::MEMBER;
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
    let mut marks = ScopeFlags::of_host()?;
    let member = *marks.at(context.word::<8>() as u32) & mark::MEMBER;
    let mark = marks.at(TaskIds::current().tid);
    *mark = *mark & !mark::MEMBER | member;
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

/// Marks one task that exists already. The collector runs this over every task that it can see,
/// in the order of their pids, after the programs above are attached.
#[inline(always)]
pub fn seed(context: Context) -> Option<()> {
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
        let mark = TARGETS.get_ptr(seed_key(pid, whole));
        // SAFETY: the map's entries are never removed.
        mark.map_or(0, |mark| unsafe { *mark })
    };
    let mut mark = wanted(tid, false) | wanted(task.leader().visible_tid(control), true);
    if ids.pid == own_pid {
        mark = mark::OWN;
    }
    let mut marks = ScopeFlags::of_host()?;
    if mark != 0 {
        *marks.at(ids.tid) |= mark;
        debug!(
            &context,
            "task {} is host pid {}, marked {:x}", tid, ids.tid, mark
        );
    }
    if ids.tid == ids.pid {
        classify(task, task.comm_address());
    }
    marks.current(ids);
    Some(())
}

/// Marks a process by its cgroup, and by the name at `comm` unless that is 0.
#[inline(never)]
fn classify(process: TaskAddress, comm: u64) -> Option<()> {
    let scope = setting!(scope);
    if scope & mode::DYNAMIC == 0 {
        return None;
    }
    let control = entry(&CONTROL, 0)?;
    let visible_pid = process.visible_tid(control);
    let mut marks = ScopeFlags::of_host()?;
    let mark = marks.at(process.ids().pid);
    let mut fresh = *mark & !mark::GROUPED;
    if scope & mode::BY_COMM != 0 && comm != 0 && visible_pid != 0 && is_named(control, comm) {
        fresh |= mark::NAMED;
    }
    if scope & mode::BY_POD != 0 && visible_pid != 0
        || scope & mode::BY_CGROUP != 0 && is_under_target(control, process.cgroup())
    {
        fresh |= mark::GROUPED;
    }
    let ([mounts, cgroup], [own_mounts, own_cgroup]) = (process.container(), control.own_container);
    if mounts == own_mounts && cgroup == own_cgroup {
        fresh &= !mark::OF_PROCESS;
    }
    *mark = fresh;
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
