//! `PERF_SAMPLE_BRANCH_STACK`: the last branches that the CPU took, the newest first.

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, KnownLayout, Unaligned};

use super::attr::branch;
use super::cursor::ByteCursor;

/// perf's names for `PERF_BR_*`. The next value says that [`EXTENDED_KINDS`] has the name.
const KINDS: &str = " COND UNCOND IND CALL IND_CALL RET SYSCALL SYSRET COND_CALL COND_RET ERET \
    IRQ SERROR NO_TX";
const EXTENDED: u64 = 15;
/// The same for `PERF_BR_NEW_*`.
const EXTENDED_KINDS: &str = "FAULT_ALGN FAULT_DATA FAULT_INST ARCH_1 ARCH_2 ARCH_3 ARCH_4 ARCH_5";

/// `perf_branch_entry`.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, KnownLayout, Unaligned)]
pub struct Branch {
    from: U64,
    to: U64,
    flags: U64,
}

impl Branch {
    /// Takes the branch stack of a sample whose event has this `branch_sample_type`.
    pub(super) fn take_stack<'a>(body: &mut ByteCursor<'a>, filter: u64) -> Option<&'a [Self]> {
        let count = body.u64()?;
        body.u64_if(filter & branch::HW_INDEX != 0)?;
        let entries = body.words(count.checked_mul(3)?)?;
        if filter & branch::COUNTERS != 0 {
            body.words(count)?;
        }
        <[Self]>::ref_from_bytes(entries).ok()
    }

    /// The address of the branch instruction.
    pub fn source(&self) -> u64 {
        self.from.get()
    }

    pub fn target(&self) -> u64 {
        self.to.get()
    }

    fn field(&self, first: u32, bits: u32) -> u64 {
        self.flags.get() >> first & ((1 << bits) - 1)
    }

    /// `None` if the CPU does not say.
    pub fn mispredicted(&self) -> Option<bool> {
        let flags = self.field(0, 2);
        (flags != 0).then_some(flags == 1)
    }

    pub fn in_transaction(&self) -> bool {
        self.field(2, 1) != 0
    }

    pub fn aborts_transaction(&self) -> bool {
        self.field(3, 1) != 0
    }

    /// The cycles since the branch before, or 0 if the CPU does not say.
    pub fn cycles(&self) -> u16 {
        self.field(4, 16) as u16
    }

    /// As in `COND` or `RET`. It is recorded under `save_type`.
    pub fn kind(&self) -> Option<&'static str> {
        let (names, index) = match self.field(20, 4) {
            0 => return None,
            EXTENDED => (EXTENDED_KINDS, self.field(26, 4)),
            kind => (KINDS, kind),
        };
        names.split(' ').nth(index as usize)
    }

    /// Whether it was speculative, and on the path that the program took.
    pub fn speculation(&self) -> Option<&'static str> {
        match self.field(24, 2) {
            0 => None,
            1 => Some("SPEC_WRONG_PATH"),
            2 => Some("NON_SPEC_CORRECT_PATH"),
            _ => Some("SPEC_CORRECT_PATH"),
        }
    }

    /// Only branches that `perf inject` makes from a hardware trace can be such.
    pub fn not_taken(&self) -> bool {
        self.field(33, 1) != 0
    }
}
