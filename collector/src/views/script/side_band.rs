//! What is shown of a recording beside its samples: tasks, mappings, losses, switches and the header.

use std::fmt::Write;

use super::ScriptOptions;
use crate::kernel::local_time;
use crate::perfdata::{
    Comm, ContextSwitchKind, ContextSwitchRecord, ForkExitRecord, Lost, LostKind, Metadata, Mmap,
    Record, SampleIdTrailer,
};
use crate::text::printable;

/// A record that the options ask to see.
pub struct SideBandRecord {
    pub origin: SampleIdTrailer,
    /// The thread that it is about.
    pub tid: i32,
    /// Its type, without `PERF_RECORD_`.
    pub kind: &'static str,
    /// What perf prints after the type.
    pub detail: String,
}

impl SideBandRecord {
    pub fn of(record: &Record, options: &ScriptOptions) -> Option<Self> {
        let (origin, tid, (kind, detail)) = match record {
            Record::Comm(r) if options.show_tasks => (r.origin, r.tid, ("COMM", comm(r))),
            Record::Fork(r) if options.show_tasks => (r.origin, r.tid, ("FORK", task(r))),
            Record::Exit(r) if options.show_tasks => (r.origin, r.tid, ("EXIT", task(r))),
            Record::Mmap(r) if options.show_mmaps => (r.origin, r.tid, mmap(r)),
            Record::Lost(r) if options.show_lost => (r.origin, r.origin.tid, lost(r)?),
            Record::Switch(r) if options.show_switches => (r.origin, r.origin.tid, switch(r)),
            _ => return None,
        };
        Some(Self {
            origin,
            tid,
            kind,
            detail,
        })
    }

    pub fn json(&self) -> serde_json::Value {
        let padding = |c| c == ' ' && self.kind.starts_with("SWITCH");
        serde_json::json!({
            "record": self.kind,
            "time_ns": self.origin.time,
            "cpu": self.origin.cpu,
            "pid": self.origin.pid,
            "tid": self.origin.tid,
            "text": self.detail.trim_start_matches([':', ' ']).trim_end_matches(padding),
        })
    }
}

fn comm(comm: &Comm) -> String {
    let exec = if comm.exec { " exec" } else { "" };
    format!("{exec}: {}:{}/{}", printable(comm.name), comm.pid, comm.tid)
}

fn task(task: &ForkExitRecord) -> String {
    format!("({}:{}):({}:{})", task.pid, task.tid, task.ppid, task.ptid)
}

fn lost(lost: &Lost) -> Option<(&'static str, String)> {
    let kind = match lost.kind {
        LostKind::Records => "LOST",
        LostKind::Samples => "LOST_SAMPLES",
        LostKind::Summary | LostKind::Filtered => return None,
    };
    Some((kind, format!(" lost {}", lost.count)))
}

fn switch(switch: &ContextSwitchRecord) -> (&'static str, String) {
    let (way, side) = match switch.kind {
        ContextSwitchKind::In => ("IN", "prev"),
        ContextSwitchKind::Out => ("OUT", "next"),
        ContextSwitchKind::Preempted => ("OUT preempt", "next"),
    };
    match switch.other {
        None => ("SWITCH", format!(" {way:11}")),
        Some((pid, tid)) => (
            "SWITCH_CPU_WIDE",
            format!(" {way:11}  {side} pid/tid: {pid:5}/{tid:<5}"),
        ),
    }
}

fn mmap(mmap: &Mmap) -> (&'static str, String) {
    let [start, len, offset] = [mmap.start, mmap.len, mmap.pgoff].map(|n| match n {
        0 => "0".to_owned(),
        n => format!("{n:#x}"),
    });
    let range = format!(" {}/{}: [{start}({len}) @ {offset}", mmap.pid, mmap.tid);
    let path = printable(mmap.path);
    let allows = |bit: i32, yes, no| if mmap.prot & bit as u32 != 0 { yes } else { no };
    let file = match (mmap.build_id, mmap.inode) {
        (Some(id), _) => format!("<{id}>"),
        (_, Some(i)) => format!(
            "{:02x}:{:02x} {} {}",
            i.major, i.minor, i.number, i.generation
        ),
        _ => {
            let access = allows(libc::PROT_EXEC, 'x', 'r');
            return ("MMAP", format!("{range}]: {access} {path}"));
        }
    };
    let shared = mmap.flags & libc::MAP_SHARED as u32 != 0;
    let access = String::from_iter([
        allows(libc::PROT_READ, 'r', '-'),
        allows(libc::PROT_WRITE, 'w', '-'),
        allows(libc::PROT_EXEC, 'x', '-'),
        if shared { 's' } else { 'p' },
    ]);
    ("MMAP2", format!("{range} {file}]: {access} {path}"))
}

/// The facts of `--header`, under perf's names for them.
pub fn header<'a>(metadata: &Metadata, events: impl Iterator<Item = &'a str>) -> String {
    let started = metadata.clock.map(|clock| clock.wall / 1_000_000_000);
    let facts = [
        (
            "captured on",
            started.map(local_time::local).unwrap_or_default(),
        ),
        ("hostname", metadata.hostname.clone()),
        ("os release", metadata.os_release.clone()),
        ("perf version", metadata.version.clone()),
        ("arch", metadata.arch.clone()),
        ("nrcpus online", metadata.cpus_online.to_string()),
        ("nrcpus avail", metadata.cpus_available.to_string()),
        ("cpudesc", metadata.cpu_description.clone()),
        ("cpuid", metadata.cpuid.clone()),
        ("cmdline", metadata.cmdline.join(" ")),
    ];
    let events = events.map(|name| ("event", format!("name = {name}")));
    let mut text = "# ========\n".to_owned();
    for (name, value) in facts.into_iter().chain(events) {
        if !value.is_empty() {
            let _ = writeln!(text, "# {name} : {}", printable(value.as_bytes()));
        }
    }
    text + "# ========\n#\n"
}
