//! The graph of a generation's tests. A run of tests on one number becomes a binary search, so
//! that a long list of values or of rules costs little more than one.

use std::collections::BTreeSet;
use std::hash::Hash;

use anyhow::{Result, ensure};
use collector_ebpf::table::{FilterJump, FilterTest, MAX_TESTS};
use rustc_hash::FxHashMap;

/// A shorter run is as quick as a search.
const SHORTEST_RUN: usize = 4;
/// Planning a search takes the square of its run, so a longer one becomes several.
const LONGEST_RUN: usize = 256;

/// Distinct values, each with its index. Events with alike fields and rules share their tests.
pub struct Interner<T> {
    values: Vec<T>,
    indices: FxHashMap<T, u16>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self {
            values: Vec::new(),
            indices: FxHashMap::default(),
        }
    }
}

impl<T: Hash + Eq + Clone> Interner<T> {
    pub fn index(&mut self, value: T, limit: usize, what: &str) -> Result<u16> {
        if let Some(&index) = self.indices.get(&value) {
            return Ok(index);
        }
        let index = self.values.len();
        ensure!(
            index < limit,
            "the rules come to more than {limit} distinct {what}; use fewer or narrower ones"
        );
        self.values.push(value.clone());
        self.indices.insert(value, index as u16);
        Ok(index as u16)
    }

    pub fn values(&self) -> &[T] {
        &self.values
    }
}

impl Interner<FilterTest> {
    fn add(&mut self, test: FilterTest) -> Result<FilterJump> {
        Ok(FilterJump::test(
            self.index(test, MAX_TESTS - 1, "comparisons")? + 1,
        ))
    }

    fn get(&self, next: FilterJump) -> Option<FilterTest> {
        next.is_test().then(|| self.values[next.test_index() - 1])
    }
}

/// What a test of the draft is replaced by. Its links are still those of the draft.
enum TestReplacement {
    Test(FilterTest),
    /// The field's ranges, each with its lowest value and where it leads.
    Search(FilterTest, Vec<(u64, FilterJump)>),
}

#[derive(Default)]
pub struct FilterGraph {
    draft: Interner<FilterTest>,
    finished: Interner<FilterTest>,
    replacements: FxHashMap<FilterJump, FilterJump>,
}

impl FilterGraph {
    /// Adds a test as it was written.
    pub fn draft(&mut self, test: FilterTest) -> Result<FilterJump> {
        self.draft.add(test)
    }

    /// The tests that the programs run, from number 1 on.
    pub fn finished(&self) -> &[FilterTest] {
        self.finished.values()
    }

    /// The start of finished tests that decide as the draft's do from `start`.
    pub fn finish(&mut self, start: FilterJump) -> Result<FilterJump> {
        // A chain can be too long for recursion. A step waits here until what it leads to is done.
        let mut waiting: Vec<(FilterJump, Option<TestReplacement>)> = vec![(start, None)];
        while let Some((next, step)) = waiting.pop() {
            let Some(test) = self
                .draft
                .get(next)
                .filter(|_| !self.replacements.contains_key(&next))
            else {
                continue;
            };
            let replacement = match step {
                Some(TestReplacement::Test(test)) => self.finished.add(FilterTest {
                    pass: self.replacement(test.pass),
                    fail: self.replacement(test.fail),
                    ..test
                })?,
                Some(TestReplacement::Search(field, ranges)) => self.search(field, &ranges)?,
                None => {
                    let (step, exits) = match self.ranges(next, test) {
                        Some(ranges) => (
                            TestReplacement::Search(test, ranges.clone()),
                            ranges.iter().map(|range| range.1).collect(),
                        ),
                        None => (TestReplacement::Test(test), vec![test.pass, test.fail]),
                    };
                    waiting.push((next, Some(step)));
                    waiting.extend(exits.into_iter().map(|exit| (exit, None)));
                    continue;
                }
            };
            self.replacements.insert(next, replacement);
        }
        Ok(self.replacement(start))
    }

    fn replacement(&self, next: FilterJump) -> FilterJump {
        self.replacements.get(&next).copied().unwrap_or(next)
    }

    /// Where each range of `first`'s field leaves the run of tests on it, if the run is long.
    fn ranges(&self, start: FilterJump, first: FilterTest) -> Option<Vec<(u64, FilterJump)>> {
        let is_range = first.mask & first.mask.wrapping_add(1) == 0;
        let alike = |test: &FilterTest| {
            is_range
                && (test.kind, test.offset, test.mask)
                    == (FilterTest::NUMBER, first.offset, first.mask)
        };
        let mut run: FxHashMap<FilterJump, FilterTest> = FxHashMap::default();
        let mut unseen = vec![start];
        while let Some(next) = unseen.pop().filter(|_| run.len() < LONGEST_RUN) {
            if let Some(test) = self.draft.get(next).filter(alike)
                && run.insert(next, test).is_none()
            {
                unseen.extend([test.pass, test.fail]);
            }
        }
        if run.len() < SHORTEST_RUN {
            return None;
        }
        let edges =
            |test: &FilterTest| [test.low, test.low.wrapping_add(test.span).wrapping_add(1)];
        let lows: BTreeSet<u64> = run
            .values()
            .flat_map(edges)
            .chain([0])
            .map(|edge| edge & first.mask)
            .collect();
        let leave = |value| {
            let mut next = start;
            while let Some(test) = run.get(&next) {
                next = test.compare_with(value);
            }
            (value, next)
        };
        let mut ranges: Vec<(u64, FilterJump)> = lows.into_iter().map(leave).collect();
        ranges.dedup_by_key(|range| range.1);
        Some(ranges)
    }

    fn search(&mut self, field: FilterTest, ranges: &[(u64, FilterJump)]) -> Result<FilterJump> {
        if let [(_, exit)] = ranges {
            return Ok(self.replacement(*exit));
        }
        let (lower, upper) = ranges.split_at(ranges.len() / 2);
        let (pass, fail) = (self.search(field, lower)?, self.search(field, upper)?);
        self.finished.add(FilterTest {
            low: 0,
            span: upper[0].0 - 1,
            pass,
            fail,
            ..field
        })
    }
}
