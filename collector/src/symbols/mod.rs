//! Names the addresses in a recording. `docs/symbols.md` describes where names come from.
//!
//! [`Symbolizer`] is for readers. [`BinaryArchiver`] is for the recorder, and saves what they will need.

mod archiver;
mod cache;
mod callers;
mod code;
mod data;
mod demangle;
mod elf;
mod finder;
mod frameless;
mod generated;
mod jit;
mod kallsyms;
mod kallsyms_file;
mod kernel;
mod mapped;
mod minidebuginfo;
mod module;
mod plt;
pub mod python_lines;
mod recent;
mod recorded;
mod running;
mod runtimes;
mod short_names;
mod source;
mod stack;
mod symbolizer;
mod table;
mod truncation;
mod unwind;
mod unwind_table;

pub use archiver::{BinaryArchiver, CacheLocation, CacheableCode};
pub use cache::default_dir as default_cache;
pub use code::{CodeKind, FileCode};
pub use demangle::{NameStyle, readable};
pub use elf::{Machine, fdes};
pub use finder::{FileProblem, ModuleProblem, SymbolOptions};
pub use jit::parse_line as perf_map_line;
pub use mapped::{OpenMappedFile, open_mapped};
pub use module::{Module, ModuleId};
pub use recent::AddressCache;
pub use recorded::is_anonymous;
pub use running::{vdso, vdso_addresses};
pub use source::{SourceFrame, SourceLine};
pub use symbolizer::{CodeLocation, Symbol, SymbolId, Symbolizer};
pub use unwind_table::{UnwindSource, UnwindTable};
