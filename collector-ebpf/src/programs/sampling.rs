//! Records an overflow of a sampling event.

use collector_ebpf::record::PERIOD;
use collector_ebpf::state::{CLASSIC_LEVEL, MAX_SAMPLERS};
use collector_ebpf::table::RecordTemplate;

use crate::helpers::{ARM64_IP, Context, X86_IP};
use crate::hit::{self, SampleFields};
use crate::maps::{CONTROL, entry, setting};
use crate::scope;
use crate::task::BtfPointer;

/// The period follows the registers in `bpf_perf_event_data`.
const X86_PERIOD: usize = 168;
const ARM64_PERIOD: usize = 272;

/// Returns 1 if the kernel should write the sample to perf's mmap ring.
#[inline(never)]
pub fn record(context: Context, sampler: usize) -> u32 {
    let task = BtfPointer::current();
    if !scope::in_scope(task.ids()) {
        return 0;
    }
    let verdict = hit::handle::<CLASSIC_LEVEL, _>(
        task,
        |_| Some(entry(&CONTROL, 0)?.samplers[sampler % MAX_SAMPLERS]),
        #[inline(always)]
        |hit| {
            // No raw record is sent, but a filter may read `common_pid`.
            hit.put_common();
            let (ip, period) = match setting!(arm64) {
                0 => (context.word::<X86_IP>(), context.word::<X86_PERIOD>()),
                _ => (context.word::<ARM64_IP>(), context.word::<ARM64_PERIOD>()),
            };
            hit.staged.set(PERIOD, period);
            let action = hit.decide(context)?;
            if hit.template.flags & RecordTemplate::NATIVE != 0 {
                hit.leave_to_kernel(action);
                return Some(());
            }
            hit.send(
                context,
                action,
                SampleFields {
                    ip,
                    period,
                    ..SampleFields::default()
                },
            );
            None
        },
    );
    verdict.is_some().into()
}
