//! Bounds the memory of a recorder's names: which are refused, and when the others are freed.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::code_names::OVERHEAD;
use super::{CodeNameTable, CodeOwner, NameSerial};

/// The most memory that a recorder gives to the names of one owner, and to all.
pub(super) const OWNER_BUDGET: usize = 32 << 20;
const BUDGET: usize = 128 << 20;
/// How long a sample may take from its hit to its use, in nanoseconds.
pub(super) const GRACE: u64 = 10_000_000_000;
/// The least time between two sheddings, in nanoseconds.
pub(super) const SHEDDING_INTERVAL: u64 = 3 * GRACE;
/// An owner with less keeps its names even when all together are short of room.
const LEAST_SHED: usize = 1 << 20;

impl CodeNameTable {
    pub(super) fn has_room(&mut self, owner: CodeOwner, size: usize) -> bool {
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
        let expired = self.ended.range(..(horizon, NameSerial::default()));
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
}
