//! Writes Perfetto's packets. The field numbers are those of its `perfetto_trace.proto`.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::proto::ProtoMessage;

const TRACE_PACKET: u32 = 1;

mod packet {
    pub const FTRACE_EVENTS: u32 = 1;
    pub const TIMESTAMP: u32 = 8;
    pub const SEQUENCE_ID: u32 = 10;
    pub const TRACK_EVENT: u32 = 11;
    pub const INTERNED_DATA: u32 = 12;
    pub const SEQUENCE_FLAGS: u32 = 13;
    pub const TRACK_DESCRIPTOR: u32 = 60;

    pub const STATE_CLEARED: u64 = 1;
    pub const NEEDS_STATE: u64 = 2;
}

mod track {
    pub const UUID: u32 = 1;
    pub const NAME: u32 = 2;
    pub const PROCESS: u32 = 3;
    pub const THREAD: u32 = 4;
    pub const PARENT: u32 = 5;

    pub const PID: u32 = 1;
    pub const TID: u32 = 2;
    pub const THREAD_NAME: u32 = 5;
    pub const PROCESS_NAME: u32 = 6;
}

mod event {
    pub const ANNOTATION: u32 = 4;
    pub const TYPE: u32 = 9;
    pub const NAME_ID: u32 = 10;
    pub const TRACK: u32 = 11;
}

mod annotation {
    pub const NAME_ID: u32 = 1;
    pub const UINT: u32 = 3;
    pub const INT: u32 = 4;
    pub const STRING: u32 = 6;
    pub const POINTER: u32 = 7;
}

mod interned {
    pub const EVENT_NAMES: u32 = 2;
    pub const ANNOTATION_NAMES: u32 = 3;

    pub const ID: u32 = 1;
    pub const NAME: u32 = 2;
}

mod ftrace {
    pub const CPU: u32 = 1;
    pub const EVENT: u32 = 2;

    pub const TIMESTAMP: u32 = 1;
    pub const PID: u32 = 2;
    pub const SCHED_SWITCH: u32 = 4;

    /// A task is its name, its id and its priority, in three fields from here.
    pub const PREV: u32 = 1;
    pub const PREV_STATE: u32 = 4;
    pub const NEXT: u32 = 5;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TrackId(u64);

impl TrackId {
    pub const MAX: Self = Self(u64::MAX);
}

/// The name of a span or an instant, which the trace holds once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InternedName(u64);

/// The name of an argument, which the trace holds once.
#[derive(Clone, Copy)]
pub struct InternedKey(u64);

#[derive(Clone, Copy)]
pub enum Phase {
    Begin = 1,
    End = 2,
    Instant = 3,
}

pub enum ArgumentValue<'a> {
    Unsigned(u64),
    Signed(i64),
    Address(u64),
    Text(&'a str),
}

/// What Perfetto shows when an event is selected.
#[derive(Default)]
pub struct EventArguments(ProtoMessage);

impl EventArguments {
    pub fn add(&mut self, key: InternedKey, value: ArgumentValue) {
        self.0.nested(event::ANNOTATION, |entry| {
            entry.uint(annotation::NAME_ID, key.0);
            match value {
                ArgumentValue::Unsigned(number) => entry.uint(annotation::UINT, number),
                ArgumentValue::Signed(number) => entry.int(annotation::INT, number),
                ArgumentValue::Address(number) => entry.uint(annotation::POINTER, number),
                ArgumentValue::Text(text) => entry.text(annotation::STRING, text),
            };
        });
    }
}

/// A task as the scheduler's events give it. The default is the idle task.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SchedTask {
    pub name: String,
    pub tid: i64,
    pub priority: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ContextSwitch {
    pub time: u64,
    pub prev: SchedTask,
    pub prev_state: i64,
    pub next: SchedTask,
}

/// Packets that are yet to be written out. Perfetto sorts them, so their times need no order.
pub struct PerfettoTrace {
    pub packets: ProtoMessage,
    /// The ids of names, by the table that they are in.
    names: FxHashMap<u32, FxHashMap<String, u64>>,
    tracks: u64,
}

impl PerfettoTrace {
    pub fn new() -> Self {
        let mut trace = Self {
            packets: ProtoMessage::default(),
            names: FxHashMap::default(),
            tracks: 0,
        };
        trace.packet(|body| _ = body.uint(packet::SEQUENCE_FLAGS, packet::STATE_CLEARED));
        trace
    }

    fn packet(&mut self, write: impl FnOnce(&mut ProtoMessage)) {
        self.packets.nested(TRACE_PACKET, |body| {
            write(body.uint(packet::SEQUENCE_ID, 1))
        });
    }

    pub fn label(&mut self, name: &str) -> InternedName {
        InternedName(self.intern(interned::EVENT_NAMES, name))
    }

    pub fn key(&mut self, name: &str) -> InternedKey {
        InternedKey(self.intern(interned::ANNOTATION_NAMES, name))
    }

    fn intern(&mut self, table: u32, name: &str) -> u64 {
        let ids = self.names.entry(table).or_default();
        if let Some(&id) = ids.get(name) {
            return id;
        }
        let id = ids.len() as u64 + 1;
        ids.insert(name.to_owned(), id);
        self.packet(|body| {
            body.uint(packet::SEQUENCE_FLAGS, packet::NEEDS_STATE);
            body.nested(packet::INTERNED_DATA, |data| {
                data.nested(table, |entry| {
                    _ = entry.uint(interned::ID, id).text(interned::NAME, name)
                });
            });
        });
        id
    }

    /// A track is described by one of the methods below before it is used, and again to rename it.
    pub fn new_track(&mut self) -> TrackId {
        self.tracks += 1;
        TrackId(self.tracks)
    }

    fn describe(&mut self, id: TrackId, write: impl FnOnce(&mut ProtoMessage)) {
        self.packet(|body| {
            body.nested(packet::TRACK_DESCRIPTOR, |fields| {
                write(fields.uint(track::UUID, id.0))
            });
        });
    }

    pub fn describe_plain(&mut self, id: TrackId, name: &str) {
        self.describe(id, |fields| _ = fields.text(track::NAME, name));
    }

    pub fn describe_child(&mut self, id: TrackId, parent: TrackId, name: &str) {
        self.describe(id, |fields| {
            fields.text(track::NAME, name).uint(track::PARENT, parent.0);
        });
    }

    pub fn describe_process(&mut self, pid: i32, name: &str) {
        let id = self.new_track();
        self.describe(id, |fields| {
            fields.nested(track::PROCESS, |process| {
                process
                    .int(track::PID, pid.into())
                    .text(track::PROCESS_NAME, name);
            });
        });
    }

    pub fn describe_thread(&mut self, id: TrackId, pid: i32, tid: i32, name: &str) {
        self.describe(id, |fields| {
            fields.nested(track::THREAD, |thread| {
                thread
                    .int(track::PID, pid.into())
                    .int(track::TID, tid.into());
                thread.text(track::THREAD_NAME, name);
            });
        });
    }

    pub fn event(
        &mut self,
        time: u64,
        track: TrackId,
        phase: Phase,
        label: InternedName,
        arguments: &EventArguments,
    ) {
        self.packet(|body| {
            body.uint(packet::TIMESTAMP, time)
                .uint(packet::SEQUENCE_FLAGS, packet::NEEDS_STATE);
            body.nested(packet::TRACK_EVENT, |fields| {
                fields
                    .uint(event::TYPE, phase as u64)
                    .uint(event::TRACK, track.0);
                if !matches!(phase, Phase::End) {
                    fields.uint(event::NAME_ID, label.0);
                }
                fields.extend(&arguments.0);
            });
        });
    }

    /// A slice whose end has no arguments of its own.
    pub fn slice(
        &mut self,
        at: Range<u64>,
        on: TrackId,
        label: InternedName,
        with: &EventArguments,
    ) {
        self.event(at.start, on, Phase::Begin, label, with);
        self.event(at.end, on, Phase::End, label, &EventArguments::default());
    }

    /// Perfetto makes its CPU tracks and its thread states of these.
    pub fn switch(&mut self, cpu: u32, switch: &ContextSwitch) {
        let task = |fields: &mut ProtoMessage, first: u32, runner: &SchedTask| {
            let name = if runner.tid == 0 {
                "swapper"
            } else {
                &runner.name
            };
            fields
                .text(first, name)
                .int(first + 1, runner.tid)
                .int(first + 2, runner.priority);
        };
        let event = |event: &mut ProtoMessage| {
            event
                .uint(ftrace::TIMESTAMP, switch.time)
                .int(ftrace::PID, switch.prev.tid);
            event.nested(ftrace::SCHED_SWITCH, |fields| {
                task(fields, ftrace::PREV, &switch.prev);
                task(
                    fields.int(ftrace::PREV_STATE, switch.prev_state),
                    ftrace::NEXT,
                    &switch.next,
                );
            });
        };
        self.packet(|body| {
            body.nested(packet::FTRACE_EVENTS, |bundle| {
                bundle
                    .uint(ftrace::CPU, cpu.into())
                    .nested(ftrace::EVENT, event);
            });
        });
    }
}
