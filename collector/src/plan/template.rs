//! Tells the programs, from an event's format, how to build its record and whom it is about.

use anyhow::{Result, ensure};
use collector_ebpf::scope::OtherTasks;
use collector_ebpf::table::{MAX_DYNAMIC_FIELDS, MAX_USER_FIELDS, RecordTemplate, UserMemoryField};

use super::event::{Event, EventSource, SpanKind};
use super::transport::needs_the_kernel;
use crate::perfdata::AttrFlag;
use crate::perfdata::attr::sample;
use crate::tracefmt::{Field, FieldKind, Format};

/// The template of `event`, without its rules.
pub fn of(event: &Event) -> Result<RecordTemplate> {
    let mut template = RecordTemplate::default();
    // A span's record starts as that of its beginning, if that is an event.
    let begin = match event.span.as_deref() {
        Some(SpanKind::Pair { begin, .. } | SpanKind::Function { begin, .. }) => begin,
        _ => event,
    };
    let is_syscall = (begin.format.iter()).any(|format| format.system == "syscalls")
        || matches!(event.span.as_deref(), Some(SpanKind::Syscall { .. }));
    if event.has_stacks() {
        // The kernel's stack at a system call would show only the tracepoint.
        if !is_syscall && !event.attr.has(AttrFlag::ExcludeCallchainKernel) {
            template.flags |= RecordTemplate::KERNEL_STACK;
        }
        if !event.attr.has(AttrFlag::ExcludeCallchainUser) {
            template.flags |= RecordTemplate::USER_STACK;
        }
    }
    if event.unwinds {
        template.flags |= RecordTemplate::UNWINDS;
    }
    if event.source == EventSource::Sampling {
        if needs_the_kernel(&event.attr) {
            template.flags |= RecordTemplate::NATIVE;
        } else if event.attr.sample_type & sample::REGS_USER != 0 {
            template.flags |= RecordTemplate::LINK_REGISTER;
        }
        return Ok(template);
    }
    let Some(format) = &event.format else {
        return Ok(template);
    };
    if is_in_spin_lock(format) {
        template.flags |= RecordTemplate::IN_SPIN_LOCK;
    }
    template.format_id = format.id as u16;
    template.size = format.fixed_size() as u16;
    let begin_format = begin.format.as_ref().unwrap_or(format);
    template.kernel_size = begin_format.fixed_size() as u16;
    if event.source == EventSource::Probe {
        return Ok(template);
    }
    if let Some(kind) = event.span.as_deref() {
        let offset = |name| format.field(name).map_or(0, |field| field.offset as u16);
        template.duration_at = offset("duration");
        template.result_at = match kind {
            SpanKind::Syscall { .. } => offset("ret"),
            SpanKind::Function { .. } => offset("retval"),
            _ => 0,
        };
        template.flags |= match (kind, format.name.as_str()) {
            (SpanKind::Syscall { .. }, "sys_exit" | "sys_exit_group") => {
                RecordTemplate::NEVER_RETURNS
            }
            (SpanKind::Syscall { .. }, "sys_execve" | "sys_execveat") => {
                RecordTemplate::REPLACES_MEMORY
            }
            _ => 0,
        };
    }
    let dynamic: Vec<&Field> = format
        .own_fields()
        .filter(|field| field.is_dynamic())
        .collect();
    let limit = if is_syscall {
        MAX_USER_FIELDS
    } else {
        MAX_DYNAMIC_FIELDS
    };
    ensure!(
        dynamic.len() <= limit,
        "it has more than {limit} fields of variable length"
    );
    for (index, field) in dynamic.into_iter().enumerate() {
        if is_syscall {
            template.user[index] = user_field(begin_format, field);
        }
        match field.kind {
            FieldKind::RelLoc { .. } => {
                template.dynamic[index] = field.offset as u16 | RecordTemplate::RELATIVE
            }
            _ => template.dynamic[index] = field.offset as u16,
        }
    }
    template.number_at = format
        .field("__syscall_nr")
        .map_or(0, |field| field.offset as u16);
    Ok(template)
}

/// Whether taking or releasing a spin lock can hit the event, judged by its name.
fn is_in_spin_lock(format: &Format) -> bool {
    let functions = ["spin_", "preempt_count_", "lock_acquire", "lock_release"];
    format.system == "preemptirq" || functions.iter().any(|part| format.name.contains(part))
}

/// From Linux 6.19, `__NAME_val` holds what the argument `NAME` points to.
fn user_field(format: &Format, field: &Field) -> UserMemoryField {
    let name = field
        .name
        .strip_prefix("__")
        .and_then(|name| name.strip_suffix("_val"));
    let arguments: Vec<&Field> = format
        .own_fields()
        .filter(|field| !field.is_dynamic())
        .collect();
    let position = arguments
        .iter()
        .position(|argument| Some(argument.name.as_str()) == name);
    let offset = |position: Option<usize>| arguments.get(position?).map(|field| field.offset as u8);
    let text = field.is_string()
        && !format
            .print_fmt
            .contains(&format!("__print_dynamic_array({}", field.name));
    let (address, length) = match (format.name.as_str(), name.unwrap_or_default()) {
        // These point to memory that the call has yet to fill, or to no string at all.
        (_, "list" | "shmaddr") => (None, None),
        ("sys_enter_kexec_file_load", _) => (position, position.and_then(|at| at.checked_sub(1))),
        ("sys_enter_sethostname" | "sys_enter_setdomainname", _) => {
            (position, position.map(|at| at + 1))
        }
        _ if text => (position, None),
        _ => (position, position.map(|at| at + 1)),
    };
    UserMemoryField {
        location: field.offset as u8,
        address: offset(address).unwrap_or(0),
        length: offset(length).unwrap_or(0),
        text: text.into(),
    }
}

/// The other tasks that a scheduler event is about.
pub fn others(format: &Format) -> OtherTasks {
    let mut others = OtherTasks::default();
    // These are about the current task, and their `pid` can be an argument or a dead task's.
    if format.system != "sched" || format.name.starts_with("sched_process_") {
        return others;
    }
    let fields = ["pid", "next_pid", "src_pid", "dst_pid"]
        .into_iter()
        .filter_map(|name| format.field(name));
    for (place, field) in others.offsets.iter_mut().zip(fields) {
        *place = field.offset.try_into().unwrap_or(0);
    }
    others.is_switch = (format.name == "sched_switch").into();
    others
}
