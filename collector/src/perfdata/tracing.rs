//! The TRACING_DATA feature: tracefs's description of each recorded tracepoint.

use std::collections::BTreeMap;

use bytes::{BufMut, BytesMut};

use super::cursor::{ByteCursor, lossy};
use super::{EventDesc, FormatText, TracingHeaders};

pub(super) const MAGIC: &[u8] = b"\x17\x08\x44tracing";

/// The formats of the tracepoints among `events`, or nothing if there are none.
pub(super) fn encode(headers: &TracingHeaders, events: &[EventDesc]) -> BytesMut {
    let mut systems: BTreeMap<&str, BTreeMap<u64, &str>> = BTreeMap::new();
    for event in events {
        if let Some(format) = &event.format {
            let formats = systems.entry(&format.system).or_default();
            formats.insert(event.attr.config, &format.text);
        }
    }
    if systems.is_empty() {
        return BytesMut::new();
    }
    let mut out = BytesMut::from(MAGIC);
    put_name(&mut out, "0.6");
    out.put_u8(0); // Little-endian.
    out.put_u8(size_of::<libc::c_long>() as u8);
    out.put_u32_le(rustix::param::page_size() as u32);
    put_name(&mut out, "header_page");
    put_file(&mut out, &headers.header_page);
    put_name(&mut out, "header_event");
    put_file(&mut out, &headers.header_event);
    out.put_u32_le(0); // No ftrace formats.
    out.put_u32_le(systems.len() as u32);
    for (system, formats) in systems {
        put_name(&mut out, system);
        out.put_u32_le(formats.len() as u32);
        formats.values().for_each(|text| put_file(&mut out, text));
    }
    out.put_u32_le(0); // No kallsyms.
    out.put_u32_le(headers.printk_formats.len() as u32);
    out.put_slice(headers.printk_formats.as_bytes());
    put_file(&mut out, ""); // No saved command lines.
    out
}

fn put_name(out: &mut BytesMut, name: &str) {
    out.put_slice(name.as_bytes());
    out.put_u8(0);
}

fn put_file(out: &mut BytesMut, text: &str) {
    out.put_u64_le(text.len() as u64);
    out.put_slice(text.as_bytes());
}

pub(super) fn parse(bytes: &[u8]) -> Option<(TracingHeaders, Vec<FormatText>)> {
    let mut data = ByteCursor(bytes.strip_prefix(MAGIC)?);
    let _version = data.terminated()?;
    let _endian_long_and_page_size = data.take(6)?;
    let mut named = |name: &[u8]| {
        data.terminated().filter(|&found| found == name)?;
        data.sized64().map(lossy)
    };
    let (header_page, header_event) = (named(b"header_page")?, named(b"header_event")?);
    let mut formats = Vec::new();
    parse_system(&mut data, b"ftrace", &mut formats)?;
    for _ in 0..data.u32()? {
        let system = data.terminated()?;
        parse_system(&mut data, system, &mut formats)?;
    }
    let _kallsyms = data.sized32()?;
    let headers = TracingHeaders {
        header_page,
        header_event,
        printk_formats: lossy(data.sized32()?),
    };
    Some((headers, formats))
}

fn parse_system(data: &mut ByteCursor, system: &[u8], formats: &mut Vec<FormatText>) -> Option<()> {
    // The name is copied for each format, so it must not be longer than a file's name can be.
    let system = Some(system).filter(|name| name.len() <= 255)?;
    for _ in 0..data.u32()? {
        formats.push(FormatText {
            system: lossy(system),
            text: lossy(data.sized64()?),
        });
    }
    Some(())
}

impl FormatText {
    /// The value of one of the lines that open the text, such as `name` or `ID`.
    pub(super) fn heading(&self, key: &str) -> Option<&str> {
        let mut lines = self.text.lines().take(3);
        lines.find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
    }
}
