//! The tables of open spans.

use std::mem::offset_of;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::fence;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use collector_ebpf::hash_table::{BUSY, FREE, HashTable};
use collector_ebpf::segment::SegmentAddress;
use collector_ebpf::span::{MAX_SPAN_TABLES, OpenSpan, SpanTableId};
use collector_ebpf::state::ControlBlock;
use zerocopy::{FromBytes, IntoBytes};

use super::hash_table::{TableSize, UsedEntry};
use super::segments::Region;
use super::{KernelCounts, LoadedBpf};
use crate::threads::lock;

/// Stacks that the open spans of all tables can hold together.
const SAVED_STACKS: usize = 8192;

/// Reads the open spans, from any thread, while the programs run.
pub struct SpanTables {
    counts: Arc<KernelCounts>,
    tables: Mutex<AllocatedTables>,
}

#[derive(Default)]
struct AllocatedTables {
    spans: [Option<(TableSize, Region)>; MAX_SPAN_TABLES],
    stacks: HashTable,
}

/// A copy of a span that had begun and not ended.
pub struct UnfinishedSpan {
    pub span: OpenSpan,
    pub raw: Vec<u8>,
    /// Its saved `PERF_SAMPLE_CALLCHAIN`, without the count.
    pub callchain: Vec<u8>,
}

impl SpanTables {
    pub(super) fn new(counts: Arc<KernelCounts>) -> Self {
        Self {
            counts,
            tables: Mutex::default(),
        }
    }

    /// Calls `visit` on each entry of the table `id`, with its header. The table stays meanwhile.
    fn for_each(&self, id: SpanTableId, mut visit: impl FnMut(&UsedEntry, OpenSpan, HashTable)) {
        let (tables, segments) = (lock(&self.tables), &self.counts.segments);
        let Some((size, region)) = tables.spans[id.index()] else {
            return;
        };
        for entry in segments.used_entries(size.at(region.address)) {
            if let Ok(span) =
                OpenSpan::read_from_bytes(&segments.read(entry.address, size_of::<OpenSpan>()))
            {
                visit(&entry, span, tables.stacks);
            }
        }
    }

    /// How many entries the table `id` has.
    pub fn capacity(&self, id: SpanTableId) -> usize {
        lock(&self.tables).spans[id.index()].map_or(0, |(size, _)| size.entries)
    }

    pub fn for_each_open(&self, id: SpanTableId, mut visit: impl FnMut(&OpenSpan)) {
        self.for_each(id, |_, span, _| {
            if span.start_ns != 0 {
                visit(&span);
            }
        });
    }

    /// The spans that are open now. One that ends while it is copied is left out.
    pub fn unfinished(&self) -> Vec<UnfinishedSpan> {
        let segments = &self.counts.segments;
        let mut found = Vec::new();
        for id in (0..MAX_SPAN_TABLES as u8).map(SpanTableId) {
            self.for_each(id, |entry, span, stacks| {
                let mut bytes = segments.read(
                    entry.address,
                    size_of::<OpenSpan>() + usize::from(span.raw_size),
                );
                let mut callchain = Vec::new();
                if span.stack != SegmentAddress::default() {
                    let address = stacks.entry_of(span.stack);
                    let frames = segments.u64(address).map_or(0, |count| count.load(Relaxed));
                    let size = (frames as usize)
                        .saturating_mul(8)
                        .min(stacks.entry_size as usize - 8);
                    callchain = segments.read(address, 8 + size).split_off(8);
                }
                fence(Acquire);
                let is_same =
                    segments.read(entry.address, size_of::<OpenSpan>()) == span.as_bytes();
                if span.start_ns != 0
                    && is_same
                    && !self.counts.is_left_out(span.cpu)
                    && entry.key_word.load(Acquire) == entry.key
                {
                    let raw = bytes.split_off(size_of::<OpenSpan>());
                    found.push(UnfinishedSpan {
                        span,
                        raw,
                        callchain,
                    });
                }
            });
        }
        found
    }

    /// Frees the entries of the table `id` that `is_stale` picks.
    pub fn release(
        &self,
        id: SpanTableId,
        mut is_stale: impl FnMut(&OpenSpan) -> bool,
    ) -> Vec<OpenSpan> {
        let segments = &self.counts.segments;
        let mut released = Vec::new();
        self.for_each(id, |entry, span, _| {
            if !is_stale(&span)
                || entry
                    .key_word
                    .compare_exchange(entry.key, BUSY, AcqRel, Relaxed)
                    .is_err()
            {
                return;
            }
            // It may have ended and begun again since it was read.
            if segments.read(entry.address, size_of::<OpenSpan>()) != span.as_bytes() {
                return entry.key_word.store(entry.key, Release);
            }
            if let Some(stack) = segments.u64(span.stack) {
                stack.store(FREE, Release);
            }
            segments.zero(entry.address, size_of::<OpenSpan>());
            entry.key_word.store(FREE, Release);
            released.push(span);
        });
        released
    }
}

impl LoadedBpf {
    pub fn span_tables(&self) -> &Arc<SpanTables> {
        &self.span_tables
    }

    /// Makes the table `id`, unless it is there. One of another size is replaced, and no published
    /// rule may be using that.
    pub fn add_span_table(&mut self, id: SpanTableId, size: TableSize) -> Result<()> {
        let old = lock(&self.span_tables.tables).spans[id.index()];
        if old.is_some_and(|(old, _)| old == size) {
            return Ok(());
        }
        let region = self.allocate_region(size.bytes())?;
        let offset = offset_of!(ControlBlock, span_tables) + id.index() * size_of::<HashTable>();
        self.set_control(offset, &size.at(region.address));
        lock(&self.span_tables.tables).spans[id.index()] = Some((size, region));
        if let Some((_, region)) = old {
            self.free_region(region);
        }
        Ok(())
    }

    /// Makes room for the stacks that spans save at their beginnings, unless there is some.
    pub fn add_saved_stacks(&mut self) -> Result<()> {
        if lock(&self.span_tables.tables).stacks == HashTable::default() {
            let size = TableSize {
                entries: SAVED_STACKS,
                entry_size: self.callchain_size(),
            };
            let table = size.at(self.allocate_region(size.bytes())?.address);
            self.set_control(offset_of!(ControlBlock, saved_stacks), &table);
            lock(&self.span_tables.tables).stacks = table;
        }
        Ok(())
    }
}
