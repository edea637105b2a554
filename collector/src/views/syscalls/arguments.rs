//! How each argument of a system call is written, going by its call, its name and its C type.

use super::constants::{self, Constants};
use super::socket_address;
use crate::text::until_nul;
use crate::tracefmt::{Field, Format, put};

pub struct Argument {
    /// The register. Whatever the type, it is a word, of which only the type's bits mean anything.
    field: Field,
    kind: ArgumentKind,
}

enum ArgumentKind {
    Int,
    UnsignedInt,
    Long,
    UnsignedLong,
    Hex,
    Pointer,
    /// A directory's descriptor, or `AT_FDCWD`.
    Directory,
    Mode,
    /// The mode of `open`, which is read only if these flags create a file.
    CreationMode(Field),
    Named(&'static Constants),
    /// These two have the field that holds what they point to.
    Path(Field),
    SocketAddress(Field),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quoting {
    /// A path is in quotes, with escapes.
    C,
    /// A path is bare, for a caller that escapes it.
    None,
}

impl Argument {
    /// `field` is the argument of `call` at `index`, in a record of `format`.
    pub fn new(call: &str, index: usize, field: &Field, format: &Format) -> Self {
        use ArgumentKind::*;
        let (name, c_type) = (&*field.name, field.c_type.trim_start_matches("const "));
        let target = format.field(&format!("__{name}_val"));
        let is_size = ["len", "size", "count", "nr_", "vlen"].map(|word| name.contains(word));
        let kind = match (target, constants::of_argument(call, index, name)) {
            (Some(target), _) if c_type.contains("sockaddr") => SocketAddress(target.clone()),
            // From Linux 6.19 an entry also has the start of some buffers, which are no strings.
            (Some(target), _) if target.is_string() && name != "buf" => Path(target.clone()),
            (_, Some(constants)) => Named(constants),
            _ if c_type.contains('*') || c_type.starts_with("cap_user_") => Pointer,
            _ if name.ends_with("dfd") && name != "pidfd" && name != "oldfd" => Directory,
            _ if name.ends_with("fd") => Int,
            _ => match (c_type, format.field("flags")) {
                ("umode_t", Some(flags)) if matches!(call, "open" | "openat") => {
                    CreationMode(flags.clone())
                }
                ("umode_t", _) => Mode,
                _ if call == "umask" => Mode,
                _ if name.contains("flags") || call == "ioctl" => Hex,
                (
                    "int" | "pid_t" | "clockid_t" | "timer_t" | "mqd_t" | "key_t" | "key_serial_t",
                    _,
                )
                | ("uid_t" | "gid_t" | "__s32", _) => Int,
                ("unsigned int" | "unsigned" | "u32" | "__u32", _) => UnsignedInt,
                ("long" | "off_t" | "loff_t", _) => Long,
                ("unsigned long", _) if !is_size.contains(&true) => Hex,
                _ => UnsignedLong,
            },
        };
        let field = field.clone();
        Self { field, kind }
    }

    pub fn name(&self) -> &str {
        &self.field.name
    }

    pub fn is_used(&self, raw: &[u8]) -> bool {
        const CREATES: i32 = libc::O_CREAT | (libc::O_TMPFILE & !libc::O_DIRECTORY);
        match &self.kind {
            ArgumentKind::CreationMode(flags) => {
                (flags.integer(raw)).is_none_or(|flags| flags as i32 & CREATES != 0)
            }
            _ => true,
        }
    }

    /// `result` is the call's, if it has returned.
    pub fn put(&self, out: &mut Vec<u8>, raw: &[u8], result: Option<i64>, quoting: Quoting) {
        use ArgumentKind::*;
        let word = self.field.integer(raw).unwrap_or(0);
        match &self.kind {
            Directory if word as i32 == libc::AT_FDCWD => out.extend_from_slice(b"AT_FDCWD"),
            Int | Directory => put::signed(out, (word as i32).into()),
            UnsignedInt => put::decimal(out, (word as u32).into(), 1),
            Long => put::signed(out, word.cast_signed()),
            UnsignedLong => put::decimal(out, word, 1),
            Hex if word == 0 => out.push(b'0'),
            Hex => put::address(out, word),
            Mode | CreationMode(_) => out.extend(format!("0{:02o}", word as u16).bytes()),
            Named(constants) => constants.put(out, word as u32),
            Pointer | Path(_) | SocketAddress(_) if word == 0 => out.extend_from_slice(b"NULL"),
            Pointer => put::address(out, word),
            Path(target) => match target.bytes(raw).map(until_nul) {
                // What could not be read is empty too.
                Some([]) if result == Some((-libc::EFAULT).into()) => put::address(out, word),
                Some(path) if quoting == Quoting::C => put_quoted(out, path),
                Some(path) => out.extend_from_slice(path),
                None => put::address(out, word),
            },
            SocketAddress(target) => {
                let bytes = target.bytes(raw).unwrap_or_default();
                if socket_address::put(out, bytes).is_none() {
                    put::address(out, word);
                }
            }
        }
    }
}

/// Text from a traced program, which can neither end its quotes nor steer a terminal.
pub fn put_quoted(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'"');
    for part in text.split_inclusive(|byte| b"\"\\".contains(byte)) {
        match part {
            [before @ .., last @ (b'"' | b'\\')] => {
                put::text(out, before);
                out.extend_from_slice(&[b'\\', *last]);
            }
            _ => put::text(out, part),
        }
    }
    out.push(b'"');
}
