//! What ran on each CPU.
//!
//! Perfetto takes a task to run until the next switch on its CPU. A recording of some tasks, or
//! one with losses, lacks switches, so a slice is drawn only if both its ends were recorded.

use std::collections::BTreeMap;

use super::perfetto::{ContextSwitch, PerfettoTrace, SchedTask};

/// Added to the host's id of a task with none in the recorder's namespace. No real id is so large.
const OUTSIDE: i64 = 10_000_000;

#[derive(Default)]
pub struct CpuTracks {
    /// Each CPU's last switch, held back until the next shows whether its task ran all the way. Until
    /// then that task has the host's id.
    held: BTreeMap<u32, ContextSwitch>,
    /// Whether samples have other ids than the host's. That of a reaped task, -1, does not tell.
    is_namespaced: bool,
    /// The slices that had one end only.
    pub undrawn: u64,
    pub drawn: u64,
}

impl CpuTracks {
    /// `switch` has the host's ids. `tid` is the sample's, which the thread's own track has too.
    pub fn switch(
        &mut self,
        trace: &mut PerfettoTrace,
        number: u32,
        tid: i32,
        mut switch: ContextSwitch,
    ) {
        let host_tid = switch.prev.tid;
        if tid >= 0 && host_tid != 0 {
            self.is_namespaced = i64::from(tid) != host_tid;
        }
        if tid > 0 {
            switch.prev.tid = tid.into();
        } else if self.is_namespaced && host_tid != 0 {
            switch.prev.tid = host_tid.saturating_add(OUTSIDE);
        }
        match self.held.remove(&number) {
            Some(mut held) if held.next.tid == host_tid => {
                held.next.tid = switch.prev.tid;
                trace.switch(number, &held);
                self.drawn += 1;
            }
            held => {
                held.into_iter()
                    .for_each(|held| go_blank(trace, number, held));
                self.undrawn += 1;
                // A slice of no length, so that the state in which the task leaves is kept.
                if switch.prev.tid != 0 {
                    let from_idle = ContextSwitch {
                        time: switch.time,
                        next: switch.prev.clone(),
                        ..ContextSwitch::default()
                    };
                    trace.switch(number, &from_idle);
                }
            }
        }
        self.held.insert(number, switch);
    }

    /// No more is known of one CPU, or of any: events were lost, or the recording is over.
    pub fn end_slices(&mut self, trace: &mut PerfettoTrace, of: Option<u32>) {
        let numbers = of.map_or(0..=u32::MAX, |number| number..=number);
        for (number, held) in self.held.extract_if(numbers, |_, _| true) {
            go_blank(trace, number, held);
        }
    }
}

/// Writes a held switch as one to the idle task, which Perfetto draws as nothing.
fn go_blank(trace: &mut PerfettoTrace, number: u32, mut held: ContextSwitch) {
    if held.prev.tid != 0 {
        held.next = SchedTask::default();
        trace.switch(number, &held);
    }
}
