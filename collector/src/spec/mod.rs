//! Parses event lists, terms, modifiers, patterns and filters. It does no I/O.

pub mod aggregation;
mod attach;
mod branch_filter;
mod cursor;
mod error;
mod event;
pub mod filter;
mod function;
pub mod generic;
mod list;
mod loglevel;
mod modifiers;
mod pattern;
pub mod rule;
pub mod rule_flags;
pub mod syscalls;
mod terms;
#[cfg(test)]
mod tests;
pub mod until;

pub use attach::AttachMode;
pub use branch_filter::BranchFilter;
pub use error::SyntaxError;
pub use event::{EventKind, EventListItem, EventSpec, GroupSpec, HardwareBreakpoint};
pub use list::{parse_events, parse_name, parse_patterns, split_list};
pub use loglevel::LogLevel;
pub use modifiers::Modifiers;
pub use pattern::{ByteSet, Pattern, PatternToken};
pub use terms::{CallGraph, PmuTerm, TermValue, Terms, parse_pmu_terms};
