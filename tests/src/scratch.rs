//! A test's own directory, and the commands that run in it.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Cmd, ScriptEvent, Summary, locate, program, tool};

/// A temporary directory that is its commands' working directory and `HOME`.
///
/// Command lines are split as a shell would split them, with no expansion.
pub struct Scratch(TempDir);

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

#[track_caller]
pub(crate) fn words(line: &str) -> Vec<String> {
    shlex::split(line).unwrap_or_else(|| panic!("unbalanced quotes in {line:?}"))
}

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::with_prefix("perfsieve-").expect("a temporary directory"))
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root().join(name)
    }

    /// Writes a file, and the directories above it.
    #[track_caller]
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.with_file_name(""))
            .and_then(|()| fs::write(&path, contents))
            .unwrap_or_else(|error| panic!("cannot write {name}: {error}"));
        path
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name))
            .unwrap_or_else(|error| panic!("cannot read {name}: {error}"))
    }

    /// Any program, with no arguments yet.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Cmd {
        let mut command = Command::new(program);
        command
            .current_dir(self.root())
            .env("HOME", self.root())
            .env("PATH", locate::search_path())
            .env("LC_ALL", "C")
            .env("RUST_LIB_BACKTRACE", "0")
            .env_remove("XDG_CACHE_HOME")
            .env_remove("SUDO_UID")
            .env_remove("SUDO_GID");
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"DEBUGINFOD_") {
                command.env_remove(name);
            }
        }
        Cmd::new(command)
    }

    /// A whole command line, such as `workload calls 5`.
    #[track_caller]
    pub fn command(&self, line: &str) -> Cmd {
        let words = words(line);
        self.program(&words[0]).args(&words[1..])
    }

    #[track_caller]
    pub fn perfsieve(&self, args: &str) -> Cmd {
        self.program(program("perfsieve")).args(words(args))
    }

    /// Stock perf, with tracefs and without its plugins.
    #[track_caller]
    pub fn perf(&self, args: &str) -> Cmd {
        self.program("perf").args(words(args)).with_tracefs()
    }

    /// A shell script, in which `perf` runs as [`Scratch::perf`] runs it.
    pub fn sh(&self, script: &str) -> Cmd {
        self.program("sh").args(["-ec", script]).with_tracefs()
    }

    /// A program of an unpacked package: `unpacked("redis-server", "usr/bin/redis-cli ping")`.
    #[track_caller]
    pub fn unpacked(&self, package: &str, line: &str) -> Cmd {
        let (root, words) = (tool(package), words(line));
        let libraries = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
        let libraries = format!("{0}/usr/{libraries}:{0}/{libraries}", root.display());
        self.program(root.join(&words[0]))
            .args(&words[1..])
            .env("LD_LIBRARY_PATH", libraries)
    }

    /// The events of a recording, as `perfsieve script --json` gives them.
    #[track_caller]
    pub fn events(&self, file: &str) -> Vec<ScriptEvent> {
        let lines = self
            .perfsieve("script --json -i")
            .arg(file)
            .ok()
            .json_lines();
        lines.into_iter().map(ScriptEvent::from).collect()
    }

    /// The number of samples in a recording, on which perfsieve and stock perf must agree.
    #[track_caller]
    pub fn samples(&self, file: &str) -> u64 {
        let ours = self.perfsieve("script -F comm,time --ns -i").arg(file).ok();
        let theirs = self.perf("script -f -F comm,time --ns -i").arg(file).ok();
        assert!(ours.stdout == theirs.stdout, "{ours}\n{theirs}");
        ours.stdout.lines().count() as u64
    }

    /// The names of the dated recordings, oldest first, and then `perf.data`.
    pub fn recordings(&self) -> Vec<String> {
        let entries = fs::read_dir(self.root())
            .expect("our own directory")
            .flatten();
        let mut names: Vec<String> = entries
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .filter(|name| name.starts_with("perf.data"))
            .collect();
        names.sort_by_key(|name| (name == "perf.data", name.clone()));
        names
    }

    /// The file that `--summary` wrote.
    #[track_caller]
    pub fn summary(&self, file: &str) -> Summary {
        let text = self.read(file);
        Summary(serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error} in {text}")))
    }
}
