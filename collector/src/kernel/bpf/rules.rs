//! Publishes generations of rules, and what else a program needs before it is attached.

use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use aya::programs::{RawTracePoint, RawTracePointRunOptions, TestRun};
use collector_ebpf::probe::{ArgumentLayout, MAX_LAYOUTS};
use collector_ebpf::state::{ControlBlock, MAX_SAMPLERS};
use collector_ebpf::table::{EventSlot, RuleTable};
use zerocopy::{FromBytes, IntoBytes};

use super::{BpfProgram, LoadedBpf};

const LONGEST_SPIN: Duration = Duration::from_micros(200);

impl LoadedBpf {
    /// Has `fill` write the table that is not in use, and switches to it by one write. When this
    /// returns, every hit that saw the old table has been written and counted.
    pub fn publish(&mut self, fill: impl FnOnce(&mut RuleTable)) -> Result<()> {
        // Nothing may fail between the switch and the wait.
        self.load_program("fence")?;
        let generation = self.control.u32(offset_of!(ControlBlock, generation));
        let spare = generation.load(Relaxed) ^ 1;
        let size = size_of::<RuleTable>();
        // SAFETY: the last call waited until no program was reading this table.
        let bytes = unsafe { self.tables.bytes_mut(spare as usize * size, size) };
        fill(RuleTable::mut_from_bytes(bytes).map_err(|error| anyhow!("{error}"))?);
        generation.store(spare, SeqCst);
        self.wait_for_running_programs()
    }

    /// A program marks its nesting level busy and then reads the generation, with no barrier between them
    /// because that would slow every hit. So we make the barrier from here, by interrupting each
    /// CPU. After it, a program either shows as busy or will read the new generation.
    ///
    /// This takes microseconds, where an RCU grace period takes tens of milliseconds.
    pub(super) fn wait_for_running_programs(&self) -> Result<()> {
        self.fence()?;
        for busy in self.counts.busy_flags() {
            // A program on another CPU is done within microseconds. Only one that was preempted
            // is worth giving up our time slice for.
            let start = Instant::now();
            while busy.load(Acquire) != 0 {
                match start.elapsed() < LONGEST_SPIN {
                    true => std::hint::spin_loop(),
                    false => thread::yield_now(),
                }
            }
        }
        self.fence()
    }

    fn fence(&self) -> Result<()> {
        let program = self.ebpf.program("fence").context("no fence program")?;
        let program: &RawTracePoint = program.try_into()?;
        for cpu in 0..self.cpus {
            let options = RawTracePointRunOptions {
                cpu: Some(cpu),
                ..Default::default()
            };
            // It fails on a CPU that is offline, where nothing runs.
            let _ = program.test_run(options);
        }
        Ok(())
    }

    /// Makes the sampling program `number` serve the event in `slot`.
    pub fn assign_sampler(&mut self, number: usize, slot: EventSlot) -> Result<BpfProgram> {
        ensure!(
            number < MAX_SAMPLERS,
            "a recording is limited to {MAX_SAMPLERS} sampling events at once; remove a rule that has some"
        );
        let at = offset_of!(ControlBlock, samplers) + number * size_of::<EventSlot>();
        for (offset, byte) in slot.as_bytes().iter().enumerate() {
            self.control.u8(at + offset).store(*byte, SeqCst);
        }
        Ok(BpfProgram::Sampler(number))
    }

    /// The index of a probe site's layout, for its cookie.
    pub fn layout_index(&mut self, layout: &ArgumentLayout) -> Result<u16> {
        if let Some(index) = self.known_layouts.iter().position(|known| known == layout) {
            return Ok(index as u16);
        }
        let index = self.known_layouts.len();
        ensure!(
            index < MAX_LAYOUTS,
            "the probes place their arguments in more than {MAX_LAYOUTS} ways; choose fewer probes"
        );
        let size = size_of::<ArgumentLayout>();
        // SAFETY: no cookie names this entry yet.
        unsafe { self.layouts.bytes_mut(index * size, size) }.copy_from_slice(layout.as_bytes());
        self.known_layouts.push(*layout);
        Ok(index as u16)
    }
}
