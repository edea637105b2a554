use collector_ebpf::raw::RawTracepoint::*;
use perfsieve::kernel::bpf::{BpfProgram::*, *};
fn main() {
    for (scope, aggregates) in [(2, false), (2 | 4 | 32, true)] {
        let offsets = perfsieve::host::btf::offsets("/sys".as_ref()).unwrap();
        let mut bpf = LoadedBpf::load(&LoadOptions {
            scope,
            cpus: 2,
            probes: true,
            aggregates,
            syscall_id_at: 8,
            offsets,
        })
        .unwrap();
        let raws = [
            SysEnter,
            SysExit,
            SchedSwitch,
            SchedWaking,
            SchedWakeup,
            collector_ebpf::raw::RawTracepoint::SyscallEnter,
            collector_ebpf::raw::RawTracepoint::SyscallExit,
            SpanSysEnter,
            SpanSysExit,
            SpanSwitch,
            SpanWakeup,
            SpanWakeupNew,
            SpanGetRq,
            SpanIssue,
            SpanComplete,
        ]
        .map(Raw);
        for p in raws.into_iter().chain([
            Tracepoint(8),
            Tracepoint(64),
            Scheduler,
            ContextSwitch,
            BpfProgram::SyscallEnter,
            BpfProgram::SyscallExit,
            UserProbe,
            KernelProbe,
            Sampler(0),
            SpanBegin,
            SpanEnd,
            SpanSyscallEnter,
            SpanSyscallExit,
            SpanUserProbe,
            SpanKernelProbe,
        ]) {
            let cpu = || {
                let t = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
                t.tv_sec * 1000 + t.tv_nsec / 1000000
            };
            let t = cpu();
            match bpf.program(p) {
                Ok(_) => print!("{p:?} {}ms; ", cpu() - t),
                Err(e) => println!(
                    "\nFAIL {p:?}: {}",
                    format!("{e:#}")
                        .lines()
                        .skip(1)
                        .filter(|l| !l.starts_with("subprog")
                            && !l.starts_with("stack depth")
                            && !l.starts_with("verification"))
                        .map(|l| l.chars().take(200).collect::<String>())
                        .collect::<Vec<_>>()
                        .join("\n")
                ),
            }
        }
        println!();
    }
}
