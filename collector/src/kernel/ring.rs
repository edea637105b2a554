//! Reads records from a BPF ring buffer (`BPF_MAP_TYPE_RINGBUF`) or from perf's mmap ring.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytes::BytesMut;
use perf_event_open_sys::bindings::perf_event_mmap_page;
use rustix::param::page_size;

use super::memory::{MmapAccess, SharedMmap};

/// How far [`Ring::take`] got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DrainProgress {
    /// To the position asked for.
    All,
    /// The batch is full.
    Some,
    /// To a record that is still being written.
    UpToUnfinished,
}

/// One CPU's ring. Any thread may ask how full it is; only one may take from it.
pub struct Ring {
    descriptor: OwnedFd,
    size: usize,
    memory: RingMemory,
}

enum RingMemory {
    /// The data is mapped twice in a row, so a record never wraps.
    Bpf {
        consumer: SharedMmap,
        producer: SharedMmap,
    },
    Perf(SharedMmap),
}

const BPF_HEADER: usize = 8;
const BPF_BUSY: u32 = 1 << 31;
const BPF_DISCARDED: u32 = 1 << 30;
const PERF_HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
const PERF_TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);

impl Ring {
    /// Maps a BPF ring buffer of `size` bytes.
    pub fn of_bpf(map: impl AsFd, size: usize) -> io::Result<Self> {
        let page = page_size();
        let memory = RingMemory::Bpf {
            consumer: SharedMmap::new(&map, 0, page, MmapAccess::ReadWrite)?,
            producer: SharedMmap::new(&map, page, page + 2 * size, MmapAccess::Read)?,
        };
        Self::new(map, size, memory)
    }

    /// Gives a perf event a ring of `size` bytes, a power of two of pages.
    pub fn of_perf(event: impl AsFd, size: usize) -> io::Result<Self> {
        let mapping = SharedMmap::new(&event, 0, page_size() + size, MmapAccess::ReadWrite)?;
        Self::new(event, size, RingMemory::Perf(mapping))
    }

    fn new(descriptor: impl AsFd, size: usize, memory: RingMemory) -> io::Result<Self> {
        Ok(Self {
            descriptor: descriptor.as_fd().try_clone_to_owned()?,
            size,
            memory,
        })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// How many bytes have ever been written.
    pub fn head(&self) -> u64 {
        match &self.memory {
            RingMemory::Bpf { producer, .. } => producer.u64(0).load(Acquire),
            RingMemory::Perf(mapping) => mapping.u64(PERF_HEAD).load(Acquire),
        }
    }

    fn tail(&self) -> &std::sync::atomic::AtomicU64 {
        match &self.memory {
            RingMemory::Bpf { consumer, .. } => consumer.u64(0),
            RingMemory::Perf(mapping) => mapping.u64(PERF_TAIL),
        }
    }

    /// How many bytes wait to be taken.
    pub fn used(&self) -> u64 {
        let tail = self.tail().load(Acquire);
        self.head().saturating_sub(tail)
    }

    /// Moves whole perf records to `batch`, until the position `head` or until the batch holds
    /// `limit` bytes.
    pub fn take(&self, head: u64, batch: &mut BytesMut, limit: usize) -> DrainProgress {
        let mut tail = self.tail().load(Relaxed);
        let data = page_size();
        let taken = loop {
            if tail >= head {
                break DrainProgress::All;
            }
            if batch.len() >= limit {
                break DrainProgress::Some;
            }
            let at = tail as usize & (self.size - 1);
            let length = match &self.memory {
                RingMemory::Bpf { producer, .. } => take_bpf(producer, data + at, batch),
                RingMemory::Perf(mapping) => take_perf(mapping, data, self.size, at, batch),
            };
            match length {
                0 => break DrainProgress::UpToUnfinished,
                _ => tail += length as u64,
            }
        };
        self.tail().store(tail, Release);
        taken
    }
}

/// Returns how many bytes of the ring the record took, or 0 if it is unfinished.
fn take_bpf(mapping: &SharedMmap, at: usize, batch: &mut BytesMut) -> usize {
    // The page is read-only, where only a relaxed load is allowed.
    let header = mapping.u32(at).load(Relaxed);
    std::sync::atomic::fence(Acquire);
    if header & BPF_BUSY != 0 {
        return 0;
    }
    let length = (header & !BPF_DISCARDED) as usize;
    if header & BPF_DISCARDED == 0 {
        // SAFETY: the record is committed, and the kernel leaves it until the tail has passed.
        batch.extend_from_slice(unsafe { mapping.bytes(at + BPF_HEADER, length) });
    }
    (BPF_HEADER + length).next_multiple_of(8)
}

fn take_perf(
    mapping: &SharedMmap,
    data: usize,
    size: usize,
    at: usize,
    batch: &mut BytesMut,
) -> usize {
    // Records are whole words, so a header never wraps.
    let length = (mapping.u64(data + at).load(Relaxed) >> 48) as usize;
    let before_end = length.min(size - at);
    for (start, length) in [(at, before_end), (0, length - before_end)] {
        // SAFETY: the record is before the head, and the kernel leaves it until the tail has passed.
        batch.extend_from_slice(unsafe { mapping.bytes(data + start, length) });
    }
    length
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::unix::fs::FileExt;

    use super::*;

    /// A file stands in for the kernel: a ring maps it as it would an event or a map.
    fn file_of(pages: usize) -> File {
        let file = tempfile::tempfile().unwrap();
        file.set_len((pages * page_size()) as u64).unwrap();
        file
    }

    fn put(file: &File, at: usize, bytes: &[u8]) {
        file.write_all_at(bytes, at as u64).unwrap();
    }

    #[test]
    fn perf_records_come_out_whole_and_in_order_wherever_the_ring_wraps() {
        let (file, size) = (file_of(2), page_size());
        let ring = Ring::of_perf(&file, size).unwrap();
        let mut head = 0;
        for round in 0..300 {
            let records = [1, 2 + round % 61].map(|words| {
                let mut record = Vec::from_iter((round..).take(8 * words).map(|n| n as u8));
                record[6..8].copy_from_slice(&(8 * words as u16).to_le_bytes());
                record
            });
            for word in records.concat().chunks(8) {
                put(&file, size + head % size, word);
                head += 8;
            }
            put(&file, PERF_HEAD, &head.to_le_bytes());
            let mut batch = BytesMut::new();
            assert_eq!(ring.take(ring.head(), &mut batch, 1), DrainProgress::Some);
            assert_eq!(ring.used(), records[1].len() as u64);
            assert_eq!(ring.take(ring.head(), &mut batch, size), DrainProgress::All);
            assert_eq!((batch.to_vec(), ring.used()), (records.concat(), 0));
        }
    }

    #[test]
    fn a_discarded_bpf_record_is_skipped_and_a_busy_one_is_waited_for() {
        let (file, page) = (file_of(4), page_size());
        let ring = Ring::of_bpf(&file, page).unwrap();
        let record = |index: usize, flags: u32, data: &[u8]| {
            let at = 2 * page + 16 * index;
            put(&file, at, &(flags | data.len() as u32).to_le_bytes());
            put(&file, at + BPF_HEADER, data);
        };
        record(0, 0, b"one");
        record(1, BPF_DISCARDED, b"two");
        record(2, BPF_BUSY, b"three");
        record(3, 0, b"four");
        put(&file, page, &64_u64.to_le_bytes());
        let mut batch = BytesMut::new();
        let progress = ring.take(ring.head(), &mut batch, page);
        assert_eq!((progress, ring.used()), (DrainProgress::UpToUnfinished, 32));
        record(2, 0, b"three");
        assert_eq!(ring.take(48, &mut batch, page), DrainProgress::All);
        assert_eq!((&batch[..], ring.used()), (&b"onethree"[..], 16));
    }
}
