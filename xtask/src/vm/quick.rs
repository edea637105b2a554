//! The tests of `vm --quick`. A recording takes seconds under emulation, so each guest test runs
//! on one kernel, and the portable tests are the few that put the programs through its verifier.

use clap::ValueEnum;

use super::guest::Guest;

/// The portable tests of every guest.
const COMMON: &str = "attach::raw_and_classic_give_the_same_records spans::a_sleep_is \
                      unwinding::stacks_cross unwinding::probes_and";

/// Parts of the names of the other portable tests that `guest` runs, and of its guest tests.
fn filters(guest: Guest) -> [&'static str; 2] {
    match guest {
        Guest::Linux6_1 => [
            "aggregate::a_span_is_timed callers::a_probe control::filters::a_suffix function_returns::nested \
             python:: record::dynamic_fields sampling::samples_and_tracepoints spans::a_call_lasts \
             spans::match_pairs stat::tracepoint_counts storage::a_snapshot_triggered \
             record::counts_calls syscalls::socket_addresses unwinding::a_blocked unwinding::samples_and uprobes::entries usdt::arguments",
            "cpus:: hidden:: kprobes:: namespaces:: pods:: spans::",
        ],
        Guest::Linux6_12 => [
            "control::filters::a_filter_is_changed control::protocol::exactly control::thinning::a_period \
             doctor::root_can_record faults::a_thread_that_calls_exec list::every_format \
             output::a_killed_recording record::kept_and_lost report::dwarf_stacks_need \
             sampling::a_tracepoint_leads scope::pids_are scope::scheduler_events \
             usdt::the_target_is_as_before",
            "aggregate:: counters:: latency_recipes:: privileges:: scope:: sidecar:: whole_host::",
        ],
        Guest::Sid => [
            "attach::counts_are_exact attach::forced_raw",
            "preemption::",
        ],
        Guest::Arm64 => [
            "callers:: python:: function_returns::nested spans::a_call_lasts usdt::arguments",
            "annotate:: counters:: vendor_events::",
        ],
    }
}

/// Shell commands that set `$of_portable` and `$of_guest` for the guest that runs them.
pub fn script() -> String {
    let cases = Guest::value_variants().iter().map(|&guest| {
        let [portable, own] = filters(guest);
        format!("{guest}) of_portable='{COMMON} {portable}' of_guest='{own}';;\n")
    });
    format!(
        "case $GUEST in\n{}*) exit 1;;\nesac",
        String::from_iter(cases)
    )
}
