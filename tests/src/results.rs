//! What perfsieve reports as JSON.

use serde_json::Value;

#[track_caller]
fn number(object: &Value, key: &str) -> u64 {
    object[key]
        .as_u64()
        .unwrap_or_else(|| panic!("no number {key:?} in {object}"))
}

/// One line of `script --json`.
#[derive(Clone, Debug, PartialEq)]
pub struct ScriptEvent {
    pub name: String,
    pub time_ns: u64,
    pub pid: i64,
    pub tid: i64,
    pub comm: String,
    pub fields: Value,
    /// The whole line, for the keys that not every recording has.
    pub json: Value,
}

impl ScriptEvent {
    /// A span's nanoseconds.
    #[track_caller]
    pub fn duration(&self) -> u64 {
        number(&self.fields, "duration")
    }
}

impl From<Value> for ScriptEvent {
    fn from(json: Value) -> Self {
        let text = |key| {
            json[key]
                .as_str()
                .unwrap_or_else(|| panic!("no text {key:?} in {json}"))
        };
        let id = |key| {
            json[key]
                .as_i64()
                .unwrap_or_else(|| panic!("no id {key:?} in {json}"))
        };
        Self {
            name: text("event").into(),
            time_ns: number(&json, "time_ns"),
            pid: id("pid"),
            tid: id("tid"),
            comm: text("comm").into(),
            fields: json["fields"].clone(),
            json,
        }
    }
}

/// A line of the ledger.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub kept: u64,
    pub filtered: u64,
    pub lost: u64,
}

impl Counts {
    /// `kept` hits, with none filtered or lost.
    pub fn kept(kept: u64) -> Self {
        Self {
            kept,
            ..Self::default()
        }
    }

    pub fn hits(self) -> u64 {
        self.kept + self.filtered + self.lost
    }

    fn sum<'a>(events: impl Iterator<Item = &'a Value>) -> Self {
        events.fold(Self::default(), |sum, event| Self {
            kept: sum.kept + number(event, "kept"),
            filtered: sum.filtered + number(event, "filtered"),
            lost: sum.lost + number(event, "lost"),
        })
    }
}

/// The ledger, from `--summary` or the reply to `status`.
#[derive(Clone, Debug)]
pub struct Summary(pub Value);

impl Summary {
    #[track_caller]
    fn events(&self) -> impl Iterator<Item = &Value> {
        self.0["events"]
            .as_array()
            .unwrap_or_else(|| panic!("no events in {}", self.0))
            .iter()
    }

    pub fn names(&self) -> Vec<&str> {
        self.events()
            .filter_map(|event| event["name"].as_str())
            .collect()
    }

    /// The line of the event `name`, which must be there.
    #[track_caller]
    pub fn of(&self, name: &str) -> Counts {
        assert!(
            self.names().contains(&name),
            "no event {name} in {}",
            self.0
        );
        Counts::sum(self.events().filter(|event| event["name"] == name))
    }

    pub fn total(&self) -> Counts {
        Counts::sum(self.events())
    }
}
