//! Adds a hit to the tables of each aggregating rule that it passes.

use collector_ebpf::aggregate::{
    AggregateTables, Aggregator, Cell, MAX_AGGREGATES, MAX_AGGREGATORS, TableUse, bucket_of,
};
use collector_ebpf::key::NumberField;
use collector_ebpf::record::{EVENT, KEY};
use collector_ebpf::segment::{MAX_OBJECT, SegmentAddress};
use collector_ebpf::state::ScratchBuffer;
use collector_ebpf::table::RuleTable;

use crate::filter::{self, Verdict};
use crate::hash_table;
use crate::helpers::{Context, copy, increment, opaque, repeat};
use crate::hit::Hit;
use crate::key;
use crate::maps::{CONTROL, allocated, entry, volatile};
use crate::staged::{CALLCHAIN_LIMIT, StagedRecord, below};

impl<const LEVEL: usize> Hit<LEVEL> {
    /// Says whether any rule took the hit. What the loops share is in the scratch buffer, which
    /// the verifier does not track.
    #[inline(always)]
    pub fn aggregate(&mut self, context: Context) -> bool {
        let (table, template) = (self.table, self.template);
        let count = u32::from(template.aggregator_count);
        let scratch = &mut *self.scratch;
        scratch.aggregation.first = template.first_aggregator.into();
        scratch.aggregation.owner = u64::from(self.cpu) << 8 | self.level as u64;
        scratch.aggregation.passed = template.unconditional.into();
        scratch.aggregation.stacks = template.unconditional_stacks.into();
        self.staged.set(EVENT, u64::from(self.slot.0));
        if u64::from(template.unconditional) + 1 != 1 << (count % 64) {
            let state = &*self.state;
            repeat(count, move |index| {
                let aggregator = aggregator(table, scratch, index);
                if let Verdict::Keep(_) =
                    filter::run::<LEVEL>(table, state, scratch, aggregator.start)
                {
                    scratch.aggregation.passed |= 1 << (index % 64);
                    scratch.aggregation.stacks |= u64::from(aggregator.stacks);
                }
                false
            });
        }
        if volatile(&self.scratch.aggregation.passed) == 0 {
            return false;
        }
        let stacks = volatile(&self.scratch.aggregation.stacks) as u16;
        if stacks != 0 {
            let (start, size) = self.callchain(context, stacks);
            self.scratch.aggregation.callchain = [start as u64, size as u64];
            self.scratch.aggregation.callchain_hash = key::of_callchain(self.staged, start, size);
        }
        let scratch = &mut *self.scratch;
        repeat(count, move |index| {
            if scratch.aggregation.passed >> (index % 64) & 1 != 0 {
                add(aggregator(table, scratch, index), scratch);
            }
            false
        });
        true
    }
}

#[inline(always)]
fn aggregator<'a>(table: &'a RuleTable, scratch: &ScratchBuffer, index: u32) -> &'a Aggregator {
    let index = volatile(&scratch.aggregation.first) as usize + index as usize;
    &table.aggregators[below(index, MAX_AGGREGATORS)]
}

/// A field's value, and 1 if that is below zero.
#[inline(always)]
fn signed(field: NumberField, staged: StagedRecord) -> (u64, u64) {
    let value = field.read(&staged);
    (value, opaque(value >> 63 & u64::from(field.signed)))
}

#[inline(always)]
fn add(aggregator: &Aggregator, scratch: &mut ScratchBuffer) -> Option<()> {
    let staged = StagedRecord::of(scratch);
    let control = entry(&CONTROL, 0)?;
    let pairs = &control.aggregates[below(aggregator.tables.into(), MAX_AGGREGATES)];
    let tables = &pairs[below(volatile(&control.aggregate_half) as usize, 2)];

    let mut row = key::build(staged, &aggregator.key);
    if aggregator.stacks != 0 {
        row = row.then(scratch.aggregation.callchain_hash);
    }
    let (value, negative) = signed(aggregator.value, staged);
    let magnitude = (value ^ negative.wrapping_neg()).wrapping_add(negative);
    let bucketed = magnitude & u64::from(aggregator.histogram).wrapping_neg();
    let (octave, bucket) = bucket_of(bucketed, opaque);
    let class = u64::from(octave) << 1 | negative;
    let key = row.then(scratch.aggregation.owner << 8 | class).key();

    let found = hash_table::find(&tables.cells, key).or_else(|| {
        add_row(tables, aggregator, scratch, row.key()).then_some(())?;
        let claimed = hash_table::claim(&tables.cells, key, key)?;
        increment::<true>(&mut allocated::<TableUse>(tables.usage)?.cells);
        Some(claimed)
    });
    let Some(cell) = found.and_then(|found| allocated::<Cell>(tables.cells.entry_of(found.0)))
    else {
        increment::<true>(&mut allocated::<TableUse>(tables.usage)?.overflow);
        return None;
    };
    (cell.row, cell.octave, cell.negative) = (row.key(), octave, negative as u32);
    let (summed, summed_negative) = signed(aggregator.summed, staged);
    cell.add(bucket, magnitude, summed, summed_negative);
    Some(())
}

/// Adds the staged key's row unless it is there, and says whether it is now. Two CPUs can add one
/// row at once, which only wastes an entry.
#[inline(never)]
fn add_row(
    tables: &AggregateTables,
    aggregator: &Aggregator,
    scratch: &mut ScratchBuffer,
    row: u64,
) -> bool {
    if hash_table::find(&tables.rows, row).is_some() {
        return true;
    }
    hash_table::claim(&tables.rows, row, row).is_some_and(|claimed| {
        fill_row(tables, aggregator, scratch, tables.rows.entry_of(claimed.0))
    })
}

/// Apart from [`add_row`], whose frame must stay within 32 bytes for the 512 of Linux 6.1.
#[inline(never)]
fn fill_row(
    tables: &AggregateTables,
    aggregator: &Aggregator,
    scratch: &mut ScratchBuffer,
    address: SegmentAddress,
) -> bool {
    let entry = allocated::<[u8; MAX_OBJECT]>(address);
    let Some((entry, usage)) = entry.zip(allocated::<TableUse>(tables.usage)) else {
        return false;
    };
    increment::<true>(&mut usage.rows);
    let (staged, size) = (StagedRecord::of(scratch), below(aggregator.key.size(), 512));
    copy(entry.as_mut_ptr(), staged.at(KEY), size);
    if aggregator.stacks != 0 {
        let [start, length] = &scratch.aggregation.callchain;
        let (start, length) = (
            below(*start as usize, CALLCHAIN_LIMIT),
            below(*length as usize, CALLCHAIN_LIMIT),
        );
        copy(
            entry.as_mut_ptr().wrapping_add(size),
            staged.at(start),
            length,
        );
    }
    true
}
