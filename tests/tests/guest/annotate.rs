//! `annotate` on the events of a PMU, which the arm64 guest emulates.
#![cfg(target_arch = "aarch64")]

use perfsieve_tests::{RECORDERS, Scratch};

#[test]
fn cycles_and_instructions_get_a_column_each() {
    for recorder in RECORDERS {
        let dir = Scratch::new();
        dir.record_with(recorder, "-e cycles,instructions -c 100003 -- div 3000000");
        dir.assert_annotates_both(["cycles", "instructions"]);
        dir.perfsieve("annotate main --stdio --group")
            .ok()
            .prints("udiv ")
            .prints("<scramble>");
    }
}
