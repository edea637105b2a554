//! Tells the programs how to pair each span's ends, and what its table must hold.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use collector_ebpf::key::{KeyLayout, MAX_KEY_NUMBERS, MAX_KEY_TEXTS, NumberField, TextField};
use collector_ebpf::record::{COMM, RAW, TID};
use collector_ebpf::span::{OpenSpan, SMALL_RAW, SpanPairing, SpanTableId};
use collector_ebpf::table::EventSlot;

use super::event::{Event, EventSource, SpanKind};
use super::filter::FieldLocation;
use super::template;
use crate::kernel::bpf::TableSize;
use crate::tracefmt::Format;

/// The most of a raw record that an open system call or function keeps. Longer strings are cut.
const CALL_ROOM: usize = 448;
pub const CALL_TABLE: TableSize = TableSize {
    entries: 16384,
    entry_size: size_of::<OpenSpan>() + CALL_ROOM,
};
/// Likewise for the strings of a beginning under `--until`, beside its fixed fields.
const STRING_ROOM: usize = 1024;
/// The longest raw record that the programs can save.
const MAX_ROOM: usize = 4088;

impl SpanKind {
    /// Whether two events are spans that pair the same events in the same way.
    pub fn is_same(left: &Event, right: &Event) -> bool {
        let identity = |kind: &Arc<Self>| {
            let names = kind
                .sites()
                .map(|sites| sites.map(|site| site.name.clone()));
            (
                std::mem::discriminant(&**kind),
                names,
                kind.pairing(EventSlot::default()),
            )
        };
        left.span.as_ref().map(identity) == right.span.as_ref().map(identity)
    }

    /// Its table, unless it needs one of its own.
    pub fn shared_table(&self) -> Option<SpanTableId> {
        match self {
            Self::Syscall { .. } => Some(SpanTableId::SYSCALLS),
            Self::OffCpu => Some(SpanTableId::OFFCPU),
            Self::RunQueue => Some(SpanTableId::RUNQUEUE),
            Self::BlockIo => Some(SpanTableId::BLOCK_IO),
            Self::Function { .. } => Some(SpanTableId::FUNCTIONS),
            Self::Pair { .. } => None,
        }
    }

    /// Whether a stack is saved at its beginning, since another task may be running at its end.
    pub fn saves_stack(&self) -> bool {
        match self {
            Self::OffCpu | Self::RunQueue | Self::BlockIo => true,
            Self::Pair { pairing, .. } => pairing.flags & SpanPairing::SAVES_STACK != 0,
            Self::Syscall { .. } | Self::Function { .. } => false,
        }
    }

    /// Whether it cannot end once its owner has.
    pub fn ends_with_owner(&self) -> bool {
        match self {
            Self::BlockIo => false,
            Self::Pair { pairing, .. } => pairing.flags & SpanPairing::BY_THREAD != 0,
            _ => true,
        }
    }

    /// Where it begins and ends, if those are events.
    pub fn sites(&self) -> Option<[&Arc<Event>; 2]> {
        match self {
            Self::Pair { begin, end, .. } | Self::Function { begin, end } => Some([begin, end]),
            _ => None,
        }
    }

    pub fn table_size(&self, format: &Format) -> TableSize {
        let (entries, room) = match self {
            Self::OffCpu | Self::RunQueue => (32768, SMALL_RAW),
            Self::BlockIo => (16384, SMALL_RAW),
            Self::Syscall { .. } | Self::Function { .. } => return CALL_TABLE,
            Self::Pair { .. } if format.fields.iter().any(|field| field.is_dynamic()) => {
                (8192, (format.fixed_size() + STRING_ROOM).min(MAX_ROOM))
            }
            Self::Pair { .. } => (16384, format.fixed_size().clamp(SMALL_RAW, MAX_ROOM)),
        };
        TableSize {
            entries,
            entry_size: size_of::<OpenSpan>() + room,
        }
    }

    /// What the programs need to know of its table, when its event is in `slot`.
    pub fn pairing(&self, slot: EventSlot) -> SpanPairing {
        let mut pairing = match self {
            Self::Pair { pairing, .. } => **pairing,
            _ => SpanPairing::default(),
        };
        pairing.slot = slot;
        pairing.flags |= SpanPairing::ACTIVE;
        pairing
    }
}

/// How to pair `begin` and `end` by `fields`, each one of the beginning and one of the end.
pub fn pairing(
    begin: &Event,
    end: &Event,
    fields: &[(String, String)],
    flags: u16,
) -> Result<SpanPairing> {
    let fixed = begin
        .format
        .as_ref()
        .map_or(0, |format| format.fixed_size());
    ensure!(
        fixed + 24 < MAX_ROOM,
        "the record of {} is too large to begin a span",
        begin.name
    );
    let mut pairing = SpanPairing {
        end: template::of(end)?,
        tracepoints: [begin, end].map(|site| match site.source {
            EventSource::Probe => 0,
            _ => site.attr.config as u32,
        }),
        flags,
        ..SpanPairing::default()
    };
    for (first, second) in fields {
        let kinds = [
            add_to_key(&mut pairing.begin_key, first, begin)?,
            add_to_key(&mut pairing.end_key, second, end)?,
        ];
        ensure!(
            kinds[0] == kinds[1],
            "--match: {first} of {} is {}, and {second} of {} is {}",
            begin.name,
            kinds[0],
            end.name,
            kinds[1]
        );
    }
    // A system call's `int` is in a word, whose upper half means nothing.
    let [begin, end] = [&mut pairing.begin_key, &mut pairing.end_key].map(|key| &mut key.numbers);
    for (first, second) in begin.iter_mut().zip(end) {
        let unused = first.unused_bits.max(second.unused_bits);
        (first.unused_bits, second.unused_bits) = (unused, unused);
    }
    Ok(pairing)
}

/// Says what kind of value the field is.
fn add_to_key(key: &mut KeyLayout, name: &str, event: &Event) -> Result<&'static str> {
    let location = FieldLocation::of_key(name, event.format.as_deref());
    let too_many =
        || anyhow!("--match takes at most {MAX_KEY_NUMBERS} numbers and {MAX_KEY_TEXTS} strings");
    match location.map_err(|why| anyhow!("--match does not fit {}: {why}", event.name))? {
        FieldLocation::Number(at) => {
            let number = key.numbers.get_mut(usize::from(key.number_count));
            *number.ok_or_else(too_many)? = NumberField {
                // The common fields are not there yet.
                offset: if at.offset == RAW as u16 + 4 {
                    TID as u16
                } else {
                    at.offset
                },
                signed: 0,
                ..at
            };
            key.number_count += 1;
            Ok("a number")
        }
        FieldLocation::Text(test) if usize::from(test.offset) == COMM => {
            bail!("--match cannot take the task's name; leave it out to pair within a thread")
        }
        FieldLocation::Text(test) => {
            let text = key.texts.get_mut(usize::from(key.text_count));
            *text.ok_or_else(too_many)? = TextField {
                offset: test.offset,
                kind: test.kind,
                size: test.span as u32,
            };
            key.text_count += 1;
            Ok("a string")
        }
    }
}
