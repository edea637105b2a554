//! The counts of `stat`: totals, means, derived figures and their layouts.

mod derived;
mod layout;
mod summary;
#[cfg(test)]
mod tests;

pub use self::layout::StatLayout;
pub use self::summary::{RepeatedRuns, StatSummary};
