//! Saves the beginning of a span, and makes a hit of it at its end.

use collector_ebpf::hash_table::{BUSY, HashTable};
use collector_ebpf::record::{CGROUP, COMM, RAW};
use collector_ebpf::segment::{MAX_OBJECT, SegmentAddress};
use collector_ebpf::span::{
    MAX_SPAN_TABLES, OpenSpan, SMALL_RAW, SpanPairing, SpanTableId, UNFINISHED_AFTER,
};
use collector_ebpf::state::ControlBlock;
use collector_ebpf::table::{EventSlot, MAX_DYNAMIC_FIELDS, RecordTemplate, RuleAction, RuleTable};
use zerocopy::FromBytes;

use crate::hash_table::{self, KeyAddress};
use crate::helpers::{Context, copy, now_ns};
use crate::hit::{Hit, SampleFields, StackSource};
use crate::maps::{CONTROL, allocated, entry};
use crate::staged::{CALLCHAIN_LIMIT, StagedRecord, below};
use crate::task::{BtfPointer, TaskIds};

/// A power of two above the room that any entry has for its raw record.
const RAW_ROOM_LIMIT: usize = 4096;
pub const STACKS: u16 = RecordTemplate::KERNEL_STACK | RecordTemplate::USER_STACK;

#[repr(C)]
#[derive(FromBytes)]
pub struct SpanEntry {
    pub span: OpenSpan,
    raw: [u64; (MAX_OBJECT - size_of::<OpenSpan>()) / 8],
}

/// A table of open spans that a rule wants.
#[derive(Clone, Copy)]
pub struct SpanTable {
    pub pairing: &'static SpanPairing,
    entries: &'static HashTable,
    control: &'static ControlBlock,
}

/// An entry that is this program's alone, until it publishes or releases it.
pub struct HeldSpan {
    pub entry: &'static mut SpanEntry,
    key: KeyAddress,
    table: SpanTable,
}

impl SpanTable {
    #[inline(always)]
    pub fn of(rules: &'static RuleTable, id: SpanTableId) -> Option<Self> {
        let index = below(id.index(), MAX_SPAN_TABLES);
        let (pairing, control) = (&rules.spans[index], &*entry(&CONTROL, 0)?);
        (pairing.flags & SpanPairing::ACTIVE != 0).then_some(Self {
            pairing,
            entries: &control.span_tables[index],
            control,
        })
    }

    /// The table of a site's span. A site that is being removed may have one that is now another's.
    #[inline(always)]
    pub fn of_site(rules: &'static RuleTable, id: SpanTableId, slot: EventSlot) -> Option<Self> {
        Self::of(rules, id)
            .filter(|table| id == SpanTableId::FUNCTIONS || table.pairing.slot == slot)
    }

    #[inline(always)]
    pub fn has(self, flag: u16) -> bool {
        self.pairing.flags & flag != 0
    }

    #[inline(always)]
    fn hold(self, key: KeyAddress) -> Option<HeldSpan> {
        Some(HeldSpan {
            entry: allocated(self.entries.entry_of(key.0))?,
            key,
            table: self,
        })
    }

    #[inline(always)]
    pub fn take(self, key: u64) -> Option<HeldSpan> {
        self.hold(hash_table::take(self.entries, key)?)
    }

    /// The entry of `key`, or else an unused one, whose `start_ns` is 0 and which has no stack.
    #[inline(always)]
    pub fn take_or_claim(self, key: u64) -> Option<HeldSpan> {
        let taken = hash_table::take(self.entries, key);
        self.hold(taken.or_else(|| hash_table::claim(self.entries, key, BUSY))?)
    }
}

impl HeldSpan {
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.entry.span.start_ns != 0
    }

    #[inline(always)]
    pub fn publish(self, key: u64) {
        self.key.publish(key);
    }

    #[inline(always)]
    pub fn release(mut self) {
        self.drop_stack();
        self.entry.span.start_ns = 0;
        self.key.release();
    }

    #[inline(always)]
    pub fn drop_stack(&mut self) {
        let stack = core::mem::take(&mut self.entry.span.stack);
        if stack.0 != 0 {
            KeyAddress(stack).release();
        }
    }

    /// Makes `task` the owner of a span of the event that `hit` has.
    #[inline(always)]
    pub fn save_owner<const LEVEL: usize>(&mut self, hit: &mut Hit<LEVEL>, task: BtfPointer) {
        hit.ids = task.visible_ids();
        let span = &mut self.entry.span;
        (span.pid, span.tid, span.cpu) = (hit.ids.pid, hit.ids.tid, hit.cpu);
        (span.comm, span.cgroup) = (task.comm(), task.cgroup_id());
        span.slot = hit.slot;
    }

    /// Saves the current stacks, if a rule wants them. It fails if they do not fit.
    #[inline(always)]
    pub fn save_stack<const LEVEL: usize>(
        &mut self,
        hit: &Hit<LEVEL>,
        context: Context,
        key: u64,
    ) -> Option<()> {
        self.drop_stack();
        let stacks = (hit.template.flags | hit.template.key_stacks) & STACKS;
        if stacks == 0 {
            return Some(());
        }
        let pool = &self.table.control.saved_stacks;
        let claimed = hash_table::claim(pool, key, key)?;
        self.entry.span.stack = claimed.0;
        let (start, size) = hit.callchain(context, stacks);
        let place = allocated::<[u8; CALLCHAIN_LIMIT]>(pool.entry_of(claimed.0))?;
        copy(place.as_mut_ptr(), hit.staged.at(start), size);
        Some(())
    }

    /// Saves the staged raw record, which is `size` long. Strings are cut to fit.
    #[inline(always)]
    pub fn save_record<const LEVEL: usize>(&mut self, hit: &Hit<LEVEL>, mut size: usize) {
        let (staged, template) = (hit.staged, hit.template);
        hit.put_common();
        if template.duration_at != 0 {
            let duration = RAW + below(template.duration_at.into(), RAW_ROOM_LIMIT);
            staged.set(duration + UNFINISHED_AFTER, 0u32);
        }
        if size <= SMALL_RAW {
            for word in 0..SMALL_RAW / 8 {
                self.entry.raw[word] = staged.get(RAW + word * 8);
            }
        } else {
            let room = (self.table.entries.entry_size as usize).wrapping_sub(size_of::<OpenSpan>());
            let room = below(room, RAW_ROOM_LIMIT);
            if size > room {
                cut_dynamic_fields(template, staged, room);
                size = room;
            }
            copy(
                self.entry.raw.as_mut_ptr().cast(),
                staged.at(RAW),
                below(size, RAW_ROOM_LIMIT),
            );
        }
        self.entry.span.raw_size = size as u16;
    }

    /// The word at `offset` of the saved record.
    #[inline(always)]
    pub fn field(&self, offset: usize) -> u64 {
        self.entry.raw[offset / 8]
    }

    /// Writes the field at `offset` of the saved record.
    #[inline(always)]
    pub fn set_field(&mut self, offset: usize, value: u64) {
        self.entry.raw[offset / 8] = value;
    }

    /// Makes the owner that of `hit`, and gives it the saved stack.
    #[inline(always)]
    pub fn restore_owner<const LEVEL: usize>(&self, hit: &mut Hit<LEVEL>) {
        let span = &self.entry.span;
        hit.ids = TaskIds {
            pid: span.pid,
            tid: span.tid,
        };
        hit.has_other_owner = true;
        hit.staged.set(COMM, span.comm[0]);
        hit.staged.set(COMM + 8, span.comm[1]);
        hit.staged.set(CGROUP, span.cgroup);
    }

    #[inline(always)]
    pub fn saved_stack(&self) -> StackSource {
        StackSource::saved(match self.entry.span.stack {
            SegmentAddress(0) => SegmentAddress(0),
            key => self.table.control.saved_stacks.entry_of(key),
        })
    }

    /// Stages the saved record with its duration, and with `result` if it has a field for one.
    #[inline(always)]
    pub fn restore_record<const LEVEL: usize>(
        &self,
        hit: &Hit<LEVEL>,
        result: u64,
    ) -> SampleFields {
        let (staged, template, span) = (hit.staged, hit.template, &self.entry.span);
        let time_ns = now_ns();
        let size = usize::from(span.raw_size);
        if size <= SMALL_RAW {
            for word in 0..SMALL_RAW / 8 {
                staged.set(RAW + word * 8, self.entry.raw[word]);
            }
        } else {
            copy(
                staged.at(RAW),
                self.entry.raw.as_ptr().cast(),
                below(size, RAW_ROOM_LIMIT),
            );
        }
        hit.put_common();
        // Two CPUs' clocks can differ by a little.
        let duration = (time_ns.wrapping_sub(span.start_ns) as i64).max(0) as u64;
        for (offset, value) in [
            (template.result_at, result),
            (template.duration_at, duration),
        ] {
            if offset != 0 {
                staged.set(RAW + below(offset.into(), RAW_ROOM_LIMIT), value);
            }
        }
        SampleFields {
            ip: span.ip,
            period: if template.duration_at == 0 {
                1
            } else {
                duration
            },
            raw: size,
            time_ns,
        }
    }
}

/// Sends a span that `action` keeps. Each stands for as many as its period skips.
#[inline(always)]
pub fn send<const LEVEL: usize>(
    hit: &mut Hit<LEVEL>,
    context: Context,
    action: &RuleAction,
    mut sample: SampleFields,
) {
    sample.period = sample.period.wrapping_mul(action.period);
    hit.send(context, action, sample);
}

/// Makes every field of variable length end within `room` bytes.
#[inline(never)]
fn cut_dynamic_fields(template: &RecordTemplate, staged: StagedRecord, room: usize) {
    let last = below(room.wrapping_sub(1), RAW_ROOM_LIMIT);
    staged.set(RAW + last, 0u8);
    for index in 0..MAX_DYNAMIC_FIELDS {
        let field = template.dynamic[index];
        if field == 0 {
            break;
        }
        let offset = below(
            usize::from(field & !RecordTemplate::RELATIVE),
            RAW_ROOM_LIMIT,
        );
        let base = usize::from(field / RecordTemplate::RELATIVE) * (offset + 4);
        let location = staged.get::<u32>(RAW + offset) as usize;
        let start = (base + (location & 0xffff)).min(last);
        staged.locate(
            offset,
            start.wrapping_sub(base),
            (location >> 16).min(room - start),
        );
    }
}
