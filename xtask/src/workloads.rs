//! Compiles the tests' C programs.
//!
//! `tests/workloads/*.c` are built for the host and for every guest, `tests/workloads/host/*.c` for
//! the host alone. Each line `// build: NAME FLAGS…` in a source makes the file NAME from it, in
//! order. A source with no such line makes one program of its own name.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Context, Result};

use crate::tools::arch::Arch;
use crate::tools::process::Run;
use crate::tools::{apt, entries, workspace};

/// Flags that come before a workload's own.
pub const FLAGS: &[&str] = &["-O2", "-g", "-Wall", "-Wextra", "-Werror"];

/// Where the workloads will run.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Host,
    Guest(Arch),
}

/// One file to make from a source.
pub struct Workload {
    pub source: PathBuf,
    pub name: String,
    pub flags: Vec<String>,
}

impl Workload {
    fn all_in(source: &Path, text: &str) -> Result<Vec<Self>> {
        let mut lines: Vec<_> = text
            .lines()
            .filter_map(|line| line.strip_prefix("// build:"))
            .collect();
        if lines.is_empty() {
            lines.extend(source.file_stem().and_then(|stem| stem.to_str()));
        }
        let parse = |line| {
            let mut words = shlex::split(line)?.into_iter();
            Some(Self {
                source: source.to_owned(),
                name: words.next()?,
                flags: words.collect(),
            })
        };
        let workloads: Option<_> = lines.into_iter().map(parse).collect();
        workloads.with_context(|| format!("{}: expected `// build: NAME FLAGS…`", source.display()))
    }
}

fn files(place: Place) -> Result<Vec<PathBuf>> {
    let dir = workspace().join("tests/workloads");
    let mut files = entries(&dir)?;
    if place == Place::Host {
        files.extend(entries(&dir.join("host"))?);
    }
    Ok(files)
}

/// The workloads of `place`, in the order in which they are built.
pub fn list(place: Place) -> Result<Vec<Workload>> {
    let mut workloads = Vec::new();
    for source in files(place)? {
        if source.extension().is_some_and(|extension| extension == "c") {
            workloads.extend(Workload::all_in(&source, &fs::read_to_string(&source)?)?);
        }
    }
    Ok(workloads)
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata()
        .and_then(|metadata| metadata.modified())
        .ok()
}

/// Compiles the workloads of `place` into `programs/workloads`, and returns their paths.
pub fn build(place: Place, programs: &Path) -> Result<Vec<PathBuf>> {
    apt::install(&["gcc", "libc6-dev", "systemtap-sdt-dev"])?;
    let gcc = match place {
        Place::Host => Arch::HOST.gcc()?,
        Place::Guest(arch) => arch.gcc()?,
    };
    let out = programs.join("workloads");
    fs::create_dir_all(&out)?;
    let last_edit = files(place)?.iter().filter_map(|file| modified(file)).max();
    let mut built = Vec::new();
    for Workload {
        source,
        name,
        flags,
    } in list(place)?
    {
        let path = out.join(name);
        if modified(&path) <= last_edit {
            Command::new(&gcc)
                .current_dir(&out)
                .args(FLAGS)
                .arg("-I")
                .arg(source.with_file_name(""))
                // sys/sdt.h serves every architecture, but is installed for the host's alone.
                .arg(format!("-idirafter/usr/include/{}", Arch::HOST.multiarch()))
                .args(["-L.", "-Wl,-rpath,$ORIGIN", "-o"])
                .args([&path, &source])
                .args(flags)
                .run()?;
        }
        built.push(path);
    }
    Ok(built)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Vec<(String, Vec<String>)>> {
        let workloads = Workload::all_in(Path::new("dir/loop.c"), text)?;
        Ok(workloads
            .into_iter()
            .map(|workload| (workload.name, workload.flags))
            .collect())
    }

    #[test]
    fn a_plain_source_makes_a_program_of_its_name() {
        assert_eq!(parse("int main;\n").unwrap(), [("loop".into(), vec![])]);
    }

    #[test]
    fn each_build_line_makes_a_file() {
        let found = parse("// build: a -DX='1 2'\r\n// build: b\n").unwrap();
        assert_eq!(
            found,
            [("a".into(), vec!["-DX=1 2".into()]), ("b".into(), vec![])]
        );
        assert!(parse("// build:\n").is_err());
    }
}
