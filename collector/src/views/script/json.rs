//! A sample as one line of JSON.

use super::addresses::{AddressPrinter, PrintedFrame};
use super::branch_memory::put_branches_json;
use super::columns::ScriptField;
use super::events::EventStyle;
use super::head::{TaskKey, TaskTextCache};
use crate::perfdata::{Sample, Tasks};
use crate::tracefmt::put;

pub fn sample(
    out: &mut Vec<u8>,
    sample: &Sample,
    style: &EventStyle,
    who: TaskKey,
    recent: &mut TaskTextCache,
    addresses: &mut AddressPrinter,
) {
    out.extend_from_slice(&style.label);
    put::decimal(out, sample.time, 1);
    recent.put(out, who, |out| task(out, who, addresses.symbols.tasks()));
    out.extend_from_slice(b",\"period\":");
    put::decimal(out, sample.period, 1);
    if let Some(call) = &style.call {
        call.put_json(out, sample.raw);
    }
    out.extend_from_slice(b",\"fields\":");
    match &style.printer {
        Some(printer) => printer.json(sample.raw, out),
        None => out.extend_from_slice(b"{}"),
    }
    if style.columns.has(ScriptField::Ip) {
        out.extend_from_slice(b",\"stack\":[");
        let start = out.len();
        addresses.frames(sample, style, |found| {
            out.extend((out.len() > start).then_some(b','));
            frame(out, &found);
        });
        out.push(b']');
    }
    let (columns, symbols) = (style.columns, &mut addresses.symbols);
    if columns.has_memory() {
        addresses.memory.put_json(out, sample, columns, symbols);
    }
    if columns.has_branches() {
        put_branches_json(out, sample, columns, symbols);
    }
    out.push(b'}');
}

fn task(out: &mut Vec<u8>, who: TaskKey, tasks: &Tasks) {
    out.extend_from_slice(b",\"cpu\":");
    match who.cpu {
        Some(cpu) => put::decimal(out, cpu.into(), 1),
        None => out.extend_from_slice(b"null"),
    }
    out.extend_from_slice(b",\"pid\":");
    put::signed(out, who.pid.into());
    out.extend_from_slice(b",\"tid\":");
    put::signed(out, who.tid.into());
    out.extend_from_slice(b",\"comm\":");
    match tasks.comm(who.tid) {
        Some(comm) => put::json_string(out, comm),
        None => put::json_string(out, tasks.name(who.tid).as_bytes()),
    }
}

/// The address is a string, since many JSON readers round numbers as large as the kernel's.
pub fn frame(out: &mut Vec<u8>, frame: &PrintedFrame) {
    out.extend_from_slice(b"{\"ip\":\"");
    put::address(out, frame.at.ip);
    out.extend_from_slice(b"\",\"dso\":");
    put::json_string(out, frame.module.as_bytes());
    if let Some((name, offset)) = frame.function {
        out.extend_from_slice(b",\"symbol\":");
        put::json_string(out, name.as_bytes());
        out.extend_from_slice(b",\"offset\":");
        put::decimal(out, offset, 1);
    }
    if let Some((file, line)) = frame.source.and_then(|at| at.file.as_ref().zip(at.line)) {
        out.extend_from_slice(b",\"file\":");
        put::json_string(out, file.as_bytes());
        out.extend_from_slice(b",\"line\":");
        put::decimal(out, line.into(), 1);
    }
    if frame.inlined {
        out.extend_from_slice(b",\"inlined\":true");
    }
    out.push(b'}');
}
