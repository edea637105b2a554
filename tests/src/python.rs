//! Python's frames in recordings, and the checks that every version of CPython must pass.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::Value;

use crate::{CALL, Cmd, Scratch, ScriptEvent, Steps, fixture, tool, wait_until};

const EVALUATOR: &str = "_PyEval_EvalFrameDefault";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PythonFrame {
    pub function: String,
    pub file: String,
    pub line: u64,
}

impl PythonFrame {
    #[track_caller]
    fn new(frame: &Value, [function, file]: [&str; 2]) -> Self {
        let text = |key: &str| match frame[key].as_str() {
            Some(text) => text.to_owned(),
            None => panic!("no {key} in {frame}"),
        };
        Self {
            function: text(function),
            file: text(file),
            line: frame["line"].as_u64().unwrap_or(0),
        }
    }
}

fn is_python(frame: &Value) -> bool {
    (frame["dso"].as_str()).is_some_and(|dso| dso.starts_with("[python] "))
}

impl ScriptEvent {
    /// Innermost first.
    #[track_caller]
    pub fn stack(&self) -> &[Value] {
        self.json["stack"].as_array().expect("a stack")
    }

    #[track_caller]
    pub fn python_frames(&self) -> Vec<PythonFrame> {
        let frames = self.stack().iter().filter(|frame| is_python(frame));
        Vec::from_iter(frames.map(|frame| PythonFrame::new(frame, ["symbol", "file"])))
    }

    /// The names of the Python frames, innermost first, with spaces between.
    #[track_caller]
    pub fn python_functions(&self) -> String {
        let frames = self.python_frames();
        Vec::from_iter(frames.into_iter().map(|frame| frame.function)).join(" ")
    }
}

impl Scratch {
    /// As [`Scratch::events`], with each frame's file and line.
    #[track_caller]
    pub fn events_with_lines(&self, file: &str) -> Vec<ScriptEvent> {
        let script = self.perfsieve("script --json -F +ip,+srcline -i").arg(file);
        Vec::from_iter(script.ok().json_lines().into_iter().map(ScriptEvent::from))
    }

    /// `python` on a copy of the script `name` of `tests/fixtures/python`.
    #[track_caller]
    pub fn python(&self, python: &Path, name: &str) -> Cmd {
        let source = fs::read(fixture("python").join(name)).expect("a fixture");
        self.program(python)
            .args(["-B", "-S"])
            .arg(self.write(name, source))
    }

    /// Starts `steps.py`, and waits until it is idle.
    #[track_caller]
    pub fn python_steps(&self, python: &Path) -> Steps {
        let mut steps = Steps::start(self.python(python, "steps.py"));
        steps.step("pass");
        steps
    }

    /// What a recording with `args` holds of one step of `steps.py`.
    #[track_caller]
    pub fn record_python_step(&self, python: &Path, args: &str, step: &str) -> Vec<ScriptEvent> {
        let mut steps = self.python_steps(python);
        let pid = steps.pid();
        let recorder = self.recorder(&format!("record {args} --call-graph auto -N -p {pid}"));
        steps.step(step);
        recorder.stop().ok();
        self.events_with_lines("perf.data")
    }
}

/// conda-forge's interpreter of `version`, as `xtask/src/needs.rs` names it.
pub fn conda(version: &str) -> PathBuf {
    tool(&format!("cpython-{version}")).join("bin/python3")
}

/// All that a known version must pass.
pub fn check_version(python: &Path) {
    agrees_with_py_spy(python);
    tells_code_at_one_address_apart(python);
    places_frames_wherever_a_sample_falls(python);
}

/// py-spy looks at `threads.py` while its threads are parked in `read`. We see those calls return.
pub fn agrees_with_py_spy(python: &Path) {
    const THREADS: usize = 6;
    let dir = Scratch::new();
    let workload = dir
        .python(python, "threads.py")
        .stdin(Stdio::piped())
        .spawn();
    let (pid, read) = (workload.pid(), format!("{} 0x0 ", libc::SYS_read));
    wait_until("every thread to park", || {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).expect("our own child");
        let calls = threads.flat_map(|thread| fs::read_to_string(thread?.path().join("syscall")));
        calls.filter(|call| call.starts_with(&read)).count() == THREADS
    });
    let py_spy = dir.program(tool("py-spy").join("bin/py-spy"));
    let dump = py_spy.args(["dump", "--json", "--full-filenames", "--pid"]);
    let dump = dump.arg(pid.to_string()).ok().json();
    let theirs = dump.as_array().expect("threads").iter().map(|thread| {
        let frames = thread["frames"].as_array().expect("frames").iter();
        let frames = frames.map(|frame| PythonFrame::new(frame, ["name", "filename"]));
        // From 3.13 a constructor runs under a shim, which Python's own tracebacks leave out.
        let frames = frames.filter(|frame| frame.file != "__init__");
        (
            thread["os_thread_id"].as_i64().expect("an id"),
            Vec::from_iter(frames),
        )
    });
    let theirs = BTreeMap::from_iter(theirs);
    assert_eq!(theirs.len(), THREADS, "{dump}");

    let event = "syscalls:sys_exit_read --filter 'ret == 0'";
    let recorder = dir.recorder(&format!("record -e {event} --call-graph auto -N -p {pid}"));
    workload.wait().ok();
    recorder.process.wait().ok();
    fs::remove_file(dir.path("threads.py")).expect("our own file");

    let events = dir.events_with_lines("perf.data");
    for (tid, frames) in theirs {
        let event = events
            .iter()
            .find(|event| event.tid == tid)
            .expect("each thread's return");
        assert_eq!(event.python_frames(), frames, "{python:?}");
        assert_is_interleaved(event);
    }
    let sorting = events
        .iter()
        .find(|event| event.python_functions().contains("compare"));
    let stack = sorting.expect("the thread in qsort").stack();
    let at = |name| stack.iter().position(|frame| frame["symbol"] == name);
    let callback = &stack[at("compare").expect("a frame")..at("sort_in_c").expect("a frame")];
    let is_in_libc = |frame: &Value| {
        frame["dso"]
            .as_str()
            .is_some_and(|dso| dso.contains("libc.so"))
    };
    assert!(callback.iter().any(is_in_libc), "{stack:#?}");
}

/// Each of the evaluator's frames has Python's just inside it, and they are nowhere else.
#[track_caller]
fn assert_is_interleaved(event: &ScriptEvent) {
    for [inner, outer] in event.stack().array_windows() {
        // In a stripped file, the evaluator's cold part has no name.
        let name = outer["symbol"].as_str();
        let is_evaluator = name.map_or(is_python(inner), |name| name.starts_with(EVALUATOR));
        assert!(
            is_python(outer) || is_python(inner) == is_evaluator,
            "{inner} is inside {outer} in {}",
            event.json
        );
    }
}

/// From one function to the next, only its name, its file or its line table changes.
pub fn tells_code_at_one_address_apart(python: &Path) {
    let events =
        Scratch::new().record_python_step(python, &format!("-e {CALL}"), "short_lived(60)");
    let made = (0..60u64).map(|index| PythonFrame {
        function: format!("made_{:03}", (index + 1) / 3),
        file: format!("<{:03}>", index.div_ceil(3)),
        line: 2 + index / 3 % 2,
    });
    let seen = events.iter().map(|event| event.python_frames().remove(0));
    assert_eq!(Vec::from_iter(seen), Vec::from_iter(made), "{python:?}");
}

/// Samples of a loop of calls also fall where a frame or an evaluation is half set up.
pub fn places_frames_wherever_a_sample_falls(python: &Path) {
    let events = Scratch::new().record_python_step(python, "-e cpu-clock:u -F 2000", "spin(0.25)");
    let mut in_loop = 0;
    for event in &events {
        if event
            .stack()
            .iter()
            .any(|frame| frame["dso"] == "[truncated]")
        {
            continue;
        }
        let functions = event.python_functions();
        assert!(
            functions.ends_with("<module>"),
            "{python:?}: {}",
            event.json
        );
        if let Some((inner, outer)) = functions.split_once("spin ") {
            in_loop += 1;
            let callees = ["", "middle ", "leaf middle ", "produce ", "leaf produce "];
            assert!(callees.contains(&inner), "{python:?}: {functions}");
            assert_eq!(outer, "<module> <module>", "{python:?}");
        }
        // Were a frame placed one evaluation too far in, the outermost would have none.
        let outside = event
            .stack()
            .iter()
            .rev()
            .take_while(|frame| !is_python(frame));
        let names = outside.filter_map(|frame| frame["symbol"].as_str());
        let evaluations = names.filter(|name| name.starts_with(EVALUATOR)).count();
        assert_eq!(evaluations, 1, "{python:?}: {}", event.json);
    }
    assert!(in_loop > 0, "{python:?}: none of {} samples", events.len());
}

/// The interpreter's stacks are native, and one warning says that it is `what`.
pub fn is_refused(python: &Path, what: &str) {
    let dir = Scratch::new();
    let record = dir
        .perfsieve(&format!("record -e {CALL} --call-graph auto -N --"))
        .arg(python);
    let output = record
        .args(["-S", "-c", "import os; os.getppid(); os.getppid()"])
        .ok();
    assert_eq!(output.stderr.matches(what).count(), 1, "{output}");
    let events = dir.events_with_lines("perf.data");
    assert_eq!(events.len(), 2);
    for event in events {
        assert_eq!(event.python_frames(), []);
        let is_native = |frame: &Value| frame["symbol"] == "PyEval_EvalCode";
        assert!(event.stack().iter().any(is_native), "{}", event.json);
    }
}
