//! Parses `/proc/PID/maps`.

use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};

use crate::perfdata::{Inode, Mmap};

/// One line: a VMA.
#[derive(Debug, Hash)]
pub struct MapsEntry {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    /// The `PROT_` bits.
    pub protection: u32,
    pub shared: bool,
    /// Its number is 0 where no file is mapped.
    pub inode: Inode,
    /// Empty for anonymous memory. That of a deleted file ends in ` (deleted)`.
    pub path: Vec<u8>,
}

impl MapsEntry {
    /// What a `PERF_RECORD_MMAP2` with this `inode` tells of.
    pub fn of(mmap: &Mmap, inode: Inode) -> Self {
        Self {
            start: mmap.start,
            end: mmap.start.saturating_add(mmap.len),
            offset: mmap.pgoff,
            protection: mmap.prot,
            shared: mmap.flags & libc::MAP_SHARED as u32 != 0,
            inode,
            path: mmap.path.to_vec(),
        }
    }

    /// The `PERF_RECORD_MMAP2` that would tell of it in the process `pid`, with no time.
    pub fn to_mmap(&self, pid: u32) -> Mmap<'_> {
        Mmap {
            pid: pid as i32,
            tid: pid as i32,
            start: self.start,
            len: self.end - self.start,
            pgoff: self.offset,
            prot: self.protection,
            flags: match self.shared {
                true => libc::MAP_SHARED as u32,
                false => libc::MAP_PRIVATE as u32,
            },
            inode: Some(self.inode),
            path: match &self.path[..] {
                [] => b"//anon",
                path => path,
            },
            ..Mmap::default()
        }
    }

    pub fn allows(&self, protection: i32) -> bool {
        self.protection & protection as u32 != 0
    }

    /// Where it maps the file's byte at `offset`, if it does.
    pub fn address(&self, offset: u64) -> Option<u64> {
        let address = self.start.checked_add(offset.checked_sub(self.offset)?);
        address.filter(|&address| address < self.end)
    }
}

/// The entries of `text` that have all the `PROT_` bits in `required`.
pub fn parse(text: &[u8], required: i32) -> impl Iterator<Item = MapsEntry> {
    let lines = text.split(|&byte| byte == b'\n');
    lines.filter_map(move |line| parse_line(line, required))
}

fn parse_line(line: &[u8], required: i32) -> Option<MapsEntry> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), modes) = (text()?.split_once('-')?, text()?);
    let bit = |letter, bit| if modes.contains(letter) { bit } else { 0 };
    let protection = bit('r', PROT_READ) | bit('w', PROT_WRITE) | bit('x', PROT_EXEC);
    if protection & required != required {
        return None;
    }
    let (offset, (major, minor), number) = (text()?, text()?.split_once(':')?, text()?);
    let path = fields.next().unwrap_or_default();
    Some(MapsEntry {
        start: hex(start)?,
        end: hex(end)?,
        offset: hex(offset)?,
        protection: protection as u32,
        shared: modes.contains('s'),
        inode: Inode {
            major: hex(major)? as u32,
            minor: hex(minor)? as u32,
            number: number.parse().ok()?,
            generation: 0,
        },
        path: path.trim_ascii_start().to_vec(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_keeps_the_spaces_in_its_path_and_maps_only_its_own_offsets() {
        let text = b"1000-3000 r-xp 00002000 fe:00 12      /opt/my app\n\
            3000-4000 rwxp 00000000 00:00 0 \n4000-5000 rw-p 00000000 00:00 0 [heap]\n";
        let code = Vec::from_iter(parse(text, PROT_EXEC));
        let paths = Vec::from_iter(code.iter().map(|entry| &entry.path[..]));
        assert_eq!(paths, [&b"/opt/my app"[..], b""]);
        let app = &code[0];
        assert_eq!((app.start, app.end, app.offset), (0x1000, 0x3000, 0x2000));
        assert_eq!((app.inode.major, app.inode.number), (0xfe, 12));
        let addresses = [0x1fff, 0x2010, 0x4000].map(|offset| app.address(offset));
        assert_eq!(addresses, [None, Some(0x1010), None]);
        assert_eq!(parse(text, libc::PROT_NONE).count(), 3);
    }
}
