//! Writes a profile's stacks as they come, and at the end the tables that they refer to.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::locations::{self, CodeTables};
use super::proto::{self, Label, StringTable, int64};
use super::{PprofOptions, sample_types};
use crate::perfdata::EventDesc;
use crate::profile::{FrameId, KeyValue, Profile, SortKey};

/// How many samples or locations are encoded at a time.
const PIECE: usize = 512;

pub struct PprofWriter<'a> {
    out: GzEncoder<&'a mut dyn Write>,
    strings: StringTable,
    /// The events that have sample types, in their order. They are fixed once a stack is written.
    pub events: Vec<usize>,
    /// The samples of other events, which were left out.
    pub skipped: u64,
}

impl<'a> PprofWriter<'a> {
    pub fn new(out: &'a mut dyn Write, events: Vec<usize>) -> Self {
        Self {
            out: GzEncoder::new(out, Compression::fast()),
            strings: StringTable::default(),
            events,
            skipped: 0,
        }
    }

    /// Writes the stacks that `profile` has now. A reader adds up those that come twice.
    pub fn add_stacks(&mut self, profile: &Profile) -> io::Result<()> {
        for stacks in profile.stacks().chunks(PIECE) {
            let mut piece = proto::Profile::default();
            for stack in stacks {
                let Ok(column) = self.events.binary_search(&stack.event) else {
                    self.skipped += stack.weight.samples;
                    continue;
                };
                let mut value = vec![0; 2 * self.events.len()];
                value[2 * column] = int64(stack.weight.samples);
                value[2 * column + 1] = int64(stack.weight.period);
                let labels = profile.options().labels.iter().zip(stack.labels());
                let mut label: Vec<Label> = labels
                    .filter_map(|(key, value)| self.label(key, &profile.values[value]))
                    .collect();
                label.extend((stack.unfinished).then(|| self.text_label("unfinished", "true")));
                piece.sample.push(proto::Sample {
                    location_id: stack.frames.iter().copied().map(locations::id_of).collect(),
                    value,
                    label,
                });
            }
            self.out.write_all(&piece.encode_to_vec())?;
        }
        Ok(())
    }

    fn label(&mut self, key: &SortKey, value: &KeyValue) -> Option<Label> {
        let name = match key {
            SortKey::Tgid => "pid",
            SortKey::Pid => "tid",
            _ => key.labels().0,
        };
        let number = match *value {
            KeyValue::Absent => return None,
            KeyValue::Task { id, .. } => Some(id.into()),
            KeyValue::Cpu(cpu) => Some(cpu.into()),
            KeyValue::Number(number) => i64::try_from(number).ok(),
            _ => None,
        };
        let Some(number) = number else {
            return Some(self.text_label(name, &value.to_string())).filter(|it| it.text != 0);
        };
        let key = self.strings.index(name);
        Some(Label {
            key,
            text: 0,
            number,
            // pprof drops a 0 that has no unit, and takes the key for the unit of other numbers.
            unit: if number == 0 { key } else { 0 },
        })
    }

    fn text_label(&mut self, name: &str, text: &str) -> Label {
        Label {
            key: self.strings.index(name),
            text: self.strings.index(text),
            ..Label::default()
        }
    }

    pub fn finish(
        mut self,
        profile: &mut Profile,
        events: &[EventDesc],
        options: &PprofOptions,
    ) -> io::Result<()> {
        let (mut code, mut strings) = (CodeTables::default(), self.strings);
        let mut frames = 0..profile.frames().len() as FrameId;
        while !frames.is_empty() {
            let locate = |id| code.location(profile, id, options, &mut strings);
            let piece = proto::Profile {
                location: frames.by_ref().take(PIECE).map(locate).collect(),
                ..proto::Profile::default()
            };
            self.out.write_all(&piece.encode_to_vec())?;
        }
        let described: Vec<&EventDesc> = self.events.iter().map(|&e| &events[e]).collect();
        let types = sample_types::of(&described, &mut strings);
        let sampled = (self.events.iter()).position(|&event| profile.total(event).samples > 0);
        let main = sampled.unwrap_or(0);
        let rest = proto::Profile {
            mapping: code.mappings(&profile.symbols),
            function: code.functions,
            time_nanos: int64(options.start_ns),
            duration_nanos: int64(options.duration_ns),
            period_type: types.get(main).map(|&[_, weight]| weight),
            period: (self.events.get(main)).map_or(0, |&event| {
                int64(sample_types::period(&events[event], profile.total(event)))
            }),
            default_sample_type: (types.get(main))
                .map_or(0, |pair| pair[usize::from(!options.by_samples)].name),
            sample_type: types.into_flattened(),
            comment: Vec::from_iter(options.comments.iter().map(|text| strings.index(text))),
            string_table: strings.into_list(),
            ..proto::Profile::default()
        };
        self.out.write_all(&rest.encode_to_vec())?;
        self.out.finish().map(drop)
    }
}
