//! Checked reads from untrusted bytes. Every read is `None` past the end.

use crate::text::until_nul;

#[derive(Clone, Copy)]
pub(super) struct ByteCursor<'a>(pub &'a [u8]);

impl<'a> ByteCursor<'a> {
    #[inline]
    pub fn take(&mut self, len: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(len).ok()?)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*head)
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn i32(&mut self) -> Option<i32> {
        self.array().map(i32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// A u64 that is there only if `present`, and otherwise reads as 0.
    #[inline]
    pub fn u64_if(&mut self, present: bool) -> Option<u64> {
        if present { self.u64() } else { Some(0) }
    }

    /// The bytes of `count` u64s.
    #[inline]
    pub fn words(&mut self, count: u64) -> Option<&'a [u8]> {
        self.take(count.checked_mul(8)?)
    }

    /// Bytes that follow their u32 length.
    #[inline]
    pub fn sized32(&mut self) -> Option<&'a [u8]> {
        let len = self.u32()?;
        self.take(len.into())
    }

    /// Bytes that follow their u64 length.
    #[inline]
    pub fn sized64(&mut self) -> Option<&'a [u8]> {
        let len = self.u64()?;
        self.take(len)
    }

    /// Bytes up to a NUL, which is consumed too.
    pub fn terminated(&mut self) -> Option<&'a [u8]> {
        let text = until_nul(self.0);
        self.take(text.len() as u64 + 1).map(|_| text)
    }

    /// A string of a feature section: a u32 length, then text padded with NULs.
    pub fn string(&mut self) -> Option<String> {
        self.sized32().map(lossy)
    }
}

/// `bytes` up to their first NUL, as text.
pub(super) fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(until_nul(bytes)).into_owned()
}
