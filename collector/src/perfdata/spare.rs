//! A backup of the description of an event that was added in mid-recording, stored as a record.
//!
//! The main copy is at the end of the file, so truncation loses it.

use bytes::{BufMut, BytesMut};
use zerocopy::IntoBytes;

use super::catalog::{FileEvents, parse_attr};
use super::cursor::ByteCursor;
use super::encode::framed;
use super::sections::{put_attr, put_string};
use super::wire::{self, kind};
use super::{Attr, EventDesc, FormatText, UnalignedWords};

const MAGIC: &[u8] = b"perfsieve event\0";

/// Appends a record that other readers skip, unless the description is too long for one.
pub(super) fn put(out: &mut BytesMut, event: &EventDesc) {
    let mut body = BytesMut::from(MAGIC);
    put_attr(&mut body, &event.attr);
    body.put_u64_le(event.ids.as_bytes().len() as u64);
    body.put_slice(event.ids.as_bytes());
    put_string(&mut body, &event.name);
    if let Some(format) = &event.format {
        put_string(&mut body, &format.system);
        put_string(&mut body, &format.text);
    }
    if wire::HEADER_LEN + body.len() <= wire::MAX_LEN {
        framed(out, kind::EVENT_TYPE, 0, |out| out.put_slice(&body));
    }
}

/// Adds the event that `body` describes, if it is such a description and the event is not known.
pub(super) fn learn(catalog: &mut FileEvents, body: ByteCursor) -> Option<()> {
    let Some(mut body) = body.0.strip_prefix(MAGIC).map(ByteCursor) else {
        return Some(());
    };
    let attr = parse_attr(body.take(Attr::SIZE as u64)?);
    let (ids, name) = (body.sized64()?, body.string()?);
    let first_id = UnalignedWords::new(ids).get(0);
    if first_id.is_some_and(|id| catalog.event_of_id(id).is_none()) {
        catalog.add(attr, ids);
        let event = catalog.events.last_mut()?;
        let format = body.string().zip(body.string());
        event.format = format.map(|(system, text)| FormatText { system, text });
        event.name = name;
    }
    Some(())
}
