//! The time from start to exit of a recording that has nothing to record.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};

use super::table::{Series, Target, print};
use super::tracer::{LEAN, OUTPUT, Process};
use super::{Bench, Contender, Length};

/// The milliseconds that `tracer` takes to record `true` with `flags`.
fn record(bench: &Bench, tracer: &Path, flags: &str) -> Result<f64> {
    let mut command = bench.command(tracer);
    command.args(format!("record -o {OUTPUT} {LEAN} {flags} -- true").split_whitespace());
    let start = Instant::now();
    Process::start(&mut command)?.finish()?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}

pub fn start_to_exit(bench: &Bench) -> Result<()> {
    // perfsieve leaves the kernel's slow close to a helper, which this makes ours to wait for.
    set_child_subreaper(Some(getpid()))?;
    let tools = [&bench.perfsieve, Path::new("perf")];
    let runs = bench.interleave(Length::Long, &tools, |tool| {
        let first = record(bench, tool, "-e sched:*")?;
        let fifth = (1..5).try_fold(first, |_, _| record(bench, tool, "-e sched:*"))?;
        while wait(WaitOptions::empty()).is_ok() {}
        Ok([first, fifth])
    });
    let measures = [
        "Start to exit of `record -e 'sched:*' -- true`",
        "The same, for the fifth run in a row",
    ];
    for (turn, measure) in measures.into_iter().enumerate() {
        let series = Series::of_each(&tools, &runs, |times| (times[turn], None));
        print(measure, "ms", &series, Target::Share(0.2));
    }
    Ok(())
}

/// A value of `--attach`.
struct Attach(&'static str);

impl Contender for Attach {
    fn name(&self) -> String {
        format!("`--attach {}`", self.0)
    }
}

pub fn with_teardown(bench: &Bench) {
    let modes = [Attach("auto"), Attach("classic")];
    let runs = bench.interleave(Length::Short, &modes, |Attach(mode)| {
        record(
            bench,
            &bench.perfsieve,
            &format!("--wait-teardown -e syscalls:* --attach {mode}"),
        )
    });
    let measure = "Start to exit of `record --wait-teardown -e 'syscalls:*' -- true`";
    print(
        measure,
        "ms",
        &Series::of_each(&modes, &runs, |&time| (time, None)),
        Target::Share(0.5),
    );
}
