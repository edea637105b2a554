//! What a reader has learned of a recording's events, and which event a record belongs to.

use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use super::attr::{kind, sample as field};
use super::{
    Attr, AttrFlag, EventDesc, FormatText, GroupDesc, Metadata, TracingHeaders, UnalignedWords,
    names,
};

/// The size of the first published `perf_event_attr`.
pub(super) const MIN_ATTR_LEN: usize = 64;
const MAX_WARNINGS: usize = 16;
/// Each further event on one tracepoint gets a copy of its format, up to this many bytes in all.
const MAX_COPIED: usize = 4 << 20;

#[derive(Clone, Default)]
pub(super) struct FileEvents {
    pub events: Vec<EventDesc>,
    pub metadata: Metadata,
    pub warnings: Vec<String>,
    by_id: FxHashMap<u64, u32>,
    /// Tracepoints that have no format yet, by the format's ID.
    formatless: FxHashMap<u64, Vec<usize>>,
    copied: usize,
}

/// An attr of any size as one of ours. Fields that we do not know are dropped.
pub(super) fn parse_attr(bytes: &[u8]) -> Attr {
    let mut attr = Attr::new(0, 0);
    let len = bytes.len().min(Attr::SIZE);
    attr.as_mut_bytes()[..len].copy_from_slice(&bytes[..len]);
    attr
}

impl FileEvents {
    pub fn warn(&mut self, warning: impl Into<String>) {
        let warning = warning.into();
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Adds an event that has yet to be named.
    pub fn add(&mut self, attr: Attr, ids: &[u8]) {
        let (index, ids) = (self.events.len(), UnalignedWords::new(ids));
        self.by_id.extend(ids.iter().map(|id| (id, index as u32)));
        if attr.kind == kind::TRACEPOINT {
            self.formatless.entry(attr.config).or_default().push(index);
        }
        let name = names::from_attr(&attr);
        self.events
            .push(EventDesc::new(name, attr, ids.iter().collect()));
    }

    /// Fails if there is no such event.
    pub fn add_id(&mut self, index: usize, id: u64) -> Option<()> {
        self.events.get_mut(index)?.ids.push(id);
        self.by_id.insert(id, index as u32);
        Some(())
    }

    pub fn rename(&mut self, index: usize, name: String) {
        if let Some(event) = self.events.get_mut(index) {
            event.name = name;
        }
    }

    /// Fails if the members would run past the last event.
    pub fn set_group(&mut self, leader: usize, group: GroupDesc) -> Option<()> {
        let members = self.events.get_mut(leader..leader + group.size as usize)?;
        members.first_mut()?.group = Some(group);
        Some(())
    }

    pub fn add_tracing_data(&mut self, headers: TracingHeaders, formats: Vec<FormatText>) {
        if self.metadata.tracing == TracingHeaders::default() {
            self.metadata.tracing = headers;
        }
        for format in formats {
            let id = format.heading("ID").and_then(|id| id.parse().ok());
            let users = id.and_then(|id| self.formatless.remove(&id));
            for (nth, index) in users.into_iter().flatten().enumerate() {
                self.copied += if nth > 0 { format.text.len() } else { 0 };
                if nth > 0 && self.copied > MAX_COPIED {
                    self.warn("too many of its events share a tracepoint; some get no format");
                    break;
                }
                let event = &mut self.events[index];
                if event.name == names::from_attr(&event.attr)
                    && let Some(name) = format.heading("name")
                {
                    event.name = format!("{}:{name}", format.system);
                }
                event.format = Some(format.clone());
            }
        }
    }

    #[inline]
    pub fn event_of_id(&self, id: u64) -> Option<usize> {
        match self.by_id.get(&id) {
            Some(&index) => Some(index as usize),
            None => (id == 0 && !self.events.is_empty()).then_some(0),
        }
    }

    /// The id is at the same place in the samples of all events.
    #[inline]
    pub fn event_of_sample(&self, record: &[u8]) -> Option<usize> {
        let fields = self.events.first()?.attr.sample_type;
        if self.events.len() == 1 && self.by_id.is_empty() {
            return Some(0);
        }
        let word = if fields & field::IDENTIFIER != 0 {
            0
        } else if fields & field::ID != 0 {
            (fields & (field::IP | field::TID | field::TIME | field::ADDR)).count_ones()
        } else {
            return (self.events.len() == 1).then_some(0);
        };
        self.event_of_id(UnalignedWords::new(record).get(1 + word as usize)?)
    }

    /// The `sample_type` that shaped the trailer of a record that is not a sample.
    pub fn trailer_fields(&self, record: &[u8]) -> u64 {
        let first = self.events.first().map(|event| &event.attr);
        let Some(first) = first.filter(|attr| attr.has(AttrFlag::SampleIdAll)) else {
            return 0;
        };
        let fields = first.sample_type;
        let from_end = if fields & field::IDENTIFIER != 0 {
            0
        } else if fields & field::ID != 0 {
            (fields & (field::STREAM_ID | field::CPU)).count_ones()
        } else {
            return fields;
        };
        let id = UnalignedWords::new(record)
            .iter()
            .nth_back(from_end as usize);
        id.and_then(|id| self.event_of_id(id))
            .map_or(fields, |event| self.events[event].attr.sample_type)
    }
}
