//! Makes full pipes, full rings and steady load. It waits on conditions, never on a sleep.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::{CALL, Recorder, Scratch, Steps, Summary, first_cpu, kernel, wait_until};

/// How many of the pipes that the process `pid` has open are full.
fn full_pipes(pid: i32) -> usize {
    let inode_if_full = |path: &Path| {
        let pipe = path
            .metadata()
            .ok()
            .filter(|file| file.file_type().is_fifo())?;
        let end = File::options()
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)
            .ok()?;
        kernel::is_full(&end).then(|| pipe.ino())
    };
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).expect("our own child");
    let full = descriptors
        .flatten()
        .filter_map(|fd| inode_if_full(&fd.path()));
    full.collect::<BTreeSet<_>>().len()
}

impl Steps {
    /// Makes calls until `recorder` is asleep behind `pipes` full pipes in a row, and then until
    /// its rings overflow. Returns how many it made.
    #[track_caller]
    pub fn stall(&mut self, recorder: &mut Recorder, pipes: usize) -> u64 {
        let mut made = 0;
        let mut more = || {
            self.calls(1000);
            made += 1000;
        };
        let process = &recorder.process;
        let is_full = || full_pipes(process.pid()) >= pipes;
        wait_until("the output to stall", || {
            let stalled = is_full() && process.all_threads_are("S") && is_full();
            more();
            stalled
        });
        let lost = recorder.status().total().lost;
        wait_until("the rings to overflow", || {
            more();
            recorder.status().total().lost > lost
        });
        made
    }

    /// Makes calls for as long as `work` runs, and returns how many. `work` gets a function that
    /// waits for the next calls. They never get more than 50,000 ahead of the recorder at `socket`.
    pub fn calls_during(&mut self, socket: &Path, work: impl FnOnce(&dyn Fn()) + Send) -> u64 {
        const BATCH: u64 = 20;
        const STRETCH: u64 = 25_000;
        let mut control = BufReader::new(UnixStream::connect(socket).expect("a recorder"));
        let mut counted = || {
            let mut reply = String::new();
            let sent = control.get_mut().write_all(b"status\n");
            sent.and_then(|()| control.read_line(&mut reply))
                .expect("a reply");
            Summary(serde_json::from_str(&reply).expect("JSON"))
                .of(CALL)
                .hits()
        };
        let total = AtomicU64::new(0);
        let made = || total.load(Ordering::Relaxed);
        std::thread::scope(|scope| {
            let worker = scope.spawn(|| {
                work(&|| {
                    let before = made();
                    wait_until("more calls", || made() > before);
                });
            });
            while !worker.is_finished() {
                self.calls(BATCH);
                total.fetch_add(BATCH, Ordering::Relaxed);
                if made().is_multiple_of(STRETCH) {
                    wait_until("the rings to drain", || counted() + STRETCH >= made());
                }
            }
        });
        made()
    }
}

impl Scratch {
    /// Has one of the [`RECORDERS`](crate::RECORDERS) write `perf.data`, on the first CPU, of 5
    /// calls, then `flood` more while it is stopped for at least `pause`, and then 5 more.
    #[track_caller]
    pub fn record_a_loss(&self, recorder: &str, flags: &str, flood: u64, pause: Duration) {
        self.command("mkfifo control ack").ok();
        let line = format!(
            "{recorder} -o perf.data --control fifo:control,ack {flags} -e {CALL} -- taskset -c {} workload steps",
            first_cpu()
        );
        let mut steps = Steps::start(self.command(&line).with_tracefs());
        // perf reads its rings between two commands. The kernel reports a loss once there is room.
        let drain = || {
            self.sh("for _ in 1 2; do echo ping >control; head -c5 ack; done")
                .ok()
        };
        steps.calls(5);
        drain();
        steps.process.signal(libc::SIGSTOP);
        steps.calls(flood);
        std::thread::sleep(pause);
        steps.process.signal(libc::SIGCONT);
        drain();
        // Ours answers whether or not it has read its rings.
        if recorder.starts_with("perfsieve") {
            wait_until("the loss to reach the file", || {
                let report = self.perfsieve("report").ok();
                report.stderr.contains("events were lost")
            });
        }
        steps.calls(5);
        steps.finish();
    }
}
