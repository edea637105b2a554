//! Records a hit of a USDT probe, a uprobe or a kprobe, from the registers at its site.

use collector_ebpf::probe::{
    ArgumentLayout, FIRST_ARGUMENT_OFFSET, IP_OFFSET, MAX_OPERANDS, ProbeCookie, ProbeOperand,
};
use collector_ebpf::record::{MAX_STRING, RAW, RAW_LIMIT};
use collector_ebpf::span::SpanRole;
use collector_ebpf::table::{EventSlot, RecordTemplate};

use crate::calls::Call;
use crate::helpers::{
    ARM64_IP, ARM64_LINK, Context, X86_IP, X86_SP, opaque, read_kernel, read_user,
    read_user_sleeping, repeat,
};
use crate::hit::{self, Hit, SampleFields, StackSource, UPROBE_LEVEL};
use crate::maps::{LAYOUTS, entry, setting};
use crate::scope;
use crate::staged::{AddressSpace, StagedRecord, TopFrames, below};
use crate::task::BtfPointer;

/// The power of two above [`MAX_OPERANDS`].
const PLACES: usize = 16;
/// Strings that start past here are empty, so that a record with its stacks stays in bounds.
const LAST_STRING_START: usize = RAW_LIMIT - 2 * MAX_STRING;
/// A string's pages are faulted in for this far.
const PREFAULT: u64 = 255;

/// The values at a probe's site. Reading them may sleep in a uprobe's program, so it comes before a
/// nesting level is claimed, and a change of rules never waits for it.
pub struct ProbeArguments<'a> {
    pub slot: EventSlot,
    /// Borrowed: a copy would take as much again of the 512 bytes of stack.
    pub values: &'a [u64; MAX_OPERANDS],
    pub call: Call,
    /// The site's address or, for a `uretprobe:`, the one returned to.
    ip: u64,
    layout: &'static ArgumentLayout,
}

impl<'a> ProbeArguments<'a> {
    /// Plain zeroes would become a call to `memset`, which sets one byte at a time.
    #[inline(always)]
    pub fn room() -> [u64; MAX_OPERANDS] {
        [opaque(0); MAX_OPERANDS]
    }

    #[inline(always)]
    pub fn read<const LEVEL: usize>(
        context: Context,
        values: &'a mut [u64; MAX_OPERANDS],
    ) -> Option<Self> {
        let cookie = ProbeCookie(context.cookie());
        let layout: &ArgumentLayout = entry(&LAYOUTS, cookie.layout().into())?;
        // A plain loop, with a choice of register in each iteration, is too much for the verifier of 6.1.
        let places = &mut *values;
        repeat(layout.count, move |index| {
            let index = below(index as usize, PLACES);
            if let Some((place, operand)) = places.get_mut(index).zip(layout.operands.get(index)) {
                *place = evaluate::<LEVEL>(context, operand);
            }
            false
        });
        Some(Self {
            slot: cookie.slot(),
            values,
            call: Call::default(),
            ip: match setting!(arm64) {
                0 => context.word::<X86_IP>(),
                _ => context.word::<ARM64_IP>(),
            },
            layout,
        })
    }

    /// For spans and `uretprobe:`. Gives `None` if the site is not a hit of its event this time.
    #[inline(always)]
    pub fn locate_call<const LEVEL: usize>(&mut self, context: Context) -> Option<()> {
        let role = SpanRole::of_cookie(context.cookie());
        self.call = Call::at::<LEVEL>(context, role);
        self.call.follow::<LEVEL>(self.slot, role)?;
        // A new copy of the cookie, and no branch on it, so that the verifier's paths merge here.
        let returns = SpanRole::of_cookie(context.cookie()).flags & SpanRole::RETURNS;
        let returns = opaque(opaque(returns.into()) / u64::from(SpanRole::RETURNS));
        self.ip = self.call.return_address * returns + self.ip * (1 - returns);
        Some(())
    }

    #[inline(always)]
    pub fn stack<const LEVEL: usize>(&self) -> StackSource {
        StackSource::current(TopFrames {
            first: if LEVEL == UPROBE_LEVEL { self.ip } else { 0 },
            caller: 0,
        })
    }

    /// Stages the record but for its common fields. Returns its length, and the site's address.
    #[inline(always)]
    pub fn stage<const LEVEL: usize>(
        &self,
        template: &RecordTemplate,
        staged: StagedRecord,
    ) -> (usize, u64) {
        staged.set(RAW + IP_OFFSET, self.ip);
        for index in 0..MAX_OPERANDS {
            staged.set(RAW + FIRST_ARGUMENT_OFFSET + index * 8, self.values[index]);
        }
        // A span's own fields follow the arguments.
        let fixed =
            (FIRST_ARGUMENT_OFFSET + self.layout.count as usize * 8).max(template.size.into());
        (put_strings::<LEVEL>(self.layout, staged, fixed), self.ip)
    }
}

/// At a function's first instruction, a walk of frame pointers skips its caller. This adds it.
#[inline(always)]
pub fn add_caller<const LEVEL: usize>(context: Context, hit: &mut Hit<LEVEL>) {
    if LEVEL != UPROBE_LEVEL
        || !SpanRole::of_cookie(context.cookie()).has(SpanRole::AT_ENTRY)
        || hit.template.flags & RecordTemplate::UNWINDS != 0
    {
        return;
    }
    hit.stack = StackSource::current(match setting!(arm64) {
        0 => TopFrames {
            first: context.word::<X86_IP>(),
            caller: read_user(context.word::<X86_SP>()).unwrap_or(0),
        },
        _ => TopFrames {
            first: context.word::<ARM64_IP>(),
            // Pointer authentication signs its upper bits.
            caller: context.word::<ARM64_LINK>() << 16 >> 16,
        },
    });
}

/// A `uretprobe:` has a program of its own, with `IS_RETURN`, since that is slower to verify.
#[inline(always)]
pub fn record<const LEVEL: usize, const IS_RETURN: bool>(context: Context) -> Option<()> {
    if !scope::in_scope(BtfPointer::current().ids()) {
        return None;
    }
    let mut values = ProbeArguments::room();
    let mut arguments = ProbeArguments::read::<LEVEL>(context, &mut values)?;
    if IS_RETURN {
        arguments.locate_call::<LEVEL>(context)?;
    }
    let slot = arguments.slot;
    hit::handle::<LEVEL, _>(
        BtfPointer::current(),
        |_| Some(slot),
        #[inline(always)]
        |hit| {
            hit.put_common();
            if IS_RETURN {
                hit.stack = arguments.stack::<LEVEL>();
            } else {
                add_caller(context, hit);
            }
            let (raw, ip) = arguments.stage::<LEVEL>(hit.template, hit.staged);
            let action = hit.decide(context)?;
            let period = action.period;
            hit.send(
                context,
                action,
                SampleFields {
                    ip,
                    period,
                    raw,
                    time_ns: 0,
                },
            )
        },
    )
}

#[inline(never)]
fn evaluate<const LEVEL: usize>(context: Context, operand: &ProbeOperand) -> u64 {
    let mut value = (operand.constant as u64).wrapping_add(register(context, operand.base));
    if operand.index != ProbeOperand::NO_REGISTER {
        let index: u64 = read_kernel(context.address() + u64::from(operand.index));
        value = value.wrapping_add(index.wrapping_shl(operand.scale.into()));
    }
    if operand.flags & ProbeOperand::MEMORY != 0 {
        value = if LEVEL == UPROBE_LEVEL {
            read_user_sleeping(value, operand.size)
        } else {
            read_kernel(value)
        };
    }
    value = operand.extend(value);
    if LEVEL == UPROBE_LEVEL && operand.flags & ProbeOperand::STRING != 0 && value != 0 {
        read_user_sleeping(value, 1);
        read_user_sleeping(value.wrapping_add(PREFAULT), 1);
    }
    value
}

/// The register at `offset`, or 0 if there is none. The verifier wants a constant offset for each
/// load, and the few branches that choose one are quicker than a helper.
#[inline(always)]
fn register(context: Context, offset: u16) -> u64 {
    macro_rules! load {
        ($($word:literal)* ; $other:expr) => {
            match offset / 8 {
                $($word => context.word::<{ $word * 8 }>(),)*
                _ => $other,
            }
        };
    }
    // x86-64's `pt_regs` ends here, so the verifier must see that the rest is out of reach.
    let word = load!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20; match setting!(arm64) {
        0 => 0,
        _ => load!(21 22 23 24 25 26 27 28 29 30 31 32; 0),
    });
    word >> (offset % 8 * 8)
}

/// Replaces the address in each string's field by the string, and returns the record's length.
#[inline(always)]
fn put_strings<const LEVEL: usize>(
    layout: &ArgumentLayout,
    staged: StagedRecord,
    fixed: usize,
) -> usize {
    let count = layout.count as usize;
    if layout.strings == 0 {
        return fixed;
    }
    staged.set_length(fixed);
    repeat(count as u32, move |index| {
        let index = below(index as usize, PLACES);
        let Some(operand) = layout.operands.get(index) else {
            return true;
        };
        if operand.flags & ProbeOperand::STRING != 0 {
            let place = FIRST_ARGUMENT_OFFSET + index * 8;
            let (end, address) = (staged.length(), staged.get::<u64>(RAW + place));
            let room = if end > LAST_STRING_START {
                1
            } else {
                MAX_STRING
            };
            let space = if (address as i64) < 0 && LEVEL != UPROBE_LEVEL {
                AddressSpace::Kernel
            } else {
                AddressSpace::User
            };
            let length = staged.put_string(end, address, room, space);
            staged.set(RAW + place, 0u64);
            staged.locate(place, end, length);
            staged.set_length(end + length);
        }
        false
    });
    staged.length()
}
