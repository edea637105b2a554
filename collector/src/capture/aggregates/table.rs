//! What an aggregating rule has come to: its rows, by their decoded keys.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use collector_ebpf::aggregate::{Cell, OCTAVE_BUCKETS, bucket_range};
use rustc_hash::FxHashMap;

use crate::plan::aggregation::TableLayout;
use crate::spec::rule::RuleId;

/// One part of a row's key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RowKey {
    Number(i128),
    /// As the traced program gave it. It need not be UTF-8, nor safe to print.
    Text(Box<[u8]>),
    /// The names of the frames, leaf first.
    Stack(Box<[Arc<str>]>),
}

/// The hits of one key. Without a value field, only `count` means anything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RowTotals {
    pub count: u64,
    pub sum: i128,
    /// The part of `sum` from hits whose value is not negative.
    pub positive_sum: i128,
    pub min: i128,
    pub max: i128,
    /// By a bucket's number, which is negated for negative values.
    buckets: BTreeMap<i16, u64>,
}

#[derive(Clone, Debug)]
pub struct RuleAggregate {
    pub id: RuleId,
    /// The rule, in the words of the command line.
    pub text: String,
    pub layout: Arc<TableLayout>,
    /// A key has a part for each of [`TableLayout::keys`].
    pub rows: FxHashMap<Vec<RowKey>, RowTotals>,
    /// Hits whose key did not fit.
    pub overflow: u64,
}

impl RowTotals {
    pub(super) fn add_cell(&mut self, cell: &Cell, has_histogram: bool) {
        let sign: i16 = if cell.negative == 0 { 1 } else { -1 };
        let [least, most] =
            [!cell.inverted_min, cell.max].map(|m| i128::from(m) * i128::from(sign));
        let count = cell.counts.iter().sum();
        let sum = i128::from(cell.sum[1] as i64) << 64 | i128::from(cell.sum[0]);
        self.add_totals(count, sum, least.min(most), least.max(most));
        self.positive_sum += if cell.negative == 0 { sum } else { 0 };
        let first = cell.octave as i16 * OCTAVE_BUCKETS as i16;
        for (bucket, &count) in (first..).zip(&cell.counts) {
            if has_histogram && count != 0 {
                *self.buckets.entry(bucket * sign).or_default() += count;
            }
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.add_totals(other.count, other.sum, other.min, other.max);
        self.positive_sum += other.positive_sum;
        for (&bucket, count) in &other.buckets {
            *self.buckets.entry(bucket).or_default() += count;
        }
    }

    fn add_totals(&mut self, count: u64, sum: i128, min: i128, max: i128) {
        (self.min, self.max) = match (self.count, count) {
            (_, 0) => return,
            (0, _) => (min, max),
            _ => (self.min.min(min), self.max.max(max)),
        };
        self.count += count;
        self.sum += sum;
    }

    /// The buckets that have hits, in order, each with its values and its count.
    pub fn buckets(&self) -> impl Iterator<Item = (Range<i128>, u64)> {
        self.buckets.iter().map(|(&number, &count)| {
            let index = usize::from(number.unsigned_abs());
            let magnitudes = bucket_range((index / OCTAVE_BUCKETS) as u32, index % OCTAVE_BUCKETS);
            let (low, high) = (magnitudes.start as i128, magnitudes.end as i128);
            let values = if number < 0 {
                1 - high..1 - low
            } else {
                low..high
            };
            (values, count)
        })
    }

    /// The midpoint of the bucket that holds the percentile, kept between `min` and `max`.
    pub fn percentile(&self, percent: u8) -> Option<i128> {
        let rank = (u128::from(self.count) * u128::from(percent)).div_ceil(100);
        let mut seen = 0;
        let (values, _) = self.buckets().find(|&(_, count)| {
            seen += u128::from(count);
            seen >= rank
        })?;
        Some((values.start + (values.end - values.start) / 2).clamp(self.min, self.max))
    }
}

impl RuleAggregate {
    pub fn new(id: RuleId, text: String, layout: Arc<TableLayout>) -> Self {
        Self {
            id,
            text,
            layout,
            rows: FxHashMap::default(),
            overflow: 0,
        }
    }

    /// A new key beyond `--max-keys` counts as overflow.
    pub fn add(&mut self, key: &[RowKey], totals: &RowTotals) {
        if let Some(row) = self.rows.get_mut(key) {
            row.add(totals);
        } else if self.rows.len() < self.layout.max_keys {
            self.rows.insert(key.to_vec(), totals.clone());
        } else {
            self.overflow += totals.count;
        }
    }

    /// Its rows, the largest sum first, and then the largest count.
    pub fn sorted_rows(&self) -> Vec<(&[RowKey], &RowTotals)> {
        let mut rows = Vec::from_iter(self.rows.iter().map(|(key, row)| (&key[..], row)));
        rows.sort_unstable_by(|(a_key, a), (b_key, b)| {
            (b.sum, b.count, a_key).cmp(&(a.sum, a.count, b_key))
        });
        rows
    }
}
