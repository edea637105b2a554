//! PERF_RECORD_SAMPLE, whose fields depend on the event's `sample_type`.

use super::attr::{branch, read, sample as field};
use super::cursor::ByteCursor;
use super::{AttrFlag, Branch, CpuMode, DataSource, EventDesc, Latencies, cgroup_of_sample, wire};

/// `PERF_CONTEXT_MAX`: call chain entries from here up are context markers, not addresses.
const CONTEXT_MARKERS: u64 = -4095i64 as u64;
/// `PERF_CONTEXT_USER_DEFERRED`: the user stack comes later. A cookie follows, not an address.
const USER_DEFERRED: u64 = -640i64 as u64;

/// The fields that follow a tracepoint's record, as far as they are read.
const AFTER_RAW: u64 =
    field::BRANCH_STACK | field::REGS_USER | field::STACK_USER | WEIGHTS | field::DATA_SRC;
/// The kernel allows an event only one of them.
const WEIGHTS: u64 = field::WEIGHT | field::WEIGHT_STRUCT;

/// An array of u64 that may be unaligned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct UnalignedWords<'a>(&'a [[u8; 8]]);

impl<'a> UnalignedWords<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes.as_chunks().0)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<u64> {
        self.0.get(index).copied().map(u64::from_le_bytes)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator + use<'a> {
        self.0.iter().copied().map(u64::from_le_bytes)
    }
}

/// One hit of an event. What the event does not sample is 0 or empty, unless stated.
#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    /// The index of `desc` among the reader's events.
    pub event: usize,
    pub desc: &'a EventDesc,
    pub mode: CpuMode,
    pub ip: u64,
    /// -1 if not sampled, as is `tid`.
    pub pid: i32,
    pub tid: i32,
    pub time: u64,
    pub addr: u64,
    pub id: u64,
    pub cpu: Option<u32>,
    /// The events that this sample stands for. For a counter read with its group, the change
    /// since the last reading.
    pub period: u64,
    /// Leaf first, with the kernel's context markers. [`Sample::frames`] interprets them.
    pub callchain: UnalignedWords<'a>,
    /// A tracepoint's record, with its padding.
    pub raw: &'a [u8],
    /// The user registers in `sample_regs_user`. Empty for a kernel thread.
    pub regs: UnalignedWords<'a>,
    /// The registers are those of a 32-bit task.
    pub regs_32_bit: bool,
    /// The user stack from its pointer up, as far as the kernel could copy it.
    pub stack: &'a [u8],
    /// The newest first.
    pub branches: &'a [Branch],
    /// The branches are the calls that have not returned: an LBR call stack.
    pub branches_are_calls: bool,
    pub data_source: DataSource,
    weight: u64,
    weight_is_struct: bool,
    /// The id of its task's cgroup.
    pub cgroup: u64,
    counters: UnalignedWords<'a>,
}

impl<'a> Sample<'a> {
    /// Of the fields after the data source, only the cgroup is read: no view uses the others.
    #[inline(always)]
    pub(crate) fn parse(record: &'a [u8], event: usize, desc: &'a EventDesc) -> Option<Self> {
        let attr = &desc.attr;
        let has = |bit| attr.sample_type & bit != 0;
        let mut body = ByteCursor(record.get(wire::HEADER_LEN..)?);
        let identifier = body.u64_if(has(field::IDENTIFIER))?;
        let ip = body.u64_if(has(field::IP))?;
        let task = if has(field::TID) { body.u64()? } else { !0 };
        let time = body.u64_if(has(field::TIME))?;
        let addr = body.u64_if(has(field::ADDR))?;
        let id = body.u64_if(has(field::ID))?;
        body.u64_if(has(field::STREAM_ID))?;
        let cpu = body.u64_if(has(field::CPU))?;
        let mut sample = Self {
            event,
            desc,
            mode: CpuMode::from_misc(wire::misc_of(record)),
            ip,
            pid: task as i32,
            tid: (task >> 32) as i32,
            time,
            addr,
            id: if has(field::ID) { id } else { identifier },
            cpu: has(field::CPU).then_some(cpu as u32),
            period: match has(field::PERIOD) {
                true => body.u64()?,
                false => attr.sample_period,
            },
            callchain: UnalignedWords::default(),
            raw: &[],
            regs: UnalignedWords::default(),
            regs_32_bit: false,
            stack: &[],
            branches: &[],
            branches_are_calls: false,
            data_source: DataSource::default(),
            weight: 0,
            weight_is_struct: false,
            cgroup: cgroup_of_sample(record, attr.sample_type),
            counters: UnalignedWords::default(),
        };
        if has(field::READ) {
            sample.counters = take_counters(&mut body, attr.read_format)?;
        }
        if has(field::CALLCHAIN) {
            let depth = body.u64()?;
            sample.callchain = UnalignedWords::new(body.words(depth)?);
        }
        if has(field::RAW) {
            sample.raw = body.sized32()?;
        }
        if has(AFTER_RAW) {
            sample.parse_after_raw(body)?;
        }
        Some(sample)
    }

    #[inline(always)]
    fn parse_after_raw(&mut self, mut body: ByteCursor<'a>) -> Option<()> {
        let attr = &self.desc.attr;
        if attr.sample_type & field::BRANCH_STACK != 0 {
            self.branches = Branch::take_stack(&mut body, attr.branch_sample_type)?;
            self.branches_are_calls = attr.branch_sample_type & branch::CALL_STACK != 0;
        }
        let abi = body.u64_if(attr.sample_type & field::REGS_USER != 0)?;
        if abi != 0 {
            self.regs = UnalignedWords::new(body.words(attr.sample_regs_user.count_ones().into())?);
            self.regs_32_bit = abi == 1;
        }
        if attr.sample_type & field::STACK_USER != 0 {
            let stack = body.sized64()?;
            let filled = body.u64_if(!stack.is_empty())?;
            self.stack = ByteCursor(stack).take(filled)?;
        }
        self.weight = body.u64_if(attr.sample_type & WEIGHTS != 0)?;
        self.weight_is_struct = attr.sample_type & field::WEIGHT == 0;
        self.data_source.0 = body.u64_if(attr.sample_type & field::DATA_SRC != 0)?;
        Some(())
    }

    pub fn latencies(&self) -> Latencies {
        Latencies::new(self.weight, self.weight_is_struct)
    }

    /// The call chain's addresses, leaf first, each with the mode that it ran in.
    pub fn frames(&self) -> impl Iterator<Item = (CpuMode, u64)> + use<'a> {
        let mut mode = self.mode;
        let entries = self
            .callchain
            .iter()
            .take_while(|&entry| entry != USER_DEFERRED);
        entries.filter_map(move |entry| {
            if entry < CONTEXT_MARKERS {
                return Some((mode, entry));
            }
            mode = match entry as i64 {
                -32 => CpuMode::Hypervisor,
                -128 => CpuMode::Kernel,
                -512 => CpuMode::User,
                -2176 => CpuMode::GuestKernel,
                -2560 => CpuMode::GuestUser,
                _ => CpuMode::Unknown,
            };
            None
        })
    }

    /// The user register that the kernel's `perf_regs.h` gives `number`, if it was sampled.
    pub fn user_reg(&self, number: u32) -> Option<u64> {
        let mask = self.desc.attr.sample_regs_user;
        let bit = 1u64.checked_shl(number).filter(|bit| mask & bit != 0)?;
        self.regs.get((mask & (bit - 1)).count_ones() as usize)
    }

    /// The id and the running total of each counter that was read with this sample.
    pub(super) fn counters(&self) -> impl Iterator<Item = (u64, u64)> + use<'a> {
        let format = self.desc.attr.read_format;
        let (stride, id_at) = match format & read::GROUP {
            0 => (self.counters.len().max(1), 1 + times(format)),
            _ => (1 + extras(format), 1),
        };
        self.counters.0.chunks(stride).filter_map(move |counter| {
            let counter = UnalignedWords(counter);
            counter.get(id_at).zip(counter.get(0))
        })
    }

    /// The thread whose own totals [`Sample::counters`] gives, or -1 if threads share them.
    pub(super) fn counter_owner(&self) -> i32 {
        match self.desc.attr.has(AttrFlag::Inherit) {
            true => self.tid,
            false => -1,
        }
    }
}

fn times(format: u64) -> usize {
    (format & (read::TOTAL_TIME_ENABLED | read::TOTAL_TIME_RUNNING)).count_ones() as usize
}

fn extras(format: u64) -> usize {
    (format & (read::ID | read::LOST)).count_ones() as usize
}

fn take_counters<'a>(body: &mut ByteCursor<'a>, format: u64) -> Option<UnalignedWords<'a>> {
    let (times, each) = (times(format) as u64, 1 + extras(format) as u64);
    if format & read::GROUP == 0 {
        return body.words(times + each).map(UnalignedWords::new);
    }
    let members = body.u64()?;
    body.words(times)?;
    body.words(members.checked_mul(each)?)
        .map(UnalignedWords::new)
}

/// The time of a sample, or 0, without parsing the rest.
#[inline]
pub(super) fn time_of(record: &[u8], sample_type: u64) -> u64 {
    if sample_type & field::TIME == 0 {
        return 0;
    }
    let before = (sample_type & (field::IDENTIFIER | field::IP | field::TID)).count_ones();
    UnalignedWords::new(record)
        .get(1 + before as usize)
        .unwrap_or(0)
}
