//! BPF instructions and helpers, as safe functions. The verifier proves each access sound before
//! a program runs.

use core::arch::asm;
use core::ffi::c_void;
use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated as helper;
use zerocopy::FromBytes;

use crate::maps::setting;

/// What the kernel passes to a program.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Context(pub *mut c_void);

impl Context {
    /// The word at `OFFSET`. The verifier takes only this one form of load from a context.
    #[inline(always)]
    pub fn word<const OFFSET: usize>(self) -> u64 {
        let word;
        // SAFETY: the verifier checks the offset against the program's type.
        unsafe {
            asm!("{} = *(u64 *)({} + {})", out(reg) word, in(reg) self.0, const OFFSET);
        }
        word
    }

    /// The context's address, for [`read_kernel`].
    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 as u64
    }

    #[inline(always)]
    pub fn cookie(self) -> u64 {
        // SAFETY: this is the program's own context.
        unsafe { helper::bpf_get_attach_cookie(self.0) }
    }
}

/// Where the instruction pointer is in `pt_regs`.
pub const X86_IP: usize = 128;
pub const ARM64_IP: usize = 256;
/// And where `rbp`, `rsp` and `x30` are.
pub const X86_BP: usize = 32;
pub const X86_SP: usize = 152;
pub const ARM64_LINK: usize = 240;

#[inline(always)]
pub fn ip_offset() -> u64 {
    (if setting!(arm64) == 0 {
        X86_IP
    } else {
        ARM64_IP
    }) as u64
}

/// The kernel's memory at `address`, or zeroes if it cannot be read.
#[inline(always)]
pub fn read_kernel<T: FromBytes>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper fills the whole buffer, with zeroes if it fails, and any bytes are a `T`.
    unsafe {
        let size = size_of::<T>() as u32;
        helper::bpf_probe_read_kernel(value.as_mut_ptr().cast(), size, address as _);
        value.assume_init()
    }
}

/// A word of the task's memory, if its page is resident.
#[inline(always)]
pub fn read_user(address: u64) -> Option<u64> {
    let mut value = MaybeUninit::<u64>::uninit();
    // SAFETY: the helper fills the whole buffer, with zeroes if it fails.
    unsafe {
        let failed = helper::bpf_probe_read_user(value.as_mut_ptr().cast(), 8, address as _);
        (failed == 0).then_some(value.assume_init())
    }
}

/// Up to eight bytes of the task's memory, or 0. It faults the page in, so it may sleep.
#[inline(always)]
pub fn read_user_sleeping(address: u64, size: u8) -> u64 {
    let mut value = 0u64;
    let size = (opaque(u64::from(size).wrapping_sub(1)) & 7) + 1;
    // SAFETY: the size is at most that of `value`.
    unsafe { helper::bpf_copy_from_user((&raw mut value).cast(), size as u32, address as _) };
    value
}

#[inline(always)]
pub fn cpu() -> u32 {
    // SAFETY: the helper has no precondition.
    unsafe { helper::bpf_get_smp_processor_id() }
}

#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: the helper has no precondition.
    unsafe { helper::bpf_ktime_get_ns() }
}

/// Hides what the compiler knows of `value`, so that it keeps a mask that the verifier needs.
///
/// The kernel drops this instruction, and that of [`barrier`]. With none at all there would be two
/// line records for one place, which it refuses.
#[inline(always)]
pub fn opaque(mut value: u64) -> u64 {
    // SAFETY: it changes nothing.
    unsafe { asm!("{0} = {0}", inout(reg) value, options(nomem, nostack)) };
    value
}

/// `VALUE`, which the verifier sees to be constant and the compiler does not.
#[inline(always)]
pub fn constant<const VALUE: usize>() -> usize {
    let value;
    // SAFETY: it only sets a register.
    unsafe { asm!("{} = {}", out(reg) value, const VALUE, options(nostack)) };
    value
}

/// Keeps the compiler from moving memory accesses past this point.
#[inline(always)]
pub fn barrier() {
    // SAFETY: it changes nothing.
    unsafe { asm!("goto +0") };
}

/// Adds one and returns the new value. A program that can be preempted needs `ATOMIC`.
#[inline(always)]
pub fn increment<const ATOMIC: bool>(counter: &mut u64) -> u64 {
    if !ATOMIC {
        *counter += 1;
        return *counter;
    }
    let mut old = 1u64;
    // SAFETY: the reference is valid and aligned.
    unsafe {
        asm!("{0} = atomic_fetch_add((u64 *)({1} + 0), {0})", inout(reg) old, in(reg) counter);
    }
    old + 1
}

/// Sets `word` atomically, and returns what it held.
#[inline(always)]
pub fn swap(word: &mut u64, mut value: u64) -> u64 {
    // SAFETY: the reference is valid and aligned.
    unsafe { asm!("{0} = xchg_64({1} + 0, {0})", inout(reg) value, in(reg) word) };
    value
}

/// Sets `word` atomically if it holds `old`, and says whether it did.
#[inline(always)]
pub fn compare_and_swap(word: &mut u64, old: u64, new: u64) -> bool {
    let held: u64;
    // SAFETY: the reference is valid and aligned.
    unsafe {
        asm!("r0 = cmpxchg_64({0} + 0, r0, {1})", in(reg) word, in(reg) new, inout("r0") old => held)
    };
    held == old
}

/// Copies between two places in maps, which do not overlap.
#[inline(always)]
pub fn copy(target: *mut u8, source: *const u8, size: usize) {
    // SAFETY: the verifier checks the target's bounds, and the helper the source.
    unsafe { helper::bpf_probe_read_kernel(target.cast(), size as u32, source.cast()) };
}

/// Calls `iteration` up to `limit` times, until it returns true. The verifier checks one iteration, not all.
#[inline(always)]
pub fn repeat<F: FnMut(u32) -> bool>(limit: u32, mut iteration: F) {
    extern "C" fn call<F: FnMut(u32) -> bool>(index: u32, iteration: &mut F) -> u64 {
        opaque(iteration(index).into()) & 1
    }
    // SAFETY: the helper hands `iteration` back to `call`, and only before it returns.
    unsafe { helper::bpf_loop(limit, call::<F> as _, (&raw mut iteration).cast(), 0) };
}
