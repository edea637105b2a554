//! What a recording says of the code that it mapped, and the module that fits that.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustc_hash::FxHashMap;

use super::elf::Elf;
use super::finder::{FileProblem, SymbolOptions};
use super::kernel;
use super::mapped::{is_inode, written_since};
use super::module::Module;
use super::running::{KERNEL, VDSO};
use crate::perfdata::{BuildId, ClockData, Mapping, Metadata, Mmap};

/// How the kernel names memory that no file backs.
const ANONYMOUS: [&str; 8] = [
    "//anon",
    "[anon",
    "/dev/zero",
    "/anon_hugepage",
    "[heap]",
    "[stack",
    "/SYSV",
    "/memfd:",
];

pub fn is_anonymous(path: &[u8]) -> bool {
    (ANONYMOUS.iter()).any(|name| path.starts_with(name.as_bytes()))
}

/// What makes two user mappings one module.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum ModuleKey {
    File(PathBuf, Option<BuildId>),
    Jit(i32),
    /// A source file.
    Python(Box<[u8]>),
}

/// The last mapping of a file that has no build id.
struct LastMapping {
    when: Option<SystemTime>,
    inode: Option<u64>,
}

pub struct RecordedModules {
    pub release: String,
    build_ids: FxHashMap<PathBuf, BuildId>,
    /// The recording was made here, so the times and numbers of files mean something.
    here: bool,
    clock: Option<ClockData>,
    new_mappings: FxHashMap<Vec<u8>, LastMapping>,
}

impl RecordedModules {
    pub fn new(metadata: &Metadata, options: &SymbolOptions) -> Self {
        let host = rustix::system::uname();
        let here = options.symfs.is_none() && host.nodename().to_str() == Ok(&metadata.hostname);
        let build_ids = metadata.build_ids.iter();
        Self {
            release: metadata.os_release.clone(),
            build_ids: build_ids.map(|file| (file.path.clone(), file.id)).collect(),
            here,
            clock: metadata.clock,
            new_mappings: FxHashMap::default(),
        }
    }

    /// Takes in a further file of the same boot, and tells whether it has another build of a file.
    pub fn add_file(&mut self, metadata: &Metadata) -> bool {
        self.clock = metadata.clock;
        let mut rebuilt = false;
        for file in &metadata.build_ids {
            rebuilt |= self.build_ids.insert(file.path.clone(), file.id) != Some(file.id);
        }
        rebuilt
    }

    pub fn observe(&mut self, mmap: &Mmap) {
        if mmap.kernel && mmap.path.starts_with(KERNEL.as_bytes()) {
            self.build_ids
                .extend(mmap.build_id.map(|id| (KERNEL.into(), id)));
        } else if self.here && mmap.build_id.is_none() {
            // A mapping without a time was there when the recording began.
            let wall = |clock: ClockData| clock.wall_ns(mmap.origin.time.max(clock.time));
            let when = (self.clock).map(|clock| UNIX_EPOCH + Duration::from_nanos(wall(clock)));
            let earlier = self.new_mappings.get(mmap.path).and_then(|last| last.when);
            let new_mapping = LastMapping {
                when: when.max(earlier),
                inode: mmap.inode.map(|inode| inode.number).filter(|&n| n != 0),
            };
            self.new_mappings.insert(mmap.path.to_vec(), new_mapping);
        }
    }

    /// Forgets the times and inodes of the files that have no build id.
    pub fn forget_mappings(&mut self) {
        self.new_mappings = FxHashMap::default();
    }

    pub fn build_id(&self, mapping: &Mapping) -> Option<BuildId> {
        let listed = || self.build_ids.get(&mapping.file.path).copied();
        let id = mapping.file.build_id.or_else(listed);
        id.filter(|id| id.as_bytes().iter().any(|&byte| byte != 0))
    }

    pub fn kernel_build_id(&self) -> Option<BuildId> {
        self.build_ids.get(Path::new(KERNEL)).copied()
    }

    pub fn origin(&self, pid: i32, mapping: &Mapping) -> ModuleKey {
        let (path, id) = (&mapping.file.path, self.build_id(mapping));
        match id.is_none() && is_anonymous(path.as_os_str().as_bytes()) {
            true => ModuleKey::Jit(pid),
            false => ModuleKey::File(path.clone(), id),
        }
    }

    pub fn load(&self, path: &Path, id: Option<BuildId>, options: &SymbolOptions) -> Module {
        let binary = match id {
            _ if path == Path::new(VDSO) => {
                let same_kernel = kernel::is_running(&self.release, self.kernel_build_id());
                options.vdso(id.as_ref(), same_kernel)
            }
            _ if !path.is_absolute() => return Module::bare(path, id),
            Some(id) => options.binary(path, Some(&id)),
            None => options
                .binary(path, None)
                .and_then(|elf| self.unchanged(elf)),
        };
        Module::of_file(path, id, binary, options)
    }

    /// Without a build id, only its inode and its time tell that a file is not the recorded one.
    fn unchanged(&self, elf: Elf) -> Result<Elf, FileProblem> {
        let then = self.new_mappings.get(elf.path().as_os_str().as_bytes());
        if let Some((then, now)) = then.zip(elf.path().metadata().ok())
            && (then.inode.is_some_and(|inode| !is_inode(&now, inode))
                || !is_injected(elf.path()) && then.when.is_some_and(|at| written_since(&now, at)))
        {
            return Err(FileProblem::Changed);
        }
        Ok(elf)
    }
}

/// `perf inject --jit` writes `jitted-PID-N.so` after the recording, and backdates its mapping.
fn is_injected(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    name.starts_with(b"jitted-") && name.ends_with(b".so")
}
