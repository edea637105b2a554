//! Labels: a sample's values under the sort keys that are not of code, such as its task or a field.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;

use super::branch_memory::{self, BranchMemoryKey};
use super::branch_memory_labels::BranchMemoryReader;
use super::keys::{KeyValue, KeyValueId, KeyValues, NAMED, SortKey};
use crate::host::cgroup::{NO_CONTAINER, container_of};
use crate::perfdata::attr::sample::CGROUP;
use crate::perfdata::{Branch, CgroupKey, CgroupName, EventDesc, Sample};
use crate::symbols::Symbolizer;
use crate::text::{UsageError, did_you_mean, until_nul};
use crate::tracefmt::{
    ConstantStrings, Field, FieldKind, Format, KernelAddresses, TracepointPrinter,
};

/// How to get one label from the samples of one event.
pub enum LabelReader {
    Comm,
    Tid,
    Tgid,
    Cpu,
    Cgroup(CgroupKey),
    Field(Field),
    Trace(Box<TracepointPrinter>),
    BranchMemory(BranchMemoryReader),
    Absent,
}

impl LabelReader {
    pub fn new(key: &SortKey, event: &EventDesc) -> Self {
        let reader = match key {
            SortKey::Comm => Some(Self::Comm),
            SortKey::Pid => Some(Self::Tid),
            SortKey::Tgid => Some(Self::Tgid),
            SortKey::Cpu => Some(Self::Cpu),
            // An event's own field of that name comes first.
            &SortKey::Cgroup(part) => {
                match Self::new(&SortKey::Field(key.labels().0.into()), event) {
                    Self::Absent => {
                        (event.attr.sample_type & CGROUP != 0).then_some(Self::Cgroup(part))
                    }
                    field => Some(field),
                }
            }
            SortKey::Trace => {
                format_of(event).map(|it| Self::Trace(TracepointPrinter::new(&it).into()))
            }
            SortKey::Field(name) => {
                format_of(event).and_then(|it| find(name, &it).cloned().map(Self::Field))
            }
            &SortKey::BranchMemory(key) => (event.attr.sample_type & key.needs() != 0)
                .then(|| Self::BranchMemory(BranchMemoryReader::new(key))),
            SortKey::Dso | SortKey::Symbol | SortKey::SrcLine | SortKey::SrcFile => None,
        };
        reader.unwrap_or(Self::Absent)
    }

    pub fn reads_fields(&self) -> bool {
        matches!(
            self,
            Self::Cgroup(_) | Self::Field(_) | Self::Trace(_) | Self::BranchMemory(_)
        )
    }

    #[inline]
    pub fn read(
        &mut self,
        sample: &Sample,
        branch: Option<&Branch>,
        symbols: &mut Symbolizer,
        trace: &mut TracePrinter,
        values: &mut KeyValues,
    ) -> KeyValueId {
        let tasks = symbols.tasks();
        match self {
            Self::Comm => match tasks.comm(sample.tid) {
                Some(comm) => values.text(comm),
                None => values.text(tasks.name(sample.tid).as_bytes()),
            },
            Self::Tid => values.task(sample.tid, tasks.comm(sample.tid)),
            Self::Tgid => values.task(sample.pid, tasks.comm(sample.pid)),
            Self::Cpu => values.intern(sample.cpu.map_or(KeyValue::Absent, KeyValue::Cpu)),
            Self::Cgroup(key) => cgroup_value(tasks.cgroups().get(sample.cgroup), *key, values),
            Self::Field(field) => field_value(field, sample.raw, values),
            Self::Trace(printer) => values.text(trace.print(printer, sample.raw, symbols)),
            Self::BranchMemory(reader) => reader.read(sample, branch, symbols, values),
            Self::Absent => values.intern(KeyValue::Absent),
        }
    }
}

fn format_of(event: &EventDesc) -> Option<Format> {
    let format = event.format.as_ref()?;
    Format::parse(&format.system, &format.text).ok()
}

/// The field that `FIELD` or `EVENT.FIELD` names in `format`. `EVENT` may leave out its system.
/// As in a filter, a system call's argument stands for the string that it points to, where the
/// event carries that in `__FIELD_val`.
fn find<'a>(key: &str, format: &'a Format) -> Option<&'a Field> {
    let name = match key.rsplit_once('.') {
        None => key,
        Some((event, name)) if event == format.name || event == format.full_name() => name,
        Some(_) => return None,
    };
    let string = format.field(&format!("__{name}_val"));
    string
        .filter(|field| field.is_string())
        .or(format.field(name))
}

/// `key` as one of branches or memory accesses, if it has such a name and no event has that field.
pub fn resolve_key(key: SortKey, events: &[EventDesc]) -> SortKey {
    let SortKey::Field(name) = &key else {
        return key;
    };
    let mut formats = events.iter().filter_map(format_of);
    match BranchMemoryKey::named(name) {
        Some(found) if !formats.any(|it| find(name, &it).is_some()) => SortKey::BranchMemory(found),
        _ => key,
    }
}

/// Refuses a field, or a name of a cgroup, that no event has.
pub fn check_keys(keys: &[SortKey], events: &[EventDesc]) -> Result<()> {
    for key in keys {
        let lacks = |event| matches!(LabelReader::new(key, event), LabelReader::Absent);
        if matches!(key, SortKey::Cgroup(_)) && events.iter().all(lacks) {
            let (name, _) = key.labels();
            let why = "the samples do not have their cgroups; record with --all-cgroups";
            return Err(UsageError(format!("cannot sort by {name}: {why}")).into());
        }
        let SortKey::Field(key) = key else { continue };
        let formats: Vec<Format> = events.iter().filter_map(format_of).collect();
        if formats.iter().any(|format| find(key, format).is_some()) {
            continue;
        }
        let named = NAMED.map(|(_, name, _)| name);
        let fields = formats.iter().flat_map(|format| &format.fields);
        let known = fields.map(|field| field.name.as_str()).chain(named);
        let known = known.chain(branch_memory::KEYS.map(|(_, name, _)| name));
        let near = did_you_mean(key.rsplit('.').next().unwrap_or(key), known);
        let named = named.join(", ");
        return Err(UsageError(format!(
            "cannot sort by {key}: the keys are {named}, those of `report -b` and `--mem-mode`, and the recorded tracepoints' fields{near}"
        ))
        .into());
    }
    Ok(())
}

fn cgroup_value(cgroup: Option<&CgroupName>, key: CgroupKey, values: &mut KeyValues) -> KeyValueId {
    let Some(cgroup) = cgroup else {
        return values.text(b"[unknown]");
    };
    match cgroup.get(key) {
        // perf records only the path.
        [] if key == CgroupKey::Container => {
            let path = OsStr::from_bytes(cgroup.get(CgroupKey::Path));
            values.text(
                container_of(path.as_ref())
                    .unwrap_or(NO_CONTAINER)
                    .as_bytes(),
            )
        }
        [] => values.intern(KeyValue::Absent),
        name => values.text(name),
    }
}

fn field_value(field: &Field, record: &[u8], values: &mut KeyValues) -> KeyValueId {
    let value = match (field.kind, field.bytes(record)) {
        (FieldKind::Integer, _) => field.integer(record).map(|bits| match field {
            _ if field.c_type.contains('*') => KeyValue::Pointer(bits),
            Field { signed: true, .. } => KeyValue::Number((bits as i64).into()),
            _ => KeyValue::Number(bits.into()),
        }),
        (_, Some(bytes)) if field.is_string() => return values.text(until_nul(bytes)),
        (_, bytes) => bytes.map(|bytes| KeyValue::Text(format!("{bytes:02x?}"))),
    };
    values.intern(value.unwrap_or(KeyValue::Absent))
}

struct KernelFieldNames<'a>(&'a mut Symbolizer, &'a ConstantStrings);

impl KernelAddresses for KernelFieldNames<'_> {
    fn symbol(&mut self, address: u64) -> Option<(&str, u64)> {
        self.0.kernel_symbol(address)
    }

    fn string(&self, address: u64) -> Option<&str> {
        self.1.get(address)
    }
}

/// Prints whole records, for [`SortKey::Trace`].
pub struct TracePrinter {
    strings: ConstantStrings,
    line: Vec<u8>,
}

impl TracePrinter {
    pub fn new(printk_formats: &str) -> Self {
        Self {
            strings: ConstantStrings::parse(printk_formats),
            line: Vec::new(),
        }
    }

    fn print(&mut self, of: &TracepointPrinter, raw: &[u8], symbols: &mut Symbolizer) -> &[u8] {
        self.line.clear();
        let mut names = KernelFieldNames(symbols, &self.strings);
        of.print(raw, &mut names, &mut self.line);
        &self.line
    }
}
