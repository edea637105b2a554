//! Parses a tracepoint's format file, and prints records by it. No I/O.

mod field;
mod format;

pub use field::{Field, FieldKind};
pub use format::Format;
