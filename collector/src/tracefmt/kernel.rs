//! What printing needs to know of the kernel that made a record.

use rustc_hash::FxHashMap;

/// Resolves the kernel addresses that records hold.
pub trait KernelAddresses {
    /// The function that holds `address`, and the offset into it.
    fn symbol(&mut self, address: u64) -> Option<(&str, u64)>;
    /// The constant string at `address`.
    fn string(&self, address: u64) -> Option<&str>;
}

/// The strings of tracefs's `printk_formats`, by address.
#[derive(Debug, Default)]
pub struct ConstantStrings(FxHashMap<u64, Box<str>>);

impl ConstantStrings {
    /// Reads lines of `0xADDRESS : "text"`, and ignores any other.
    pub fn parse(text: &str) -> Self {
        let entry = |line: &str| {
            let (address, quoted) = line.strip_prefix("0x")?.split_once(" : ")?;
            let text = quoted.strip_prefix('"')?.strip_suffix('"')?;
            let text = text.strip_suffix("\\n").unwrap_or(text);
            Some((u64::from_str_radix(address, 16).ok()?, text.into()))
        };
        Self(text.lines().filter_map(entry).collect())
    }

    pub fn get(&self, address: u64) -> Option<&str> {
        self.0.get(&address).map(|text| &**text)
    }
}
