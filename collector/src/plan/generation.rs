//! Compiles the rules on each event into the table that the programs read.

use std::hash::Hash;

use anyhow::{Result, ensure};
use collector_ebpf::record::COMM;
use collector_ebpf::table::{
    Admission, MAX_ADMISSIONS, MAX_GLOBS, MAX_SYSCALLS, MAX_TESTS, Next, Route, Slot, Table, Test,
};
use rustc_hash::FxHashMap;

use super::event::{Event, Source};
use super::filter::{self, Bound};
use super::route;
use crate::spec::Token;

/// Distinct values, each with its index. Events with alike fields and rules share their tests.
struct Pool<T>(FxHashMap<T, u16>);

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Hash + Eq> Pool<T> {
    fn index(&mut self, value: T, limit: usize, what: &str) -> Result<u16> {
        let next = self.0.len() as u16;
        let index = *self.0.entry(value).or_insert(next);
        ensure!(
            self.0.len() <= limit,
            "the rules come to more than {limit} distinct {what}; use fewer or narrower ones"
        );
        Ok(index)
    }
}

/// The contents of one [`Table`].
#[derive(Default)]
pub struct Generation {
    /// By slot.
    routes: Vec<Route>,
    syscalls: Vec<(usize, usize, Slot)>,
    admissions: Pool<Admission>,
    tests: Pool<Test>,
    globs: Pool<Vec<Token>>,
}

impl Generation {
    /// Adds the event in the next slot, with its rules in the order that they are tried.
    pub(super) fn add(
        &mut self,
        slot: Slot,
        event: &Event,
        rules: &[(&Bound, Admission)],
    ) -> Result<()> {
        if rules.is_empty() {
            self.routes.push(Route::default());
            return Ok(());
        }
        let mut route = route::of(event)?;
        // Nothing after a rule with no filter can be reached.
        let last = rules
            .iter()
            .position(|(filter, _)| **filter == Bound::Always);
        route.start = Next::REJECT;
        for (filter, admission) in rules[..last.map_or(rules.len(), |last| last + 1)]
            .iter()
            .rev()
        {
            let index = self
                .admissions
                .index(*admission, MAX_ADMISSIONS, "periods and rates")?;
            route.start = self.link(filter, Next::admit(index), route.start)?;
            if filter.has_text(&|test| usize::from(test.offset) == COMM) {
                route.flags |= Route::FILTERS_COMM;
            }
            if filter.has_text(&|test| test.kind == Test::DATA_LOC_TEXT) {
                route.flags |= Route::FILTERS_USER;
            }
        }
        self.routes.push(route);
        if let Source::Syscall(side, number) = event.source {
            self.syscalls
                .push((side as usize, usize::from(number) % MAX_SYSCALLS, slot));
        }
        Ok(())
    }

    /// Returns the start of tests that lead to `pass` if the filter holds, and else to `fail`.
    fn link(&mut self, filter: &Bound, pass: Next, fail: Next) -> Result<Next> {
        let test = match filter {
            Bound::Always => return Ok(pass),
            Bound::Not(inner) => return self.link(inner, fail, pass),
            Bound::And(left, right) => {
                let right = self.link(right, pass, fail)?;
                return self.link(left, right, fail);
            }
            Bound::Or(left, right) => {
                let right = self.link(right, pass, fail)?;
                return self.link(left, pass, right);
            }
            Bound::Number(test) => *test,
            Bound::Text(test, tokens) => Test {
                low: self
                    .globs
                    .index(tokens.clone(), MAX_GLOBS, "strings in filters")?
                    .into(),
                ..*test
            },
        };
        let test = Test { pass, fail, ..test };
        Ok(Next::test(
            self.tests.index(test, MAX_TESTS - 1, "comparisons")? + 1,
        ))
    }

    /// Overwrites as much of `table` as this generation can reach.
    pub fn write(&self, table: &mut Table) {
        table.routes[..self.routes.len()].copy_from_slice(&self.routes);
        table.syscalls = [[0; MAX_SYSCALLS]; 2];
        for &(side, number, slot) in &self.syscalls {
            table.syscalls[side][number] = slot.0 + 1;
        }
        for (admission, &index) in &self.admissions.0 {
            table.admissions[usize::from(index)] = *admission;
        }
        for (test, &index) in &self.tests.0 {
            table.tests[usize::from(index) + 1] = *test;
        }
        for (tokens, &index) in &self.globs.0 {
            table.globs[usize::from(index)] = filter::glob(tokens);
        }
    }
}
