//! Records a tracepoint's hit from the record that the kernel has built for perf.

use collector_ebpf::record::RAW;
use collector_ebpf::scope::{OtherTasks, TracepointCookie};
use collector_ebpf::state::CLASSIC_LEVEL;
use collector_ebpf::table::{MAX_DYNAMIC_FIELDS, RecordTemplate};

use crate::helpers::{Context, ip_offset, read_kernel};
use crate::hit::{self, Hit, SampleFields};
use crate::scope;
use crate::staged::{StagedRecord, below};
use crate::syscalls;
use crate::task::TaskIds;

/// The record is at least `DIRECT` bytes long.
#[inline(always)]
pub fn of_one_task<const DIRECT: usize>(context: Context) {
    let ids = TaskIds::current();
    if scope::in_scope(ids) {
        record::<DIRECT>(context, ids, TracepointCookie(context.cookie()));
    }
}

#[inline(always)]
pub fn of_several_tasks(context: Context) {
    let (ids, cookie) = (TaskIds::current(), TracepointCookie(context.cookie()));
    let other = |offset| read_kernel(context.address() + u64::from(offset));
    if scope::any_in_scope(ids, cookie.others(), other) {
        record::<8>(context, ids, cookie);
    }
}

/// The busiest scheduler event, which most often is about no target.
#[inline(always)]
pub fn of_a_switch(context: Context) {
    const NEXT_PID: usize = OtherTasks::USUAL_SWITCH.offsets[0] as usize;
    let ids = TaskIds::current();
    if scope::any_in_scope(ids, OtherTasks::USUAL_SWITCH, |_| {
        context.word::<NEXT_PID>() as u32
    }) {
        record::<64>(context, ids, TracepointCookie(context.cookie()));
    }
}

#[inline(always)]
fn record<const DIRECT: usize>(context: Context, ids: TaskIds, cookie: TracepointCookie) {
    hit::handle::<CLASSIC_LEVEL, _>(
        ids,
        |_| Some(cookie.slot()),
        #[inline(always)]
        |hit| {
            let mut sample = SampleFields {
                ip: 0,
                period: 0,
                raw: 0,
            };
            let copy_first = usize::from(hit.template.reach) > DIRECT;
            if copy_first {
                copy(context, hit, &mut sample);
            } else if hit.template.start.is_test() {
                hit.put_common();
                hit.staged.load_raw::<DIRECT>(context);
            }
            let action = hit.decide()?;
            if !copy_first {
                copy(context, hit, &mut sample);
            }
            sample.ip = read_kernel(sample.ip + ip_offset());
            sample.period = action.period;
            hit.send(context, action, sample)
        },
    );
}

/// Stages the whole record. It sets the sample's length, and its `ip` to the registers' address.
#[inline(always)]
fn copy(context: Context, hit: &Hit<CLASSIC_LEVEL>, sample: &mut SampleFields) {
    let (template, staged) = (hit.template, hit.staged);
    sample.raw = usize::from(template.size);
    staged.copy_raw(context.address(), 0, sample.raw);
    // That address is in the place of the common fields.
    sample.ip = staged.get(RAW);
    hit.put_common();
    if template.dynamic[0] != 0 {
        sample.raw = copy_dynamic(context, template, staged);
    } else if template.user[0].location != 0 {
        sample.raw = syscalls::fetch_user_fields(template, staged);
    }
}

/// Copies what follows the fixed fields, and returns the record's length. The kernel does not pass
/// the length, so it is the furthest end of any dynamic field.
#[inline(never)]
fn copy_dynamic(context: Context, template: &RecordTemplate, staged: StagedRecord) -> usize {
    let fixed = usize::from(template.size);
    let mut end = fixed;
    for index in 0..MAX_DYNAMIC_FIELDS {
        let field = template.dynamic[index];
        if field == 0 {
            break;
        }
        let offset = below(usize::from(field & !RecordTemplate::RELATIVE), 8192);
        let location = staged.get::<u32>(RAW + offset) as usize;
        let relative = usize::from(field / RecordTemplate::RELATIVE);
        end = end.max(relative * (offset + 4) + (location & 0xffff) + (location >> 16));
    }
    staged.copy_raw(context.address(), fixed, end - fixed);
    end
}
