//! Recognizes CPython in a program or a library, and finds what a walk of its frames starts from.
//! Exported symbols are enough, so the file may be stripped.

mod layouts;

use std::fs::File;
use std::ops::Range;

use anyhow::{Context, Result, anyhow, bail};
use collector_ebpf::python::{FrameKind, PythonGlobal, PythonInterpreter, PythonLayout};
use object::elf::PF_X;

use super::code_map::CodeMap;
use super::image::{ElfReadCache, ElfSymbol, ProbeElf};

/// Every version defines it, and no extension module does.
const IN_EVERY_VERSION: &str = "PyEval_EvalCode";
/// A larger table of names is not searched for that one.
const LARGEST_NAMES: u64 = 16 << 20;
/// `PY_RELEASE_LEVEL_GAMMA`. Structures are final from the first release candidate.
const RELEASE_CANDIDATE: u8 = 0xc;

/// What the programs need of the interpreter in `file`, if it holds one. The
/// error says why that interpreter's frames cannot be read.
pub fn find(file: &File) -> Option<Result<PythonInterpreter>> {
    let data = ElfReadCache::new(file);
    let image = ProbeElf::parse(&data).ok()?;
    let mentions = |table| {
        let size = image.section_range(table).map(|at| at.end - at.start);
        size.is_some_and(|size| size <= LARGEST_NAMES)
            && (image.section_data(table)).is_ok_and(|names| {
                memchr::memmem::find(names, IN_EVERY_VERSION.as_bytes()).is_some()
            })
    };
    if !mentions(".dynstr") && !mentions(".strtab") {
        return None;
    }
    let symbols = image.symbols().ok()?;
    let interpreter = Interpreter { image, symbols };
    interpreter.symbol(IN_EVERY_VERSION).ok()?;
    Some(interpreter.describe())
}

struct Interpreter<'a> {
    image: ProbeElf<'a>,
    symbols: Vec<ElfSymbol<'a>>,
}

impl Interpreter<'_> {
    fn symbol(&self, name: &str) -> Result<u64> {
        let symbol = self.symbols.iter().find(|symbol| symbol.name == name);
        Ok(symbol
            .with_context(|| format!("it has no symbol {name}"))?
            .address)
    }

    fn describe(&self) -> Result<PythonInterpreter> {
        let layout = self.layout()?;
        let got = self.image.got()?;
        // A program that embeds the library may have copies of its variables (`R_X86_64_COPY`).
        let global = |name| -> Result<_> {
            let slot = got.iter().find(|(_, entry)| entry.name == name);
            Ok(PythonGlobal {
                address: slot.map_or(self.symbol(name)?, |(&slot, _)| slot),
                is_got_slot: slot.is_some().into(),
            })
        };
        let evaluator = self.evaluator()?;
        let start = evaluator[0].start;
        let segment = self
            .image
            .code_segment(start)
            .zip(self.image.offset(start, PF_X));
        let (segment, offset) = segment.context("it is damaged")?;
        let mut interpreter = PythonInterpreter {
            segment,
            runtime: global("_PyRuntime")?,
            code_type: global("PyCode_Type")?,
            evaluator: evaluator.map(|code| [code.start, code.end - code.start]),
            layout,
        };
        interpreter.load_at(offset.wrapping_sub(start));
        Ok(interpreter)
    }

    fn layout(&self) -> Result<PythonLayout> {
        let has = |name| self.symbol(name).is_ok();
        let unknown = |what: &str| {
            let known = layouts::KNOWN;
            anyhow!("it is {what}, and only the usual builds of CPython {known} are known")
        };
        // `Py_Version` came with 3.11. Before that, each version has functions that are new in it.
        let minor = match self.symbol("Py_Version") {
            Ok(address) => {
                let version = self.image.int_at(address).context("it is damaged")?;
                let [major, minor, _, release] = version.to_be_bytes();
                if major != 3 || release >> 4 < RELEASE_CANDIDATE {
                    bail!(unknown(&format!("a preview of Python {major}.{minor}")));
                }
                minor
            }
            Err(_) if has("Py_NewRef") => 10,
            Err(_) if has("PyCMethod_New") => 9,
            Err(_) => bail!(unknown("Python 3.8 or older")),
        };
        for (symbol, build) in [
            ("_Py_DecRefShared", "free-threaded"),
            ("_Py_NegativeRefcount", "debug"),
        ] {
            if has(symbol) {
                bail!(unknown(&format!("a {build} build of Python 3.{minor}")));
            }
        }
        let layout = layouts::of(minor).ok_or_else(|| unknown(&format!("Python 3.{minor}")))?;
        match layout.kind {
            FrameKind::ENTRY => self.with_debug_offsets(layout).context("it is damaged"),
            _ => Ok(layout),
        }
    }

    /// From 3.13 `_PyRuntime` starts with `_Py_DebugOffsets`. That has the offsets that lie after
    /// large private structures, which any release may change.
    fn with_debug_offsets(&self, layout: PythonLayout) -> Option<PythonLayout> {
        let runtime = self.symbol("_PyRuntime").ok()?;
        let offset = |at| u16::try_from(self.image.int_at(runtime.checked_add(at)?)?).ok();
        (self.image.bytes_at(runtime, 8)? == b"xdebugpy").then_some(PythonLayout {
            runtime_interpreters: offset(40)?,
            interpreter_next: offset(64)?,
            interpreter_threads: offset(72)?,
            ..layout
        })
    }

    /// The code of `_PyEval_EvalFrameDefault`, and that of its cold part.
    fn evaluator(&self) -> Result<[Range<u64>; 2]> {
        let start = self.symbol("_PyEval_EvalFrameDefault")?;
        let map = CodeMap::read(&self.image)?;
        let hot = map.function(start).context("its evaluator has no size")?;
        Ok([hot, map.cold_part(start, true).unwrap_or_default()])
    }
}
