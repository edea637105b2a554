//! The TRACING_DATA feature: tracefs's description of each recorded tracepoint.

use super::cursor::{Cursor, lossy};
use super::{FormatText, TracingHeaders};

const MAGIC: &[u8] = b"\x17\x08\x44tracing";

pub(super) fn parse(bytes: &[u8]) -> Option<(TracingHeaders, Vec<FormatText>)> {
    let mut data = Cursor(bytes.strip_prefix(MAGIC)?);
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

fn parse_system(data: &mut Cursor, system: &[u8], formats: &mut Vec<FormatText>) -> Option<()> {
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
