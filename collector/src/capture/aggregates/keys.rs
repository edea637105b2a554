//! Decodes the keys of the kernel's rows, and names their events, cgroups and stacks.

use collector_ebpf::key::{KEY_TEXT_SIZE, KEY_TEXTS_AT};
use collector_ebpf::table::EventSlot;

use super::stacks::StackNames;
use super::table::RowKey;
use crate::capture::cgroup_names::SharedCgroupNames;
use crate::perfdata::UnalignedWords;
use crate::plan::aggregation::{KeyKind, TableLayout};
use crate::plan::recording::RecordingPlan;
use crate::text::until_nul;
use crate::threads::lock;

pub(super) struct KeyDecoder {
    pub cgroups: SharedCgroupNames,
    /// Made for the first rule that has `--by stack`.
    pub stacks: Option<StackNames>,
}

impl KeyDecoder {
    /// `row` has [`TableLayout::row_size`] bytes.
    pub fn decode(
        &mut self,
        row: &[u8],
        layout: &TableLayout,
        plan: &RecordingPlan,
        hits: u64,
    ) -> Vec<RowKey> {
        let mut numbers = UnalignedWords::new(&row[..KEY_TEXTS_AT]).iter();
        let mut number = || numbers.next().unwrap_or(0);
        let mut texts = row[KEY_TEXTS_AT..].chunks(KEY_TEXT_SIZE);
        let text = |bytes: &[u8]| RowKey::Text(until_nul(bytes).into());
        let parts = layout.keys.iter().map(|key| match key.kind {
            KeyKind::Unsigned | KeyKind::Address => RowKey::Number(number().into()),
            KeyKind::Signed => RowKey::Number((number() as i64).into()),
            KeyKind::Text => text(texts.next().unwrap_or_default()),
            KeyKind::Comm => text([number(), number()].map(u64::to_ne_bytes).as_flattened()),
            KeyKind::Event => {
                let placed = plan.placed(EventSlot(number() as u16));
                text(placed.map_or(&[], |placed| placed.event.name.as_bytes()))
            }
            KeyKind::Cgroup(key) => text(lock(&self.cgroups).of(number(), None).get(key)),
            KeyKind::Stack => {
                let (pid, callchain) = (number() as u32, &row[layout.callchain_at()..]);
                let frames =
                    (self.stacks.as_mut()).map(|stacks| stacks.frames(pid, callchain, hits));
                RowKey::Stack(frames.unwrap_or_default())
            }
        });
        parts.collect()
    }
}

/// The process of a row's stack, if the rule has `--by stack`.
pub(super) fn stack_pid(row: &[u8], layout: &TableLayout) -> Option<u32> {
    number_of(row, layout, |kind| kind == KeyKind::Stack).map(|pid| pid as u32)
}

/// The id of a row's cgroup, if a key is one of its names.
pub(super) fn cgroup_id(row: &[u8], layout: &TableLayout) -> Option<u64> {
    number_of(row, layout, |kind| matches!(kind, KeyKind::Cgroup(_)))
}

fn number_of(row: &[u8], layout: &TableLayout, is_wanted: fn(KeyKind) -> bool) -> Option<u64> {
    let position = layout.keys.iter().position(|key| is_wanted(key.kind))?;
    let words = layout.keys[..position].iter().map(|key| match key.kind {
        KeyKind::Text => 0,
        KeyKind::Comm => 2,
        _ => 1,
    });
    UnalignedWords::new(row).get(words.sum())
}
