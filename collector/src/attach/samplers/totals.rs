//! The kernel's part of the ledger, for the events whose samples it writes itself.

use crate::capture::ledger::LedgerRow;

/// They outlive the descriptors that they were read from.
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelTotals {
    /// The samples that found perf's ring full.
    pub lost: u64,
    /// Of a tracepoint, before its filter and its period.
    pub hits: u64,
    /// Whether a program has counted the samples as sent.
    pub has_program: bool,
    /// Whether the kernel's filter or period has ever stood between hits and samples.
    pub rejects_some: bool,
}

impl KernelTotals {
    pub fn add(&mut self, other: Self) {
        self.lost += other.lost;
        self.hits += other.hits;
        self.has_program |= other.has_program;
        self.rejects_some |= other.rejects_some;
    }

    pub fn account(self, row: &mut LedgerRow) {
        if self.has_program {
            let lost = self.lost.min(row.pending.unwrap_or(0));
            row.lost += lost;
            row.pending = row.pending.map(|pending| pending - lost);
        } else {
            row.lost += self.lost;
        }
        if self.rejects_some {
            row.filtered = self.hits.saturating_sub(row.kept + row.lost);
        }
    }
}
