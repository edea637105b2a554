//! Recognises the files that an output must not replace: programs and recordings.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;

use anyhow::{Result, bail};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};

use super::{PRIVATE, SafePath, kind};

const EXECUTABLE: u32 = 0o111;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ProtectedFile {
    /// With the reason to think so.
    Program(&'static str),
    Recording,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WriteMode {
    Replace,
    /// Nothing is lost, so the executable bit, which some logs have, does not protect a file.
    Append,
}

impl SafePath {
    /// Refuses to let a recording take this name, if that would cost a program. An earlier
    /// recording is kept as `.old`, which replaces what had that name.
    pub fn check_recording_may_replace(&self) -> Result<()> {
        self.refuse_program(&self.name, WriteMode::Replace)?;
        match self.occupant() {
            Some(old) if old.st_size > 0 => {
                self.refuse_program(&self.sibling("old"), WriteMode::Replace)
            }
            _ => Ok(()),
        }
    }

    /// Refuses to let any other output take this name, if a program or a recording has it.
    pub(super) fn check_document_may_write(&self, mode: WriteMode) -> Result<()> {
        let is_recording = |name| self.protected(name, mode) == Some(ProtectedFile::Recording);
        // `perf record --threads` writes the header to `data`, and bare records to `data.N`.
        let number = (self.name.to_str()).and_then(|name| name.strip_prefix("data."));
        let is_part = number.is_some_and(|n| n.parse::<u32>().is_ok()) && self.occupant().is_some();
        if is_recording(&self.name) || is_part && is_recording(OsStr::new("data")) {
            let path = self.path.display();
            bail!("{path} is a recording, and is not overwritten; name another file");
        }
        self.refuse_program(&self.name, mode)
    }

    fn refuse_program(&self, name: &OsStr, mode: WriteMode) -> Result<()> {
        match self.protected(name, mode) {
            Some(ProtectedFile::Program(reason)) => bail!(
                "{} is a program ({reason}), and is not overwritten; the word after the flag \
                 names the file to write, so name another or remove this one first",
                self.path.with_file_name(name).display()
            ),
            _ => Ok(()),
        }
    }

    fn protected(&self, name: &OsStr, mode: WriteMode) -> Option<ProtectedFile> {
        // Only a descriptor's link is written through. Any other would merely lose its name.
        let (at, open) = match self.is_in_proc() {
            true => (AtFlags::empty(), OFlags::empty()),
            false => (AtFlags::SYMLINK_NOFOLLOW, OFlags::NOFOLLOW),
        };
        let stat = fs::statat(&self.dir, name, at).ok()?;
        if kind(&stat) != FileType::RegularFile || stat.st_size == 0 {
            return None;
        }
        let flags = open | OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let mut head = Vec::new();
        if let Ok(file) = fs::openat(&self.dir, name, flags, Mode::empty()) {
            // A file that cannot be read is judged by its mode.
            let _ = File::from(file).take(8).read_to_end(&mut head);
        }
        match &head[..] {
            b"PERFILE2" | b"2ELIFREP" => Some(ProtectedFile::Recording),
            [0x7f, b'E', b'L', b'F', ..] => Some(ProtectedFile::Program("an ELF file")),
            [b'#', b'!', ..] => Some(ProtectedFile::Program("a script")),
            _ if mode == WriteMode::Append => None,
            _ if stat.st_mode & EXECUTABLE != 0 && self.keeps_modes() => {
                Some(ProtectedFile::Program("it is executable"))
            }
            _ => None,
        }
    }

    /// FAT, NTFS and shared folders call every file executable, even one that we have just made.
    fn keeps_modes(&self) -> bool {
        let made = self.draft(PRIVATE).ok();
        let stat = made.and_then(|(_draft, file)| fs::fstat(file).ok());
        !self.is_in_proc() && stat.is_none_or(|stat| stat.st_mode & EXECUTABLE == 0)
    }
}
