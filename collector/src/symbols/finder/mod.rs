//! Where the files of a recording are today. A file with the wrong build id is never used.

mod debuginfod;
mod download;

use std::ffi::OsStr;
use std::fmt;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use self::debuginfod::{Artifact, Debuginfod};
use super::cache::{self, CachedFileKind};
use super::demangle::NameStyle;
use super::elf::{Elf, same_build};
use super::kallsyms_file::SharedKallsyms;
use super::running;
use crate::perfdata::BuildId;

const DEBUG_ROOT: &str = "/usr/lib/debug";

/// Where to look for symbols.
#[derive(Clone, Debug)]
pub struct SymbolOptions {
    /// The root of a copy of the recorded machine's files.
    pub symfs: Option<PathBuf>,
    pub kallsyms: Option<PathBuf>,
    /// Without it, each symbolizer reads the kernel's list anew.
    pub shared_kallsyms: Option<SharedKallsyms>,
    pub vmlinux: Option<PathBuf>,
    /// perf's build-id cache.
    pub cache: Option<PathBuf>,
    /// For a live recording, whose processes can give the files that are not at their paths here.
    pub live_procfs: Option<PathBuf>,
    pub names: NameStyle,
    /// Only its cache is read, unless [`SymbolOptions::set_online`] allows more.
    pub debuginfod: Option<Debuginfod>,
}

impl Default for SymbolOptions {
    fn default() -> Self {
        Self {
            symfs: None,
            kallsyms: None,
            shared_kallsyms: None,
            vmlinux: None,
            cache: cache::default_dir(),
            live_procfs: None,
            names: NameStyle::default(),
            debuginfod: Debuginfod::from_env(),
        }
    }
}

/// Why a module's own file cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FileProblem {
    Missing,
    /// The file in its place has this build id.
    Rebuilt(Option<BuildId>),
    /// There is no build id to compare, but it is another inode or was written since.
    Changed,
    Unusable(String),
    /// Generated code has no names in the recording and no map. This is how to get them.
    NoMap(String),
}

/// A [`FileProblem`], with the module that has it.
#[derive(Clone, Debug)]
pub struct ModuleProblem {
    pub path: String,
    pub build_id: Option<BuildId>,
    pub fault: FileProblem,
}

impl fmt::Display for ModuleProblem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.path)?;
        if let Some(id) = &self.build_id {
            write!(f, " (build id {id})")?;
        }
        match &self.fault {
            FileProblem::Missing => f.write_str(" is missing")?,
            FileProblem::Rebuilt(Some(id)) => write!(f, " was rebuilt: it now has build id {id}")?,
            FileProblem::Rebuilt(None) => f.write_str(" was rebuilt: it now has no build id")?,
            FileProblem::Changed => f.write_str(" was rebuilt or replaced since it was mapped")?,
            FileProblem::Unusable(why) => return write!(f, " cannot be used: {why}"),
            FileProblem::NoMap(advice) => {
                return write!(f, " is missing; to name generated code, {advice}");
            }
        }
        f.write_str("; give --symfs a tree that has the recorded file")
    }
}

impl From<anyhow::Error> for FileProblem {
    fn from(error: anyhow::Error) -> Self {
        match error.downcast_ref().map(io::Error::kind) {
            Some(io::ErrorKind::NotFound) => Self::Missing,
            _ => Self::Unusable(error.to_string()),
        }
    }
}

/// `elf`, if it is the `wanted` build or if any will do.
pub fn checked(elf: anyhow::Result<Elf>, wanted: Option<&BuildId>) -> Result<Elf, FileProblem> {
    let elf = elf?;
    match (wanted, &elf.build_id) {
        (None, _) => Ok(elf),
        (Some(wanted), Some(found)) if same_build(wanted, found) => Ok(elf),
        _ => Err(FileProblem::Rebuilt(elf.build_id)),
    }
}

impl SymbolOptions {
    /// Sets whether a search may wait for debuginfod's servers.
    pub fn set_online(&mut self, online: bool) {
        if let Some(debuginfod) = &mut self.debuginfod {
            debuginfod.online = online;
        }
    }

    fn served(&self, artifact: Artifact, id: Option<&BuildId>, path: &Path) -> Option<Elf> {
        self.debuginfod.as_ref()?.find(artifact, id?, path)
    }

    /// The debug file that debuginfod has for the build `id` of `path`.
    pub(super) fn served_debug_file(&self, path: &Path, id: Option<&BuildId>) -> Option<Elf> {
        self.served(Artifact::Debuginfo, id, path)
    }

    /// A path of the recorded machine, on this one.
    pub(super) fn rooted(&self, path: &Path) -> PathBuf {
        match &self.symfs {
            Some(root) => root.join(path.strip_prefix("/").unwrap_or(path)),
            None => path.to_owned(),
        }
    }

    /// Where the caches would have this build: ours, and the one that came with `--symfs`.
    pub(super) fn cached(&self, id: Option<&BuildId>, kind: CachedFileKind) -> Vec<PathBuf> {
        let foreign = self.symfs.as_ref().map(|root| root.join(".debug"));
        let caches = foreign.iter().chain(&self.cache);
        caches
            .filter_map(|root| Some(cache::entry(root, id?, kind)))
            .collect()
    }

    fn first_of(paths: Vec<PathBuf>, id: Option<&BuildId>) -> impl Iterator<Item = Elf> {
        (paths.into_iter()).filter_map(move |path| checked(Elf::open(&path), id).ok())
    }

    /// The file that was mapped from `path`.
    pub(super) fn binary(&self, path: &Path, id: Option<&BuildId>) -> Result<Elf, FileProblem> {
        checked(Elf::open(&self.rooted(path)), id).or_else(|fault| {
            let mut copies = Self::first_of(self.cached(id, CachedFileKind::Elf), id);
            let served = || self.served(Artifact::Executable, id, path);
            copies.next().or_else(served).ok_or(fault)
        })
    }

    /// The recorded vDSO. Without a build id, ours will do only under the `same_kernel`.
    pub(super) fn vdso(&self, id: Option<&BuildId>, same_kernel: bool) -> Result<Elf, FileProblem> {
        let ours = || checked(running::vdso().and_then(Elf::from_anonymous), id).ok();
        Self::first_of(self.cached(id, CachedFileKind::Vdso), id)
            .next()
            .or_else(|| (id.is_some() || same_kernel).then(ours)?)
            .ok_or_else(|| FileProblem::Unusable("it came from another kernel".into()))
    }

    /// The uncompressed image of the kernel with this release and build id.
    pub(super) fn vmlinux(&self, release: &str, id: &BuildId) -> Option<Elf> {
        let usual = [
            format!("{DEBUG_ROOT}/boot/vmlinux-{release}"),
            format!("{DEBUG_ROOT}/lib/modules/{release}/vmlinux"),
            format!("/boot/vmlinux-{release}"),
            format!("/lib/modules/{release}/build/vmlinux"),
        ];
        let mut paths = self.cached(Some(id), CachedFileKind::Elf);
        paths.extend(usual.iter().map(|path| self.rooted(path.as_ref())));
        Self::first_of(paths, Some(id)).next()
    }

    /// The file with the symbols and DWARF that were stripped from `binary`, once at `path`.
    pub(super) fn debug_file(&self, path: &Path, binary: &Elf) -> Option<Elf> {
        let (id, link) = (binary.build_id.as_ref(), debug_link(binary));
        let mut paths = self.cached(id, CachedFileKind::Debug);
        paths.extend(
            debug_places(path, binary)
                .iter()
                .map(|place| self.rooted(place)),
        );
        // Without a build id, the link's checksum ties the two files together.
        let linked = |elf: &Elf| link.as_ref().is_some_and(|(_, sum)| has_crc(elf, *sum));
        Self::first_of(paths, id)
            .filter(|elf| elf.has_dwarf || elf.has_symtab)
            .filter(|elf| elf.path() != binary.path())
            .find(|elf| id.is_some() || linked(elf))
            // What lacks only DWARF is not worth a download until a source line is wanted.
            .or_else(|| self.served_debug_file(path, id.filter(|_| !binary.has_symtab)))
    }

    /// The file with the DWARF that `dwz` moved out of `elf`.
    pub(super) fn supplement(&self, elf: &Elf) -> Option<Elf> {
        let (name, id) = elf
            .with(|parsed| {
                let (name, id) = parsed.gnu_debugaltlink().ok()??;
                Some((PathBuf::from(OsStr::from_bytes(name)), BuildId::new(id)))
            })
            .ok()??;
        let path = match name.is_absolute() {
            true => self.rooted(&name),
            false => elf.path().canonicalize().ok()?.with_file_name(name),
        };
        let local = checked(Elf::open(&path), Some(&id)).ok();
        local.or_else(|| self.served_debug_file(&path, Some(&id)))
    }
}

/// Where the debug file of `binary`, which was at `path`, would be on its own machine.
pub(super) fn debug_places(path: &Path, binary: &Elf) -> Vec<PathBuf> {
    let by_id = |id| cache::link(DEBUG_ROOT.as_ref(), id).with_extension("debug");
    let mut places = Vec::from_iter(binary.build_id.as_ref().map(by_id));
    if let Some(((name, _), dir)) = debug_link(binary).zip(path.parent()) {
        let mirror = Path::new(DEBUG_ROOT).join(dir.strip_prefix("/").unwrap_or(dir));
        places.extend([dir.to_owned(), dir.join(".debug"), mirror].map(|dir| dir.join(&name)));
    }
    places
}

fn debug_link(binary: &Elf) -> Option<(PathBuf, u32)> {
    let link = binary.with(|parsed| {
        let (name, sum) = parsed.gnu_debuglink().ok()??;
        Some((PathBuf::from(OsStr::from_bytes(name)), sum))
    });
    link.ok()?
}

fn has_crc(elf: &Elf, sum: u32) -> bool {
    std::fs::read(elf.path()).is_ok_and(|bytes| crc32fast::hash(&bytes) == sum)
}
