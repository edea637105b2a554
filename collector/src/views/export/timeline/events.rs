//! What each event becomes on the timeline, worked out when its first sample comes.

use super::perfetto::{Arguments, Key, Label, Runner, Switch, Trace, Value};
use super::threads::Call;
use crate::perfdata::{EventDesc, Sample};
use crate::text::{printable, until_nul};
use crate::tracefmt::{Field, FieldKind, Format};

/// The bytes of an array that are shown.
const MAX_ARRAY_BYTES: usize = 256;

pub enum Role {
    Instant,
    Switch,
    Enter(Callee),
    Exit(Callee),
}

pub enum Callee {
    Named(Call),
    /// The field `id` has its number.
    Numbered,
}

pub struct Event {
    pub label: Label,
    pub role: Role,
    format: Option<Format>,
    /// One for each of the format's own fields.
    keys: Vec<Key>,
}

impl Event {
    /// With `raw_spans`, `raw_syscalls` makes spans. Beside `syscalls` they would overlap.
    pub fn new(desc: &EventDesc, raw_spans: bool, trace: &mut Trace) -> Self {
        let name = printable(desc.name.as_bytes());
        let format = desc.format.as_ref().and_then(|format| {
            let parsed = Format::parse(&format.system, &format.text);
            parsed
                .inspect_err(|error| log::warn!("the fields of {name} are left out: {error:#}"))
                .ok()
        });
        let role = format
            .as_ref()
            .map_or(Role::Instant, |format| role(format, raw_spans, trace));
        let fields = format.iter().flat_map(Format::own_fields);
        let keys = fields.map(|field| trace.key(&field.name)).collect();
        Self {
            label: trace.label(&name),
            role,
            format,
            keys,
        }
    }

    pub fn has_fields(&self) -> bool {
        self.format.is_some()
    }

    pub fn add_fields(&self, raw: &[u8], arguments: &mut Arguments) {
        let fields = self.format.iter().flat_map(Format::own_fields);
        for (field, &key) in fields.zip(&self.keys) {
            if let (FieldKind::Integer, Some(number)) = (&field.kind, field.integer(raw)) {
                arguments.add(key, integer(field, number));
            } else if let Some(bytes) = field.bytes(raw) {
                arguments.add(key, Value::Text(&text(field, bytes)));
            }
        }
    }

    pub fn integer(&self, name: &str, raw: &[u8]) -> Option<i64> {
        Some(
            self.format
                .as_ref()?
                .field(name)?
                .integer(raw)?
                .cast_signed(),
        )
    }

    pub fn switch(&self, sample: &Sample) -> Option<Switch> {
        let runner = |[name, tid, priority]: [&str; 3]| {
            let name = self.format.as_ref()?.field(name)?;
            Some(Runner {
                name: text(name, name.bytes(sample.raw)?),
                tid: self.integer(tid, sample.raw)?,
                priority: self.integer(priority, sample.raw)?,
            })
        };
        Some(Switch {
            time: sample.time,
            prev: runner(["prev_comm", "prev_pid", "prev_prio"])?,
            prev_state: self.integer("prev_state", sample.raw)?,
            next: runner(["next_comm", "next_pid", "next_prio"])?,
        })
    }
}

fn role(format: &Format, raw_spans: bool, trace: &mut Trace) -> Role {
    let mut named = |prefix| {
        Some(Callee::Named(Call(
            trace.label(format.name.strip_prefix(prefix)?),
        )))
    };
    match (format.system.as_str(), format.name.as_str()) {
        ("sched", "sched_switch") => Role::Switch,
        ("raw_syscalls", "sys_enter") if raw_spans => Role::Enter(Callee::Numbered),
        ("raw_syscalls", "sys_exit") if raw_spans => Role::Exit(Callee::Numbered),
        ("syscalls", _) => match (named("sys_enter_"), named("sys_exit_")) {
            (Some(callee), _) => Role::Enter(callee),
            (_, Some(callee)) => Role::Exit(callee),
            _ => Role::Instant,
        },
        _ => Role::Instant,
    }
}

fn integer(field: &Field, number: u64) -> Value<'static> {
    match field.signed {
        _ if field.c_type.ends_with('*') => Value::Address(number),
        true => Value::Signed(number.cast_signed()),
        false => Value::Unsigned(number),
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
