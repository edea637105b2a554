//! The graph of a generation's tests. A run of tests on one number becomes a binary search, so
//! that a long list of values or of rules costs little more than one.

use std::collections::BTreeSet;
use std::hash::Hash;

use anyhow::{Result, ensure};
use collector_ebpf::table::{MAX_TESTS, Next, Test};
use rustc_hash::FxHashMap;

/// A shorter run is as quick as a search.
const SHORTEST_RUN: usize = 4;
/// Planning a search takes the square of its run, so a longer one becomes several.
const LONGEST_RUN: usize = 256;

/// Distinct values, each with its index. Events with alike fields and rules share their tests.
pub struct Pool<T> {
    values: Vec<T>,
    indices: FxHashMap<T, u16>,
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self {
            values: Vec::new(),
            indices: FxHashMap::default(),
        }
    }
}

impl<T: Hash + Eq + Clone> Pool<T> {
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

impl Pool<Test> {
    fn add(&mut self, test: Test) -> Result<Next> {
        Ok(Next::test(
            self.index(test, MAX_TESTS - 1, "comparisons")? + 1,
        ))
    }

    fn get(&self, next: Next) -> Option<Test> {
        next.is_test().then(|| self.values[next.test_index() - 1])
    }
}

/// What a test of the draft is replaced by. Its links are still those of the draft.
enum Step {
    Test(Test),
    /// The field's ranges, each with its lowest value and where it leads.
    Search(Test, Vec<(u64, Next)>),
}

#[derive(Default)]
pub struct Graph {
    draft: Pool<Test>,
    finished: Pool<Test>,
    replacements: FxHashMap<Next, Next>,
}

impl Graph {
    /// Adds a test as it was written.
    pub fn draft(&mut self, test: Test) -> Result<Next> {
        self.draft.add(test)
    }

    /// The tests that the programs run, from number 1 on.
    pub fn finished(&self) -> &[Test] {
        self.finished.values()
    }

    /// The start of finished tests that decide as the draft's do from `start`.
    pub fn finish(&mut self, start: Next) -> Result<Next> {
        // A chain can be too long for recursion. A step waits here until what it leads to is done.
        let mut waiting: Vec<(Next, Option<Step>)> = vec![(start, None)];
        while let Some((next, step)) = waiting.pop() {
            let Some(test) = self
                .draft
                .get(next)
                .filter(|_| !self.replacements.contains_key(&next))
            else {
                continue;
            };
            let replacement = match step {
                Some(Step::Test(test)) => self.finished.add(Test {
                    pass: self.replacement(test.pass),
                    fail: self.replacement(test.fail),
                    ..test
                })?,
                Some(Step::Search(field, ranges)) => self.search(field, &ranges)?,
                None => {
                    let (step, exits) = match self.ranges(next, test) {
                        Some(ranges) => (
                            Step::Search(test, ranges.clone()),
                            ranges.iter().map(|range| range.1).collect(),
                        ),
                        None => (Step::Test(test), vec![test.pass, test.fail]),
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

    fn replacement(&self, next: Next) -> Next {
        self.replacements.get(&next).copied().unwrap_or(next)
    }

    /// Where each range of `first`'s field leaves the run of tests on it, if the run is long.
    fn ranges(&self, start: Next, first: Test) -> Option<Vec<(u64, Next)>> {
        let is_range = first.mask & first.mask.wrapping_add(1) == 0;
        let alike = |test: &Test| {
            is_range
                && (test.kind, test.offset, test.mask) == (Test::NUMBER, first.offset, first.mask)
        };
        let mut run: FxHashMap<Next, Test> = FxHashMap::default();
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
        let edges = |test: &Test| [test.low, test.low.wrapping_add(test.span).wrapping_add(1)];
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
        let mut ranges: Vec<(u64, Next)> = lows.into_iter().map(leave).collect();
        ranges.dedup_by_key(|range| range.1);
        Some(ranges)
    }

    fn search(&mut self, field: Test, ranges: &[(u64, Next)]) -> Result<Next> {
        if let [(_, exit)] = ranges {
            return Ok(self.replacement(*exit));
        }
        let (lower, upper) = ranges.split_at(ranges.len() / 2);
        let (pass, fail) = (self.search(field, lower)?, self.search(field, upper)?);
        self.finished.add(Test {
            low: 0,
            span: upper[0].0 - 1,
            pass,
            fail,
            ..field
        })
    }
}
