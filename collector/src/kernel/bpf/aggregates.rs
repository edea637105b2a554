//! The tables of aggregating rules. `collector_ebpf::aggregate` describes them.

use std::mem::offset_of;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use anyhow::Result;
use collector_ebpf::aggregate::{AggregateTables, Cell, TableUse};
use collector_ebpf::hash_table::{FREE, HashTable};
use collector_ebpf::state::ControlBlock;
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

use super::LoadedBpf;
use super::hash_table::TableSize;
use super::segments::{Region, Segments};

/// Cache lines of their own, for a [`TableUse`].
const USAGE_SIZE: usize = 128;

/// The memory of one rule.
pub(super) struct AllocatedAggregate {
    region: Region,
    halves: [AggregateTables; 2],
}

/// What the programs added to a rule's tables between two collections.
#[derive(Default)]
pub struct CollectedTables {
    /// Each key's bytes, and then its call chain if it has one, by [`Cell::row`].
    pub rows: FxHashMap<u64, Vec<u8>>,
    pub cells: Vec<Cell>,
    pub overflow: u64,
}

impl LoadedBpf {
    /// Makes the tables at `index`, which no published rule may be using. `rows` and `cells` need
    /// hold only what comes between two collections.
    pub fn add_aggregate(&mut self, index: u16, rows: TableSize, cells: usize) -> Result<()> {
        self.remove_aggregate(index);
        let cells = TableSize {
            entries: cells,
            entry_size: size_of::<Cell>(),
        };
        let half_size = USAGE_SIZE + cells.bytes() + rows.bytes();
        let region = self.allocate_region(2 * half_size)?;
        let halves = [0, half_size].map(|offset| {
            let usage = region.address.plus(offset as u32);
            let tables = usage.plus(USAGE_SIZE as u32);
            AggregateTables {
                cells: cells.at(tables),
                rows: rows.at(tables.plus(cells.bytes() as u32)),
                usage,
            }
        });
        let offset =
            offset_of!(ControlBlock, aggregates) + usize::from(index) * size_of_val(&halves);
        self.set_control(offset, &halves);
        self.aggregates
            .insert(index, AllocatedAggregate { region, halves });
        Ok(())
    }

    /// Frees tables that no published rule uses, with whatever they hold.
    pub fn remove_aggregate(&mut self, index: u16) {
        if let Some(removed) = self.aggregates.remove(&index) {
            self.free_region(removed.region);
        }
    }

    /// Whether any table is a quarter full, so that it is time to collect.
    pub fn aggregates_are_filling(&self) -> bool {
        let half = self
            .control
            .u64(offset_of!(ControlBlock, aggregate_half))
            .load(Relaxed);
        self.aggregates.values().any(|aggregate| {
            let tables = aggregate.halves[half as usize];
            let usage = usage(&self.counts.segments, tables);
            let is_filling = |used: u64, table: HashTable| used * 4 > table.capacity().into();
            is_filling(usage.rows, tables.rows) || is_filling(usage.cells, tables.cells)
        })
    }

    /// Takes every hit that has been aggregated since the last call, by the index of its rule's
    /// tables. The programs go on in the other half, so none is lost or taken twice.
    pub fn collect_aggregates(&mut self) -> Result<Vec<(u16, CollectedTables)>> {
        if self.aggregates.is_empty() {
            return Ok(Vec::new());
        }
        self.load_program("fence")?;
        let half = self.control.u64(offset_of!(ControlBlock, aggregate_half));
        let half = half.fetch_xor(1, SeqCst) as usize;
        self.wait_for_running_programs()?;
        let segments = &self.counts.segments;
        let collect = |(&index, aggregate): (&u16, &AllocatedAggregate)| {
            (index, empty(segments, aggregate.halves[half]))
        };
        Ok(self.aggregates.iter().map(collect).collect())
    }
}

fn usage(segments: &Segments, tables: AggregateTables) -> TableUse {
    TableUse::read_from_bytes(&segments.read(tables.usage, size_of::<TableUse>()))
        .unwrap_or_default()
}

/// Reads and clears tables that no program is writing to.
fn empty(segments: &Segments, tables: AggregateTables) -> CollectedTables {
    let usage = usage(segments, tables);
    segments.zero(tables.usage, size_of::<TableUse>());
    let mut collected = CollectedTables {
        overflow: usage.overflow,
        ..CollectedTables::default()
    };
    if usage.rows == 0 {
        return collected;
    }
    for row in segments.used_entries(tables.rows) {
        let bytes = segments.read(row.address, tables.rows.entry_size as usize);
        collected.rows.insert(row.key, bytes);
        row.key_word.store(FREE, Relaxed);
    }
    for cell in segments.used_entries(tables.cells) {
        let bytes = segments.read(cell.address, size_of::<Cell>());
        collected.cells.extend(Cell::read_from_bytes(&bytes).ok());
        segments.zero(cell.address, size_of::<Cell>());
        cell.key_word.store(FREE, Relaxed);
    }
    collected
}
