//! The fields of a probe's event: one format for readers, and a layout for each site.

use std::collections::BTreeSet;

use anyhow::Result;
use collector_ebpf::probe::{self, ArgumentLayout, FIRST_ARGUMENT_OFFSET, IP_OFFSET};
use zerocopy::FromZeros;

use crate::plan::span_formats::FormatBuilder;
use crate::probes::{ProbeArgument, ProbeSite, Register, UsdtOperand};
use crate::tracefmt::{Field, Format};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ProbeFieldType {
    Unsigned,
    Signed,
    /// A register of a function, whose meaning we do not know.
    Bits,
    Text,
}

impl ProbeFieldType {
    /// The type of `argument` in its event, unless one of `sites` has it where we cannot read.
    fn of(
        argument: &ProbeArgument,
        sites: &[&ProbeSite],
        strings: &BTreeSet<String>,
    ) -> Option<Self> {
        let all = sites.iter().flat_map(|site| &site.arguments);
        let namesakes = all.filter(|other| other.name == argument.name);
        let operands = namesakes.map(|other| other.operand.as_ref().ok());
        let operands: Vec<&UsdtOperand> = operands.collect::<Option<_>>()?;
        Some(if strings.contains(&argument.name) {
            Self::Text
        } else if argument.text.is_empty() {
            Self::Bits
        } else if operands.iter().any(|operand| operand.signed) {
            Self::Signed
        } else {
            Self::Unsigned
        })
    }
}

/// The format that tracefs would have for `event`, had `perf probe` defined it on `sites`. The
/// arguments named in `strings` are text.
pub fn format(
    event: &str,
    id: u16,
    sites: &[&ProbeSite],
    strings: &BTreeSet<String>,
) -> Result<Format> {
    let (system, name) = event.split_once(':').unwrap_or(("probe", event));
    let mut text = FormatBuilder::new();
    text.declare("unsigned long __probe_ip", IP_OFFSET, 8, false);
    text.print("(%lx)", "REC->__probe_ip");
    let longest = sites.iter().max_by_key(|site| site.arguments.len());
    let arguments = longest.into_iter().flat_map(|site| &site.arguments);
    let fields = arguments.filter_map(|a| Some((&a.name, ProbeFieldType::of(a, sites, strings)?)));
    for ((name, kind), offset) in fields.zip((FIRST_ARGUMENT_OFFSET..).step_by(8)) {
        let (c_type, size, signed, conversion) = match kind {
            ProbeFieldType::Unsigned => ("u64", 8, false, "%llu"),
            ProbeFieldType::Signed => ("s64", 8, true, "%lld"),
            ProbeFieldType::Bits => ("u64", 8, false, "0x%llx"),
            ProbeFieldType::Text => ("__data_loc char[]", 4, true, r#"\"%s\""#),
        };
        let value = match kind {
            ProbeFieldType::Text => format!("__get_str({name})"),
            _ => format!("REC->{name}"),
        };
        text.declare(&format!("{c_type} {name}"), offset, size, signed);
        text.print(&format!("{name}={conversion}"), &value);
    }
    text.finish(system, name, id)
}

/// The fields of a probe's format that are its arguments.
pub fn arguments(format: &Format) -> impl Iterator<Item = &Field> {
    format
        .own_fields()
        .filter(|field| field.offset >= FIRST_ARGUMENT_OFFSET)
}

/// How the kernel fills the fields of `format` at `site`. One that the site lacks is 0, or empty.
pub fn layout(format: &Format, site: &ProbeSite) -> ArgumentLayout {
    let mut layout = ArgumentLayout::new_zeroed();
    for (field, place) in arguments(format).zip(&mut layout.operands) {
        let argument = site.arguments.iter().find(|a| a.name == field.name);
        let operand = argument.and_then(|argument| argument.operand.as_ref().ok());
        *place = encode(&operand.copied().unwrap_or_default(), field.is_string());
        layout.count += 1;
        layout.strings += u32::from(field.is_string());
    }
    layout
}

fn encode(operand: &UsdtOperand, is_text: bool) -> probe::ProbeOperand {
    let offset =
        |register: Option<_>| register.map_or(probe::ProbeOperand::NO_REGISTER, Register::offset);
    let flag = |on: bool, flag: u16| if on { flag } else { 0 };
    probe::ProbeOperand {
        constant: operand.constant,
        base: offset(operand.base),
        index: offset(operand.index),
        scale: operand.scale,
        size: operand.size.max(1),
        flags: flag(operand.in_memory, probe::ProbeOperand::MEMORY)
            | flag(operand.signed, probe::ProbeOperand::SIGNED)
            | flag(is_text, probe::ProbeOperand::STRING),
    }
}
