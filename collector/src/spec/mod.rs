//! Parses event lists, terms, modifiers, patterns and filters. It does no I/O.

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
mod terms;

pub use error::SyntaxError;
pub use event::{Breakpoint, EventSpec, GroupSpec, Item, Kind};
pub use list::{parse_events, parse_name, parse_patterns, split_list};
pub use loglevel::LogLevel;
pub use modifiers::Modifiers;
pub use pattern::{ByteSet, Pattern, Token};
pub use terms::{CallGraph, PmuTerm, TermValue, Terms, parse_pmu_terms};
