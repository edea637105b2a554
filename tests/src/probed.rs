//! Private copies of programs to probe. A breakpoint is set in a file, so tests that shared one
//! would trap each other's processes.

use crate::{Scratch, Steps, program};

impl Scratch {
    /// Copies one of our programs here, where it runs as `./COPY`.
    #[track_caller]
    pub fn copy_program(&self, name: &str, copy: &str) {
        // A file that this process wrote could be busy in the child of another test.
        let paths = [program(name), self.path(copy)];
        self.command("cp").args(paths).ok();
    }

    /// Copies a C workload here, with the libraries that `usdt` uses. It then runs as `./NAME`.
    #[track_caller]
    pub fn copy_workload(&self, name: &str) {
        for file in [name, "libusdt_linked.so", "libusdt_loaded.so"] {
            self.copy_program(file, file);
        }
    }

    /// A directory with a copy of the C workload `name`.
    #[track_caller]
    pub fn with_workload(name: &str) -> Self {
        let dir = Self::new();
        dir.copy_workload(name);
        dir
    }

    /// Starts a copied workload, and waits until it has answered the step `first`.
    #[track_caller]
    pub fn start_workload(&self, name: &str, first: &str) -> Steps {
        let mut steps = Steps::start(self.program(self.path(name)));
        steps.step(first);
        steps
    }

    /// How many events of each name `perf.data` holds, sorted by name, as `name=count ...`.
    #[track_caller]
    pub fn event_counts(&self) -> String {
        event_counts(self.events("perf.data").iter().map(|event| &*event.name))
    }
}

/// How often each name occurs, sorted by name, as `name=count ...`.
pub fn event_counts<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut names: Vec<&str> = names.collect();
    names.sort_unstable();
    let runs = names.chunk_by(|a, b| a == b);
    let counts: Vec<String> = runs
        .map(|run| format!("{}={}", run[0], run.len()))
        .collect();
    counts.join(" ")
}
