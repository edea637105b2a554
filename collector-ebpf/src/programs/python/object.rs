//! Reads the interpreter's structures. Nothing in them is trusted, and no page is faulted in.

use aya_ebpf::helpers::generated as helper;
use collector_ebpf::python::{OBJECT_LIMIT, PythonWalk};

use crate::staged::below;

/// Fills `target` from the task's memory, with zeroes if that fails, and says whether it succeeded.
#[inline(always)]
pub fn read_user(target: *mut u8, size: usize, address: u64) -> bool {
    // SAFETY: the verifier checks the destination, and the helper the source.
    unsafe { helper::bpf_probe_read_user(target.cast(), size as u32, address as _) == 0 }
}

/// The structure in hand.
pub trait Object {
    /// Replaces it with the `size` bytes at `address`, or with zeroes.
    fn load(&mut self, address: u64, size: usize) -> bool;
    fn field<T: Copy>(&self, offset: u16) -> T;

    /// Replaces it with the pointer `offset` bytes into the structure at `address`, and gives that or 0.
    #[inline(always)]
    fn follow(&mut self, address: u64, offset: u16) -> u64 {
        self.load(address.wrapping_add(offset.into()), 8);
        self.field(0)
    }
}

impl Object for PythonWalk {
    #[inline(always)]
    fn load(&mut self, address: u64, size: usize) -> bool {
        let object = self.object.as_mut_ptr().cast();
        read_user(object, below(size, OBJECT_LIMIT), address)
    }

    #[inline(always)]
    fn field<T: Copy>(&self, offset: u16) -> T {
        // The mask also shows the verifier that the field is aligned.
        let offset = below(offset.into(), OBJECT_LIMIT) & !(size_of::<T>() - 1);
        // SAFETY: it is within the buffer and aligned, and only integers are asked for.
        unsafe {
            self.object
                .as_ptr()
                .byte_add(offset)
                .cast::<T>()
                .read_volatile()
        }
    }
}
