//! Commanding a running recording.

mod delay;
mod filters;
mod incident;
mod load;
mod paths;
mod protocol;
mod rules;
mod socket;
mod stalls;
mod thinning;

use std::fs::File;
use std::io::{Read, Write};

use perfsieve_tests::{Background, Recorder, Scratch, Steps};

const FORK: &str = "sched:sched_process_fork";
const OPEN: &str = "syscalls:sys_enter_openat";
const ACK: &[u8; 5] = b"ack\n\0";

/// An idle workload, and a recording of it with `flags`.
#[track_caller]
fn recording(dir: &Scratch, flags: &str) -> (Steps, Recorder) {
    let steps = dir.steps();
    let recorder = dir.recorder(&format!("record {flags} -p {}", steps.pid()));
    (steps, recorder)
}

/// How many events called `name` stock perf decodes in `perf.data`.
#[track_caller]
fn decoded(dir: &Scratch, name: &str) -> usize {
    let lines = dir.perf("script -F event,trace").ok().stdout;
    assert!(!lines.contains(&format!("{name}: [FAILED")), "{lines}");
    lines.matches(&format!("{name}: ")).count()
}

/// Sends a command that must be refused with `words` in the message.
#[track_caller]
fn refused(recorder: &mut Recorder, command: &str, words: &str) {
    let reply = recorder.send(command);
    let message = reply["message"].as_str().unwrap();
    assert!(reply["ok"] == false && message.contains(words), "{reply}");
}

/// A client of perf's protocol on the FIFOs `control` and `ack`.
struct Fifos {
    control: File,
    ack: File,
}

impl Fifos {
    /// Waits until `server` has created the FIFOs and answers on them.
    #[track_caller]
    fn open(dir: &Scratch, server: &mut Background) -> Self {
        server.wait_for("its FIFOs", |_| dir.path("ack").exists());
        let mut fifos = Self {
            control: File::options()
                .write(true)
                .open(dir.path("control"))
                .unwrap(),
            ack: File::open(dir.path("ack")).unwrap(),
        };
        fifos.send("ping");
        fifos
    }

    #[track_caller]
    fn send(&mut self, command: &str) {
        self.write(format!("{command}\n").as_bytes(), 1);
    }

    /// Writes `bytes` at once, and reads `acks` acknowledgements.
    #[track_caller]
    fn write(&mut self, bytes: &[u8], acks: usize) {
        self.control.write_all(bytes).unwrap();
        let mut replies = vec![0; acks * ACK.len()];
        self.ack.read_exact(&mut replies).unwrap();
        assert!(replies == ACK.repeat(acks), "{replies:?}");
    }

    /// Sends `stop`, and requires that its ack is the last byte to come.
    #[track_caller]
    fn stop(mut self) {
        self.send("stop");
        let mut rest = Vec::new();
        self.ack.read_to_end(&mut rest).unwrap();
        assert_eq!(rest, b"");
    }
}
