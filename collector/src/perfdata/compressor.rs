//! Compresses records into the COMPRESSED records that every perf with zstd reads.

use std::io;

use zstd::bulk::Compressor;

use super::wire::{self, kind};

/// The most that one record unpacks to. Even if it does not shrink, it fits in a record.
const MAX_UNPACKED_LEN: usize = 63 << 10;
/// The header's `comp_mmap_len`: the room that a reader unpacks into. perf demands whole 4 KiB pages.
pub(super) const UNPACKING_ROOM: usize = MAX_UNPACKED_LEN.next_multiple_of(4096);

/// Each compressed record is a zstd frame of whole records, so any of them can be the last.
pub struct RecordCompressor {
    compressor: Compressor<'static>,
    frame: Vec<u8>,
    packed: Vec<u8>,
    /// Where each record in `packed` ends, and where its contents ended in the input.
    ends: Vec<(usize, usize)>,
}

impl RecordCompressor {
    pub fn new(level: i32) -> io::Result<Self> {
        Ok(Self {
            compressor: Compressor::new(level)?,
            frame: Vec::with_capacity(wire::MAX_LEN - wire::HEADER_LEN),
            packed: Vec::new(),
            ends: Vec::new(),
        })
    }

    /// `records` compressed. One that is too large, or that zstd fails on, stays as it is.
    pub fn pack(&mut self, records: &[u8]) -> &[u8] {
        self.packed.clear();
        self.ends.clear();
        let mut done = 0;
        while let Some(first) = wire::records(&records[done..]).next() {
            let rest = &records[done..];
            let piece = &rest[..wire::whole_prefix(rest, MAX_UNPACKED_LEN)];
            match self.compressor.compress_to_buffer(piece, &mut self.frame) {
                Ok(len) if !piece.is_empty() => {
                    let len = (wire::HEADER_LEN + len) as u16;
                    self.packed.extend(wire::header(kind::COMPRESSED, 0, len));
                    self.packed.extend_from_slice(&self.frame);
                    done += piece.len();
                }
                _ => {
                    self.packed.extend_from_slice(first);
                    done += first.len();
                }
            }
            self.ends.push((self.packed.len(), done));
        }
        &self.packed
    }

    /// How many bytes of the last input lie wholly in the first `packed_len` bytes of its output.
    pub fn unpacked_len(&self, packed_len: usize) -> usize {
        let last = self.ends.iter().rfind(|&&(end, _)| end <= packed_len);
        last.map_or(0, |&(_, unpacked)| unpacked)
    }
}
