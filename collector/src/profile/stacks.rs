//! Sums samples by stack, so that memory does not follow their number.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::branch_memory::ProfileUnit;
use super::broken_stacks::BrokenStacks;
use super::events::{has_stacks, unfinished_field};
use super::frames::{Frame, FrameDetail, FrameId, FrameTable};
use super::keys::{KeyValueId, KeyValues, SortKey};
use super::labels::{LabelReader, TracePrinter};
use super::records::{RecordSink, SampleSelection, admits, feed};
use crate::perfdata::{Branch, CpuMode, Metadata, Mmap, Reader, Record, Sample};
use crate::symbols::{AddressCache, CodeLocation, SymbolOptions, Symbolizer};
use crate::tracefmt::Field;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    pub period: u64,
    pub samples: u64,
}

impl std::ops::AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.period = self.period.saturating_add(other.period);
        self.samples += other.samples;
    }
}

pub fn percent(part: u64, whole: u64) -> f64 {
    match whole {
        0 => 0.0,
        _ => 100.0 * part as f64 / whole as f64,
    }
}

/// What a view needs to know of each sample. The profile pays for nothing else.
#[derive(Clone, Debug, Default)]
pub struct ProfileOptions {
    pub unit: ProfileUnit,
    /// The samples of tasks that it leaves out still count in the totals.
    pub only: SampleSelection,
    /// Samples in no known function do not count.
    pub hide_unresolved: bool,
    /// The keys that tell samples apart beside their code. None is [`SortKey::is_of_code`].
    pub labels: Vec<SortKey>,
    /// Whether the frame of the sample's own address is kept.
    pub leaf: bool,
    /// A leaf in the kernel's image or modules keeps its address and is not looked up.
    pub defer_kernel: bool,
    pub stacks: StacksKept,
    pub max_stack: Option<usize>,
    /// By default only unwound stacks show inlined calls, as in perf.
    pub inline: Option<bool>,
    pub detail: FrameDetail,
    /// A module's code without a symbol is one frame, and calls within that are left out.
    pub merge_unnamed: bool,
    pub symbols: SymbolOptions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StacksKept {
    #[default]
    None,
    /// Those of the events that record call chains or user stacks.
    Recorded,
    /// Also, for other events, the sample's own address as its stack.
    All,
}

/// Samples that differ in nothing that [`ProfileOptions`] asks for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stack<'a> {
    pub event: usize,
    /// Whether its samples are spans that had not ended.
    pub unfinished: bool,
    /// Whether it is of branches that were mispredicted.
    pub mispredicted: bool,
    labels: &'a [u32],
    pub leaf: Option<FrameId>,
    /// Innermost first.
    pub frames: &'a [FrameId],
    pub weight: Weight,
    /// The sum of the squares of its samples' periods, which tells how noisy its weight is.
    pub squared_periods: f64,
}

impl Stack<'_> {
    /// The values of [`ProfileOptions::labels`].
    pub fn labels(&self) -> impl Iterator<Item = KeyValueId> {
        self.labels.iter().copied().map(KeyValueId)
    }

    /// The one at a [`Profile::label_position`].
    #[inline]
    pub fn label(&self, position: usize) -> KeyValueId {
        KeyValueId(self.labels[position])
    }
}

#[derive(Default)]
struct EventStacks {
    /// Filled at the first sample: a wildcard's recording has many events with none.
    labels: Vec<LabelReader>,
    /// Neither its call chains nor its fields are kept, so a [`FlatKey`] decides the stack.
    flat: bool,
    unfinished: Option<Field>,
    total: Weight,
}

/// The bits of the second word of a stack's key.
const UNFINISHED: u32 = 1;
const MISPREDICTED: u32 = 2;

/// A sample's address, event, pid, tid, CPU and mode.
type FlatKey = (u64, usize, i32, i32, Option<u32>, CpuMode);

pub struct Profile {
    options: ProfileOptions,
    pub symbols: Symbolizer,
    pub values: KeyValues,
    frames: FrameTable,
    trace: TracePrinter,
    events: Vec<EventStacks>,
    /// The index in `weights`, by the event, its flags, the labels, the leaf and the frames.
    stacks: FxHashMap<Box<[u32]>, usize>,
    /// Each with its [`Stack::squared_periods`].
    weights: Vec<(Weight, f64)>,
    recent: AddressCache<FlatKey, usize, 4096>,
    /// Whether the thread and the CPU may decide a sample's stack.
    by_thread: bool,
    /// Leaves in the kernel are deferred while another thread reads its symbols.
    awaits_kernel: bool,
    /// Whether any stack that was kept had a second frame.
    pub has_callers: bool,
    pub broken_stacks: BrokenStacks,
    /// Scratch space for one sample.
    key: Vec<u32>,
    locations: Vec<CodeLocation>,
}

impl RecordSink for Profile {
    #[inline]
    fn sample(&mut self, sample: &Sample) -> Result<()> {
        if !self.options.only.is_in_view(sample) {
            return Ok(());
        }
        if self.symbols.advance(sample.time) {
            self.recent.invalidate();
        }
        let period = match self.options.unit {
            ProfileUnit::Samples => sample.period,
            ProfileUnit::MemoryAccesses => sample.latencies().weight.max(1),
            ProfileUnit::Branches => {
                self.add_branches(sample);
                return Ok(());
            }
        };
        if self.options.hide_unresolved && self.symbols.sample(sample).symbol.is_none() {
            return Ok(());
        }
        let weight = Weight { period, samples: 1 };
        let event = self.event(sample);
        event.total += weight;
        let key = event.flat.then(|| self.flat_key(sample));
        if let Some(stack) = key.and_then(|key| self.recent.get(&key)) {
            self.charge(stack, weight);
        } else if let Some(stack) = self.stack_of(sample, None) {
            self.charge(stack, weight);
            if let Some(key) = key {
                self.recent.insert(key, stack);
            }
        }
        Ok(())
    }

    fn side_band(&mut self, record: &Record) -> Result<()> {
        if self.frames.has_deferred()
            && matches!(
                record,
                Record::Mmap(Mmap { kernel: true, .. }) | Record::NextFile(_)
            )
        {
            self.stop_awaiting_kernel();
        }
        self.symbols.observe(record);
        self.recent.invalidate();
        Ok(())
    }
}

impl Profile {
    pub fn new(options: ProfileOptions, metadata: &Metadata) -> Self {
        let SampleSelection { tids, comms, .. } = &options.only;
        Self {
            symbols: Symbolizer::new(options.symbols.clone(), metadata),
            values: KeyValues::default(),
            frames: FrameTable::new(options.detail, options.merge_unnamed),
            trace: TracePrinter::new(&metadata.tracing.printk_formats),
            events: Vec::new(),
            stacks: FxHashMap::default(),
            weights: Vec::new(),
            recent: AddressCache::default(),
            by_thread: !(options.labels.is_empty() && tids.is_empty() && comms.is_empty()),
            awaits_kernel: false,
            has_callers: false,
            broken_stacks: BrokenStacks::default(),
            key: Vec::new(),
            locations: Vec::new(),
            options,
        }
    }

    /// Of the whole recording.
    pub fn read(reader: &mut Reader, options: ProfileOptions) -> Result<Self> {
        let mut profile = Self::new(options, reader.metadata());
        // The kernel takes as long to print its symbols as a million leaves take to sum.
        let wanted = &profile.options;
        profile.awaits_kernel = wanted.stacks == StacksKept::None && !wanted.defer_kernel;
        feed(reader, &mut profile)?;
        profile.stop_awaiting_kernel();
        Ok(profile)
    }

    fn stop_awaiting_kernel(&mut self) {
        if std::mem::take(&mut self.awaits_kernel) {
            self.frames.name_deferred(&mut self.symbols);
        }
    }

    /// The stacks so far, in the order of their first samples.
    pub fn stacks(&self) -> Vec<Stack<'_>> {
        let mut stacks = vec![Stack::default(); self.weights.len()];
        for (key, &index) in &self.stacks {
            let (labels, code) = key[2..].split_at(self.options.labels.len());
            let (leaf, frames) = code.split_at(self.options.leaf.into());
            stacks[index] = Stack {
                event: key[0] as usize,
                unfinished: key[1] & UNFINISHED != 0,
                mispredicted: key[1] & MISPREDICTED != 0,
                labels,
                leaf: leaf.first().copied(),
                frames,
                weight: self.weights[index].0,
                squared_periods: self.weights[index].1,
            };
        }
        stacks
    }

    pub fn stack_count(&self) -> usize {
        self.weights.len()
    }

    /// Drops the stacks. The totals, the frames and the labels' values stay.
    pub fn clear_stacks(&mut self) {
        self.stacks.clear();
        self.weights.clear();
        self.recent.invalidate();
    }

    /// Lets `keep` change each stack's weight, in their order, and drops those that it refuses.
    pub(super) fn retain_stacks(&mut self, mut keep: impl FnMut(&mut Weight) -> bool) {
        let (mut moved, mut next) = (Vec::with_capacity(self.weights.len()), 0..);
        self.weights.retain_mut(|(weight, _)| {
            let is_kept = keep(weight);
            moved.push(is_kept.then(|| next.next()).flatten());
            is_kept
        });
        (self.stacks).retain(|_, index| moved[*index].inspect(|&new| *index = new).is_some());
        self.recent.invalidate();
    }

    /// By event.
    pub(super) fn totals_mut(&mut self) -> impl Iterator<Item = &mut Weight> {
        self.events.iter_mut().map(|event| &mut event.total)
    }

    /// Roughly the bytes that [`Profile::forget_names`] would free.
    pub(super) fn size_of_names(&self) -> usize {
        400 * self.frames.list.len() + 200 * self.values.count() + self.symbols.size_of_modules()
    }

    /// Starts again, but for what it knows of the tasks that run. All ids are given out anew.
    pub(super) fn forget_names(&mut self) {
        self.clear_stacks();
        self.events.clear();
        self.values = KeyValues::default();
        self.frames = FrameTable::new(self.options.detail, self.options.merge_unnamed);
        self.symbols.forget_modules();
    }

    pub fn label_position(&self, key: &SortKey) -> Option<usize> {
        self.options.labels.iter().position(|label| label == key)
    }

    pub fn options(&self) -> &ProfileOptions {
        &self.options
    }

    /// In the order in which they were first seen.
    pub fn frames(&self) -> &[Frame] {
        &self.frames.list
    }

    pub fn total(&self, event: usize) -> Weight {
        (self.events.get(event)).map_or_else(Weight::default, |event| event.total)
    }

    /// Whether no sample has counted.
    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    /// Whether `key` is a label that `event` has no value for.
    pub fn lacks(&self, event: usize, key: &SortKey) -> bool {
        let readers = self.events.get(event).into_iter().flat_map(|it| &it.labels);
        let mut labels = self.options.labels.iter().zip(readers);
        labels.any(|(label, reader)| label == key && matches!(reader, LabelReader::Absent))
    }

    #[inline]
    fn charge(&mut self, stack: usize, sample: Weight) {
        let (weight, squared_periods) = &mut self.weights[stack];
        *weight += sample;
        *squared_periods += (sample.period as f64).powi(2);
    }

    #[inline]
    fn event(&mut self, sample: &Sample) -> &mut EventStacks {
        if self.events.len() <= sample.event {
            (self.events).resize_with(sample.event + 1, EventStacks::default);
        }
        let event = &mut self.events[sample.event];
        if event.total.samples == 0 {
            let keys = self.options.labels.iter();
            event.labels = keys.map(|key| LabelReader::new(key, sample.desc)).collect();
            event.unfinished = unfinished_field(sample.desc);
            event.flat = !(self.options.stacks != StacksKept::None && has_stacks(sample.desc)
                || event.unfinished.is_some()
                || event.labels.iter().any(LabelReader::reads_fields));
        }
        event
    }

    #[inline]
    fn flat_key(&self, sample: &Sample) -> FlatKey {
        let (tid, cpu) = match self.by_thread {
            true => (sample.tid, sample.cpu),
            false => (0, None),
        };
        (sample.ip, sample.event, sample.pid, tid, cpu, sample.mode)
    }

    /// The event's total has the number of samples, and as its period that of their branches.
    fn add_branches(&mut self, sample: &Sample) {
        self.event(sample).total.samples += 1;
        for branch in sample.branches {
            let is_unnamed = |ip| {
                self.symbols
                    .locate_anywhere(sample.pid, ip)
                    .symbol
                    .is_none()
            };
            let mut ends = [branch.source(), branch.target()].into_iter();
            if self.options.hide_unresolved && ends.any(is_unnamed) {
                continue;
            }
            self.events[sample.event].total.period += 1;
            if let Some(stack) = self.stack_of(sample, Some(branch)) {
                self.charge(
                    stack,
                    Weight {
                        period: 1,
                        samples: 1,
                    },
                );
            }
        }
    }

    /// The stack that `sample` or its `branch` belongs to, unless its task is left out.
    fn stack_of(&mut self, sample: &Sample, branch: Option<&Branch>) -> Option<usize> {
        let (only, symbols) = (&self.options.only, &mut self.symbols);
        if !only.takes_ids(sample)
            || !only.comms.is_empty() && !admits(&only.comms, &*symbols.tasks().name(sample.tid))
        {
            return None;
        }
        self.key.clear();
        let event = &mut self.events[sample.event];
        let unfinished = (event.unfinished.as_ref()).and_then(|field| field.integer(sample.raw));
        self.key.push(sample.event as u32);
        self.key.push(match branch.and_then(Branch::mispredicted) {
            Some(true) => MISPREDICTED,
            _ if unfinished.is_some_and(|flag| flag != 0) => UNFINISHED,
            _ => 0,
        });
        for label in &mut event.labels {
            let value = label.read(sample, branch, symbols, &mut self.trace, &mut self.values);
            self.key.push(value.0);
        }
        match branch {
            None => self.push_frames(sample),
            Some(branch) if self.options.leaf => {
                let target = symbols.locate_anywhere(sample.pid, branch.target());
                self.frames.push(&mut self.key, target, false, symbols);
            }
            Some(_) => {}
        }
        self.stacks.get(&self.key[..]).copied().or_else(|| {
            let stack = self.weights.len();
            self.weights.push(Default::default());
            self.stacks.insert(self.key[..].into(), stack);
            Some(stack)
        })
    }

    fn push_frames(&mut self, sample: &Sample) {
        if self.awaits_kernel
            && self.options.leaf
            && sample.mode == CpuMode::Kernel
            && self.symbols.tasks().ksymbols().find(sample.ip).is_none()
            && !self.symbols.load_kernel_in_background()
        {
            self.stop_awaiting_kernel();
        }
        let (options, symbols, key) = (&self.options, &mut self.symbols, &mut self.key);
        if options.leaf {
            let deferred = (options.defer_kernel || self.awaits_kernel)
                && sample.mode == CpuMode::Kernel
                && symbols.tasks().ksymbols().find(sample.ip).is_none();
            match deferred {
                true => key.push(self.frames.deferred(sample.ip)),
                false => (self.frames).push(key, symbols.sample(sample), false, symbols),
            }
        }
        match options.stacks {
            StacksKept::None => return,
            StacksKept::Recorded if !has_stacks(sample.desc) => return,
            _ => symbols.stack(sample, &mut self.locations),
        }
        self.has_callers |= self.locations.len() > 1;
        self.broken_stacks.observe(sample, &self.locations);
        if options.merge_unnamed {
            (self.locations)
                .dedup_by(|a, b| a.module == b.module && a.symbol.or(b.symbol).is_none());
        }
        let inline = options.inline.unwrap_or(!sample.stack.is_empty());
        let depth = options.max_stack.unwrap_or(usize::MAX);
        for &at in self.locations.iter().take(depth) {
            self.frames.push(key, at, inline, symbols);
        }
    }
}
