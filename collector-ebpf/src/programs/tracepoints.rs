//! Records a tracepoint's hit from the record that the kernel has built for perf.

use collector_ebpf::record::{HASH, RAW};
use collector_ebpf::scope::{OtherTasks, TracepointCookie};
use collector_ebpf::state::CLASSIC_LEVEL;
use collector_ebpf::table::{MAX_DYNAMIC_FIELDS, RecordTemplate};

use crate::helpers::{Context, ip_offset, read_kernel};
use crate::hit::{self, SampleFields};
use crate::scope;
use crate::staged::{StagedRecord, below};
use crate::syscalls;
use crate::task::BtfPointer;

/// The record is at least `DIRECT` bytes long.
#[inline(always)]
pub fn of_one_task<const DIRECT: usize>(context: Context) {
    let task = BtfPointer::current();
    if scope::in_scope(task.ids()) {
        record::<DIRECT>(context, task, TracepointCookie(context.cookie()));
    }
}

#[inline(always)]
pub fn of_several_tasks(context: Context) {
    let (task, cookie) = (BtfPointer::current(), TracepointCookie(context.cookie()));
    let other = |offset| read_kernel(context.address() + u64::from(offset));
    if scope::any_in_scope(task.ids(), cookie.others(), other) {
        record::<8>(context, task, cookie);
    }
}

/// The busiest scheduler event, which most often is about no target.
#[inline(always)]
pub fn of_a_switch(context: Context) {
    const NEXT_PID: usize = OtherTasks::USUAL_SWITCH.offsets[0] as usize;
    let task = BtfPointer::current();
    if scope::any_in_scope(task.ids(), OtherTasks::USUAL_SWITCH, |_| {
        context.word::<NEXT_PID>() as u32
    }) {
        record::<64>(context, task, TracepointCookie(context.cookie()));
    }
}

#[inline(always)]
fn record<const DIRECT: usize>(context: Context, task: BtfPointer, cookie: TracepointCookie) {
    hit::handle::<CLASSIC_LEVEL, _>(
        task,
        |_| Some(cookie.slot()),
        #[inline(always)]
        |hit| {
            let (template, staged) = (hit.template, hit.staged);
            let copy_first = usize::from(template.reach) > DIRECT;
            let mut copied = (0, 0);
            if copy_first {
                copied = stage(context, template, staged);
                hit.put_common();
            } else if template.reach != 0 {
                hit.put_common();
                staged.load_raw::<DIRECT>(context);
            }
            let action = hit.decide(context)?;
            if !copy_first {
                copied = stage(context, template, staged);
                hit.put_common();
            }
            let sample = SampleFields {
                ip: read_kernel(copied.1 + ip_offset()),
                period: action.period,
                raw: copied.0,
                time_ns: 0,
            };
            hit.send(context, action, sample)
        },
    );
}

/// Stages the whole record but for its common fields. Returns its length, and the address of the
/// registers, which the kernel passes in their place.
#[inline(always)]
pub fn stage(context: Context, template: &RecordTemplate, staged: StagedRecord) -> (usize, u64) {
    staged.copy_raw(context.address(), 0, template.kernel_size.into());
    let size = if template.user[0].location != 0 {
        syscalls::fetch_user_fields(template, staged)
    } else if template.dynamic[0] != 0 {
        copy_dynamic(context, template, staged)
    } else {
        template.size.into()
    };
    (size, staged.get(RAW))
}

/// Copies what follows the fixed fields, and returns the record's length. The kernel does not pass
/// the length, so it is the furthest end of any dynamic field. A span's own fields go in between.
#[inline(never)]
fn copy_dynamic(context: Context, template: &RecordTemplate, staged: StagedRecord) -> usize {
    let fixed = usize::from(template.size);
    let shift = template.size.wrapping_sub(template.kernel_size);
    staged.set_length(fixed);
    for index in 0..MAX_DYNAMIC_FIELDS {
        let field = template.dynamic[index];
        if field == 0 {
            break;
        }
        let offset = below(usize::from(field & !RecordTemplate::RELATIVE), 8192);
        let location = staged.get::<u32>(RAW + offset) + u32::from(shift);
        staged.set(RAW + offset, location);
        let (location, relative) = (
            location as usize,
            usize::from(field / RecordTemplate::RELATIVE),
        );
        let end = relative * (offset + 4) + (location & 0xffff) + (location >> 16);
        staged.set_length(end.max(staged.length()));
    }
    // The context's address is a plain number once it has been through map memory.
    staged.set(HASH, context.address());
    staged.copy_raw(
        staged.get::<u64>(HASH) - u64::from(shift),
        fixed,
        staged.length() - fixed,
    );
    staged.length()
}
