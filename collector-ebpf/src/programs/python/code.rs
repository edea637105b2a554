//! Gives a code object its made-up address, and sends its name, file and line table to the collector
//! the first time. So the collector never reads the process, which may be gone by then.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::helpers::generated as helper;
use collector_ebpf::hash_table::KeyHash;
use collector_ebpf::python::{
    CODE_PARTS, CodePart, CodeRecord, ObjectData, PythonWalk, SENT_BUCKETS, SENT_WAYS, code_address,
};

use super::object::{Object, read_user};
use crate::helpers::{self, now_ns, opaque};
use crate::maps::{CPUS, PYTHON_CODE, PYTHON_SENT, entry, volatile};
use crate::staged::below;

const LINE_TABLE: usize = CODE_PARTS - 1;
/// Where a string or a `bytes` has its length. A string's `state`, or the bytes, come two words on.
const LENGTH: u64 = 16;
const STATE: u16 = 16;
/// Bits of that `state`, after three that hold the width of a character.
const WIDTH_SHIFT: u32 = 2;
const COMPACT: u32 = 1 << 5;
const ASCII: u32 = 1 << 6;
/// How many bytes at the end of each part go into the hash.
const HASHED: usize = 64;

/// The first address of the code object in hand, which is at `code`.
///
/// A new code object often has the address of one that was freed, and so do its strings. So the hash
/// takes in what they hold.
#[inline(never)]
pub fn identify(walk: &mut PythonWalk, code: u64) -> u64 {
    walk.first_line = walk.field::<u32>(walk.file.layout.code_first_line).into();
    walk.hash = KeyHash(walk.process_hash)
        .then(code)
        .then(walk.first_line)
        .0;
    for part in 0..CODE_PARTS {
        walk.parts[part].address = walk.field(walk.file.layout.code_parts[part]);
    }
    locate::<0>(walk);
    locate::<1>(walk);
    locate::<LINE_TABLE>(walk);

    let bucket = (walk.hash >> 32) as u32 % SENT_BUCKETS;
    if let Some(sent) = entry(&PYTHON_SENT, bucket)
        && !sent.contains(&walk.hash)
        && send(walk)
    {
        // The oldest is forgotten, and is sent again when it is next seen.
        for way in (1..SENT_WAYS).rev() {
            sent[way] = volatile(&sent[way - 1]);
        }
        sent[0] = walk.hash;
    }
    code_address(walk.hash)
}

/// Goes from the address of a part's object to its contents, and adds their end to the hash.
#[inline(always)]
fn locate<const PART: usize>(walk: &mut PythonWalk) {
    let object = walk.parts[PART].address;
    walk.load(object.wrapping_add(LENGTH), usize::from(STATE) + 4);
    let (length, state) = (walk.field::<u32>(0), walk.field::<u32>(STATE));
    let (start, width) = match PART {
        LINE_TABLE => (LENGTH + u64::from(STATE), 1),
        // An instance of a subclass of `str` keeps its characters elsewhere.
        _ if state & COMPACT == 0 => (0, 0),
        _ if state & ASCII != 0 => (walk.file.layout.ascii_data.into(), 1),
        _ => (
            walk.file.layout.unicode_data.into(),
            state >> WIDTH_SHIFT & 7,
        ),
    };
    walk.parts[PART] = ObjectData {
        address: object.wrapping_add(start),
        size: length.wrapping_mul(width),
        width,
    };
    // Through map memory, so that the verifier checks what follows only once.
    let size = u64::from(volatile(&walk.parts[PART].size));
    let hashed = size.min(HASHED as u64);
    for word in &mut walk.object[..HASHED / 8] {
        // SAFETY: it is a reference. A plain store could become a call of `memset`.
        unsafe { core::ptr::write_volatile(word, 0) };
    }
    let end = volatile(&walk.parts[PART].address).wrapping_add(size);
    walk.load(end.wrapping_sub(hashed), hashed as usize);
    let words = walk.object[..HASHED / 8].iter().copied();
    walk.hash = words.fold(KeyHash(walk.hash).then(size), KeyHash::then).0;
}

/// Says whether the collector will get the code object in hand.
#[inline(always)]
fn send(walk: &PythonWalk) -> bool {
    let Some(state) = entry(&CPUS, helpers::cpu()) else {
        return false;
    };
    // A program that interrupted another here would wait for ever for the ring's lock.
    if helpers::swap(&mut state.sends_code, 1) != 0 {
        return false;
    }
    let size = |part: usize| volatile(&walk.parts[part].size);
    let (text, table) = (size(0) | size(1), size(LINE_TABLE));
    let is_sent = if text < 256 && table < 512 {
        send_within::<256, 512>(walk)
    } else if table < 8192 {
        send_within::<1024, 8192>(walk)
    } else {
        send_within::<1024, 131072>(walk)
    };
    helpers::swap(&mut state.sends_code, 0);
    is_sent
}

/// The verifier must know the size of a reservation. A part that is too long for this one is cut.
#[inline(always)]
fn send_within<const TEXT: usize, const TABLE: usize>(walk: &PythonWalk) -> bool {
    const HEAD: usize = size_of::<CodeRecord>();
    let (ring, size) = (&raw const PYTHON_CODE, HEAD + 2 * TEXT + TABLE);
    // SAFETY: the verifier checks the map's type.
    let reserved = unsafe { helper::bpf_ringbuf_reserve(ring.cast_mut().cast(), size as u64, 0) };
    // SAFETY: a reservation is aligned and ours alone, and any bytes are a `CodeRecord`.
    let Some(record) = (unsafe { reserved.cast::<CodeRecord>().as_mut() }) else {
        return false;
    };
    record.address = code_address(walk.hash);
    record.time_ns = now_ns();
    record.pid = walk.pid as u32;
    record.first_line = walk.first_line as u32;
    record.minor = walk.file.layout.minor.into();
    for (index, room) in [TEXT, TEXT, TABLE].into_iter().enumerate() {
        let (part, offset) = (&walk.parts[index], HEAD + index * TEXT);
        let size = below((part.size as usize).min(room - 1), room);
        let is_read = read_user(
            reserved.wrapping_byte_add(offset).cast(),
            size,
            part.address,
        );
        record.parts[index] = CodePart {
            offset: offset as u32,
            size: opaque(if is_read { size as u64 } else { 0 }) as u32,
            width: part.width,
        };
    }
    // SAFETY: it is the reservation from above, and it is not used again. The collector looks for
    // these before each batch of samples.
    unsafe { helper::bpf_ringbuf_submit(reserved, BPF_RB_NO_WAKEUP.into()) };
    true
}
