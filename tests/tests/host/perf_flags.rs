//! Every command and flag that stock perf lists is known here, if only to be refused with advice.

use perfsieve_tests::Scratch;

#[test]
fn every_command_of_perf_works_or_says_what_to_type() {
    let dir = Scratch::new();
    let commands = dir.perf("--list-cmds").ok().prints("record").stdout;
    for command in commands.split_whitespace().filter(|&name| name != "help") {
        let output = dir.perfsieve(&format!("{command} --help")).run();
        if !output.status.success() {
            output.exited(2).says(&format!("lacks `perf {command}`; "));
        }
    }
}

#[test]
fn every_flag_of_perf_works_or_says_what_to_type() {
    let dir = Scratch::new();
    let mut unknown = Vec::new();
    for command in "record stat report script annotate diff trace top list evlist".split(' ') {
        let help = dir.perf(&format!("{command} -h")).run();
        let help = help.stdout + &help.stderr;
        let flags = help.lines().flat_map(|line| {
            let words = line.split_whitespace();
            let flags = words.take_while(|word| word.starts_with('-'));
            flags.filter_map(|flag| flag.split([',', '[']).next())
        });
        let flags: Vec<&str> = flags.collect();
        assert!(flags.len() > 5, "{help}");
        for flag in flags {
            // With --help nothing is run.
            let output = dir.perfsieve(command).args([flag, "--help"]).run();
            if output.stderr.contains("unexpected argument") {
                unknown.push(format!("{command} {flag}"));
            }
        }
    }
    assert!(unknown.is_empty(), "{unknown:?}");
}
