//! An address gets the name of the function that ran there, or none.

mod debuginfod;

use perfsieve_tests::{CALL, Scratch};

/// Makes the traced call in place, so that every caller has a frame.
const HIT: &str = r#"
#include <stdlib.h>
#include <sys/syscall.h>
#define KEPT __attribute__((noipa))
#ifdef __x86_64__
#define HIT() ({ long n = SYS_getppid; asm volatile("syscall" : "+a"(n) :: "rcx", "r11"); })
#else
#define HIT() asm volatile("mov x8, %0; svc 0" :: "i"(SYS_getppid) : "x0", "x8")
#endif
"#;

fn build(source: &str, then: &str) -> Scratch {
    let dir = Scratch::new();
    dir.write("a.c", format!("{HIT}{source}"));
    let flags = "-O1 -g -fno-omit-frame-pointer -fno-toplevel-reorder -falign-functions=1";
    dir.sh(&format!("gcc {flags} -rdynamic a.c -o a; {then}"))
        .ok();
    dir
}

fn record(dir: &Scratch) {
    dir.perfsieve(&format!("record -N -g -e {CALL} -- ./a"))
        .ok();
}

/// The functions of the stack that are in the program, leaf first.
fn stack(dir: &Scratch) -> Vec<String> {
    let script = dir.perfsieve("script -F ip,sym,dso").ok();
    let ours = script.stdout.lines().filter(|line| line.ends_with("/a)"));
    ours.map(|line| line.split_whitespace().nth(1).unwrap().to_owned())
        .collect()
}

#[test]
fn a_call_that_never_returns_belongs_to_its_caller_in_every_view() {
    let source = "KEPT __attribute__((noreturn)) void last(void) { HIT(); exit(0); }
        KEPT void caller(void) { last(); }
        KEPT void innocent(void) {}
        int main(void) { caller(); }";
    let dir = build(source, "");
    record(&dir);
    assert_eq!(stack(&dir), ["last", "caller", "main"]);
    for view in [
        "script --json",
        "report --stdio",
        "report --json --inline",
        "export --format folded",
    ] {
        let output = dir.perfsieve(view).ok().prints("caller");
        assert!(!output.stdout.contains("innocent"), "{output}");
    }
    let addresses = |text: &str| Vec::from_iter(text.split_whitespace().map(str::to_owned));
    let (ours, theirs) = (dir.perfsieve("script -F ip"), dir.perf("script -F ip"));
    assert_eq!(addresses(&ours.ok().stdout), addresses(&theirs.ok().stdout));
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_signal_handler_returns_to_the_start_of_its_trampoline() {
    let source = r#"#include <signal.h>
        #include <unistd.h>
        KEPT void handler(int signal) { HIT(); exit(0); }
        KEPT void innocent(void) {}
        KEPT __attribute__((naked)) void restorer(void) { asm("mov $15, %eax; syscall"); }
        int main(void) {
            void *action[] = {handler, (void *)0x04000000, restorer, 0};
            syscall(SYS_rt_sigaction, SIGUSR1, action, 0, 8);
            raise(SIGUSR1);
        }"#;
    let dir = build(source, "");
    record(&dir);
    assert_eq!(stack(&dir)[..2], ["handler", "restorer"]);
}

const HIDDEN: &str = r#"asm(".text; .globl label; label: ret");
    static KEPT void hidden(void) { HIT(); exit(0); }
    int main(void) { hidden(); }"#;

#[test]
fn a_symbol_without_a_size_does_not_claim_the_stripped_function_after_it() {
    let dir = build(HIDDEN, "strip a");
    record(&dir);
    assert_eq!(stack(&dir), ["[unknown]", "main"]);
}

#[test]
fn minidebuginfo_names_what_dynsym_lacks() {
    let strip = "objcopy --only-keep-debug a debug; objcopy -S -K hidden debug mini; xz mini
        strip a; cp a bare; objcopy --add-section .gnu_debugdata=mini.xz a";
    let dir = build(HIDDEN, strip);
    record(&dir);
    assert_eq!(stack(&dir), ["hidden", "main"]);

    dir.sh("truncate -s 99 mini.xz; objcopy --add-section .gnu_debugdata=mini.xz bare a")
        .ok();
    assert_eq!(stack(&dir), ["[unknown]", "main"]);
    dir.perfsieve("script").ok().says(".gnu_debugdata");
}

#[cfg(target_arch = "x86_64")]
#[test]
fn files_from_perf_inject_are_read_though_they_are_newer_than_their_mappings() {
    let source = r#"#include <stdint.h>
        #include <stdio.h>
        #include <string.h>
        #include <sys/mman.h>
        #include <time.h>
        #include <unistd.h>
        int main(void) {
            unsigned char code[] = {0xb8, SYS_getppid, 0, 0, 0, 0x0f, 0x05, 0xc3};
            char *at = mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), name[32];
            memcpy(at, code, sizeof code);
            sprintf(name, "jit-%d.dump", getpid());
            FILE *dump = fopen(name, "w+");
            mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0);
            struct timespec t;
            clock_gettime(CLOCK_MONOTONIC, &t);
            uint64_t now = t.tv_sec * 1000000000ull + t.tv_nsec, pid = getpid();
            uint64_t words[] = {
                0x14a695444, 40 | 62ull << 32, pid << 32, now, 0, /* the header */
                72ull << 32, now, pid | pid << 32, (uint64_t)at, (uint64_t)at, sizeof code, 0,
            };
            fwrite(words, sizeof words, 1, dump);
            fwrite("emitted", 8, 1, dump);
            fwrite(code, sizeof code, 1, dump);
            ((void (*)(void))at)();
        }"#;
    let dir = build(source, "");
    record(&dir);
    dir.sh("mv perf.data raw; perf inject --jit -i raw -o perf.data; touch jitted-*.so")
        .ok();
    // Newer perfs list no build ids. This clears HEADER_BUILD_ID's entry in the table of features.
    let mut file = std::fs::read(dir.path("perf.data")).unwrap();
    let word = |at: usize| u64::from_le_bytes(file[at..][..8].try_into().unwrap()) as usize;
    let (table, features) = (word(40) + word(48), word(72));
    if features & 4 != 0 {
        let entry = table + 16 * (features & 3).count_ones() as usize;
        file[entry + 8..][..8].fill(0);
    }
    dir.write("perf.data", file);
    dir.perfsieve("script -F ip,sym").ok().prints(" emitted\n");
}
