//! The maps. The collector maps the arrays into its memory, because a map system call would hide
//! hits from every tracer for as long as it runs. It sizes those of length 1 at load.

use aya_ebpf::btf_maps::{Array, ArrayOfMaps, HashMap, HashOfMaps, RingBuf};
use aya_ebpf::macros::btf_map;
use collector_ebpf::probe::ArgumentLayout;
use collector_ebpf::python::SENT_WAYS;
use collector_ebpf::scope::{ExitedIds, MAX_TARGETS, PID_LIMIT};
use collector_ebpf::segment::{MAX_OBJECT, SEGMENT_SIZE, SegmentAddress};
use collector_ebpf::state::{ControlBlock, CpuState, LoadConstants};
use collector_ebpf::table::RuleTable;
use collector_ebpf::unwind::table::FANOUT;
use collector_ebpf::unwind::{FileKey, UnwindControl};
use zerocopy::FromBytes;

use crate::helpers::opaque;

const MMAPABLE: usize = aya_ebpf::bindings::BPF_F_MMAPABLE as usize;
/// The arrays in one map of maps can differ in length.
const ANY_LENGTH: usize = aya_ebpf::bindings::BPF_F_INNER_MAP as usize;

#[unsafe(no_mangle)]
// SAFETY: any bytes are `LoadConstants`.
pub static SETTINGS: LoadConstants = unsafe { core::mem::zeroed() };

/// One field of [`SETTINGS`], as the loader has set it.
macro_rules! setting {
    ($($field:ident).+) => {
        $crate::maps::volatile(&$crate::maps::SETTINGS.$($field).+)
    };
}
pub(crate) use setting;

/// Reads a value that the collector writes.
#[inline(always)]
pub fn volatile<T: Copy>(value: &T) -> T {
    // SAFETY: a reference is valid and aligned.
    unsafe { core::ptr::read_volatile(value) }
}

#[btf_map]
pub static CONTROL: Array<ControlBlock, 1, MMAPABLE> = Array::new();
#[btf_map]
pub static TABLES: Array<RuleTable, 2, MMAPABLE> = Array::new();
/// Scope flags by the host's pids. A dynamic scope has a second entry, by the pids that we see.
#[btf_map]
pub static TASK_SCOPE: Array<[u8; PID_LIMIT], 1, MMAPABLE> = Array::new();
#[btf_map]
pub static TARGETS: HashMap<u64, u8, MAX_TARGETS> = HashMap::new();
/// Only a collector in a PID namespace keeps these.
#[btf_map]
pub static EXITS: Array<ExitedIds, 1, MMAPABLE> = Array::new();
#[btf_map]
pub static LAYOUTS: Array<ArgumentLayout, 1, MMAPABLE> = Array::new();
/// Its values are `TableBlock`s. Were they declared as structures, Linux 6.1 would take only inner maps with BTF.
#[btf_map]
pub static UNWIND_TABLES: HashOfMaps<
    FileKey,
    Array<[u64; FANOUT], 1, { MMAPABLE | ANY_LENGTH }>,
    1,
> = HashOfMaps::new();
#[btf_map]
pub static UNWIND_CONTROL: Array<UnwindControl, 1, MMAPABLE> = Array::new();
/// The hashes of the code objects that have gone through `PYTHON_CODE`.
#[btf_map]
pub static PYTHON_SENT: Array<[u64; SENT_WAYS], 1, MMAPABLE> = Array::new();
#[btf_map]
pub static PYTHON_CODE: RingBuf<u8, 1> = RingBuf::new();

// What is in these belongs to one CPU, and no other CPU's program touches it.
#[btf_map]
pub static CPUS: Array<CpuState, 1, MMAPABLE> = Array::new();
#[btf_map]
pub static SEGMENTS: ArrayOfMaps<Array<[u8; SEGMENT_SIZE + MAX_OBJECT], 1, MMAPABLE>, 1> =
    ArrayOfMaps::new();
/// The size of the inner map's template is a multiple of every page size.
#[btf_map]
pub static RINGS: ArrayOfMaps<RingBuf<u8, 65536>, 1> = ArrayOfMaps::new();

/// An entry of an array.
#[inline(always)]
#[expect(clippy::mut_from_ref, reason = "the entries are in the kernel's map")]
pub fn entry<T, const N: usize>(
    array: &'static Array<T, N, MMAPABLE>,
    index: u32,
) -> Option<&'static mut T> {
    // SAFETY: a map outlives its programs. What a program changes is its CPU's alone, is one
    // byte for a task that nothing else is changing, or is one word that is written whole.
    array.get_ptr_mut(index).map(|entry| unsafe { &mut *entry })
}

/// What the collector has allocated at `address`.
#[inline(always)]
pub fn allocated<T: FromBytes>(address: SegmentAddress) -> Option<&'static mut T> {
    let segment = SEGMENTS.get_value_ptr_mut(address.segment(), &0)?;
    // The verifier must see that it is aligned.
    let offset = opaque(address.0.into()) as usize & (SEGMENT_SIZE - 8);
    // SAFETY: it is within the segment, any bytes are a `T`, and programs that share it use atomics.
    (size_of::<T>() <= MAX_OBJECT || offset <= SEGMENT_SIZE - size_of::<T>())
        .then(|| unsafe { &mut *segment.byte_add(offset).cast() })
}
