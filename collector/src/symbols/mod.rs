//! Names the addresses in a recording.
