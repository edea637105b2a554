//! The names of generated code, by process, address and time.
//!
//! A recorder has one table. Whoever learns a name adds it, and each output writes those that its
//! samples mention. A reader fills a table of its own from the records.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use rustc_hash::FxHashMap;

use super::code_regions::CodeRegions;
use super::{CodeName, CodeOwner, Record};
use crate::threads::lock;

/// What a name or an owner takes beside its text.
pub(super) const OVERHEAD: usize = 256;

/// Where the names of a recording's generated code are, beside the records that have been read.
#[derive(Clone, Debug, Default)]
pub enum CodeNameSource {
    #[default]
    Records,
    /// This file has them, also after the samples that need them.
    File(Arc<File>),
    /// The recorder is this process.
    Recorder(CodeNames),
}

/// It is no fact about the recording.
impl PartialEq for CodeNameSource {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// A [`CodeNameTable`] that threads share.
#[derive(Clone, Debug, Default)]
pub struct CodeNames(Arc<Mutex<CodeNameTable>>);

impl CodeNames {
    /// One that refuses names beyond its budget.
    pub fn for_recorder() -> Self {
        let names = Self::default();
        names.lock().has_budget = true;
        names
    }

    pub fn lock(&self) -> MutexGuard<'_, CodeNameTable> {
        lock(&self.0)
    }

    /// See [`CodeNameTable::add`].
    pub fn add(&self, name: CodeName) -> bool {
        self.lock().add(name)
    }

    /// Has outputs look up the addresses in `region` that their samples mention.
    pub fn add_region(&self, owner: CodeOwner, region: Range<u64>) {
        self.lock().owner(owner).regions.add(region);
    }

    pub fn find(&self, pid: i32, address: u64, time: u64) -> Option<Arc<CodeName>> {
        Some(self.lock().find(pid, address, time)?.name.clone())
    }

    /// See [`CodeNameTable::end`].
    pub fn end(&self, owner: CodeOwner, time: u64) {
        self.lock().end(owner, time);
    }
}

/// Numbers the names of a table in the order in which they were added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NameSerial(u64);

#[derive(Debug)]
pub struct TimedName {
    pub name: Arc<CodeName>,
    pub serial: NameSerial,
    /// When it was replaced, or its process ended.
    pub until: u64,
    /// The newest time for which it was added.
    confirmed: u64,
}

#[derive(Debug, Default)]
pub(super) struct OwnedNames {
    /// By the logarithm of the length, which bounds the search for overlaps, and then the start.
    pub(super) index: BTreeSet<(u32, u64, NameSerial)>,
    /// A bit for each logarithm that has occurred.
    lengths: u32,
    pub(super) regions: CodeRegions,
    pub(super) bytes: usize,
    /// When its process was found to be gone.
    pub(super) gone: Option<u64>,
    /// It was added to since the last expiry. A name can come before the record of its process's start.
    pub(super) is_fresh: bool,
    /// The process whose code it started with, and the time of the `fork`.
    pub(super) forked: Option<(i32, u64)>,
}

#[derive(Debug, Default)]
pub struct CodeNameTable {
    pub(super) names: BTreeMap<NameSerial, TimedName>,
    pub(super) owners: FxHashMap<CodeOwner, OwnedNames>,
    /// The names that have an end, by its time.
    pub(super) ended: BTreeSet<(u64, NameSerial)>,
    pub(super) next: NameSerial,
    /// Outputs may not have seen the names from this one on, which came after the last expiry.
    pub(super) recent: NameSerial,
    pub(super) bytes: usize,
    pub(super) has_budget: bool,
    pub(super) has_warned: bool,
    /// Whether a name has found no room since the last shedding.
    pub(super) has_refused: bool,
    pub(super) next_shedding: u64,
    /// The time of the oldest sample that a flight recorder may hold.
    pub held_since: Option<u64>,
    /// Whether an output has met an address without a name since this was cleared.
    pub missed: bool,
}

fn index_key(name: &CodeName, serial: NameSerial) -> (u32, u64, NameSerial) {
    let Range { start, end } = name.addresses;
    ((end - start).ilog2(), start, serial)
}

fn size_of_name(name: &CodeName) -> usize {
    OVERHEAD + name.function.len() + name.file.len() + size_of_val(&*name.lines)
}

impl CodeNameTable {
    /// Takes in a name, or the start of a process or a program, which ends its id's earlier names.
    #[inline]
    pub fn observe(&mut self, record: &Record) {
        match record {
            Record::CodeName(record) => _ = record.decode().map(|name| self.add(name)),
            Record::Comm(comm) if comm.exec => self.restart(comm.pid, comm.origin.time),
            Record::Fork(task) if task.pid != task.ppid && !task.synthesized => {
                self.restart(task.pid, task.origin.time);
            }
            _ => {}
        }
    }

    fn restart(&mut self, pid: i32, time: u64) {
        self.end(CodeOwner::Process(pid), time);
        if let Some(owned) = self.owners.get_mut(&CodeOwner::Process(pid)) {
            owned.forked.take_if(|&mut (_, forked)| forked < time);
        }
    }

    /// Adds `name`, which ends those of its owner that it overlaps. It tells whether it was kept.
    pub fn add(&mut self, name: CodeName) -> bool {
        let len = name.addresses.end.saturating_sub(name.addresses.start);
        if !(1..1 << 32).contains(&len) {
            return false;
        }
        let (mut until, mut replaced, mut same) = (u64::MAX, Vec::new(), None);
        for old in self.overlapping(name.owner, name.addresses.clone()) {
            if old.name.since > name.since {
                until = until.min(old.name.since);
            } else if old.until > name.since && old.name.is_like(&name) {
                same = Some(old.serial);
            } else {
                replaced.push(old.serial);
            }
        }
        if let Some(old) = same.and_then(|serial| self.names.get_mut(&serial)) {
            old.confirmed = old.confirmed.max(name.since);
            return true;
        }
        for serial in replaced {
            self.end_name(serial, name.since);
        }
        let (size, serial) = (size_of_name(&name), self.next);
        if !self.has_room(name.owner, size) {
            return false;
        }
        (self.next, self.bytes) = (NameSerial(serial.0 + 1), self.bytes + size);
        let owned = self.owner(name.owner);
        owned.index.insert(index_key(&name, serial));
        owned.lengths |= 1 << len.ilog2();
        owned.bytes += size;
        let timed = TimedName {
            confirmed: name.since,
            name: name.into(),
            serial,
            until: u64::MAX,
        };
        self.names.insert(serial, timed);
        self.end_name(serial, until);
        true
    }

    pub(super) fn owner(&mut self, owner: CodeOwner) -> &mut OwnedNames {
        let owned = self.owners.entry(owner).or_insert_with(|| {
            self.bytes += OVERHEAD;
            OwnedNames::default()
        });
        (owned.gone, owned.is_fresh) = (None, true);
        owned
    }

    /// Ends at `time` the names that `owner` had before it.
    pub fn end(&mut self, owner: CodeOwner, time: u64) {
        self.end_within(owner, 0..u64::MAX, time);
    }

    pub(super) fn end_within(&mut self, owner: CodeOwner, addresses: Range<u64>, time: u64) {
        let all = self.overlapping(owner, addresses);
        let older = all.filter(|old| old.confirmed < time && old.until > time);
        for serial in Vec::from_iter(older.map(|old| old.serial)) {
            self.end_name(serial, time);
        }
    }

    fn end_name(&mut self, serial: NameSerial, time: u64) {
        let Some(timed) = self.names.get_mut(&serial).filter(|it| time < it.until) else {
            return;
        };
        if time <= timed.name.since {
            return self.remove(serial);
        }
        let before = std::mem::replace(&mut timed.until, time);
        self.ended.remove(&(before, serial));
        self.ended.insert((time, serial));
    }

    pub(super) fn remove(&mut self, serial: NameSerial) {
        if let Some(TimedName { name, until, .. }) = self.names.remove(&serial)
            && let Some(owned) = self.owners.get_mut(&name.owner)
        {
            self.ended.remove(&(until, serial));
            owned.index.remove(&index_key(&name, serial));
            owned.bytes -= size_of_name(&name);
            self.bytes -= size_of_name(&name);
        }
    }

    pub(super) fn overlapping(
        &self,
        owner: CodeOwner,
        of: Range<u64>,
    ) -> impl Iterator<Item = &TimedName> {
        let Range { start, end } = of;
        let candidates = self.owners.get(&owner).into_iter().flat_map(move |owned| {
            let lengths = (0..u32::BITS).filter(|log| owned.lengths & 1 << log != 0);
            lengths.flat_map(move |log| {
                let first = (log, start.saturating_sub(2 << log), NameSerial(0));
                owned.index.range(first..(log, end, NameSerial(0)))
            })
        });
        let names = candidates.filter_map(|(.., serial)| self.names.get(serial));
        names.filter(move |timed| timed.name.addresses.end > start)
    }

    /// The names that the process `pid` has for `addresses` at `time` or later.
    pub fn versions(
        &self,
        pid: i32,
        addresses: Range<u64>,
        time: u64,
    ) -> impl Iterator<Item = &TimedName> {
        let owners = [CodeOwner::Process(pid), CodeOwner::All].into_iter();
        let names = owners.flat_map(move |owner| self.overlapping(owner, addresses.clone()));
        names.filter(move |timed| timed.until > time)
    }

    /// The name that `address` had at `time`, or else the next that it got: a runtime may name its
    /// code long after it first ran.
    pub fn find(&self, pid: i32, address: u64, time: u64) -> Option<&TimedName> {
        let versions = self.versions(pid, address..address.checked_add(1)?, time);
        versions.min_by_key(|timed| timed.name.since)
    }

    pub fn is_empty(&self) -> bool {
        self.owners.is_empty()
    }

    /// That of the next name to be added.
    pub fn next_serial(&self) -> NameSerial {
        self.next
    }

    pub fn added_from(&self, first: NameSerial) -> impl Iterator<Item = &TimedName> {
        self.names.range(first..).map(|(_, timed)| timed)
    }

    #[inline]
    pub fn regions(&self, owner: CodeOwner) -> Option<&CodeRegions> {
        let regions = &self.owners.get(&owner)?.regions;
        (!regions.is_empty()).then_some(regions)
    }
}
