//! Cuts the user part off a sample's call chain.

use super::attr::{read, sample};
use super::{Attr, UnalignedWords, wire};

/// `PERF_CONTEXT_USER`
const CONTEXT_USER: u64 = -512i64 as u64;

/// The fields of one word each that come before a sample's counts and call chain.
const LEADING_FIELDS: u64 = sample::IDENTIFIER
    | sample::IP
    | sample::TID
    | sample::TIME
    | sample::ADDR
    | sample::ID
    | sample::STREAM_ID
    | sample::CPU
    | sample::PERIOD;

/// Appends the sample `record` as the kernel would have written it under `exclude_callchain_user`.
pub fn push_without_user_chain(out: &mut Vec<u8>, record: &[u8], attr: &Attr) {
    let Some((at, kept, depth)) = user_part(UnalignedWords::new(record), attr) else {
        return out.extend_from_slice(record);
    };
    let word = |index: usize| index * size_of::<u64>();
    let len = record.len() - word(depth - kept);
    let (kind, misc) = (wire::kind_of(record), wire::misc_of(record));
    out.extend_from_slice(&wire::header(kind, misc, len as u16));
    out.extend_from_slice(&record[wire::HEADER_LEN..word(at)]);
    out.extend_from_slice(&(kept as u64).to_le_bytes());
    out.extend_from_slice(&record[word(at + 1)..word(at + 1 + kept)]);
    out.extend_from_slice(&record[word(at + 1 + depth)..]);
}

/// The index of the word that has the chain's depth, the entries before the user part, and that depth.
fn user_part(words: UnalignedWords, attr: &Attr) -> Option<(usize, usize, usize)> {
    let count = |bits: u64| bits.count_ones() as usize;
    let mut at = 1 + count(attr.sample_type & LEADING_FIELDS);
    if attr.sample_type & sample::READ != 0 {
        let format = attr.read_format;
        let each = 1 + count(format & (read::ID | read::LOST));
        let counters = match format & read::GROUP {
            0 => each,
            _ => 1 + each * usize::from(u16::try_from(words.get(at)?).ok()?),
        };
        at += counters + count(format & (read::TOTAL_TIME_ENABLED | read::TOTAL_TIME_RUNNING));
    }
    let depth = usize::from(u16::try_from(words.get(at)?).ok()?);
    words.get(at + depth)?;
    let mut chain = words.iter().skip(at + 1).take(depth);
    Some((at, chain.position(|entry| entry == CONTEXT_USER)?, depth))
}
