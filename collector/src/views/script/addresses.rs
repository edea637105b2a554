//! Addresses as text: a sample's own, its stack, and those inside a tracepoint's record.

use super::branch_memory::MemoryPrinter;
use super::columns::{ScriptField, ScriptFields};
use super::events::EventStyle;
use crate::perfdata::{Metadata, Sample};
use crate::symbols::{CodeLocation, SourceFrame, Symbolizer};
use crate::tracefmt::{ConstantStrings, KernelAddresses, put};

pub struct AddressPrinter {
    pub symbols: Symbolizer,
    pub memory: MemoryPrinter,
    strings: ConstantStrings,
    max_stack: usize,
    stack: Vec<CodeLocation>,
}

/// A place in the code, as one line of a stack or one element of a JSON array shows it.
#[derive(Clone, Copy)]
pub struct PrintedFrame<'a> {
    pub at: CodeLocation,
    /// The function and the offset into it. For an inlined call, into the one that holds it.
    pub function: Option<(&'a str, u64)>,
    pub module: &'a str,
    pub source: Option<&'a SourceFrame>,
    pub inlined: bool,
}

impl KernelAddresses for AddressPrinter {
    fn symbol(&mut self, address: u64) -> Option<(&str, u64)> {
        self.symbols.kernel_symbol(address)
    }

    fn string(&self, address: u64) -> Option<&str> {
        self.strings.get(address)
    }
}

impl AddressPrinter {
    pub fn new(symbols: Symbolizer, metadata: &Metadata, max_stack: usize) -> Self {
        Self {
            symbols,
            memory: MemoryPrinter::default(),
            strings: ConstantStrings::parse(&metadata.tracing.printk_formats),
            max_stack,
            stack: Vec::new(),
        }
    }

    /// Visits the frames of the stack, leaf first, or the sample's own address if none is shown.
    pub fn frames(
        &mut self,
        sample: &Sample,
        style: &EventStyle,
        mut visit: impl FnMut(PrintedFrame),
    ) {
        self.stack.clear();
        if style.stacks {
            self.symbols.stack(sample, &mut self.stack);
            self.stack.truncate(self.max_stack);
        } else {
            self.stack.push(self.symbols.sample(sample));
        }
        let inline = style.stacks && style.inline;
        for &at in &self.stack {
            let wanted = inline || style.columns.has(ScriptField::Srcline);
            let sources = wanted.then(|| self.symbols.inlined(at));
            let sources = sources.as_deref().unwrap_or_default();
            let mut frame = frame(&self.symbols, at);
            frame.source = sources.first();
            if let (true, Some((_, offset)), [calls @ .., holder]) =
                (inline, frame.function, sources)
            {
                for call in calls {
                    visit(PrintedFrame {
                        function: call.function.as_deref().map(|name| (name, offset)),
                        source: Some(call),
                        inlined: true,
                        ..frame
                    });
                }
                frame.source = Some(holder);
            }
            visit(frame);
        }
    }

    /// The `ip` column and those that describe it.
    pub fn put_code(&mut self, out: &mut Vec<u8>, sample: &Sample, style: &EventStyle) {
        out.push(if style.stacks { b'\n' } else { b' ' });
        self.frames(sample, style, |frame| {
            out.extend(style.stacks.then_some(b'\t'));
            // In a stack, perf shows a user address as its offset in the file.
            let in_file = style.stacks && !frame.at.kernel;
            address(
                out,
                if in_file {
                    frame.at.offset
                } else {
                    frame.at.ip
                },
            );
            frame.put_names(out, style.columns);
            if style.columns.has(ScriptField::Srcline) {
                frame.put_source(out);
            }
            if frame.inlined {
                out.extend_from_slice(b" (inlined)");
            }
            out.extend(style.stacks.then_some(b'\n'));
        });
    }

    /// The `addr` column. That of a page fault is described like an `ip`.
    pub fn put_data(&mut self, out: &mut Vec<u8>, sample: &Sample, columns: ScriptFields) {
        use perf_event_open_sys::bindings as perf;
        const FAULTS: [u32; 3] = [
            perf::PERF_COUNT_SW_PAGE_FAULTS,
            perf::PERF_COUNT_SW_PAGE_FAULTS_MIN,
            perf::PERF_COUNT_SW_PAGE_FAULTS_MAJ,
        ];
        address(out, sample.addr);
        let attr = &sample.desc.attr;
        if attr.kind == perf::PERF_TYPE_SOFTWARE && FAULTS.map(u64::from).contains(&attr.config) {
            let at = self.symbols.locate_data(sample.pid, sample.addr);
            frame(&self.symbols, at).put_names(out, columns);
        }
    }
}

pub fn frame(symbols: &Symbolizer, at: CodeLocation) -> PrintedFrame<'_> {
    let symbol = at.symbol.map(|id| symbols.symbol(id));
    PrintedFrame {
        at,
        function: symbol.map(|symbol| (symbol.name, at.address.wrapping_sub(symbol.start))),
        module: symbols.module(at.module).path(),
        source: None,
        inlined: false,
    }
}

fn address(out: &mut Vec<u8>, value: u64) {
    let start = out.len();
    put::hex(out, value, 1);
    put::align_right(out, start, 16);
}

impl PrintedFrame<'_> {
    fn put_names(&self, out: &mut Vec<u8>, columns: ScriptFields) {
        if columns.has(ScriptField::Sym) {
            out.push(b' ');
            self.put_function(out, columns.has(ScriptField::Symoff));
        }
        if columns.has(ScriptField::Dso) && !self.inlined {
            self.put_module(out);
        }
    }

    #[inline]
    pub fn put_function(&self, out: &mut Vec<u8>, with_offset: bool) {
        let name = self.function.map_or("[unknown]", |(name, _)| name);
        out.extend_from_slice(name.as_bytes());
        if let Some((_, offset)) = self.function.filter(|_| with_offset) {
            out.push(b'+');
            put::address(out, offset);
        }
    }

    #[inline]
    pub fn put_module(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(b" (");
        put::text(out, self.module.as_bytes());
        out.push(b')');
    }

    /// `FILE:LINE` on a line of its own, or `MODULE[ADDRESS]` where that is not known.
    fn put_source(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(b"\n  ");
        let known = self.source.and_then(|at| at.file.as_deref().zip(at.line));
        let path = known.map_or(self.module, |(file, _)| file);
        put::text(out, path.rsplit('/').next().unwrap_or(path).as_bytes());
        if let Some((_, line)) = known {
            out.push(b':');
            put::decimal(out, line.into(), 1);
        } else {
            out.push(b'[');
            put::hex(out, self.at.address, 1);
            out.push(b']');
        }
    }
}
