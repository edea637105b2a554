//! The start of a line: which task, on which CPU, and when.

use anyhow::Result;

use super::ScriptOptions;
use super::columns::{ScriptField, ScriptFields};
use crate::kernel::local_time;
use crate::perfdata::{ClockData, Tasks};
use crate::tracefmt::put::{self, ShortText};

const SECOND: u64 = 1_000_000_000;

/// All that the task's columns depend on, but for its name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TaskKey {
    pub pid: i32,
    pub tid: i32,
    pub cpu: Option<u32>,
    pub columns: ScriptFields,
    /// Whether the name goes unpadded, as it does above a stack.
    pub bare_name: bool,
}

impl TaskKey {
    /// `named` is the thread whose name is shown.
    pub fn put(&self, out: &mut Vec<u8>, named: i32, tasks: &Tasks) {
        let has = |column| self.columns.has(column);
        if has(ScriptField::Comm) {
            let start = out.len();
            out.extend_from_slice(tasks.name(named).as_bytes());
            put::align_right(out, start, if self.bare_name { 0 } else { 16 });
            out.push(b' ');
        }
        let (pid, tid) = (has(ScriptField::Pid), has(ScriptField::Tid));
        if pid || tid {
            let start = out.len();
            put::signed(out, if pid { self.pid } else { self.tid }.into());
            put::align_right(out, start, 5);
            if pid && tid {
                out.push(b'/');
                let start = out.len();
                put::signed(out, self.tid.into());
                put::align_left(out, start, 5);
            }
            out.push(b' ');
        }
        if let Some(cpu) = self.cpu.filter(|_| has(ScriptField::Cpu)) {
            out.push(b'[');
            put::decimal(out, cpu.into(), 3);
            out.extend_from_slice(b"] ");
        }
    }
}

/// The text for the task last seen on each CPU, which is nearly always the next one too.
pub struct TaskTextCache([(Option<TaskKey>, Vec<u8>); 64]);

impl TaskTextCache {
    pub fn new() -> Self {
        Self(std::array::from_fn(|_| Default::default()))
    }

    #[inline]
    pub fn put(&mut self, out: &mut Vec<u8>, who: TaskKey, render: impl FnOnce(&mut Vec<u8>)) {
        let slot = who.cpu.unwrap_or(who.tid as u32) as usize % self.0.len();
        let (last, text) = &mut self.0[slot];
        if *last != Some(who) {
            *last = Some(who);
            text.clear();
            render(text);
        }
        out.extend_from_slice(text);
    }

    /// To be called when a task's name may have changed.
    pub fn forget(&mut self) {
        self.0.iter_mut().for_each(|(who, _)| *who = None);
    }
}

/// What the time column counts from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimeOrigin {
    #[default]
    Boot,
    FirstLine,
    PreviousLine,
}

pub struct TimePrinter {
    epoch: TimeOrigin,
    zero: Option<u64>,
    pub wall: Option<ClockData>,
    time: TimeColumn,
    time_of_day: TimeColumn,
}

/// Prints times. The text up to the decimal point is made once a second.
struct TimeColumn {
    nanoseconds: bool,
    last: Option<(u64, ShortText)>,
}

impl TimePrinter {
    pub fn new(options: &ScriptOptions, wall: Option<ClockData>) -> Self {
        let column = || TimeColumn {
            nanoseconds: options.nanoseconds,
            last: None,
        };
        Self {
            epoch: options.epoch,
            zero: (options.epoch == TimeOrigin::Boot).then_some(0),
            wall,
            time: column(),
            time_of_day: column(),
        }
    }

    #[inline]
    pub fn put(&mut self, out: &mut Vec<u8>, columns: ScriptFields, time: u64) -> Result<()> {
        if columns.has(ScriptField::Tod) {
            let Some(wall) = self.wall else {
                anyhow::bail!(
                    "the recording has no wall-clock time for `tod`: perf saves it only with `-k mono`"
                );
            };
            (self.time_of_day).put(out, wall.wall_ns(time), local_time::local);
            out.push(b' ');
        }
        if columns.has(ScriptField::Time) {
            let since = time.saturating_sub(*self.zero.get_or_insert(time));
            if self.epoch == TimeOrigin::PreviousLine {
                self.zero = Some(time);
            }
            self.time.put(out, since, |seconds| format!("{seconds:5}"));
            out.extend_from_slice(b": ");
        }
        Ok(())
    }
}

impl TimeColumn {
    #[inline]
    fn put(&mut self, out: &mut Vec<u8>, time: u64, whole: impl FnOnce(u64) -> String) {
        let (seconds, fraction) = (time / SECOND, time % SECOND);
        let (_, text) = match &mut self.last {
            Some(last) if last.0 == seconds => last,
            last => last.insert((seconds, ShortText::new((whole(seconds) + ".").as_bytes()))),
        };
        text.put(out);
        match self.nanoseconds {
            true => put::decimal(out, fraction, 9),
            false => put::decimal(out, fraction / 1000, 6),
        }
    }
}
