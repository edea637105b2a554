//! A precise event with DWARF stacks, which the kernel makes sample the frame pointers' chain too.

use perfsieve_tests::Scratch;

#[test]
fn perf_shows_each_frame_of_a_precise_sample_once() {
    for events in ["cpu-clock:P", "{cpu-clock:P,page-faults}:S"] {
        let dir = Scratch::new();
        let work = "workload spin 30";
        dir.perfsieve(&format!(
            "record --call-graph dwarf -c 2000000 -e {events} -- {work}"
        ))
        .ok();
        let script = dir.perf("script --no-inline -F ip,sym").ok();
        let stacks = script.stdout.split("\n\n");
        let spins = stacks.map(|stack| stack.matches("workload_spin").count());
        assert_eq!(spins.max(), Some(1), "{script}");
    }
}
