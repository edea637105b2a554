//! The cheaper ways to probe: `uprobe_multi` links, and the ten-byte nop.

use std::fs;

use perfsieve_tests::{Scratch, Steps};

/// How `fdinfo` ends the type of such a link, for entries and for returns.
const MULTI: &str = "probe_multi";

/// Whether the kernel is one that must have `uprobe_multi` links. An older one may.
fn must_have_multi() -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let numbers = release.split(['.', '-']).map(|n| n.trim().parse().unwrap());
    Vec::<u32>::from_iter(numbers.take(2)) >= vec![6, 10]
}

fn multi_links(pid: i32) -> usize {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap();
    let infos = descriptors.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok());
    infos.filter(|info| info.contains(MULTI)).count()
}

#[test]
fn a_files_sites_share_a_link_unless_commands_can_part_them() {
    let dir = Scratch::with_workload("usdt");
    let events = "-e usdt:demo:tick,usdt:demo:guarded,uprobe:./usdt:work_add";
    let expected = |links| [if must_have_multi() { links } else { 0 }, links];
    let mut target =
        Steps::start(dir.perfsieve(&format!("record {events} -o perf.data -- ./usdt")));
    for step in ["ticks 4", "guarded 2", "work 3"] {
        target.step(step);
    }
    assert!(expected(1).contains(&multi_links(target.pid())));
    target.finish();
    let counts = "probe_usdt:work_add=3 sdt_demo:guarded=2 sdt_demo:tick=4";
    assert_eq!(dir.event_counts(), counts);

    let mut target = dir.start_workload("usdt", "ticks 0");
    let mut recorder = dir.recorder(&format!("record {events} --no-inherit -p {}", target.pid()));
    assert!(expected(3).contains(&multi_links(recorder.process.pid())));
    target.step("ticks 4");
    recorder.ok("exclude demo:tick");
    for step in ["ticks 4", "guarded 2", "work 3"] {
        target.step(step);
    }
    recorder.stop().ok();
    assert_eq!(dir.event_counts(), counts);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn one_refused_site_leaves_the_others_of_its_file() {
    let dir = Scratch::new();
    let source = r#"void f_a(void) {} void f_b(void) {} void f_d(void) {} void f_e(void) {}
        __attribute__((naked)) void f_c(void) { __asm__("hlt"); }
        int main(void) {
            for (int c; (c = getchar()) >= 0; putchar(c), fflush(stdout)) f_a(), f_b(), f_d(), f_e();
        }"#;
    dir.write("app.c", format!("#include <stdio.h>\n{source}"));
    dir.command("gcc -fcf-protection=none app.c -o app").ok();
    // The kernel looks at an instruction only once a process maps it.
    let mut target = Steps::start(dir.program(dir.path("app")));
    target.step("");
    let record = format!("record -e 'uprobe:./app:f_*' -p {}", target.pid());
    let mut recorder = dir.perfsieve(&record).spawn();
    recorder.wait_for_stderr("left out probe_app:f_c");
    perfsieve_tests::wait_until("the other sites", || {
        target.step("");
        let script = dir.perfsieve("script -F event").run().stdout;
        ["f_a", "f_b", "f_d", "f_e"]
            .iter()
            .all(|name| script.contains(name))
    });
    recorder.stop_by(libc::SIGINT).ok();
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_ten_byte_nop_takes_the_probe_where_the_kernel_optimizes_it() {
    let source = r#"
        #define _SDT_HAS_SEMAPHORES 1
        #include <errno.h>
        #include <stdio.h>
        #include <sys/sdt.h>
        #include <unistd.h>
        #undef _SDT_NOP
        #define _SDT_NOP nop; .long 0x1f0f2e66; .long 0x84; .short 0
        __attribute__((section(".probes"))) volatile unsigned short app_hit_semaphore;
        const int table[] = {7, 8};
        extern const unsigned char site[], split[];
        #define HIT(label, padding) __asm__ volatile(padding #label ": " \
            STAP_PROBE_ASM(app, hit, -4@4+table(%%rip) -4@%0) :: "m"(i))
        int main(void) {
            for (int i = 0; i < 50 && app_hit_semaphore; i++) {
                HIT(site, ".balign 16\n");
                HIT(split, ".balign 4096\n.fill 4090, 1, 0x90\n");
            }
            int fast = syscall(336) < 0 && errno == EPROTO;
            printf("%lu %lu", (unsigned long)site + fast, (unsigned long)split);
        }"#;
    let dir = Scratch::new();
    dir.write("app.c", source);
    dir.command("gcc -O1 -fno-unroll-loops app.c -o app").ok();
    let sites = dir
        .perfsieve("record -e usdt:app:hit -o perf.data -- ./app")
        .ok()
        .stdout;
    let hits = dir.events("perf.data").into_iter().map(|event| {
        let field = |name| event.fields[name].to_string();
        [field("__probe_ip"), field("arg1"), field("arg2")].join(" ")
    });
    let expected = (0..50).flat_map(|i| sites.split(' ').map(move |site| format!("{site} 8 {i}")));
    assert_eq!(Vec::from_iter(hits), Vec::from_iter(expected));
}
