//! Does a known amount of work, for tests and benchmarks to trace.
//!
//! A "call" is one `getppid`, which neither libc nor Rust's runtime makes on its own.

mod bursts;
mod calls;
mod files;
mod sockets;
mod tasks;

use std::io::{self, BufRead};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::{Parser, Subcommand};

/// Does a known amount of work, for tests and benchmarks to trace.
#[derive(Parser)]
struct Cli {
    /// Print the nanoseconds that the work took
    #[arg(long)]
    time: bool,
    #[command(subcommand)]
    work: Work,
}

#[derive(Subcommand)]
enum Work {
    /// Make COUNT calls in all, shared among the threads of this process and of its children
    Calls {
        count: u64,
        /// Threads in each process, the main one included
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
        threads: u64,
        /// Child processes, beside this one
        #[arg(long, default_value_t = 0)]
        children: u64,
    },
    /// Make COUNT calls in 16 threads while a real-time thread keeps waking to make one, then print how many in all
    Contend { count: u64 },
    /// Time BURSTS bursts of COUNT hits on one CPU, and print the nanoseconds of each on one line
    Bursts {
        bursts: u64,
        count: u64,
        #[command(subcommand)]
        hit: bursts::Hit,
    },
    /// Make exactly one call
    Once,
    /// Make calls until standard input closes, then print how many
    Flood {
        #[arg(long, default_value_t = 1)]
        threads: u64,
    },
    /// Run each line of standard input as a subcommand, and answer it with `done`
    Steps,
    /// Pass a byte to a thread and back COUNT times on one CPU: two context switches each
    PingPong { count: u64 },
    /// Open PATH COUNT times with `openat`, whether or not it exists
    Open { path: PathBuf, count: u64 },
    /// Call `lseek` on no file with each of OFFSETS, which follow `--`
    Seek { offsets: Vec<i64> },
    /// Reach a TCP and a UDP socket of its own on loopback, try the Unix socket PATH, and print the ports
    Connect { path: PathBuf },
    /// Give this thread a new name COUNT times
    Rename { count: u64 },
    /// Use this much CPU time, mostly in the function `workload_spin`
    Spin { milliseconds: u64 },
    /// Fork COUNT children that exit at once, one after the other
    Fork { count: u64 },
    /// Have a new thread make CALLS calls, and then exec this program with ARGS
    ThreadExec { calls: u64, args: Vec<String> },
    /// Run this program with ARGS in a child that gets the unused id PID
    WithPid { pid: i32, args: Vec<String> },
    /// Make CALLS calls, then die of SIGSEGV
    Crash {
        #[arg(default_value_t = 0)]
        calls: u64,
    },
}

fn steps() -> io::Result<()> {
    for line in io::stdin().lock().lines() {
        let words = shlex::split(&format!("workload {}", line?));
        run(Cli::parse_from(words.ok_or(io::ErrorKind::InvalidInput)?))?;
        println!("done");
    }
    Ok(())
}

fn run(Cli { time, work }: Cli) -> io::Result<()> {
    let start = Instant::now();
    match work {
        Work::Calls {
            count,
            threads,
            children,
        } => calls::spread(count, threads, children)?,
        Work::Contend { count } => println!("{}", calls::contend(count)?),
        Work::Bursts { bursts, count, hit } => {
            let times = bursts::time(bursts, count, &hit)?;
            let times = times.iter().map(|time| time.as_nanos().to_string());
            println!("{}", Vec::from_iter(times).join(" "));
        }
        Work::Once => calls::make(1),
        Work::Flood { threads } => println!("{}", calls::flood(threads)?),
        Work::Steps => steps()?,
        Work::PingPong { count } => tasks::ping_pong(count)?,
        Work::Open { path, count } => files::open(&path, count),
        Work::Seek { offsets } => offsets.into_iter().for_each(files::seek),
        Work::Connect { path } => {
            let [tcp, udp] = sockets::connect(&path)?;
            println!("ports {tcp} {udp}");
        }
        Work::Rename { count } => tasks::rename(count)?,
        Work::Spin { milliseconds } => tasks::spin(Duration::from_millis(milliseconds)),
        Work::Fork { count } => (0..count).try_for_each(|_| tasks::Forked::run(|| ())?.wait())?,
        Work::ThreadExec { calls, args } => tasks::exec_from_a_thread(calls, &args)?,
        Work::WithPid { pid, args } => tasks::Forked::with_pid(pid, &args)?.wait()?,
        Work::Crash { calls } => {
            calls::make(calls);
            tasks::crash();
        }
    }
    if time {
        println!("{}", start.elapsed().as_nanos());
    }
    Ok(())
}

fn main() -> io::Result<()> {
    run(Cli::parse())
}
