//! What `top` itself takes, beside `perf top`. Each shows its browser on a terminal of tmux.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::table::{Series, Target, print};
use super::tracer::{Session, Tracer};
use super::usage::cpu_time;
use super::{Bench, Length};
use crate::tools::tmux::Tmux;

/// Both tools' default.
const HZ: u32 = 4000;
const FUNCTION: &str = "workload_spin";

/// The percentage of one CPU that `tool` takes once it shows the busy function.
fn share(bench: &Bench, tool: &Path, flags: &str) -> Result<f64> {
    let mut target = Session::start(bench, &Tracer::None)?;
    let flags = format!("top -e cpu-clock -F {HZ} -d 1 -p {} {flags}", target.pid());
    let mut command = bench.command(tool);
    command.args(flags.split_whitespace());
    let terminal = Tmux::start(&command, 120, 40)?;
    // Loading symbols is no part of the steady state.
    let start = Instant::now();
    while !terminal.screen()?.contains(FUNCTION) {
        let screen = terminal.screen()?;
        ensure!(
            start.elapsed() < Duration::from_secs(30),
            "it shows:\n{screen}"
        );
        target.time("spin 200")?;
    }
    // These bring in the kernel's symbols and the C library's.
    target.time(&format!("calls {}", bench.size(200_000)))?;
    target.time(&format!("spin {}", bench.size(1000)))?;
    let pid = terminal.pid()?;
    let (start, before) = (Instant::now(), cpu_time(pid)?);
    target.time(&format!("spin {}", bench.size(2000)))?;
    let share = (cpu_time(pid)? - before) / 10.0 / start.elapsed().as_secs_f64();
    ensure!(
        terminal.screen()?.contains(FUNCTION),
        "it lost the function"
    );
    terminal.close()?;
    target.finish().map(|_| share)
}

pub fn cpu(bench: &Bench) {
    let tools = [&bench.perfsieve, Path::new("perf")];
    let plain = format!("`top`'s own share of one CPU, following one busy thread at {HZ} Hz");
    for (flags, measure) in [("", &*plain), ("-g", "The same with `-g`")] {
        let runs = bench.interleave(Length::Long, &tools, |tool| share(bench, tool, flags));
        let series = Series::of_each(&tools, &runs, |&share| (share, None));
        print(measure, "%", &series, Target::Share(0.5));
    }
}
