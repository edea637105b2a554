//! Samples with named frames, summed by stack. The views render it.
//!
//! [`feed`] pushes a recording's records into a [`RecordSink`]. [`Profile`] is one, and may be read
//! between any two records, so it does not matter whether they come from a file or a live stream.

mod events;
mod frames;
mod keys;
mod labels;
mod records;
mod stacks;
#[cfg(test)]
mod tests;
mod window;

pub use events::{groups, has_stacks, is_dummy, is_span};
pub use frames::{Frame, FrameDetail, FrameId};
pub use keys::{Function, FunctionName, KeyValue, KeyValueId, KeyValues, SortKey};
pub use labels::check_keys;
pub use records::{RecordSink, SampleSelection, admits, feed};
pub use stacks::{Profile, ProfileOptions, Stack, StacksKept, Weight, percent};
pub use window::TimeWindow;
