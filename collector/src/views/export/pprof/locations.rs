//! A profile's frames as pprof's locations, with their functions and mappings.

use rustc_hash::FxHashMap;

use super::PprofOptions;
use super::proto::{Function, Line, Location, Mapping, StringTable};
use crate::profile::{FrameId, Profile, is_library};
use crate::symbols::{CodeLocation, ModuleId, SourceFrame, Symbolizer};
use crate::text::printable;

const PAGE: u64 = 4096;
/// The distance between the addresses at which two libraries are shown.
const FILE_SPACING: u64 = 1 << 32;

/// pprof's ids start at 1.
pub fn id_of(frame: FrameId) -> u64 {
    u64::from(frame) + 1
}

fn is_program(module: ModuleId, symbols: &Symbolizer) -> bool {
    !is_library(symbols.module(module).name())
}

#[derive(Default)]
pub struct CodeTables {
    pub functions: Vec<Function>,
    /// By name and file.
    function_ids: FxHashMap<(i64, i64), u64>,
    mappings: Vec<(ModuleId, Mapping)>,
    /// By module, and by how far an address is from its offset in the file.
    mapping_indices: FxHashMap<(ModuleId, u64), usize>,
}

impl CodeTables {
    pub fn location(
        &mut self,
        profile: &mut Profile,
        id: FrameId,
        options: &PprofOptions,
        strings: &mut StringTable,
    ) -> Location {
        let at = profile.frames()[id as usize].location();
        let source = (!options.no_source).then(|| profile.symbols.inlined(at));
        let source = source.as_deref().unwrap_or_default();
        let (own, calls) = (source.last(), &source[..source.len().saturating_sub(1)]);
        let calls = calls.iter().filter(|_| !options.no_inline);
        let calls = calls.filter_map(|call| Some((call.function.as_deref()?, Some(call))));
        let name = (at.symbol.map(|id| profile.symbols.symbol(id).name))
            .or_else(|| own?.function.as_deref());
        let line: Vec<Line> = (calls.chain(name.map(|name| (name, own))))
            .map(|(name, source)| self.line(name, source, strings))
            .collect();
        let mut location = Location {
            id: id_of(id),
            mapping_id: 0,
            address: at.address,
            line,
        };
        if at.module != ModuleId::UNKNOWN {
            self.place(&mut location, at, &profile.symbols, strings);
        }
        location
    }

    fn line(&mut self, name: &str, at: Option<&SourceFrame>, strings: &mut StringTable) -> Line {
        let file = at.and_then(|at| at.file.as_deref()).unwrap_or_default();
        let (name, filename) = (
            strings.index(name),
            strings.index(&printable(file.as_bytes())),
        );
        let id = self.function_ids.entry((name, filename));
        Line {
            function_id: *id.or_insert_with(|| {
                let id = self.functions.len() as u64 + 1;
                self.functions.push(Function { id, name, filename });
                id
            }),
            line: at.and_then(|at| at.line).unwrap_or(0).into(),
        }
    }

    /// Gives `location` its address, and a mapping that covers it.
    ///
    /// A profile sums processes that have a file at different addresses. So a file is shown once,
    /// at its link-time addresses, and a library above a base of its own, clear of the programs. As
    /// pprof expects, a caller's address is inside its call.
    fn place(
        &mut self,
        location: &mut Location,
        at: CodeLocation,
        symbols: &Symbolizer,
        strings: &mut StringTable,
    ) {
        let is_linked = !at.kernel && at.address < FILE_SPACING;
        let base = match is_linked && !is_program(at.module, symbols) {
            true => at.module.index() as u64 * FILE_SPACING,
            false => 0,
        };
        let [address, offset] = [at.address, at.offset].map(|it| match at.after_call {
            true => it.saturating_sub(1),
            false => it,
        });
        let key = (at.module, address.wrapping_sub(offset));
        let index = *self.mapping_indices.entry(key).or_insert_with(|| {
            let module = symbols.module(at.module);
            let build_id = module.build_id().map(|id| id.to_string());
            let mapping = Mapping {
                id: self.mappings.len() as u64 + 1,
                memory_start: u64::MAX,
                filename: strings.index(module.path()),
                build_id: strings.index(&build_id.unwrap_or_default()),
                ..Mapping::default()
            };
            self.mappings.push((at.module, mapping));
            self.mappings.len() - 1
        });
        let mapping = &mut self.mappings[index].1;
        (location.mapping_id, location.address) = (mapping.id, base + address);
        let page = location.address - location.address % PAGE;
        if page < mapping.memory_start {
            mapping.memory_start = page;
            mapping.file_offset = u64::from(is_linked) * offset.saturating_sub(address % PAGE);
        }
        mapping.memory_limit = mapping.memory_limit.max(page.saturating_add(PAGE));
        let has_lines = location.line.iter().any(|line| line.line != 0);
        mapping.has_functions |= !location.line.is_empty();
        mapping.has_filenames |= has_lines;
        mapping.has_line_numbers |= has_lines;
        mapping.has_inline_frames |= location.line.len() > 1;
    }

    /// Programs come before libraries and the kernel, since pprof names a profile after the first.
    pub fn mappings(&mut self, symbols: &Symbolizer) -> Vec<Mapping> {
        (self.mappings).sort_by_key(|&(module, _)| !is_program(module, symbols));
        self.mappings.iter().map(|&(_, mapping)| mapping).collect()
    }
}
