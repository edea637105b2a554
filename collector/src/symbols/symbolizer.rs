//! From an address in a task to a module and a symbol, and from a sample to its stack.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::Result;
use collector_ebpf::python::FRAME_ADDRESSES;
use rustc_hash::{FxHashMap, FxHashSet};

use super::callers::Caller;
use super::elf::Machine;
use super::finder::{FileProblem, SymbolOptions};
use super::generated::GeneratedSymbols;
use super::kernel::{self, KernelSymbols};
use super::module::{Module, ModuleId};
use super::recent::AddressCache;
use super::recorded::{ModuleKey, RecordedModules};
use super::runtimes;
use super::source::{self, SourceFrame, SourceLine};
use super::truncation;
use super::unwind::Unwinder;
use crate::perfdata::{
    CodeName, CpuMode, FileId, GeneratedFunction, Mapping, Metadata, NextFile, Record, Sample,
    Tasks,
};
use crate::threads;

/// Numbers the symbols of all modules from 0, and those that the recording names from 2^31.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SymbolId(u32);

impl SymbolId {
    const GENERATED: u32 = 1 << 31;

    /// Its index among the [`GeneratedSymbols`], if it is one of them.
    fn generated(self) -> Option<u32> {
        self.0.checked_sub(Self::GENERATED)
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    /// Demangled, and fit for a terminal.
    pub name: &'a str,
    pub module: ModuleId,
    pub start: u64,
    pub end: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CodeLocation {
    /// As the task saw it.
    pub ip: u64,
    pub module: ModuleId,
    /// In the terms of the module's symbols: the link-time address in a file, `ip` elsewhere.
    pub address: u64,
    /// What perf prints for an address without a name: the offset in a file, `ip` elsewhere.
    pub offset: u64,
    pub symbol: Option<SymbolId>,
    pub kernel: bool,
    /// It is a return address, so its symbol and source are those of the instruction before.
    pub after_call: bool,
}

impl CodeLocation {
    pub fn unknown(ip: u64, kernel: bool) -> Self {
        Self {
            ip,
            module: ModuleId::UNKNOWN,
            address: ip,
            offset: ip,
            symbol: None,
            kernel,
            after_call: false,
        }
    }
}

/// Give it every record that is not a sample, in order. A module is read when it is first hit.
pub struct Symbolizer {
    options: SymbolOptions,
    recorded: RecordedModules,
    pub(super) machine: Option<Machine>,
    tasks: Tasks,
    pub(super) modules: Vec<Module>,
    /// The id of each module's first symbol.
    first_symbols: Vec<u32>,
    by_origin: FxHashMap<ModuleKey, ModuleId>,
    by_file: FxHashMap<FileId, ModuleId>,
    /// For the mappings that are not executable.
    pub(super) data_modules: FxHashMap<FileId, ModuleId>,
    by_ksymbol: FxHashMap<GeneratedFunction, ModuleId>,
    kernel: Option<(KernelSymbols, ModuleId)>,
    loading_kernel: Option<JoinHandle<(KernelSymbols, Module)>>,
    truncations: Option<ModuleId>,
    generated: GeneratedSymbols,
    /// By the address, and a word of the pid and two flags: in the kernel, and a return address.
    recent: AddressCache<(u64, u64), Caller, 8192>,
    inlined: FxHashMap<(ModuleId, u64), Arc<[SourceFrame]>>,
    pub(super) unwinder: Unwinder,
}

impl Symbolizer {
    pub fn new(options: SymbolOptions, metadata: &Metadata) -> Self {
        Self {
            recorded: RecordedModules::new(metadata, &options),
            generated: GeneratedSymbols::new(&metadata.code_names, options.names),
            options,
            machine: Machine::named(&metadata.arch),
            tasks: Tasks::default(),
            modules: vec![Module::bare("[unknown]".as_ref(), None)],
            first_symbols: vec![0],
            by_origin: FxHashMap::default(),
            by_file: FxHashMap::default(),
            data_modules: FxHashMap::default(),
            by_ksymbol: FxHashMap::default(),
            kernel: None,
            loading_kernel: None,
            truncations: None,
            recent: AddressCache::default(),
            inlined: FxHashMap::default(),
            unwinder: Unwinder::default(),
        }
    }

    #[inline]
    pub fn observe(&mut self, record: &Record) {
        if matches!(
            record,
            Record::Mmap(_)
                | Record::Comm(_)
                | Record::Fork(_)
                | Record::Ksymbol(_)
                | Record::CodeName(_)
        ) {
            self.recent.invalidate();
            self.generated.observe(record, &self.tasks);
        }
        match record {
            Record::Mmap(mmap) => self.recorded.observe(mmap),
            Record::NextFile(file) => self.begin_file(file),
            _ => {}
        }
        self.tasks.observe(record);
    }

    /// The modules stay, since a profile's frames are in them.
    fn begin_file(&mut self, file: &NextFile) {
        self.recent.invalidate();
        self.generated.begin_file(file);
        if file.new_boot {
            self.recorded = RecordedModules::new(file.metadata, &self.options);
            self.machine = Machine::named(&file.metadata.arch);
            (self.tasks, self.kernel, self.loading_kernel) = (Tasks::default(), None, None);
            self.by_file.clear();
            self.data_modules.clear();
        } else if self.recorded.add_file(file.metadata) {
            // perf's mappings name a file by its path alone.
            let of_users = FxHashSet::from_iter(self.by_origin.values());
            self.by_file
                .retain(|_, module| !of_users.contains(&*module));
        }
    }

    /// Roughly the bytes that [`Symbolizer::forget_modules`] would free.
    pub fn size_of_modules(&self) -> usize {
        let symbols: usize = self.modules.iter().map(|module| module.table.len()).sum();
        let others = self.tasks.file_count() + self.inlined.len() + self.generated.symbol_count();
        1024 * self.modules.len() + 80 * symbols + 300 * others
    }

    /// Keeps only what the records have said of the tasks that run. Modules are read again as they
    /// are hit, and they and their symbols get new ids.
    pub fn forget_modules(&mut self) {
        let empty = Self::new(self.options.clone(), &Metadata::default());
        let old = std::mem::replace(self, empty);
        (self.recorded, self.machine, self.tasks) = (old.recorded, old.machine, old.tasks);
        self.generated = old.generated;
        self.generated.forget_symbols();
        self.tasks.forget_unmapped_files();
        self.recorded.forget_mappings();
    }

    pub fn tasks(&self) -> &Tasks {
        &self.tasks
    }

    /// Looks up addresses as of `time` from now on, and tells whether any has another name there.
    #[inline]
    pub fn advance(&mut self, time: u64) -> bool {
        let has_changed = self.generated.advance(time);
        if has_changed {
            self.recent.invalidate();
        }
        has_changed
    }

    /// Where `sample` was taken.
    #[inline]
    pub fn sample(&mut self, sample: &Sample) -> CodeLocation {
        self.advance(sample.time);
        self.locate_in(sample.pid, sample.mode, sample.ip)
    }

    #[inline]
    pub(super) fn locate_in(&mut self, pid: i32, mode: CpuMode, ip: u64) -> CodeLocation {
        match mode {
            CpuMode::Kernel | CpuMode::User => self.locate(pid, mode == CpuMode::Kernel, ip),
            _ => CodeLocation::unknown(ip, mode == CpuMode::GuestKernel),
        }
    }

    #[inline]
    pub fn locate(&mut self, pid: i32, kernel: bool, ip: u64) -> CodeLocation {
        self.search_cached(pid, kernel, ip, false).location
    }

    /// Where the frame is that `inner` returns to, at `ip`.
    #[inline]
    pub(super) fn locate_caller(&mut self, pid: i32, inner: CodeLocation, ip: u64) -> CodeLocation {
        let caller = self.search_cached(pid, inner.kernel, ip, true);
        match caller.past_end && self.is_interrupt_entry(inner) {
            true => self.locate(pid, inner.kernel, ip),
            false => caller.location,
        }
    }

    #[inline]
    fn search_cached(&mut self, pid: i32, kernel: bool, ip: u64, returns: bool) -> Caller {
        let pid = if kernel { -1 } else { pid };
        let flags = u64::from(kernel) << 1 | u64::from(returns);
        let key = (ip, (pid as u64) << 2 | flags);
        if let Some(answer) = self.recent.get(&key) {
            return answer;
        }
        let answer = match returns {
            true => self.search_caller(pid, kernel, ip),
            false => self.search(pid, kernel, ip).into(),
        };
        self.recent.insert(key, answer);
        answer
    }

    pub(super) fn search(&mut self, pid: i32, kernel: bool, ip: u64) -> CodeLocation {
        let location = match kernel {
            true => self.search_kernel(ip),
            false => self.search_user(pid, ip),
        };
        location.unwrap_or(CodeLocation::unknown(ip, kernel))
    }

    /// The functions that `location` is in, innermost first. All but the last were inlined. There
    /// are none without debug information.
    pub fn inlined(&mut self, location: CodeLocation) -> Arc<[SourceFrame]> {
        let address = location.address.wrapping_sub(location.after_call.into());
        if let Some(index) = location.symbol.and_then(SymbolId::generated) {
            return self.generated.source(index, address).into_iter().collect();
        }
        let frames = self.inlined.entry((location.module, address));
        let frames = frames.or_insert_with(|| {
            let dwarf = self.modules[location.module.index()].dwarf(address, &self.options);
            let frames = dwarf.map(|(dwarf, at)| source::frames(dwarf, at, self.options.names));
            frames.unwrap_or_default().into()
        });
        frames.clone()
    }

    pub fn source_line(&self, module: ModuleId, address: u64) -> Option<SourceLine> {
        let (dwarf, address) = self.module(module).dwarf(address, &self.options)?;
        source::line(dwarf, address)
    }

    /// Where to read a source file: under `--symfs` if it is there.
    pub fn source_path(&self, file: &str) -> PathBuf {
        let rooted = self.options.rooted(file.as_ref());
        if rooted.exists() { rooted } else { file.into() }
    }

    pub fn module(&self, id: ModuleId) -> &Module {
        &self.modules[id.index()]
    }

    /// The modules hit so far.
    pub fn modules(&self) -> impl Iterator<Item = ModuleId> + use<> {
        (0..self.modules.len() as u32).map(ModuleId)
    }

    pub fn symbol(&self, id: SymbolId) -> Symbol<'_> {
        if let Some(index) = id.generated() {
            return self.generated.symbol(index);
        }
        let module = self.first_symbols.partition_point(|&first| first <= id.0) - 1;
        let index = (id.0 - self.first_symbols[module]) as usize;
        let table = &self.modules[module].table;
        let range = table.range(index);
        Symbol {
            name: table.name(index),
            module: ModuleId(module as u32),
            start: range.start,
            end: range.end,
        }
    }

    pub fn symbol_at(&self, module: ModuleId, address: u64) -> Option<SymbolId> {
        let index = self.module(module).table.find(address)?;
        Some(SymbolId(self.first_symbols[module.index()] + index as u32))
    }

    pub fn symbols_of(&self, module: ModuleId) -> impl Iterator<Item = SymbolId> + use<> {
        let first = self.first_symbols[module.index()];
        (first..first + self.module(module).table.len() as u32).map(SymbolId)
    }

    /// Whether the recording names a Python or generated function for which `is_wanted` holds.
    pub fn has_generated_function(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        self.generated.has_function(is_wanted)
    }

    /// The machine code of a symbol.
    pub fn code(&self, id: SymbolId) -> Result<Vec<u8>> {
        let symbol = self.symbol(id);
        self.module(symbol.module).code(symbol.start..symbol.end)
    }

    /// The kernel symbol that holds `address`, and the offset in it.
    pub fn kernel_symbol(&mut self, address: u64) -> Option<(&str, u64)> {
        let id = self.locate(-1, true, address).symbol?;
        let symbol = self.symbol(id);
        Some((symbol.name, address - symbol.start))
    }

    fn search_user(&mut self, pid: i32, ip: u64) -> Option<CodeLocation> {
        if truncation::is_mark(ip) {
            let known = self.truncations;
            let module = known.unwrap_or_else(|| self.add(truncation::module(&self.options)));
            self.truncations = Some(module);
            return Some(self.location_in(module, ip, ip, false));
        }
        let Some(mapping) = self.tasks.mapping(pid, ip) else {
            let name = self.generated.find_unmapped(pid, ip)?;
            if FRAME_ADDRESSES.contains(&ip) {
                return Some(self.location_in_python(ip, name));
            }
            let module = self.module_for(ModuleKey::File("[generated]".into(), None), None);
            return Some(self.location_named(module, ip, name));
        };
        let file_offset = (ip - mapping.start).wrapping_add(mapping.pgoff);
        let module = match self.by_file.get(&mapping.file.id) {
            Some(&module) => module,
            None => self.user_module(pid, &mapping.clone()),
        };
        if self.module(module).is_generated()
            && let Some(name) = self.generated.find(pid, ip)
        {
            return Some(self.location_named(module, ip, name));
        }
        Some(self.location_in(module, ip, file_offset, false))
    }

    fn location_named(&mut self, module: ModuleId, ip: u64, name: Arc<CodeName>) -> CodeLocation {
        let index = self.generated.intern(module, name);
        CodeLocation {
            module,
            symbol: Some(SymbolId(SymbolId::GENERATED | index)),
            ..CodeLocation::unknown(ip, false)
        }
    }

    /// Each source file is a module, and each function one symbol, in however many processes it ran.
    fn location_in_python(&mut self, ip: u64, name: Arc<CodeName>) -> CodeLocation {
        let module = self.module_for(ModuleKey::Python(name.file.clone()), None);
        let (offset, first) = (ip - name.addresses.start, self.generated.first_like(name));
        CodeLocation {
            address: first.addresses.start.wrapping_add(offset),
            ..self.location_named(module, ip, first)
        }
    }

    fn search_kernel(&mut self, ip: u64) -> Option<CodeLocation> {
        let Some(function) = self.tasks.ksymbols().find(ip).cloned() else {
            return self.in_kernel_files(ip);
        };
        let known = self.by_ksymbol.get(&function).copied();
        let module =
            known.unwrap_or_else(|| self.add(Module::of_ksymbol(&function, &self.options)));
        self.by_ksymbol.insert(function, module);
        Some(self.location_in(module, ip, ip, true))
    }

    /// Where `ip` is in the kernel's image or modules. Unlike BPF programs, they stay where they
    /// are, so this may be asked at any point of a recording.
    pub fn in_kernel_files(&mut self, ip: u64) -> Option<CodeLocation> {
        let image = self.kernel_image();
        let Some(mapping) = self.tasks.kernel_mapping(ip) else {
            // The image's mapping leaves out its data, and code that ran only at boot.
            return Some(self.location_in(image, ip, ip, true)).filter(|at| at.symbol.is_some());
        };
        let module = match self.by_file.get(&mapping.file.id) {
            Some(&module) => module,
            None if kernel::anchor_name(mapping).is_some() => image,
            None => {
                let (kernel, _) = self.kernel.as_ref()?;
                let module = kernel.module(mapping, self.recorded.build_id(mapping), &self.options);
                let file = mapping.file.id;
                let module = self.add(module);
                *self.by_file.entry(file).or_insert(module)
            }
        };
        Some(self.location_in(module, ip, ip, true))
    }

    pub(super) fn location_in(
        &self,
        module: ModuleId,
        ip: u64,
        file_offset: u64,
        kernel: bool,
    ) -> CodeLocation {
        let (offset, address) = self.module(module).addresses(ip, file_offset);
        CodeLocation {
            module,
            address: address.unwrap_or(offset),
            offset,
            symbol: address.and_then(|address| self.symbol_at(module, address)),
            ..CodeLocation::unknown(ip, kernel)
        }
    }

    fn kernel_image(&mut self) -> ModuleId {
        if let Some((_, image)) = self.kernel {
            return image;
        }
        let loaded = self.loading_kernel.take().and_then(|it| it.join().ok());
        let (kernel, image) = loaded.unwrap_or_else(|| self.kernel_loader()());
        let image = self.add(image);
        self.kernel = Some((kernel, image));
        image
    }

    /// Has another thread read the kernel's symbols, and tells whether it is still at it.
    pub fn load_kernel_in_background(&mut self) -> bool {
        if self.kernel.is_none() && self.loading_kernel.is_none() {
            self.loading_kernel = threads::spawn("kallsyms", self.kernel_loader()).ok();
        }
        (self.loading_kernel.as_ref()).is_some_and(|thread| !thread.is_finished())
    }

    fn kernel_loader(&self) -> impl FnOnce() -> (KernelSymbols, Module) + Send + use<> {
        let (id, options) = (self.recorded.kernel_build_id(), self.options.clone());
        let kernel = KernelSymbols::new(&self.recorded.release, id, &options);
        let is_image = |mapping: &&Mapping| kernel::anchor_name(mapping).is_some();
        let mapping = self.tasks.kernel_mappings().find(is_image).cloned();
        move || {
            let image = kernel.image(mapping.as_ref(), &options);
            (kernel, image)
        }
    }

    fn user_module(&mut self, pid: i32, mapping: &Mapping) -> ModuleId {
        let origin = self.recorded.origin(pid, mapping);
        // All processes' anonymous memory is one file to `Tasks`.
        let is_file = !matches!(origin, ModuleKey::Jit(_));
        let module = self.module_for(origin, Some((pid, mapping)));
        if is_file {
            self.by_file.insert(mapping.file.id, module);
        }
        module
    }

    fn module_for(&mut self, origin: ModuleKey, mapped: Option<(i32, &Mapping)>) -> ModuleId {
        if let Some(&known) = self.by_origin.get(&origin) {
            return known;
        }
        let module = match origin {
            ModuleKey::File(ref path, id) => self.recorded.load(path, id, &self.options),
            ModuleKey::Jit(pid) => self.jit_module(pid),
            ModuleKey::Python(ref file) => Module::of_python(file),
        };
        let module = self.add(match mapped {
            Some((pid, mapping)) => module.or_from_process(pid, mapping, &self.options),
            None => module,
        });
        *self.by_origin.entry(origin).or_insert(module)
    }

    /// Its map is read only if the recording has no names for it.
    fn jit_module(&mut self, pid: i32) -> Module {
        let module = Module::of_jit(pid);
        if self.generated.has_names(pid) {
            return module;
        }
        let files = self.tasks.mappings(pid).map(|mapping| &*mapping.file.path);
        let advice = runtimes::advice(pid, files);
        match self.generated.is_recorders() {
            true => module.with_symbols(Err(FileProblem::NoMap(advice)), &self.options),
            false => module.with_map(advice, &self.options),
        }
    }

    pub(super) fn add(&mut self, module: Module) -> ModuleId {
        if let Some(problem) = module.problem() {
            log::warn!("no symbols: {problem}");
        }
        let last = self.modules.len() - 1;
        let first = self.first_symbols[last] + self.modules[last].table.len() as u32;
        self.first_symbols.push(first);
        self.modules.push(module);
        ModuleId(last as u32 + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::perfdata::{Ksymbol, Mmap};

    fn map(symbolizer: &mut Symbolizer, path: &str, start: u64, kernel: bool) {
        let mmap = crate::perfdata::testing::mmap(7, start, 0x1000, path, 0);
        symbolizer.observe(&Record::Mmap(Mmap { kernel, ..mmap }));
    }

    fn names(symbolizer: &mut Symbolizer, kernel: bool, ip: u64) -> String {
        let at = symbolizer.locate(7, kernel, ip);
        let symbol = at.symbol.map_or("?", |id| symbolizer.symbol(id).name);
        format!("{} {symbol}", symbolizer.module(at.module).name())
    }

    #[test]
    fn a_moved_kernel_and_its_modules_are_named() {
        let text = "1000 T _text\n1100 T schedule\n9000 t nat_in\t[nf_nat]\n";
        let (mut symbolizer, _file) = with_unread_kallsyms(text);
        map(&mut symbolizer, "[kernel.kallsyms]_text", 0x5000, true);
        map(&mut symbolizer, "/lib/modules/x/nf-nat.ko.xz", 0x9000, true);
        assert_eq!(names(&mut symbolizer, true, 0x9004), "[nf_nat] nat_in");
        assert_eq!(symbolizer.kernel_symbol(0x5104), Some(("schedule", 4)));
        assert_eq!(names(&mut symbolizer, true, 0x1100), "[unknown] ?");
    }

    #[test]
    fn a_module_ends_where_the_next_starts_in_either_order() {
        for order in [[0, 1], [1, 0]] {
            let mut symbolizer = with_kallsyms("1000 T _text\n9000 t a\t[a]\n9400 t b\t[b]\n");
            for (name, start) in order.map(|index| [("[a]", 0x9000), ("[b]", 0x9400)][index]) {
                map(&mut symbolizer, name, start, true);
            }
            assert_eq!(names(&mut symbolizer, true, 0x93ff), "[a] a");
            assert_eq!(names(&mut symbolizer, true, 0x9400), "[b] b");
        }
    }

    #[test]
    fn a_bpf_program_has_its_name_only_while_it_is_loaded() {
        let mut symbolizer = with_kallsyms("1000 T _text\n9000 t of_today\t[bpf]\n");
        for (name, unregister, expected) in [
            ("first", false, "first first"),
            ("second", false, "second second"),
            ("second", true, "[unknown] ?"),
        ] {
            symbolizer.observe(&Record::Ksymbol(Ksymbol {
                start: 0x9000,
                len: 16,
                name: name.as_bytes(),
                unregister,
                ..Ksymbol::default()
            }));
            assert_eq!(names(&mut symbolizer, true, 0x900f), expected);
            assert_eq!(names(&mut symbolizer, true, 0x9010), "[unknown] ?");
        }
    }

    #[test]
    fn a_kernel_frame_is_named_after_its_call_unless_none_left_it() {
        let list = "1000 T _text\n1100 T dies\n1200 T next\n1300 T ret_from_fork\n1400 T asm_irq\n";
        let mut symbolizer = with_kallsyms(list);
        let mut caller = |inner, ip| {
            let inner = symbolizer.locate(7, true, inner);
            let at = symbolizer.locate_caller(7, inner, ip);
            assert_eq!((at.ip, at.address, at.offset), (ip, ip, ip));
            symbolizer.symbol(at.symbol.unwrap()).name.to_owned()
        };
        assert_eq!(caller(0x1004, 0x1200), "dies");
        assert_eq!(caller(0x1404, 0x1200), "next");
        assert_eq!(caller(0x1004, 0x1300), "ret_from_fork");
    }

    fn with_unread_kallsyms(text: &str) -> (Symbolizer, tempfile::NamedTempFile) {
        let list = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&list, text).unwrap();
        let options = SymbolOptions {
            kallsyms: Some(list.path().into()),
            ..SymbolOptions::default()
        };
        (Symbolizer::new(options, &Metadata::default()), list)
    }

    fn with_kallsyms(text: &str) -> Symbolizer {
        let (mut symbolizer, _file) = with_unread_kallsyms(text);
        symbolizer.kernel_image();
        symbolizer
    }

    #[test]
    fn a_kernel_image_gives_symbols_and_code_wherever_it_was_loaded() {
        let options = SymbolOptions {
            vmlinux: Some("/proc/self/exe".into()),
            ..SymbolOptions::default()
        };
        let mut symbolizer = Symbolizer::new(options, &Metadata::default());
        let start = 0xffff_ffff_8100_0000;
        map(&mut symbolizer, "[kernel.kallsyms]main", start, true);
        assert_eq!(symbolizer.kernel_symbol(start + 4), Some(("main", 4)));
        let main = symbolizer.locate(7, true, start).symbol.unwrap();
        let size = symbolizer.symbol(main).end - start;
        assert_eq!(symbolizer.code(main).unwrap().len() as u64, size);
    }

    #[test]
    fn an_address_follows_what_is_mapped_there_now() {
        let mut symbolizer = Symbolizer::new(SymbolOptions::default(), &Metadata::default());
        assert_eq!(names(&mut symbolizer, false, 0x1004), "[unknown] ?");
        map(&mut symbolizer, "/missing/a.so", 0x1000, false);
        assert_eq!(names(&mut symbolizer, false, 0x1004), "a.so ?");
        map(&mut symbolizer, "//anon", 0x1000, false);
        assert_eq!(names(&mut symbolizer, false, 0x1004), "[JIT] tid 7 ?");
    }

    #[test]
    fn it_can_move_to_another_thread() {
        let symbolizer = Symbolizer::new(SymbolOptions::default(), &Metadata::default());
        let modules = std::thread::spawn(move || symbolizer.modules().count());
        assert_eq!(modules.join().unwrap(), 1);
    }
}
