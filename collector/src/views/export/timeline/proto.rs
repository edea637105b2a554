//! Writes protobuf fields as they come. prost's derived messages would allocate for every event.

use prost::encoding::{WireType, encode_key, encode_varint, uint64};

/// A message being written. Each method appends one field, given by its number.
#[derive(Default)]
pub struct ProtoMessage(pub Vec<u8>);

impl ProtoMessage {
    pub fn uint(&mut self, field: u32, value: u64) -> &mut Self {
        uint64::encode(field, &value, &mut self.0);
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
        encode_key(field, WireType::LengthDelimited, &mut self.0);
        let start = self.0.len();
        write(self);
        // The length is known only now. It is appended, and turned round to the front.
        let length = self.0.len() - start;
        encode_varint(length as u64, &mut self.0);
        self.0[start..].rotate_left(length);
        self
    }

    /// Appends the fields of `other`.
    pub fn extend(&mut self, other: &Self) -> &mut Self {
        self.0.extend_from_slice(&other.0);
        self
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
        let (head, text) = message.0.split_at(10);
        assert_eq!(
            head,
            [0x08, 0x96, 0x01, 0xe2, 0x03, 0xcb, 0x01, 0x12, 0xc8, 0x01]
        );
        assert_eq!(text, [b'x'; 200]);
    }
}
