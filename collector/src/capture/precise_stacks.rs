//! Keeps the user stack of a precise sample from being recorded twice.
//!
//! The kernel attaches a program that can take stacks to a precise event only if that samples whole call chains.
//! With a copy of the stack as well, perf would show the frames of both, one after the other.

use std::borrow::Cow;

use collector_ebpf::table::EventSlot;
use rustc_hash::FxHashMap;

use crate::perfdata::attr::sample;
use crate::perfdata::{Attr, AttrFlag, UnalignedWords, push_without_user_chain, wire};

/// The events that sample both.
#[derive(Default)]
pub(super) struct DoubledStacks(FxHashMap<EventSlot, Attr>);

impl DoubledStacks {
    pub fn learn(&mut self, slot: EventSlot, attr: &Attr) {
        let both = sample::CALLCHAIN | sample::STACK_USER;
        match attr.sample_type & both == both && !attr.has(AttrFlag::ExcludeCallchainUser) {
            true => self.0.insert(slot, *attr),
            false => self.0.remove(&slot),
        };
    }

    /// `batch`, with only the kernel's frames in the call chains of those events.
    pub fn trim<'a>(
        &self,
        batch: &'a [u8],
        slot_of: impl Fn(u64) -> Option<EventSlot>,
    ) -> Cow<'a, [u8]> {
        if self.0.is_empty() {
            return Cow::Borrowed(batch);
        }
        let mut trimmed = Vec::with_capacity(batch.len());
        for record in wire::records(batch) {
            let id = UnalignedWords::new(record).get(1);
            let id = id.filter(|_| wire::kind_of(record) == wire::kind::SAMPLE);
            match id.and_then(|id| self.0.get(&slot_of(id)?)) {
                Some(attr) => push_without_user_chain(&mut trimmed, record, attr),
                None => trimmed.extend_from_slice(record),
            }
        }
        Cow::Owned(trimmed)
    }
}
