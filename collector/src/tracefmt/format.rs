//! A tracepoint's `format` file.

use anyhow::{Context, Result, ensure};

use super::Field;
use crate::text::printable;

/// The longest format file that is read. The kernel's largest have about 20 KiB.
const MAX_TEXT: usize = 1 << 20;

/// The system of every span's format.
pub const SPAN_SYSTEM: &str = "span";

/// The fields that a format of our own starts with.
pub const COMMON_FIELDS: &str = "\
    \tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\
    \tfield:unsigned char common_flags;\toffset:2;\tsize:1;\tsigned:0;\n\
    \tfield:unsigned char common_preempt_count;\toffset:3;\tsize:1;\tsigned:0;\n\
    \tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n";

/// What a tracepoint's records hold, and how the kernel would print them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Format {
    pub system: String,
    pub name: String,
    /// The `config` of a perf event on this tracepoint, and the `common_type` of its records.
    pub id: u32,
    /// Every field, the common ones first.
    pub fields: Vec<Field>,
    /// What follows `print fmt:`, or nothing.
    pub print_fmt: String,
    /// The file itself, as a recording stores it.
    pub text: String,
}

impl Format {
    /// Parses the `format` file of an event of `system`.
    pub fn parse(system: &str, text: &str) -> Result<Self> {
        ensure!(
            text.len() <= MAX_TEXT,
            "the format is longer than the limit of {MAX_TEXT} bytes"
        );
        let (head, print_fmt) = text.split_once("\nprint fmt:").unwrap_or((text, ""));
        let values = |key: &'static str| {
            head.lines()
                .filter_map(move |line| Some(line.trim_start().strip_prefix(key)?.trim()))
        };
        let name = values("name:").next().context("the format has no name")?;
        let id = values("ID:").find_map(|id| id.parse().ok());
        let mut fields = values("field:")
            .map(|line| {
                Field::parse(line)
                    .with_context(|| format!("bad field `{}`", printable(line.as_bytes())))
            })
            .collect::<Result<Vec<_>>>()?;
        for field in fields.iter_mut().skip_while(|field| field.common) {
            field.common = false;
        }
        Ok(Self {
            system: system.to_owned(),
            name: name.to_owned(),
            id: id.context("the format has no ID")?,
            fields,
            print_fmt: print_fmt.trim().to_owned(),
            text: text.to_owned(),
        })
    }

    /// `system:name`.
    pub fn full_name(&self) -> String {
        format!("{}:{}", self.system, self.name)
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// The fields after the common header.
    pub fn own_fields(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter().filter(|field| !field.common)
    }

    /// Where the last fixed field ends. Dynamic data follows.
    pub fn fixed_size(&self) -> usize {
        let ends = self.fields.iter().map(|field| field.offset + field.size);
        ends.max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "name: tick\nID: 7\nformat:\n\
        \tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n\
        \tfield:char comm[16];\toffset:8;\tsize:16;\tsigned:0;\n\
        \tfield:int common_goal;\toffset:24;\tsize:4;\tsigned:1;\n\n\
        print fmt: \"comm=%s\", REC->comm\n";

    #[test]
    fn a_format_gives_its_identity_fields_and_print_format() {
        let format = Format::parse("demo", TEXT).unwrap();
        assert_eq!((&*format.full_name(), format.id), ("demo:tick", 7));
        let own: Vec<&str> = format.own_fields().map(|field| &*field.name).collect();
        assert_eq!(own, ["comm", "common_goal"]);
        assert_eq!(format.fixed_size(), 28);
        assert_eq!(format.print_fmt, "\"comm=%s\", REC->comm");
    }

    #[test]
    fn a_field_beyond_any_record_is_refused() {
        let text = TEXT.replace("offset:24", "offset:18446744073709551615");
        let error = format!("{:#}", Format::parse("demo", &text).unwrap_err());
        assert!(error.contains("common_goal") && error.contains("beyond"));
    }
}
