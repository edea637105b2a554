//! The keys of `--sort`, and the values that samples and frames have under them.

use std::fmt;
use std::str::FromStr;

use rustc_hash::FxHashMap;

use super::branch_memory::BranchMemoryKey;
use crate::perfdata::CgroupKey;
use crate::text::printable;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SortKey {
    Comm,
    /// The thread, as in perf.
    Pid,
    Tgid,
    Cpu,
    Cgroup(CgroupKey),
    Dso,
    Symbol,
    SrcLine,
    SrcFile,
    /// A tracepoint's whole printed line.
    Trace,
    /// `FIELD` or `EVENT.FIELD`.
    Field(String),
    /// It parses as a field, until [`super::resolve_key`] knows that no tracepoint has that field.
    BranchMemory(BranchMemoryKey),
}

/// Each key's name, which is also its name in JSON, and its column's heading.
pub const NAMED: [(SortKey, &str, &str); 13] = [
    (SortKey::Comm, "comm", "Command"),
    (SortKey::Pid, "pid", "    Pid:Command"),
    (SortKey::Tgid, "tgid", "   Tgid:Command"),
    (SortKey::Cpu, "cpu", "CPU"),
    (SortKey::Cgroup(CgroupKey::Path), "cgroup", "Cgroup"),
    (
        SortKey::Cgroup(CgroupKey::Container),
        "container",
        "Container",
    ),
    (SortKey::Cgroup(CgroupKey::Pod), "pod", "Pod"),
    (
        SortKey::Cgroup(CgroupKey::Namespace),
        "namespace",
        "Namespace",
    ),
    (SortKey::Dso, "dso", "Shared Object"),
    (SortKey::Symbol, "symbol", "Symbol"),
    (SortKey::SrcLine, "srcline", "Source:Line"),
    (SortKey::SrcFile, "srcfile", "Source File"),
    (SortKey::Trace, "trace", "Trace output"),
];

impl SortKey {
    /// The key's name and heading.
    pub fn labels(&self) -> (&str, &str) {
        match self {
            Self::Field(name) => return (name, name),
            Self::BranchMemory(key) => return key.labels(),
            _ => {}
        }
        let found = NAMED.iter().find(|(key, ..)| key == self);
        found.map_or(("", ""), |&(_, name, heading)| (name, heading))
    }

    /// Whether its value comes from an address, and so differs between a stack's frames.
    pub fn is_of_code(&self) -> bool {
        matches!(
            self,
            Self::Dso | Self::Symbol | Self::SrcLine | Self::SrcFile
        )
    }
}

impl FromStr for SortKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = match text.trim() {
            "" => return Err("a sort key is empty".into()),
            "sym" => "symbol",
            "tid" => "pid",
            name => name,
        };
        let found = NAMED.into_iter().find(|&(_, known, _)| known == name);
        Ok(found.map_or_else(|| Self::Field(name.into()), |(key, ..)| key))
    }
}

/// A value under one key.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum KeyValue {
    /// The sample does not say, or its event has no such field.
    Absent,
    Number(i128),
    Pointer(u64),
    Cpu(u32),
    Task {
        id: i32,
        comm: String,
    },
    Text(String),
    Function(Function),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Function {
    pub name: FunctionName,
    pub kernel: bool,
    pub inlined: bool,
    /// Its module and address, which tell apart functions of one name.
    pub start: (usize, u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum FunctionName {
    Unknown(u64),
    Known(String),
}

impl Function {
    /// The function as a call graph shows it.
    pub fn frame(&self) -> String {
        match &self.name {
            FunctionName::Unknown(0) => "0".into(),
            FunctionName::Unknown(address) => format!("{address:#x}"),
            FunctionName::Known(name) if self.inlined => format!("{name} (inlined)"),
            FunctionName::Known(name) => name.clone(),
        }
    }
}

impl fmt::Display for KeyValue {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Absent => f.write_str("-"),
            Self::Number(number) => write!(f, "{number}"),
            Self::Pointer(address) => write!(f, "{address:#x}"),
            Self::Cpu(cpu) => write!(f, "{cpu:03}"),
            Self::Task { id, comm } => write!(f, "{id:7}:{comm}"),
            Self::Text(text) => f.write_str(text),
            Self::Function(function) => {
                let level = if function.kernel { 'k' } else { '.' };
                match function.name {
                    FunctionName::Unknown(address) => write!(f, "[{level}] {address:#018x}"),
                    FunctionName::Known(_) => write!(f, "[{level}] {}", function.frame()),
                }
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct KeyValueId(pub u32);

/// Every distinct value, once.
#[derive(Default)]
pub struct KeyValues {
    values: Vec<KeyValue>,
    ids: FxHashMap<KeyValue, KeyValueId>,
    /// Finds a text by its bytes, without making a string of them.
    texts: FxHashMap<Box<[u8]>, KeyValueId>,
}

impl KeyValues {
    pub fn intern(&mut self, value: KeyValue) -> KeyValueId {
        *self.ids.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            KeyValueId(self.values.len() as u32 - 1)
        })
    }

    pub fn count(&self) -> usize {
        self.values.len()
    }

    pub fn text(&mut self, bytes: &[u8]) -> KeyValueId {
        if let Some(&id) = self.texts.get(bytes) {
            return id;
        }
        let id = KeyValueId(self.values.len() as u32);
        self.values
            .push(KeyValue::Text(printable(bytes).into_owned()));
        self.texts.insert(bytes.into(), id);
        id
    }

    /// The task `id`. It has one row whatever it was called, under the last name that it had.
    pub fn task(&mut self, id: i32, name: Option<&[u8]>) -> KeyValueId {
        let comm = String::new();
        let value = self.intern(KeyValue::Task { id, comm });
        if let (KeyValue::Task { comm, .. }, Some(name)) =
            (&mut self.values[value.0 as usize], name)
            && comm.as_bytes() != name
        {
            *comm = printable(name).into_owned();
        }
        value
    }

    /// A function's name as a call graph shows it.
    pub fn frame(&self, id: KeyValueId) -> String {
        match &self[id] {
            KeyValue::Function(function) => function.frame(),
            other => other.to_string(),
        }
    }
}

impl std::ops::Index<KeyValueId> for KeyValues {
    type Output = KeyValue;

    fn index(&self, id: KeyValueId) -> &KeyValue {
        &self.values[id.0 as usize]
    }
}
