//! What each event becomes on the timeline, worked out when its first sample comes.

use super::perfetto::{
    ArgumentValue, ContextSwitch, EventArguments, InternedKey, InternedName, PerfettoTrace,
    SchedTask,
};
use super::threads::SyscallId;
use crate::perfdata::{EventDesc, Sample};
use crate::text::{printable, until_nul};
use crate::tracefmt::{Field, FieldKind, Format, SPAN_SYSTEM};

/// The bytes of an array that are shown.
const MAX_ARRAY_BYTES: usize = 256;

pub enum TimelineRole {
    Instant,
    Switch,
    /// With no call, the field `id` has its number.
    Enter(Option<SyscallId>),
    Exit(Option<SyscallId>),
    /// A slice that ends at the sample's time.
    Span {
        track_name: String,
        unfinished_label: InternedName,
    },
}

pub struct TimelineEvent {
    pub label: InternedName,
    pub role: TimelineRole,
    format: Option<Format>,
    /// One for each of the format's own fields.
    keys: Vec<InternedKey>,
}

impl TimelineEvent {
    /// With `raw_spans`, `raw_syscalls` makes spans. Beside `syscalls` they would overlap.
    pub fn new(desc: &EventDesc, raw_spans: bool, trace: &mut PerfettoTrace) -> Self {
        let name = printable(desc.name.as_bytes());
        let format = desc.format.as_ref().and_then(|format| {
            let parsed = Format::parse(&format.system, &format.text);
            parsed
                .inspect_err(|error| log::warn!("the fields of {name} are left out: {error:#}"))
                .ok()
        });
        let role = format.as_ref().map(|it| role(it, raw_spans, trace));
        let fields = format.iter().flat_map(Format::own_fields);
        let keys = fields.map(|field| trace.key(&field.name)).collect();
        Self {
            label: trace.label(&name),
            role: role.unwrap_or(TimelineRole::Instant),
            format,
            keys,
        }
    }

    pub fn has_fields(&self) -> bool {
        self.format.is_some()
    }

    pub fn add_fields(&self, raw: &[u8], arguments: &mut EventArguments) {
        let fields = self.format.iter().flat_map(Format::own_fields);
        for (field, &key) in fields.zip(&self.keys) {
            if let (FieldKind::Integer, Some(number)) = (&field.kind, field.integer(raw)) {
                arguments.add(key, integer(field, number));
            } else if let Some(bytes) = field.bytes(raw) {
                arguments.add(key, ArgumentValue::Text(&text(field, bytes)));
            }
        }
    }

    fn field(&self, name: &str) -> Option<&Field> {
        self.format.as_ref()?.field(name)
    }

    pub fn integer(&self, name: &str, raw: &[u8]) -> Option<i64> {
        self.field(name)?.integer(raw).map(u64::cast_signed)
    }

    pub fn switch(&self, sample: &Sample) -> Option<ContextSwitch> {
        let runner = |[name, tid, priority]: [&str; 3]| {
            let name = self.field(name)?;
            Some(SchedTask {
                name: text(name, name.bytes(sample.raw)?),
                tid: self.integer(tid, sample.raw)?,
                priority: self.integer(priority, sample.raw)?,
            })
        };
        Some(ContextSwitch {
            time: sample.time,
            prev: runner(["prev_comm", "prev_pid", "prev_prio"])?,
            prev_state: self.integer("prev_state", sample.raw)?,
            next: runner(["next_comm", "next_pid", "next_prio"])?,
        })
    }
}

fn role(format: &Format, raw_spans: bool, trace: &mut PerfettoTrace) -> TimelineRole {
    let mut named = |prefix| Some(SyscallId(trace.label(format.name.strip_prefix(prefix)?)));
    match (format.system.as_str(), format.name.as_str()) {
        (SPAN_SYSTEM, name) => {
            let full_name = printable(format.full_name().as_bytes()).into_owned();
            TimelineRole::Span {
                unfinished_label: trace.label(&format!("{full_name} (unfinished)")),
                track_name: match name.starts_with("sys_") {
                    true => "span:sys_*".into(),
                    false => full_name,
                },
            }
        }
        ("sched", "sched_switch") => TimelineRole::Switch,
        ("raw_syscalls", "sys_enter") if raw_spans => TimelineRole::Enter(None),
        ("raw_syscalls", "sys_exit") if raw_spans => TimelineRole::Exit(None),
        ("syscalls", _) => match (named("sys_enter_"), named("sys_exit_")) {
            (Some(call), _) => TimelineRole::Enter(Some(call)),
            (_, Some(call)) => TimelineRole::Exit(Some(call)),
            _ => TimelineRole::Instant,
        },
        _ => TimelineRole::Instant,
    }
}

fn integer(field: &Field, number: u64) -> ArgumentValue<'static> {
    match field.signed {
        _ if field.c_type.ends_with('*') => ArgumentValue::Address(number),
        true => ArgumentValue::Signed(number.cast_signed()),
        false => ArgumentValue::Unsigned(number),
    }
}

/// A string as itself, and an array in hexadecimal: by words if it has them, or else by bytes.
fn text(field: &Field, bytes: &[u8]) -> String {
    if field.is_string() {
        return printable(until_nul(bytes)).into_owned();
    }
    let shown = &bytes[..bytes.len().min(MAX_ARRAY_BYTES)];
    let mut items: Vec<String> = match shown.as_chunks() {
        (words, []) if field.c_type.contains("long") => words
            .iter()
            .map(|&word| format!("{:#x}", u64::from_le_bytes(word)))
            .collect(),
        _ => shown.iter().map(|byte| format!("{byte:02x}")).collect(),
    };
    items.extend((shown.len() < bytes.len()).then(|| "...".into()));
    items.join(" ")
}
