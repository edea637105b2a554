//! A program whose file, task, function and source all have names that would steer a terminal.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{lchown, symlink};

use perfsieve_tests::{Output, RECORDERS, Scratch};

const NAME: &[u8] = b"a\x1b[2J\xc2\x9b\xff\"\n";
const SHOWN: &str = r#"a\x1b[2J\u{9b}\xff"\n"#;

#[track_caller]
fn harmless(output: Output) -> Output {
    let steers = |c: char| c == '\u{202e}' || c.is_control() && !matches!(c, '\n' | '\t');
    assert!(str::from_utf8(&output.bytes).is_ok(), "{output}");
    assert!(!output.stdout.contains(steers), "{output}");
    assert!(!output.stderr.contains(steers), "{output}");
    output
}

#[test]
fn no_reader_passes_on_a_control_character() {
    let name = OsStr::from_bytes(NAME);
    let build = r#"sed "s,divisor;,divisor; /* $(printf '\033') */," div.c > "$1.c"
        gcc -O1 -g -o plain "$1.c"; objcopy --redefine-sym "scramble=$1" plain "$1""#;
    for recorder in RECORDERS {
        let dir = Scratch::new();
        dir.write("div.c", include_str!("../../workloads/div.c"));
        dir.sh(build).arg("sh").arg(name).ok();
        let record =
            format!("{recorder} -N -o perf.data -g -e cpu-clock,sched:sched_process_exec --");
        let record = dir.command(&record).with_tracefs();
        record.arg(dir.path(name)).arg("10000000").ok();

        let read = |command: &str| harmless(dir.perfsieve(command).ok());
        for command in [
            "script --header --show-mmap-events -F +srcline",
            "report --header --sort comm,dso,symbol,srcline,filename",
            "annotate --percent-limit 0",
            "export --format folded",
        ] {
            read(command).prints(SHOWN);
        }
        read("export --format flamegraph").prints("x1b[2J");
        read("report --json --header").json();
        read("annotate --json").json();
        let events = read("script --json").json_lines();
        assert_eq!(read("script -G").stdout.lines().count(), events.len());

        std::fs::remove_file(dir.path(name)).unwrap();
        read("report").says(SHOWN);
        harmless(dir.perfsieve("annotate main").fails(1)).says(SHOWN);
    }
}

#[test]
fn readers_write_no_file_and_export_follows_no_link_of_another_user() {
    const NOBODY: u32 = 65534;
    let dir = Scratch::new();
    dir.record_with(RECORDERS[0], "-N -g -e cpu-clock -- div 5000000");
    // The directory is the readers' home too, and so holds their cache.
    let files = || dir.command("ls -AlR --full-time").ok().stdout;
    let before = files();
    for command in ["script", "report", "annotate", "export --format flamegraph"] {
        dir.perfsieve(command).ok();
    }
    assert_eq!(files(), before);

    dir.write("precious", "kept");
    symlink("precious", dir.path("out")).unwrap();
    lchown(dir.path("out"), Some(NOBODY), None).unwrap();
    let export = dir.perfsieve("export --format folded -o out");
    export.fails(1).says("is not followed");
    assert_eq!(dir.read("precious"), "kept");
}

#[test]
fn a_probes_string_steers_no_terminal_and_breaks_no_line() {
    let source = "#include <sys/sdt.h>
        int main(int argc, char **argv) { STAP_PROBE1(demo, said, argv[1]); }";
    let dir = Scratch::new();
    dir.write("say.c", source);
    dir.command("gcc -O1 -o say say.c").ok();
    let text = [NAME, "\u{202e}%s\\".as_bytes()].concat();
    let run = |command: &str| {
        let line = format!("{command} -e usdt:./say:demo:said/str=arg1/ -- ./say");
        harmless(dir.perfsieve(&line).arg(OsStr::from_bytes(&text)).ok())
    };
    run("record -N -o perf.data");
    let read = |command: &str| harmless(dir.perfsieve(command).ok());
    for output in [run("trace"), read("script")] {
        assert_eq!(output.prints(SHOWN).stdout.lines().count(), 1);
    }
    read("report --sort trace").prints(SHOWN);
    read("report --sort arg1").prints(SHOWN);
    read("report --json").json();
    for output in [run("trace --json"), read("script --json")] {
        assert_eq!(output.json_lines().len(), 1);
    }
}
