//! Serves every `syscalls:*` event from the two `raw_syscalls` tracepoints.

use collector_ebpf::record::{MAX_BUFFER, MAX_STRING, RAW};
use collector_ebpf::state::CLASSIC_LEVEL;
use collector_ebpf::table::{EventSlot, MAX_SYSCALLS, MAX_USER_FIELDS, RecordTemplate};

use crate::helpers::{Context, read_kernel};
use crate::hit::{self, SampleFields};
use crate::maps::setting;
use crate::staged::{AddressSpace, StagedRecord, below};
use crate::task::BtfPointer;
use crate::{scope, spans};

/// Where `id` is when the common header has its usual size.
const USUAL_ID_AT: u32 = 8;

/// The current task, if it is in scope.
#[inline(always)]
pub fn caller_in_scope() -> Option<BtfPointer> {
    let caller = BtfPointer::current();
    scope::in_scope(caller.ids()).then_some(caller)
}

/// Takes a call from the record that the kernel has built for perf. `LENGTH` is that of the usual
/// record, in which the arguments or the result follow the number.
#[inline(always)]
pub fn of_record<const SIDE: usize, const LENGTH: usize>(context: Context) -> Option<()> {
    let caller = caller_in_scope()?;
    let (id_at, number) = (setting!(syscall_id_at), number(context));
    dispatch::<CLASSIC_LEVEL, SIDE>(
        context,
        (caller, number),
        || caller.user_registers().ip(),
        #[inline(always)]
        |template, staged| {
            if id_at == USUAL_ID_AT {
                staged.load_raw::<LENGTH>(context);
            } else {
                staged.copy_raw(context.address(), 8, id_at as usize + LENGTH - 16);
                staged.set(RAW + 8, 0u64);
                staged.set(RAW + below(template.number_at as usize, 64), number as u32);
            }
        },
    )
}

/// Begins a call's span, from the record that the kernel has built for perf.
#[inline(always)]
pub fn begin_span(context: Context) -> Option<()> {
    let caller = caller_in_scope()?;
    let record = context.address() + u64::from(setting!(syscall_id_at));
    let (usual, number) = (setting!(syscall_id_at) == USUAL_ID_AT, number(context));
    spans::syscalls::enter::<CLASSIC_LEVEL>(
        (caller, number),
        || caller.user_registers().ip(),
        #[inline(always)]
        |staged| match usual {
            true => staged.load_raw::<64>(context),
            false => staged.copy_raw(record - 8, 8, 56),
        },
    )
}

#[inline(always)]
pub fn end_span(context: Context) -> Option<()> {
    let caller = caller_in_scope()?;
    let ret = match setting!(syscall_id_at) {
        USUAL_ID_AT => context.word::<16>(),
        id_at => read_kernel(context.address() + u64::from(id_at) + 8),
    };
    spans::syscalls::exit::<CLASSIC_LEVEL>(context, (caller, number(context)), ret)
}

#[inline(always)]
fn number(context: Context) -> u64 {
    match setting!(syscall_id_at) {
        USUAL_ID_AT => context.word::<8>(),
        id_at => read_kernel(context.address() + u64::from(id_at)),
    }
}

/// Records a call as the event that its number has. `SIDE` is 0 for an entry and 1 for an exit.
/// `stage` writes the number, and the arguments or the result.
#[inline(always)]
pub fn dispatch<const LEVEL: usize, const SIDE: usize>(
    context: Context,
    (caller, number): (BtfPointer, u64),
    ip: impl FnOnce() -> u64,
    stage: impl FnOnce(&RecordTemplate, StagedRecord),
) -> Option<()> {
    if number >= MAX_SYSCALLS as u64 {
        return None;
    }
    hit::handle::<LEVEL, _>(
        caller,
        #[inline(always)]
        |table| {
            let slot = table.syscalls[SIDE][below(number as usize, MAX_SYSCALLS)].checked_sub(1)?;
            // A 32-bit call has the numbers of another table. The kernel's own events skip it too.
            (!caller.is_32_bit()).then_some(EventSlot(slot))
        },
        #[inline(always)]
        |hit| {
            let (template, staged) = (hit.template, hit.staged);
            stage(template, staged);
            hit.put_common();

            let mut length = usize::from(template.size);
            let early = SIDE == 0 && template.flags & RecordTemplate::FILTERS_USER != 0;
            if early {
                length = fetch_user_fields(template, staged);
            }
            let action = hit.decide(context)?;
            if SIDE == 0 && !early && template.user[0].location != 0 {
                length = fetch_user_fields(template, staged);
            }
            let sample = SampleFields {
                ip: ip(),
                period: action.period,
                raw: length,
                time_ns: 0,
            };
            hit.send(context, action, sample)
        },
    )
}

/// Fills the fields that hold a call's strings and buffers, and returns the record's length. This
/// program cannot sleep, so a field on a page that is not in memory stays empty.
#[inline(never)]
pub fn fetch_user_fields(template: &RecordTemplate, staged: StagedRecord) -> usize {
    let argument = |offset: u8| staged.get::<u64>(RAW + usize::from(offset));
    staged.set_length(template.size.into());
    for index in 0..MAX_USER_FIELDS {
        let field = template.user[index];
        if field.location == 0 {
            break;
        }
        let address = if field.address == 0 {
            0
        } else {
            argument(field.address)
        };
        let (end, given) = (staged.length(), argument(field.length) as usize);
        let length = if field.text == 0 {
            staged.put_bytes(end, address, given.min(MAX_BUFFER))
        } else if field.length == 0 {
            staged.put_string(end, address, MAX_STRING, AddressSpace::User)
        } else {
            staged.put_string(
                end,
                address,
                given.min(MAX_STRING - 1) + 1,
                AddressSpace::User,
            )
        };
        staged.locate(field.location.into(), end, length);
        staged.set_length(end + length);
    }
    staged.length()
}
