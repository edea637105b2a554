//! The kernel programs' entry points.
//!
//! They are written by hand, because aya's macros return 0 and a tracepoint program must return 1:
//! a 0 hides the hit from every other perf user on the host.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod aggregate;
mod calls;
mod exiting;
mod filter;
mod hash_table;
mod helpers;
mod hit;
mod key;
mod maps;
mod probes;
mod python;
mod raw;
mod sampling;
mod scope;
mod send;
mod spans;
mod staged;
mod syscalls;
mod task;
mod tracepoints;
mod unwind;

use collector_ebpf::state::CLASSIC_LEVEL;
use helpers::Context;
use hit::UPROBE_LEVEL;
use spans::{block_io, pairs, scheduler};

macro_rules! programs {
    ($($section:literal $name:ident($context:pat) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(link_section = $section)]
        extern "C" fn $name($context: Context) -> u32 $body
    )*};
}

programs! {
    "tracepoint" tracepoint_8(context) { tracepoints::of_one_task::<8>(context); 1 }
    "tracepoint" tracepoint_16(context) { tracepoints::of_one_task::<16>(context); 1 }
    "tracepoint" tracepoint_24(context) { tracepoints::of_one_task::<24>(context); 1 }
    "tracepoint" tracepoint_32(context) { tracepoints::of_one_task::<32>(context); 1 }
    "tracepoint" tracepoint_64(context) { tracepoints::of_one_task::<64>(context); 1 }
    "tracepoint" several_tasks(context) { tracepoints::of_several_tasks(context); 1 }
    "tracepoint" context_switch(context) { tracepoints::of_a_switch(context); 1 }
    "tracepoint" syscall_enter(context) { syscalls::of_record::<0, 64>(context); 1 }
    "tracepoint" syscall_exit(context) { syscalls::of_record::<1, 24>(context); 1 }
    "tp_btf" raw_syscall_enter(context) { raw::syscall_enter(context); 0 }
    "tp_btf" raw_syscall_exit(context) { raw::syscall_exit(context); 0 }
    "tp_btf" raw_sys_enter(context) { raw::sys_enter(context); 0 }
    "tp_btf" raw_sys_exit(context) { raw::sys_exit(context); 0 }
    "tp_btf" raw_sched_switch(context) { raw::sched_switch(context); 0 }
    "tp_btf" raw_sched_waking(context) { raw::wakeup::<{ raw::SCHED_WAKING }>(context); 0 }
    "tp_btf" raw_sched_wakeup(context) { raw::wakeup::<{ raw::SCHED_WAKEUP }>(context); 0 }
    "tp_btf" span_sys_enter(context) { raw::begin_syscall_span(context); 0 }
    "tp_btf" span_sys_exit(context) { raw::end_syscall_span(context); 0 }
    "tp_btf" span_sched_switch(context) { scheduler::switch(context); 0 }
    "tp_btf" span_sched_wakeup(context) { scheduler::wakeup::<{ scheduler::WAKEUP }>(context); 0 }
    "tp_btf" span_sched_wakeup_new(context) { scheduler::wakeup::<{ scheduler::WAKEUP_NEW }>(context); 0 }
    "tp_btf" span_block_getrq(context) { block_io::get_request(context); 0 }
    "tp_btf" span_block_rq_issue(context) { block_io::issue(context); 0 }
    "tp_btf" span_block_rq_complete(context) { block_io::complete(context); 0 }
    "tracepoint" span_syscall_enter(context) { syscalls::begin_span(context); 1 }
    "tracepoint" span_syscall_exit(context) { syscalls::end_span(context); 1 }
    "tracepoint" span_begin(context) { pairs::begin_at_tracepoint(context); 1 }
    "tracepoint" span_end(context) { pairs::end_at_tracepoint(context); 1 }
    "uprobe.s" span_user_probe(context) { pairs::at_probe::<UPROBE_LEVEL>(context); 0 }
    "kprobe" span_kernel_probe(context) { pairs::at_probe::<CLASSIC_LEVEL>(context); 0 }
    // These events are ours alone, and a 0 spares the kernel from building a sample.
    "uprobe.s" user_probe(context) { probes::record::<UPROBE_LEVEL, false>(context); 0 }
    "uprobe.s" user_return(context) { probes::record::<UPROBE_LEVEL, true>(context); 0 }
    "kprobe" kernel_probe(context) { probes::record::<CLASSIC_LEVEL, false>(context); 0 }

    "raw_tp" task_created(context) { scope::created(context); 0 }
    "raw_tp" task_renamed(context) { scope::renamed(context); 0 }
    "raw_tp" task_executed(context) { scope::executed(context); 0 }
    "raw_tp" task_exiting(_) { exiting::save(); 0 }
    "raw_tp" task_moved(context) { scope::moved(context); 0 }
    "raw_tp" cgroup_made(context) { scope::cgroup_made(context); 0 }
    "iter/task" existing_task(context) { scope::existing_task(context); 0 }
    "raw_tp" identify_file(_) { unwind::mappings::identify_file(); 0 }
    // `BPF_PROG_TEST_RUN` runs it on a CPU by an IPI, which is a memory barrier there.
    "raw_tp" fence(_) { 0 }
}

macro_rules! samplers {
    ($($name:ident $index:literal)*) => {
        programs! {$("perf_event" $name(context) { sampling::record(context, $index) })*}
    };
}

samplers! {
    sample_0 0 sample_1 1 sample_2 2 sample_3 3 sample_4 4 sample_5 5 sample_6 6 sample_7 7
    sample_8 8 sample_9 9 sample_10 10 sample_11 11 sample_12 12 sample_13 13 sample_14 14
    sample_15 15 sample_16 16 sample_17 17 sample_18 18 sample_19 19 sample_20 20 sample_21 21
    sample_22 22 sample_23 23 sample_24 24 sample_25 25 sample_26 26 sample_27 27 sample_28 28
    sample_29 29 sample_30 30 sample_31 31
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {
        helpers::barrier();
    }
}
