//! The decision for one hit: filters, then the period, then the rate.

use crate::record::RAW;
use crate::table::{
    FilterJump, FilterTest, GLOB_WORDS, GlobAutomaton, MAX_GLOBS, RuleAction, RuleTable, shared,
};

const SECOND_NS: u64 = 1_000_000_000;

/// The staged record that filters read. [`crate::record`] gives its layout.
pub trait RecordFields {
    /// The eight bytes at `offset`, as a little-endian number.
    fn word(&self, offset: u32) -> u64;
}

shared! {
    /// How far a [`GlobAutomaton`] has got through a text.
    #[derive(Default)]
    pub struct GlobState([u64; GLOB_WORDS]);
}

impl GlobState {
    pub const START: Self = Self([1, 0, 0, 0]);

    /// Takes the text's next byte, or NUL at its end. Gives the result as soon as it is certain.
    #[inline(always)]
    pub fn feed(&mut self, glob: &GlobAutomaton, byte: u8) -> Option<bool> {
        let advance = &glob.advance[usize::from(byte)];
        let (mut carry, mut alive, mut ended, mut certain) = (0, 0, 0, 0);
        for (word, state) in self.0.iter_mut().enumerate() {
            ended |= *state & glob.accept[word];
            let moved = *state & advance[word];
            *state = moved << 1 | carry | *state & glob.stars[word];
            carry = moved >> 63;
            alive |= *state;
            certain |= *state & glob.accept[word] & glob.stars[word];
        }
        if byte == 0 {
            Some(ended != 0)
        } else if alive == 0 || certain != 0 {
            Some(certain != 0)
        } else {
            None
        }
    }
}

impl FilterTest {
    /// Where a numeric test leads.
    #[inline(always)]
    pub fn compare(&self, fields: &impl RecordFields) -> FilterJump {
        self.compare_with(fields.word(self.offset.into()))
    }

    #[inline(always)]
    pub fn compare_with(&self, value: u64) -> FilterJump {
        self.follow(self.holds(value))
    }

    #[inline(always)]
    pub fn holds(&self, value: u64) -> bool {
        value.wrapping_sub(self.low) & self.mask <= self.span
    }

    #[inline(always)]
    fn follow(&self, holds: bool) -> FilterJump {
        if holds { self.pass } else { self.fail }
    }
}

/// The start and the length of a text field. `kind` is that of a [`FilterTest`], and `size` that of
/// fixed text.
#[inline(always)]
pub fn text_range(kind: u16, offset: u16, size: u32, fields: &impl RecordFields) -> (u32, u32) {
    let offset = u32::from(offset);
    if kind == FilterTest::FIXED_TEXT {
        return (offset, size);
    }
    let location = fields.word(offset) as u32;
    let base = match kind {
        FilterTest::REL_LOC_TEXT => offset + 4,
        _ => RAW as u32,
    };
    (base + (location & 0xffff), location >> 16)
}

shared! {
    /// A run through the tests. In the kernel it lies in a map, where the verifier does not track
    /// it, so a loop over [`FilterState::step`] is checked once and not for each iteration.
    #[derive(Default)]
    pub struct FilterState {
        progress: GlobState,
        /// The next byte of the text under test, or 0 between tests.
        cursor: u32,
        end: u16,
        pub at: FilterJump,
    }
}

impl FilterState {
    #[inline(always)]
    pub fn begin(&mut self, start: FilterJump) {
        self.at = start;
        self.cursor = 0;
    }

    /// Runs one numeric test, or one byte of a text test. Call it while `at` is a test.
    #[inline(always)]
    pub fn step(&mut self, table: &RuleTable, fields: &impl RecordFields) {
        let test = &table.tests[self.at.test_index()];
        if test.kind == FilterTest::NUMBER {
            self.at = test.compare(fields);
            return;
        }
        if self.cursor == 0 {
            let (start, length) = text_range(test.kind, test.offset, test.span as u32, fields);
            self.progress = GlobState::START;
            self.cursor = start;
            self.end = (start + length) as u16;
        }
        let byte = if self.cursor < self.end.into() {
            fields.word(self.cursor) as u8
        } else {
            0
        };
        self.cursor += 1;
        let glob = &table.globs[test.low as usize % MAX_GLOBS];
        if let Some(holds) = self.progress.feed(glob, byte) {
            self.begin(test.follow(holds));
        }
    }
}

shared! {
    /// The period and the rate of one rule, event and CPU.
    #[derive(Default)]
    pub struct Limiter {
        owner: u64,
        hits: u64,
        /// When the present second of the rate limit ends.
        until_ns: u64,
        spent: u64,
    }
}

impl Limiter {
    /// Counts a hit, and says whether it is kept. `increment` adds one and returns the new value.
    #[inline(always)]
    pub fn admits(
        &mut self,
        action: &RuleAction,
        now_ns: impl FnOnce() -> u64,
        increment: impl Fn(&mut u64) -> u64,
    ) -> bool {
        if self.owner != action.owner.into() {
            *self = Self {
                owner: action.owner.into(),
                ..Self::default()
            };
        }
        if action.period > 1 && !increment(&mut self.hits).is_multiple_of(action.period) {
            return false;
        }
        if action.rate == 0 {
            return true;
        }
        let now_ns = now_ns();
        if now_ns >= self.until_ns {
            self.until_ns = now_ns + SECOND_NS;
            self.spent = 0;
        }
        increment(&mut self.spent) <= action.rate.into()
    }
}
