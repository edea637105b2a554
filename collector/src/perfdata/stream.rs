//! The pipe layout, in which the description travels as records ahead of the data.

use bytes::{BufMut, BytesMut};
use zerocopy::IntoBytes;

use super::catalog::{FileEvents, MIN_ATTR_LEN, parse_attr};
use super::cursor::{ByteCursor, lossy};
use super::encode::{framed, put_text};
use super::header::{MAGIC, PIPE_HEADER_LEN};
use super::wire::{self, kind};
use super::{Attr, BuildIdEntry, EventDesc, FileDescription, TracingHeaders};
use super::{features, sections, simpleperf, tracing};

/// The kind of EVENT_UPDATE that carries a name.
const UPDATE_NAME: u64 = 2;

/// The most ids that an event can have in this layout: they must fit in one record.
pub const MAX_IDS: usize = (wire::MAX_LEN - wire::HEADER_LEN - Attr::SIZE) / 8;

/// All that precedes the data. No event may have more than [`MAX_IDS`] ids.
pub fn opening(description: &FileDescription) -> BytesMut {
    let mut out = BytesMut::from(&MAGIC[..]);
    out.put_u64_le(PIPE_HEADER_LEN as u64);
    put_attrs(&mut out, &description.events);
    let mut sections = description.sections();
    let tracing_data = sections.remove(&features::TRACING_DATA);
    sections.remove(&features::BUILD_ID);
    // A section that no record can hold is left out. The names have records of their own.
    sections.retain(|_, bytes| wire::HEADER_LEN + 8 + bytes.len() <= wire::MAX_LEN);
    for (feature, bytes) in sections {
        framed(&mut out, kind::FEATURE, 0, |out| {
            out.put_u64_le(feature.into());
            out.put_slice(&bytes);
        });
    }
    put_tracing_data(&mut out, &tracing_data.unwrap_or_default());
    put_names(&mut out, &description.events);
    out.put_slice(&build_ids(&description.metadata.build_ids));
    // Tells a live reader that the description is over.
    out.put_slice(&wire::ROUND);
    out
}

/// Describes further events in the middle of a stream. Only our own reader accepts that.
pub fn late_events(events: &[EventDesc]) -> BytesMut {
    let mut out = BytesMut::new();
    put_attrs(&mut out, events);
    let tracing_data = tracing::encode(&TracingHeaders::default(), events);
    put_tracing_data(&mut out, &tracing_data);
    put_names(&mut out, events);
    out
}

pub fn build_ids(entries: &[BuildIdEntry]) -> BytesMut {
    sections::build_ids(entries, kind::BUILD_ID)
}

fn put_attrs(out: &mut BytesMut, events: &[EventDesc]) {
    for event in events {
        framed(out, kind::ATTR, 0, |out| {
            sections::put_attr(out, &event.attr);
            out.put_slice(event.ids.as_bytes());
        });
    }
}

fn put_names(out: &mut BytesMut, events: &[EventDesc]) {
    for (id, event) in events.iter().filter_map(|e| Some((e.ids.first()?, e))) {
        framed(out, kind::EVENT_UPDATE, 0, |out| {
            out.put_slice([UPDATE_NAME, *id].as_bytes());
            put_text(out, event.name.as_bytes());
        });
    }
}

/// The data follows the record, outside the size in its header.
fn put_tracing_data(out: &mut BytesMut, data: &[u8]) {
    if data.is_empty() {
        return;
    }
    let len = data.len().next_multiple_of(8);
    // perf finds the data by the size of its own structure, so this record is not padded.
    out.put_slice(&wire::header(kind::TRACING_DATA, 0, 12));
    out.put_u32_le(len as u32);
    out.put_slice(data);
    out.put_bytes(0, len - data.len());
}

/// Takes in a record of the description. Kinds that are not known are skipped.
pub(super) fn learn(catalog: &mut FileEvents, record: &[u8]) -> Option<()> {
    let mut body = ByteCursor(&record[wire::HEADER_LEN..]);
    match wire::kind_of(record) {
        kind::ATTR => {
            let len = parse_attr(body.0).size.max(MIN_ATTR_LEN as u32);
            let attr = parse_attr(body.take(len.into())?);
            catalog.add(attr, body.0);
        }
        kind::EVENT_TYPE => super::spare::learn(catalog, body)?,
        kind::BUILD_ID => {
            let entry = features::parse_build_id(record)?;
            catalog.metadata.build_ids.push(entry);
        }
        kind::EVENT_UPDATE => {
            if let (UPDATE_NAME, id) = (body.u64()?, body.u64()?) {
                catalog.rename(catalog.event_of_id(id)?, lossy(body.0));
            }
        }
        simpleperf::EVENT_ID => simpleperf::learn_ids(catalog, body)?,
        kind::AUXTRACE => catalog.warn(features::AUX_UNSUPPORTED),
        kind::STAT_CONFIG => catalog.warn(features::STAT_UNSUPPORTED),
        kind::FEATURE => features::parse(catalog, body.u64()?.try_into().ok()?, body.0),
        _ => {}
    }
    Some(())
}
