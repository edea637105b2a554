//! Tells the calls of a function apart, and the returns of one from those of its tail callees.

use collector_ebpf::hash_table::KeyHash;
use collector_ebpf::span::{SpanRole, SpanTableId};
use collector_ebpf::table::EventSlot;

use crate::helpers::{ARM64_IP, ARM64_LINK, Context, X86_IP, X86_SP, read_user_sleeping};
use crate::hit::{self, UPROBE_LEVEL};
use crate::maps::setting;
use crate::spans::open::SpanTable;
use crate::task::BtfPointer;

/// A call, as it is seen at its function's entry or at an exit.
#[derive(Clone, Copy, Default)]
pub struct Call {
    /// What tells it from the other calls of its process.
    pub frame: u64,
    /// For function spans and `uretprobe:`. It is 0 in the kernel.
    pub return_address: u64,
}

impl Call {
    /// A function's entry and its `ret` have the same stack pointer.
    #[inline(always)]
    pub fn at<const LEVEL: usize>(context: Context, role: SpanRole) -> Self {
        let is_x86 = setting!(arm64) == 0;
        // `sp`, and the register in which Go keeps the goroutine: `r14` or `x28`.
        let (sp, goroutine) = match is_x86 {
            true => (context.word::<X86_SP>(), context.word::<8>()),
            false => (context.word::<248>(), context.word::<224>()),
        };
        let after_return = role.has(SpanRole::AFTER_RETURN);
        let mut call = Self {
            frame: sp - if is_x86 && after_return { 8 } else { 0 },
            return_address: 0,
        };
        if LEVEL != UPROBE_LEVEL {
            return call;
        }
        if role.has(SpanRole::GOROUTINE) {
            // A goroutine starts with the two ends of its stack.
            let depth = read_user_sleeping(goroutine + 8, 8).wrapping_sub(call.frame);
            call.frame = KeyHash(goroutine).then(0).then(depth).0;
        }
        let is_wanted = role.table == SpanTableId::FUNCTIONS
            || role.has(SpanRole::RETURNS | SpanRole::NOTES_CALL);
        call.return_address = match (is_x86, after_return || !is_wanted) {
            (true, true) => context.word::<X86_IP>(),
            (true, false) => read_user_sleeping(sp, 8),
            (false, true) => context.word::<ARM64_IP>(),
            // Pointer authentication signs `x30` in its upper bits.
            (false, false) => context.word::<ARM64_LINK>() << 16 >> 16,
        };
        call
    }

    /// Adds the call to the key of the event in `slot`. The thread is left out: a coroutine can
    /// return in another.
    #[inline(always)]
    pub fn add_to(self, hash: KeyHash, slot: EventSlot) -> KeyHash {
        let function = u64::from(BtfPointer::current().ids().pid) << 16 | u64::from(slot.0);
        hash.then(self.frame).then(function)
    }

    /// For a return probe on a function with tail calls: notes the call at its entry, and takes the
    /// note out at an exit. Gives `None` unless the hit is a return of that function.
    #[inline(always)]
    pub fn follow<const LEVEL: usize>(self, slot: EventSlot, role: SpanRole) -> Option<()> {
        if LEVEL != UPROBE_LEVEL || !role.has(SpanRole::NOTES_CALL | SpanRole::TAKES_NOTE) {
            return Some(());
        }
        // Both ends of a span can be such probes.
        let side = KeyHash(u64::from(role.flags & SpanRole::END) + 1).then(0);
        let key = self.add_to(side, slot).key();
        let was_noted = hit::run::<LEVEL, _>(
            |_| {
                role.has(SpanRole::SHARED | SpanRole::NOTES_CALL)
                    .then_some(slot)
            },
            #[inline(always)]
            |running| {
                let table = SpanTable::of(running.table, SpanTableId::FUNCTIONS)?;
                if role.has(SpanRole::TAKES_NOTE) {
                    let held = table.take(key)?;
                    let is_same = held.entry.span.returns_to(self.return_address);
                    held.release();
                    return is_same.then_some(());
                }
                let Some(held) = table.take_or_claim(key) else {
                    running.hit(slot)?.lose();
                    return None;
                };
                let span = &mut held.entry.span;
                (span.slot, span.tid) = (slot, BtfPointer::current().visible_ids().tid);
                span.return_address = self.return_address as u32;
                held.publish(key);
                None
            },
        );
        was_noted.or((!role.has(SpanRole::SHARED | SpanRole::NOTES_CALL)).then_some(()))
    }
}
