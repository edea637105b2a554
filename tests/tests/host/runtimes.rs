//! Node and Java, whose recordings keep the names of their generated code.

use perfsieve_tests::{Cmd, Scratch, Steps};

/// Both programs answer a line by running `spinHere`, which calls `spinInside`, for a while.
const SCRIPT: &str = "
    function spinInside(n) { let x = 0; for (let i = 0; i < n; i++) x = (x * 31 + i) | 0; return x; }
    function spinHere() { let x = 0; for (let i = 0; i < 100; i++) x += spinInside(3e5); return x; }
    process.stdin.on('data', () => console.log(spinHere()));";

const CLASS: &str = "
    public class Spin {
        static int spinInside(int n) { int x = 0; for (int i = 0; i < n; i++) x = x * 31 + i; return x; }
        static int spinHere() { int x = 0; for (int i = 0; i < 100; i++) x += spinInside(300000); return x; }
        public static void main(String[] args) throws Exception {
            while (System.in.read() == '\\n') System.out.println(spinHere());
        }
    }";

/// Records `runtime` to its end, doing `meanwhile` with its pid, and deletes its map and jitdump.
fn record(dir: &Scratch, runtime: Cmd, meanwhile: impl Fn(i32)) {
    let mut steps = Steps::start(runtime);
    steps.step("");
    let pid = steps.pid();
    let recorder = dir.recorder(&format!("record -N -g -e cpu-clock:u -p {pid}"));
    steps.step("");
    meanwhile(pid);
    steps.step("");
    steps.finish();
    recorder.process.wait().ok();
    dir.sh(&format!("rm -f /tmp/perf-{pid}.map jit-{pid}.dump"))
        .ok();
}

/// Requires a stack in which both functions are named. `--symfs` spares reading the runtime's own symbols.
#[track_caller]
fn assert_named(dir: &Scratch) {
    let folded = dir.perfsieve("export --symfs . --format folded").ok();
    let has_both = |line: &str| {
        (line.split_once("spinHere")).is_some_and(|(_, inner)| inner.contains("spinInside"))
    };
    assert!(folded.stdout.lines().any(has_both), "{folded}");
    assert!(!folded.stderr.contains(".map"), "{folded}");
}

#[test]
fn node_is_named_by_its_map_or_its_jitdump_and_else_advised() {
    for flag in ["--perf-basic-prof", "--perf-prof", ""] {
        let dir = Scratch::new();
        dir.write("spin.js", SCRIPT);
        let node = dir.command(&format!(
            "node --no-turbo-inlining --interpreted-frames-native-stack {flag} spin.js"
        ));
        record(&dir, node, |_| ());
        match flag {
            "" => drop(
                dir.perfsieve("report --symfs .")
                    .ok()
                    .says("node --perf-basic-prof"),
            ),
            _ => assert_named(&dir),
        }
    }
}

#[test]
fn java_is_named_by_a_map_that_comes_after_its_samples_and_else_advised() {
    let dir = Scratch::new();
    dir.write("Spin.java", CLASS);
    dir.command("javac -J-XX:TieredStopAtLevel=1 Spin.java")
        .ok();
    let java = |flags: &str| {
        let compiled = "-Xcomp -XX:TieredStopAtLevel=1 -XX:-Inline -XX:CompileOnly=Spin.spinHere,Spin.spinInside";
        dir.command(&format!(
            "java -XX:+PreserveFramePointer {compiled} {flags} Spin"
        ))
    };
    record(&dir, java(""), |pid| {
        dir.command(&format!("jcmd {pid} Compiler.perfmap")).ok();
    });
    assert_named(&dir);
    let at_exit = java("-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit");
    record(&dir, at_exit, |_| ());
    assert_named(&dir);
    record(&dir, java(""), |_| ());
    dir.perfsieve("report --symfs .")
        .ok()
        .says(" Compiler.perfmap` before")
        .says("its stacks need -XX:+PreserveFramePointer");
}
