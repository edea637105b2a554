//! `span:sys_*`: from a system call's entry to its exit.
//!
//! A thread is in one call at a time, so the key is its address, which `execve` does not change.

use collector_ebpf::record::RAW;
use collector_ebpf::span::SpanTableId;
use collector_ebpf::table::{EventSlot, MAX_SYSCALLS, RecordTemplate, RuleTable};

use super::open::{self, SpanTable};
use crate::helpers::{Context, now_ns};
use crate::hit;
use crate::staged::{StagedRecord, below};
use crate::syscalls::fetch_user_fields;
use crate::task::BtfPointer;

#[inline(always)]
fn slot_of(table: &RuleTable, caller: BtfPointer, number: u64) -> Option<EventSlot> {
    if number >= MAX_SYSCALLS as u64 {
        return None;
    }
    let slot = table.syscall_spans[below(number as usize, MAX_SYSCALLS)].checked_sub(1)?;
    (!caller.is_32_bit()).then_some(EventSlot(slot))
}

/// `stage` writes the number and the arguments.
#[inline(always)]
pub fn enter<const LEVEL: usize>(
    (caller, number): (BtfPointer, u64),
    ip: impl FnOnce() -> u64,
    stage: impl FnOnce(StagedRecord),
) -> Option<()> {
    hit::run::<LEVEL, _>(
        |rules| slot_of(rules, caller, number),
        #[inline(always)]
        |running| {
            let mut hit = running.hit(slot_of(running.table, caller, number)?)?;
            let table = SpanTable::of(running.table, SpanTableId::SYSCALLS)?;
            let (template, staged) = (hit.template, hit.staged);
            if template.flags & RecordTemplate::NEVER_RETURNS != 0 {
                return running.count_unpaired(hit.slot);
            }
            let key = caller.key(staged);
            let Some(mut held) = table.take_or_claim(key) else {
                hit.lose();
                return None;
            };
            if held.is_open() {
                running.count_unpaired(held.entry.span.slot);
            }
            hit.ids = caller.visible_ids();
            stage(staged);
            staged.set(RAW + collector_ebpf::span::syscall::RET, 0u64);
            let size = match template.user[0].location {
                0 => template.size.into(),
                _ => fetch_user_fields(template, staged),
            };
            held.save_record(&hit, size);
            let span = &mut held.entry.span;
            (span.pid, span.tid, span.cpu, span.slot) =
                (hit.ids.pid, hit.ids.tid, hit.cpu, hit.slot);
            (span.comm, span.ip, span.start_ns) = (caller.comm(), ip(), now_ns());
            // Only a call that is still open at the end needs it.
            if template.flags & RecordTemplate::SAMPLES_CGROUP != 0 {
                span.cgroup = caller.cgroup_id();
            }
            held.publish(key);
            Some(())
        },
    )
}

/// The span is that of the entry, since `rt_sigreturn` and `execve` change the number.
#[inline(always)]
pub fn exit<const LEVEL: usize>(
    context: Context,
    (caller, number): (BtfPointer, u64),
    ret: u64,
) -> Option<()> {
    hit::run::<LEVEL, _>(
        |rules| slot_of(rules, caller, number),
        #[inline(always)]
        |running| {
            let table = SpanTable::of(running.table, SpanTableId::SYSCALLS)?;
            let key = caller.key(StagedRecord::of(running.scratch()?));
            let Some(held) = table.take(key) else {
                return running.count_unpaired(slot_of(running.table, caller, number)?);
            };
            let Some(mut hit) = running
                .hit(held.entry.span.slot)
                .filter(|_| !running.is_left_out())
            else {
                held.release();
                return None;
            };
            hit.ids = caller.visible_ids();
            let mut sample = held.restore_record(&hit, ret);
            held.release();

            // The call has brought its paths into memory by now, and there is room for all of them.
            let template = hit.template;
            let has_paths = template.user[0].location != 0
                && template.flags & RecordTemplate::REPLACES_MEMORY == 0;
            let early = template.flags & RecordTemplate::FILTERS_USER != 0;
            if has_paths && early {
                sample.raw = fetch_user_fields(template, hit.staged);
            }
            let action = hit.decide(context)?;
            if has_paths && !early {
                sample.raw = fetch_user_fields(template, hit.staged);
            }
            open::send(&mut hit, context, action, sample);
            Some(())
        },
    )
}
