//! Return probes and spans on code that the kernel's return probe would break: C++, Go and libc.

use perfsieve_tests::{Scratch, Steps};

const KINDS: [&str; 2] = ["uretprobe", "span:uprobe"];

const THROWS: &str = r#"
#include <cstdio>
#define PROBED extern "C" __attribute__((noipa))
PROBED long risky(long n) { if (n % 2) throw n; return n + 100; }
PROBED long passes(long n) { return risky(n + 2); }
PROBED long catches(long n) { try { return risky(n) + 1; } catch (long) { return 7; } }
PROBED long by_pointer(long n, long (*function)(long)) { return function(n); }
static long all() {
    long sum = 0;
    for (long n = 0; n < 3; n++) {
        try { sum += passes(n); } catch (long) { sum += risky(0); }
        try { sum += by_pointer(n, risky); } catch (long) {}
        sum += catches(n);
    }
    return sum;
}
int main() { for (char line[9]; fgets(line, 9, stdin); fflush(stdout)) printf("%ld\n", all()); }
"#;

/// The stacks of the goroutines grow, and so move, many times.
const GO: &str = "package main
import \"sync\"
//go:noinline
func descend(depth int, tag int) int {
    var pad [64]int
    pad[depth%64] = depth
    if depth == 1 { return tag }
    return descend(depth-1, tag) + 1 + pad[(depth+1)%64]
}
func main() {
    var group sync.WaitGroup
    for tag := 1000; tag <= 4000; tag += 1000 {
        group.Add(1)
        go func(tag int) { descend(200, tag); group.Done() }(tag)
    }
    group.Wait()
}
";

/// The `retval` of each event whose name has `function`.
fn results(dir: &Scratch, function: &str) -> Vec<u64> {
    let events = dir.events("perf.data").into_iter();
    let own = events.filter(|e| e.name.contains(function) && e.fields["unfinished"] != 1);
    own.map(|e| e.fields["retval"].as_u64().unwrap()).collect()
}

#[test]
fn exceptions_pass_through_probed_functions_in_any_process() {
    let dir = Scratch::new();
    dir.write("app.cc", THROWS);
    dir.command("g++ -O2 app.cc -o app").ok();
    for kind in KINDS {
        let [mut target, mut other] = [(); 2].map(|()| Steps::start(dir.command("./app")));
        let sum = target.step("");
        let events = ["risky", "passes", "catches", "by_pointer"];
        let events = events.map(|name| format!("{kind}:./app:{name}")).join(",");
        let recorder = dir.recorder(&format!("record -e {events} -p {}", target.pid()));
        assert_eq!([other.step(""), target.step("")], [&*sum, &*sum]);
        recorder.stop().says("is taken to end at that jump");
        assert_eq!(results(&dir, "passes"), [102, 104], "{kind}");
        assert_eq!(results(&dir, "catches"), [101, 7, 103], "{kind}");
        assert_eq!(results(&dir, "by_pointer"), [0, 0, 0], "{kind}");
        let risky = [102, 100, 100, 100, 104, 102, 102];
        assert_eq!(results(&dir, "risky"), risky, "{kind}");
    }
}

#[test]
fn go_calls_are_paired_while_their_stacks_move() {
    let dir = crate::go::built(GO);
    let expected = Vec::from_iter((1..=4).flat_map(|tag| tag * 1000..tag * 1000 + 200));
    for kind in KINDS {
        let line = format!("record -e {kind}:./app:main.descend -- ./app");
        dir.perfsieve(&line).ok();
        let mut results = results(&dir, "descend");
        results.sort_unstable();
        assert_eq!(results, expected, "{kind}");
    }
    for event in dir.events("perf.data") {
        let field = |name: &str| event.fields[name].as_u64().unwrap();
        assert_eq!(field("arg1") + field("arg2") - 1, field("retval"));
    }
}

#[test]
fn every_call_of_a_stripped_libcs_functions_has_a_return() {
    let dir = Scratch::new();
    let libc = format!("/lib/{}-linux-gnu/libc.so.6", std::env::consts::ARCH);
    dir.command("cp").args([&libc, "."]).ok();
    let functions = "malloc free calloc realloc opendir readdir closedir setlocale fclose fflush";
    let functions = Vec::from_iter(functions.split(' '));
    let events = ["uprobe", "uretprobe", "span:uprobe"]
        .map(|kind| Vec::from_iter(functions.iter().map(|f| format!("{kind}:./libc.so.6:{f}"))));
    let command = "env LD_LIBRARY_PATH=. ls -l /usr";
    let line = format!("record -e {} -- {command}", events.concat().join(","));
    dir.perfsieve(&line).ok();
    let events = dir.events("perf.data");
    let count = |name: String| events.iter().filter(|event| event.name == name).count();
    assert!(count("probe_libc:malloc".into()) > 0);
    for function in functions {
        let calls = count(format!("probe_libc:{function}"));
        let returns = count(format!("probe_libc:{function}__return"));
        let spans = count(format!("span:libc_{function}"));
        assert_eq!([returns, spans], [calls, calls], "{function}");
    }
}

#[test]
fn dwarf_stacks_are_whole_beneath_a_probed_function() {
    let dir = Scratch::new();
    dir.write(
        "app.c",
        "#include <unistd.h>\nlong probed(void) { return getppid() + 1; }\n\
         int main(void) { return probed() == 0; }",
    );
    dir.command("gcc -O1 -fno-inline app.c -o app").ok();
    let call = format!("{}/call-graph=dwarf/", perfsieve_tests::CALL);
    dir.perfsieve(&format!(
        "record -e {call} -e uretprobe:./app:probed -- ./app"
    ))
    .ok();
    let script = dir.perfsieve("script --no-inline -F ip,sym").ok().stdout;
    let frames = script.lines().filter_map(|l| l.split_whitespace().nth(1));
    let frames = Vec::from_iter(frames).join(" ");
    assert!(frames.contains("probed main __libc_start"), "{script}");
}
