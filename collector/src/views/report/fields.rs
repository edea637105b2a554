//! Sort keys that come from a tracepoint's record.

use anyhow::Result;

use super::keys::{Cell, CellId, Cells, NAMED, SortKey};
use crate::perfdata::EventDesc;
use crate::symbols::Symbolizer;
use crate::text::Usage;
use crate::text::{did_you_mean, until_nul};
use crate::tracefmt::{
    ConstantStrings, Field, FieldKind, Format, KernelAddresses, TracepointPrinter,
};

pub fn format_of(event: &EventDesc) -> Option<Format> {
    let format = event.format.as_ref()?;
    Format::parse(&format.system, &format.text).ok()
}

/// The field that `FIELD` or `EVENT.FIELD` names in `format`. `EVENT` may leave out its system.
/// As in a filter, a system call's argument stands for the string that it points to, where the
/// event carries that in `__FIELD_val`.
pub fn find<'a>(key: &str, format: &'a Format) -> Option<&'a Field> {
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

/// Refuses a key that is no field of any event.
pub fn check(keys: &[SortKey], events: &[EventDesc]) -> Result<()> {
    for key in keys {
        let SortKey::Field(key) = key else { continue };
        let formats: Vec<Format> = events.iter().filter_map(format_of).collect();
        if formats.iter().any(|format| find(key, format).is_some()) {
            continue;
        }
        let named = NAMED.map(|(_, name, _)| name);
        let fields = formats.iter().flat_map(|format| &format.fields);
        let known = fields.map(|field| field.name.as_str()).chain(named);
        let near = did_you_mean(key.rsplit('.').next().unwrap_or(key), known);
        let named = named.join(", ");
        return Err(Usage(format!(
            "cannot sort by {key}: the keys are {named} and the recorded tracepoints' fields{near}"
        ))
        .into());
    }
    Ok(())
}

pub fn cell(field: &Field, record: &[u8], cells: &mut Cells) -> CellId {
    let value = match (field.kind, field.bytes(record)) {
        (FieldKind::Integer, _) => field.integer(record).map(|bits| match field {
            _ if field.c_type.contains('*') => Cell::Pointer(bits),
            Field { signed: true, .. } => Cell::Number((bits as i64).into()),
            _ => Cell::Number(bits.into()),
        }),
        (_, Some(bytes)) if field.is_string() => return cells.text(until_nul(bytes)),
        (_, bytes) => bytes.map(|bytes| Cell::Text(format!("{bytes:02x?}"))),
    };
    cells.intern(value.unwrap_or(Cell::Absent))
}

struct Addresses<'a>(&'a mut Symbolizer, &'a ConstantStrings);

impl KernelAddresses for Addresses<'_> {
    fn symbol(&mut self, address: u64) -> Option<(&str, u64)> {
        self.0.kernel_symbol(address)
    }

    fn string(&self, address: u64) -> Option<&str> {
        self.1.get(address)
    }
}

/// Prints whole records, for [`SortKey::Trace`].
pub struct Lines {
    strings: ConstantStrings,
    line: Vec<u8>,
}

impl Lines {
    pub fn new(printk_formats: &str) -> Self {
        Self {
            strings: ConstantStrings::parse(printk_formats),
            line: Vec::new(),
        }
    }

    pub fn print(
        &mut self,
        printer: &TracepointPrinter,
        record: &[u8],
        symbols: &mut Symbolizer,
    ) -> &[u8] {
        self.line.clear();
        printer.print(
            record,
            &mut Addresses(symbols, &self.strings),
            &mut self.line,
        );
        &self.line
    }
}
