//! A record's fields by their types alone: as `name=value`, or as JSON.

use super::ctype::IntegerType;
use super::put::{self, ShortText};
use super::{Field, FieldKind, Format};
use crate::text::until_nul;

/// The fields after the common header. Those that lie outside a record are left out.
#[derive(Clone, Debug)]
pub struct FieldValues(Vec<NamedField>);

#[derive(Clone, Debug)]
struct NamedField {
    field: Field,
    element: IntegerType,
    /// Pointers, and the `unsigned long` that kernel code keeps addresses and flags in.
    hex: bool,
    /// `"name":`
    key: ShortText,
}

impl FieldValues {
    pub fn new(format: &Format) -> Self {
        let entry = |field: &Field| NamedField {
            element: IntegerType::of(field),
            hex: field.c_type.contains('*') || field.c_type == "unsigned long",
            key: ShortText::new(format!("\"{}\":", field.name).as_bytes()),
            field: field.clone(),
        };
        Self(format.own_fields().map(entry).collect())
    }

    fn present<'a>(&'a self, record: &'a [u8]) -> impl Iterator<Item = (&'a NamedField, &'a [u8])> {
        let entries = self.0.iter();
        entries.filter_map(|entry| Some((entry, entry.field.bytes(record)?)))
    }

    pub fn plain(&self, out: &mut Vec<u8>, record: &[u8]) {
        put::joined(out, self.present(record), b" ", |out, (entry, bytes)| {
            out.extend_from_slice(entry.field.name.as_bytes());
            out.push(b'=');
            if entry.field.is_string() {
                put::text(out, until_nul(bytes));
            } else {
                entry.numbers(out, bytes, entry.hex);
            }
        });
    }

    pub fn json(&self, out: &mut Vec<u8>, record: &[u8]) {
        out.push(b'{');
        put::joined(out, self.present(record), b",", |out, (entry, bytes)| {
            entry.key.put(out);
            if entry.field.is_string() {
                put::json_string(out, until_nul(bytes));
            } else {
                entry.numbers(out, bytes, false);
            }
        });
        out.push(b'}');
    }
}

impl NamedField {
    fn numbers(&self, out: &mut Vec<u8>, bytes: &[u8], hex: bool) {
        let array = self.field.kind != FieldKind::Integer;
        out.extend(array.then_some(b'['));
        put::joined(out, self.element.elements(bytes), b",", |out, value| {
            if hex {
                put::address(out, value);
            } else if self.element.signed {
                put::signed(out, value as i64);
            } else {
                put::decimal(out, value, 1);
            }
        });
        out.extend(array.then_some(b']'));
    }
}
