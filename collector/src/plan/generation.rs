//! Compiles the rules on each event into the table that the programs read.

use anyhow::Result;
use collector_ebpf::record::COMM;
use collector_ebpf::table::{
    Admission, MAX_ADMISSIONS, MAX_GLOBS, MAX_SYSCALLS, Next, Route, Slot, Table, Test,
};

use super::event::{Event, Source};
use super::filter::{self, Bound};
use super::graph::{Graph, Pool};
use super::route;
use crate::spec::Token;

/// The contents of one [`Table`].
#[derive(Default)]
pub struct Generation {
    /// By slot.
    routes: Vec<Route>,
    syscalls: Vec<(usize, usize, Slot)>,
    admissions: Pool<Admission>,
    tests: Graph,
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
            route.reach = route.reach.max(filter.reach());
            if filter.has_text(&|test| usize::from(test.offset) == COMM) {
                route.flags |= Route::FILTERS_COMM;
            }
            if filter.has_text(&|test| test.kind == Test::DATA_LOC_TEXT) {
                route.flags |= Route::FILTERS_USER;
            }
        }
        route.start = self.tests.finish(route.start)?;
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
        self.tests.draft(Test { pass, fail, ..test })
    }

    /// Overwrites as much of `table` as this generation can reach.
    pub fn write(&self, table: &mut Table) {
        table.routes[..self.routes.len()].copy_from_slice(&self.routes);
        table.syscalls = [[0; MAX_SYSCALLS]; 2];
        for &(side, number, slot) in &self.syscalls {
            table.syscalls[side][number] = slot.0 + 1;
        }
        let (admissions, tests) = (self.admissions.values(), self.tests.finished());
        table.admissions[..admissions.len()].copy_from_slice(admissions);
        table.tests[1..=tests.len()].copy_from_slice(tests);
        for (glob, tokens) in table.globs.iter_mut().zip(self.globs.values()) {
            *glob = filter::glob(tokens);
        }
    }
}
