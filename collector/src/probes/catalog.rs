//! The files in a recording's scope, and the probes that an event pattern names in them.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use super::functions::{DemangledName, EntryOrReturn, FunctionTable};
use super::loader::{LibrarySearch, open_real};
use super::lttng::LttngTracepoints;
use super::names::OtherNames;
use super::{CallStep, InodeId, Probe, ProbeSite, ProbedFile, ProbedProcess, calls, select, usdt};
use crate::spec::{EventKind, LogLevel, Pattern};
use crate::text::did_you_mean;

/// With more files than this remembered, all are forgotten, and read again when they are mapped.
const MOST_SEEN: usize = 1 << 16;

/// A probe that a pattern names.
#[derive(Clone, Debug)]
pub struct MatchedProbe {
    pub probe: Probe,
    /// The file that holds it, unless the kernel does.
    pub file: Option<Arc<ProbedFile>>,
    pub demangled: Option<Arc<DemangledName>>,
    pub on_return: bool,
    pub level: LogLevel,
}

impl MatchedProbe {
    /// Whether `site`, which is one of its own, takes the kernel's return probe.
    pub fn is_return_probe(&self, site: &ProbeSite) -> bool {
        self.on_return && site.step().is_none_or(|step| step == CallStep::ReturnProbe)
    }
}

/// One file, read once.
#[derive(Debug)]
pub struct ScannedFile {
    pub binary: Arc<ProbedFile>,
    probes: Vec<Probe>,
    lttng: LttngTracepoints,
    functions: OnceCell<Arc<FunctionTable>>,
    /// Kept only while rules are being resolved.
    other_names: OnceCell<OtherNames>,
    pub search: SearchScope,
    /// When we last saw a target map it.
    pub last_mapped: Instant,
}

/// Whether a pattern with no path looks in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SearchScope {
    /// A target has mapped it.
    Included,
    /// Only the patterns that name it look in it.
    NotMapped,
    /// A target has mapped it, but the recording could not take its probes.
    LeftOut,
}

/// Where patterns are looked up. It grows as the targets load files.
#[derive(Debug, Default)]
pub struct ProbeFiles {
    procfs: PathBuf,
    loader: LibrarySearch,
    /// The processes under whose roots a path is resolved.
    viewers: Vec<ProbedProcess>,
    sources: Vec<ScannedFile>,
    /// The source that each path in a pattern stands for.
    named: HashMap<PathBuf, InodeId>,
    /// The files with no probes that targets have mapped, each with the time of its last change:
    /// they are not held open, so their inodes may be used again.
    seen: HashSet<(InodeId, i64)>,
    /// The libraries of the command, which a pattern may name without a directory.
    linked: Vec<PathBuf>,
    kernel: Option<Arc<FunctionTable>>,
}

impl ProbeFiles {
    pub fn new(procfs: &Path) -> Self {
        Self {
            procfs: procfs.to_owned(),
            loader: LibrarySearch::of_environment(),
            ..Self::default()
        }
    }

    /// Adds the program that `command` will run, and its libraries.
    pub fn add_command(&mut self, command: &OsStr) -> Result<()> {
        let files = self.loader.command_files(command)?;
        self.linked = files.iter().map(|file| file.path().to_owned()).collect();
        for file in files {
            self.add_file(file)?;
        }
        Ok(())
    }

    /// The paths of the command's program, and then of its libraries.
    pub fn command_files(&self) -> &[PathBuf] {
        &self.linked
    }

    /// Resolves the paths in patterns as the process `pid` would.
    pub fn view_from(&mut self, pid: u32) {
        self.viewers.push(ProbedProcess::new(&self.procfs, pid));
    }

    /// Adds the files that the process `pid` has mapped.
    pub fn add_process(&mut self, pid: u32) -> Result<()> {
        for file in ProbedProcess::new(&self.procfs, pid).files()? {
            if let Err(error) = self.add_file(file) {
                log::warn!("{error:#}; its probes are left out");
            }
        }
        Ok(())
    }

    /// Adds a file that a target maps, and tells whether that adds to what can be found.
    pub fn add_file(&mut self, binary: ProbedFile) -> Result<bool> {
        if let Some(index) = self.position(binary.id()) {
            let source = &mut self.sources[index];
            source.last_mapped = Instant::now();
            let is_new = source.search == SearchScope::NotMapped;
            if is_new {
                source.search = SearchScope::Included;
            }
            return Ok(is_new);
        }
        if self.seen.len() == MOST_SEEN {
            self.seen.clear();
        }
        let version = (binary.id(), binary.changed());
        if !self.seen.insert(version) {
            return Ok(false);
        }
        let source = ScannedFile::read(binary, SearchScope::Included)?;
        if source.probes.is_empty() && source.lttng.is_empty() {
            return Ok(false);
        }
        self.seen.remove(&version);
        self.sources.push(source);
        Ok(true)
    }

    pub fn set_search(&mut self, id: InodeId, search: SearchScope) {
        if let Some(index) = self.position(id) {
            self.sources[index].search = search;
        }
    }

    /// The files that it holds a descriptor of.
    pub fn open_files(&self) -> impl Iterator<Item = &ScannedFile> {
        self.sources.iter()
    }

    /// Whether a pattern gives the path of `file`.
    pub fn is_named(&self, file: &ScannedFile) -> bool {
        self.named.values().any(|&id| id == file.binary.id())
    }

    /// Closes `files`. One that a target maps again comes back as a new file.
    pub fn release(&mut self, files: &[InodeId]) {
        self.named.retain(|_, id| !files.contains(id));
        self.sources.retain(|s| !files.contains(&s.binary.id()));
    }

    /// Frees the demangled names and those of debug files. They are large, and a debug file may be
    /// installed before the next rule comes.
    pub fn forget_other_names(&mut self) {
        for source in &mut self.sources {
            source.other_names.take();
        }
    }

    /// Whether `path` stands for a file.
    pub fn knows(&self, path: &Path) -> bool {
        self.named.contains_key(path)
    }

    /// Forgets the paths that are not `wanted`, and closes the files that only they led to.
    pub fn retain_paths(&mut self, wanted: impl Fn(&Path) -> bool) {
        self.named.retain(|path, _| wanted(path));
        let named: HashSet<InodeId> = self.named.values().copied().collect();
        (self.sources)
            .retain(|s| s.search != SearchScope::NotMapped || named.contains(&s.binary.id()));
    }

    /// Reads the kernel's functions, unless that was done. `traceable` gives ftrace's list of them.
    pub fn add_kernel(&mut self, traceable: impl FnOnce() -> Option<String>) -> Result<()> {
        if self.kernel.is_none() {
            let path = self.procfs.join("kallsyms");
            let text = fs::read_to_string(&path);
            let text = text.with_context(|| format!("cannot read {}", path.display()))?;
            self.kernel = Some(FunctionTable::of_kernel(&text, traceable().as_deref()).into());
        }
        Ok(())
    }

    /// The probes that `kind` names. It fails when `kind` names a file, or the kernel, and
    /// nothing in it; with no file named, more may come.
    pub fn find(&mut self, kind: &EventKind) -> Result<Vec<MatchedProbe>> {
        let edge = |ret: &bool| {
            if *ret {
                EntryOrReturn::Return
            } else {
                EntryOrReturn::Entry
            }
        };
        match kind {
            EventKind::Usdt {
                path: None,
                pattern,
            } => Ok(self.search(pattern)),
            EventKind::Usdt {
                path: Some(path),
                pattern,
            } => {
                let index = self.resolve(path)?;
                self.usdt_in(&self.sources[index], pattern)
            }
            EventKind::Uprobe { path, pattern, ret } => {
                let index = self.resolve(path)?;
                let source = &self.sources[index];
                let own = source.functions()?;
                let others = || source.other_names(own, &self.viewers);
                let mut found = select::in_file(&source.binary, own, others, pattern, edge(ret))?;
                match calls::place_sites(&source.binary, &mut found)? {
                    Some(refusal) if found.is_empty() => bail!(refusal),
                    Some(refusal) => log::warn!("left out of {pattern}: {refusal}"),
                    None => {}
                }
                Ok(found)
            }
            EventKind::Kprobe { pattern, ret } => {
                let kernel = self.kernel.as_ref();
                let kernel = kernel.context("the kernel's functions were not read")?;
                select::in_kernel(kernel, pattern, edge(ret))
            }
            _ => Ok(Vec::new()),
        }
    }

    /// The USDT probes that `pattern` names in the files in scope.
    pub fn search(&self, pattern: &Pattern) -> Vec<MatchedProbe> {
        self.searched()
            .flat_map(|source| self.usdt(source, pattern))
            .collect()
    }

    /// `"; did you mean ...?"` with the USDT probes in scope whose names are near `wrong`.
    pub fn suggest(&self, wrong: &str) -> String {
        did_you_mean(wrong, self.searched().flat_map(ScannedFile::names))
    }

    fn searched(&self) -> impl Iterator<Item = &ScannedFile> {
        (self.sources.iter()).filter(|source| source.search == SearchScope::Included)
    }

    /// A complaint if `kind`, which has been found, also matches functions that cannot be probed.
    pub fn left_out(&self, kind: &EventKind) -> Option<String> {
        let EventKind::Uprobe { path, pattern, .. } = kind else {
            return None;
        };
        let source = &self.sources[self.position(*self.named.get(path)?)?];
        let why = source.functions.get()?.ifuncs_in(pattern)?;
        Some(format!("left out of {pattern} in {}: {why}", source.binary))
    }

    /// A complaint for each LTTng-UST file whose tracepoints have no notes.
    pub fn missing_notes(&self) -> Vec<String> {
        let ids = self.sources.iter().map(|source| source.binary.id());
        ids.filter_map(|id| self.missing_notes_of(id)).collect()
    }

    pub fn missing_notes_of(&self, id: InodeId) -> Option<String> {
        let source = &self.sources[self.position(id)?];
        let noted = self.sources.iter().flat_map(ScannedFile::names);
        source
            .lttng
            .lacks_notes(noted)
            .then(|| without_notes(&source.binary))
    }

    /// A complaint for each LTTng-UST file whose log levels cannot be read.
    pub fn missing_levels(&self) -> Vec<String> {
        let stripped = self.sources.iter().filter(|s| s.lttng.lost_levels());
        let complain = |source: &ScannedFile| {
            let (file, level) = (&source.binary, LogLevel::DEFAULT);
            format!(
                "{file} is stripped, so its log levels are unknown and count as {level}; \
                 trace a copy that has its symbol table"
            )
        };
        stripped.map(complain).collect()
    }

    fn usdt(&self, source: &ScannedFile, pattern: &Pattern) -> Vec<MatchedProbe> {
        let named = source.probes.iter().filter(|probe| {
            pattern.matches(&probe.name) || pattern.matches(&probe.event["sdt_".len()..])
        });
        let found = named.map(|probe| {
            // A provider may be built into another file than the calls of its tracepoints.
            let mut definers = std::iter::once(source).chain(&self.sources);
            let level = definers.find_map(|source| source.lttng.level(&probe.name));
            MatchedProbe {
                probe: probe.clone(),
                file: Some(source.binary.clone()),
                demangled: None,
                on_return: false,
                level: level.unwrap_or(LogLevel::DEFAULT),
            }
        });
        found.collect()
    }

    fn usdt_in(&self, source: &ScannedFile, pattern: &Pattern) -> Result<Vec<MatchedProbe>> {
        let file = &source.binary;
        if source.lttng.lacks_notes(source.names()) {
            bail!(without_notes(file));
        }
        ensure!(!source.probes.is_empty(), "{file} has no USDT probes");
        let found = self.usdt(source, pattern);
        let near = || did_you_mean(pattern.as_str(), source.names());
        ensure!(!found.is_empty(), "{file} has no probe {pattern}{}", near());
        Ok(found)
    }

    fn position(&self, id: InodeId) -> Option<usize> {
        self.sources.iter().position(|s| s.binary.id() == id)
    }

    /// The index of the source that a pattern calls `path`. It stays the same file until that is
    /// released, or no rule names it.
    fn resolve(&mut self, path: &Path) -> Result<usize> {
        if let Some(index) = self.named.get(path).and_then(|&id| self.position(id)) {
            return Ok(index);
        }
        let binary = self.open(path)?;
        let id = binary.id();
        let index = self.position(id).unwrap_or(self.sources.len());
        if index == self.sources.len() {
            self.sources
                .push(ScannedFile::read(binary, SearchScope::NotMapped)?);
        }
        self.named.insert(path.to_owned(), id);
        Ok(index)
    }

    /// Prefers the file that a target runs, since the one now at its path may be a newer one.
    fn open(&self, path: &Path) -> Result<ProbedFile> {
        let bare = path.to_str().filter(|name| !name.contains('/'));
        let is_called = |candidate: &Path| {
            let name = candidate.file_name().unwrap_or_default().to_string_lossy();
            let rest = bare.and_then(|bare| name.strip_prefix(bare));
            candidate == path || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(".so"))
        };
        for process in &self.viewers {
            let mapped = process.files()?.into_iter().find(|f| is_called(f.path()));
            let under_root = || path.is_absolute().then(|| process.file(path).ok())?;
            if let Some(file) = mapped.or_else(under_root) {
                return Ok(file);
            }
        }
        if let Some(linked) = self.linked.iter().find(|linked| is_called(linked)) {
            return ProbedFile::open(linked);
        }
        match bare.filter(|_| !path.exists()) {
            None => open_real(path),
            Some(name) => match self.loader.program(name.as_ref()) {
                Ok(program) => open_real(&program),
                Err(_) => (self.loader.installed_library(name))
                    .with_context(|| format!("there is no file, program or library {name}")),
            },
        }
    }
}

impl ScannedFile {
    fn read(mut binary: ProbedFile, search: SearchScope) -> Result<Self> {
        binary.remember_build();
        Ok(Self {
            probes: usdt::probes(&binary)?,
            lttng: LttngTracepoints::read(&binary)?,
            functions: OnceCell::new(),
            other_names: OnceCell::new(),
            binary: Arc::new(binary),
            search,
            last_mapped: Instant::now(),
        })
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.probes.iter().map(|probe| probe.name.as_str())
    }

    fn functions(&self) -> Result<&Arc<FunctionTable>> {
        if let Some(functions) = self.functions.get() {
            return Ok(functions);
        }
        let functions = FunctionTable::of_file(&self.binary)?;
        Ok(self.functions.get_or_init(|| functions.into()))
    }

    fn other_names(&self, own: &FunctionTable, viewers: &[ProbedProcess]) -> Result<&OtherNames> {
        if let Some(names) = self.other_names.get() {
            return Ok(names);
        }
        let roots = Vec::from_iter(viewers.iter().map(ProbedProcess::root));
        let names = OtherNames::read(&self.binary, own, &roots)?;
        Ok(self.other_names.get_or_init(|| names))
    }
}

fn without_notes(file: &ProbedFile) -> String {
    format!(
        "{file} has LTTng-UST tracepoints but no USDT notes for them; compile it with \
         -DLTTNG_UST_HAVE_SDT_INTEGRATION, which needs <sys/sdt.h>"
    )
}
