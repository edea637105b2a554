//! Soak tests. The tests run them briefly, and `cargo xtask soak` at full length.

mod kills;
mod reading;
mod soak;

pub use kills::kills;
pub use reading::reading;
pub use soak::soak;

/// The number after `key` in a process's `status`, which for memory is in KiB.
fn status(pid: i32, key: &str) -> Option<u64> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(key))?;
    value.split_whitespace().nth(1)?.parse().ok()
}
