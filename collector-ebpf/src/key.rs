//! The fields of a hit that make a key: those of `--by`, and those of `--match`.

use crate::decide::RecordFields;
use crate::table::shared;

pub const MAX_KEY_NUMBERS: usize = 8;
pub const MAX_KEY_TEXTS: usize = 2;
/// A text is cut to this many bytes, with its NUL.
pub const KEY_TEXT_SIZE: usize = 128;
/// A key's bytes are all its numbers, used or not, and then each of its texts.
pub const KEY_TEXTS_AT: usize = MAX_KEY_NUMBERS * 8;
pub const MAX_KEY_SIZE: usize = KEY_TEXTS_AT + MAX_KEY_TEXTS * KEY_TEXT_SIZE;

shared! {
    /// An integer in the staged record. With `unused_bits` 0 and `offset` [`crate::record::ZERO`],
    /// it is always 0.
    #[derive(Default)]
    pub struct NumberField {
        pub offset: u16,
        /// 64 less its width.
        pub unused_bits: u8,
        /// 1 if it has a sign.
        pub signed: u8,
    }
}

impl NumberField {
    /// Its value, extended by its sign if it has one.
    #[inline(always)]
    pub fn read(self, fields: &impl RecordFields) -> u64 {
        let unused = self.unused_bits % 64;
        let high = fields.word(self.offset.into()) << unused;
        high >> unused | (high as i64 >> unused) as u64 & u64::from(self.signed).wrapping_neg()
    }
}

shared! {
    /// A string in the staged record.
    #[derive(Default)]
    pub struct TextField {
        pub offset: u16,
        /// One of the kinds of text of [`crate::table::FilterTest`].
        pub kind: u16,
        /// For fixed text: the size of the field.
        pub size: u32,
    }
}

shared! {
    #[derive(Default)]
    pub struct KeyLayout {
        pub numbers: [NumberField; MAX_KEY_NUMBERS],
        pub texts: [TextField; MAX_KEY_TEXTS],
        pub number_count: u16,
        pub text_count: u16,
    }
}

impl KeyLayout {
    /// How many bytes of the key are in use.
    #[inline(always)]
    pub fn size(&self) -> usize {
        KEY_TEXTS_AT + usize::from(self.text_count) * KEY_TEXT_SIZE
    }
}
