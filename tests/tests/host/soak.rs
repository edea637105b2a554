//! Brief runs of the trials that `cargo xtask soak` runs at length.

use std::time::Duration;

use perfsieve_tests::trials;

#[test]
fn memory_and_descriptors_stay_flat_and_every_event_is_in_one_file() {
    trials::soak(1, Duration::ZERO, Duration::ZERO);
}

#[test]
fn kills_at_every_stage_leave_readable_files_and_nothing_else() {
    trials::kills(1, 20, Duration::from_millis(600));
}

#[test]
fn a_file_ten_times_larger_is_read_in_the_same_memory() {
    trials::reading(3);
}
