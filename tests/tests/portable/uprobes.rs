//! Probes on the functions of a file.

use perfsieve_tests::{Scratch, program};

#[test]
fn entries_give_arguments_and_returns_give_results() {
    let dir = Scratch::with_workload("usdt");
    let entries = "uprobe:./usdt:work_add,uprobe:./usdt:work_measure/str=arg1/";
    dir.perfsieve(&format!(
        "record -e {entries} -e 'uretprobe:./usdt:work_*' -- ./usdt work 2"
    ))
    .ok();
    let events = dir.events("perf.data");
    let shown = events[4..].iter().map(|event| {
        let value = event.fields.get("arg1").unwrap_or(&event.fields["retval"]);
        format!("{} {value}", event.name)
    });
    let expected = [
        "probe_usdt:work_add 1",
        "probe_usdt:work_add__return 101",
        r#"probe_usdt:work_measure "seven!!""#,
        "probe_usdt:work_measure__return 7",
    ];
    assert_eq!(Vec::from_iter(shown), expected);
}

#[test]
fn exclusions_and_filters_apply_to_functions() {
    let dir = Scratch::with_workload("usdt");
    let rule = "-e 'uprobe:./usdt:work_*' --exclude '*measure' --filter 'arg1 >= 3'";
    dir.perfsieve(&format!("record {rule} -- ./usdt work 5"))
        .ok();
    assert_eq!(dir.event_counts(), "probe_usdt:work_add=2");
}

#[test]
fn a_linked_library_needs_no_directory() {
    let dir = Scratch::with_workload("usdt");
    dir.perfsieve("record -e uprobe:libusdt_linked:library_calls -- ./usdt linked 1")
        .ok();
    assert_eq!(dir.event_counts(), "probe_libusdt_linked:library_calls=1");
}

#[test]
fn return_probes_on_every_function_leave_the_program_working() {
    let dir = Scratch::with_workload("usdt");
    dir.perfsieve("record -e 'uretprobe:./usdt:*' -o perf.data -- ./usdt work 1 semaphore 0")
        .ok()
        .prints("0\n0\n");
    assert!(dir.event_counts().contains("probe_usdt:main__return=1"));
}

#[test]
fn too_many_sites_are_refused_before_any_is_attached() {
    let dir = Scratch::new();
    let event = format!("uprobe:{}:*", program("perfsieve").display());
    let output = dir
        .perfsieve("record -e")
        .arg(event)
        .args(["--", "touch", "started"]);
    assert!(!output.run().says("the limit is 4096").status.success());
    assert!(!dir.path("started").exists());
}
