//! SIGKILL at random moments, and what is left afterwards.

use std::collections::BTreeSet;
use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;

use crate::kernel::{BpfObject, monotonic};
use crate::{Background, CALL, Scratch, wait_until};

const FLAGS: [&str; 4] = ["", "-z", "--switch-output 256K", "-z --switch-output 300ms"];

/// What the recorder has just been set to do.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    Start,
    Record,
    Rotate,
    AddEvents,
    Finish,
}

const MOMENTS: [Moment; 5] = [
    Moment::Start,
    Moment::Record,
    Moment::Rotate,
    Moment::AddEvents,
    Moment::Finish,
];

/// Kills `count` recorders, after up to `longest` each. Panics unless we and perf read every file
/// alike, with nothing doubled or left behind. Returns the age of the oldest event that was missing.
pub fn kills(seed: u64, count: usize, longest: Duration) -> Duration {
    let mut rng = Rng::with_seed(seed);
    // The lengths are coprime, so every combination occurs.
    let cases = FLAGS.iter().cycle().zip(MOMENTS.iter().cycle());
    let ages = cases.take(count).map(|(flags, &moment)| {
        let age = match moment {
            Moment::Start => kill_at_start(&mut rng, flags),
            _ => kill_later(&mut rng, flags, moment, longest),
        };
        println!("killed at {moment:?} with '{flags}': missing {age:.0?}");
        age
    });
    ages.max().unwrap_or_default()
}

/// The command is held until the recorder is attached, and must not be held for ever.
fn kill_at_start(rng: &mut Rng, flags: &str) -> Duration {
    let dir = Scratch::new();
    let socket = dir.path("socket");
    let control = format!("--control unix:{}", socket.display());
    let record = format!("record {flags} {control} -e {CALL} -- workload once");
    let mut recorder = dir.perfsieve(&record).spawn();
    // How long a start takes depends on the machine, and its descriptors show how far it is.
    let stage = rng.usize(4..50);
    wait_until("the start", || {
        recorder.descriptors() >= stage || dir.path("perf.data").exists() || !recorder.is_running()
    });
    if recorder.is_running() {
        kill(recorder, &socket, Duration::ZERO, || ());
    }
    let samples: u64 = dir.recordings().iter().map(|file| dir.samples(file)).sum();
    assert!(samples <= 1);
    Duration::ZERO
}

fn kill_later(rng: &mut Rng, flags: &str, moment: Moment, longest: Duration) -> Duration {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let recorder = dir.recorder(&format!("record {flags} -e {CALL} -p {}", steps.pid()));
    let end = monotonic() + longest.mul_f64(rng.f64());
    // When each burst began, and its calls.
    let mut bursts = Vec::new();
    while bursts.is_empty() || monotonic() < end {
        let calls = rng.u64(1..60);
        bursts.push((monotonic(), calls));
        steps.calls(calls);
        std::thread::sleep(Duration::from_millis(rng.u64(..10)));
    }
    let mut client = UnixStream::connect(&recorder.socket).expect("a connection");
    let command = match moment {
        Moment::Start | Moment::Record => "ping",
        Moment::Rotate => "rotate",
        Moment::AddEvents => "enable-event syscalls:sys_enter_mknodat",
        Moment::Finish => "stop",
    };
    // From a tenth of a millisecond to 50, with the short ones as likely as the long.
    let delay = Duration::from_micros(100).mul_f64(500f64.powf(rng.f64()));
    let send = || writeln!(client, "{command}").expect("a listener");
    let objects = bpf_objects(recorder.process.pid());
    assert!(
        objects.len() > 10 && objects.iter().all(BpfObject::exists),
        "{objects:?}"
    );
    let killed = kill(recorder.process, &recorder.socket, delay, send);

    let (files, mut times) = (dir.recordings(), Vec::new());
    assert!(!files.is_empty());
    for file in &files {
        dir.samples(file);
        let events = dir.events(file).into_iter();
        times.extend(events.map(|event| Duration::from_nanos(event.time_ns)));
    }
    if moment != Moment::Finish && dir.path("perf.data").exists() {
        dir.perfsieve("script -F time").ok().says("unfinished");
    }
    times.sort_unstable();
    let before = |time| times.partition_point(|&event| event < time) as u64;
    let ends = bursts
        .iter()
        .skip(1)
        .map(|&(start, _)| start)
        .chain([killed]);
    let mut age = Duration::ZERO;
    for (&(start, calls), end) in bursts.iter().zip(ends) {
        let found = before(end) - before(start);
        assert!(found <= calls, "{found} events of {calls} calls");
        if found < calls {
            age = age.max(killed - start);
        }
    }
    age
}

/// Kills it `delay` after `prompt`, and waits until its resources are freed. Returns when it was
/// killed.
fn kill(recorder: Background, socket: &Path, delay: Duration, prompt: impl FnOnce()) -> Duration {
    let (objects, mounts) = (bpf_objects(recorder.pid()), tracing_mounts());
    prompt();
    std::thread::sleep(delay);
    recorder.signal(libc::SIGKILL);
    let killed = monotonic();
    recorder.wait();
    wait_until("its helpers to end", || !is_on_a_command_line(socket));
    wait_until("its BPF objects to go", || {
        !objects.iter().any(BpfObject::exists)
    });
    let refusal = UnixStream::connect(socket)
        .map(drop)
        .map_err(|error| error.kind());
    assert!(
        matches!(
            refusal,
            Err(ErrorKind::ConnectionRefused | ErrorKind::NotFound)
        ),
        "{refusal:?}"
    );
    assert_eq!(tracing_mounts(), mounts);
    killed
}

fn bpf_objects(pid: i32) -> BTreeSet<BpfObject> {
    let infos = fs::read_dir(format!("/proc/{pid}/fdinfo"))
        .into_iter()
        .flatten()
        .flatten();
    let text: String = infos
        .filter_map(|info| fs::read_to_string(info.path()).ok())
        .collect();
    let objects = text.lines().filter_map(|line| {
        let (key, id) = line.split_once(':')?;
        let id = id.trim().parse().ok()?;
        match key {
            "prog_id" => Some(BpfObject::Program(id)),
            "map_id" => Some(BpfObject::Map(id)),
            "link_id" => Some(BpfObject::Link(id)),
            _ => None,
        }
    });
    objects.collect()
}

fn tracing_mounts() -> usize {
    let mounts = fs::read_to_string("/proc/self/mounts").expect("our mounts");
    let kinds = mounts.lines().filter_map(|line| line.split(' ').nth(2));
    kinds
        .filter(|kind| ["tracefs", "debugfs", "bpf"].contains(kind))
        .count()
}

/// A helper is a fork, so it has the recorder's command line.
fn is_on_a_command_line(path: &Path) -> bool {
    let processes = fs::read_dir("/proc").expect("procfs").flatten();
    let mut lines = processes.filter_map(|process| fs::read(process.path().join("cmdline")).ok());
    lines.any(|line| String::from_utf8_lossy(&line).contains(&*path.to_string_lossy()))
}
