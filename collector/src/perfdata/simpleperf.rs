//! Where Android's simpleperf departs from perf's format.

use super::catalog::FileEvents;
use super::cursor::{ByteCursor, lossy};
use super::wire::{self, kind};

/// A piece of a record that is too long for a header's size.
pub(super) const SPLIT: u32 = 32772;
pub(super) const SPLIT_END: u32 = 32773;
/// Pairs of an event's index and an id of it, for CPUs that came online later.
pub(super) const EVENT_ID: u32 = 32774;
pub(super) const TRACING_DATA: u32 = 32777;

/// The formats inside `record`. perf puts them after its `PERF_RECORD_HEADER_TRACING_DATA` instead.
pub(super) fn tracing_data(record: &[u8]) -> Option<&[u8]> {
    let mut body = ByteCursor(record.get(wire::HEADER_LEN..)?);
    let is_tracing_data = matches!(wire::kind_of(record), kind::TRACING_DATA | TRACING_DATA);
    body.sized32()
        .filter(|data| is_tracing_data && data.starts_with(super::tracing::MAGIC))
}

pub(super) fn learn_ids(catalog: &mut FileEvents, mut body: ByteCursor) -> Option<()> {
    for _ in 0..body.u64()? {
        catalog.add_id(body.u64()?.try_into().ok()?, body.u64()?)?;
    }
    Some(())
}

/// Names the events from the feature `META_INFO`, whose keys and values each end in a NUL.
pub(super) fn learn_names(catalog: &mut FileEvents, mut data: ByteCursor) -> Option<()> {
    while !data.0.is_empty() {
        if let (b"event_type_info", value) = (data.terminated()?, data.terminated()?) {
            // A line for each event, in their order: `NAME,TYPE,CONFIG`.
            for (index, line) in lossy(value).lines().enumerate() {
                let mut parts = line.rsplitn(3, ',');
                let (config, kind) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
                let event = catalog.events.get_mut(index);
                if let Some(event) =
                    event.filter(|e| (e.attr.kind, e.attr.config) == (kind, config))
                {
                    event.name = super::names::with_modifiers(parts.next()?, &event.attr);
                }
            }
        }
    }
    Some(())
}
