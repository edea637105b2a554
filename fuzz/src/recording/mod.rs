//! A perf.data file in either layout, through every command that reads one.

pub(crate) mod made;

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use perfsieve::perfdata::{Reader, Record, Tasks};
use perfsieve::symbols;
use perfsieve::views::{annotate, evlist, export, report, script};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::{harmless, json};

const KALLSYMS: &[u8] = b"1000 T _text\n1100 T sched\x1bule\n9000 t nat_in\t[nf_nat]\n";

/// A file in memory.
pub(crate) struct Memory(pub File);

impl Memory {
    pub fn holding(bytes: &[u8]) -> Self {
        let mut file = File::from(memfd_create("fuzz", MemfdFlags::CLOEXEC).expect("a file"));
        file.write_all(bytes).expect("room for a file");
        Self(file)
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    pub fn bytes(&self) -> Vec<u8> {
        fs::read(self.path()).expect("our own file")
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = made::recordings();
    seeds.push(include_bytes!("../../../tests/fixtures/perf-6.3/pipe.data").into());
    seeds.push(include_bytes!("../../../tests/fixtures/perf-6.3/compressed.data").into());
    seeds
}

/// The reader alone, which takes many more inputs a second than the views do.
pub fn records(input: &[u8]) {
    let file = Memory::holding(input);
    let Ok(mut reader) = Reader::open(&file.path()) else {
        return;
    };
    let mut tasks = Tasks::default();
    while let Some(record) = reader.next_record().expect("damage is a warning") {
        tasks.observe(&record);
        if let Record::Sample(sample) = record {
            assert!(sample.raw.len() + sample.stack.len() < usize::from(u16::MAX));
            for (_, ip) in sample.frames() {
                let mapping = tasks.mapping(sample.pid, ip);
                assert!(mapping.is_none_or(|at| (at.start..at.end).contains(&ip)));
            }
        }
    }
    harmless(reader.warnings().concat().as_bytes());
}

pub fn run(input: &[u8]) {
    let views = Views::of(input);
    if Reader::open(&views.file.path()).is_ok() {
        views.evlist();
        views.script();
        views.report();
        views.annotate();
        views.export();
    }
}

/// Each method checks a command's output, and returns what it printed.
pub(crate) struct Views {
    file: Memory,
    kallsyms: Memory,
}

impl Views {
    pub fn of(recording: &[u8]) -> Self {
        Self {
            file: Memory::holding(recording),
            kallsyms: Memory::holding(KALLSYMS),
        }
    }

    fn reader(&self) -> Reader {
        Reader::open(&self.file.path()).expect("it opened before")
    }

    /// No path leads below a device, so a recording cannot name a file of this machine.
    fn symbols(&self) -> symbols::SymbolOptions {
        symbols::SymbolOptions {
            symfs: Some("/dev/null".into()),
            kallsyms: Some(self.kallsyms.path()),
            cache: None,
            ..symbols::SymbolOptions::default()
        }
    }

    pub fn evlist(&self) -> String {
        use evlist::EvlistDetail::*;
        let mut reader = self.reader();
        while let Ok(Some(_)) = reader.next_record() {}
        let details = [Names, Attrs, Groups, Periods, Fields];
        let text = details.map(|detail| evlist::render(reader.events(), detail));
        harmless(text.concat().as_bytes()).into()
    }

    pub fn script(&self) -> String {
        let print = |json, stacks, fields: &str| {
            let options = script::ScriptOptions {
                calls: None,
                fields: Vec::from_iter(fields.parse()),
                json,
                nanoseconds: stacks,
                epoch: script::TimeOrigin::Boot,
                header: stacks && !json,
                show_tasks: true,
                show_mmaps: true,
                show_lost: true,
                show_switches: true,
                stacks,
                max_stack: usize::MAX,
                inline: Some(true),
                symbols: self.symbols(),
                only: script::SampleSelection::default(),
            };
            let mut out = Vec::new();
            let whole = script::print(self.reader(), &mut out, &options).is_ok();
            (harmless(&out).to_owned(), whole)
        };
        let ((objects, all), (lines, whole)) = (print(true, true, ""), print(false, false, ""));
        let [_, branches] = [false, true].map(|json| print(json, false, "+brstacksym").0);
        for object in objects.lines().chain(branches.lines()) {
            assert!(json(object.as_bytes()).is_object());
        }
        if all && whole {
            assert_eq!(lines.lines().count(), objects.lines().count(), "{lines}");
        }
        print(false, true, "").0
    }

    pub fn report(&self) -> String {
        let print = |style, sort: &str, group| {
            let keys = sort.split_terminator(',');
            let options = report::ReportOptions {
                sort: keys.map(|key| key.parse().expect("a key")).collect(),
                group,
                header: report::HeaderMode::With,
                show_period: true,
                style,
                symbols: self.symbols(),
                ..report::ReportOptions::default()
            };
            let mut out = Vec::new();
            report::print(self.reader(), &mut out, &options).map(|()| out)
        };
        for sort in [
            "pid,cpu,srcline,symbol",
            "dso_from,addr_from,srcline_to,cycles,mem,local_weight,symbol_daddr",
        ] {
            if let Ok(out) = print(report::OutputStyle::Json, sort, None) {
                json(&out);
            }
        }
        let tables = [("", None), ("comm,trace,name", Some(true))];
        let tables = tables.map(|(sort, group)| print(report::OutputStyle::Plain, sort, group));
        harmless(&tables.map(Result::unwrap_or_default).concat()).into()
    }

    /// No code can be found, so this goes as far as choosing the functions.
    pub fn annotate(&self) {
        let options = annotate::AnnotateOptions {
            symbol: None,
            dsos: Vec::new(),
            group: Some(true),
            percent_limit: 1.0,
            figure: annotate::ColumnValue::Percent,
            percent_type: annotate::PercentType::GlobalPeriod,
            with_source: false,
            time: None,
            style: report::OutputStyle::Plain,
            symbols: self.symbols(),
        };
        let mut out = Vec::new();
        drop(annotate::print(self.reader(), &mut out, &options));
        harmless(&out);
    }

    pub fn export(&self) -> [String; 2] {
        let write = |format| {
            let output = Memory::holding(&[]);
            let options = export::ExportOptions {
                format,
                output: Some(output.path()),
                events: Vec::new(),
                time: None,
                measure: export::StackWeight::Period,
                title: None,
                labels: Vec::new(),
                inline: Some(true),
                symbols: self.symbols(),
            };
            drop(export::write(self.reader(), &options));
            output.bytes()
        };
        write(export::ExportFormat::Timeline);
        write(export::ExportFormat::Pprof);
        let texts = [
            export::ExportFormat::Folded,
            export::ExportFormat::Flamegraph,
        ];
        texts.map(|format| harmless(&write(format)).into())
    }
}
