//! Notices stacks that were walked by frame pointers through code that keeps none.

use super::percent;
use crate::perfdata::Sample;
use crate::symbols::{CodeLocation, ModuleId};

/// Fewer say nothing: a program's first instructions have no caller either.
const FEWEST_BROKEN: u64 = 10;

#[derive(Clone, Copy, Default)]
pub struct BrokenStacks {
    /// Call chains that start in known code of a program.
    walked: u64,
    /// Those that end there, or go on to an address at which there is no code.
    broken: u64,
}

impl BrokenStacks {
    #[inline]
    pub(super) fn observe(&mut self, sample: &Sample, stack: &[CodeLocation]) {
        if sample.callchain.is_empty() || !sample.stack.is_empty() || sample.branches_are_calls {
            return;
        }
        self.add(stack, 1);
    }

    /// Counts `hits` call chains that are `stack`.
    #[inline]
    pub fn add(&mut self, stack: &[CodeLocation], hits: u64) {
        let user = stack.iter().filter(|at| !at.kernel);
        let mut is_code = user.map(|at| at.module != ModuleId::UNKNOWN);
        if is_code.next() == Some(true) {
            self.walked += hits;
            self.broken += hits * u64::from(is_code.next() != Some(true));
        }
    }

    /// What to tell the user, if a third of the stacks are broken.
    pub fn warning(self) -> Option<String> {
        let fault = self.fault()?;
        Some(format!("{fault}; record with --call-graph auto"))
    }

    /// The same without the advice.
    pub fn fault(self) -> Option<String> {
        (self.broken >= FEWEST_BROKEN && self.broken * 3 >= self.walked).then(|| {
            format!(
                "{:.0}% of the user stacks have no valid caller, as in code without frame \
                 pointers",
                percent(self.broken, self.walked)
            )
        })
    }
}
