//! Samples with named frames, summed by stack. The views render it.
//!
//! [`feed`] pushes a recording's records into a [`RecordSink`]. [`Profile`] is one, and may be read
//! between any two records, so it does not matter whether they come from a file or a live stream.

mod branch_memory;
mod branch_memory_labels;
pub mod broken_stacks;
mod comparison;
mod events;
mod frames;
mod input;
mod keys;
mod labels;
mod recent;
mod records;
mod stacks;
#[cfg(test)]
mod tests;
mod time_of_day;
mod window;

pub use branch_memory::ProfileUnit;
pub use branch_memory_labels::source_line;
pub use comparison::{
    EventProfile, MatchingNames, SampleSum, ShareChange, is_library, pair_events, read_both,
    without_version,
};
pub use events::{check_events, groups, has_stacks, is_dummy, is_span};
pub use frames::{Frame, FrameDetail, FrameId};
pub use input::open;
pub use keys::{Function, FunctionName, KeyValue, KeyValueId, KeyValues, SortKey};
pub use labels::{check_keys, resolve_key};
pub use recent::{HISTORY, RecentProfile};
pub use records::{RecordSink, SampleSelection, admits, feed};
pub use stacks::{Profile, ProfileOptions, Stack, StacksKept, Weight, percent};
pub use window::{TimeRequest, TimeWindow};
