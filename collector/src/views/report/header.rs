//! `--header`: where and how a recording was made.

use std::io::{self, Write};
use std::num::NonZeroU32;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::perfdata::{AttrFlag, EventDesc, Metadata, Reader};
use crate::text::printable;

fn captured(metadata: &Metadata) -> Option<String> {
    let since_epoch = Duration::from_nanos(metadata.clock?.wall);
    Some(humantime::format_rfc3339_seconds(UNIX_EPOCH + since_epoch).to_string())
}

fn rate(event: &EventDesc) -> (&'static str, u64) {
    match event.attr.has(AttrFlag::Freq) {
        true => ("sample_freq", event.attr.sample_period),
        false => ("sample_period", event.attr.sample_period),
    }
}

/// With perf's labels. What the file does not state is left out.
pub fn text(out: &mut impl Write, reader: &Reader) -> io::Result<()> {
    let host = reader.metadata();
    let count = |cpus| NonZeroU32::new(cpus).map_or(String::new(), |cpus| cpus.to_string());
    let pmus = host
        .pmus
        .iter()
        .map(|(kind, name)| format!("{name} = {kind}"));
    let mut lines = vec![
        ("captured on   ", captured(host).unwrap_or_default()),
        ("hostname", host.hostname.clone()),
        ("os release", host.os_release.clone()),
        ("perf version", host.version.clone()),
        ("arch", host.arch.clone()),
        ("nrcpus online", count(host.cpus_online)),
        ("nrcpus avail", count(host.cpus_available)),
        ("cpudesc", host.cpu_description.clone()),
        ("cpuid", host.cpuid.clone()),
        ("cmdline", host.cmdline.join(" ")),
    ];
    lines.extend(reader.events().iter().map(|event| {
        let (name, attr, (unit, rate)) = (&event.name, event.attr, rate(event));
        let (kind, config) = (attr.kind, attr.config);
        (
            "event",
            format!("name = {name}, type = {kind}, config = {config:#x}, {unit} = {rate}"),
        )
    }));
    lines.push(("pmu mappings", pmus.collect::<Vec<_>>().join(", ")));
    let files = host.build_ids.iter();
    lines.extend(files.map(|file| ("build id", format!("{} {}", file.id, file.path.display()))));
    writeln!(out, "# ========")?;
    for (label, value) in lines.iter().filter(|(_, value)| !value.is_empty()) {
        writeln!(out, "# {label} : {}", printable(value.as_bytes()))?;
    }
    writeln!(out, "# ========")
}

pub fn json(reader: &Reader) -> Value {
    let host = reader.metadata();
    let events = reader.events().iter().map(|event| {
        let (attr, (unit, rate)) = (event.attr, rate(event));
        json!({"name": event.name, "type": attr.kind, "config": attr.config, unit: rate})
    });
    let files = host.build_ids.iter();
    let files = files.map(|f| json!({"path": f.path.to_string_lossy(), "id": f.id.to_string()}));
    json!({
        "captured_on": captured(host),
        "hostname": host.hostname,
        "os_release": host.os_release,
        "version": host.version,
        "arch": host.arch,
        "cpus_online": host.cpus_online,
        "cpus_available": host.cpus_available,
        "cpu": host.cpu_description,
        "cmdline": host.cmdline,
        "events": Value::from_iter(events),
        "build_ids": Value::from_iter(files),
    })
}
