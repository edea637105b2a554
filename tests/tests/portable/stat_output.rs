//! `stat -o` writes into the file that is there, and the counts are never lost.

use std::fs::File;
use std::io::read_to_string;

use perfsieve_tests::{CALL, Capability, Scratch};

const STAT: &str = "stat -e task-clock";

#[test]
fn counts_reach_a_file_that_is_held_open_or_linked() {
    let dir = Scratch::new();
    for earlier in [String::new(), "earlier\n".repeat(999)] {
        let held = File::open(dir.write("out", earlier)).unwrap();
        dir.sh("ln -f out link").ok();
        dir.perfsieve(&format!("{STAT} -o out true")).ok();
        let counts = read_to_string(held).unwrap();
        assert!(counts.contains("task-clock") && !counts.contains("earlier"));
        assert_eq!(dir.read("link"), counts);
    }
}

#[test]
fn a_sticky_directory_takes_the_counts_or_refuses_before_the_run() {
    let dir = Scratch::new();
    dir.sh("mkdir -m 1777 st; touch st/out st/a; ln st/a st/b; chmod 666 st/*; chown -R 4242 st")
        .ok();
    let run = |line: String| {
        let command = dir.perfsieve(&line);
        // Debian's paranoid level takes CAP_SYS_ADMIN, which gives no right to a file.
        command.with_only(&[Capability::Perfmon, Capability::Bpf, Capability::SysAdmin])
    };
    for line in [
        format!("{STAT} -o st/b echo ran"),
        format!("trace -e {CALL} --summary st/out echo ran"),
    ] {
        assert_eq!(run(line).fails(1).says("in a sticky directory").stdout, "");
    }
    run(format!("{STAT} -o st/out true")).ok();
    run(format!("{STAT} --append -o st/out true")).ok();
    assert_eq!(dir.read("st/out").matches("task-clock").count(), 2);
}

#[test]
fn a_log_with_an_execute_bit_is_appended_to() {
    let dir = Scratch::new();
    dir.sh("echo earlier >log; chmod 777 log").ok();
    dir.perfsieve(&format!("{STAT} --append -o log true")).ok();
    let log = dir.read("log");
    assert!(log.starts_with("earlier\n") && log.contains("task-clock"));
}

#[test]
fn counts_survive_what_the_command_does_to_their_file() {
    let dir = Scratch::new();
    dir.write("out", "earlier");
    dir.perfsieve(&format!("{STAT} -o out rm out")).ok();
    assert!(dir.read("out").contains("task-clock"));

    dir.write("script", "#!/bin/sh\n");
    dir.perfsieve(&format!("{STAT} -o out cp script out"))
        .fails(1)
        .says("out is a program")
        .says("task-clock");
    assert_eq!(dir.read("out"), "#!/bin/sh\n");
}
