//! The unwinder in the kernel: against the offline one at every instruction of real code, and over time.

use perfsieve_tests::{CALL, Scratch, Steps, program, wait_until};

const STEPS: usize = 1500;

/// Each program calls `getppid` where the comparison starts, and then runs for longer than [`STEPS`].
const C: &str = r#"
#include <alloca.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
static volatile long sum;
static int compare(const void *a, const void *b) { return *(int *)a - *(int *)b; }
static void on_signal(int number) { sum += number; }
__attribute__((noinline)) static void realigned(int size) {
    __attribute__((aligned(64))) char text[64];
    char *copy = alloca(size);
    snprintf(text, sizeof(text), "%d", size);
    sum += strlen(strcpy(copy, text));
}
// Two frames of the forms that OpenSSL's assembly has: the CFA is in rbx, in rax, in memory and in rsi.
// It stays in rax across the call of a function without a frame.
void by_rbx(void);
#ifdef __x86_64__
__asm__(".text\n by_rbx: .cfi_startproc\n"
    "push %rbx\n .cfi_def_cfa_offset 16\n .cfi_offset rbx, -16\n"
    "mov %rsp, %rbx\n .cfi_def_cfa_register rbx\n and $-64, %rsp\n call by_memory\n"
    "mov %rbx, %rsp\n .cfi_def_cfa_register rsp\n pop %rbx\n .cfi_def_cfa_offset 8\n .cfi_restore rbx\n"
    "ret\n .cfi_endproc\n"
    "by_memory: .cfi_startproc\n mov %rsp, %rax\n .cfi_def_cfa_register rax\n"
    "push %rbx\n .cfi_offset rbx, -16\n and $-64, %rsp\n call frameless\n push %rax\n push %rax\n"
    ".cfi_escape 0x0f, 5, 0x77, 8, 0x06, 0x23, 8\n xor %ebx, %ebx\n call getpid@PLT\n"
    "mov 8(%rsp), %rsi\n .cfi_def_cfa rsi, 8\n mov -8(%rsi), %rbx\n .cfi_restore rbx\n"
    "mov %rsi, %rsp\n .cfi_def_cfa_register rsp\n ret\n .cfi_endproc\n"
    "frameless: .cfi_startproc\n nop\n ret\n .cfi_endproc\n");
#else
void by_rbx(void) {}
#endif
int main(void) {
    int numbers[] = {3, 1, 2};
    struct timespec now;
    signal(SIGUSR1, on_signal);
    raise(SIGUSR1);
    clock_gettime(CLOCK_MONOTONIC, &now);
    qsort(numbers, 1, sizeof(int), compare);
    realigned(64);
    getpid();
    for (getppid();; sum += labs(atol("1"))) {
        by_rbx();
        raise(SIGUSR1);
        clock_gettime(CLOCK_MONOTONIC, &now);
        qsort(numbers, 3, sizeof(int), compare);
        realigned(64);
    }
}
"#;

const CPP: &str = r#"
#include <functional>
#include <map>
#include <string>
#include <unistd.h>
struct Shape { virtual std::string name(int) const = 0; };
struct Square : Shape { std::string name(int n) const override { return "a square of " + std::to_string(n) + " units"; } };
__attribute__((noinline)) void visit(const Shape &shape, const std::function<void(std::string)> &use) {
    for (int n = 0; n < 2; n++) use(shape.name(n));
}
int main() {
    for (;; getppid()) {
        std::map<std::string, int> seen;
        visit(Square(), [&](std::string name) { seen[name]++; });
    }
}
"#;

const RUST: &str = r#"
use std::collections::BTreeMap;
use std::hint::black_box;
fn main() {
    loop {
        let mut seen = BTreeMap::new();
        for number in (0..black_box(4)).rev() {
            seen.insert(format!("{number:>4}"), vec![number; 3]);
        }
        black_box((seen, std::os::unix::process::parent_id()));
    }
}
"#;

const GO: &str = r#"
package main
import "syscall"
//go:noinline
func inner() int { return syscall.Getppid() + 1 }
//go:noinline
func outer() int { return inner() + 1 }
func main() { outer() }
"#;

/// The addresses of each sample's user frames. The offline unwinder gives a caller's within its call.
fn user_stacks(dir: &Scratch, file: &str) -> Vec<Vec<u64>> {
    let events = dir
        .perfsieve("script --json --no-inline -i")
        .arg(file)
        .ok()
        .json_lines();
    let addresses = |event: &serde_json::Value| {
        let frames = event["stack"].as_array().unwrap().iter();
        let hex = frames.map(|frame| frame["ip"].as_str().unwrap().trim_start_matches("0x"));
        let all = hex.map(|hex| u64::from_str_radix(hex, 16).unwrap());
        all.filter(|address| address >> 63 == 0).collect()
    };
    events.iter().map(addresses).collect()
}

fn compare(source: (&str, &str), compiler: &str) {
    let dir = Scratch::new();
    dir.write(source.0, source.1);
    dir.command(&format!("{compiler} {} -o app", source.0))
        .with(|command| command.env("HOME", std::env::home_dir().unwrap()))
        .ok();
    let mut steps = Steps::start(dir.command(&format!("single_step {STEPS} ./app")));
    let pid = steps.step("start");
    let record = |flags| {
        let trap = format!(
            "-e signal:signal_generate --filter 'sig == {}'",
            libc::SIGTRAP
        );
        dir.recorder(&format!(
            "record -N -m 32M --fail-on-loss {flags} {trap} -p {pid}"
        ))
    };
    let mut kernel = record("-o auto.data --call-graph auto");
    let offline = record("-o dwarf.data --call-graph dwarf,16384");
    steps.step("step");
    let whole = kernel.status().0["stacks"]["whole"].as_u64().unwrap() as usize;
    kernel.stop().ok();
    offline.stop().ok();
    steps.finish();

    let (ours, theirs) = (
        user_stacks(&dir, "auto.data"),
        user_stacks(&dir, "dwarf.data"),
    );
    assert!(
        ours.len() > STEPS * 9 / 10 && ours.len() == theirs.len(),
        "{} and {}",
        ours.len(),
        theirs.len()
    );
    for (ours, theirs) in ours.iter().zip(&theirs) {
        let same = |(ours, theirs): (&u64, &u64)| ours.wrapping_sub(*theirs) <= 1;
        assert!(
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(same),
            "{ours:x?}\n{theirs:x?}"
        );
    }
    assert_eq!(whole, ours.len());
}

#[test]
fn a_gcc_program_is_unwound_alike() {
    compare(
        ("app.c", C),
        "gcc -O2 -fno-builtin -fomit-frame-pointer -Wl,-z,lazy",
    );
}

#[test]
fn a_clang_program_is_unwound_alike() {
    compare(
        ("app.c", C),
        "clang-14 -O2 -fno-builtin -fomit-frame-pointer -Wl,-z,lazy",
    );
}

#[test]
fn a_cpp_program_is_unwound_alike() {
    compare(("app.cc", CPP), "g++ -O2 -fomit-frame-pointer");
}

#[test]
fn a_rust_program_is_unwound_alike() {
    compare(("app.rs", RUST), "rustc -O");
}

#[test]
fn a_go_program_is_unwound_by_its_frame_pointers() {
    let dir = crate::go::built(GO);
    dir.perfsieve(&format!("record -N --call-graph auto -e {CALL} -- ./app"))
        .ok()
        .says("1 whole, 0 truncated");
    dir.perfsieve("export --format folded")
        .ok()
        .prints(";runtime.main;main.main;main.outer;");
}

#[test]
fn the_vdso_has_its_table_under_file_capabilities() {
    let dir = Scratch::new();
    dir.copy_workload("perfsieve");
    dir.copy_program("frames", "frames");
    // `security.capability`, revision 2: effective, with CAP_DAC_READ_SEARCH, CAP_PERFMON and CAP_BPF.
    dir.write(
        "setcap.py",
        "import os, struct\n\
         os.setxattr('perfsieve', 'security.capability', struct.pack('5I', 0x2000001, 4, 0, 0xc0, 0))",
    );
    dir.command("/usr/bin/python3.11 setcap.py").ok();
    // `env` drops the capabilities that `setpriv` keeps, so the recorder gains them and is not dumpable.
    dir.sh(
        "chown 65534 .; setpriv --reuid 65534 --regid 65534 --clear-groups env ./perfsieve record -N \
         -o perf.data --call-graph auto -e syscalls:sys_enter_clock_gettime --filter 'which_clock == 2' \
         -- ./frames vdso",
    )
    .ok()
    .says("1 whole, 0 truncated");
}

#[test]
fn the_table_of_a_library_is_freed_once_nothing_maps_it() {
    let dir = Scratch::new();
    let load = |name| format!("load {}", program(name).display());
    let mut steps = Steps::start(dir.command("frames"));
    steps.step(&load("libframes_small.so"));
    let mut recorder = dir.recorder(&format!(
        "record -N --call-graph auto -e {CALL} -p {}",
        steps.pid()
    ));
    let mut stacks = || recorder.status().0["stacks"].clone();
    let mapped = stacks()["tables"].as_u64().unwrap();
    steps.step("unload");
    wait_until("one table to be freed", || stacks()["tables"] == mapped - 1);
    steps.step("plain");
    assert_eq!(stacks()["whole"], 1);
}
