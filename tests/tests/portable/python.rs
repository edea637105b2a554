//! Python's frames, on each kernel and architecture. The `host` suite holds them against py-spy.

use perfsieve_tests::{CALL, Scratch};

const SCRIPT: &str = "\
import _thread, os
def produce():
    yield os.getppid()
def work():
    list(produce())
    done.release()
os.getppid()
done = _thread.allocate_lock()
done.acquire()
_thread.start_new_thread(work, ())
done.acquire()
os._exit(0)";

#[test]
fn each_thread_of_a_command_that_exits_at_once_has_its_functions_and_lines() {
    let dir = Scratch::new();
    let record = format!("record -e {CALL} --call-graph auto -N -- /usr/bin/python3.11 -S -c");
    dir.perfsieve(&record).arg(SCRIPT).ok();
    let stacks = dir.events_with_lines("perf.data").into_iter().map(|event| {
        let frames = event.python_frames().into_iter();
        Vec::from_iter(frames.map(|at| format!("{} {}:{}", at.function, at.file, at.line)))
    });
    let thread = vec!["produce <string>:3", "work <string>:5"];
    assert_eq!(
        Vec::from_iter(stacks),
        [vec!["<module> <string>:7"], thread]
    );
    dir.perfsieve("annotate produce")
        .fails(1)
        .says("produce is Python or generated code");
}
