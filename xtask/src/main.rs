//! perfsieve's development tasks, one module each. `docs/development.md` describes them.

mod bench;
mod build_ebpf;
mod cluster;
mod dist;
mod events;
mod fuzz;
mod layers;
mod lint;
mod needs;
mod picture;
mod run;
mod soak;
mod test;
mod tools;
mod vm;
mod workloads;

use std::process::ExitCode;

use clap::Parser;

/// perfsieve's development tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build perfsieve and run it as root; with no arguments, trace a small command
    Run(run::Options),
    /// Install what the tests need, and run them on this machine
    Test(test::Options),
    /// Run the end-to-end tests in QEMU guests
    Vm(vm::Options),
    /// Run the manifests in deploy/ under a real API server, kubelet and containerd
    Cluster(cluster::Options),
    /// Download now what `test` and `vm` would download when they first need it
    Fetch,
    /// Check the format and run the linters of every language
    Lint(lint::Options),
    /// Measure perfsieve beside perf and bpftrace, and print a Markdown table
    Bench(bench::Options),
    /// Run the long trials: half an hour of recording, 200 kills and a large file
    Soak(soak::Options),
    /// Build static binaries, their manuals and container images into target/dist
    Dist(dist::Options),
    /// Fuzz the parsers with libFuzzer
    Fuzz(fuzz::Options),
    /// Make docs/top.png from the screen of a real `top`
    Picture(picture::Options),
    /// Rebuild the committed eBPF object
    BuildEbpf(build_ebpf::Options),
    /// Regenerate the built-in table of vendor events, or compare it with perf's
    #[command(subcommand)]
    Events(events::Action),
}

fn run(task: Task) -> anyhow::Result<()> {
    let started_in = std::env::current_dir()?;
    std::env::set_current_dir(tools::workspace())?;
    match task {
        Task::Run(options) => run::run(options, &started_in),
        Task::Test(options) => test::run(options),
        Task::Vm(options) => vm::run(options),
        Task::Cluster(options) => cluster::run(options),
        Task::Fetch => needs::fetch()
            .and_then(|_| needs::fetch_oracles())
            .and_then(|_| vm::fetch()),
        Task::Lint(options) => lint::run(options),
        Task::Bench(options) => bench::run(options),
        Task::Soak(options) => soak::run(options),
        Task::Dist(options) => dist::run(options),
        Task::Fuzz(options) => fuzz::run(options, &started_in),
        Task::Picture(options) => picture::run(options),
        Task::BuildEbpf(options) => build_ebpf::run(options),
        Task::Events(action) => events::run(action),
    }
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
