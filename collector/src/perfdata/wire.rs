//! `perf_event_header`, and its `PERF_RECORD_*` and `PERF_RECORD_MISC_*` constants.

/// The size of a record's header: a u32 kind, u16 `misc` bits and the u16 size of the whole record.
pub const HEADER_LEN: usize = 8;

/// The largest record that a header can describe and that keeps the next one aligned.
pub const MAX_LEN: usize = u16::MAX as usize & !7;

/// A whole FINISHED_ROUND record.
pub const ROUND: [u8; HEADER_LEN] = header(kind::FINISHED_ROUND, 0, HEADER_LEN as u16);

/// Kinds of record. Those from [`kind::ATTR`] on come from the recorder, not the kernel.
pub mod kind {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const THROTTLE: u32 = 5;
    pub const UNTHROTTLE: u32 = 6;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const LOST_SAMPLES: u32 = 13;
    pub const SWITCH: u32 = 14;
    pub const SWITCH_CPU_WIDE: u32 = 15;
    pub const KSYMBOL: u32 = 17;
    pub const CGROUP: u32 = 19;
    pub const CALLCHAIN_DEFERRED: u32 = 22;
    pub const ATTR: u32 = 64;
    /// Obsolete. Readers skip it whatever it holds, so it can wrap bytes that are not records.
    pub const EVENT_TYPE: u32 = 65;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    /// With no entries, it carries a [`CodeName`](crate::perfdata::CodeName).
    pub const ID_INDEX: u32 = 69;
    pub const AUXTRACE: u32 = 71;
    pub const STAT_CONFIG: u32 = 75;
    pub const EVENT_UPDATE: u32 = 78;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
}

/// Bits of `misc`. The upper ones mean different things in different kinds of record.
pub mod misc {
    pub const CPUMODE_MASK: u16 = 7;
    pub const KERNEL: u16 = 1;
    pub const USER: u16 = 2;
    pub const MMAP_DATA: u16 = 1 << 13;
    pub const COMM_EXEC: u16 = 1 << 13;
    pub const FORK_SYNTHESIZED: u16 = 1 << 13;
    pub const SWITCH_OUT: u16 = 1 << 13;
    pub const SWITCH_OUT_PREEMPT: u16 = 1 << 14;
    pub const MMAP_BUILD_ID: u16 = 1 << 14;
    pub const BUILD_ID_SIZE: u16 = 1 << 15;
    pub const LOST_SAMPLES_FILTERED: u16 = 1 << 15;

    pub fn cpumode(kernel: bool) -> u16 {
        if kernel { KERNEL } else { USER }
    }
}

pub const fn header(kind: u32, misc: u16, len: u16) -> [u8; HEADER_LEN] {
    (kind as u64 | (misc as u64) << 32 | (len as u64) << 48).to_le_bytes()
}

/// The kind of `record`, which must hold a header.
#[inline]
pub fn kind_of(record: &[u8]) -> u32 {
    u32::from_le_bytes([record[0], record[1], record[2], record[3]])
}

/// The `misc` bits of `record`, which must hold a header.
#[inline]
pub fn misc_of(record: &[u8]) -> u16 {
    u16::from_le_bytes([record[4], record[5]])
}

/// The size that the first record in `bytes` claims, if its header is there.
#[inline]
pub fn len_of(bytes: &[u8]) -> Option<usize> {
    let header: &[u8; HEADER_LEN] = bytes.first_chunk()?;
    Some(u16::from_le_bytes([header[6], header[7]]).into())
}

/// The whole records at the start of `bytes`.
pub fn records(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let len = len_of(bytes).filter(|&len| len >= HEADER_LEN)?;
        bytes.split_off(..len)
    })
}

/// How many of the first `limit` bytes of `bytes` are whole records.
pub fn whole_prefix(bytes: &[u8], limit: usize) -> usize {
    records(&bytes[..limit.min(bytes.len())])
        .map(<[u8]>::len)
        .sum()
}
