//! The program that `cargo install --git` makes of the last commit works away from the checkout.

use perfsieve_tests::{Scratch, program};

const MAKEFILE: &str = "hello: main.o greet.o\n\t$(CC) -o $@ $^\n";

#[test]
fn the_installed_program_records_and_prints_a_real_build() {
    let dir = Scratch::new();
    dir.write("Makefile", MAKEFILE);
    dir.write("main.c", "void greet(void);\nint main(void) { greet(); }\n");
    dir.write(
        "greet.c",
        "#include <stdio.h>\nvoid greet(void) { puts(\"hello\"); }\n",
    );
    let installed = || dir.program(program("installed/bin/perfsieve"));
    let rules = [
        "-e",
        "sched:*",
        "--exclude",
        "sched:sched_stat_*",
        "-e",
        "signal:*,kmem:*,syscalls:*",
    ];
    installed()
        .arg("record")
        .args(rules)
        .args(["--fail-on-loss", "--summary", "sum.json", "--", "make"])
        .ok();
    dir.command("./hello").ok().prints("hello");

    let printed = installed()
        .args(["script", "-F", "comm,event,trace"])
        .ok()
        .stdout;
    assert_eq!(
        printed.lines().count() as u64,
        dir.summary("sum.json").total().kept
    );
    let compilers = printed
        .lines()
        .filter(|line| line.contains("sched_process_exec") && line.contains("/cc1 "));
    assert_eq!(compilers.count(), 2);
    assert!(!printed.contains("sched_stat_"));
}
