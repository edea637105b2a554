//! Compares the attribute that perfsieve plans for each vendor event with the one that perf would open.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::cpus::{CPUS, Cpu, Vendor};
use super::sid::SidTree;
use crate::tools::cargo::{self, Built};
use crate::tools::process::Run;

/// The differences that stay: libpfm4's PMU, the event, and why.
#[rustfmt::skip]
const EXPLAINED: &[[&str; 3]] = &[
    ["amd64_fam17h_zen2", "ls_pref_instr_disp", UNDEFINED_BITS],
    ["amd64_fam19h_zen3", "ls_pref_instr_disp", UNDEFINED_BITS],
    ["amd64_fam1ah_zen5", "de_src_op_disp.all", UNDEFINED_BITS],
    ["amd64_fam17h_zen2", "ls_tlb_flush", "perf gives it no unit mask here, and 0xff, as we do, from Zen 3"],
];
const UNDEFINED_BITS: &str =
    "perf also sets bits of the unit mask that neither it nor libpfm4 has an event for";

#[derive(clap::Args)]
pub struct Options {
    /// The perfsieve to compare [default: a debug build]
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Also list each event of perf's that has another name here, or none
    #[arg(long)]
    names: bool,
}

/// `config` and `config1`, by the event's name.
type Encodings = BTreeMap<String, [u64; 2]>;

pub fn run(options: Options) -> Result<()> {
    let binary = match options.binary {
        Some(binary) => binary,
        None => Built::by(cargo::command("build").arg("--package=perfsieve"))?
            .program("perfsieve")?
            .to_owned(),
    };
    let mut notes = Vec::new();
    let mut unexplained = 0;
    println!("| CPU | Our names | perf's | In both | Differ | Here by another name | Not here |");
    println!("| --- | --- | --- | --- | --- | --- | --- |");
    for cpu in CPUS {
        let sysfs = sysfs_of(cpu.vendor)?;
        let ours = our_events(&binary, cpu, sysfs.path())?;
        let perfs = perf_events(cpu, sysfs.path())?;
        let [mut both, mut differ, mut renamed, mut absent] = [0; 4];
        for (name, encoding) in &perfs {
            let Some(own) = ours.get(name) else {
                let same = ours.iter().filter(|(_, own)| *own == encoding);
                let same: Vec<&str> = same.map(|(name, _)| name.as_str()).collect();
                renamed += usize::from(!same.is_empty());
                absent += usize::from(same.is_empty());
                notes.extend(options.names.then(|| match same.is_empty() {
                    true => format!("{}: {name} is not here", cpu.name),
                    false => format!("{}: {name} is {}", cpu.name, same.join(" or ")),
                }));
                continue;
            };
            both += 1;
            if own != encoding {
                differ += 1;
                let mut explained = EXPLAINED.iter();
                let known = explained.find(|[pmu, event, _]| *pmu == cpu.pmu && event == name);
                unexplained += usize::from(known.is_none());
                notes.push(format!(
                    "{}: {name} is {own:x?} here and {encoding:x?} in perf: {}",
                    cpu.name,
                    known.map_or("UNEXPLAINED", |[.., why]| why)
                ));
            }
        }
        let (name, ours, perfs) = (cpu.name, ours.len(), perfs.len());
        println!("| {name} | {ours} | {perfs} | {both} | {differ} | {renamed} | {absent} |");
    }
    notes.iter().for_each(|note| println!("{note}"));
    ensure!(
        unexplained == 0,
        "{unexplained} events differ; amend them in amendments.txt, or explain them in compare.rs"
    );
    Ok(())
}

/// The sysfs tree of a core PMU, without the events that the kernel names.
fn sysfs_of(vendor: Vendor) -> Result<tempfile::TempDir> {
    let machine = match vendor {
        Vendor::Intel => "intel-skylake-sp",
        Vendor::Amd => "amd-zen",
        Vendor::Arm => "arm-neoverse",
    };
    let root = tempfile::tempdir()?;
    let list = fs::read_to_string(format!("tests/fixtures/sysfs/{machine}.txt"))?;
    let files = list.lines().filter_map(|line| line.split_once(' '));
    for (path, text) in files.filter(|(path, _)| *path != "#" && !path.contains("/events/")) {
        let path = root.path().join(path);
        fs::create_dir_all(path.with_file_name(""))?;
        fs::write(path, format!("{text}\n"))?;
    }
    Ok(root)
}

fn json(command: &mut Command) -> Result<Value> {
    Ok(serde_json::from_str(&command.read()?)?)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn our_events(binary: &Path, cpu: &Cpu, sysfs: &Path) -> Result<Encodings> {
    let perfsieve = |args: &[&str]| {
        let mut command = Command::new(binary);
        command.env("PERF_CPUID", cpu.example).args(args);
        json(command.args(["--json", "--sysfs"]).arg(sysfs))
    };
    let listed = perfsieve(&["list", "vendor"])?;
    let names: Vec<&str> = items(&listed)
        .filter_map(|event| event["name"].as_str())
        .collect();
    ensure!(!names.is_empty(), "{} has no events", cpu.name);
    let plan = perfsieve(&["stat", "--dry-run", "-e", &names.join(",")])?;
    let encoding = |event: &Value| {
        let words = [event["config"].as_u64()?, event["config1"].as_u64()?];
        Some((event["name"].as_str()?.to_owned(), words))
    };
    let events = items(&plan["groups"]).flat_map(items);
    let encodings: Option<Encodings> = events.map(encoding).collect();
    encodings.context("cannot read the plan")
}

fn perf_events(cpu: &Cpu, sysfs: &Path) -> Result<Encodings> {
    let tree = SidTree::fetch(cpu.vendor.arch())?;
    let perf = |args: &[&str]| {
        let mut command = tree.command(&tree.root.join("usr/bin/perf"))?;
        command.env("PERF_CPUID", cpu.example);
        command.env("SYSFS_PATH", sysfs).args(args);
        anyhow::Ok(command)
    };
    let listed = json(&mut perf(&["list", "--json", "--deprecated", "pmu"])?)?;
    let is_vendors = |event: &&Value| {
        let encoding = event["Encoding"].as_str().unwrap_or_default();
        encoding.starts_with("cpu/event=") || encoding.starts_with("armv8_pmuv3_0/event=")
    };
    let names = items(&listed).filter(is_vendors);
    let names: BTreeSet<&str> = names
        .filter_map(|event| event["EventName"].as_str())
        // perf cannot parse some of its own deprecated names.
        .filter(|name| !name.contains(':'))
        .collect();
    let names = Vec::from_iter(names);
    let mut encodings = Encodings::new();
    for names in names.chunks(200) {
        // It fails where the kernel has no such PMU, after it has printed each attribute.
        let log = perf(&["stat", "-vv", "-e", &names.join(","), "true"])?.output()?;
        let log = String::from_utf8_lossy(&log.stderr);
        let mut attributes: Vec<_> = log.split("perf_event_attr:").skip(1).collect();
        attributes.retain(|attribute| attribute.contains("sample_type"));
        ensure!(
            attributes.len() == names.len(),
            "perf printed {} attributes for {} events of {}:\n{log}",
            attributes.len(),
            names.len(),
            cpu.name
        );
        let words = |text| ["config ", "{ bp_addr, config1 }"].map(|field| word(text, field));
        let found = attributes.into_iter().map(words);
        encodings.extend(names.iter().map(|&name| name.to_owned()).zip(found));
    }
    Ok(encodings)
}

/// A field of an attribute as `perf stat -vv` prints it. It leaves out those that are 0.
fn word(attribute: &str, field: &str) -> u64 {
    let mut lines = attribute.lines();
    let value = lines.find_map(|line| line.trim().strip_prefix(field)?.split_whitespace().next());
    let digits = value.map_or("0", |value| value.trim_start_matches("0x"));
    u64::from_str_radix(digits, 16).unwrap_or(u64::MAX)
}
