//! The names of generated code, by process, address and time.
//!
//! A recorder has one table. Whoever learns a name adds it, and each output writes those that its
//! samples mention. A reader fills a table of its own from the records.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{CodeName, CodeOwner, Record};
use crate::threads::lock;

/// The most memory that a recorder gives to the names of one owner, and to all.
const OWNER_BUDGET: usize = 32 << 20;
const BUDGET: usize = 128 << 20;
/// What a name or an owner takes beside its text.
const OVERHEAD: usize = 256;
/// How long a sample may take from its hit to its use, in nanoseconds.
const GRACE: u64 = 10_000_000_000;
/// More regions than this are taken as one.
const MOST_REGIONS: usize = 1024;
/// The least time between two sheddings, in nanoseconds.
const SHEDDING_INTERVAL: u64 = 3 * GRACE;
/// An owner with less keeps its names even when all together are short of room.
const LEAST_SHED: usize = 1 << 20;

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

/// Ranges of addresses that do not touch, in order. A child shares its parent's.
#[derive(Clone, Debug, Default)]
pub struct CodeRegions(Arc<Vec<Range<u64>>>);

impl CodeRegions {
    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        let index = self.0.partition_point(|region| region.end <= address);
        (self.0.get(index)).is_some_and(|region| region.start <= address)
    }

    fn add(&mut self, mut new: Range<u64>) {
        let regions = Arc::make_mut(&mut self.0);
        let merged = match regions.len() {
            MOST_REGIONS => 0..MOST_REGIONS,
            _ => {
                regions.partition_point(|old| old.end < new.start)
                    ..regions.partition_point(|old| old.start <= new.end.max(new.start))
            }
        };
        for old in regions.drain(merged.clone()) {
            new = new.start.min(old.start)..new.end.max(old.end);
        }
        regions.insert(merged.start, new);
    }
}

#[derive(Debug, Default)]
struct OwnedNames {
    /// By the logarithm of the length, which bounds the search for overlaps, and then the start.
    index: BTreeSet<(u32, u64, NameSerial)>,
    /// A bit for each logarithm that has occurred.
    lengths: u32,
    regions: CodeRegions,
    bytes: usize,
    /// When its process was found to be gone.
    gone: Option<u64>,
    /// It was added to since the last expiry. A name can come before the record of its process's start.
    is_fresh: bool,
    /// The process whose code it started with, and the time of the `fork`.
    forked: Option<(i32, u64)>,
}

#[derive(Debug, Default)]
pub struct CodeNameTable {
    names: BTreeMap<NameSerial, TimedName>,
    owners: FxHashMap<CodeOwner, OwnedNames>,
    /// The names that have an end, by its time.
    ended: BTreeSet<(u64, NameSerial)>,
    next: NameSerial,
    /// Outputs may not have seen the names from this one on, which came after the last expiry.
    recent: NameSerial,
    bytes: usize,
    has_budget: bool,
    has_warned: bool,
    /// Whether a name has found no room since the last shedding.
    has_refused: bool,
    next_shedding: u64,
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

    fn has_room(&mut self, owner: CodeOwner, size: usize) -> bool {
        let owned = self.owners.get(&owner).map_or(0, |owned| owned.bytes);
        let fits = !self.has_budget || owned + size <= OWNER_BUDGET && self.bytes + size <= BUDGET;
        self.has_refused |= !fits;
        if !fits && !std::mem::replace(&mut self.has_warned, true) {
            log::warn!(
                "some generated code stays unnamed: its names may take {} MiB for a process, and \
                 {} MiB in all",
                OWNER_BUDGET >> 20,
                BUDGET >> 20
            );
        }
        fits
    }

    fn owner(&mut self, owner: CodeOwner) -> &mut OwnedNames {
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

    fn end_within(&mut self, owner: CodeOwner, addresses: Range<u64>, time: u64) {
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

    fn remove(&mut self, serial: NameSerial) {
        if let Some(TimedName { name, until, .. }) = self.names.remove(&serial)
            && let Some(owned) = self.owners.get_mut(&name.owner)
        {
            self.ended.remove(&(until, serial));
            owned.index.remove(&index_key(&name, serial));
            owned.bytes -= size_of_name(&name);
            self.bytes -= size_of_name(&name);
        }
    }

    /// Frees what no sample can need any more, as of `now`. Call it about once a second.
    pub fn expire(&mut self, now: u64, exists: impl Fn(i32) -> bool) {
        let mut gone = Vec::new();
        let mut is_filling = self.bytes > BUDGET / 2;
        // A daemon runs on in the code of a parent that has exited.
        let running = self.owners.values().filter(|owned| owned.gone.is_none());
        let parents = FxHashSet::from_iter(running.filter_map(|owned| Some(owned.forked?.0)));
        let is_over = |pid| !parents.contains(&pid) && !exists(pid);
        for (&owner, owned) in &mut self.owners {
            is_filling |= owned.bytes > OWNER_BUDGET / 2;
            if !std::mem::take(&mut owned.is_fresh)
                && owned.gone.is_none()
                && matches!(owner, CodeOwner::Process(pid) if is_over(pid))
            {
                owned.gone = Some(now);
                gone.push(owner);
            }
        }
        // The keys of an aggregation are named as of a time that is only roughly theirs.
        (gone.into_iter()).for_each(|owner| self.end(owner, now.saturating_add(GRACE)));
        // Running code matters more than the far end of a window.
        let oldest = self.held_since.filter(|_| !is_filling).unwrap_or(now);
        let horizon = oldest.saturating_sub(GRACE);
        let recent = std::mem::replace(&mut self.recent, self.next);
        let expired = self.ended.range(..(horizon, NameSerial(0)));
        for serial in Vec::from_iter(expired.map(|&(_, serial)| serial).filter(|&s| s < recent)) {
            self.remove(serial);
        }
        let before = self.owners.len();
        (self.owners)
            .retain(|_, it| !it.index.is_empty() || it.gone.is_none_or(|gone| gone >= horizon));
        self.bytes -= OVERHEAD * (before - self.owners.len());
    }

    /// Ends at `now` the names within `addresses` of the owners that will soon have no room. If it says
    /// true, the caller must have those that are still in use added again, since they ended or were refused.
    pub fn shed(&mut self, addresses: Range<u64>, now: u64) -> bool {
        let is_crowded = self.bytes > BUDGET / 4 * 3;
        let most = match is_crowded {
            true => LEAST_SHED,
            false => OWNER_BUDGET / 4 * 3,
        };
        let large = self.owners.iter().filter(|(_, owned)| owned.bytes > most);
        let large = Vec::from_iter(large.map(|(&owner, _)| owner));
        if now < self.next_shedding || !is_crowded && large.is_empty() && !self.has_refused {
            return false;
        }
        (self.next_shedding, self.has_refused) = (now + SHEDDING_INTERVAL, false);
        for owner in large {
            self.end_within(owner, addresses.clone(), now);
        }
        true
    }

    fn overlapping(&self, owner: CodeOwner, of: Range<u64>) -> impl Iterator<Item = &TimedName> {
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

    /// Whether `pid` has names, or can inherit some.
    pub fn has_names(&self, pid: i32) -> bool {
        let owned = |pid| self.owners.get(&CodeOwner::Process(pid));
        let has_own = |pid| owned(pid).is_some_and(|owned| !owned.index.is_empty());
        has_own(pid) || self.ancestors(pid).any(|(parent, _)| has_own(parent))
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
        (!regions.0.is_empty()).then_some(regions)
    }

    /// Has `child` start at `time` with the code of `parent`, and tells whether there is any.
    pub fn fork(&mut self, parent: i32, child: i32, time: u64) -> bool {
        let Some(inherited) = self.regions(CodeOwner::Process(parent)).cloned() else {
            return false;
        };
        let owned = self.owner(CodeOwner::Process(child));
        owned.forked = Some((parent, time));
        let own = std::mem::replace(&mut owned.regions, inherited);
        (own.0.iter()).for_each(|region| owned.regions.add(region.clone()));
        true
    }

    /// The parent of `pid`, its parent and so on, each with the time at which it forked the one before.
    fn ancestors(&self, pid: i32) -> impl Iterator<Item = (i32, u64)> {
        let forked = |pid| self.owners.get(&CodeOwner::Process(pid))?.forked;
        // A later start is that of another process with the parent's id.
        std::iter::successors(forked(pid), move |&(parent, time)| {
            forked(parent).filter(|&(_, earlier)| earlier < time)
        })
    }

    /// Gives `pid` the name that `address` had in its parent at the `fork`. Names are copied only as
    /// samples need them, since most children call `exec` at once.
    pub fn inherit(&mut self, pid: i32, address: u64) {
        let Some((_, since)) = self.ancestors(pid).next() else {
            return;
        };
        let inherited = self.ancestors(pid).find_map(|(parent, time)| {
            (self.find(parent, address, time)).filter(|timed| timed.name.since <= time)
        });
        let owner = CodeOwner::Process(pid);
        let is_wanted = |name: &&CodeName| {
            (self.overlapping(owner, name.addresses.clone())).all(|own| own.name.since > since)
        };
        if let Some(name) = inherited.map(|timed| &*timed.name).filter(is_wanted) {
            self.add(CodeName {
                owner,
                since,
                ..name.clone()
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::perfdata::testing::{exec, seeded};

    const OWNER: CodeOwner = CodeOwner::Process(7);

    fn name_at(names: &CodeNames, pid: i32, address: u64, time: u64) -> Option<Vec<u8>> {
        Some(names.find(pid, address, time)?.function.to_vec())
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn an_address_has_the_name_of_its_time_in_whichever_order_names_come(
            ranges in vec((0..64u64, 1..40u64), 1..12),
            reversed in any::<bool>(),
        ) {
            let all = Vec::from_iter((1..).zip(ranges).map(|(n, (start, len))| {
                CodeName::new(OWNER, start..start + len, n * 10, &[n as u8])
            }));
            let (names, mut order) = (CodeNames::default(), all.clone());
            if reversed {
                order.reverse();
            }
            order.into_iter().for_each(|name| assert!(names.add(name)));
            for (address, time) in (0..104).flat_map(|at| (0..13).map(move |t| (at, t * 10))) {
                let is_replaced = |old: &CodeName| all.iter().any(|new| {
                    (old.since + 1..=time).contains(&new.since)
                        && new.addresses.start < old.addresses.end
                        && old.addresses.start < new.addresses.end
                });
                let first = all.iter().find(|it| it.addresses.contains(&address) && !is_replaced(it));
                prop_assert_eq!(name_at(&names, 7, address, time), first.map(|it| it.function.to_vec()));
            }
        }

        #[test]
        fn regions_hold_what_was_added(added in vec((0..64u64, 0..9u64), 0..12)) {
            let mut regions = CodeRegions::default();
            added.iter().for_each(|&(start, len)| regions.add(start..start + len));
            for address in 0..80 {
                let expected = added.iter().any(|&(start, len)| (start..start + len).contains(&address));
                prop_assert_eq!(regions.contains(address), expected);
            }
        }
    }

    #[test]
    fn names_are_their_owners_and_end_with_the_program() {
        let names = CodeNames::default();
        names.add(CodeName::new(OWNER, 0..8, 10, b"own"));
        names.add(CodeName::new(CodeOwner::All, 8..16, 10, b"shared"));
        assert_eq!(name_at(&names, 8, 0, 10), None);
        assert_eq!(name_at(&names, 8, 8, 10).unwrap(), b"shared");
        names.end(OWNER, 20);
        assert_eq!(name_at(&names, 7, 0, 19).unwrap(), b"own");
        assert_eq!(name_at(&names, 7, 0, 20), None);
    }

    #[test]
    fn memory_is_flat_under_churn_and_freed_after_the_process() {
        let (names, second) = (CodeNames::for_recorder(), GRACE / 10);
        for n in 1..1000u64 {
            names.add(CodeName::new(OWNER, 0..8, n * second, &n.to_le_bytes()));
            names.lock().expire(n * second, |_| true);
            assert!(names.lock().names.len() <= 12);
        }
        let table = &mut *names.lock();
        table.held_since = Some(999 * second);
        table.expire(1000 * second, |_| false);
        table.expire(2000 * second, |_| false);
        assert!(table.find(7, 0, 999 * second).is_some());
        table.held_since = None;
        table.expire(2000 * second, |_| false);
        assert!(table.is_empty() && table.ended.is_empty() && table.bytes == 0);
    }

    #[test]
    fn a_name_that_precedes_the_start_of_its_process_is_kept() {
        let mut table = CodeNameTable::default();
        table.add(CodeName::new(OWNER, 0..8, 10, b"early"));
        table.expire(9, |_| false);
        table.expire(9 + GRACE, |_| true);
        assert!(table.find(7, 0, 5 * GRACE).is_some());
    }

    #[test]
    fn descendants_inherit_the_names_of_the_time_of_the_fork_until_they_call_exec() {
        let names = CodeNames::default();
        let inherited = |pid, address, time| {
            names.lock().inherit(pid, address);
            String::from_utf8(name_at(&names, pid, address, time).unwrap_or_default()).unwrap()
        };
        names.add_region(OWNER, 0..64);
        for start in [0, 8, 16, 24] {
            names.add(CodeName::new(OWNER, start..start + 8, 10, b"old"));
        }
        assert!(names.lock().fork(7, 8, 20) && names.lock().fork(8, 9, 40));
        names.add(CodeName::new(OWNER, 0..8, 30, b"new"));
        names.add(CodeName::new(OWNER, 32..40, 30, b"new"));
        names.add(CodeName::new(CodeOwner::Process(8), 8..16, 30, b"own"));
        assert!(names.lock().has_names(9));
        assert_eq!(
            [0, 8, 32].map(|at| inherited(9, at, 50)),
            ["old", "own", ""]
        );
        assert_eq!([25, 50].map(|time| inherited(8, 8, time)), ["old", "own"]);

        (1..9).for_each(|n| names.lock().expire(n * GRACE, |pid| pid == 9));
        assert_eq!(inherited(9, 16, 9 * GRACE), "old");
        names
            .lock()
            .observe(&Record::Comm(exec(9, "sh", 10 * GRACE)));
        assert_eq!([16, 24].map(|at| inherited(9, at, 10 * GRACE)), ["", ""]);
        (11..19).for_each(|n| names.lock().expire(n * GRACE, |_| false));
        assert!(names.lock().is_empty());
    }

    #[test]
    fn a_process_that_compiles_without_end_never_runs_out_of_room_for_names_that_are_shed() {
        let (mut table, long) = (CodeNameTable::default(), [b'x'; CodeName::LONGEST]);
        table.has_budget = true;
        table.add(CodeName::new(OWNER, 0..1, 1, b"kept"));
        for n in 1..20_000 {
            let now = n * GRACE / 500;
            assert!(table.add(CodeName::new(OWNER, n..n + 1, now, &long)));
            if n % 50 == 0 {
                table.expire(now, |_| true);
                table.shed(1..u64::MAX, now);
            }
        }
        assert!(table.find(7, 0, 100 * GRACE).is_some());
    }

    #[test]
    fn names_that_are_refused_before_the_shed_ones_are_freed_are_asked_for_again() {
        let (names, long) = (CodeNames::for_recorder(), [b'x'; CodeName::LONGEST]);
        let table = &mut *names.lock();
        assert!(!(0..10_000).all(|n| table.add(CodeName::new(OWNER, n..n + 1, 1, &long))));
        assert!(table.shed(0..u64::MAX, 2));
        assert!(!table.add(CodeName::new(OWNER, 0..1, 3, &long)));
        (1..3).for_each(|n| table.expire(n * SHEDDING_INTERVAL, |_| true));
        assert!(table.names.is_empty());
        assert!(table.shed(0..u64::MAX, 2 * SHEDDING_INTERVAL));
        assert!(!table.shed(0..u64::MAX, 4 * SHEDDING_INTERVAL));
    }

    #[test]
    fn one_process_cannot_take_the_whole_budget() {
        let (names, long) = (CodeNames::for_recorder(), [b'x'; CodeName::LONGEST]);
        let kept = (0..10_000).filter(|&n| names.add(CodeName::new(OWNER, n..n + 1, 1, &long)));
        assert_eq!(kept.count(), OWNER_BUDGET / (OVERHEAD + long.len()));
        assert!(names.add(CodeName::new(CodeOwner::Process(8), 0..1, 1, &long)));
    }
}
