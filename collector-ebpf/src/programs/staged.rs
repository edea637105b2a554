//! A hit's record while it is built in a scratch buffer. `collector_ebpf::record` gives its layout.

use core::mem::offset_of;

use aya_ebpf::helpers::generated as helper;
use collector_ebpf::decide::RecordFields;
use collector_ebpf::record::{
    CAPTURED_STACKS, CONTEXT_KERNEL, CONTEXT_USER, MAX_FRAMES, MAX_STRING, RAW, RAW_LIMIT,
    RAW_SIZE, SPAN,
};
use collector_ebpf::state::ScratchBuffer;
use collector_ebpf::table::RecordTemplate;

use crate::helpers::{ARM64_LINK, Context, X86_BP, opaque, read_kernel, read_user, repeat};
use crate::maps::setting;
use crate::task::BtfPointer;
use crate::unwind::unwind_user_stack;

/// A power of two above the size of a call chain.
pub const CALLCHAIN_LIMIT: usize = 4096;
const MAX_OWN_FRAMES: usize = 2;

/// Whose memory an address is in.
#[derive(Clone, Copy, PartialEq)]
pub enum AddressSpace {
    Kernel,
    User,
}

/// Keeps `value` below the power of two `limit`, in a way that the verifier can see.
#[inline(always)]
pub fn below(value: usize, limit: usize) -> usize {
    opaque(value as u64) as usize & (limit - 1)
}

#[derive(Clone, Copy)]
pub struct StagedRecord(*mut u8);

impl RecordFields for StagedRecord {
    #[inline(always)]
    fn word(&self, offset: u32) -> u64 {
        self.get(below(offset as usize, SPAN))
    }
}

/// What the frame pointers lack at a function's exit. A field that is 0 changes nothing.
#[derive(Clone, Copy, Default)]
pub struct TopFrames {
    /// Replaces the first user frame.
    pub first: u64,
    /// Goes in after `first`.
    pub caller: u64,
}

/// Deeper than this, a stack has no room to show whether it has one frame too many.
const MAX_RECURSION: usize = MAX_FRAMES - 2;

/// How many of the current task's innermost frame records return to `caller`, on x86-64.
///
/// It is a global function, which the verifier checks once, however many paths lead to it.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn recursion_depth(caller: u64) -> u32 {
    let registers = BtfPointer::current().user_registers().address() as u64;
    let (mut record, mut depth): (u64, u32) = (read_kernel(registers + X86_BP as u64), 0);
    repeat(MAX_RECURSION as u32, |index| {
        if read_user(record + 8) != Some(caller) {
            return true;
        }
        (record, depth) = (read_user(record).unwrap_or(0), index + 1);
        false
    });
    depth
}

impl StagedRecord {
    #[inline(always)]
    pub fn of(buffer: &mut ScratchBuffer) -> Self {
        Self(buffer.staged.as_mut_ptr().cast())
    }

    /// A reservation in a ring.
    #[inline(always)]
    pub fn reserved(record: *mut core::ffi::c_void) -> Self {
        Self(record.cast())
    }

    /// The part from `offset` on.
    #[inline(always)]
    pub fn from(self, offset: usize) -> Self {
        Self(self.at(offset))
    }

    #[inline(always)]
    pub fn at<T>(self, offset: usize) -> *mut T {
        self.0.wrapping_add(offset).cast()
    }

    #[inline(always)]
    pub fn get<T: Copy>(self, offset: usize) -> T {
        // SAFETY: the verifier checks the bounds. Both architectures allow any alignment, and
        // `read_unaligned` would compile to a load for each byte.
        unsafe { self.at::<T>(offset).read_volatile() }
    }

    #[inline(always)]
    pub fn set<T: Copy>(self, offset: usize, value: T) {
        // SAFETY: as in `get`.
        unsafe { self.at::<T>(offset).write_volatile(value) }
    }

    /// Keeps the raw record's length so far in its size field. The verifier does not track map memory,
    /// so it need not check what follows once for each length that it could tell apart.
    #[inline(always)]
    pub fn set_length(self, length: usize) {
        self.set(RAW_SIZE, length as u32);
    }

    #[inline(always)]
    pub fn length(self) -> usize {
        self.get::<u32>(RAW_SIZE) as usize
    }

    /// Loads the raw record's own fields straight from the context, as far as `LENGTH`.
    #[inline(always)]
    pub fn load_raw<const LENGTH: usize>(self, context: Context) {
        macro_rules! words {
            ($($offset:literal)*) => {$(
                if $offset < LENGTH {
                    self.set(RAW + $offset, context.word::<$offset>());
                }
            )*};
        }
        words!(8 16 24 32 40 48 56);
    }

    /// Copies `length` bytes of the kernel's record at `source` to the raw record, from `start`.
    #[inline(always)]
    pub fn copy_raw(self, source: u64, start: usize, length: usize) {
        // The kernel's records are at most 8 KiB.
        let start = below(start, RAW_LIMIT / 2);
        let (length, source) = (below(length, RAW_LIMIT), source + start as u64);
        // SAFETY: the verifier checks the destination, and the helper the source.
        unsafe { helper::bpf_probe_read_kernel(self.at(RAW + start), length as u32, source as _) };
    }

    /// Puts the string at `address` at `end` of the raw record, in at most `room` bytes. Returns
    /// its length with the NUL. A string that cannot be read is empty.
    #[inline(always)]
    pub fn put_string(self, end: usize, address: u64, room: usize, space: AddressSpace) -> usize {
        let start = RAW + below(end, RAW_LIMIT);
        let room = below(room.wrapping_sub(1), MAX_STRING) as u32 + 1;
        // SAFETY: the verifier checks the destination, and the helpers the source.
        let length = unsafe {
            match space {
                AddressSpace::User => {
                    helper::bpf_probe_read_user_str(self.at(start), room, address as _)
                }
                AddressSpace::Kernel => {
                    helper::bpf_probe_read_kernel_str(self.at(start), room, address as _)
                }
            }
        };
        if length > 0 {
            return length as usize;
        }
        self.set(start, 0u8);
        1
    }

    /// Puts `length` bytes of the task's memory at `end`. Returns how many it put: all or none.
    #[inline(always)]
    pub fn put_bytes(self, end: usize, address: u64, length: usize) -> usize {
        let (start, length) = (RAW + below(end, RAW_LIMIT), below(length, MAX_STRING));
        // SAFETY: the verifier checks the destination, and the helper the source.
        let failed =
            unsafe { helper::bpf_probe_read_user(self.at(start), length as u32, address as _) };
        if failed == 0 { length } else { 0 }
    }

    /// Sets the `__data_loc` at `offset` of the raw record.
    #[inline(always)]
    pub fn locate(self, offset: usize, start: usize, length: usize) {
        self.set(RAW + offset, (length << 16 | start) as u32);
    }

    /// Copies the string at `source` of a map to the start of this, in at most `room` bytes.
    #[inline(always)]
    pub fn copy_string(self, source: *const u8, room: usize) {
        // SAFETY: the verifier checks the destination, and the helper the source.
        unsafe { helper::bpf_probe_read_kernel_str(self.at(0), room as u32, source.cast()) };
    }

    /// Captures a `PERF_SAMPLE_CALLCHAIN` with the stacks that `flags` name, and returns its offset
    /// and size. A raw tracepoint's kernel stack starts in our program and `bpf_trace_runN`, whose
    /// frames are left out: `raw_frames` counts the program's, and is 0 for any other program.
    #[inline(always)]
    pub fn put_callchain(
        self,
        context: Context,
        flags: u16,
        raw_frames: usize,
        top: TopFrames,
    ) -> (usize, usize) {
        let (mut start, mut end) = (CAPTURED_STACKS, CAPTURED_STACKS + 8);
        if flags & RecordTemplate::KERNEL_STACK != 0 {
            let size = self.capture(context, end + 8, MAX_FRAMES, 0);
            if size > 0 {
                if raw_frames != 0 {
                    start += below(size.min(self.own_frames(end + 8) + raw_frames * 8), 64);
                }
                self.set(start + 8, CONTEXT_KERNEL);
                end += 8 + size;
            }
        }
        if flags & RecordTemplate::USER_STACK != 0 {
            let marker = below(end, CALLCHAIN_LIMIT);
            let mut size = 0;
            if setting!(unwinds) != 0 && flags & RecordTemplate::UNWINDS != 0 {
                size = self.unwind(marker + 8, top);
            }
            if size == 0 {
                size = self.follow_frame_pointers(context, marker + 8, top);
            }
            if size > 0 {
                self.set(marker, CONTEXT_USER);
                end += 8 + size;
            }
        }
        let (start, size) = (
            below(start, CALLCHAIN_LIMIT),
            below(end - start, CALLCHAIN_LIMIT),
        );
        self.set(start, size as u64 / 8 - 1);
        (start, size)
    }

    /// Puts the user stack at `offset` by the unwind tables, and returns how many bytes it takes.
    #[inline(always)]
    fn unwind(self, offset: usize, top: TopFrames) -> usize {
        const OWN_ADDRESS: usize = offset_of!(ScratchBuffer, unwind.own_address)
            .wrapping_sub(offset_of!(ScratchBuffer, staged));
        let size = unwind_user_stack(self.get(OWN_ADDRESS), offset as u32, top.first, top.caller);
        below(size as usize, CALLCHAIN_LIMIT)
    }

    /// The same, by the kernel's own walk.
    #[inline(always)]
    fn follow_frame_pointers(self, context: Context, offset: usize, top: TopFrames) -> usize {
        const USER: u64 = aya_ebpf::bindings::BPF_F_USER_STACK as u64;
        let mut gap = if top.caller == 0 { 0 } else { 8 };
        let mut size = self.capture(context, offset + gap, MAX_FRAMES - gap / 8, USER);
        if size == 0 {
            return 0;
        }
        // From Linux 6.12, x86-64's walk has the caller of a probe on some first instructions.
        if gap != 0 && setting!(arm64) == 0 && self.get::<u64>(offset + 16) == top.caller {
            // The helper has filled the rest with zeroes.
            let after = below(recursion_depth(top.caller) as usize * 8, 1024);
            if after < MAX_RECURSION * 8 && self.get::<u64>(offset + 16 + after) == top.caller {
                (gap, size) = (0, self.capture(context, offset, MAX_FRAMES, USER));
            }
        }
        if top.first != 0 {
            self.set(offset, top.first);
        }
        if top.caller != 0 {
            self.set(offset + 8, top.caller);
        }
        gap + size
    }

    /// Puts a `PERF_SAMPLE_REGS_USER` with arm64's link register at `offset`, and returns its size.
    #[inline(always)]
    pub fn put_link_register(self, offset: usize) -> usize {
        const PERF_SAMPLE_REGS_ABI_64: u64 = 2;
        let registers = BtfPointer::current().user_registers().address() as u64;
        let offset = below(offset, RAW_SIZE);
        self.set(offset, PERF_SAMPLE_REGS_ABI_64);
        self.set(
            offset + 8,
            read_kernel::<u64>(registers + ARM64_LINK as u64),
        );
        16
    }

    /// Moves `size` bytes from `start` to just before the raw size, and returns their new offset.
    #[inline(always)]
    pub fn move_before_raw(self, start: usize, size: usize) -> usize {
        let target = below(RAW_SIZE - size, RAW_SIZE);
        // SAFETY: the verifier checks the destination. The two areas do not overlap.
        unsafe { helper::bpf_probe_read_kernel(self.at(target), size as u32, self.at(start)) };
        target
    }

    /// A return address of a raw tracepoint's program, or 0. At `depth` 0 it is in `bpf_trace_runN`.
    #[inline(always)]
    pub fn caller(self, context: Context, depth: usize) -> u64 {
        // The helper fills the rest with zeroes.
        self.capture(context, CAPTURED_STACKS, MAX_OWN_FRAMES + 2, 0);
        self.get(CAPTURED_STACKS + self.own_frames(CAPTURED_STACKS) + depth * 8)
    }

    /// Puts a stack at `offset`, and returns how many bytes it takes.
    #[inline(always)]
    fn capture(self, context: Context, offset: usize, frames: usize, flags: u64) -> usize {
        // SAFETY: the verifier checks the destination.
        let size =
            unsafe { helper::bpf_get_stack(context.0, self.at(offset), frames as u32 * 8, flags) };
        below(size.max(0) as usize, CALLCHAIN_LIMIT)
    }

    /// How many bytes of the kernel stack at `offset` are frames of this program. Some unwinders
    /// give the first one twice.
    #[inline(always)]
    fn own_frames(self, offset: usize) -> usize {
        let twice = self.get::<u64>(offset) == self.get::<u64>(offset + 8);
        8 + 8 * usize::from(twice)
    }
}
