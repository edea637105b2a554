//! What a USDT probe costs when it is kept, filtered and excluded.

use std::fs;

use anyhow::Result;

use super::Bench;
use super::bursts::{Fate, Pair, Work, noise};
use super::table::{Series, Target, print};
use super::tracer::{BUFFER, Tracer};
use crate::tools::process::Run;
use crate::tools::say;

/// perf records a probe only once it is defined in tracefs, for the whole machine.
struct Defined<'a>(&'a Bench);

impl<'a> Defined<'a> {
    fn new(bench: &'a Bench) -> Result<Self> {
        let defined = Self(bench);
        bench
            .command("perf")
            .args(["buildid-cache", "--add", "./timed_probes"])
            .run_quietly()?;
        for probe in ["sdt_perfsieve_bench:hot", "sdt_perfsieve_bench:cold"] {
            bench
                .command("perf")
                .args(["probe", "-x", "./timed_probes", "--add", probe])
                .run_quietly()?;
        }
        Ok(defined)
    }
}

impl Drop for Defined<'_> {
    fn drop(&mut self) {
        if let Err(error) = self
            .0
            .command("perf")
            .args(["probe", "--del", "sdt_perfsieve_bench:*"])
            .run_quietly()
        {
            say(error);
        }
    }
}

/// Bursts of `count` hits in a copy of the workload `name`. A probe traps every process that maps its file.
fn in_a_copy(bench: &Bench, name: &str, count: u64, fate: Fate) -> Result<Work> {
    let program = bench.path(name);
    fs::copy(bench.programs.join("workloads").join(name), &program)?;
    Ok(Work {
        program,
        ..Work::new(bench, "call", count, fate)
    })
}

/// The three tools on `probe`. bpftrace has its own `filter` for the `flags`, and is to print `lines`.
fn tracers(work: &Work, probe: &str, flags: &str, filter: &str, lines: u64) -> [Tracer; 3] {
    let site = format!("usdt:{}:perfsieve_bench:{probe}", work.program.display());
    [
        Tracer::Perfsieve(format!("{BUFFER} -e usdt:perfsieve_bench:{probe} {flags}")),
        Tracer::Perf(format!("{BUFFER} -e sdt_perfsieve_bench:{probe} {flags}")),
        Tracer::bpftrace(&site, filter, "%ld", "arg0", lines),
    ]
}

pub fn hit(bench: &Bench) -> Result<()> {
    let kept = in_a_copy(bench, "timed_probes", 500, Fate::Kept)?;
    let _defined = Defined::new(bench)?;
    let series = kept.added(bench, &tracers(&kept, "hot", "", "1", kept.hits(bench)));
    print("Added per kept USDT probe", "ns", &series, Target::Fastest);
    let filtered = Work {
        fate: Fate::Rejected,
        ..kept
    };
    let tracers = tracers(&filtered, "hot", "--filter 'arg1 == -1'", "arg0 == -1", 0);
    print(
        "Added per filtered USDT probe",
        "ns",
        &filtered.added(bench, &tracers),
        Target::Fastest,
    );
    Ok(())
}

pub fn excluded_and_lttng(bench: &Bench) -> Result<()> {
    beside_lttng(bench)?;
    let work = in_a_copy(bench, "timed_probes", 100_000, Fate::Rejected)?;
    let _defined = Defined::new(bench)?;
    let mut tracers = tracers(&work, "cold", "", "1", 0);
    tracers[0] = Tracer::Perfsieve(format!(
        "{BUFFER} -e 'usdt:perfsieve_bench:*' --exclude '*:hot'"
    ));
    let pairs = work.pairs(bench, &tracers);
    let series = Series::of_each(&tracers, &pairs, Pair::added);
    print(
        "Added per excluded USDT probe",
        "ns",
        &series,
        Target::Nothing(noise(&pairs)),
    );
    Ok(())
}

/// LTTng-UST writes from inside the program, with no trap into the kernel.
fn beside_lttng(bench: &Bench) -> Result<()> {
    const EVENT: &str = "met_func:enter";
    let work = in_a_copy(bench, "timed_lttng", 500, Fate::Kept)?;
    let tracers = [
        Tracer::Perfsieve(format!("{BUFFER} -e usdt:{EVENT}")),
        Tracer::Lttng {
            tools: bench.lttng.clone(),
            event: EVENT,
            hits: work.hits(bench),
        },
    ];
    let measure = "Added per kept tracepoint of an LTTng-UST program";
    print(measure, "ns", &work.added(bench, &tracers), Target::None);
    Ok(())
}
