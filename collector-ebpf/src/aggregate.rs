//! The tables of aggregating rules, and their log-linear histograms.
//!
//! A rule has a table of rows, which hold each key once, and a table of cells, which hold the
//! counts. A cell belongs to one key, CPU, nesting level and octave, so no two programs ever write
//! the same one, and memory is taken only for the octaves that occur.
//!
//! There are two of each table. The collector switches the programs to the other pair, and reads
//! and clears the first when none can be writing to it.

use crate::hash_table::HashTable;
use crate::key::{KeyLayout, NumberField};
use crate::segment::SegmentAddress;
use crate::table::{FilterJump, shared};

/// Aggregating rules at once. A change counts the old ones and the new.
pub const MAX_AGGREGATES: usize = 32;
/// Pairs of an aggregating rule and one of its events.
pub const MAX_AGGREGATORS: usize = 4096;
pub const OCTAVE_BUCKETS: usize = 8;

shared! {
    /// What one aggregating rule does with the hits of one event.
    #[derive(Default)]
    pub struct Aggregator {
        pub key: KeyLayout,
        /// The field of `--hist`, or else of `--sum`: that of the minimum and the maximum.
        pub value: NumberField,
        /// The field of `--sum`, or else of `--hist`.
        pub summed: NumberField,
        /// Its filter, which ends in an action for the period and the rate.
        pub start: FilterJump,
        /// The index of the rule's tables.
        pub tables: u16,
        /// The bits of [`crate::table::RecordTemplate::flags`] for the stacks in its key.
        pub stacks: u16,
        /// 1 with `--hist`.
        pub histogram: u16,
    }
}

shared! {
    /// One of a rule's two pairs of tables.
    #[derive(Default)]
    pub struct AggregateTables {
        /// An entry is a key's bytes, and then its `PERF_SAMPLE_CALLCHAIN` if it has one.
        pub rows: HashTable,
        pub cells: HashTable,
        /// Their [`TableUse`].
        pub usage: SegmentAddress,
    }
}

shared! {
    #[derive(Default)]
    pub struct TableUse {
        pub rows: u64,
        pub cells: u64,
        /// Hits whose row or cell did not fit.
        pub overflow: u64,
    }
}

shared! {
    /// The hits of one key whose values have one sign and lie in one octave.
    #[derive(Default)]
    pub struct Cell {
        /// The key of its row.
        pub row: u64,
        pub octave: u32,
        /// 1 if the values are negative.
        pub negative: u32,
        /// A signed 128-bit number, the low word first.
        pub sum: [u64; 2],
        /// Of the values' magnitudes. The minimum is inverted, so that an unused cell is zeroes.
        pub inverted_min: u64,
        pub max: u64,
        /// With no histogram, the first has all the hits.
        pub counts: [u64; OCTAVE_BUCKETS],
        /// To whole cache lines.
        pub padding: [u64; 2],
    }
}

impl Cell {
    /// `summed_negative` is 1 if `summed` is below zero, and else 0.
    #[inline(always)]
    pub fn add(&mut self, bucket: usize, magnitude: u64, summed: u64, summed_negative: u64) {
        self.counts[bucket % OCTAVE_BUCKETS] += 1;
        self.inverted_min = self.inverted_min.max(!magnitude);
        self.max = self.max.max(magnitude);
        let (low, carry) = self.sum[0].overflowing_add(summed);
        let high = self.sum[1].wrapping_add(carry.into());
        self.sum = [low, high.wrapping_sub(summed_negative)];
    }
}

/// The octave of `magnitude`, and its bucket there. Octave 0 has 0 to 7, one to a bucket.
///
/// It has no branches, each of which would double the verifier's work. `opaque` keeps the compiler
/// from making any.
#[inline(always)]
pub fn bucket_of(magnitude: u64, opaque: impl Fn(u64) -> u64) -> (u32, usize) {
    let is_not_zero = |value: u64| opaque(value.wrapping_neg()) >> 63;
    // The shift that leaves the top four bits.
    let mut shift = 0;
    for step in [5, 4, 3, 2, 1, 0] {
        shift += is_not_zero(magnitude >> 3 >> (shift & 63) >> (1 << step)) << step;
    }
    let top = magnitude >> (shift & 63);
    ((shift + (top >> 3)) as u32, top as usize % OCTAVE_BUCKETS)
}

/// The magnitudes in a bucket.
pub fn bucket_range(octave: u32, bucket: usize) -> core::ops::Range<u128> {
    let top = (bucket + if octave == 0 { 0 } else { OCTAVE_BUCKETS }) as u128;
    let shift = octave.saturating_sub(1) % 64;
    top << shift..(top + 1) << shift
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_magnitude_is_in_its_bucket_which_is_at_most_an_eighth_of_it_wide() {
        let near_powers = (0..64).flat_map(|bit| {
            let power = 1u64 << bit;
            [
                power - 1,
                power,
                power + 1,
                power + power / 3,
                power | (power - 1),
            ]
        });
        for magnitude in (0..2000).chain(near_powers) {
            let (octave, bucket) = bucket_of(magnitude, |value| value);
            let range = bucket_range(octave, bucket);
            assert!(range.contains(&magnitude.into()), "{magnitude}: {range:?}");
            assert!(
                range.end - range.start <= (range.start / 8).max(1),
                "{range:?}"
            );
        }
        let (octave, bucket) = bucket_of(900, |value| value);
        assert_eq!(bucket_range(octave, bucket), 896..960);
    }

    #[test]
    fn a_sum_has_128_bits_and_a_sign() {
        let mut cell = Cell::default();
        let sum = |cell: &Cell| i128::from(cell.sum[1] as i64) << 64 | i128::from(cell.sum[0]);
        cell.add(0, 5, -5i64 as u64, 1);
        assert_eq!(sum(&cell), -5);
        for _ in 0..3 {
            cell.add(0, u64::MAX, u64::MAX, 0);
        }
        assert_eq!(sum(&cell), 3 * i128::from(u64::MAX) - 5);
        assert_eq!(
            (!cell.inverted_min, cell.max, cell.counts[0]),
            (5, u64::MAX, 4)
        );
    }
}
