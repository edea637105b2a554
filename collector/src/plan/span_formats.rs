//! The formats that spans are recorded with. Each is a tracepoint's, as far as readers can tell.

use std::fmt::Write;

use anyhow::{Result, ensure};
use collector_ebpf::span::{UNFINISHED_AFTER, block_io, offcpu, runqueue, syscall};
use collector_ebpf::table::MAX_USER_FIELDS;

use crate::tracefmt::{COMMON_FIELDS, Field, Format, SPAN_SYSTEM};

/// The arguments of system calls that point to a path.
const PATHS: [&str; 15] = [
    "filename",
    "pathname",
    "path",
    "oldname",
    "newname",
    "from_pathname",
    "to_pathname",
    "dev_name",
    "dir_name",
    "new_root",
    "put_old",
    "specialfile",
    "special",
    "name",
    "uname",
];

/// A format, while its fields are added.
pub(super) struct FormatBuilder {
    fields: String,
    /// The format string of `print fmt`, without its quotes, and its arguments, each after a comma.
    printed: String,
    arguments: String,
}

impl FormatBuilder {
    pub fn new() -> Self {
        Self {
            fields: format!("{COMMON_FIELDS}\n"),
            printed: String::new(),
            arguments: String::new(),
        }
    }

    /// Starts with all that `begin` has.
    fn of(begin: &Format) -> Self {
        let declarations = begin.text.split("\nprint fmt:").next().unwrap_or_default();
        let fields = declarations
            .split_once("format:\n")
            .map_or("", |(_, fields)| fields);
        let (printed, arguments) = split_print_fmt(&begin.print_fmt);
        Self {
            fields: format!("{}\n", fields.trim_end()),
            printed: printed.trim_end_matches("\\n").to_owned(),
            arguments: arguments.to_owned(),
        }
    }

    pub fn declare(&mut self, declaration: &str, offset: usize, size: usize, signed: bool) {
        let signed = u8::from(signed);
        let _ = writeln!(
            self.fields,
            "\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:{signed};"
        );
    }

    pub fn print(&mut self, text: &str, arguments: &str) {
        let space = if self.printed.is_empty() { "" } else { " " };
        let _ = write!(self.printed, "{space}{text}");
        let _ = write!(self.arguments, ", {arguments}");
    }

    /// Declares and prints a 64-bit number.
    fn number(&mut self, name: &str, offset: usize, signed: bool) {
        let (c_type, conversion) = if signed {
            ("s64", "%lld")
        } else {
            ("u64", "%llu")
        };
        self.declare(&format!("{c_type} {name}"), offset, 8, signed);
        self.print(&format!("{name}={conversion}"), &format!("REC->{name}"));
    }

    fn duration(&mut self, offset: usize) {
        self.declare("u64 duration", offset, 8, false);
        self.declare("int unfinished", offset + UNFINISHED_AFTER, 4, true);
        self.print(
            "duration=%llu%s",
            r#"REC->duration, REC->unfinished ? " unfinished" : """#,
        );
    }

    pub fn finish(self, system: &str, name: &str, id: u16) -> Result<Format> {
        let Self {
            fields,
            printed,
            arguments,
        } = self;
        let text = format!(
            "name: {name}\nID: {id}\nformat:\n{fields}\nprint fmt: \"{printed}\"{arguments}\n"
        );
        Format::parse(system, &text)
    }
}

/// The inside of the string that a `print fmt` starts with, which may be several literals, and the rest.
fn split_print_fmt(print_fmt: &str) -> (&str, &str) {
    let (mut is_inside, mut is_escaped, mut end) = (false, false, 0);
    for (index, c) in print_fmt.char_indices() {
        match c {
            _ if std::mem::take(&mut is_escaped) => {}
            '\\' => is_escaped = true,
            '"' => (is_inside, end) = (!is_inside, index),
            ',' if !is_inside => break,
            _ => {}
        }
    }
    (
        print_fmt.get(1..end).unwrap_or_default(),
        print_fmt.get(end + 1..).unwrap_or_default(),
    )
}

/// Whether an argument of the call that `enter` is the entry of points to a path, or a like name.
fn is_path(argument: &Field, enter: &Format) -> bool {
    let is_text = matches!(&*argument.c_type, "const char *" | "char *");
    // These two take a length, and no NUL.
    let has_length = ["sethostname", "setdomainname"]
        .iter()
        .any(|call| enter.name.ends_with(call));
    is_text && PATHS.contains(&&*argument.name) && !has_length
}

/// Whether an argument points to a socket address that the call reads. The next is its length.
fn is_socket_address(argument: &Field, enter: &Format) -> bool {
    let calls = ["sys_enter_bind", "sys_enter_connect", "sys_enter_sendto"];
    calls.contains(&&*enter.name) && argument.c_type.contains("sockaddr")
}

/// `span:sys_NAME`, from the format of the call's entry. A path or a socket address is in
/// `__ARGUMENT_val`, as strings are in the entries' formats from Linux 6.19.
pub fn of_syscall(name: &str, id: u16, enter: &Format) -> Result<Format> {
    let mut text = FormatBuilder::new();
    text.declare("int __syscall_nr", 8, 4, true);
    let arguments = enter
        .own_fields()
        .filter(|field| !field.name.starts_with("__"));
    let mut paths = Vec::new();
    for (argument, offset) in arguments.zip((16..syscall::RET).step_by(8)) {
        let Field { name, c_type, .. } = argument;
        text.declare(&format!("{c_type} {name}"), offset, 8, argument.signed);
        if is_path(argument, enter) && paths.len() < MAX_USER_FIELDS {
            text.print(
                &format!(r#"{name}=\"%s\""#),
                &format!("__get_str(__{name}_val)"),
            );
            paths.push(("char", name));
        } else if is_socket_address(argument, enter) {
            let array = format!("__get_dynamic_array(__{name}_val)");
            let length = format!("__get_dynamic_array_len(__{name}_val)");
            text.print(
                &format!("{name}=%s"),
                &format!("__print_hex({array}, {length})"),
            );
            paths.push(("u8", name));
        } else {
            text.print(&format!("{name}=0x%llx"), &format!("REC->{name}"));
        }
    }
    text.number("ret", syscall::RET, true);
    text.duration(syscall::DURATION);
    for ((element, path), offset) in paths.into_iter().zip((syscall::PATHS..).step_by(4)) {
        text.declare(
            &format!("__data_loc {element}[] __{path}_val"),
            offset,
            4,
            false,
        );
    }
    text.finish(SPAN_SYSTEM, name, id)
}

pub fn of_offcpu(id: u16) -> Result<Format> {
    let mut text = FormatBuilder::new();
    text.declare("long state", offcpu::STATE, 8, true);
    let letters = "SDTtXZPI".chars().enumerate();
    let letters: String = letters
        .map(|(bit, letter)| format!(", {{ {}, \"{letter}\" }}", 1 << bit))
        .collect();
    let state = format!(
        r#"REC->state & 255 ? __print_flags(REC->state & 255, "|"{letters}) : "R", REC->state & 256 ? "+" : """#
    );
    text.print("state=%s%s", &state);
    text.duration(offcpu::DURATION);
    text.finish(SPAN_SYSTEM, "offcpu", id)
}

pub fn of_runqueue(id: u16) -> Result<Format> {
    let mut text = FormatBuilder::new();
    text.duration(runqueue::DURATION);
    text.finish(SPAN_SYSTEM, "runqueue", id)
}

pub fn of_block_io(id: u16) -> Result<Format> {
    let mut text = FormatBuilder::new();
    text.declare("dev_t dev", block_io::DEV, 4, false);
    text.print("dev=%u,%u", "REC->dev >> 20, REC->dev & 1048575");
    text.declare("unsigned int bytes", block_io::BYTES, 4, false);
    text.print("bytes=%u", "REC->bytes");
    text.number("sector", block_io::SECTOR, false);
    text.declare("char rwbs[8]", block_io::RWBS, 8, false);
    text.print("rwbs=%s", "REC->rwbs");
    text.number("error", block_io::ERROR, true);
    text.duration(block_io::DURATION);
    text.finish(SPAN_SYSTEM, "block_io", id)
}

/// A span with the fields of its beginning. A function's also has `retval`.
pub fn of_pair(name: &str, id: u16, begin: &Format, has_result: bool) -> Result<Format> {
    for own in ["duration", "unfinished"] {
        ensure!(
            begin.field(own).is_none(),
            "{} cannot begin a span, since it has a field {own} of its own",
            begin.full_name()
        );
    }
    let mut text = FormatBuilder::of(begin);
    let mut offset = begin.fixed_size().next_multiple_of(8);
    if has_result {
        text.declare("u64 retval", offset, 8, false);
        text.print("retval=0x%llx", "REC->retval");
        offset += 8;
    }
    text.duration(offset);
    text.finish(SPAN_SYSTEM, name, id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_print_fmt_is_split_after_its_string() {
        for (print_fmt, inside, rest) in [
            (
                r#""a=%d, \"%s\"", REC->a, f("x")"#,
                r#"a=%d, \"%s\""#,
                r#", REC->a, f("x")"#,
            ),
            (r#""one" "two", REC->a"#, r#"one" "two"#, ", REC->a"),
            (r#""""#, "", ""),
            ("", "", ""),
        ] {
            assert_eq!(split_print_fmt(print_fmt), (inside, rest));
        }
    }
}
