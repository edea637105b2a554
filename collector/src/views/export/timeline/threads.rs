//! A track for each thread, the system call that it is in, and the tracks of its spans.

use std::collections::{BTreeMap, BTreeSet};

use super::perfetto::{ArgumentValue, EventArguments, InternedName, PerfettoTrace, Phase, TrackId};

/// Which system call an entry or an exit is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SyscallId(pub InternedName);

/// One sample, ready to be written.
pub struct ThreadEvent {
    pub time: u64,
    /// The name of its event.
    pub label: InternedName,
    pub arguments: EventArguments,
}

struct OpenSyscall {
    call: SyscallId,
    mark: ThreadEvent,
    /// [`ThreadTracks::losses`] at the time.
    losses: u64,
}

struct ThreadTrack {
    pid: i32,
    track: TrackId,

    name: Option<String>,
    /// Held back until the call returns, so that no span is left open.
    entry: Option<OpenSyscall>,
    /// The tracks under this one by their name, each with the end of its last slice.
    span_tracks: BTreeMap<String, BTreeSet<(u64, TrackId)>>,
}

#[derive(Default)]
pub struct ThreadTracks {
    by_tid: BTreeMap<i32, ThreadTrack>,
    /// How many times events were lost so far.
    pub losses: u64,
}

impl ThreadTracks {
    /// Makes sure that a thread has a track, under its present name.
    pub fn name(&mut self, trace: &mut PerfettoTrace, pid: i32, tid: i32, name: &str) {
        if self
            .by_tid
            .get(&tid)
            .is_some_and(|thread| thread.pid != pid && pid > 0)
        {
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
            return;
        }
        thread.name = Some(name.to_owned());
        // The idle tasks, and those that are gone or outside our PID namespace, have no ids.
        if tid <= 0 || thread.pid <= 0 {
            return trace.describe_plain(thread.track, name);
        }

        trace.describe_thread(thread.track, thread.pid, tid, name);
    }

    pub fn instant(&mut self, trace: &mut PerfettoTrace, tid: i32, mark: &ThreadEvent) {
        if let Some(thread) = self.by_tid.get(&tid) {
            mark.write(trace, thread.track);
        }
    }

    /// Draws a slice from `start` to the time of `mark`. Slices on one track must nest, and spans such
    /// as block requests need not, so one that overlaps the others gets another track.
    pub fn span(
        &mut self,
        trace: &mut PerfettoTrace,
        tid: i32,
        track_name: &str,
        start: u64,
        mark: &ThreadEvent,
    ) {
        let Some(thread) = self.by_tid.get_mut(&tid) else {
            return;
        };
        let tracks = thread.span_tracks.entry(track_name.into()).or_default();
        let free = tracks.range(..=(start, TrackId::MAX)).next_back().copied();
        let track = match free.and_then(|free| tracks.take(&free)) {
            Some((_, track)) => track,
            None => {
                let track = trace.new_track();
                trace.describe_child(track, thread.track, track_name);
                track
            }
        };
        tracks.insert((mark.time, track));
        trace.slice(start..mark.time, track, mark.label, &mark.arguments);
    }

    pub fn enter(
        &mut self,
        trace: &mut PerfettoTrace,
        tid: i32,
        call: SyscallId,
        mark: ThreadEvent,
    ) {
        if let Some(thread) = self.by_tid.get_mut(&tid) {
            thread.abandon(trace);
            thread.entry = Some(OpenSyscall {
                call,
                mark,
                losses: self.losses,
            });
        }
    }

    /// An exit makes a span with its entry, and is an instant without one.
    pub fn exit(
        &mut self,
        trace: &mut PerfettoTrace,
        tid: i32,
        call: SyscallId,
        mut mark: ThreadEvent,
    ) {
        let Some(thread) = self.by_tid.get_mut(&tid) else {
            return;
        };
        let Some(entry) = thread.entry.take_if(|entry| entry.call == call) else {
            thread.abandon(trace);
            return mark.write(trace, thread.track);
        };
        if entry.losses != self.losses {
            let doubt = "events were lost meanwhile, so this may be more than one call";
            mark.arguments
                .add(trace.key("warning"), ArgumentValue::Text(doubt));
        }
        let end = mark.time.max(entry.mark.time);
        trace.event(
            entry.mark.time,
            thread.track,
            Phase::Begin,
            call.0,
            &entry.mark.arguments,
        );
        trace.event(end, thread.track, Phase::End, call.0, &mark.arguments);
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
    /// An entry whose exit was not recorded is an instant.
    fn abandon(&mut self, trace: &mut PerfettoTrace) {
        if let Some(entry) = self.entry.take() {
            entry.mark.write(trace, self.track);
        }
    }
}

impl ThreadEvent {
    fn write(&self, trace: &mut PerfettoTrace, track: TrackId) {
        trace.event(
            self.time,
            track,
            Phase::Instant,
            self.label,
            &self.arguments,
        );
    }
}
