//! What ran on each CPU, and where its events were lost.
//!
//! Perfetto takes a task to run until the next switch on its CPU. A recording of some tasks, or
//! one with losses, lacks switches, so a stretch is drawn only if both its ends were recorded.

use std::collections::BTreeMap;

use super::perfetto::{Arguments, Phase, Runner, Switch, Trace, TrackId};

#[derive(Default)]
struct Cpu {
    /// The last switch, held back until the next shows whether its task ran all the way.
    held: Option<Switch>,
    /// The time of its last sample, or the end of its last gap.
    last_seen: Option<u64>,
    gaps: Option<TrackId>,
}

#[derive(Default)]
pub struct Cpus {
    by_number: BTreeMap<u32, Cpu>,
    /// The time of the first sample on any CPU.
    start: Option<u64>,
    /// The stretches that had one end only.
    pub undrawn: u64,
    pub drawn: u64,
}

impl Cpus {
    pub fn saw(&mut self, cpu: u32, time: u64) {
        self.start.get_or_insert(time);
        self.by_number.entry(cpu).or_default().last_seen = Some(time);
    }

    pub fn switch(&mut self, trace: &mut Trace, number: u32, switch: Switch) {
        let cpu = self.by_number.entry(number).or_default();
        match cpu.held.take_if(|held| held.next.tid == switch.prev.tid) {
            Some(held) => {
                trace.switch(number, &held);
                self.drawn += 1;
            }
            None => {
                cpu.go_blank(trace, number);
                self.undrawn += 1;
                // A stretch of no length, so that the state in which the task leaves is kept.
                if switch.prev.tid != 0 {
                    let (prev, next) = (Runner::default(), switch.prev.clone());
                    trace.switch(
                        number,
                        &Switch {
                            time: switch.time,
                            prev,
                            prev_state: 0,
                            next,
                        },
                    );
                }
            }
        }
        cpu.held = Some(switch);
    }

    /// Marks the time from the last that was seen of a CPU until the report of its loss.
    pub fn lost(&mut self, trace: &mut Trace, number: u32, time: u64, arguments: &Arguments) {
        let cpu = self.by_number.entry(number).or_default();
        cpu.go_blank(trace, number);
        let track = *cpu.gaps.get_or_insert_with(|| {
            let track = trace.new_track();
            trace.describe_plain(track, &format!("Lost events, CPU {number}"));
            track
        });
        let start = cpu.last_seen.or(self.start).unwrap_or(time);
        let end = *cpu.last_seen.insert(time.max(start));
        let label = trace.label("lost events");
        trace.event(start, track, Phase::Begin, label, arguments);
        trace.event(end, track, Phase::End, label, &Arguments::default());
    }

    pub fn finish(&mut self, trace: &mut Trace) {
        for (&number, cpu) in &mut self.by_number {
            cpu.go_blank(trace, number);
        }
    }
}

impl Cpu {
    /// Writes the held switch as one to the idle task, which Perfetto draws as nothing.
    fn go_blank(&mut self, trace: &mut Trace, number: u32) {
        if let Some(held) = self.held.take().filter(|held| held.prev.tid != 0) {
            trace.switch(
                number,
                &Switch {
                    next: Runner::default(),
                    ..held
                },
            );
        }
    }
}
