//! The little of protobuf's wire format that a Perfetto trace needs.

const VARINT: u32 = 0;
const DELIMITED: u32 = 2;

/// A message being written. Each method appends one field, given by its number.
#[derive(Default)]
pub struct ProtoMessage(Vec<u8>);

impl ProtoMessage {
    pub fn uint(&mut self, field: u32, value: u64) -> &mut Self {
        self.varint(u64::from(field << 3 | VARINT));
        self.varint(value);
        self
    }

    pub fn int(&mut self, field: u32, value: i64) -> &mut Self {
        self.uint(field, value.cast_unsigned())
    }

    pub fn text(&mut self, field: u32, value: &str) -> &mut Self {
        self.nested(field, |body| body.0.extend_from_slice(value.as_bytes()))
    }

    /// A message inside this one, which `write` fills.
    pub fn nested(&mut self, field: u32, write: impl FnOnce(&mut Self)) -> &mut Self {
        self.varint(u64::from(field << 3 | DELIMITED));
        let start = self.0.len();
        write(self);
        // The length is known only now. It is appended, and turned round to the front.
        let length = self.0.len() - start;
        self.varint(length as u64);
        self.0[start..].rotate_left(length);
        self
    }

    /// Appends the fields of `other`.
    pub fn extend(&mut self, other: &Self) -> &mut Self {
        self.0.extend_from_slice(&other.0);
        self
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_nested_message_has_its_length_in_front() {
        let mut message = ProtoMessage::default();
        message.uint(1, 150).nested(60, |inner| {
            inner.text(2, &"x".repeat(200));
        });
        let (head, text) = message.as_bytes().split_at(10);
        assert_eq!(
            head,
            [0x08, 0x96, 0x01, 0xe2, 0x03, 0xcb, 0x01, 0x12, 0xc8, 0x01]
        );
        assert_eq!(text, [b'x'; 200]);
    }
}
