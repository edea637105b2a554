//! Open spans, and the records of the spans whose fields the programs make up.
//!
//! A beginning saves its record in a [`crate::hash_table::HashTable`], under a key that its end
//! can work out. The end takes it out, adds the duration, and is then a hit like any other.

use crate::key::KeyLayout;
use crate::record::{COMM_SIZE, MAX_FRAMES};
use crate::segment::SegmentAddress;
use crate::table::{EventSlot, RecordTemplate, shared};

/// Tables of open spans: those below, and one for each event that `--until` makes.
pub const MAX_SPAN_TABLES: usize = 32;

shared! {
    /// The index of a table of open spans, and of its [`SpanPairing`].
    #[derive(Default, PartialOrd, Ord)]
    pub struct SpanTableId(pub u8);
}

impl SpanTableId {
    pub const SYSCALLS: Self = Self(0);
    pub const OFFCPU: Self = Self(1);
    pub const RUNQUEUE: Self = Self(2);
    pub const BLOCK_IO: Self = Self(3);
    /// Shared by all functions.
    pub const FUNCTIONS: Self = Self(4);
    /// From here on, each has one event that pairs two tracepoints or probes.
    pub const FIRST_PAIR: Self = Self(5);

    #[inline(always)]
    pub fn index(self) -> usize {
        usize::from(self.0) % MAX_SPAN_TABLES
    }
}

shared! {
    /// How the ends in one table find their beginnings.
    #[derive(Default)]
    pub struct SpanPairing {
        pub begin_key: KeyLayout,
        pub end_key: KeyLayout,
        /// How to stage the record of a tracepoint that ends a span, for its key.
        pub end: RecordTemplate,
        /// The ids of the tracepoints that begin and end it, or 0 for a probe.
        pub tracepoints: [u32; 2],
        /// The slot of the table's event, if it has only one.
        pub slot: EventSlot,
        pub flags: u16,
    }
}

impl SpanPairing {
    /// A rule names one of the table's events. Without it, no program touches the table.
    pub const ACTIVE: u16 = 1 << 0;
    /// The thread is part of the key.
    pub const BY_THREAD: u16 = 1 << 1;
    /// The span has the stack of its beginning, and not that of its end.
    pub const SAVES_STACK: u16 = 1 << 2;
    /// A second beginning under one key updates the fields, and keeps the time of the first.
    pub const CONTINUES: u16 = 1 << 3;
}

shared! {
    /// The start of an entry. The raw record follows.
    pub struct OpenSpan {
        /// 0 for an entry that only holds the owner and the stack for a span to come.
        pub start_ns: u64,
        pub ip: u64,
        /// The owner, with the ids of our PID namespace.
        pub pid: u32,
        pub tid: u32,
        pub comm: [u64; COMM_SIZE / 8],
        pub cgroup: u64,
        /// The address of its key among the saved stacks, if it has one.
        pub stack: SegmentAddress,
        pub cpu: u32,
        pub slot: EventSlot,
        pub raw_size: u16,
        /// For a function: the low half of the address that the call returns to.
        pub return_address: u32,
        /// For a function of a program, other than Go's: the stack pointer at its entry. Else 0.
        pub stack_pointer: u64,
    }
}

impl OpenSpan {
    /// Whether its call can be the one that returns to `address`. One that `longjmp` or an exception
    /// has left shares its stack pointer with later calls. The trampoline of the kernel's return
    /// probe, at the start of a page, can stand for any address.
    #[inline(always)]
    pub fn returns_to(&self, address: u64) -> bool {
        let (own, other) = (self.return_address, address as u32);
        own == other || own.is_multiple_of(4096) || other.is_multiple_of(4096)
    }
}

/// Every entry has room for a raw record of this size, which is copied without a helper.
pub const SMALL_RAW: usize = 96;
/// A saved stack is a `PERF_SAMPLE_CALLCHAIN`: the count, and two stacks with their markers.
pub const SAVED_STACK_SIZE: usize = 8 + 2 * 8 * (1 + MAX_FRAMES);
/// `unfinished`, an `int`, is this far after `duration`. The programs leave it 0.
pub const UNFINISHED_AFTER: usize = 8;

/// Offsets in the raw record of `span:sys_*`. The number is at 8, and the arguments start at 16.
pub mod syscall {
    pub const RET: usize = 64;
    pub const DURATION: usize = 72;
    /// The `__data_loc` of the first path.
    pub const PATHS: usize = 84;
}

/// Offsets in the raw record of `span:offcpu`.
pub mod offcpu {
    /// A `long`, with the bits of `sched_switch`'s `prev_state`.
    pub const STATE: usize = 8;
    pub const DURATION: usize = 16;
}

/// Offsets in the raw record of `span:runqueue`.
pub mod runqueue {
    pub const DURATION: usize = 8;
}

/// Offsets in the raw record of `span:block_io`.
pub mod block_io {
    /// Two `u32`s.
    pub const DEV: usize = 8;
    pub const BYTES: usize = 12;
    pub const SECTOR: usize = 16;
    /// `char[8]`
    pub const RWBS: usize = 24;
    /// A `long`: 0 or a negative errno.
    pub const ERROR: usize = 32;
    pub const DURATION: usize = 40;

    /// The letters that the block tracepoints give a request's `cmd_flags`.
    #[inline(always)]
    pub fn rwbs(cmd_flags: u32) -> u64 {
        const OPERATIONS: u64 = u64::from_le_bytes(*b"RWFDNDNN");
        let operation = u64::from(cmd_flags as u8).min(7);
        let (mut text, mut bits) = (0, 0);
        let mut put = |letter: u8, wanted: u32| {
            let wanted = u64::from(wanted & 1);
            text |= (u64::from(letter) * wanted) << (bits & 63);
            bits += 8 * wanted;
        };
        put(b'F', cmd_flags >> 18);
        put((OPERATIONS >> (8 * operation)) as u8, 1);
        // Forced unit access, readahead, synchronous, metadata.
        for (letter, bit) in [(b'F', 17), (b'A', 19), (b'S', 11), (b'M', 12)] {
            put(letter, cmd_flags >> bit);
        }
        text
    }

    /// The errno of a `blk_status_t`. The numbers past these differ between kernels, and are `EIO`.
    #[inline(always)]
    pub fn errno(status: u8) -> u64 {
        const ERRNOS: [u64; 2] = [
            u64::from_le_bytes([0, 95, 110, 28, 67, 121, 52, 61]),
            u64::from_le_bytes([84, 12, 5, 78, 11, 5, 5, 5]),
        ];
        let word = if status < 8 { ERRNOS[0] } else { ERRNOS[1] };
        word >> (8 * (status.min(15) % 8)) & 0xff
    }
}

/// What a site does for a span. It is the upper half of the site's attach cookie, whose lower half
/// has the span's slot, and a probe's layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SpanRole {
    pub table: SpanTableId,
    pub flags: u8,
}

impl SpanRole {
    /// It ends the span. A function's end has one operand, the result.
    pub const END: u8 = 1 << 0;
    /// A kernel's return probe, which runs when x86-64 has popped the return address.
    pub const AFTER_RETURN: u8 = 1 << 1;
    /// An end that is often reached with no beginning, such as the return of a function that the
    /// span's own ends in a jump to. That is not counted as unpaired.
    pub const SHARED: u8 = 1 << 2;
    /// Go code, whose stacks move: it is paired by goroutine, and by depth in its stack.
    pub const GOROUTINE: u8 = 1 << 3;
    /// A site of a `uretprobe:`. Its address, and the top of its stack, is the one returned to.
    pub const RETURNS: u8 = 1 << 4;
    /// The entry of a function whose `uretprobe:` has shared sites. It only notes the call.
    pub const NOTES_CALL: u8 = 1 << 5;
    /// An exit of such a function. If it is shared, it is a hit only for a call that was noted.
    pub const TAKES_NOTE: u8 = 1 << 6;
    /// The first instruction of a function, whose caller is not in a frame record yet.
    pub const AT_ENTRY: u8 = 1 << 7;

    pub fn cookie_bits(self) -> u64 {
        u64::from(self.table.0) << 32 | u64::from(self.flags) << 40
    }

    #[inline(always)]
    pub fn of_cookie(cookie: u64) -> Self {
        Self {
            table: SpanTableId((cookie >> 32) as u8),
            flags: (cookie >> 40) as u8,
        }
    }

    #[inline(always)]
    pub fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

#[cfg(test)]
mod tests {
    use super::block_io::{errno, rwbs};

    #[test]
    fn a_request_has_the_letters_and_the_errors_of_the_block_tracepoints() {
        for (flags, letters) in [
            (0, "R"),
            (1 << 19, "RA"),
            (1 | 1 << 11, "WS"),
            (1 | 1 << 18 | 1 << 17 | 1 << 11 | 1 << 12, "FWFSM"),
            (2 | 1 << 18, "FF"),
            (3, "D"),
            (34, "N"),
        ] {
            let bytes = rwbs(flags).to_le_bytes();
            assert_eq!(
                bytes.split(|&byte| byte == 0).next(),
                Some(letters.as_bytes())
            );
        }
        assert_eq!([0, 3, 10, 12, 200].map(errno), [0, 28, 5, 11, 5]);
    }
}
