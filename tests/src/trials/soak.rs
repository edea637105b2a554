//! One long recording, with rule changes, rotation, short-lived processes, libraries that come
//! and go, and overflows of the side-band ring.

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
/// The sampling rules that come and go: one for each way in which samples travel.
/// The group is not inherited, since perf 6.1 cannot tell apart the counts of its copies.
const SAMPLERS: [&str; 5] = [
    "cpu-clock/period=2000000,name=clock/",
    "cpu-clock/period=3000000,call-graph=auto,name=unwound/",
    "task-clock/period=5000000,call-graph=dwarf,name=dwarf/",
    "{page-faults/period=50,no-inherit,name=leader/,minor-faults/no-inherit,name=member/}:S",
    "syscalls:sys_enter_exit_group/call-graph=dwarf/",
];
/// It takes no samples, and readers make its events from those of its leader.
const MEMBER: &str = "member";
const PROBE: &str = "sdt_loaded:call";
/// Files are switched at 64 KiB, after a whole batch.
const LARGEST_FILE: u64 = 512 << 10;
/// Their FORK and EXIT records are more than the largest side-band ring holds.
const OVERFLOWING_FORKS: u64 = 5000;

struct Soak {
    rng: Rng,
    recorder: Recorder,
    /// Runs each step as a new process.
    shell: Steps,
    /// Has many mappings, and forks.
    family: Steps,
    plugins: Steps,
    dir: Scratch,
    /// The id of each pattern's rule.
    rules: [Option<u64>; PATTERNS.len()],
    samplers: [Option<u64>; SAMPLERS.len()],
    /// How many of perf's rings are mapped while there is no sampling rule.
    rings: usize,
    /// Each has hit its probe once.
    libraries: u64,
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
    largest: u64,
    events: BTreeMap<String, u64>,
}

/// Runs for at least `length`, with `pause` after each round of work. Panics unless memory and
/// descriptors stay flat, and the files hold exactly what the ledger says and the workload did.
pub fn soak(seed: u64, length: Duration, pause: Duration) {
    let mut soak = Soak::start(seed);
    let (start, mut memory, mut descriptors) = (Instant::now(), 0, 0);
    let pid = soak.recorder.process.pid();
    let resident = || status(pid, "RssAnon").expect("a running recorder");
    for lap in 1..=LAPS {
        // The recorder trims its heap at times, so one reading could be below what it needs.
        let mut note_memory = || {
            if lap <= WARM_UP {
                memory = memory.max(resident());
            }
        };
        // Every lap has every kind of work, so the warm-up has them too.
        (0..SAMPLERS.len()).for_each(|index| soak.toggle_sampler(index));
        let mut rounds = 0;
        while rounds < 10 || start.elapsed() < length * lap / LAPS {
            soak.round();
            note_memory();
            std::thread::sleep(pause);
            rounds += 1;
        }
        soak.use_library();
        soak.fork(100);
        if lap <= WARM_UP || lap % 4 == 2 {
            soak.overflow_side_band(&mut note_memory);
        }
        // Every lap ends in one state, in which nothing waits to be detached.
        (0..PATTERNS.len()).for_each(|index| soak.replace_rule(index));
        soak.switch(true);
        soak.release();
        soak.rotate();
        let process = &soak.recorder.process;
        // The recorder also opens files for a moment, so the least of several counts is taken.
        let open = || (0..20).map(|_| process.descriptors()).min().unwrap_or(0);
        if lap > WARM_UP {
            wait_until("the descriptors to be as few as before", || {
                open() <= descriptors
            });
            wait_until(&format!("the memory to be near {memory} KiB again"), || {
                resident() <= memory + MEMORY_SLACK
            });
        }
        let (resident, open) = (resident(), open());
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
    }
    println!("the warm-up took up to {memory} KiB");
    soak.finish();
}

impl Soak {
    fn start(seed: u64) -> Self {
        let dir = Scratch::with_workload("plugins");
        dir.copy_program("family", "family");
        let family = dir.start_workload("family", "map 100");
        let plugins = dir.start_workload("plugins", "idle 0");
        let script = "while read -r line; do workload $line; echo done; done";
        let mut shell = Steps::start(dir.command("sh -ec").arg(script));
        shell.calls(0);
        let flags = "-z -g --switch-output 64K --summary sum.json";
        let pids = format!("{},{},{}", shell.pid(), family.pid(), plugins.pid());
        let recorder = dir.recorder(&format!(
            "record {flags} -e {CALL} -e usdt:loaded:call -p {pids}"
        ));
        Self {
            rings: rings(&recorder),
            rng: Rng::with_seed(seed),
            recorder,
            shell,
            family,
            plugins,
            samplers: [None; SAMPLERS.len()],
            libraries: 0,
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
        match self.rng.usize(..16) {
            index if index < SAMPLERS.len() => self.toggle_sampler(index),
            5 => self.use_library(),
            6 => self.fork(20),
            _ => {}
        }
        let (calls, children) = (self.rng.u64(..200), self.rng.u64(..12));
        self.shell
            .step(&format!("calls {calls} --threads 2 --children {children}"));
        self.calls += calls * u64::from(self.switched_on);
        self.processes += 1 + children;
    }

    fn fork(&mut self, children: u64) {
        self.family.step(&format!("fork {children}"));
        self.calls += children * u64::from(self.switched_on);
        self.processes += children;
    }

    /// The side-band ring fills while the recorder is stopped, so most `PERF_RECORD_EXIT` are lost.
    fn overflow_side_band(&mut self, mut at_the_peak: impl FnMut()) {
        self.switch(false);
        self.family.step("sleepers 50");
        self.recorder.process.signal(libc::SIGSTOP);
        self.fork(OVERFLOWING_FORKS);
        self.family.step("end-sleepers");
        self.recorder.process.signal(libc::SIGCONT);
        self.recorder.process.wait_for_stderr("may be unnamed");
        wait_until("a file without the tasks whose exits were lost", || {
            self.start_next_file();
            // The recorder has just caught up. It may trim its heap while the files are read.
            at_the_peak();
            self.files.collect(&self.dir);
            let script = self.dir.perf("script --show-task-events").ok();
            !script.stdout.contains("sleeper")
        });
    }

    /// A new library is loaded, probed, unloaded and deleted.
    fn use_library(&mut self) {
        let name = format!("plugin{}.so", self.libraries);
        self.dir.copy_program("libusdt_loaded.so", &name);
        assert_eq!(self.plugins.step(&format!("load {}", self.libraries)), "0");
        let attached = format!(
            "attached 1 probe site in {}",
            self.dir.path(&name).display()
        );
        self.recorder.process.wait_for_stderr(&attached);
        self.plugins.step("call 1");
        self.plugins.step("unload 0");
        fs::remove_file(self.dir.path(name)).expect("our own file");
        self.libraries += 1;
    }

    fn toggle_sampler(&mut self, index: usize) {
        if let Some(id) = self.samplers[index].take() {
            return self.change(&format!("remove-rule {id}"));
        }
        self.changes += 1;
        let reply = self
            .recorder
            .ok(&format!("enable-event {}", SAMPLERS[index]));
        self.samplers[index] = reply["id"].as_u64();
    }

    /// Removes the sampling rules, and waits until their rings and the deleted libraries are gone.
    fn release(&mut self) {
        for id in std::mem::take(&mut self.samplers).into_iter().flatten() {
            self.change(&format!("remove-rule {id}"));
        }
        wait_until("the rings of removed rules to go", || {
            rings(&self.recorder) == self.rings
        });
        let descriptors = format!("/proc/{}/fd", self.recorder.process.pid());
        wait_until("the deleted libraries to be released", || {
            let entries = fs::read_dir(&descriptors).expect("a running recorder");
            let mut files = entries.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
            !files.any(|file| file.to_string_lossy().ends_with(".so (deleted)"))
        });
    }

    /// No rule is added twice, so any state that a removed rule leaks accumulates.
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
    fn start_next_file(&self) {
        let ctl = self.dir.perfsieve("ctl").arg(&self.recorder.socket);
        ctl.arg("rotate").ok();
    }

    fn rotate(&mut self) {
        self.start_next_file();
        self.files.collect(&self.dir);
    }

    fn finish(mut self) {
        self.recorder.stop().ok();
        self.files.collect(&self.dir);
        let summary = self.dir.summary("sum.json");
        assert_eq!(summary.of(CALL), Counts::kept(self.calls));
        assert_eq!(summary.of(PROBE), Counts::kept(self.libraries));
        self.files.events.remove(MEMBER);
        for name in summary.names() {
            let in_files = self.files.events.remove(name).unwrap_or(0);
            assert_eq!(summary.of(name).kept, in_files, "{name}");
        }
        assert_eq!(self.files.events, BTreeMap::new());
        println!(
            "{} calls; {:?}; files of up to {} bytes",
            self.calls,
            summary.total(),
            self.files.largest
        );
    }
}

/// How many of perf's rings the recorder has mapped.
fn rings(recorder: &Recorder) -> usize {
    let maps = fs::read_to_string(format!("/proc/{}/maps", recorder.process.pid()));
    maps.expect("a running recorder")
        .matches("[perf_event]")
        .count()
}

impl Files {
    /// Reads the finished files, and deletes them. Stock perf, which is slow, reads every tenth.
    fn collect(&mut self, dir: &Scratch) {
        for file in dir.recordings().iter().filter(|&file| file != "perf.data") {
            let size = dir.path(file).metadata().expect("our own file").len();
            assert!(size <= LARGEST_FILE, "{file} has {size} bytes");
            self.largest = self.largest.max(size);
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
