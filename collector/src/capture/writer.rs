//! Takes batches of records to the output, and accounts for each sample in them.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::BytesMut;
use collector_ebpf::record::SampleHead;
use collector_ebpf::table::EventSlot;
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

use super::build_ids::BuildIdTracker;
use super::cgroup_tracker::CgroupTracker;
use super::jit::{self, JitFollower};
use super::kernel_ids::KernelIds;
use super::kernel_names::{self, KernelNames};
use super::kernel_survey::KernelSurveyor;
use super::ledger::WriterCounts;
use super::mapping_watcher::MappingWatcher;
use super::precise_stacks::DoubledStacks;
use super::python_code;
use super::side_band_copy::SideBandCopy;
use super::tasks::TaskTracker;
use super::watched_output::{OutputBusy, WatchedOutput};
use crate::host::process;
use crate::kernel::bpf::KernelCounts;
use crate::kernel::memory::release_free_heap;
use crate::output::Output;
use crate::perfdata::attr::sample;
use crate::perfdata::{
    Attr, ClockData, CodeNames, EventDesc, Record, SampleIdTrailer, UnalignedWords, encode, wire,
};
use crate::threads::lock;
use crate::unwind_tables::UnwindTables;

/// A hit takes its time before it takes its place in the ring. `FINISHED_ROUND` records are at
/// least this far apart, so that a hit delayed in between is still in the rounds that a reader sorts.
const SHORTEST_ROUND: Duration = Duration::from_millis(10);
/// A `PERF_RECORD_MMAP2` with the longest path, and the `PERF_RECORD_LOST` that may precede it.
const LONGEST_SIDE_BAND: usize = libc::PATH_MAX as usize + 256;
const AGING: Duration = Duration::from_secs(1);
/// How often the heap that a burst of tasks has left free goes back to the kernel.
const TRIMMING: Duration = Duration::from_secs(10);

/// What the recording's thread and the writer tell each other, without waiting for the output.
pub struct WriterMailbox {
    /// Events for the file. They are posted before their first hit can be.
    declared: Mutex<DeclaredEvents>,
    surveyor: Arc<KernelSurveyor>,
    pub delivered: WriterCounts,
    pub(super) side_band: SideBandCopy,
    /// Whoever learns a name of generated code adds it here.
    pub code_names: CodeNames,
    pub(super) jit: JitFollower,
}

#[derive(Default)]
struct DeclaredEvents {
    events: Vec<(EventSlot, EventDesc)>,
    /// When the first of them was posted.
    time: u64,
}

impl WriterMailbox {
    pub fn declare(&self, events: Vec<(EventSlot, EventDesc)>) {
        self.surveyor
            .prepare_for(events.iter().map(|(_, event)| event));
        let mut declared = lock(&self.declared);
        if declared.events.is_empty() {
            declared.time = ClockData::now().time;
        }
        declared.events.extend(events);
    }
}

pub struct RecordWriter {
    pub output: WatchedOutput,
    pub mapping_watcher: Option<MappingWatcher>,
    /// If there is one, every sample ends in its cgroup.
    pub cgroups: Option<CgroupTracker>,
    pub unwind_tables: UnwindTables,
    names: TaskTracker,
    kernel_names: KernelNames,
    binaries: BuildIdTracker,
    mailbox: Arc<WriterMailbox>,
    counts: Arc<KernelCounts>,
    /// The slots of the ids that the kernel gave out. The programs' ids hold their slots.
    kernel_ids: KernelIds,
    doubled_stacks: DoubledStacks,
    /// An id of each event in the file.
    ids: BTreeMap<EventSlot, u64>,
    /// Losses that the file does not show yet, by event and CPU.
    owed: BTreeMap<(EventSlot, u32), u64>,
    /// The kernel's losses that have been owed so far: by CPU, and by event and CPU.
    losses_seen: Vec<u64>,
    lost_seen: FxHashMap<(EventSlot, u32), u64>,
    /// The sum of the lost records that the kernel wrote itself.
    native_losses: u64,
    /// The samples of the batch in hand, as runs of one event.
    runs: Vec<(EventSlot, u64)>,
    /// `COMM`, `MMAP2` and like records that must precede the next samples.
    side_band: BytesMut,
    /// Those before them, whose files have been opened and whose mappings have their build ids.
    stamped: BytesMut,
    /// This round's part of the mailbox's copy of the side band, once that is wanted.
    copied: Option<Vec<u8>>,
    /// Declared events that the output has yet to take. No sample may be written before it has.
    undescribed: Vec<EventDesc>,
    triggers_seen: u64,
    last_round: Instant,
    last_aging: Instant,
    last_trimming: Instant,
}

impl RecordWriter {
    /// `events` are those that `output` was opened with.
    pub fn new(
        mut output: Box<dyn Output>,
        events: &[(EventSlot, EventDesc)],
        names: TaskTracker,
        bpf_names: bool,
        binaries: BuildIdTracker,
        counts: Arc<KernelCounts>,
    ) -> Self {
        let surveyor = Arc::new(KernelSurveyor::new(names.procfs().0.clone(), bpf_names));
        surveyor.prepare_for(events.iter().map(|(_, event)| event));
        let mut side_band = BytesMut::new();
        let code_names = CodeNames::for_recorder();
        output.set_code_names(code_names.clone());
        let jit = JitFollower::new(code_names.clone(), names.procfs().clone());
        let busy = OutputBusy::default();
        let mut writer = Self {
            output: WatchedOutput::new(output, busy.clone()),
            mapping_watcher: None,
            cgroups: None,
            unwind_tables: UnwindTables::default(),
            kernel_names: KernelNames::new(Arc::clone(&surveyor), &mut side_band),
            names,
            binaries,
            mailbox: Arc::new(WriterMailbox {
                declared: Mutex::default(),
                surveyor,
                delivered: WriterCounts::default(),
                side_band: SideBandCopy::new(busy),
                code_names,
                jit,
            }),
            kernel_ids: KernelIds::default(),
            doubled_stacks: DoubledStacks::default(),
            ids: BTreeMap::new(),
            owed: BTreeMap::new(),
            losses_seen: vec![0; counts.cpus() as usize],
            lost_seen: FxHashMap::default(),
            counts,
            native_losses: 0,
            runs: Vec::new(),
            side_band,
            stamped: BytesMut::new(),
            copied: None,
            undescribed: Vec::new(),
            triggers_seen: 0,
            last_round: Instant::now(),
            last_aging: Instant::now(),
            last_trimming: Instant::now(),
        };
        writer.learn_ids(events, 0);
        writer
    }

    pub fn mailbox(&self) -> &Arc<WriterMailbox> {
        &self.mailbox
    }

    /// No sample of `events` is earlier than `time`.
    fn learn_ids(&mut self, events: &[(EventSlot, EventDesc)], time: u64) {
        let mut needs_more = self.unwind_tables.take_started();
        for (slot, event) in events {
            needs_more |= self.binaries.enable_for(event) | self.mailbox.jit.enable_for(event);
            if let Some(&id) = event.ids.first() {
                self.ids.entry(*slot).or_insert(id);
            }
            self.kernel_ids.learn(*slot, &event.ids);
            self.doubled_stacks.learn(*slot, &event.attr);
        }
        if needs_more {
            self.names.repeat(time, &mut self.side_band);
        }
    }

    /// Describes the processes that exist already, and opens their files: they may end, and their
    /// mount namespaces with them, before the first pass writes this.
    pub fn begin(&mut self, targets: &[u32]) {
        self.names.begin(targets, &mut self.side_band);
        self.unwind_tables.take_started();
        self.stamp_side_band();
    }

    /// Waits until those processes have their unwind tables and the names of their generated code.
    pub fn wait_for_code(&self) {
        self.unwind_tables.wait();
        self.mailbox.jit.catch_up(jit::PATIENCE);
    }

    /// Call it when a pass has fixed what it will take from its rings, and has taken nothing yet.
    pub fn begin_pass(&mut self) {
        self.describe_for_keys();
        let triggers = self.counts.triggers();
        if std::mem::replace(&mut self.triggers_seen, triggers) != triggers {
            self.output.call(|output| output.trigger());
        }
    }

    /// `room` is the least that the ring had free before it gave up `batch`.
    pub fn write_side_band(&mut self, batch: &[u8], room: usize) {
        self.take_declarations();
        let overflows = self.names.overflows;
        // The kernel tells of a loss only with its next record, which may never come.
        // The smallest ring holds only two of the longest records.
        if room < LONGEST_SIDE_BAND.min(batch.len() / 8) {
            self.names.overflowed();
        }
        if let Some(mapping_watcher) = &self.mapping_watcher {
            mapping_watcher.observe(batch);
        }
        if let Some(cgroups) = &mut self.cgroups {
            cgroups.observe(batch);
        }
        self.kernel_names.copy_needed(batch, &mut self.side_band);
        self.names.copy_needed(batch, &mut self.side_band);
        if self.names.overflows != overflows {
            let last = wire::records(batch).last().and_then(Record::side_band);
            let time = last.map_or(0, |record| record.time());
            self.kernel_names.overflowed(time, &mut self.side_band);
        }
        self.flush_side_band();
    }

    pub fn write_samples(&mut self, batch: &[u8]) {
        self.take_declarations();
        self.runs.clear();
        let (mut last_tid, mut last_cgroup) = (0, 0);
        for sample in samples(batch) {
            if sample.tid != last_tid {
                last_tid = sample.tid;
                self.names
                    .describe_if_new(sample.pid, sample.tid, &mut self.side_band);
            }
            if let Some(cgroups) = &mut self.cgroups
                && sample.last_word != last_cgroup
            {
                last_cgroup = sample.last_word;
                cgroups.describe(last_cgroup, sample.tid, &mut self.side_band);
            }
            match (self.slot_of(sample.id), self.runs.last_mut()) {
                (Some(slot), Some((last, count))) if slot == *last => *count += 1,
                (Some(slot), _) => self.runs.push((slot, 1)),
                (None, _) => {}
            }
        }
        self.flush_side_band();
        let written = self.write(batch);
        if written == batch.len() {
            for &(slot, count) in &self.runs {
                self.mailbox.delivered.keep(slot, count);
            }
        } else {
            self.count_short_write(batch, written);
        }
    }

    /// As [`RecordWriter::write_samples`], for the spans that are open at the end of the run.
    pub fn write_unfinished(&mut self, batch: &[u8]) {
        for slot in samples(batch).filter_map(|sample| EventSlot::of_sample_id(sample.id)) {
            self.mailbox.delivered.add_unfinished(slot);
        }
        self.write_samples(batch);
    }

    /// As [`RecordWriter::write_samples`], for a batch that may also tell of throttling and of losses.
    pub fn write_native(&mut self, batch: &[u8]) {
        self.take_declarations();
        let trimmed = self.doubled_stacks.trim(batch, |id| self.slot_of(id));
        self.write_samples(&trimmed);
        for record in wire::records(batch) {
            // `PERF_RECORD_THROTTLE` has its id there, and `PERF_RECORD_LOST` its count.
            let word = UnalignedWords::new(record).get(2).unwrap_or(0);
            match (wire::kind_of(record), self.slot_of(word)) {
                (wire::kind::THROTTLE, Some(slot)) => self.mailbox.delivered.throttle(slot),
                (wire::kind::LOST, _) => self.native_losses += word,
                _ => {}
            }
        }
    }

    /// The kernel reports a loss only with its next record. This owes the file the last ones, given
    /// each event's total.
    pub fn owe_native_losses(&mut self, totals: &[(EventSlot, u64)]) {
        for &(slot, total) in totals {
            let reported = total.min(self.native_losses);
            self.native_losses -= reported;
            *self.owed.entry((slot, 0)).or_default() += total - reported;
        }
    }

    fn count_short_write(&mut self, batch: &[u8], written: usize) {
        let (kept, dropped) = batch.split_at(written);
        for slot in samples(kept).filter_map(|sample| self.slot_of(sample.id)) {
            self.mailbox.delivered.keep(slot, 1);
        }
        for sample in samples(dropped) {
            if let Some(slot) = self.slot_of(sample.id) {
                self.mailbox.delivered.drop_samples(slot, 1);
                *self.owed.entry((slot, sample.cpu)).or_default() += 1;
            }
        }
    }

    fn slot_of(&self, id: u64) -> Option<EventSlot> {
        EventSlot::of_sample_id(id).or_else(|| self.kernel_ids.slot_of(id))
    }

    fn take_declarations(&mut self) {
        let declared = std::mem::take(&mut *lock(&self.mailbox.declared));
        self.kernel_names.poll(&mut self.side_band);
        if let Some(ring) = self.unwind_tables.python_code() {
            python_code::take(ring, &self.mailbox.code_names);
        }
        self.learn_ids(&declared.events, declared.time);
        self.undescribed
            .extend(declared.events.into_iter().map(|(_, event)| event));
        let add = |output: &mut dyn Output| output.add_events(&self.undescribed);
        if !self.undescribed.is_empty() && self.output.call(add).is_ok() {
            self.undescribed.clear();
        }
    }

    fn stamp_side_band(&mut self) {
        self.unwind_tables.observe(&self.side_band);
        let stamped = self.binaries.stamp(self.side_band.split());
        self.mailbox.jit.observe(&stamped);
        self.stamped.unsplit(stamped);
    }

    fn flush_side_band(&mut self) {
        if self.side_band.is_empty() && self.stamped.is_empty() {
            return;
        }
        self.stamp_side_band();
        let side_band = std::mem::take(&mut self.stamped);
        if let Some(copied) = &mut self.copied {
            copied.extend_from_slice(&side_band);
        }
        if let Some(build_ids) = self.binaries.take_header() {
            self.output.call(|output| output.set_build_ids(build_ids));
        }
        if self.write(&side_band) < side_band.len() {
            self.names.forget();
            self.cgroups.iter_mut().for_each(CgroupTracker::forget);
        }
    }

    /// Returns how many bytes of whole records the output took.
    fn write(&mut self, records: &[u8]) -> usize {
        if !self.undescribed.is_empty() {
            return 0;
        }
        self.output
            .call(|output| output.write(records))
            .map_or_else(|short| short.written, |()| records.len())
    }

    /// Call it after each pass over some rings. `round` says that every ring has had a whole pass
    /// that began after the last round ended.
    pub fn end_pass(&mut self, round: bool) {
        self.take_declarations();
        self.recover_names(false);
        self.describe_for_keys();
        if let Some(cgroups) = &mut self.cgroups {
            cgroups.end_pass(&mut self.side_band);
        }
        self.flush_side_band();
        if round {
            self.mailbox
                .side_band
                .end_round(self.copied.as_mut(), false);
        }
        self.write_losses();
        if round {
            let retired = self.kernel_ids.end_round();
            self.output.call(|output| output.retire_ids(&retired));
        }
        let now = Instant::now();
        if round && now - self.last_round >= SHORTEST_ROUND {
            self.last_round = now;
            self.output.call(|output| output.end_round());
        }
        if now - self.last_aging >= AGING {
            self.last_aging = now;
            self.names.age();
            let exists = |pid| process::exists(pid as u32);
            (self.mailbox.code_names.lock()).expire(ClockData::now().time, exists);
            if let Some(maps) = self.unwind_tables.maps() {
                python_code::make_room(maps, &self.mailbox.code_names);
            }
        }
        if now - self.last_trimming >= TRIMMING {
            self.last_trimming = now;
            release_free_heap();
        }
        self.mailbox.jit.hurry_if_missed();
        self.output.call(|output| output.tick());
    }

    /// Adds what the stacks in aggregation keys need, as it would for samples that had them.
    fn describe_for_keys(&mut self) {
        let Some(pids) = self.mailbox.side_band.take_wanted() else {
            return;
        };
        if self.copied.is_none() {
            let mut kernel = BytesMut::new();
            kernel_names::write_outline(&self.names.procfs().0, &mut kernel);
            self.copied = Some(kernel.into());
            let mut attr = Attr::new(0, 0);
            attr.sample_type = sample::CALLCHAIN;
            let stacks = EventDesc::new("stacks", attr, Vec::new());
            self.binaries.enable_for(&stacks);
            self.mailbox.jit.enable_for(&stacks);
            self.names
                .repeat(ClockData::now().time, &mut self.side_band);
        }
        for pid in pids {
            self.names.describe_if_new(pid, pid, &mut self.side_band);
        }
    }

    fn recover_names(&mut self, last: bool) {
        if self.names.end_pass(last, &mut self.side_band)
            && let Some(mapping_watcher) = &self.mapping_watcher
        {
            mapping_watcher.overflowed();
        }
    }

    /// Writes a lost record for each event and CPU that has lost hits since the last one.
    fn write_losses(&mut self) {
        for (cpu, seen) in (0..).zip(&mut self.losses_seen) {
            let losses = self.counts.losses(cpu);
            if std::mem::replace(seen, losses) == losses {
                continue;
            }
            for &slot in self.ids.keys() {
                let lost = self.counts.lost(cpu, slot);
                if lost > 0 {
                    let before = self.lost_seen.insert((slot, cpu), lost).unwrap_or(0);
                    *self.owed.entry((slot, cpu)).or_default() += lost - before;
                }
            }
        }
        let time = ClockData::now().time;
        let mut record = BytesMut::new();
        while let Some(((slot, cpu), count)) = self.owed.pop_first() {
            let Some(&id) = self.ids.get(&slot).filter(|_| count > 0) else {
                continue;
            };
            record.clear();
            let trailer = SampleIdTrailer {
                pid: -1,
                tid: -1,
                time,
                cpu,
                id,
            };
            encode::lost(&mut record, count, trailer);
            if self.write(&record) == 0 {
                self.owed.insert((slot, cpu), count);
                return;
            }
        }
    }

    /// Completes the output, and gives its path if it is a file.
    pub fn finish(&mut self) -> Result<Option<PathBuf>> {
        self.recover_names(true);
        self.end_pass(false);
        self.mailbox.jit.finish();
        self.mailbox.side_band.end_round(self.copied.as_mut(), true);
        if self.names.lost > 0 {
            log::warn!(
                "{} records of names and mappings were lost, so short-lived tasks may be unnamed",
                self.names.lost
            );
        }
        let mut owed = BTreeMap::new();
        for (&(slot, _), &count) in self.owed.iter().filter(|&(_, &count)| count > 0) {
            let id = self.ids.get(&slot).copied().unwrap_or(0);
            *owed.entry(id).or_default() += count;
        }
        let finished = self.output.call(|output| {
            output.end_with_losses(owed.into_iter().collect());
            output.finish()
        });
        self.binaries.finish();
        finished
    }
}

/// What the account needs of a sample. All our events start their samples alike.
struct SampleOwner {
    id: u64,
    pid: u32,
    tid: u32,
    cpu: u32,
    last_word: u64,
}

fn samples(batch: &[u8]) -> impl Iterator<Item = SampleOwner> {
    wire::records(batch)
        .filter(|record| wire::kind_of(record) == wire::kind::SAMPLE)
        .filter_map(|record| {
            let word = |offset: usize| Some(u64::read_from_prefix(record.get(offset..)?).ok()?.0);
            let task = word(offset_of!(SampleHead, pid))?;
            Some(SampleOwner {
                id: word(offset_of!(SampleHead, id))?,
                pid: task as u32,
                tid: (task >> 32) as u32,
                cpu: word(offset_of!(SampleHead, cpu))? as u32,
                last_word: u64::from_ne_bytes(*record.last_chunk()?),
            })
        })
}
