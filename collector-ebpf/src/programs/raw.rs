//! Builds the records of raw tracepoints from their arguments. `collector_ebpf::raw` has the layouts.

use collector_ebpf::raw::{RawTracepoint, reported_state};
use collector_ebpf::record::RAW;
use collector_ebpf::scope::OtherTasks;
use collector_ebpf::table::EventSlot;

use crate::helpers::Context;
use crate::hit::{self, SampleFields};
use crate::maps::{CONTROL, entry, setting, volatile};
use crate::staged::StagedRecord;
use crate::task::BtfPointer;
use crate::{scope, spans, syscalls};

const SYS_ENTER: usize = RawTracepoint::SysEnter.level();
const SYS_EXIT: usize = RawTracepoint::SysExit.level();
const SCHED_SWITCH: usize = RawTracepoint::SchedSwitch.level();
pub const SCHED_WAKING: usize = RawTracepoint::SchedWaking.level();
pub const SCHED_WAKEUP: usize = RawTracepoint::SchedWakeup.level();
const SYSCALL_ENTER: usize = RawTracepoint::SyscallEnter.level();
const SYSCALL_EXIT: usize = RawTracepoint::SyscallExit.level();

/// The registers that the kernel saved when the task made its system call.
#[derive(Clone, Copy)]
struct Registers(BtfPointer);

impl Registers {
    /// Offsets in `pt_regs`: `di`, `si`, `dx`, `r10`, `r8`, `r9`.
    const X86_ARGUMENTS: [u32; 6] = [112, 104, 96, 56, 72, 64];
    /// `bx`, `cx`, `dx`, `si`, `di`, `bp`.
    const I386_ARGUMENTS: [u32; 6] = [40, 88, 96, 104, 112, 32];
    /// `orig_x0`, and `x1` to `x5`.
    const ARM64_ARGUMENTS: [u32; 6] = [272, 8, 16, 24, 32, 40];
    /// `orig_ax` and `syscallno`.
    const NUMBER: [u32; 2] = [120, 280];

    #[inline(always)]
    fn of(context: Context) -> Self {
        Self(BtfPointer::argument::<0>(context))
    }

    #[inline(always)]
    fn number(self) -> u64 {
        let [x86, arm64] = Self::NUMBER;
        let number: i32 = self.0.load_of_arch(x86, arm64);
        number as u64
    }

    #[inline(always)]
    fn stage_arguments(self, staged: StagedRecord, x86: [u32; 6]) {
        for (index, (x86, arm64)) in x86.into_iter().zip(Self::ARM64_ARGUMENTS).enumerate() {
            staged.set::<u64>(RAW + 16 + index * 8, self.0.load_of_arch(x86, arm64));
        }
    }
}

/// `sys_enter(regs, id)`, for `syscalls:sys_enter_*`.
#[inline(always)]
pub fn syscall_enter(context: Context) -> Option<()> {
    let caller = syscalls::caller_in_scope()?;
    let (registers, number) = (Registers::of(context), context.word::<8>());
    syscalls::dispatch::<SYSCALL_ENTER, 0>(
        context,
        (caller, number),
        || registers.0.ip(),
        #[inline(always)]
        |_, staged| {
            staged.set(RAW + 8, number);
            registers.stage_arguments(staged, Registers::X86_ARGUMENTS);
        },
    )
}

/// `sys_exit(regs, ret)`, for `syscalls:sys_exit_*`.
#[inline(always)]
pub fn syscall_exit(context: Context) -> Option<()> {
    let caller = syscalls::caller_in_scope()?;
    let registers = Registers::of(context);
    let number = registers.number();
    syscalls::dispatch::<SYSCALL_EXIT, 1>(
        context,
        (caller, number),
        || registers.0.ip(),
        #[inline(always)]
        |_, staged| {
            staged.set(RAW + 8, number);
            staged.set(RAW + 16, context.word::<8>());
        },
    )
}

/// `sys_enter(regs, id)`, for `span:sys_*`.
#[inline(always)]
pub fn begin_syscall_span(context: Context) -> Option<()> {
    let caller = syscalls::caller_in_scope()?;
    let (registers, number) = (Registers::of(context), context.word::<8>());
    spans::syscalls::enter::<{ RawTracepoint::SpanSysEnter.level() }>(
        (caller, number),
        || registers.0.ip(),
        #[inline(always)]
        |staged| {
            staged.set(RAW + 8, number);
            registers.stage_arguments(staged, Registers::X86_ARGUMENTS);
        },
    )
}

/// `sys_exit(regs, ret)`, for `span:sys_*`.
#[inline(always)]
pub fn end_syscall_span(context: Context) -> Option<()> {
    let call = (
        syscalls::caller_in_scope()?,
        Registers::of(context).number(),
    );
    spans::syscalls::exit::<{ RawTracepoint::SpanSysExit.level() }>(
        context,
        call,
        context.word::<8>(),
    )
}

/// `sys_enter(regs, id)`.
#[inline(always)]
pub fn sys_enter(context: Context) -> Option<()> {
    let caller = syscalls::caller_in_scope()?;
    record::<SYS_ENTER>(
        context,
        caller,
        #[inline(always)]
        |staged| {
            staged.set(RAW + 8, context.word::<8>());
            let registers = Registers::of(context);
            registers.stage_arguments(staged, Registers::X86_ARGUMENTS);
            if caller.is_32_bit() {
                registers.stage_arguments(staged, Registers::I386_ARGUMENTS);
            }
        },
    )
}

/// `sys_exit(regs, ret)`.
#[inline(always)]
pub fn sys_exit(context: Context) -> Option<()> {
    record::<SYS_EXIT>(
        context,
        syscalls::caller_in_scope()?,
        #[inline(always)]
        |staged| {
            staged.set(RAW + 8, Registers::of(context).number());
            staged.set(RAW + 16, context.word::<8>());
        },
    )
}

/// `sched_switch(preempt, prev, next, prev_state)`, in `prev`.
#[inline(always)]
pub fn sched_switch(context: Context) -> Option<()> {
    let prev = BtfPointer::argument::<8>(context);
    let next = BtfPointer::argument::<16>(context);
    if !scope::any_in_scope(prev.ids(), OtherTasks::USUAL_SWITCH, |_| next.tid()) {
        return None;
    }
    record::<SCHED_SWITCH>(
        context,
        prev,
        #[inline(always)]
        |staged| {
            let (preempted, state) = (context.word::<0>() as u8 != 0, context.word::<24>() as u32);
            let exit_state = prev.load(setting!(offsets.task_exit_state));
            stage_task(staged, 8, prev);
            staged.set(
                RAW + 32,
                u64::from(reported_state(preempted, state, exit_state)),
            );
            stage_task(staged, 40, next);
        },
    )
}

/// `sched_waking(task)` and `sched_wakeup(task)`, in whichever task or interrupt wakes it.
#[inline(always)]
pub fn wakeup<const LEVEL: usize>(context: Context) -> Option<()> {
    let (waker, woken) = (BtfPointer::current(), BtfPointer::argument::<0>(context));
    if !scope::any_in_scope(waker.ids(), OtherTasks::USUAL_WAKEUP, |_| woken.tid()) {
        return None;
    }
    record::<LEVEL>(
        context,
        waker,
        #[inline(always)]
        |staged| {
            stage_task(staged, 8, woken);
            staged.set::<u32>(RAW + 32, woken.load(setting!(offsets.task_cpu)));
        },
    )
}

/// Puts a task's `comm`, `pid` and `prio` at `offset` of the raw record.
#[inline(always)]
fn stage_task(staged: StagedRecord, offset: usize, task: BtfPointer) {
    let [first, second] = task.comm();
    let prio: u32 = task.load(setting!(offsets.task_prio));
    staged.set(RAW + offset, first);
    staged.set(RAW + offset + 8, second);
    staged.set(
        RAW + offset + 16,
        u64::from(prio) << 32 | u64::from(task.tid()),
    );
}

/// Records a hit in scope of the event whose program runs at `LEVEL`. `stage` writes its own fields.
#[inline(always)]
fn record<const LEVEL: usize>(
    context: Context,
    task: BtfPointer,
    stage: impl FnOnce(StagedRecord),
) -> Option<()> {
    let index = const { LEVEL - SYS_ENTER };
    hit::handle::<LEVEL, _>(
        task,
        |table| table.raw_slots[index].checked_sub(1).map(EventSlot),
        #[inline(always)]
        |hit| {
            hit.put_common();
            stage(hit.staged);
            let action = hit.decide(context)?;
            // The program gets no registers, and walking the stack for each hit would double its
            // cost. So the first hit's call site serves, except where the kernel has several.
            let caller = &mut entry(&CONTROL, 0)?.raw_callers[index];
            let mut ip = volatile(caller);
            if ip == 0 {
                ip = hit.staged.caller(context, (LEVEL != SCHED_WAKEUP).into());
                *caller = ip;
            }
            let sample = SampleFields {
                ip,
                period: action.period,
                raw: const { RawTracepoint::EVENTS[LEVEL - SYS_ENTER].size() },
                time_ns: 0,
            };
            hit.send(context, action, sample)
        },
    )
}
