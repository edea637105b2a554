//! One long recording, with rule changes, rotation and short-lived processes.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::status;
use crate::{CALL, Counts, Recorder, Scratch, Steps, wait_until};

const LAPS: u32 = 10;
/// The laps in which buffers reach their size, and the list of exited tasks its length.
const WARM_UP: u32 = 2;
/// What the allocator may hold on to, in KiB.
const MEMORY_SLACK: u64 = 2048;
/// The rules that come and go.
const PATTERNS: [&str; 6] = [
    "sched:sched_switch",
    "sched:sched_wak*ing",
    "sched:sched_process_e*",
    "signal:signal_generate",
    "syscalls:sys_exit_wait*",
    "task:task_newtask",
];

struct Soak {
    rng: Rng,
    recorder: Recorder,
    /// Runs each step as a new process.
    shell: Steps,
    dir: Scratch,
    /// The id of each pattern's rule.
    rules: [Option<u64>; PATTERNS.len()],
    switched_on: bool,
    /// The calls made while their event was on.
    calls: u64,
    processes: u64,
    changes: u64,
    files: Files,
}

/// What the finished files held.
#[derive(Default)]
struct Files {
    count: u64,
    events: BTreeMap<String, u64>,
}

/// Runs for at least `length`, with `pause` after each round of work. Panics unless memory and
/// descriptors stay flat, and the files hold exactly what the ledger says and the workload did.
pub fn soak(seed: u64, length: Duration, pause: Duration) {
    let mut soak = Soak::start(seed);
    let (start, mut memory, mut descriptors) = (Instant::now(), 0, 0);
    for lap in 1..=LAPS {
        let mut rounds = 0;
        while rounds < 10 || start.elapsed() < length * lap / LAPS {
            soak.round();
            std::thread::sleep(pause);
            rounds += 1;
        }
        // Every lap ends in one state, in which nothing waits to be detached.
        (0..PATTERNS.len()).for_each(|index| soak.replace_rule(index));
        soak.switch(true);
        soak.rotate();
        let process = &soak.recorder.process;
        // The recorder also opens files for a moment, so the least of several counts is taken.
        let open = || (0..20).map(|_| process.descriptors()).min().unwrap_or(0);
        if lap > WARM_UP {
            wait_until("the descriptors to be as few as before", || {
                open() <= descriptors
            });
        }
        let (resident, open) = (
            status(process.pid(), "RssAnon").expect("a running recorder"),
            open(),
        );
        println!(
            "{:>5} s: {resident} KiB, {open} descriptors; {} rule changes, {} files, {} processes",
            start.elapsed().as_secs(),
            soak.changes,
            soak.files.count,
            soak.processes,
        );
        if lap <= WARM_UP {
            (memory, descriptors) = (memory.max(resident), descriptors.max(open));
        }
        assert!(
            resident <= memory + MEMORY_SLACK,
            "memory grew from {memory} KiB"
        );
    }
    soak.finish();
}

impl Soak {
    fn start(seed: u64) -> Self {
        let dir = Scratch::new();
        let script = "while read -r line; do workload $line; echo done; done";
        let mut shell = Steps::start(dir.command("sh -ec").arg(script));
        shell.calls(0);
        let flags = "-z -g --switch-output 64K --summary sum.json";
        let recorder = dir.recorder(&format!("record {flags} -e {CALL} -p {}", shell.pid()));
        Self {
            rng: Rng::with_seed(seed),
            recorder,
            shell,
            dir,
            rules: [None; PATTERNS.len()],
            switched_on: true,
            calls: 0,
            processes: 0,
            changes: 0,
            files: Files::default(),
        }
    }

    fn round(&mut self) {
        let index = self.rng.usize(..PATTERNS.len());
        match self.rng.u32(..16) {
            0..4 => self.replace_rule(index),
            4..10 => self.remove_rule(index),
            10 => self.change(&format!("exclude {}", PATTERNS[index])),
            11 => self.switch(false),
            12..15 => self.switch(true),
            _ => self.rotate(),
        }
        let (calls, children) = (self.rng.u64(..200), self.rng.u64(..12));
        self.shell
            .step(&format!("calls {calls} --threads 2 --children {children}"));
        self.calls += calls * u64::from(self.switched_on);
        self.processes += 1 + children;
    }

    /// A rule never comes twice, so one that was not quite forgotten would pile up.
    fn replace_rule(&mut self, index: usize) {
        self.remove_rule(index);
        self.changes += 1;
        let (pattern, period, serial) = (PATTERNS[index], self.rng.u32(1..4), self.changes);
        let rule = format!("{pattern}/period={period}/ --filter 'comm != \"n{serial}\"'");
        self.rules[index] = self.recorder.ok(&format!("enable-event {rule}"))["id"].as_u64();
    }

    fn remove_rule(&mut self, index: usize) {
        if let Some(id) = self.rules[index].take() {
            self.change(&format!("remove-rule {id}"));
        }
    }

    fn switch(&mut self, on: bool) {
        self.switched_on = on;
        self.change(&format!("{} {CALL}", if on { "enable" } else { "disable" }));
    }

    fn change(&mut self, command: &str) {
        self.changes += 1;
        self.recorder.ok(command);
    }

    /// A new client asks, so that connections come and go too.
    fn rotate(&mut self) {
        let ctl = self.dir.perfsieve("ctl").arg(&self.recorder.socket);
        ctl.arg("rotate").ok();
        self.files.collect(&self.dir);
    }

    fn finish(mut self) {
        self.recorder.stop().ok();
        self.files.collect(&self.dir);
        let summary = self.dir.summary("sum.json");
        assert_eq!(summary.of(CALL), Counts::kept(self.calls));
        for name in summary.names() {
            let in_files = self.files.events.remove(name).unwrap_or(0);
            assert_eq!(summary.of(name).kept, in_files, "{name}");
        }
        assert_eq!(self.files.events, BTreeMap::new());
        println!("{} calls; {:?}", self.calls, summary.total());
    }
}

impl Files {
    /// Reads the finished files, and deletes them. Stock perf, which is slow, reads every tenth.
    fn collect(&mut self, dir: &Scratch) {
        for file in dir.recordings().iter().filter(|&file| file != "perf.data") {
            let script = dir.perfsieve("script -F event -i").arg(file).ok();
            for name in script.stdout.split_whitespace() {
                *self
                    .events
                    .entry(name.trim_end_matches(':').into())
                    .or_default() += 1;
            }
            if self.count.is_multiple_of(10) {
                dir.samples(file);
            }
            self.count += 1;
            fs::remove_file(dir.path(file)).expect("our own file");
        }
    }
}
