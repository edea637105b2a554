//! Writes and reads perf's file format. It knows nothing of BPF.
//!
//! Only little-endian files are handled. `docs/files.md` describes the layouts.

mod branch;
mod catalog;
mod cgroups;
mod code_name;
mod code_name_budget;
mod code_name_inheritance;
mod code_names;
#[cfg(test)]
mod code_names_tests;
mod code_regions;
mod compressor;
mod cursor;
mod describe;
mod directory;
mod duplicates;
pub mod encode;
mod event_union;
mod features;
mod file_listing;
mod file_merger;
mod file_set;
#[cfg(test)]
mod file_set_tests;
mod header;
mod ksymbols;
mod losses;
mod memory;
mod names;
mod read_ahead;
mod reader;
mod record;
mod sample;
mod scanner;
mod sections;
mod simpleperf;
mod sorter;
mod spare;
mod splitter;
pub mod stream;
mod synthesized_times;
mod tasks;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod tracing;
mod user_chain;
pub mod wire;
mod writer;

pub use crate::kernel::attr::{self, Attr, AttrFlag};
pub use branch::Branch;
pub use cgroups::{CgroupKey, CgroupName, CgroupRecord, Cgroups, cgroup_of_sample};
pub use code_name::{CodeName, CodeNameRecord, CodeOwner, LineEntry};
pub use code_names::{CodeNameSource, CodeNameTable, CodeNames, NameSerial};
pub use compressor::RecordCompressor;
pub use describe::{
    BuildId, BuildIdEntry, ClockData, EventDesc, FormatText, GroupDesc, Metadata, TracingHeaders,
};
pub use file_set::FileSet;
pub use ksymbols::{GeneratedFunction, Ksymbols};
pub use losses::LossTotals;
pub use memory::{DataSource, DataSourcePart, Latencies};
pub use reader::Reader;
pub use record::{
    Comm, ContextSwitchKind, ContextSwitchRecord, CpuMode, ForkExitRecord, Inode, Ksymbol, Lost,
    LostKind, Mmap, NextFile, Record, SampleIdTrailer, Throttle,
};
pub use sample::{Sample, UnalignedWords};
pub use sections::FileDescription;
pub use synthesized_times::SynthesizedTimes;
pub use tasks::{FileId, MappedFile, Mapping, Tasks};
pub use user_chain::push_without_user_chain;
pub use writer::{FileWriter, ShortWrite};
