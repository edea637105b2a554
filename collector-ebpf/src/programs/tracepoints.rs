//! Records a tracepoint's hit from the record that the kernel has built for perf.

use collector_ebpf::record::RAW;
use collector_ebpf::scope::TracepointCookie;
use collector_ebpf::table::{MAX_DYNAMIC_FIELDS, Route};

use crate::hit::{self, Sample};
use crate::machine::{Context, ip_offset, read_kernel};
use crate::members;
use crate::staged::{Staged, below};
use crate::syscalls;
use crate::task::Ids;

#[inline(always)]
pub fn record(context: Context) -> Option<()> {
    let (ids, cookie) = (Ids::current(), TracepointCookie(context.cookie()));
    let in_scope = match cookie.others() {
        others if others.offsets[0] == 0 => members::in_scope(ids),
        others => members::any_in_scope(context, ids, others),
    };
    if !in_scope {
        return None;
    }
    hit::handle::<false, _>(
        ids,
        |_| Some(cookie.slot()),
        #[inline(always)]
        |hit| {
            let (route, staged) = (hit.route, hit.staged);
            let mut length = usize::from(route.size);
            staged.copy_raw(context.address(), 0, length);
            // For now the place of the common fields holds the address of the registers.
            let registers: u64 = staged.get(RAW);
            hit.put_common();
            if route.dynamic[0] != 0 {
                length = copy_dynamic(context, route, staged);
            } else if route.user[0].location != 0 {
                length = syscalls::fetch_user_fields(route, staged);
            }
            let admission = hit.decide()?;
            let sample = Sample {
                ip: read_kernel(registers + ip_offset()),
                period: admission.period,
                raw: length,
            };
            hit.send(context, admission, sample)
        },
    )
}

/// Copies what follows the fixed fields, and returns the record's length. The kernel does not pass
/// the length, so it is the furthest end of any dynamic field.
#[inline(never)]
fn copy_dynamic(context: Context, route: &Route, staged: Staged) -> usize {
    let fixed = usize::from(route.size);
    let mut end = fixed;
    for index in 0..MAX_DYNAMIC_FIELDS {
        let field = route.dynamic[index];
        if field == 0 {
            break;
        }
        let offset = below(usize::from(field & !Route::RELATIVE), 8192);
        let location = staged.get::<u32>(RAW + offset) as usize;
        let relative = usize::from(field / Route::RELATIVE);
        end = end.max(relative * (offset + 4) + (location & 0xffff) + (location >> 16));
    }
    staged.copy_raw(context.address(), fixed, end - fixed);
    end
}
