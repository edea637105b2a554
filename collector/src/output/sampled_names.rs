//! Gives one file or stream the names of the generated code that its samples mention, and no others.
//!
//! A name precedes the first sample that needs it. One that the recorder learns only later follows
//! as soon as it is known.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::ops::RangeInclusive;

use bytes::BytesMut;
use collector_ebpf::record::SampleHead;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::perfdata::wire::{self, kind};
use crate::perfdata::{
    CodeName, CodeNameTable, CodeNames, CodeOwner, EventDesc, NameSerial, Sample, UnalignedWords,
};

/// Samples come from many rings, so the next may be older by this many nanoseconds.
const DISORDER: u64 = 1_000_000_000;
/// The most addresses, names and ids that are remembered.
const MOST_REMEMBERED: usize = 1 << 18;

/// An address that a sample has mentioned.
#[derive(Clone, Copy)]
struct SampledAddress {
    /// The time of the last such sample.
    last: u64,
    is_named: bool,
}

#[derive(Default)]
pub(super) struct SampledNames {
    names: CodeNames,
    /// By address and process.
    mentions: BTreeMap<(u64, i32), SampledAddress>,
    written: FxHashSet<NameSerial>,
    /// The first name that has not been held against `mentions`.
    unchecked: NameSerial,
    /// The index of each id's event.
    events: FxHashMap<u64, usize>,
}

/// The keys of the mentions that may need `name`, in any process.
fn mentions_of(name: &CodeName) -> RangeInclusive<(u64, i32)> {
    (name.addresses.start, i32::MIN)..=(name.addresses.end, i32::MAX)
}

impl SampledNames {
    pub fn new(names: CodeNames) -> Self {
        let unchecked = names.lock().next_serial();
        Self {
            names,
            unchecked,
            ..Self::default()
        }
    }

    /// Starts again, for another file.
    pub fn restart(&mut self) {
        *self = Self::new(self.names.clone());
    }

    /// Hears that names which it gave may not have been written.
    pub fn forget_written(&mut self) {
        self.written.clear();
        self.mentions.retain(|_, mention| !mention.is_named);
    }

    /// The names that must precede the first of `records`, and those records: as many as fit in
    /// `room` bytes together with their names, but at least one. `records` alone must fit.
    pub fn introduce<'a>(
        &mut self,
        records: &'a [u8],
        events: &[EventDesc],
        room: u64,
    ) -> (BytesMut, &'a [u8]) {
        let (names, mut out, mut taken) = (self.names.clone(), BytesMut::new(), 0);
        let table = &mut *names.lock();
        if table.is_empty() {
            return (out, records);
        }
        self.bound_memory();
        let (mut new, mut serials) = (Vec::new(), Vec::new());
        for record in wire::records(records) {
            let before = out.len();
            if let Some(sample) = self.parse(record, events, table) {
                self.find_new(&sample, table, &mut new);
                let from = sample.time.saturating_sub(DISORDER);
                for ((address, pid), mention) in &mut new {
                    // A return address is named after the byte before it.
                    let around = address.saturating_sub(1)..address.saturating_add(1);
                    around.clone().for_each(|at| table.inherit(*pid, at));
                    for timed in table.versions(*pid, around, from) {
                        mention.is_named |= timed.name.addresses.contains(address);
                        if self.written.insert(timed.serial) {
                            serials.push(timed.serial);
                            timed.name.encode(&mut out);
                        }
                    }
                    table.missed |= !mention.is_named;
                }
            }
            if taken > 0 && (out.len() + taken + record.len()) as u64 > room {
                for serial in &serials {
                    self.written.remove(serial);
                }
                out.truncate(before);
                break;
            }
            self.mentions.extend(new.drain(..));
            serials.clear();
            taken += record.len();
        }
        (out, &records[..taken])
    }

    /// `record`, if it is a sample of a process that has generated code.
    fn parse<'a>(
        &mut self,
        record: &'a [u8],
        events: &'a [EventDesc],
        table: &CodeNameTable,
    ) -> Option<Sample<'a>> {
        let word = |offset: usize| UnalignedWords::new(record).get(offset / 8);
        let is_sample = wire::kind_of(record) == kind::SAMPLE;
        let pid = word(offset_of!(SampleHead, pid)).filter(|_| is_sample)? as i32;
        (table.regions(CodeOwner::Process(pid))).or_else(|| table.regions(CodeOwner::All))?;
        let id = word(offset_of!(SampleHead, id))?;
        let event = self.events.get(&id).copied().or_else(|| {
            let event = events.iter().position(|event| event.ids.contains(&id))?;
            Some(*self.events.entry(id).or_insert(event))
        })?;
        Sample::parse(record, event, events.get(event)?)
    }

    /// Notes the generated code in `sample`, and appends to `new` what no sample had mentioned.
    fn find_new(
        &mut self,
        sample: &Sample,
        table: &CodeNameTable,
        new: &mut Vec<((u64, i32), SampledAddress)>,
    ) {
        let owners = [CodeOwner::Process(sample.pid), CodeOwner::All];
        let regions = owners.map(|owner| table.regions(owner));
        // Any word of a stack that is yet to be unwound may turn out to be a return address.
        let words = [
            sample.callchain,
            sample.regs,
            UnalignedWords::new(sample.stack),
        ];
        let branches = (sample.branches.iter()).flat_map(|it| [it.source(), it.target()]);
        let words = words.iter().flat_map(UnalignedWords::iter);
        for address in words.chain(branches).chain([sample.ip]) {
            if !regions.iter().flatten().any(|it| it.contains(address)) {
                continue;
            }
            let (key, last, is_named) = ((address, sample.pid), sample.time, false);
            match self.mentions.get_mut(&key) {
                Some(mention) => mention.last = mention.last.max(last),
                None => new.push((key, SampledAddress { last, is_named })),
            }
        }
    }

    fn bound_memory(&mut self) {
        if self.mentions.len().max(self.written.len()) > MOST_REMEMBERED {
            self.forget_written();
            // Of the addresses that still wait for a name, the newer half stay.
            let mut times = Vec::from_iter(self.mentions.values().map(|mention| mention.last));
            if let Some(index) = times.len().checked_sub(MOST_REMEMBERED / 2) {
                let oldest = *times.select_nth_unstable(index).1;
                self.mentions.retain(|_, mention| mention.last > oldest);
            }
        }
        if self.events.len() > MOST_REMEMBERED {
            self.events.clear();
        }
    }

    /// Gives forked children those of their parents' new names that their samples have lacked.
    fn inherit_late(&self, table: &mut CodeNameTable) {
        let names = table.added_from(self.unchecked);
        let mentions = names.flat_map(|timed| self.mentions.range(mentions_of(&timed.name)));
        let unnamed = mentions.filter_map(|(&key, mention)| (!mention.is_named).then_some(key));
        for (address, pid) in Vec::from_iter(unnamed) {
            table.inherit(pid, address.saturating_sub(1));
            table.inherit(pid, address);
        }
    }

    /// The names that have become known since the last call, and that earlier samples need.
    pub fn late(&mut self) -> BytesMut {
        let (mut table, mut out) = (self.names.lock(), BytesMut::new());
        self.inherit_late(&mut table);
        let first = std::mem::replace(&mut self.unchecked, table.next_serial());
        let mut outdated = Vec::new();
        for timed in table.added_from(first) {
            let name = &*timed.name;
            for (&(address, pid), mention) in self.mentions.range_mut(mentions_of(name)) {
                if ![CodeOwner::Process(pid), CodeOwner::All].contains(&name.owner) {
                    continue;
                }
                if mention.is_named && mention.last < name.since {
                    outdated.push((address, pid));
                    continue;
                }
                mention.is_named |= address < name.addresses.end;
                if self.written.insert(timed.serial) {
                    name.encode(&mut out);
                }
            }
        }
        // The next sample at such an address looks it up again.
        for key in &outdated {
            self.mentions.remove(key);
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::perfdata::Record;
    use crate::perfdata::testing::{HIT_LEN, PID, hit, tracepoint};

    const SECOND: u64 = DISORDER;

    struct Recorder(CodeNames, SampledNames);

    fn functions(records: &[u8]) -> String {
        let function = |record| match Record::side_band(record) {
            Some(Record::CodeName(name)) => char::from(name.decode().unwrap().function[0]),
            other => panic!("{other:?}"),
        };
        wire::records(records).map(function).collect()
    }

    impl Recorder {
        fn new() -> Self {
            let names = CodeNames::default();
            names.add_region(CodeOwner::Process(PID), 0x100..0x900);
            Self(names.clone(), SampledNames::new(names))
        }

        fn name(&self, start: u64, seconds: u64, function: &str) {
            let (owner, since) = (CodeOwner::Process(PID), seconds * SECOND);
            let name = CodeName::new(owner, start..start + 16, since, function.as_bytes());
            assert!(self.0.add(name));
        }

        /// The names that precede samples at `addresses`, and how many of those fit in `room`.
        fn sample(&mut self, addresses: &[u64], seconds: u64, room: u64) -> (String, usize) {
            let mut records = BytesMut::new();
            for &address in addresses {
                hit(&mut records, 1, seconds * SECOND, address);
            }
            let (names, taken) = self.1.introduce(&records, &[tracepoint(1)], room);
            (functions(&names), taken.len() / HIT_LEN)
        }
    }

    #[test]
    fn each_file_gets_once_the_names_that_its_samples_mention() {
        let mut it = Recorder::new();
        for (start, function) in [(0x100, "a"), (0x200, "b"), (0x300, "c")] {
            it.name(start, 1, function);
        }
        assert_eq!(it.sample(&[0x104, 0x108, 0x304], 2, 999).0, "ac");
        assert_eq!(it.sample(&[0x104, 0x10c], 3, 999).0, "");
        assert_eq!(functions(&it.1.late()), "");
        it.1.restart();
        assert_eq!(it.sample(&[0x304], 4, 999).0, "c");
    }

    #[test]
    fn a_late_name_is_written_if_an_earlier_sample_needs_it() {
        let mut it = Recorder::new();
        it.name(0x100, 1, "a");
        it.name(0x200, 1, "b");
        assert_eq!(it.sample(&[0x104, 0x204, 0x304], 5, 999).0, "ab");
        it.name(0x100, 4, "A");
        it.name(0x200, 6, "B");
        it.name(0x300, 6, "C");
        it.name(0x400, 6, "D");
        assert_eq!(functions(&it.1.late()), "AC");
        assert_eq!(it.sample(&[0x204], 9, 999).0, "B");
    }

    #[test]
    fn a_child_gets_its_parents_names_also_when_they_come_late() {
        let (mut it, parent) = (Recorder::new(), CodeOwner::Process(PID + 1));
        it.0.add_region(parent, 0x100..0x900);
        assert!(it.0.lock().fork(PID + 1, PID, 2 * SECOND));
        it.0.add(CodeName::new(parent, 0x100..0x110, SECOND, b"a"));
        assert_eq!(it.sample(&[0x104, 0x204], 3, 999).0, "a");
        it.0.add(CodeName::new(parent, 0x200..0x210, SECOND, b"b"));
        assert_eq!(functions(&it.1.late()), "b");
    }

    #[test]
    fn a_sample_whose_names_do_not_fit_waits_with_them() {
        let mut it = Recorder::new();
        it.name(0x100, 1, "a");
        it.name(0x200, 1, "b");
        let room = 2 * HIT_LEN as u64 + 100;
        assert_eq!(it.sample(&[0x104, 0x204], 2, room), ("a".into(), 1));
        assert_eq!(it.sample(&[0x204], 2, room), ("b".into(), 1));
    }
}
