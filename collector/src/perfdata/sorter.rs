//! Puts records in time order, a round at a time.
//!
//! A round is one pass of the recorder over all its rings, and ends in `FINISHED_ROUND`. Every
//! record of round N+2 is newer than all of round N, so at most two rounds are ever held.

/// A round that grows beyond this is ended by force, which bounds memory at twice as much.
const MAX_ROUND_BYTES: usize = 256 << 20;

/// Where a held record is.
#[derive(Clone, Copy)]
struct QueuedRecord {
    time: u64,
    /// The arena in the top bit, and the offset in it.
    place: u32,
    /// A value that the caller stores with the record.
    tag: u32,
}

#[derive(Default)]
pub(super) struct RoundSorter {
    arenas: [Vec<u8>; 2],
    current: usize,
    /// The current arena still holds a round that has been released.
    stale: bool,
    held: Vec<QueuedRecord>,
    /// `held[taken..released]` may be delivered.
    taken: usize,
    released: usize,
    /// The newest time that had been seen when the last round ended.
    horizon: u64,
}

impl RoundSorter {
    /// Holds a copy of `record`. Every released record must have been taken.
    #[inline]
    pub fn push(&mut self, time: u64, tag: u32, record: &[u8]) {
        if self.stale {
            self.reclaim();
        }
        let arena = &mut self.arenas[self.current];
        let place = (self.current << 31 | arena.len()) as u32;
        arena.extend_from_slice(record);
        self.held.push(QueuedRecord { time, place, tag });
        if arena.len() >= MAX_ROUND_BYTES {
            self.end_round();
        }
    }

    fn reclaim(&mut self) {
        debug_assert_eq!(self.taken, self.released);
        self.held.drain(..self.released);
        (self.taken, self.released) = (0, 0);
        self.arenas[self.current].clear();
        self.stale = false;
    }

    /// Releases what no later record can precede. Every released record must have been taken.
    pub fn end_round(&mut self) {
        if self.stale {
            self.reclaim();
        }
        // Each ring gives a sorted run, which this sort merges. It is stable: as in perf, records
        // of the same time keep the order of the file.
        self.held.sort_by_key(|held| held.time);
        self.released = self.held.partition_point(|held| held.time <= self.horizon);
        self.horizon = self.held.last().map_or(self.horizon, |held| held.time);
        self.current ^= 1;
        self.stale = true;
    }

    /// Releases everything, and tells whether that is anything.
    pub fn end(&mut self) -> bool {
        self.end_round();
        self.released = self.held.len();
        self.released > 0
    }

    /// The oldest released record, after its time and tag.
    #[inline]
    pub fn take(&mut self) -> Option<(u64, u32, &[u8])> {
        let held = *self.held[..self.released].get(self.taken)?;
        self.taken += 1;
        let bytes = &self.arenas[held.place as usize >> 31][(held.place & !(1 << 31)) as usize..];
        let len = super::wire::len_of(bytes).unwrap_or(0);
        Some((held.time, held.tag, &bytes[..len]))
    }
}
