//! Totals the records that report loss.

use super::{Lost, LostKind};

/// What a recording says that it lost, up to the record last read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LossTotals {
    records: u64,
    samples: u64,
    summary: u64,
}

impl LossTotals {
    /// The number of lost events, with none counted twice.
    pub fn total(&self) -> u64 {
        self.records.max(self.summary).saturating_add(self.samples)
    }

    /// With the losses of a further file, whose summary repeats only its own.
    pub(super) fn with_file(self, file: Self) -> Self {
        let samples = self.samples.saturating_add(file.total());
        Self { samples, ..self }
    }

    pub fn add(&mut self, lost: &Lost) {
        let total = match lost.kind {
            LostKind::Records => &mut self.records,
            LostKind::Samples => &mut self.samples,
            LostKind::Summary => &mut self.summary,
            LostKind::Filtered => return,
        };
        *total = total.saturating_add(lost.count);
    }
}
