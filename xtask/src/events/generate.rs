//! Writes the table that `collector/src/host/vendor_events/builtin.rs` reads.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

use super::cpus::{CPUS, Cpu, Vendor};
use super::names;
use super::sid::SidTree;
use crate::tools::arch::Arch;
use crate::tools::process::Run;
use crate::tools::{apt, say};

const TABLE: &str = "collector/src/host/vendor_events/builtin.tsv.zst";

/// An event, or one of its unit masks, as `libpfm.c` prints it. Its names are in lower case.
pub struct LibpfmEvent {
    pub pmu: String,
    pub event: String,
    /// Empty for the event with its default unit mask, or with none.
    pub umask: String,
    register: u64,
    extra_register: u64,
    description: String,
}

impl LibpfmEvent {
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.splitn(6, '\t');
        Some(Self {
            pmu: fields.next()?.into(),
            event: fields.next()?.to_lowercase(),
            umask: fields.next()?.to_lowercase(),
            register: u64::from_str_radix(fields.next()?, 16).ok()?,
            extra_register: u64::from_str_radix(fields.next()?, 16).ok()?,
            description: Vec::from_iter(fields.next()?.split_whitespace()).join(" "),
        })
    }

    /// The event select.
    pub fn code(&self, vendor: Vendor) -> u64 {
        match vendor {
            Vendor::Intel => self.register & 0xff,
            Vendor::Amd => self.register & 0xff | self.register >> 24 & 0xf00,
            Vendor::Arm => self.register & 0xffff,
        }
    }

    /// By the names of the kernel's `format` files.
    fn terms(&self, vendor: Vendor) -> BTreeMap<&'static str, u64> {
        let mut terms = BTreeMap::new();
        if vendor != Vendor::Arm {
            let fields = [
                ("umask", 8, 0xff),
                ("edge", 18, 1),
                ("any", 21, 1),
                ("inv", 23, 1),
                ("cmask", 24, 0xff),
            ];
            terms.extend(fields.map(|(name, at, mask)| (name, self.register >> at & mask)));
        }
        let extra = match self.event.as_str() {
            "ocr" | "offcore_response_0" => Some("offcore_rsp"),
            "mem_trans_retired" => Some("ldlat"),
            "frontend_retired" => Some("frontend"),
            _ => None,
        };
        terms.extend(extra.map(|name| (name, self.extra_register)));
        terms.insert("event", self.code(vendor));
        terms
    }
}

#[derive(Clone)]
struct Entry {
    terms: BTreeMap<&'static str, u64>,
    description: String,
}

pub fn run() -> Result<()> {
    let mut events = Vec::new();
    for &arch in Arch::value_variants() {
        events.extend(libpfm_events(&SidTree::fetch(arch)?)?);
    }
    let mut text = String::new();
    for cpu in CPUS {
        let mut table = table_of(cpu, &events);
        ensure!(!table.is_empty(), "libpfm4 has no PMU called {}", cpu.pmu);
        amend(cpu, &mut table)?;
        writeln!(text, "#{}\t{}", cpu.pattern, cpu.name)?;
        for (name, Entry { terms, description }) in table {
            write!(text, "{name}\tevent={:#x}", terms["event"])?;
            for (term, value) in terms {
                if term != "event" && value != 0 {
                    write!(text, ",{term}={value:#x}")?;
                }
            }
            writeln!(text, "\t{description}")?;
        }
    }
    apt::install(&["zstd"])?;
    let plain = tempfile::NamedTempFile::new()?;
    fs::write(&plain, text)?;
    Command::new("zstd")
        .args(["-19", "--quiet", "--stdout"])
        .arg(plain.path())
        .stdout(fs::File::create(TABLE)?)
        .run()?;
    let size = fs::metadata(TABLE)?.len();
    say(format_args!("wrote {TABLE}: {size} bytes"));
    Ok(())
}

fn libpfm_events(tree: &SidTree) -> Result<Vec<LibpfmEvent>> {
    let dir = tempfile::tempdir()?;
    let program = dir.path().join("libpfm");
    Command::new(tree.arch.gcc()?)
        .args(["-Wall", "-Wextra", "-Werror", "xtask/src/events/libpfm.c"])
        // After the machine's own headers, since the tree may hold a newer C library's.
        .arg("-idirafter")
        .arg(tree.root.join("usr/include"))
        .arg(tree.libraries().join("libpfm.so"))
        .args(["-Wl,--allow-shlib-undefined", "-o"])
        .arg(&program)
        .run()?;
    let cpus = CPUS.iter().filter(|cpu| cpu.vendor.arch() == tree.arch);
    let pmus = cpus.map(|cpu| cpu.pmu);
    let lines = tree.command(&program)?.args(pmus).read()?;
    let parse = |line| LibpfmEvent::parse(line).with_context(|| format!("cannot read {line:?}"));
    lines.lines().map(parse).collect()
}

fn table_of(cpu: &Cpu, all: &[LibpfmEvent]) -> BTreeMap<String, Entry> {
    let mut table = BTreeMap::new();
    for event in all.iter().filter(|event| event.pmu == cpu.pmu) {
        let description = match event.description.as_str() {
            "TBD" => "",
            description => description,
        };
        for name in names::of(event, cpu.vendor, all) {
            table.entry(name).or_insert_with(|| Entry {
                terms: event.terms(cpu.vendor),
                description: description.to_owned(),
            });
        }
    }
    table
}

fn amend(cpu: &Cpu, table: &mut BTreeMap<String, Entry>) -> Result<()> {
    let lines = include_str!("amendments.txt").lines();
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (change, description) = line.split_once(" -- ").unzip();
        let words: Vec<&str> = change.unwrap_or(line).split_whitespace().collect();
        let stale = || format!("{} does not have what this amends: {line}", cpu.pmu);
        let (from, name, terms) = match words[..] {
            [pmus, ..] if pmus.split(',').all(|pmu| pmu != cpu.pmu) => continue,
            [_, "drop", name] => {
                table.remove(name).with_context(stale)?;
                continue;
            }
            [_, "set", name, ref terms @ ..] => (name, name, terms),
            [_, "copy", from, name, ref terms @ ..] => (from, name, terms),
            _ => bail!("cannot read the amendment: {line}"),
        };
        let mut entry = table.get(from).with_context(stale)?.clone();
        terms.iter().try_for_each(|term| set(&mut entry, term))?;
        entry.description = description.map_or(entry.description, str::to_owned);
        table.insert(name.to_owned(), entry);
    }
    Ok(())
}

fn set(entry: &mut Entry, term: &'static str) -> Result<()> {
    let (name, value) = term.split_once("=0x").context("a term is NAME=0xVALUE")?;
    entry.terms.insert(name, u64::from_str_radix(value, 16)?);
    Ok(())
}
