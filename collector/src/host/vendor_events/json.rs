//! One file of events, as Intel publishes them (`{"Events": [...]}`) or as perf's source tree has them (`[...]`).

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny, Visitor};

use super::event::VendorEvent;
use crate::text::printable;

pub(super) struct EventFile {
    pub path: PathBuf,
    text: String,
    pub entries: Vec<JsonEntry>,
}

/// An event, a reference to one of the architecture's, or something else, such as a metric.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", expecting = "an event in braces")]
pub(super) struct JsonEntry {
    pub event_name: Option<String>,
    pub arch_std_event: Option<String>,
    pub metric_name: Option<String>,
    pub metric_expr: Option<String>,
    /// The PMU, if it is not the only core PMU.
    pub unit: Option<String>,
    brief_description: Option<String>,
    public_description: Option<String>,
    event_code: JsonNumber,
    config_code: JsonNumber,
    u_mask: JsonNumber,
    u_mask_ext: JsonNumber,
    counter_mask: JsonNumber,
    invert: JsonNumber,
    edge_detect: JsonNumber,
    any_thread: JsonNumber,
    equal: JsonNumber,
    #[serde(rename = "MSRIndex")]
    msr_index: JsonNumber,
    #[serde(rename = "MSRValue")]
    msr_value: JsonNumber,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

/// If one of these were passed over for its spelling, another event would be counted.
const CODE_KEYS: &str = "EventCode ConfigCode UMask UMaskExt CounterMask Invert EdgeDetect AnyThread Equal MSRIndex MSRValue";

#[derive(Deserialize)]
#[serde(expecting = "a list of events, or an object with \"Events\"")]
struct IntelFile {
    #[serde(default, rename = "Events")]
    events: Vec<JsonEntry>,
}

/// The text of a file, without a byte order mark.
pub(super) fn read_text(path: &Path) -> Result<String> {
    let cannot = || format!("cannot read {}", path.display());
    let is_file = path.metadata().with_context(cannot)?.is_file();
    ensure!(is_file, "{}: it is not a regular file", cannot());
    let bytes = std::fs::read(path).with_context(cannot)?;
    ensure!(
        !bytes.contains(&0),
        "{}:1: it is not text in UTF-8; save it as that",
        path.display()
    );
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

impl EventFile {
    pub fn read(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        let entries = match text.trim_start().starts_with('[') {
            true => serde_json::from_str(&text),
            false => serde_json::from_str(&text).map(|file: IntelFile| file.events),
        };
        let entries =
            entries.map_err(|error| anyhow!("{}:{}: {error}", path.display(), error.line()))?;
        let file = Self {
            path: path.to_owned(),
            text,
            entries,
        };
        for entry in &file.entries {
            if let (Some(name), Some((key, meant))) = (&entry.event_name, entry.misspelt_key()) {
                return Err(file.fault(name, format!("write \"{key}\" as \"{meant}\"")));
            }
        }
        Ok(file)
    }

    /// An error at the line that names `event`.
    pub fn fault(&self, event: &str, message: impl fmt::Display) -> Error {
        let quoted = format!("\"{event}\"");
        let mut lines = self.text.lines();
        let is_naming = |line: &str| {
            line.contains(&quoted) && (line.contains("EventName") || line.contains("ArchStdEvent"))
        };
        let line = lines.position(is_naming).unwrap_or(0) + 1;
        let event = printable(event.as_bytes());
        anyhow!("{}:{line}: {event}: {message}", self.path.display())
    }
}

impl JsonEntry {
    /// A key that differs from one of [`CODE_KEYS`] only in case, and that one.
    fn misspelt_key(&self) -> Option<(&str, &str)> {
        self.others.keys().find_map(|key| {
            let meant = CODE_KEYS
                .split(' ')
                .find(|it| it.eq_ignore_ascii_case(key))?;
            Some((key.as_str(), meant))
        })
    }

    /// The architecture's event `standard`, with what this reference to it changes.
    pub fn over(&self, standard: &Self) -> Self {
        let own = self.clone();
        let standard = standard.clone();
        Self {
            event_name: own.event_name.or(standard.event_name),
            event_code: JsonNumber(own.event_code.0.or(standard.event_code.0)),
            unit: own.unit.or(standard.unit),
            brief_description: own.brief_description.or(standard.brief_description),
            public_description: own.public_description.or(standard.public_description),
            ..standard
        }
    }

    /// `None` if it has no code. `name` is in lower case.
    pub fn event(&self, name: &str) -> Option<VendorEvent> {
        let codes = [self.event_code, self.config_code, self.u_mask];
        let descriptions = [&self.brief_description, &self.public_description];
        let description = descriptions.into_iter().flatten().next();
        let description = description.map_or("", |text| text.trim());
        codes
            .iter()
            .any(|code| code.0.is_some())
            .then(|| VendorEvent {
                terms: self.terms(name),
                description: printable(description.as_bytes()).into(),
            })
    }

    fn terms(&self, name: &str) -> Result<String, String> {
        let mut umask = self.u_mask.or_0();
        // perf's files have the extension in the unit mask already.
        if umask <= 0xff {
            umask |= self.u_mask_ext.or_0().saturating_mul(0x100);
        }
        // Intel writes the fixed counters' events as event 0. The kernel takes the architectural codes of
        // the first two, and puts them on any counter; it keeps 0x100 for the precise distribution.
        let (event, umask) = match (self.event_code.or_0(), umask) {
            (0, 1) if name == "inst_retired.any" => (0xc0, 0),
            (0, 2) if name.starts_with("cpu_clk_unhalted.") => (0x3c, 0),
            other => other,
        };
        let extra_register = match self.msr_index.or_0() {
            _ if self.msr_value.or_0() == 0 => "",
            0x1a6 | 0x1a7 | 0x3e0..=0x3e3 => "offcore_rsp",
            0x3f6 => "ldlat",
            0x3f7 => "frontend",
            index => return Err(format!("it needs MSR {index:#x}, which has no term")),
        };
        let mut terms = match self.config_code.0 {
            Some(config) => format!("config={config:#x}"),
            None => format!("event={event:#x}"),
        };
        let fields = [
            ("umask", umask),
            ("cmask", self.counter_mask.or_0()),
            ("inv", self.invert.or_0()),
            ("edge", self.edge_detect.or_0()),
            ("any", self.any_thread.or_0()),
            ("eq", self.equal.or_0()),
            (extra_register, self.msr_value.or_0()),
        ];
        for (term, value) in fields.into_iter().filter(|&(_, value)| value != 0) {
            let _ = write!(terms, ",{term}={value:#x}");
        }
        Ok(terms)
    }
}

/// A number, or a string with one in hex or decimal. Of alternatives, as in `"0xB7, 0xBB"`, the kernel
/// wants the first.
#[derive(Clone, Copy, Default)]
struct JsonNumber(Option<u64>);

impl JsonNumber {
    fn or_0(self) -> u64 {
        self.0.unwrap_or(0)
    }
}

impl<'de> Deserialize<'de> for JsonNumber {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl Visitor<'_> for JsonNumber {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number such as \"0x3c\"")
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self, E> {
        Ok(Self(Some(number)))
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(Self(None))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        let first = text.split(',').next().unwrap_or(text);
        let first = first.trim().to_ascii_lowercase();
        let number = match first.strip_prefix("0x") {
            _ if ["", "null", "na"].contains(&first.as_str()) => return Ok(Self(None)),
            Some(digits) => u64::from_str_radix(digits, 16),
            None => first.parse(),
        };
        let invalid = |_| E::invalid_value(de::Unexpected::Str(text), &self);
        number.map(|number| Self(Some(number))).map_err(invalid)
    }
}
