//! One entry of a table.

use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq)]
pub struct VendorEvent {
    /// As in a PMU's `events` directory: `event=0x51,umask=0x1`. Or why we cannot count it.
    pub terms: Result<String, String>,
    pub description: String,
}

/// By name, in lower case.
pub type EventsByName = BTreeMap<String, VendorEvent>;
