//! The files that a command will map, found as the kernel and the dynamic loader will find them.
//! Nothing is run.

use std::collections::{HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, iter};

use anyhow::{Context, Result, bail};
use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH};

use super::ProbedFile;
use crate::text::until_nul;

/// The kernel's limits on a `#!` line, and on scripts that interpret scripts.
const SHEBANG_LENGTH: u64 = 256;
const SHEBANG_DEPTH: usize = 5;

/// What steers the search for programs and libraries.
#[derive(Clone, Debug, Default)]
pub struct LibrarySearch {
    path: Vec<PathBuf>,
    library_path: Vec<PathBuf>,
    preload: Vec<OsString>,
    /// The contents of `ld.so.cache`.
    cache: Vec<u8>,
}

/// The directories that one file adds to the search for the libraries that it needs.
#[derive(Clone, Default)]
struct RunPath {
    /// Its `DT_RPATH` and those of the files that led to it.
    inherited: Vec<PathBuf>,
    runpath: Vec<PathBuf>,
}

impl LibrarySearch {
    /// The loader that a child of ours gets.
    pub fn of_environment() -> Self {
        let directories = |list: OsString| env::split_paths(&list).collect();
        let mut preload = env::var("LD_PRELOAD").unwrap_or_default() + " ";
        preload += &fs::read_to_string("/etc/ld.so.preload").unwrap_or_default();
        let preload = preload.split([' ', ':', '\n', '\t']);
        Self {
            path: directories(env::var_os("PATH").unwrap_or("/bin:/usr/bin".into())),
            library_path: env::var_os("LD_LIBRARY_PATH").map_or(Vec::new(), directories),
            preload: preload
                .filter(|name| !name.is_empty())
                .map(From::from)
                .collect(),
            cache: fs::read("/etc/ld.so.cache").unwrap_or_default(),
        }
    }

    /// The program that runs `command`, then its libraries.
    pub fn command_files(&self, command: &OsStr) -> Result<Vec<ProbedFile>> {
        let mut path = self.program(command)?;
        for _ in 0..SHEBANG_DEPTH {
            match interpreter(&path) {
                Some(interpreter) => path = self.program(&interpreter)?,
                None => return self.with_libraries(open_real(&path)?),
            }
        }
        bail!("the #! lines of {} nest too deeply", command.display())
    }

    /// The file that the shell would run for `name`.
    pub fn program(&self, name: &OsStr) -> Result<PathBuf> {
        if name.as_bytes().contains(&b'/') {
            return Ok(name.into());
        }
        let runnable = |path: &PathBuf| {
            fs::metadata(path).is_ok_and(|m| m.is_file() && m.permissions().mode() & 0o111 != 0)
        };
        let found = self.path.iter().map(|dir| dir.join(name)).find(runnable);
        found.with_context(|| format!("{}: command not found", name.display()))
    }

    /// The installed library called `name`, with or without its `.so.N`.
    pub fn installed_library(&self, name: &str) -> Option<ProbedFile> {
        let versioned = format!("{name}.so");
        let named = cache_entries(&self.cache)
            .filter(|(key, _)| *key == name.as_bytes() || key.starts_with(versioned.as_bytes()));
        named
            .map(|(_, path)| path)
            .find_map(|path| open_real(path).ok())
    }

    /// `program` and all that it needs, breadth first. A missing library is left to the real
    /// loader to report.
    fn with_libraries(&self, program: ProbedFile) -> Result<Vec<ProbedFile>> {
        let mut names: HashSet<OsString> = HashSet::new();
        let mut ids = HashSet::from([program.id()]);
        let mut queue = VecDeque::from([(program, RunPath::default())]);
        let mut files = Vec::new();
        while let Some((file, loaded_by)) = queue.pop_front() {
            let (mut needed, search) = needs(&file, loaded_by)?;
            if files.is_empty() {
                needed.splice(..0, self.preload.iter().cloned());
            }
            needed.retain(|name| names.insert(name.clone()));
            for library in needed.iter().flat_map(|name| self.library(name, &search)) {
                if ids.insert(library.id()) {
                    queue.push_back((library, search.clone()));
                }
            }
            files.push(file);
        }
        Ok(files)
    }

    /// The library called `name`. Where it has builds for several generations of CPU, all of them.
    fn library(&self, name: &OsStr, search: &RunPath) -> Vec<ProbedFile> {
        if name.as_bytes().contains(&b'/') {
            return open_real(name.as_ref()).into_iter().collect();
        }
        let inherited = search
            .inherited
            .iter()
            .filter(|_| search.runpath.is_empty());
        let chosen = inherited.chain(&self.library_path).chain(&search.runpath);
        let cached = cache_entries(&self.cache).filter(|(key, _)| *key == name.as_bytes());
        let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
        let defaults = [
            &multiarch,
            &multiarch["/usr".len()..],
            "/lib64",
            "/usr/lib64",
            "/lib",
            "/usr/local/lib",
            "/usr/lib",
        ];
        chosen
            .map(|dir| builds(dir, name))
            .chain([cached.map(|(_, path)| path.to_owned()).collect()])
            .chain(defaults.iter().map(|dir| builds(dir.as_ref(), name)))
            .map(|paths| {
                paths
                    .iter()
                    .filter_map(|path| open_real(path).ok())
                    .collect()
            })
            .find(|found: &Vec<ProbedFile>| !found.is_empty())
            .unwrap_or_default()
    }
}

/// Opens a file under the name that the kernel will report for its mappings.
pub(super) fn open_real(path: &Path) -> Result<ProbedFile> {
    ProbedFile::open(&fs::canonicalize(path).unwrap_or_else(|_| path.to_owned()))
}

/// Where `dir` may hold the library `name`.
fn builds(dir: &Path, name: &OsStr) -> Vec<PathBuf> {
    let tuned = fs::read_dir(dir.join("glibc-hwcaps")).into_iter().flatten();
    let dirs = tuned.flatten().map(|entry| entry.path());
    dirs.chain([dir.to_owned()])
        .map(|dir| dir.join(name))
        .collect()
}

/// The names of the files that `file` needs, and where it says to look.
fn needs(file: &ProbedFile, loaded_by: RunPath) -> Result<(Vec<OsString>, RunPath)> {
    let origin = file.path().parent().unwrap_or(Path::new("."));
    let origin = origin.to_string_lossy();
    let expand = |text: &OsStr| {
        let text = text.to_string_lossy().replace("${ORIGIN}", "$ORIGIN");
        OsString::from(text.replace("$ORIGIN", &origin))
    };
    file.inspect(|image| {
        let directories = |tag| -> Result<Vec<PathBuf>> {
            let lists = image.dynamic_strings(tag)?.into_iter().map(expand);
            Ok(lists
                .flat_map(|list| Vec::from_iter(env::split_paths(&list)))
                .collect())
        };
        let search = RunPath {
            inherited: [directories(DT_RPATH)?, loaded_by.inherited].concat(),
            runpath: directories(DT_RUNPATH)?,
        };
        let needed = iter::chain(image.dynamic_strings(DT_NEEDED)?, image.interpreter());
        Ok((needed.map(expand).collect(), search))
    })
}

/// The program that a script's `#!` line names, looking through `env`.
fn interpreter(script: &Path) -> Option<OsString> {
    let mut head = Vec::new();
    let file = script.is_file().then(|| File::open(script))?.ok()?;
    file.take(SHEBANG_LENGTH).read_to_end(&mut head).ok()?;
    let line = head.strip_prefix(b"#!")?.split(|&b| b == b'\n').next()?;
    let mut words = line
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty());
    let first = words.next()?;
    let through_env = words.find(|word| !word.starts_with(b"-") && !word.contains(&b'='));
    let program = through_env.filter(|_| first.ends_with(b"/env"));
    Some(OsStr::from_bytes(program.unwrap_or(first)).to_owned())
}

/// The names and paths in glibc's `ld.so.cache`.
fn cache_entries(cache: &[u8]) -> impl Iterator<Item = (&[u8], &Path)> {
    const HEADER: usize = 48;
    const ENTRY: usize = 24;
    // A table in the older format may come first.
    let start = memchr::memmem::find(cache, b"glibc-ld.so.cache1.1");
    let cache = &cache[start.unwrap_or(cache.len())..];
    let word = |bytes: &[u8], at: usize| {
        Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
    };
    let string = move |entry, at| Some(until_nul(cache.get(word(entry, at)?..)?));
    let entries = cache.get(HEADER..).unwrap_or_default().chunks_exact(ENTRY);
    entries
        .take(word(cache, 20).unwrap_or(0))
        .filter_map(move |entry| {
            let path = Path::new(OsStr::from_bytes(string(entry, 8)?));
            Some((string(entry, 4)?, path))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_own_files_are_the_ones_that_the_loader_mapped() {
        let program = env::current_exe().unwrap();
        let loader = LibrarySearch::of_environment();
        let predicted = loader.command_files(program.as_os_str()).unwrap();
        let process = super::super::ProbedProcess::new("/proc".as_ref(), std::process::id());
        let ids = |files: &[ProbedFile]| files.iter().map(ProbedFile::id).collect::<HashSet<_>>();
        assert_eq!(ids(&predicted), ids(&process.files().unwrap()));
    }

    #[test]
    fn a_script_leads_to_its_interpreter() {
        let dir = tempfile::tempdir().unwrap();
        let script = dir.path().join("script");
        for (line, expected) in [
            ("#!/bin/sh -e\necho", Some("/bin/sh")),
            ("#! /usr/bin/env python3\r\n", Some("python3")),
            ("#!/usr/bin/env -S A=b perl -w", Some("perl")),
            ("echo", None),
        ] {
            fs::write(&script, line).unwrap();
            assert_eq!(interpreter(&script), expected.map(From::from), "{line}");
        }
        fs::write(&script, format!("#!{}", script.display())).unwrap();
        let error = LibrarySearch::default().command_files(script.as_os_str());
        assert!(error.unwrap_err().to_string().contains("nest too deeply"));
    }
}
