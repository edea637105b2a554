//! The speed of `diff`, and the memory of exports and of reading many files.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Result, ensure};

use super::readers::{record_samples, timed_row};
use super::table::{Series, Target, print};
use super::tracer::{BUFFER, OUTPUT, Process, Tracer};
use super::{Bench, Contender, Length};

const CALL: &str = "syscalls:sys_enter_getppid";

pub fn diff(bench: &Bench) -> Result<()> {
    let wanted = bench.size(500_000);
    let old = record_samples(bench, wanted)?;
    fs::rename(bench.path(OUTPUT), bench.path("old"))?;
    let samples = old + record_samples(bench, wanted)?;
    let measure = format!("`diff` on two recordings of {samples} samples in all");
    timed_row(bench, &format!("diff old {OUTPUT}"), &measure, 5.0);
    Ok(())
}

/// A command line of perfsieve, and what to call it.
struct Reading(&'static str, String);

impl Contender for Reading {
    fn name(&self) -> String {
        self.0.into()
    }
}

/// The peak resident MiB of each. It hardly varies, so they are run as long ones are.
fn peaks(bench: &Bench, readings: &[Reading]) -> Vec<Series> {
    let runs = bench.interleave(Length::Long, readings, |Reading(_, args)| {
        let mut time = bench.command("/usr/bin/time");
        time.args(["-o", "peak", "-f", "%M"]).arg(&bench.perfsieve);
        Process::start(time.args(args.split(' ')).stdout(Stdio::null()))?.finish()?;
        let kibibytes: f64 = fs::read_to_string(bench.path("peak"))?.trim().parse()?;
        Ok(kibibytes / 1024.0)
    });
    Series::of_each(readings, &runs, |&peak| (peak, None))
}

fn record(bench: &Bench, flags: &str, output: &str, program: &Path, args: &str) -> Result<()> {
    let tracer = Tracer::Perfsieve(format!("{BUFFER} -g -e {CALL} {flags}"));
    Process::start(&mut tracer.command(bench, output, program, args)?)?.finish()
}

pub fn exports(bench: &Bench) -> Result<()> {
    let (stacks, program) = (bench.size(100_000), bench.programs.join("workloads/paths"));
    record(bench, "", OUTPUT, &program, &stacks.to_string())?;
    let mut readings = vec![Reading("report", format!("report -s sym -i {OUTPUT}"))];
    for format in ["folded", "flamegraph", "pprof", "timeline"] {
        let export = format!("export --format {format} -i {OUTPUT}");
        readings.push(Reading(format, export));
    }
    let peaks = peaks(bench, &readings);
    for (Reading(format, _), peak) in readings.iter().zip(&peaks).skip(1) {
        let measure = format!("Peak memory of `export --format {format}` on {stacks} stacks");
        let pair = [peak.clone(), peaks[0].clone()];
        print(&measure, "MiB", &pair, Target::Share(1.5));
    }
    Ok(())
}

/// Rotated files of one run, and the first tenth of them.
pub fn many_files(bench: &Bench) -> Result<()> {
    let (all, tenth) = (bench.path("all"), bench.path("tenth"));
    [&all, &tenth].into_iter().try_for_each(fs::create_dir)?;
    let rotation = format!("--switch-output {}K", bench.size(2048));
    let calls = format!("calls {}", bench.size(2_000_000));
    record(
        bench,
        &rotation,
        "all/p",
        &bench.programs.join("workload"),
        &calls,
    )?;
    let mut files = crate::tools::entries(&all)?;
    files.sort();
    ensure!(files.len() >= 20, "only {} files were made", files.len());
    for spare in files.split_off(files.len() / 10 * 10) {
        fs::remove_file(spare)?;
    }
    for file in &files[..files.len() / 10] {
        fs::hard_link(file, tenth.join(file.strip_prefix(&all)?))?;
    }
    let readings = [
        Reading("all", "report -s sym -i all".into()),
        Reading("a tenth of them", "report -s sym -i tenth".into()),
    ];
    let measure = format!("Peak memory of `report` on {} files", files.len());
    print(
        &measure,
        "MiB",
        &peaks(bench, &readings),
        Target::Share(1.1),
    );
    Ok(fs::remove_dir_all(all).and(fs::remove_dir_all(tenth))?)
}
