//! Builds a hit's key in the scratch buffer, at `collector_ebpf::record::KEY`, and hashes it.

use collector_ebpf::decide::text_range;
use collector_ebpf::hash_table::KeyHash;
use collector_ebpf::key::{KEY_TEXT_SIZE, KEY_TEXTS_AT, KeyLayout, MAX_KEY_NUMBERS, TextField};
use collector_ebpf::record::{HASH, KEY, SPAN};

use crate::helpers::{opaque, repeat};
use crate::maps::setting;
use crate::staged::{CALLCHAIN_LIMIT, StagedRecord, below};

/// The hash of no words.
#[inline(always)]
pub fn seed() -> KeyHash {
    KeyHash(setting!(hash_seed))
}

#[inline(always)]
pub fn build(staged: StagedRecord, layout: &KeyLayout) -> KeyHash {
    let mut hash = seed();
    for index in 0..MAX_KEY_NUMBERS {
        if index >= layout.number_count.into() {
            break;
        }
        let number = layout.numbers[index].read(&staged);
        staged.set(KEY + index * 8, number);
        hash = hash.then(number);
    }
    for (index, text) in layout.texts.iter().enumerate() {
        if index < layout.text_count.into() {
            let place = staged.from(KEY + KEY_TEXTS_AT + index * KEY_TEXT_SIZE);
            hash = put_text(staged, text, place, hash);
        }
    }
    hash
}

#[inline(never)]
fn put_text(staged: StagedRecord, text: &TextField, place: StagedRecord, hash: KeyHash) -> KeyHash {
    let words = (0..KEY_TEXT_SIZE).step_by(8);
    words.clone().for_each(|offset| place.set(offset, 0u64));
    let (start, length) = text_range(text.kind, text.offset, text.size, &staged);
    let room = below((length as usize).min(KEY_TEXT_SIZE - 1), KEY_TEXT_SIZE) + 1;
    place.copy_string(staged.at(below(start as usize, SPAN)), room);
    words.fold(hash, |hash, offset| hash.then(place.get(offset)))
}

/// The hash of the call chain that is staged at `start`.
#[inline(always)]
pub fn of_callchain(staged: StagedRecord, start: usize, size: usize) -> u64 {
    const STEP: usize = 32;
    // The verifier does not track map memory, so it need not check each iteration with another hash.
    staged.set(HASH, seed().0);
    let start = below(start, CALLCHAIN_LIMIT);
    for offset in (0..STEP).step_by(8) {
        staged.set(start + below(size, CALLCHAIN_LIMIT) + offset, 0u64);
    }
    repeat(opaque(size.div_ceil(STEP) as u64) as u32, move |index| {
        let first = start + below(index as usize * STEP, CALLCHAIN_LIMIT);
        let words = (0..STEP)
            .step_by(8)
            .map(|offset| staged.get(first + offset));
        staged.set(HASH, words.fold(KeyHash(staged.get(HASH)), KeyHash::then).0);
        false
    });
    staged.get(HASH)
}
