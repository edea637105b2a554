//! Records as readers see them, and the parsing of all but samples.

use zerocopy::FromBytes;

use super::attr::sample as field;
use super::cursor::ByteCursor;
use super::wire::{self, kind, misc};
use super::{BuildId, CgroupRecord, CodeNameRecord, Metadata, Sample};
use crate::text::until_nul;

/// A record, borrowed from the reader until the next one is asked for.
#[derive(Clone, Copy, Debug)]
pub enum Record<'a> {
    Sample(Sample<'a>),
    Comm(Comm<'a>),
    Mmap(Mmap<'a>),
    Fork(ForkExitRecord),
    Exit(ForkExitRecord),
    Ksymbol(Ksymbol<'a>),
    Cgroup(CgroupRecord<'a>),
    /// It is not sorted, and has its time inside.
    CodeName(CodeNameRecord<'a>),
    Lost(Lost),
    Throttle(Throttle),
    Switch(ContextSwitchRecord),
    /// No record of a file, but news from a reader of several.
    NextFile(NextFile<'a>),
    /// A record from the kernel that no view interprets.
    Other {
        kind: u32,
        origin: SampleIdTrailer,
    },
}

/// The records of a further file begin. Those of earlier files may still follow.
#[derive(Clone, Copy, Debug)]
pub struct NextFile<'a> {
    /// Its clock is that of the times that its records are given with.
    pub metadata: &'a Metadata,
    /// What has been added to those times, wrapping.
    pub shift: u64,
    /// It is of another host or boot, so no task or kernel that has been described is still there.
    pub new_boot: bool,
}

/// What the CPU was running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CpuMode {
    Unknown,
    Kernel,
    User,
    Hypervisor,
    GuestKernel,
    GuestUser,
}

impl CpuMode {
    #[inline]
    pub(super) fn from_misc(bits: u16) -> Self {
        match bits & misc::CPUMODE_MASK {
            misc::KERNEL => Self::Kernel,
            misc::USER => Self::User,
            3 => Self::Hypervisor,
            4 => Self::GuestKernel,
            5 => Self::GuestUser,
            _ => Self::Unknown,
        }
    }
}

/// The `sample_id` that ends a non-sample record. What the event does not sample is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SampleIdTrailer {
    pub pid: i32,
    pub tid: i32,
    /// Readers do not sort a record whose time is 0: it takes effect where it stands.
    pub time: u64,
    pub cpu: u32,
    /// 0 stands for the first event.
    pub id: u64,
}

impl SampleIdTrailer {
    /// For a record that we make up. It is of the first event, on CPU 0.
    pub fn new(pid: i32, tid: i32, time: u64) -> Self {
        Self {
            pid,
            tid,
            time,
            ..Self::default()
        }
    }

    /// The same facts of a sample of ours. All our events start their samples alike.
    #[inline]
    pub fn of_sample(record: &[u8]) -> Option<Self> {
        let ([_header, id, _ip, task, time, cpu], _) = <[u64; 6]>::read_from_prefix(record).ok()?;
        let (cpu, of) = (
            cpu as u32,
            Self::new(task as i32, (task >> 32) as i32, time),
        );
        Some(Self { id, cpu, ..of })
    }
}

/// `PERF_RECORD_COMM`: a task was renamed, or called `exec`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Comm<'a> {
    pub pid: i32,
    pub tid: i32,
    pub name: &'a [u8],
    pub exec: bool,
    pub origin: SampleIdTrailer,
}

/// `PERF_RECORD_MMAP` or `PERF_RECORD_MMAP2`: a process, or the kernel, mapped a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mmap<'a> {
    pub pid: i32,
    pub tid: i32,
    pub start: u64,
    pub len: u64,
    /// The offset in the file. For the kernel, the address of the symbol that ends `path`.
    pub pgoff: u64,
    pub prot: u32,
    pub flags: u32,
    pub kernel: bool,
    pub build_id: Option<BuildId>,
    /// What an MMAP2 record states when it has no build id.
    pub inode: Option<Inode>,
    pub path: &'a [u8],
    pub origin: SampleIdTrailer,
}

impl Mmap<'_> {
    pub fn is_executable(&self) -> bool {
        self.prot & libc::PROT_EXEC as u32 != 0
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Inode {
    pub major: u32,
    pub minor: u32,
    pub number: u64,
    pub generation: u64,
}

/// `PERF_RECORD_KSYMBOL`: the kernel added or freed a BPF program, a trampoline or a kprobe page.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ksymbol<'a> {
    pub start: u64,
    pub len: u32,
    pub kind: u16,
    pub unregister: bool,
    pub name: &'a [u8],
    pub origin: SampleIdTrailer,
}

impl Ksymbol<'_> {
    /// `PERF_RECORD_KSYMBOL_TYPE_BPF`.
    pub const BPF: u16 = 1;
}

/// `PERF_RECORD_FORK` or `PERF_RECORD_EXIT`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ForkExitRecord {
    pub pid: i32,
    pub ppid: i32,
    pub tid: i32,
    pub ptid: i32,
    /// The task was already running, so it does not start with its parent's mappings.
    pub synthesized: bool,
    pub origin: SampleIdTrailer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lost {
    pub count: u64,
    pub kind: LostKind,
    /// The index of the event, if the record names one that is known.
    pub event: Option<usize>,
    pub origin: SampleIdTrailer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LostKind {
    /// `PERF_RECORD_LOST`: a ring was full.
    Records,
    /// `PERF_RECORD_LOST_SAMPLES`: samples were dropped before they reached a ring.
    Samples,
    /// The total that perf adds at the end, which repeats the losses of [`LostKind::Records`].
    Summary,
    /// perf's BPF filter rejected samples, which is no loss.
    Filtered,
}

/// `PERF_RECORD_THROTTLE` or `PERF_RECORD_UNTHROTTLE`: an event exceeded the maximum sample rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Throttle {
    pub throttled: bool,
    pub origin: SampleIdTrailer,
}

/// `PERF_RECORD_SWITCH`: a task left or got a CPU, under `perf record --switch-events`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContextSwitchRecord {
    pub kind: ContextSwitchKind,
    /// The pid and tid of the task on the other side, in `PERF_RECORD_SWITCH_CPU_WIDE`.
    pub other: Option<(i32, i32)>,
    pub origin: SampleIdTrailer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContextSwitchKind {
    In,
    Out,
    Preempted,
}

const TRAILER_FIELDS: u64 =
    field::TID | field::TIME | field::ID | field::STREAM_ID | field::CPU | field::IDENTIFIER;

/// Splits a record into its body and the trailer that `sample_type` gives it.
pub(super) fn split_trailer(record: &[u8], sample_type: u64) -> Option<(&[u8], SampleIdTrailer)> {
    let has = |bit| sample_type & bit != 0;
    let len = 8 * (sample_type & TRAILER_FIELDS).count_ones() as usize;
    let body = record.get(wire::HEADER_LEN..)?;
    let (body, trailer) = body.split_at(body.len().checked_sub(len)?);
    let mut trailer = ByteCursor(trailer);
    let task = trailer.u64_if(has(field::TID))?;
    let time = trailer.u64_if(has(field::TIME))?;
    let id = trailer.u64_if(has(field::ID))?;
    trailer.u64_if(has(field::STREAM_ID))?;
    let origin = SampleIdTrailer {
        pid: task as i32,
        tid: (task >> 32) as i32,
        time,
        cpu: trailer.u64_if(has(field::CPU))? as u32,
        id: trailer.u64().unwrap_or(id),
    };
    Some((body, origin))
}

impl<'a> Record<'a> {
    /// Parses a record of ours that is not a sample, or gives `None` if it is malformed.
    pub fn side_band(record: &'a [u8]) -> Option<Self> {
        Self::parse(record, field::COMMON, |_| None)
    }

    pub(super) fn parse(
        record: &'a [u8],
        sample_type: u64,
        event_of: impl Fn(u64) -> Option<usize>,
    ) -> Option<Self> {
        if let Some(name) = CodeNameRecord::of(record) {
            return Some(Self::CodeName(name));
        }
        let (body, origin) = split_trailer(record, sample_type)?;
        let (kind, bits) = (wire::kind_of(record), wire::misc_of(record));
        let mut body = ByteCursor(body);
        Some(match kind {
            kind::COMM => Self::Comm(Comm {
                pid: body.i32()?,
                tid: body.i32()?,
                name: until_nul(body.0),
                exec: bits & misc::COMM_EXEC != 0,
                origin,
            }),
            kind::MMAP | kind::MMAP2 => Self::Mmap(parse_mmap(body, kind, bits, origin)?),
            kind::FORK => Self::Fork(parse_task(body, bits, origin)?),
            kind::EXIT => Self::Exit(parse_task(body, 0, origin)?),
            kind::KSYMBOL => {
                let (start, len, kind_and_flags) = (body.u64()?, body.u32()?, body.u32()?);
                Self::Ksymbol(Ksymbol {
                    start,
                    len,
                    kind: kind_and_flags as u16,
                    unregister: kind_and_flags >> 16 & 1 != 0,
                    name: until_nul(body.0),
                    origin,
                })
            }
            kind::CGROUP => Self::Cgroup(CgroupRecord::new(body.u64()?, body.0, origin)),
            kind::LOST => Self::Lost(Lost {
                event: event_of(body.u64()?),
                count: body.u64()?,
                kind: LostKind::Records,
                origin,
            }),
            kind::LOST_SAMPLES => Self::Lost(Lost {
                event: event_of(origin.id),
                count: body.u64()?,
                kind: match origin.time {
                    _ if bits & misc::LOST_SAMPLES_FILTERED != 0 => LostKind::Filtered,
                    0 => LostKind::Summary,
                    _ => LostKind::Samples,
                },
                origin,
            }),
            kind::THROTTLE | kind::UNTHROTTLE => Self::Throttle(Throttle {
                throttled: kind == kind::THROTTLE,
                origin,
            }),
            kind::SWITCH | kind::SWITCH_CPU_WIDE => Self::Switch(ContextSwitchRecord {
                kind: match (bits & misc::SWITCH_OUT, bits & misc::SWITCH_OUT_PREEMPT) {
                    (0, _) => ContextSwitchKind::In,
                    (_, 0) => ContextSwitchKind::Out,
                    _ => ContextSwitchKind::Preempted,
                },
                other: match kind {
                    kind::SWITCH => None,
                    _ => Some((body.i32()?, body.i32()?)),
                },
                origin,
            }),
            kind => Self::Other { kind, origin },
        })
    }

    /// Adds `shift` to its time, wrapping, unless it has none.
    pub(super) fn shift_time(&mut self, shift: u64) {
        let time = match self {
            Self::Sample(sample) => &mut sample.time,
            Self::CodeName(_) | Self::NextFile(_) => return,
            Self::Comm(Comm { origin, .. })
            | Self::Mmap(Mmap { origin, .. })
            | Self::Fork(ForkExitRecord { origin, .. })
            | Self::Exit(ForkExitRecord { origin, .. })
            | Self::Ksymbol(Ksymbol { origin, .. })
            | Self::Cgroup(CgroupRecord { origin, .. })
            | Self::Lost(Lost { origin, .. })
            | Self::Throttle(Throttle { origin, .. })
            | Self::Switch(ContextSwitchRecord { origin, .. })
            | Self::Other { origin, .. } => &mut origin.time,
        };
        if *time != 0 {
            *time = time.wrapping_add(shift);
        }
    }

    /// When it happened, or 0.
    pub fn time(&self) -> u64 {
        match self {
            Self::Sample(sample) => sample.time,
            Self::CodeName(_) | Self::NextFile(_) => 0,
            Self::Comm(Comm { origin, .. })
            | Self::Mmap(Mmap { origin, .. })
            | Self::Fork(ForkExitRecord { origin, .. })
            | Self::Exit(ForkExitRecord { origin, .. })
            | Self::Ksymbol(Ksymbol { origin, .. })
            | Self::Cgroup(CgroupRecord { origin, .. })
            | Self::Lost(Lost { origin, .. })
            | Self::Throttle(Throttle { origin, .. })
            | Self::Switch(ContextSwitchRecord { origin, .. })
            | Self::Other { origin, .. } => origin.time,
        }
    }
}

fn parse_task(mut body: ByteCursor, bits: u16, origin: SampleIdTrailer) -> Option<ForkExitRecord> {
    Some(ForkExitRecord {
        pid: body.i32()?,
        ppid: body.i32()?,
        tid: body.i32()?,
        ptid: body.i32()?,
        synthesized: bits & misc::FORK_SYNTHESIZED != 0,
        origin,
    })
}

fn parse_mmap(
    mut body: ByteCursor<'_>,
    kind: u32,
    bits: u16,
    origin: SampleIdTrailer,
) -> Option<Mmap<'_>> {
    let mut mmap = Mmap {
        pid: body.i32()?,
        tid: body.i32()?,
        start: body.u64()?,
        len: body.u64()?,
        pgoff: body.u64()?,
        kernel: CpuMode::from_misc(bits) == CpuMode::Kernel,
        origin,
        ..Mmap::default()
    };
    if kind == kind::MMAP2 {
        // Either the device and inode, or a length, three spare bytes and a build id.
        if bits & misc::MMAP_BUILD_ID == 0 {
            mmap.inode = Some(Inode {
                major: body.u32()?,
                minor: body.u32()?,
                number: body.u64()?,
                generation: body.u64()?,
            });
        } else if let [len @ 1..=u8::MAX, _, _, _, id @ ..] = body.take(24)? {
            mmap.build_id = Some(BuildId::new(id.get(..usize::from(*len))?));
        }
        mmap.prot = body.u32()?;
        mmap.flags = body.u32()?;
    } else if bits & misc::MMAP_DATA == 0 {
        mmap.prot = (libc::PROT_READ | libc::PROT_EXEC) as u32;
    }
    mmap.path = until_nul(body.0);
    Some(mmap)
}
