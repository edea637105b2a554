//! Which columns a line has: perf's defaults for each kind of event, changed by `-F`.

use std::str::FromStr;

use anyhow::{Error, Result, bail, ensure};
use strum::IntoEnumIterator;

use crate::perfdata::EventDesc;
use crate::perfdata::attr::{kind, sample};
use crate::text::{did_you_mean, printable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum ScriptField {
    Comm,
    Pid,
    Tid,
    Cpu,
    Tod,
    Time,
    Period,
    Event,
    Trace,
    Addr,
    DataSrc,
    Weight,
    InsLat,
    RetireLat,
    Ip,
    Sym,
    Symoff,
    Dso,
    Srcline,
    Brstack,
    Brstacksym,
}

use ScriptField::*;

impl ScriptField {
    /// The bits of `sample_type` of which an event needs one to have it.
    fn needs(self) -> u64 {
        match self {
            Comm | Period | Event | Trace | Sym | Symoff | Dso | Srcline => 0,
            Pid | Tid => sample::TID,
            Cpu => sample::CPU,
            Tod | Time => sample::TIME,
            Addr => sample::ADDR,
            DataSrc => sample::DATA_SRC,
            Weight => sample::WEIGHT | sample::WEIGHT_STRUCT,
            InsLat | RetireLat => sample::WEIGHT_STRUCT,
            Ip => sample::IP,
            Brstack | Brstacksym => sample::BRANCH_STACK,
        }
    }
}

const MEMORY: [ScriptField; 5] = [Addr, DataSrc, Weight, InsLat, RetireLat];

const KINDS: [(&str, u32); 5] = [
    ("trace", kind::TRACEPOINT),
    ("hw", kind::HARDWARE),
    ("sw", kind::SOFTWARE),
    ("raw", kind::RAW),
    ("break", kind::BREAKPOINT),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ScriptFields(u32);

impl ScriptFields {
    fn of(columns: &[ScriptField]) -> Self {
        Self(columns.iter().fold(0, |set, &c| set | 1 << c as u32))
    }

    #[inline]
    pub fn has(self, column: ScriptField) -> bool {
        self.0 >> column as u32 & 1 != 0
    }

    /// Whether it has a column of a memory access.
    #[inline]
    pub fn has_memory(self) -> bool {
        self.0 & Self::of(&MEMORY).0 != 0
    }

    #[inline]
    pub fn has_branches(self) -> bool {
        self.has(Brstack) || self.has(Brstacksym)
    }

    fn set(&mut self, column: ScriptField, on: bool) {
        self.0 = self.0 & !(1 << column as u32) | u32::from(on) << column as u32;
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The columns of `event` under the `-F` options `choices`. A default that the event does not
    /// sample is dropped, and one that was asked for is an error, unless it needs a bit of
    /// `optional`.
    pub fn choose(event: &EventDesc, choices: &[FieldsOption], optional: u64) -> Result<Self> {
        let attr = &event.attr;
        let applies = |choice: &&FieldsOption| choice.kind.is_none_or(|kind| kind == attr.kind);
        let choices: Vec<&FieldsOption> = choices.iter().filter(applies).collect();
        let stacks = attr.sample_type & sample::CALLCHAIN != 0 && choices.is_empty();
        let mut columns = Self::of(&[Comm, Tid, Cpu, Time, Event]);
        columns.set(Trace, attr.kind == kind::TRACEPOINT);
        columns.set(Period, attr.kind != kind::TRACEPOINT);
        for column in MEMORY {
            columns.set(column, attr.kind == kind::RAW);
        }
        for column in [Ip, Sym, Symoff, Dso] {
            columns.set(column, attr.kind != kind::TRACEPOINT || stacks);
        }
        let mut asked = Self::default();
        for choice in choices {
            if choice.replaces {
                (columns, asked) = Default::default();
            }
            for &(column, on) in &choice.changes {
                columns.set(column, on);
                asked.set(column, on);
            }
        }
        for column in ScriptField::iter() {
            let (name, needs): (&str, _) = (column.into(), column.needs());
            if needs != 0 && attr.sample_type & needs == 0 {
                ensure!(
                    !asked.has(column) || needs & optional != 0,
                    "{} was recorded without `{name}`: leave that field out",
                    printable(event.name.as_bytes())
                );
                columns.set(column, false);
            }
        }
        Ok(columns)
    }
}

/// One `-F [KIND:]FIELD,…` or `-F [KIND:]+FIELD,-FIELD,…`.
#[derive(Clone, Debug)]
pub struct FieldsOption {
    kind: Option<u32>,
    replaces: bool,
    changes: Vec<(ScriptField, bool)>,
}

impl FromStr for FieldsOption {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (kind, list) = match text.split_once(':') {
            Some((name, list)) => (Some(look_up("kind of event", name, &KINDS)?), list),
            None => (None, text),
        };
        let words: Vec<&str> = list.split(',').filter(|word| !word.is_empty()).collect();
        ensure!(kind.is_some() || !words.is_empty(), "it names no field");
        let signed = words.iter().filter(|w| w.starts_with(['+', '-'])).count();
        ensure!(
            signed == 0 || signed == words.len(),
            "either every field has a + or a -, or none has"
        );
        let change = |word: &&str| {
            let known = Vec::from_iter(ScriptField::iter().map(|field| (field.into(), field)));
            let name = word.strip_prefix(['+', '-']).unwrap_or(word);
            Ok((look_up("field", name, &known)?, !word.starts_with('-')))
        };
        Ok(Self {
            kind,
            replaces: signed == 0,
            changes: words.iter().map(change).collect::<Result<_>>()?,
        })
    }
}

fn look_up<T: Copy>(what: &str, name: &str, known: &[(&str, T)]) -> Result<T> {
    if let Some((_, found)) = known.iter().find(|(known, _)| *known == name) {
        return Ok(*found);
    }
    let names = Vec::from_iter(known.iter().map(|&(name, _)| name));
    let (all, near) = (names.join(", "), did_you_mean(name, names));
    bail!("no {what} is named `{name}` (there are {all}){near}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::perfdata::Attr;

    fn choose(kind: u32, choices: &[&str]) -> Result<ScriptFields> {
        let mut event = EventDesc::new("demo", Attr::new(kind, 0), Vec::new());
        event.attr.sample_type = sample::IP | sample::TID | sample::TIME;
        let choices: Result<Vec<FieldsOption>> = choices.iter().map(|text| text.parse()).collect();
        ScriptFields::choose(&event, &choices?, 0)
    }

    #[test]
    fn choices_replace_or_adjust_the_defaults_of_their_kind() {
        for (choices, expected) in [
            (&[][..], &[Comm, Tid, Time, Event, Trace][..]),
            (&["+pid,-time", "sw:ip"], &[Comm, Pid, Tid, Event, Trace]),
            (&["tid", "trace:+tod"], &[Tid, Tod]),
            (&["trace:"], &[]),
        ] {
            let columns = choose(kind::TRACEPOINT, choices).unwrap();
            assert_eq!(columns, ScriptFields::of(expected), "{choices:?}");
        }
    }

    #[test]
    fn bad_choices_are_explained() {
        for (choice, expected) in [
            ("tiem", "did you mean time"),
            ("+pid,tid", "every field"),
            ("soft:ip", "kind of event"),
            ("+cpu", "demo was recorded without `cpu`"),
        ] {
            let error = choose(kind::SOFTWARE, &[choice]).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
