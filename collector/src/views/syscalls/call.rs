//! One system call, from the record of its span, or of its entry if it never returns.

use super::arguments::{Argument, Quoting};
use super::errno_name;
use crate::host::syscalls::name_of_call;
use crate::tracefmt::{Field, Format, put};

/// `ERESTARTSYS` to `ERESTART_RESTARTBLOCK`. The program sees `EINTR`, or the call is made again.
const RESTARTS: std::ops::RangeInclusive<i64> = -516..=-512;

pub struct CallPrinter {
    name: String,
    arguments: Vec<Argument>,
    returns_address: bool,
    /// An entry's record has none of these.
    ret: Option<Field>,
    duration: Option<Field>,
    unfinished: Option<Field>,
}

impl CallPrinter {
    /// `None` unless `format` is that of a call's span or entry.
    pub fn new(format: &Format) -> Option<Self> {
        let function = match format.system.as_str() {
            "span" if format.field("__syscall_nr").is_some() => format.name.strip_prefix("sys_"),
            "syscalls" => format.name.strip_prefix("sys_enter_"),
            _ => None,
        };
        // A span under `--until` is named after the entry that begins it.
        let name = name_of_call(function.filter(|name| !name.starts_with("enter_"))?);
        let fields = format.own_fields().take_while(|field| field.name != "ret");
        let arguments = fields.filter(|field| !field.name.starts_with("__"));
        let argument = |(index, field)| Argument::new(name, index, field, format);
        Some(Self {
            name: name.into(),
            arguments: arguments.enumerate().map(argument).collect(),
            returns_address: matches!(name, "brk" | "mmap" | "mremap" | "shmat"),
            ret: format.field("ret").cloned(),
            duration: format.field("duration").cloned(),
            unfinished: format.field("unfinished").cloned(),
        })
    }

    fn is_unfinished(&self, raw: &[u8]) -> bool {
        number(&self.unfinished, raw).is_some_and(|flag| flag != 0)
    }

    fn result(&self, raw: &[u8]) -> Option<i64> {
        let ret = number(&self.ret, raw).filter(|_| !self.is_unfinished(raw));
        ret.map(u64::cast_signed)
    }

    fn used<'a>(&'a self, raw: &'a [u8]) -> impl Iterator<Item = &'a Argument> {
        (self.arguments.iter()).filter(|argument| argument.is_used(raw))
    }

    /// `0.013 ms cat/42 openat(AT_FDCWD, "/x", O_RDONLY) = -1 ENOENT`
    pub fn put_line(&self, out: &mut Vec<u8>, raw: &[u8], comm: &[u8], tid: i32) {
        let start = out.len();
        if let Some(duration) = number(&self.duration, raw) {
            let microseconds = duration.saturating_add(500) / 1000;
            put::decimal(out, microseconds / 1000, 1);
            out.push(b'.');
            put::decimal(out, microseconds % 1000, 3);
            out.extend_from_slice(b" ms");
        }
        put::align_right(out, start, 12);
        out.push(b' ');
        put::text(out, comm);
        out.push(b'/');
        put::signed(out, tid.into());
        out.push(b' ');
        put::text(out, self.name.as_bytes());
        out.push(b'(');
        let result = self.result(raw);
        put::joined(out, self.used(raw), b", ", |out, argument| {
            argument.put(out, raw, result, Quoting::C);
        });
        out.extend_from_slice(b") = ");
        match result.map(|ret| (ret, errno_name(ret))) {
            None if self.is_unfinished(raw) => out.extend_from_slice(b"? <unfinished>"),
            None => out.push(b'?'),
            Some((ret, Some(errno))) => {
                let seen = if RESTARTS.contains(&ret) { "? " } else { "-1 " };
                out.extend_from_slice(seen.as_bytes());
                out.extend_from_slice(errno.as_bytes());
            }
            Some((ret, None)) if self.returns_address => put::address(out, ret.cast_unsigned()),
            Some((ret, None)) => put::signed(out, ret),
        }
    }

    /// The keys `call`, `args` and `errno`, each after a comma.
    pub fn put_json(&self, out: &mut Vec<u8>, raw: &[u8]) {
        out.extend_from_slice(b",\"call\":");
        put::json_string(out, self.name.as_bytes());
        out.extend_from_slice(b",\"args\":{");
        let (result, mut text) = (self.result(raw), Vec::new());
        put::joined(out, self.used(raw), b",", |out, argument| {
            put::json_string(out, argument.name().as_bytes());
            out.push(b':');
            text.clear();
            argument.put(&mut text, raw, result, Quoting::None);
            put::json_string(out, &text);
        });
        out.extend_from_slice(b"},\"errno\":");
        match result.and_then(errno_name) {
            Some(name) => put::json_string(out, name.as_bytes()),
            None => out.extend_from_slice(b"null"),
        }
    }
}

fn number(field: &Option<Field>, raw: &[u8]) -> Option<u64> {
    field.as_ref()?.integer(raw)
}
