//! `span:offcpu` and `span:runqueue`, each under the address of its task.
//!
//! Only the current task's user stack can be read. So both save the stack as their task is switched
//! out, and a sleeping task's entry in the run queue's table waits with it for the wakeup.

use collector_ebpf::raw::{RawTracepoint, reported_state};
use collector_ebpf::record::RAW;
use collector_ebpf::span::{SpanTableId, offcpu};

use super::open::{self, STACKS, SpanTable};
use crate::helpers::{Context, now_ns, opaque, repeat};
use crate::hit::{self, Running};
use crate::maps::setting;
use crate::scope;
use crate::staged::StagedRecord;
use crate::task::BtfPointer;

const SWITCH: usize = RawTracepoint::SpanSwitch.level();
pub const WAKEUP: usize = RawTracepoint::SpanWakeup.level();
pub const WAKEUP_NEW: usize = RawTracepoint::SpanWakeupNew.level();
const TASK_DEAD: u32 = 0x80;

/// Each CPU's idle task has the id 0, and waits for nothing.
#[inline(always)]
fn is_target(task: BtfPointer) -> bool {
    let ids = task.ids();
    ids.tid != 0 && scope::in_scope(ids)
}

/// `sched_switch(preempt, prev, next, prev_state)`, in `prev`.
#[inline(always)]
pub fn switch(context: Context) -> Option<()> {
    if !is_target(BtfPointer::argument::<8>(context))
        && !is_target(BtfPointer::argument::<16>(context))
    {
        return None;
    }
    hit::run::<SWITCH, _>(
        |_| None,
        #[inline(always)]
        |running| {
            // One copy of the code serves both tables. With both halves in the loop, their stack
            // frames overlap, and fit in the 512 bytes of Linux 6.1.
            repeat(4, |step| {
                let step = opaque(step.into());
                let id = SpanTableId(SpanTableId::OFFCPU.0 + (step & 1) as u8);
                SpanTable::of(running.table, id).and_then(
                    #[inline(always)]
                    |table| match step & 2 {
                        0 => switch_in(context, running, table),
                        _ => switch_out(context, running, table, step & 1 == 0),
                    },
                );
                false
            });
            Some(())
        },
    )
}

#[inline(always)]
fn switch_out(
    context: Context,
    running: &Running<SWITCH>,
    table: SpanTable,
    is_offcpu: bool,
) -> Option<()> {
    let prev = BtfPointer::argument::<8>(context);
    let (preempted, state) = (context.word::<0>() as u8 != 0, context.word::<24>() as u32);
    if state & TASK_DEAD != 0 || !is_target(prev) {
        return None;
    }
    let state = reported_state(
        preempted,
        state,
        prev.load(setting!(offsets.task_exit_state)),
    );
    // The time in the run queue of a task that is not runnable is yet to come.
    let begins = opaque((is_offcpu || preempted || state == 0).into()) != 0;
    let mut hit = running.hit(table.pairing.slot)?;
    if !begins && (hit.template.flags | hit.template.key_stacks) & STACKS == 0 {
        return None;
    }
    let key = prev.key(hit.staged);
    let Some(mut held) = table.take_or_claim(key) else {
        begins.then(|| hit.lose());
        return None;
    };
    if held.is_open() {
        running.count_unpaired(hit.slot);
    }
    if held.save_stack(&hit, context, key).is_none() && begins {
        held.release();
        hit.lose();
        return None;
    }
    held.save_owner(&mut hit, prev);
    // In the run queue's record, the duration takes its place at the end.
    hit.staged.set(RAW + offcpu::STATE, u64::from(state));
    held.save_record(&hit, hit.template.size as u8 as usize % 64);
    held.entry.span.ip = prev.user_registers().ip();
    held.entry.span.start_ns = if begins { now_ns() } else { 0 };
    held.publish(key);
    Some(())
}

#[inline(always)]
fn switch_in(context: Context, running: &Running<SWITCH>, table: SpanTable) -> Option<()> {
    let next = BtfPointer::argument::<16>(context);
    if !is_target(next) {
        return None;
    }
    let Some(held) = table.take(next.key(StagedRecord::of(running.scratch()?))) else {
        return running.count_unpaired(table.pairing.slot);
    };
    if !held.is_open() {
        running.count_unpaired(table.pairing.slot);
    } else if !running.is_left_out()
        && let Some(mut hit) = running.hit(table.pairing.slot)
    {
        held.restore_owner(&mut hit);
        hit.stack = held.saved_stack();
        let sample = held.restore_record(&hit, 0);
        if let Some(action) = hit.decide(context) {
            open::send(&mut hit, context, action, sample);
        }
    }
    held.release();
    Some(())
}

/// `sched_wakeup(task)` and `sched_wakeup_new(task)`, in whichever task or interrupt wakes it.
#[inline(always)]
pub fn wakeup<const LEVEL: usize>(context: Context) -> Option<()> {
    let task = BtfPointer::argument::<0>(context);
    // One that has not left its CPU yet goes on running.
    if !is_target(task) || task.load::<u8>(setting!(offsets.task_on_cpu)) != 0 {
        return None;
    }
    hit::run::<LEVEL, _>(
        |_| None,
        #[inline(always)]
        |running| {
            let table = SpanTable::of(running.table, SpanTableId::RUNQUEUE)?;
            let mut hit = running.hit(table.pairing.slot)?;
            let key = task.key(hit.staged);
            let Some(mut held) = table.take_or_claim(key) else {
                hit.lose();
                return None;
            };
            // A task that was preempted on its way to sleep has been runnable since then.
            if !held.is_open() {
                held.save_owner(&mut hit, task);
                held.save_record(&hit, hit.template.size as u8 as usize % 64);
                held.entry.span.ip = task.user_registers().ip();
                held.entry.span.start_ns = now_ns();
            }
            held.publish(key);
            Some(())
        },
    )
}
