//! Where the programs under test and their tools are.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// `$PERFSIEVE_PROGRAMS`, or else the directory above this test's, where cargo puts programs.
fn programs() -> PathBuf {
    env::var_os("PERFSIEVE_PROGRAMS")
        .map(PathBuf::from)
        .unwrap_or_else(|| {
            let test = env::current_exe().expect("the test's own path");
            test.ancestors()
                .nth(2)
                .expect("a test in target/PROFILE/deps")
                .to_owned()
        })
}

fn program_dirs() -> [PathBuf; 2] {
    [programs(), programs().join("workloads")]
}

/// `PATH` with our programs first.
pub(crate) fn search_path() -> OsString {
    let rest = env::var_os("PATH").unwrap_or_default();
    env::join_paths(program_dirs().into_iter().chain(env::split_paths(&rest)))
        .expect("a valid PATH")
}

/// The path of `perfsieve`, `workload`, or a file built from `tests/workloads`.
#[track_caller]
pub fn program(name: &str) -> PathBuf {
    let found = program_dirs()
        .into_iter()
        .map(|dir| dir.join(name))
        .find(|path| path.exists());
    found.unwrap_or_else(|| panic!("{name} is not in {:?}: run `cargo xtask test`", programs()))
}

/// The tree of an unpacked package, or of `python` or `node`, as listed in `xtask/src/needs.rs`.
#[track_caller]
pub fn tool(name: &str) -> PathBuf {
    let link = programs().join("tools").join(name);
    link.canonicalize()
        .unwrap_or_else(|_| panic!("{link:?} is missing: run `cargo xtask test`"))
}

/// A path under `tests/fixtures`. Guests have them too.
pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("fixtures")
        .join(name)
}
