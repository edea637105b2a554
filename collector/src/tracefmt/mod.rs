//! Parses a tracepoint's format file, and prints records by it. No I/O.
//!
//! A print format is C. `lexer`, `parser` and `calls` compile its arguments to the trees of
//! `number` and `string`; `printer` pairs those with the conversions of `printf` and `pointer`.

mod calls;
mod ctype;
mod field;
mod format;
mod kernel;
mod lexer;
mod number;
mod parser;
mod pointer;
mod printer;
mod printf;
pub mod put;
mod string;
#[cfg(test)]
mod tests;
mod values;

pub use field::{Field, FieldKind};
pub use format::{COMMON_FIELDS, Format, SPAN_SYSTEM};
pub use kernel::{ConstantStrings, KernelAddresses};
pub use printer::TracepointPrinter;
