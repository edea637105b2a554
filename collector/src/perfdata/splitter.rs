//! Cuts a stream of bytes into records, and unpacks the compressed ones.

use std::io::{self, Read};
use std::ops::Range;

use anyhow::{Context, Result};
use zstd::stream::raw::{Decoder, Operation};

use super::cursor::ByteCursor;
use super::wire::{self, kind};

/// Several records of the largest size, yet small enough to stay in the CPU's cache.
const BUFFER_LEN: usize = 256 << 10;

/// Called before a read that may block.
pub(super) type BeforeWait<'a> = &'a mut dyn FnMut() -> io::Result<()>;
pub(super) type ProgressCallback = Box<dyn FnMut(u64) + Send>;

/// Why there are no more records.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StreamEnd {
    Clean,
    MidRecord,
    Damaged(&'static str),
}

struct ReadBuffer {
    bytes: Box<[u8]>,
    unread: Range<usize>,
}

impl ReadBuffer {
    fn new() -> Self {
        Self {
            bytes: vec![0; BUFFER_LEN].into(),
            unread: 0..0,
        }
    }

    /// Consumes the next record, if all of it is here.
    #[inline]
    fn cut(&mut self) -> Result<Option<Range<usize>>, StreamEnd> {
        match wire::len_of(&self.bytes[self.unread.clone()]) {
            Some(..wire::HEADER_LEN) => {
                Err(StreamEnd::Damaged("a record is shorter than its header"))
            }
            Some(len) if len <= self.unread.len() => {
                self.unread.start += len;
                Ok(Some(self.unread.start - len..self.unread.start))
            }
            _ => Ok(None),
        }
    }

    /// Moves what is unread to the front, and gives the room after it.
    fn spare(&mut self) -> &mut [u8] {
        self.bytes.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        &mut self.bytes[self.unread.end..]
    }
}

/// One zstd stream runs through all the compressed records, and a record may straddle two of them.
struct Decompressor {
    decoder: Decoder<'static>,
    /// What is left of the compressed record, in the input buffer.
    packed: Range<usize>,
    output: ReadBuffer,
}

impl Decompressor {
    fn next(&mut self, input: &[u8]) -> Result<Option<Range<usize>>, StreamEnd> {
        loop {
            if let Some(record) = self.output.cut()? {
                return Ok(Some(record));
            }
            let step = self
                .decoder
                .run_on_buffers(&input[self.packed.clone()], self.output.spare())
                .map_err(|_| StreamEnd::Damaged("compressed data does not unpack"))?;
            self.packed.start += step.bytes_read;
            self.output.unread.end += step.bytes_written;
            if step.bytes_read == 0 && step.bytes_written == 0 {
                return Ok(None);
            }
        }
    }
}

pub(super) struct RecordSplitter {
    source: Box<dyn Read + Send>,
    /// The source is a pipe.
    pub may_block: bool,
    input: ReadBuffer,
    unpacker: Option<Decompressor>,
    /// `current` is in the unpacker's buffer, which may hold more.
    unpacking: bool,
    current: Range<usize>,
    bytes_read: u64,
    pub progress: Option<ProgressCallback>,
    pub end: Option<StreamEnd>,
}

impl RecordSplitter {
    pub fn new(source: Box<dyn Read + Send>, may_block: bool) -> Self {
        Self {
            source,
            may_block,
            input: ReadBuffer::new(),
            unpacker: None,
            unpacking: false,
            current: 0..0,
            bytes_read: 0,
            progress: None,
            end: None,
        }
    }

    /// The record that [`RecordSplitter::advance`] last found.
    #[inline]
    pub fn current(&self) -> &[u8] {
        match &self.unpacker {
            Some(unpacker) if self.unpacking => &unpacker.output.bytes[self.current.clone()],
            _ => &self.input.bytes[self.current.clone()],
        }
    }

    /// How many bytes of the source have been consumed.
    pub fn position(&self) -> u64 {
        self.bytes_read - self.input.unread.len() as u64
    }

    /// Makes the next [`RecordSplitter::advance`] find the current record again.
    pub fn step_back(&mut self) {
        match &mut self.unpacker {
            Some(unpacker) if self.unpacking => unpacker.output.unread.start = self.current.start,
            _ => self.input.unread.start = self.current.start,
        }
    }

    /// Finds the next record, or sets `end` and returns false.
    #[inline]
    pub fn advance(&mut self, before_wait: BeforeWait) -> Result<bool> {
        while self.end.is_none() {
            match self.cut() {
                Ok(Some(record)) => {
                    self.current = record;
                    return Ok(true);
                }
                Ok(None) => self.refill(before_wait)?,
                Err(end) => self.end = Some(end),
            }
        }
        Ok(false)
    }

    #[inline]
    fn cut(&mut self) -> Result<Option<Range<usize>>, StreamEnd> {
        loop {
            if self.unpacking
                && let Some(unpacker) = &mut self.unpacker
                && let Some(record) = unpacker.next(&self.input.bytes)?
            {
                return Ok(Some(record));
            }
            self.unpacking = false;
            let Some(record) = self.input.cut()? else {
                return Ok(None);
            };
            match wire::kind_of(&self.input.bytes[record.start..]) {
                kind @ (kind::COMPRESSED | kind::COMPRESSED2) => self.unpack(kind, record)?,
                _ => return Ok(Some(record)),
            }
        }
    }

    fn unpack(&mut self, kind: u32, record: Range<usize>) -> Result<(), StreamEnd> {
        let mut packed = record.start + wire::HEADER_LEN..record.end;
        if kind == kind::COMPRESSED2 {
            // This kind is padded, so it states the length of its data.
            let data = ByteCursor(&self.input.bytes[packed.clone()]).sized64();
            let data = data.ok_or(StreamEnd::Damaged(
                "a compressed record overstates its size",
            ))?;
            packed = packed.start + 8..packed.start + 8 + data.len();
        }
        self.unpacker = Some(match self.unpacker.take() {
            Some(unpacker) => Decompressor { packed, ..unpacker },
            None => Decompressor {
                decoder: Decoder::new()
                    .map_err(|_| StreamEnd::Damaged("no memory to unpack it"))?,
                packed,
                output: ReadBuffer::new(),
            },
        });
        self.unpacking = true;
        Ok(())
    }

    fn refill(&mut self, before_wait: BeforeWait) -> Result<()> {
        if self.may_block {
            before_wait()?;
        }
        let len = loop {
            match self.source.read(self.input.spare()) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => break result.context("cannot read the recording")?,
            }
        };
        self.input.unread.end += len;
        self.bytes_read += len as u64;
        if let Some(progress) = &mut self.progress {
            progress(self.bytes_read);
        }
        if len == 0 {
            let mut unpackers = self.unpacker.iter();
            let whole =
                self.input.unread.is_empty() && unpackers.all(|u| u.output.unread.is_empty());
            self.end = Some(if whole {
                StreamEnd::Clean
            } else {
                StreamEnd::MidRecord
            });
        }
        Ok(())
    }

    /// Passes on, in pieces, the `len` bytes that follow the current record outside its stated size.
    pub fn payload(&mut self, mut len: u64, mut piece: impl FnMut(&[u8])) -> Result<()> {
        if self.unpacking {
            self.end = Some(StreamEnd::Damaged("a compressed record claims a payload"));
        }
        self.current = 0..0;
        while len > 0 && self.end.is_none() {
            let here = len.min(self.input.unread.len() as u64) as usize;
            piece(&self.input.bytes[self.input.unread.start..][..here]);
            self.input.unread.start += here;
            len -= here as u64;
            if len > 0 {
                self.refill(&mut || Ok(()))?;
                self.end = self.end.map(|_| StreamEnd::MidRecord);
            }
        }
        Ok(())
    }
}
