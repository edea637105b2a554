//! Reads a `task_struct`, by the offsets in the settings.

use aya_ebpf::helpers::generated as helper;
use collector_ebpf::record::{COMM_SIZE, HASH};
use collector_ebpf::scope::{REAPED, mode};
use collector_ebpf::state::ControlBlock;

use crate::helpers::{Context, ip_offset, opaque, read_kernel};
use crate::maps::{CONTROL, entry, setting};
use crate::staged::StagedRecord;
use crate::{exiting, key};

/// The size of `struct upid`: a pid, and then its namespace.
const UPID_SIZE: u64 = 16;
/// A power of two above the deepest nesting of PID namespaces.
const MAX_PID_LEVELS: u32 = 64;

/// The value `offset` bytes into the kernel's structure at `$base`.
macro_rules! field {
    ($base:expr, $offset:ident) => {
        read_kernel($base + u64::from(setting!(offsets.$offset)))
    };
}
pub(crate) use field;

/// A process and one of its threads.
#[derive(Clone, Copy)]
pub struct TaskIds {
    pub pid: u32,
    pub tid: u32,
}

impl TaskIds {
    /// The current task's, as the host sees them.
    #[inline(always)]
    pub fn current() -> Self {
        BtfPointer::current().ids()
    }
}

/// The address of a task.
#[derive(Clone, Copy)]
pub struct TaskAddress(pub u64);

impl TaskAddress {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no precondition.
        Self(unsafe { helper::bpf_get_current_task() })
    }

    /// As the host sees them.
    #[inline(always)]
    pub fn ids(self) -> TaskIds {
        TaskIds {
            pid: field!(self.0, task_tgid),
            tid: field!(self.0, task_pid),
        }
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(field!(self.0, task_group_leader))
    }

    #[inline(always)]
    pub fn comm_address(self) -> u64 {
        self.0 + u64::from(setting!(offsets.task_comm))
    }

    /// How deep the task's own PID namespace is, and its address.
    #[inline(always)]
    pub fn pid_namespace(self) -> (u32, u64) {
        let pid: u64 = field!(self.0, task_thread_pid);
        let level = field!(pid, pid_level);
        (level, upid(pid, level)[1])
    }

    /// The task's id in our PID namespace, however deep below it the task is, or 0.
    #[inline(always)]
    pub fn visible_tid(self, control: &ControlBlock) -> u32 {
        let pid: u64 = field!(self.0, task_thread_pid);
        visible(pid, field!(pid, pid_level), control)
    }

    /// The address of the task's version 2 cgroup.
    #[inline(always)]
    pub fn cgroup(self) -> u64 {
        let set: u64 = field!(self.0, task_cgroups);
        field!(set, css_set_dfl_cgrp)
    }

    /// The addresses of its mount namespace and cgroup, which tell one container from another.
    #[inline(always)]
    pub fn container(self) -> [u64; 2] {
        let namespaces: u64 = field!(self.0, task_nsproxy);
        [field!(namespaces, nsproxy_mnt_ns), self.cgroup()]
    }
}

/// The number that the `struct pid` at `pid`, which is `level` deep, has in our namespace, or 0.
#[inline(always)]
fn visible(pid: u64, level: u32, control: &ControlBlock) -> u32 {
    let [number, namespace] = upid(pid, control.pid_level % MAX_PID_LEVELS);
    if level >= control.pid_level && namespace == control.pid_namespace {
        number as u32
    } else {
        0
    }
}

#[inline(always)]
fn upid(pid: u64, level: u32) -> [u64; 2] {
    read_kernel(pid + u64::from(setting!(offsets.pid_numbers)) + u64::from(level) * UPID_SIZE)
}

/// The byte at `index` of the name at `address`, or NUL past the longest name.
#[inline(always)]
pub fn comm_byte(address: u64, index: u32) -> u8 {
    if index as usize >= COMM_SIZE - 1 {
        return 0;
    }
    read_kernel(address + u64::from(index))
}

/// A task, or another of the kernel's structures, as a `PTR_TO_BTF_ID`. The verifier knows its type,
/// so its fields are read by plain loads, which cost far less than a helper.
#[derive(Clone, Copy)]
pub struct BtfPointer(*mut u8);

impl BtfPointer {
    /// `TS_COMPAT` on x86-64, and `_TIF_32BIT` on arm64.
    const COMPAT: [u32; 2] = [1 << 1, 1 << 22];

    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no precondition.
        Self(unsafe { helper::bpf_get_current_task_btf() }.cast())
    }

    /// The raw tracepoint's argument at `OFFSET`.
    #[inline(always)]
    pub fn argument<const OFFSET: usize>(context: Context) -> Self {
        Self(context.word::<OFFSET>() as *mut u8)
    }

    /// The field at this architecture's offset.
    #[inline(always)]
    pub fn load_of_arch<T>(self, x86: u32, arm64: u32) -> T {
        let offset = if setting!(arm64) == 0 { x86 } else { arm64 };
        self.load(opaque(offset.into()) as u32)
    }

    #[inline(always)]
    pub fn load<T>(self, offset: u32) -> T {
        // SAFETY: the offset is a constant to the verifier, which checks it against the type.
        unsafe { self.0.add(offset as usize).cast::<T>().read_volatile() }
    }

    #[inline(always)]
    fn follow(self, offset: u32) -> Option<Self> {
        let pointer: *mut u8 = self.load(offset);
        (!pointer.is_null()).then_some(Self(pointer))
    }

    /// As the host sees them.
    #[inline(always)]
    pub fn ids(self) -> TaskIds {
        TaskIds {
            pid: self.load(setting!(offsets.task_tgid)),
            tid: self.tid(),
        }
    }

    #[inline(always)]
    pub fn tid(self) -> u32 {
        self.load(setting!(offsets.task_pid))
    }

    /// The task's ids in our PID namespace, or zeroes if it is outside. Every record gets its ids here.
    #[inline(always)]
    pub fn visible_ids(self) -> TaskIds {
        if setting!(scope) & mode::NAMESPACED == 0 {
            return self.ids();
        }
        let ids = self.ids_in_namespace();
        TaskIds {
            pid: (ids >> 32) as u32,
            tid: ids as u32,
        }
    }

    /// The pid in the upper half, and the tid in the lower.
    #[inline(never)]
    fn ids_in_namespace(self) -> u64 {
        let Some(control) = entry(&CONTROL, 0) else {
            return 0;
        };
        let mut tid = self.visible_id(setting!(offsets.task_thread_pid), control);
        // Not the leader's tid: a thread that calls exec can swap that for its own at any time.
        let mut pid = match self.follow(setting!(offsets.task_signal)) {
            Some(signal) => signal.visible_id(setting!(offsets.signal_tgid), control),
            None => REAPED,
        };
        if pid == REAPED || tid == REAPED {
            let address = self.0 as u64;
            // A pointer that has been through a helper is a plain number to the verifier.
            TaskIds { pid, tid } =
                exiting::saved(TaskAddress(read_kernel((&raw const address) as u64)));
        }
        u64::from(pid) << 32 | u64::from(tid)
    }

    /// The key of the task's open spans. Its address goes through `staged`, to become a number.
    #[inline(always)]
    pub fn key(self, staged: StagedRecord) -> u64 {
        staged.set(HASH, self.0);
        key::seed().then(staged.get(HASH)).key()
    }

    #[inline(always)]
    pub fn comm(self) -> [u64; 2] {
        let comm = setting!(offsets.task_comm);
        [self.load(comm), self.load(comm + 8)]
    }

    /// The id of the task's version 2 cgroup, or 0 in a kernel without cgroups.
    #[inline(always)]
    pub fn cgroup_id(self) -> u64 {
        if setting!(offsets.task_cgroups) == 0 {
            return 0;
        }
        // A load through a null pointer of this kind gives 0.
        let set = Self(self.load(setting!(offsets.task_cgroups)));
        let cgroup = Self(set.load(setting!(offsets.css_set_dfl_cgrp)));
        Self(cgroup.load(setting!(offsets.cgroup_kn))).load(setting!(offsets.kernfs_node_id))
    }

    /// Our namespace's number for the `struct pid` that the field at `offset` points to.
    #[inline(always)]
    fn visible_id(self, offset: u32, control: &ControlBlock) -> u32 {
        match self.follow(offset) {
            Some(pid) => visible(pid.0 as u64, pid.load(setting!(offsets.pid_level)), control),
            None => REAPED,
        }
    }

    /// Whether the system call that it is in is a 32-bit one.
    #[inline(always)]
    pub fn is_32_bit(self) -> bool {
        let word: u32 = self.load(setting!(offsets.task_compat));
        let [x86, arm64] = Self::COMPAT;
        word & (if setting!(arm64) == 0 { x86 } else { arm64 }) != 0
    }

    /// The registers that the kernel saved when this task entered it.
    #[inline(always)]
    pub fn user_registers(self) -> Self {
        // SAFETY: this is a task.
        Self(unsafe { helper::bpf_task_pt_regs(self.0.cast()) } as *mut u8)
    }

    /// For a helper that copies from it.
    #[inline(always)]
    pub fn address(self) -> *const u8 {
        self.0
    }

    /// The instruction pointer of these registers.
    #[inline(always)]
    pub fn ip(self) -> u64 {
        self.load(opaque(ip_offset()) as u32)
    }
}
