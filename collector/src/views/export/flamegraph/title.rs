//! The default heading, from the recorder's command line.

/// The flags of perf and of ours that choose tasks, beside which a command only times the run.
const LONG_TARGETS: [&str; 8] = [
    "all-cpus",
    "pid",
    "tid",
    "uid",
    "cgroup",
    "container",
    "comm",
    "pod",
];
const SHORT_TARGETS: [char; 5] = ['a', 'p', 't', 'u', 'G'];
/// The short flags that take no value, so that another may follow in the same word.
const SWITCHES: &str = "bBdginNPqRsTvW";

fn is_target(word: &str) -> bool {
    match word.strip_prefix("--") {
        Some(long) => LONG_TARGETS.contains(&long.split('=').next().unwrap_or(long)),
        None => word.strip_prefix('-').is_some_and(|shorts| {
            let rest = shorts.trim_start_matches(|flag| SWITCHES.contains(flag));
            rest.starts_with(SHORT_TARGETS)
        }),
    }
}

/// The command that was profiled, or else the recorder's own words, which name its target.
pub fn of(cmdline: &[String]) -> String {
    let words = match cmdline.iter().position(|word| word == "--") {
        Some(dashes) if cmdline[..dashes].iter().any(|word| is_target(word)) => &cmdline[..dashes],
        Some(dashes) => &cmdline[dashes + 1..],
        None => cmdline,
    };
    match words {
        [] => "Flame graph".into(),
        [program, rest @ ..] => {
            let program = program.rsplit('/').next().unwrap_or(program);
            rest.iter()
                .fold(program.into(), |line, word| line + " " + word)
        }
    }
}

#[cfg(test)]
mod tests {
    fn title(line: &str) -> String {
        super::of(&shlex::split(line).unwrap())
    }

    #[test]
    fn the_title_is_the_recorded_command() {
        assert_eq!(title("/bin/perf record -g -- /bin/make -j2"), "make -j2");
        assert_eq!(title("perf record -gecpu-clock -oa -- ls -a"), "ls -a");
        assert_eq!(title("/bin/perf record -a"), "perf record -a");
        assert_eq!(title(""), "Flame graph");
    }

    #[test]
    fn a_command_that_only_times_the_run_is_left_out() {
        for target in ["-p 7", "-gp7", "-ag", "--pid=7", "-G web", "--comm py*"] {
            let recorder = format!("perf record {target}");
            assert_eq!(title(&format!("{recorder} -- sleep 10")), recorder);
        }
    }
}
