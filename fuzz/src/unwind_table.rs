//! The builder of the tables that the kernel unwinds by.

use perfsieve::symbols::{UnwindSource, vdso};

const BUDGET: usize = 1 << 20;

/// A table that is built must keep to its budget, and have a rule for every offset.
pub fn run(input: &[u8]) {
    let Some(Ok(table)) = UnwindSource::parse(input).map(|source| source.build(BUDGET)) else {
        return;
    };
    assert!(size_of_val(&table.blocks[..]) < 2 * BUDGET);
    for offset in (0..input.len() as u32).step_by(61).chain([u32::MAX - 1]) {
        assert!(table.rule(offset).is_some(), "no rule at {offset:#x}");
    }
}

/// The vDSO is a whole library of a few pages, and much of it is `.eh_frame`.
pub fn seeds() -> Vec<Vec<u8>> {
    let image = vdso().expect("the vDSO");
    let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&image));
    vec![std::fs::read(path).expect("the vDSO's copy")]
}
