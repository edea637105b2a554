//! Prints the events that a rule would record.

use std::fmt;

use serde_json::{Value, json};

use crate::resolve::listing::{ListedEvent, ListedProbe};
use crate::spec::LogLevel;
use crate::text::printable;
use crate::tracefmt::{Field, TracepointPrinter};

/// What follows its event's name.
impl fmt::Display for ListedProbe {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, " ({})", self.arguments.join(", "))?;
        if let Some(function) = &self.function {
            write!(f, " {function}")?;
        }
        if self.level != LogLevel::DEFAULT {
            write!(f, " {}", self.level)?;
        }
        Ok(())
    }
}

/// One name a line, with its `fields` indented under it.
pub fn text(entries: &[ListedEvent], fields: bool) -> String {
    let mut lines = Vec::new();
    for entry in entries {
        let probe = entry
            .probe
            .as_ref()
            .map_or(String::new(), ListedProbe::to_string);
        lines.push(format!("{}{probe}", printable(entry.name.as_bytes())));
        if let Some(vendor) = entry.vendor.as_ref().filter(|_| fields) {
            let details = vendor.terms.iter().chain([&vendor.description]);
            let details = details.filter(|detail| !detail.is_empty());
            lines.extend(details.map(|detail| format!("    {detail}")));
        }
        for Field { name, c_type, .. } in entry.fields().filter(|_| fields) {
            lines.push(format!("    {name:<23} {}", printable(c_type.as_bytes())));
        }
    }
    lines.join("\n")
}

pub fn json(entries: &[ListedEvent], fields: bool) -> Value {
    let field = |field: &Field| {
        json!({
            "name": field.name,
            "type": field.c_type,
            "offset": field.offset,
            "size": field.size,
            "signed": field.signed,
        })
    };
    let describe = |entry: &ListedEvent| {
        let mut value = json!({"name": entry.name, "kind": entry.kind});
        if let Some(vendor) = &entry.vendor {
            value["terms"] = json!(vendor.terms.as_ref().ok());
            value["description"] = json!(vendor.description);
        }
        if let Some(probe) = &entry.probe {
            value["probe"] = json!(probe.name);
            if let Some(function) = &probe.function {
                value["function"] = json!(function);
            }
            value["arguments"] = json!(probe.arguments);
            value["level"] = json!(probe.level.to_string());
            value["files"] = json!(probe.files);
            value["sites"] = json!(probe.sites);
        }
        if let Some(format) = entry.format.as_ref().filter(|_| fields) {
            value["fields"] = entry.fields().map(field).collect();
            value["fallback"] = json!(TracepointPrinter::new(format).fallback_reason());
        }
        value
    };
    entries.iter().map(describe).collect()
}
