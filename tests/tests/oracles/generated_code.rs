//! Files that hold names of generated code.

use perfsieve_tests::{Scratch, Steps};

use crate::readers::Reader::{Perf, Quipper, Samply};
use crate::readers::check;

#[test]
fn other_readers_pass_over_the_names() {
    for (flags, readers) in [
        ("", &[Perf, Samply, Quipper][..]),
        ("-z", &[Perf, Samply]),
        ("-o -", &[Perf, Quipper]),
    ] {
        let dir = Scratch::new();
        let mut jit = Steps::start(dir.command("generate"));
        jit.step("name 0 9 generated");
        let event = "-e page-faults/period=1/u";
        let recorder = dir.recorder(&format!("record {event} {flags} -p {}", jit.pid()));
        jit.step("run 0 9");
        let stream = recorder.stop().ok().bytes;
        jit.finish();
        if !stream.is_empty() {
            dir.write("perf.data", stream);
        }
        dir.perfsieve("script").ok().prints("generated8");
        check(&dir, "perf.data", readers);
    }
}
