//! What a USDT probe costs when it is kept, filtered and excluded.

use std::fs;

use anyhow::Result;

use super::Bench;
use super::cost::Work;
use super::table::{Row, Target};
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

pub fn cost(bench: &Bench) -> Result<Vec<Row>> {
    // A probe traps every process that maps the file, so it goes into a copy.
    let program = bench.path("timed_probes");
    fs::copy(bench.programs.join("workloads/timed_probes"), &program)?;
    let _defined = Defined::new(bench)?;
    let work = |full, kept| Work {
        program: program.clone(),
        ..Work::calls(bench, full, kept)
    };
    let tracers = |probe: &str, flags: &str, filter: &str, lines| {
        let site = format!("usdt:{}:perfsieve_bench:{probe}", program.display());
        [
            Tracer::Perfsieve(format!("{BUFFER} -e usdt:perfsieve_bench:{probe} {flags}")),
            Tracer::Perf(format!("{BUFFER} -e sdt_perfsieve_bench:{probe} {flags}")),
            Tracer::bpftrace(&site, filter, "%ld", "arg0", lines),
        ]
    };
    let kept = work(200_000, true);
    let filtered = tracers("hot", "--filter 'arg1 == -1'", "arg0 == -1", 0);
    let mut excluded = tracers("cold", "", "1", 0);
    excluded[0] = Tracer::Perfsieve(format!(
        "{BUFFER} -e 'usdt:perfsieve_bench:*' --exclude '*:hot'"
    ));
    Ok(vec![
        kept.row(
            bench,
            "Added per kept USDT probe",
            &tracers("hot", "", "1", kept.hits),
            Target::Fastest,
        )?,
        work(200_000, false).row(
            bench,
            "Added per filtered USDT probe",
            &filtered,
            Target::Fastest,
        )?,
        work(100_000_000, false).row(
            bench,
            "Added per excluded USDT probe",
            &excluded,
            Target::Nothing(1.0),
        )?,
        beside_lttng(bench)?,
    ])
}

/// LTTng-UST writes from inside the program, with no trap into the kernel.
fn beside_lttng(bench: &Bench) -> Result<Row> {
    const EVENT: &str = "met_func:enter";
    let program = bench.path("timed_lttng");
    fs::copy(bench.programs.join("workloads/timed_lttng"), &program)?;
    let work = Work {
        program,
        ..Work::calls(bench, 200_000, true)
    };
    let tracers = [
        Tracer::Perfsieve(format!("{BUFFER} -e usdt:{EVENT}")),
        Tracer::Lttng {
            tools: bench.lttng.clone(),
            event: EVENT,
            hits: work.hits,
        },
    ];
    let measure = "Added per kept tracepoint of an LTTng-UST program";
    work.row(bench, measure, &tracers, Target::None)
}
