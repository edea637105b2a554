//! The `perf-PID.map` files in which a JIT compiler names its code: `START SIZE NAME`, in hex.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};

use super::elf::open_regular;
use super::table::{SymbolExtent, SymbolTableBuilder};

/// The most that is read of a map.
const LONGEST: u64 = 1 << 30;

/// Anybody can write to `/tmp`, so root trusts any map and other users their own and root's.
/// Nobody follows another user's link.
pub fn read(path: &Path) -> Result<SymbolTableBuilder> {
    let (entry, user) = (path.symlink_metadata()?, rustix::process::geteuid());
    let is_ours = |owner| owner == 0 || owner == user.as_raw();
    let file = open_regular(path)?;
    let status = file.metadata()?;
    ensure!(
        is_ours(entry.uid()) || (entry.dev(), entry.ino()) == (status.dev(), status.ino()),
        "it is another user's link"
    );
    ensure!(
        user.is_root() || is_ours(status.uid()),
        "it belongs to another user"
    );
    ensure!(status.len() <= LONGEST, "it is larger than 1 GiB");
    let mut text = Vec::new();
    file.take(LONGEST).read_to_end(&mut text)?;
    Ok(parse(&text))
}

fn parse(text: &[u8]) -> SymbolTableBuilder {
    // Code buffers are reused: a later line replaces the earlier ones that it overlaps.
    let mut live: BTreeMap<u64, (u64, &[u8])> = BTreeMap::new();
    for (start, end, name) in text.split(|&byte| byte == b'\n').filter_map(parse_line) {
        while let Some((&old, &(old_end, _))) = live.range(..end).next_back()
            && old_end > start
        {
            live.remove(&old);
        }
        live.insert(start, (end, name));
    }
    let mut builder = SymbolTableBuilder::default();
    for (start, (end, name)) in live {
        builder.add_global(name, start, SymbolExtent::Sized(end - start));
    }
    builder
}

/// The start, the end and the name.
pub fn parse_line(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let line = line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line);
    let mut fields = line.trim_ascii().splitn(3, |&byte| byte == b' ');
    let mut hex = || {
        let digits = str::from_utf8(fields.next()?).ok()?;
        u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok()
    };
    let (start, size) = (hex()?, hex().filter(|&size| size > 0)?);
    Some((start, start.checked_add(size)?, fields.next()?))
}

#[cfg(test)]
mod tests {
    use super::super::demangle::NameStyle;
    use super::*;

    #[test]
    fn later_code_replaces_earlier_and_junk_is_skipped() {
        let text = "\u{feff}100 10 a b\r\n\njunk\n200 20 old\n0x210 0x20 new\nffffffffffffffff 9 x";
        let table = parse(text.as_bytes()).finish(NameStyle::Demangled);
        let name = |address| table.find(address).map(|index| table.name(index));
        assert_eq!(name(0x10f), Some("a b"));
        assert_eq!(name(0x200), None);
        assert_eq!(name(0x215), Some("new"));
        assert_eq!(table.len(), 2);
    }
}
