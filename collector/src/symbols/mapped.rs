//! Reaches the very file that a traced process mapped, wherever its root is.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use super::elf::{Elf, build_id_of, open_regular};
use super::finder::{SymbolOptions, checked, debug_places};
use super::module::Module;
use crate::host::process::live_directory;
use crate::perfdata::{BuildId, Mapping, Mmap};
use crate::safe_path::fd_path;

/// A mapped file, held open so that it outlives its process and its container.
pub struct OpenMappedFile {
    pub(super) file: File,
    /// As the process saw it.
    pub path: PathBuf,
    pub id: BuildId,
    /// The file with the symbols that were stripped from it.
    pub(super) debug: Option<File>,
}

/// Whether `file` is the `inode` that was mapped. overlayfs adds its own high bits to the number.
pub(super) fn is_inode(file: &std::fs::Metadata, inode: u64) -> bool {
    file.ino() as u32 == inode as u32
}

/// Whether `file` has been written since `then`. A time in the future proves nothing.
pub(super) fn written_since(file: &std::fs::Metadata, then: SystemTime) -> bool {
    (file.modified()).is_ok_and(|written| then < written && written <= SystemTime::now())
}

/// The file that `mmap` mapped at the time `when`, if it is still the same.
pub fn open_mapped(procfs: &Path, mmap: &Mmap, when: SystemTime) -> Option<File> {
    let path = Path::new(std::ffi::OsStr::from_bytes(mmap.path));
    let inode = mmap.inode?;
    let process = live_directory(procfs, mmap.pid as u32);
    let (start, end) = (mmap.start, mmap.start.saturating_add(mmap.len));
    // The first needs privilege, the first three a process that still lives.
    let ways: [&dyn Fn() -> Result<File>; 4] = [
        &|| open_regular(&process.join(format!("map_files/{start:x}-{end:x}"))),
        &|| open_in_root(&process.join("root"), path),
        &|| open_regular(&process.join("exe")),
        &|| open_in_root("/".as_ref(), path),
    ];
    ways.iter().filter_map(|open| open().ok()).find(|file| {
        let status = file.metadata();
        status.is_ok_and(|now| is_inode(&now, inode.number) && !written_since(&now, when))
    })
}

impl Module {
    /// If its file was not found, as that of a container is not, the module of the file that the
    /// live process `pid` maps. It must have the recorded build id.
    pub(super) fn or_from_process(self, pid: i32, mapping: &Mapping, how: &SymbolOptions) -> Self {
        let (Some(procfs), Some(id), Some(_)) = (&how.live_procfs, self.build_id(), self.problem())
        else {
            return self;
        };
        let (process, path) = (live_directory(procfs, pid as u32), &mapping.file.path);
        let mapped = format!("map_files/{:x}-{:x}", mapping.start, mapping.end);
        let file = open_regular(&process.join(mapped))
            .or_else(|_| open_in_root(&process.join("root"), path));
        match checked(file.and_then(Elf::from_anonymous), Some(&id)) {
            Ok(binary) => Self::of_file(path, Some(id), Ok(binary), how),
            Err(_) => self,
        }
    }
}

impl OpenMappedFile {
    /// A file that was mapped from `path`, if it has a build id.
    pub fn new(file: File, path: &Path) -> Option<Self> {
        Some(Self {
            id: build_id_of(&file)?,
            path: path.to_owned(),
            file,
            debug: None,
        })
    }

    /// If it is stripped, also holds its debug file, from the root of the process `pid` or ours.
    pub fn open_debug_file(&mut self, procfs: &Path, pid: i32) {
        let parse = |file: &File| Elf::from_anonymous(file.try_clone().ok()?).ok();
        let Some(elf) = parse(&self.file).filter(|elf| !elf.has_symtab) else {
            return;
        };
        let places = debug_places(&self.path, &elf);
        let is_ours = |elf: Elf| elf.build_id == Some(self.id) && (elf.has_symtab || elf.has_dwarf);
        self.debug = [live_directory(procfs, pid as u32).join("root"), "/".into()]
            .iter()
            .flat_map(|root| places.iter().filter_map(|at| open_in_root(root, at).ok()))
            .find(|file| parse(file).is_some_and(is_ours));
    }
}

/// The kernel reports paths with their links resolved. A link there now was put there since, by
/// somebody who may want us to read a file that they cannot.
fn open_in_root(root: &Path, path: &Path) -> Result<File> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let root = rustix::fs::open(root, flags, Mode::empty())?;
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
    let found = openat2(root, path, flags, Mode::empty(), resolve)?;
    open_regular(&fd_path(&found))
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;
    use crate::perfdata::Inode;

    #[test]
    fn a_dead_process_leads_only_to_its_unchanged_file_and_never_through_a_link() {
        let dir = tempfile::tempdir().unwrap();
        let (file, link) = (dir.path().join("file"), dir.path().join("link"));
        std::fs::copy("/bin/sh", &file).unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();
        let opens = |path: &Path, number, when| {
            let mmap = Mmap {
                path: path.as_os_str().as_bytes(),
                inode: Some(Inode {
                    number,
                    ..Inode::default()
                }),
                ..Mmap::default()
            };
            open_mapped("/proc".as_ref(), &mmap, when).is_some()
        };
        let (inode, now) = (file.metadata().unwrap().ino(), SystemTime::now());
        assert!(opens(&file, inode, now));
        assert!(!opens(&link, inode, now));
        assert!(!opens(&file, inode + 1, now));
        assert!(!opens(&file, inode, UNIX_EPOCH));
    }
}
