//! A track for each thread, the system call that it is in, and the tracks of its spans.

use std::collections::{BTreeMap, BTreeSet};

use super::perfetto::{ArgumentValue, EventArguments, InternedName, PerfettoTrace, Phase, TrackId};
use crate::perfdata::Sample;

/// Which system call an entry or an exit is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SyscallId(pub InternedName);

/// One sample, ready to be written.
pub struct ThreadEvent {
    pub time: u64,
    /// The name of its event.
    pub label: InternedName,
    pub arguments: EventArguments,
    /// How many times events had been lost by then.
    pub losses: u64,
}

pub struct ThreadTrack {
    pid: i32,
    track: TrackId,

    name: Option<String>,
    /// Held back until the call returns, so that no span is left open.
    entry: Option<(SyscallId, ThreadEvent)>,
    /// The tracks under this one by their name, each with the end of its last slice.
    span_tracks: BTreeMap<String, BTreeSet<(u64, TrackId)>>,
}

#[derive(Default)]
pub struct ThreadTracks {
    by_tid: BTreeMap<i32, ThreadTrack>,
}

impl ThreadTracks {
    /// The track of the thread that `hit` is of, under its present name.
    pub fn of(&mut self, trace: &mut PerfettoTrace, hit: &Sample, name: &str) -> &mut ThreadTrack {
        let Sample { pid, tid, .. } = *hit;
        if pid > 0 && self.by_tid.get(&tid).is_some_and(|old| old.pid != pid) {
            self.end(trace, tid);
        }
        let thread = self.by_tid.entry(tid).or_insert_with(|| ThreadTrack {
            pid,
            track: trace.new_track(),

            name: None,
            entry: None,
            span_tracks: BTreeMap::new(),
        });
        if thread.name.as_deref() == Some(name) {
            return thread;
        }
        thread.name = Some(name.to_owned());
        // The idle tasks, and those that are gone or outside our PID namespace, have no ids.
        match tid <= 0 || thread.pid <= 0 {
            true => trace.describe_plain(thread.track, name),
            false => trace.describe_thread(thread.track, thread.pid, tid, name),
        }
        thread
    }

    pub fn end(&mut self, trace: &mut PerfettoTrace, tid: i32) {
        let Some(mut thread) = self.by_tid.remove(&tid) else {
            return;
        };
        thread.abandon(trace);
        // Perfetto keeps the first name that it is given for a process, so that waits for any exec.
        if let Some(name) = thread.name.filter(|_| tid > 0 && tid == thread.pid) {
            trace.describe_process(tid, &name);
        }
    }

    pub fn finish(&mut self, trace: &mut PerfettoTrace) {
        while let Some(&tid) = self.by_tid.keys().next() {
            self.end(trace, tid);
        }
    }
}

impl ThreadTrack {
    pub fn instant(&self, trace: &mut PerfettoTrace, mark: &ThreadEvent) {
        self.write(trace, Phase::Instant, mark.label, mark);
    }

    /// Draws a slice from `start` to the time of `mark`. Slices on one track must nest, and spans such
    /// as block requests need not, so one that overlaps the others gets another track of this `name`.
    pub fn span(&mut self, trace: &mut PerfettoTrace, name: &str, start: u64, mark: &ThreadEvent) {
        let tracks = self.span_tracks.entry(name.into()).or_default();
        let free = tracks.range(..=(start, TrackId::MAX)).next_back().copied();
        let track = match free.and_then(|free| tracks.take(&free)) {
            Some((_, track)) => track,
            None => {
                let track = trace.new_track();
                trace.describe_child(track, self.track, name);
                track
            }
        };
        tracks.insert((mark.time, track));
        trace.slice(start..mark.time, track, mark.label, &mark.arguments);
    }

    pub fn enter(&mut self, trace: &mut PerfettoTrace, call: SyscallId, mark: ThreadEvent) {
        self.abandon(trace);
        self.entry = Some((call, mark));
    }

    /// An exit makes a span with its entry, and is an instant without one.
    pub fn exit(&mut self, trace: &mut PerfettoTrace, call: SyscallId, mut mark: ThreadEvent) {
        let Some((_, entry)) = self.entry.take_if(|(entered, _)| *entered == call) else {
            self.abandon(trace);
            return self.instant(trace, &mark);
        };
        if entry.losses != mark.losses {
            let doubt = "events were lost meanwhile, so this may be more than one call";
            mark.arguments
                .add(trace.key("warning"), ArgumentValue::Text(doubt));
        }
        mark.time = mark.time.max(entry.time);
        self.write(trace, Phase::Begin, call.0, &entry);
        self.write(trace, Phase::End, call.0, &mark);
    }

    /// An entry whose exit was not recorded is an instant.
    fn abandon(&mut self, trace: &mut PerfettoTrace) {
        if let Some((_, entry)) = self.entry.take() {
            self.instant(trace, &entry);
        }
    }

    fn write(&self, trace: &mut PerfettoTrace, phase: Phase, name: InternedName, of: &ThreadEvent) {
        trace.event(of.time, self.track, phase, name, &of.arguments);
    }
}
