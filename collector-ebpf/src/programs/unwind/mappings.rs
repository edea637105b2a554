//! Finds the VMA at an address of the current task, by walking its maple tree with no lock.
//!
//! `bpf_find_vma` fails while any thread maps memory, and works only once in an interrupt. Here a tree
//! that is being changed can only lead to something that is not this task's VMA at this address, which
//! is checked.

use collector_ebpf::unwind::{CodeMapping, FileKey, MappingSearch};

use crate::helpers::{barrier, copy, opaque, read_kernel};
use crate::key;
use crate::maps::{UNWIND_CONTROL, entry, setting, volatile};
use crate::task::{TaskAddress, field};

/// Enough for a million VMAs.
const MAX_HEIGHT: usize = 10;
/// `enum maple_type`, which is in bits 3 to 6 of a pointer to a node.
const LEAF_64: u64 = 1;
const ARANGE_64: u64 = 3;
/// A node is its parent, its pivots, and then one more slot than pivots.
const RANGE_PIVOTS: usize = 15;
const ARANGE_PIVOTS: u64 = 9;

pub const VM_EXEC: u64 = 0x4;
const VM_MAYSHARE: u64 = 0x80;

/// The address of the current task's `mm_struct`, or 0.
#[inline(always)]
pub fn address_space() -> u64 {
    field!(TaskAddress::current().0, task_mm)
}

/// Sets `search.flags`, and `search.found` unless those are 0.
#[inline(never)]
pub fn find(search: &mut MappingSearch, address: u64) {
    let mm = address_space();
    (search.entry, search.flags) = (field!(mm, mm_root), 0);
    for _ in 0..opaque(MAX_HEIGHT as u64) {
        barrier();
        let kind = search.entry >> 3 & 0xf;
        let node = (search.entry & !0xff) as *const u8;
        copy(search.node.as_mut_ptr().cast(), node, 256);
        // The slot is that of the first pivot that is not below the address. Counted without a branch.
        let (mut slot, mut is_below) = (0, 1);
        for pivot in &search.node[1..=RANGE_PIVOTS] {
            is_below &= opaque((pivot >> 1).wrapping_sub(address >> 1)) >> 63;
            slot += is_below;
        }
        let pivots = match kind {
            ARANGE_64 => ARANGE_PIVOTS,
            _ => RANGE_PIVOTS as u64,
        };
        search.entry = search.node[opaque(1 + pivots + slot.min(pivots)) as usize % 32];
        if kind <= LEAF_64 {
            break;
        }
    }
    barrier();
    let vma = search.entry;
    search.found.start = field!(vma, vma_start);
    let (end, owner): (u64, u64) = (field!(vma, vma_end), field!(vma, vma_mm));
    if owner == mm && (search.found.start..end).contains(&address) {
        search.found.size = end - search.found.start;
        search.flags = field!(vma, vma_flags);
        identify(&mut search.found, vma, search.flags);
    }
}

#[inline(always)]
fn identify(mapping: &mut CodeMapping, vma: u64, flags: u64) {
    let file: u64 = field!(vma, vma_file);
    (mapping.file_start, mapping.key) = (mapping.start, FileKey::GENERATED);
    if file == 0 {
        // The vDSO of every 64-bit task has the same `vm_special_mapping`.
        let special: u64 = field!(vma, vma_private_data);
        if special != 0 {
            mapping.key = FileKey(key::seed().then(special).key());
        }
    } else if flags & VM_MAYSHARE == 0 {
        let page: u64 = field!(vma, vma_pgoff);
        mapping.file_start -= page << (setting!(page_shift) % 64);
        let inode: u64 = field!(file, file_inode);
        let short = |word: u32| u64::from(word);
        let hash = key::seed()
            .then(field!(inode, inode_sb))
            .then(field!(inode, inode_ino))
            .then(field!(inode, inode_size))
            .then(field!(inode, inode_mtime_sec))
            .then(
                short(field!(inode, inode_mtime_nsec)) << 32
                    | short(field!(inode, inode_generation)),
            );
        mapping.key = FileKey(hash.key());
    }
}

/// The collector runs this in its own task, to learn the key of a file that it has mapped.
#[inline(always)]
pub fn identify_file() -> Option<()> {
    let control = entry(&UNWIND_CONTROL, 0)?;
    find(&mut control.search, volatile(&control.address));
    Some(())
}
