//! Makes names of the lines of a `perf-PID.map`, and of the records of a jitdump.

use anyhow::{Result, ensure};

use crate::perfdata::{ClockData, CodeName, CodeNames, CodeOwner};
use crate::symbols::perf_map_line;
use crate::text::until_nul;

/// A map is given up after this many bytes in a row that name nothing.
const MOST_JUNK: usize = 512 << 10;

const JITDUMP_MAGIC: &[u8] = b"DTiJ";
const JITDUMP_HEADER_LEN: usize = 40;
/// `JITDUMP_FLAGS_ARCH_TIMESTAMP`: its times are a CPU's counter, and not `CLOCK_MONOTONIC`.
const ARCH_TIMESTAMP: u64 = 1;
/// A record's type, size and time.
const PREFIX_LEN: usize = 16;
const JIT_CODE_LOAD: u32 = 0;
const JIT_CODE_MOVE: u32 = 1;
/// Where the name is in a `JIT_CODE_LOAD`. The machine code follows it.
const NAME_OFFSET: usize = 56;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NameFormat {
    PerfMap,
    JitDump,
}

pub struct NameParser {
    format: NameFormat,
    pid: i32,
    /// No name is older. What was replaced before then is not kept.
    earliest: u64,
    /// The time of what has none: the last at which it was known not to be in the file.
    since: u64,
    /// Whether a jitdump's times are on our clock, once its header is read.
    has_times: Option<bool>,
    junk: usize,
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

impl NameParser {
    pub fn new(format: NameFormat, pid: i32, since: u64) -> Self {
        Self {
            format,
            pid,
            earliest: since,
            since,
            has_times: None,
            junk: 0,
        }
    }

    /// The file starts again, with what is valid from `since`.
    pub fn restart(&mut self, since: u64) {
        (self.since, self.has_times, self.junk) = (since, None, 0);
    }

    /// It has taken all that the file held at `time`.
    pub fn caught_up(&mut self, time: u64) {
        self.since = time;
    }

    /// Adds the names in the next `bytes` of the file, and tells how many to go on by. That is more
    /// than there are if they end in machine code. `is_end` says that no more will ever follow.
    pub fn take(&mut self, bytes: &[u8], is_end: bool, names: &CodeNames) -> Result<u64> {
        match self.format {
            NameFormat::PerfMap => self.take_lines(bytes, is_end, names),
            NameFormat::JitDump => self.take_records(bytes, names),
        }
    }

    fn take_lines(&mut self, bytes: &[u8], is_end: bool, names: &CodeNames) -> Result<u64> {
        let whole = match is_end {
            true => bytes.len(),
            false => memchr::memrchr(b'\n', bytes).map_or(0, |last| last + 1),
        };
        for line in bytes[..whole].split_inclusive(|&byte| byte == b'\n') {
            self.junk += line.len();
            if let Some((start, end, function)) = perf_map_line(line) {
                let owner = CodeOwner::Process(self.pid);
                names.add(CodeName::new(owner, start..end, self.since, function));
                self.junk = 0;
            }
        }
        let junk = self.junk + bytes.len() - whole;
        ensure!(junk <= MOST_JUNK, "its lines are not START SIZE NAME");
        Ok(whole as u64)
    }

    fn take_records(&mut self, bytes: &[u8], names: &CodeNames) -> Result<u64> {
        let (mut taken, now) = (0, ClockData::now().time);
        if self.has_times.is_none() {
            let Some((len, flags)) = u32_at(bytes, 8).zip(u64_at(bytes, 32)) else {
                return Ok(0);
            };
            ensure!(
                bytes.starts_with(JITDUMP_MAGIC) && len as usize >= JITDUMP_HEADER_LEN,
                "it is not a jitdump"
            );
            (taken, self.has_times) = (len as usize, Some(flags & ARCH_TIMESTAMP == 0));
        }
        while let Some(rest) = bytes.get(taken..)
            && let (Some(kind), Some(len)) = (u32_at(rest, 0), u32_at(rest, 4))
            && let Some(time) = u64_at(rest, 8)
        {
            // A runtime that writes through a mapping has zeroes after its last record.
            if (kind, len) == (0, 0) {
                break;
            }
            ensure!(len as usize >= PREFIX_LEN, "a record is damaged");
            let Some(record) = rest.get(..(NAME_OFFSET + CodeName::LONGEST).min(len as usize))
            else {
                break;
            };
            // A time in the future is from another time namespace.
            let since = match self.has_times == Some(true) && time <= now {
                true => time.max(self.earliest),
                false => self.since,
            };
            if let Some(name) = self.name_in(kind, record, since, names) {
                names.add(name);
            }
            taken += len as usize;
        }
        Ok(taken as u64)
    }

    fn name_in(&self, kind: u32, record: &[u8], since: u64, names: &CodeNames) -> Option<CodeName> {
        let range_at = |offset| {
            let start = u64_at(record, offset)?;
            Some(start..start.checked_add(u64_at(record, offset + 8)?)?)
        };
        let owner = CodeOwner::Process(self.pid);
        match kind {
            JIT_CODE_LOAD => {
                let function = until_nul(record.get(NAME_OFFSET..)?);
                Some(CodeName::new(owner, range_at(32)?, since, function))
            }
            JIT_CODE_MOVE => {
                let old = names.find(self.pid, u64_at(record, 32)?, since)?;
                Some(CodeName::new(owner, range_at(40)?, since, &old.function))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use zerocopy::IntoBytes;

    use super::*;
    use crate::perfdata::testing::seeded;

    fn record(kind: u32, time: u64, words: &[u64], rest: &[u8]) -> Vec<u8> {
        let len = (PREFIX_LEN + size_of_val(words) + rest.len()) as u32;
        let prefix = [kind, len];
        [prefix.as_bytes(), time.as_bytes(), words.as_bytes(), rest].concat()
    }

    /// `a` is loaded and moves, and `b` takes its place.
    fn dump() -> Vec<u8> {
        let long = [&b"a\0"[..], &[0x90; 5000]].concat();
        [
            [JITDUMP_MAGIC, [1u32, 40].as_bytes(), &[0; 28]].concat(),
            record(JIT_CODE_LOAD, 10, &[0, 0x100, 0x100, 16, 1], &long),
            record(2, 15, &[0x100, 0], b""),
            record(JIT_CODE_MOVE, 20, &[0, 0x200, 0x100, 0x200, 16, 1], b""),
            record(JIT_CODE_LOAD, 30, &[0, 0x100, 0x100, 16, 2], b"b\0\xc3"),
        ]
        .concat()
    }

    /// Reads `file` while it grows by `step` bytes at a time.
    fn follow(format: NameFormat, file: &[u8], step: usize) -> Result<CodeNames> {
        let (mut parser, names) = (NameParser::new(format, 7, 1), CodeNames::default());
        let mut offset = 0;
        for size in (0..file.len()).step_by(step).chain([file.len()]) {
            let new = file.get(offset..size).unwrap_or_default();
            offset += parser.take(new, false, &names)? as usize;
        }
        Ok(names)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_jitdump_names_code_by_time_however_it_arrives(step in 1..300usize) {
            let names = follow(NameFormat::JitDump, &dump(), step).unwrap();
            for (address, time, function) in [(0x10f, 29, b"a"), (0x10f, 30, b"b"), (0x200, 30, b"a")] {
                prop_assert_eq!(&*names.find(7, address, time).unwrap().function, function);
            }
        }

        #[test]
        fn damage_gives_no_panic(damage in vec((0..300usize, any::<u8>()), 1..20)) {
            let mut file = dump();
            let len = file.len();
            for (place, byte) in damage {
                file[(len - 190 + place) % len] = byte;
            }
            for format in [NameFormat::JitDump, NameFormat::PerfMap] {
                if let Ok(names) = follow(format, &file, 1000) {
                    let name = names.find(7, 0x100, 0);
                    prop_assert!(name.is_none_or(|name| name.addresses.contains(&0x100)));
                }
            }
        }
    }
}
