//! How large each CPU's ring is.

use std::str::FromStr;

use bytesize::ByteSize;

const LARGEST: u64 = 1 << 30;
/// A default ring holds about 40 ms of the fastest flood, if memory allows.
pub const LARGEST_DEFAULT: u64 = 32 << 20;
const SMALLEST_DEFAULT: u64 = 64 << 10;
/// By default, a channel's rings together take at most these shares of memory.
const SHARE_OF_HOST: u64 = 256;
const SHARE_OF_CGROUP: u64 = 8;

/// With its header page, the most that `perf_event_mlock_kb` allows on each CPU by default.
const LARGEST_SIDE_BAND: usize = 512 << 10;
const SMALLEST_SIDE_BAND: usize = 64 << 10;
/// It holds a `PERF_RECORD_MMAP2` with the longest path.
pub const LEAST_SIDE_BAND: usize = 8 << 10;

/// The argument of `-m`. As in perf, a bare number counts pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingSize {
    Pages(u64),
    Bytes(u64),
}

impl FromStr for RingSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.trim_end_matches(char::is_alphabetic);
        let shift = match text[digits.len()..]
            .to_ascii_uppercase()
            .trim_end_matches("IB")
        {
            "" => None,
            "B" => Some(0),
            "K" | "KB" => Some(10),
            "M" | "MB" => Some(20),
            "G" | "GB" => Some(30),
            _ => return Err("the unit is B, K, M or G, or none for pages".into()),
        };
        let number = digits.trim().parse::<u64>().ok();
        match number.filter(|number| (1..=LARGEST >> shift.unwrap_or(12)).contains(number)) {
            Some(number) => {
                Ok(shift.map_or(Self::Pages(number), |shift| Self::Bytes(number << shift)))
            }
            None => Err(format!(
                "a ring is from 1 page to {}, as in 512 or 8M",
                ByteSize(LARGEST)
            )),
        }
    }
}

/// The memory that a default must fit in.
#[derive(Clone, Copy, Debug)]
pub struct AvailableMemory {
    pub page: u64,
    pub host: u64,
    pub cgroup_limit: Option<u64>,
}

/// The size in bytes, a power of two of pages.
pub fn choose(asked: Option<RingSize>, memory: AvailableMemory, cpus: usize) -> usize {
    let bytes = match asked {
        Some(RingSize::Pages(pages)) => (pages * memory.page).next_power_of_two(),
        Some(RingSize::Bytes(bytes)) => bytes.next_power_of_two(),
        None => {
            let in_cgroup = memory
                .cgroup_limit
                .map_or(u64::MAX, |limit| limit / SHARE_OF_CGROUP);
            let each = in_cgroup.min(memory.host / SHARE_OF_HOST) / cpus.max(1) as u64;
            1 << each.clamp(SMALLEST_DEFAULT, LARGEST_DEFAULT).ilog2()
        }
    };
    bytes.clamp(memory.page, LARGEST) as usize
}

/// The size of a ring for names and mappings, beside other rings of `size`.
pub fn side_band(size: usize) -> usize {
    size.clamp(SMALLEST_SIDE_BAND, LARGEST_SIDE_BAND)
}

/// The smallest of perf's rings that holds a sample with a copy of `stack` bytes.
pub fn least_for_samples(stack: usize) -> usize {
    // The call chain, the registers and a tracepoint's record.
    const REST: usize = 8 << 10;
    (stack + REST).next_power_of_two()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: AvailableMemory = AvailableMemory {
        page: 4096,
        host: 1 << 40,
        cgroup_limit: None,
    };

    #[test]
    fn a_size_is_rounded_up_to_a_power_of_two_of_pages() {
        let size = |text: &str| choose(Some(text.parse().unwrap()), HOST, 2);
        assert_eq!(
            [size("1"), size("3"), size("1B"), size("8M"), size("5mib")],
            [4096, 16384, 4096, 8 << 20, 8 << 20]
        );
        for bad in ["", "0", "-1", "2G", "8X", "99999999999999999999"] {
            assert!(bad.parse::<RingSize>().is_err(), "{bad}");
        }
    }

    #[test]
    fn the_default_fits_the_machine_and_the_cgroup() {
        assert_eq!(choose(None, HOST, 2), 32 << 20);
        assert_eq!(choose(None, HOST, 256), 16 << 20);
        assert_eq!(
            choose(
                None,
                AvailableMemory {
                    cgroup_limit: Some(128 << 20),
                    ..HOST
                },
                16
            ),
            1 << 20
        );
    }
}
