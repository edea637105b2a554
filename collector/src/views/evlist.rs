//! Lists the events of a recording, as `perf evlist` does.

use anyhow::Result;

use crate::perfdata::attr::kind;
use crate::perfdata::{Attr, AttrFlag, EventDesc, Reader};
use crate::text::printable;
use crate::tracefmt::Format;

/// What is shown of each event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvlistDetail {
    Names,
    /// `-v`
    Attrs,
    /// `-g`
    Groups,
    /// `-F`
    Periods,
    /// `--trace-fields`
    Fields,
}

// The names of bits, from the lowest up.
const SAMPLE_BITS: &str = "IP TID TIME ADDR READ CALLCHAIN ID CPU PERIOD STREAM_ID RAW \
    BRANCH_STACK REGS_USER STACK_USER WEIGHT DATA_SRC IDENTIFIER TRANSACTION REGS_INTR PHYS_ADDR \
    AUX CGROUP DATA_PAGE_SIZE CODE_PAGE_SIZE WEIGHT_STRUCT";
const READ_BITS: &str = "TOTAL_TIME_ENABLED TOTAL_TIME_RUNNING ID GROUP LOST";
const BRANCH_BITS: &str = "USER KERNEL HV ANY ANY_CALL ANY_RETURN IND_CALL ABORT_TX IN_TX NO_TX \
    COND CALL_STACK IND_JUMP CALL NO_FLAGS NO_CYCLES TYPE_SAVE HW_INDEX PRIV_SAVE COUNTERS";
const FLAGS_BELOW_PRECISE: &str = "disabled inherit pinned exclusive exclude_user exclude_kernel \
    exclude_hv exclude_idle mmap comm freq inherit_stat enable_on_exec task watermark";
const FLAGS_ABOVE_PRECISE: &str = "mmap_data sample_id_all exclude_host exclude_guest \
    exclude_callchain_kernel exclude_callchain_user mmap2 comm_exec use_clockid context_switch \
    write_backward namespaces ksymbol bpf_event aux_output cgroup text_poke build_id \
    inherit_thread remove_on_exec sigtrap";
/// perf prints these sample bits last, in this order, whatever their positions.
const LATE_SAMPLE_BITS: &str = "IDENTIFIER REGS_INTR DATA_SRC WEIGHT TRANSACTION PHYS_ADDR AUX \
    CGROUP DATA_PAGE_SIZE CODE_PAGE_SIZE WEIGHT_STRUCT";

/// Lists the events of `reader`. A pipe is read to its end, since it may name them late.
pub fn describe(reader: Reader, detail: EvlistDetail) -> Result<String> {
    let mut reader = reader.unordered();
    if reader.is_pipe() {
        while reader.next_record()?.is_some() {}
    } else {
        reader.log_warnings();
    }
    let events = reader.events();
    let mut text = render(events, detail);
    if detail != EvlistDetail::Fields && events.iter().any(|e| e.attr.kind == kind::TRACEPOINT) {
        let tip = "use 'perfsieve evlist --trace-fields' to show fields for tracepoint events";
        text.extend(["# Tip: ", tip, "\n"]);
    }
    Ok(text)
}

/// A line for each event, or for each group.
pub fn render(mut events: &[EventDesc], detail: EvlistDetail) -> String {
    let mut text = String::new();
    while let [event, ..] = events {
        let (name, attr) = (&event.name, &event.attr);
        let size = match &event.group {
            Some(group) if detail == EvlistDetail::Groups => {
                (group.size as usize).clamp(1, events.len())
            }
            _ => 1,
        };
        let line = match detail {
            EvlistDetail::Groups if size > 1 => group(&events[..size]),
            EvlistDetail::Names | EvlistDetail::Groups => name.clone(),
            EvlistDetail::Attrs => format!("{name}: {}", attr_fields(attr).join(", ")),
            EvlistDetail::Periods if attr.has(AttrFlag::Freq) => {
                format!("{name}: sample_freq={}", attr.sample_period)
            }
            EvlistDetail::Periods => format!("{name}: sample_period={}", attr.sample_period),
            EvlistDetail::Fields => format!("{name}: {}", trace_fields(event)),
        };
        text.extend([&printable(line.as_bytes()), "\n"]);
        events = &events[size..];
    }
    text
}

fn group(members: &[EventDesc]) -> String {
    let group = members[0].group.as_ref();
    let name = group.and_then(|group| group.name.as_deref()).unwrap_or("");
    let members: Vec<&str> = members.iter().map(|event| event.name.as_str()).collect();
    format!("{name}{{{}}}", members.join(","))
}

fn trace_fields(event: &EventDesc) -> String {
    if event.attr.kind != kind::TRACEPOINT {
        return "(not a tracepoint)".into();
    }
    let format = event.format.as_ref();
    let Some(format) = format.and_then(|f| Format::parse(&f.system, &f.text).ok()) else {
        return "(no format)".into();
    };
    let names: Vec<&str> = format.own_fields().map(|f| f.name.as_str()).collect();
    match names.is_empty() {
        true => "(no trace field)".into(),
        false => format!("trace_fields: {}", names.join(",")),
    }
}

fn set_bits(value: u64, names: &'static str) -> impl Iterator<Item = &'static str> {
    let names = names.split(' ').enumerate();
    names.filter_map(move |(bit, name)| (value >> bit & 1 != 0).then_some(name))
}

/// `name: value` for each field that is not zero.
#[derive(Default)]
struct AttrFields(Vec<String>);

impl AttrFields {
    fn number(&mut self, name: &str, value: impl Into<i128>) {
        let value = value.into();
        self.0
            .extend((value != 0).then(|| format!("{name}: {value}")));
    }

    fn hex(&mut self, name: &str, value: u64) {
        self.0
            .extend((value != 0).then(|| format!("{name}: {value:#x}")));
    }

    fn bits(&mut self, name: &str, value: u64, names: &'static str) {
        let mut set: Vec<&str> = set_bits(value, names).collect();
        set.sort_by_key(|&bit| LATE_SAMPLE_BITS.split(' ').position(|late| late == bit));
        self.0
            .extend((value != 0).then(|| format!("{name}: {}", set.join("|"))));
    }

    fn flags(&mut self, value: u64, names: &'static str) {
        set_bits(value, names).for_each(|name| self.number(name, 1));
    }
}

fn attr_fields(attr: &Attr) -> Vec<String> {
    let mut fields = AttrFields::default();
    fields.number("type", attr.kind);
    fields.number("size", attr.size);
    fields.hex("config", attr.config);
    fields.number("{ sample_period, sample_freq }", attr.sample_period);
    fields.bits("sample_type", attr.sample_type, SAMPLE_BITS);
    fields.bits("read_format", attr.read_format, READ_BITS);
    fields.flags(attr.flags, FLAGS_BELOW_PRECISE);
    fields.number("precise_ip", attr.precise_ip());
    fields.flags(attr.flags >> AttrFlag::MmapData as u32, FLAGS_ABOVE_PRECISE);
    fields.number("{ wakeup_events, wakeup_watermark }", attr.wakeup_events);
    fields.number("bp_type", attr.bp_type);
    fields.hex("{ bp_addr, config1 }", attr.config1);
    fields.hex("{ bp_len, config2 }", attr.config2);
    fields.bits("branch_sample_type", attr.branch_sample_type, BRANCH_BITS);
    fields.hex("sample_regs_user", attr.sample_regs_user);
    fields.number("sample_stack_user", attr.sample_stack_user);
    fields.number("clockid", attr.clockid);
    fields.hex("sample_regs_intr", attr.sample_regs_intr);
    fields.number("aux_watermark", attr.aux_watermark);
    fields.number("sample_max_stack", attr.sample_max_stack);
    fields.number("aux_sample_size", attr.aux_sample_size);
    fields.number("sig_data", attr.sig_data);
    fields.0
}
