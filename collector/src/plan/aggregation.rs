//! Binds an aggregating rule's keys and values to the fields of its events.

use collector_ebpf::aggregate::Aggregator;
use collector_ebpf::key::{KEY_TEXT_SIZE, KEY_TEXTS_AT, MAX_KEY_NUMBERS, MAX_KEY_TEXTS};
use collector_ebpf::key::{NumberField, TextField};
use collector_ebpf::record::{CGROUP, COMM, CPU, EVENT, PERIOD, PID, RAW, TID, ZERO};
use collector_ebpf::table::{FilterTest, RecordTemplate};
use itertools::Itertools;

use super::event::{Event, EventSource};
use super::filter::number_at;
use super::template;
use crate::perfdata::CgroupKey;
use crate::perfdata::attr::sample;
use crate::spec::SyntaxError;
use crate::spec::aggregation::Aggregation;
use crate::spec::generic::GenericEvent;
use crate::text::did_you_mean;
use crate::tracefmt::{Field, FieldKind};

/// The keys that every event has.
const GENERIC_KEYS: [&str; 10] = [
    "event",
    "comm",
    "pid",
    "tid",
    "cpu",
    "cgroup",
    "container",
    "pod",
    "namespace",
    "stack",
];
/// The cells in each half of a table, unless `--max-keys` is more than a third of these.
const USUAL_CELLS: usize = 32768;

/// How a key lies in a row of the kernel's table, and so how it is decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    Unsigned,
    Signed,
    Address,
    Text,
    /// The task's name, as two numbers.
    Comm,
    /// The event's slot.
    Event,
    /// The id of the task's cgroup.
    Cgroup(CgroupKey),
    /// The pid that the call chain's addresses belong to.
    Stack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueUnit {
    Plain,
    Nanoseconds,
    Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyColumn {
    pub name: String,
    pub kind: KeyKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueColumn {
    pub name: String,
    pub unit: ValueUnit,
}

/// What the rows of a rule hold. It is the same for all the rule's events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableLayout {
    pub keys: Vec<KeyColumn>,
    /// The field of the minimum, the maximum and any histogram.
    pub value: Option<ValueColumn>,
    /// The field of the sum. There is one whenever there is a `value`.
    pub summed: Option<ValueColumn>,
    pub has_histogram: bool,
    /// `--name`
    pub name: Option<String>,
    pub max_keys: usize,
}

/// A rule's keys and values in the staged record of one event.
#[derive(Clone, Copy, Debug, Default)]
pub struct BoundAggregation {
    /// It lacks its filter and the index of its tables.
    pub aggregator: Aggregator,
    /// What it needs among [`RecordTemplate::flags`].
    pub flags: u16,
    /// How far into the raw record it reads.
    pub reach: u16,
}

impl TableLayout {
    pub fn has_key(&self, kind: KeyKind) -> bool {
        self.keys.iter().any(|key| key.kind == kind)
    }

    /// Where a row's call chain starts, after its numbers and texts.
    pub fn callchain_at(&self) -> usize {
        let texts = self.keys.iter().filter(|key| key.kind == KeyKind::Text);
        KEY_TEXTS_AT + texts.count() * KEY_TEXT_SIZE
    }

    /// The bytes of a row in the kernel, where a call chain takes at most `callchain_size`.
    pub fn row_size(&self, callchain_size: usize) -> usize {
        self.callchain_at() + usize::from(self.has_key(KeyKind::Stack)) * callchain_size
    }

    /// The rows and the cells that the kernel needs between two collections. A key takes a cell for
    /// each CPU and octave. A table that fills is only collected more often, so the number of CPUs
    /// never takes it beyond the usual size.
    pub fn capacity(&self, cpus: usize) -> (usize, usize) {
        let cells_per_key = cpus * if self.has_histogram { 256 } else { 32 };
        // A table refuses no key until it is nearly half full. Long rows get less room than that.
        let (keys, rows) = match self.max_keys {
            // Each CPU can add the one row at the same time.
            _ if self.keys.is_empty() => (1, 8 * cpus),
            keys if self.has_key(KeyKind::Stack) => (keys / 5, (keys / 5).max(2048)),
            keys if self.has_key(KeyKind::Text) => (keys, (keys * 3 / 2).max(2048)),
            keys => (keys, (keys * 3).max(2048)),
        };
        let usual = USUAL_CELLS / if self.has_key(KeyKind::Stack) { 4 } else { 1 };
        let cells = (keys * cells_per_key).min(usual);
        (rows, cells.max(3 * keys).max(rows))
    }
}

/// The rule's layout, and for each of `events` its fields, or why they do not fit.
pub fn bind(
    spec: &Aggregation,
    events: &[&Event],
) -> (TableLayout, Vec<Result<BoundAggregation, String>>) {
    let are_timed = spec.times_spans && spec.sum.is_none() && events.iter().all(|e| is_span(e));
    let hist = (spec.hist.as_deref()).or(are_timed.then_some("duration"));
    let value = hist.map(|name| ("--hist", name));
    let summed = spec.sum.as_deref().map(|name| ("--sum", name));
    let values = value.or(summed).zip(summed.or(value));
    let column = |(_, name): (&str, &str)| ValueColumn {
        name: name.into(),
        unit: (events.iter().find_map(|event| number_value(event, name)))
            .map_or(ValueUnit::Plain, |(_, unit)| unit),
    };
    let key = |name: &String| KeyColumn {
        name: name.clone(),
        kind: key_kind(name, events),
    };
    let layout = TableLayout {
        keys: spec.keys.iter().map(key).collect(),
        value: values.map(|values| column(values.0)),
        summed: values.map(|values| column(values.1)),
        has_histogram: hist.is_some(),
        name: spec.name.clone(),
        max_keys: spec.max_keys,
    };
    let generic: Vec<bool> = (spec.keys.iter().map(|key| is_generic(key, events))).collect();
    let bind_event = |event: &&Event| {
        let mut bound = BoundAggregation::default();
        for (index, key) in layout.keys.iter().enumerate() {
            let added = match generic[index] {
                true => bound.add_generic_key(&key.name, event),
                false => bound.add_own_key(key, event),
            };
            added.map_err(|why| spec.key_fault(index, why).to_string())?;
        }
        let zero = number_at(ZERO, 8, false);
        (bound.aggregator.value, bound.aggregator.summed) = match values {
            Some((value, summed)) => (bound.value(value, event)?, bound.value(summed, event)?),
            None => (zero, zero),
        };
        bound.aggregator.histogram = layout.has_histogram.into();
        Ok(bound)
    };
    let bound = events.iter().map(bind_event).collect();
    (layout, bound)
}

impl BoundAggregation {
    fn add_generic_key(&mut self, name: &str, event: &Event) -> Result<(), String> {
        let (kind, words) = generic_key(name).unwrap_or((KeyKind::Unsigned, &[]));
        self.flags |= match kind {
            KeyKind::Event => 0,
            KeyKind::Cgroup(_) => RecordTemplate::READS_GENERIC | RecordTemplate::READS_CGROUP,
            _ => RecordTemplate::READS_GENERIC,
        };
        if kind == KeyKind::Stack {
            self.aggregator.stacks = stack_flags(event);
        }
        (words.iter())
            .try_for_each(|&(offset, size)| self.add_number(number_at(offset, size, false)))
    }

    fn add_own_key(&mut self, key: &KeyColumn, event: &Event) -> Result<(), String> {
        let name = &key.name;
        let Some(field) = key_field(event, name) else {
            let own = fields(event).filter(|field| kind_of(field).is_some());
            let names = own.map(argument_name).chain(GENERIC_KEYS);
            return Err(unknown(name, "keys", names));
        };
        match (kind_of(field), key.kind) {
            (None, _) => Err(format!("{name} is an array, which cannot be a key")),
            (Some(KeyKind::Text), KeyKind::Text) => self.add_text(field),
            (Some(KeyKind::Text), _) | (_, KeyKind::Text) => Err(format!(
                "{name} is text in some of the rule's events and a number in others; give each kind a rule"
            )),
            _ => self.add_number(number_of(field)),
        }
    }

    fn add_number(&mut self, field: NumberField) -> Result<(), String> {
        let key = &mut self.aggregator.key;
        let place = key.numbers.get_mut(usize::from(key.number_count));
        *place.ok_or(format!(
            "a rule's keys are limited to {MAX_KEY_NUMBERS} numbers, where comm counts as two; drop one"
        ))? = field;
        key.number_count += 1;
        self.read(field);
        Ok(())
    }

    fn add_text(&mut self, field: &Field) -> Result<(), String> {
        let (kind, end) = match field.kind {
            FieldKind::DataLoc { .. } => (FilterTest::DATA_LOC_TEXT, u16::MAX),
            FieldKind::RelLoc { .. } => (FilterTest::REL_LOC_TEXT, u16::MAX),
            _ => (FilterTest::FIXED_TEXT, (field.offset + field.size) as u16),
        };
        let key = &mut self.aggregator.key;
        let place = key.texts.get_mut(usize::from(key.text_count));
        *place.ok_or(format!(
            "a rule's keys are limited to {MAX_KEY_TEXTS} strings; drop one"
        ))? = TextField {
            offset: (RAW + field.offset) as u16,
            kind,
            size: field.size as u32,
        };
        key.text_count += 1;
        self.reach = self.reach.max(end);
        if kind == FilterTest::DATA_LOC_TEXT {
            self.flags |= RecordTemplate::FILTERS_USER;
        }
        Ok(())
    }

    fn value(&mut self, (flag, name): (&str, &str), event: &Event) -> Result<NumberField, String> {
        if let Some((field, _)) = number_value(event, name) {
            self.read(field);
            return Ok(field);
        }
        let own = fields(event).filter(|field| field.kind == FieldKind::Integer);
        let period = (event.source == EventSource::Sampling).then_some("period");
        let names = own.map(argument_name).chain(period);
        let why = match key_field(event, name).is_some() || generic_key(name).is_some() {
            true => format!(
                "{name} is not a number of the event; {}",
                choices("numbers", &names.collect::<Vec<_>>())
            ),
            false => unknown(name, "numbers", names),
        };
        Err(SyntaxError::new(&format!("{flag} {name}"), flag.len() + 1, why).to_string())
    }

    fn read(&mut self, field: NumberField) {
        let end = field.offset + 8 - u16::from(field.unused_bits / 8);
        self.reach = self.reach.max(end.saturating_sub(RAW as u16));
    }
}

fn choices(what: &str, names: &[&str]) -> String {
    match names {
        [] => format!("the event has no {what}"),
        _ => format!("the {what} are {}", names.join(", ")),
    }
}

fn unknown<'a>(name: &str, what: &str, all: impl Iterator<Item = &'a str>) -> String {
    let names: Vec<&str> = all.unique().collect();
    let near = did_you_mean(name, names.iter().copied());
    format!("no field {name}; {}{near}", choices(what, &names))
}

/// The kind of a key that every event has, and the offset and size of each of its numbers.
fn generic_key(name: &str) -> Option<(KeyKind, &'static [(usize, usize)])> {
    Some(match name {
        "event" => (KeyKind::Event, &[(EVENT, 8)]),
        "comm" | "common_comm" => (KeyKind::Comm, &[(COMM, 8), (COMM + 8, 8)]),
        "pid" | "common_tgid" => (KeyKind::Unsigned, &[(PID, 4)]),
        "tid" | "common_pid" => (KeyKind::Unsigned, &[(TID, 4)]),
        "cpu" | "common_cpu" => (KeyKind::Unsigned, &[(CPU, 4)]),
        "cgroup" => (KeyKind::Cgroup(CgroupKey::Path), &[(CGROUP, 8)]),
        "container" => (KeyKind::Cgroup(CgroupKey::Container), &[(CGROUP, 8)]),
        "pod" => (KeyKind::Cgroup(CgroupKey::Pod), &[(CGROUP, 8)]),
        "namespace" => (KeyKind::Cgroup(CgroupKey::Namespace), &[(CGROUP, 8)]),
        "stack" => (KeyKind::Stack, &[(PID, 4)]),
        _ => return None,
    })
}

/// A field of the same name comes first, as in a filter, but only if all the events have it. So a
/// column has one meaning, and `--by pid` on all system calls is not the argument of `kill`.
fn is_generic(name: &str, events: &[&Event]) -> bool {
    let all_have_it = events.iter().all(|event| key_field(event, name).is_some());
    generic_key(name).is_some() && (events.is_empty() || !all_have_it)
}

fn key_kind(name: &str, events: &[&Event]) -> KeyKind {
    if let Some((kind, _)) = generic_key(name).filter(|_| is_generic(name, events)) {
        return kind;
    }
    let kinds = (events.iter()).filter_map(|event| kind_of(key_field(event, name)?));
    let common = kinds.reduce(|first, next| match (first, next) {
        (KeyKind::Text, _) | (_, KeyKind::Text) => first,
        (_, KeyKind::Signed) => next,
        _ => first,
    });
    common.unwrap_or(KeyKind::Unsigned)
}

fn fields(event: &Event) -> impl Iterator<Item = &Field> {
    event.format.iter().flat_map(|format| format.own_fields())
}

/// A system call's string is in `__NAME_val`, but users write the argument's name.
fn argument_name(field: &Field) -> &str {
    let inner = field.name.strip_prefix("__");
    (inner.and_then(|name| name.strip_suffix("_val"))).unwrap_or(&field.name)
}

fn key_field<'a>(event: &'a Event, name: &str) -> Option<&'a Field> {
    let string = fields(event).find(|field| field.is_string() && argument_name(field) == name);
    string.or_else(|| fields(event).find(|field| field.name == name))
}

fn kind_of(field: &Field) -> Option<KeyKind> {
    match field.kind {
        FieldKind::Integer if field.c_type.contains('*') => Some(KeyKind::Address),
        FieldKind::Integer if number_of(field).signed != 0 => Some(KeyKind::Signed),
        FieldKind::Integer => Some(KeyKind::Unsigned),
        _ => field.is_string().then_some(KeyKind::Text),
    }
}

/// A system call's argument lies in an unsigned word whatever its type, so the type decides.
fn number_of(field: &Field) -> NumberField {
    let (size, signed) = match field.c_type.trim_start_matches("const ") {
        "int" | "pid_t" | "clockid_t" => (field.size.min(4), true),
        "unsigned int" | "unsigned" | "u32" | "uid_t" | "gid_t" => (field.size.min(4), false),
        "long" | "off_t" | "loff_t" => (field.size, true),
        _ => (field.size, field.signed),
    };
    number_at(RAW + field.offset, size, signed)
}

fn number_value(event: &Event, name: &str) -> Option<(NumberField, ValueUnit)> {
    if name == "period" && event.source == EventSource::Sampling {
        let unit = match GenericEvent::new(event.attr.kind, event.attr.config).is_clock() {
            true => ValueUnit::Nanoseconds,
            false => ValueUnit::Plain,
        };
        return Some((number_at(PERIOD, 8, false), unit));
    }
    let field = key_field(event, name).filter(|field| field.kind == FieldKind::Integer)?;
    let is_statistic = event.name.starts_with("sched:sched_stat_");
    let unit = match name {
        "duration" if is_span(event) => ValueUnit::Nanoseconds,
        "delay" | "runtime" if is_statistic => ValueUnit::Nanoseconds,
        _ if name.ends_with("_ns") => ValueUnit::Nanoseconds,
        _ if name.contains("bytes") || field.c_type == "size_t" => ValueUnit::Bytes,
        _ => ValueUnit::Plain,
    };
    Some((number_of(field), unit))
}

fn is_span(event: &Event) -> bool {
    template::of(event).is_ok_and(|template| template.duration_at != 0)
}

/// The stacks that `-g` would give the event.
fn stack_flags(event: &Event) -> u16 {
    let mut event = event.clone();
    event.attr.sample_type |= sample::CALLCHAIN;
    let flags = template::of(&event).map_or(0, |template| template.flags);
    flags & (RecordTemplate::KERNEL_STACK | RecordTemplate::USER_STACK)
}
