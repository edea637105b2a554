//! No output overwrites a program or a recording, and a failed one leaves the old file.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::path::PathBuf;

use perfsieve_tests::{CALL, Scratch, program, wait_until};

const NOBODY: u32 = 65534;
const STAT: &str = "stat -e task-clock";

/// Has `in.data`, a recording of nine calls.
fn with_recording() -> Scratch {
    let dir = Scratch::new();
    dir.perfsieve(&format!(
        "record -N -g -e {CALL} -o in.data -- workload calls 9"
    ))
    .ok();
    dir
}

/// The command lines that write something other than a recording to `path`.
fn documents(path: &str) -> Vec<String> {
    let run = |flags: &str| format!("{flags} {path} touch started");
    vec![
        run(&format!("trace -e {CALL} --summary")),
        run(&format!("record -e {CALL} --summary")),
        run(&format!("{STAT} -o")),
        run(&format!("{STAT} -I 10 -o")),
        run(&format!("{STAT} --append -o")),
        format!("export -i in.data --format folded -o {path}"),
    ]
}

fn names(dir: &Scratch, below: &str) -> Vec<String> {
    let entries = dir.path(below).read_dir().unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<String> = names.collect();
    names.sort();
    names
}

#[test]
fn no_output_replaces_a_program() {
    let dir = with_recording();
    fs::copy(program("workload"), dir.path("elf")).unwrap();
    dir.write("script", "#!/bin/sh\n");
    dir.write("plain", "echo hello\n");
    dir.sh("chmod 644 elf; chmod 755 plain; ln -s script link")
        .ok();
    let before = names(&dir, ".");
    for (path, reason) in [
        ("elf", "an ELF file"),
        ("link", "a script"),
        ("plain", "it is executable"),
    ] {
        let content = fs::read(dir.path(path)).unwrap();
        let recordings =
            ["-o", "--overwrite -o"].map(|flag| format!("record -e {CALL} {flag} {path} true"));
        let mut lines = documents(path);
        // Under --append only the content counts, since some logs are executable.
        lines.retain(|line| path != "plain" || !line.contains("--append"));
        for line in lines.iter().chain(&recordings) {
            dir.perfsieve(line)
                .fails(1)
                .says(&format!("is a program ({reason})"));
            assert!(fs::read(dir.path(path)).unwrap() == content, "{line}");
        }
    }
    assert_eq!(names(&dir, "."), before);
}

#[test]
fn a_program_is_safe_as_the_old_file_and_when_the_command_makes_it() {
    let dir = Scratch::new();
    dir.write("out", "earlier");
    dir.write("out.old", "#!/bin/sh\n");
    dir.perfsieve(&format!("record -e {CALL} -o out true"))
        .fails(1)
        .says("out.old is a program");
    dir.perfsieve(&format!("trace -e {CALL} --summary built cp out.old built"))
        .fails(1)
        .says("built is a program");
    assert_eq!(dir.read("built"), "#!/bin/sh\n");
    assert_eq!(names(&dir, "."), ["built", "out", "out.old"]);
}

#[test]
fn only_a_recording_replaces_a_recording() {
    let dir = with_recording();
    dir.sh("chmod 777 in.data; ln -s new.data alias").ok();
    for line in documents("in.data") {
        dir.perfsieve(&line).fails(1).says("in.data is a recording");
    }
    let record = |flags| dir.perfsieve(&format!("record -N -e {CALL} {flags} workload once"));
    record("-o in.data").ok();
    assert_eq!(dir.events("in.data.old").len(), 9);
    record("-o new.data --summary alias")
        .fails(1)
        .says("new.data is a recording");
    assert_eq!(dir.events("new.data").len(), 1);
}

#[test]
fn the_parts_of_a_threaded_recording_are_recordings() {
    let dir = with_recording();
    dir.sh("cp in.data data; echo records >data.0").ok();
    for line in documents("data.0") {
        dir.perfsieve(&line).fails(1).says("data.0 is a recording");
    }
    assert_eq!(dir.read("data.0"), "records\n");
    dir.perfsieve("report -i data.0")
        .fails(1)
        .says("name its directory");
}

#[test]
fn an_export_beyond_the_file_size_limit_says_so() {
    let dir = with_recording();
    dir.write("out", "earlier");
    dir.sh("ulimit -f 4; perfsieve export -i in.data --format flamegraph -o out")
        .fails(1)
        .says("File too large");
    assert_eq!(dir.read("out"), "earlier");
}

#[test]
fn counts_are_not_written_through_another_users_names() {
    let dir = Scratch::new();
    dir.write("private/file", "untouched");
    dir.sh("mkdir -m 1777 shared; ln private/file shared/hard; echo theirs >shared/own")
        .ok();
    symlink("../private/file", dir.path("shared/link")).unwrap();
    dir.sh("mkdir home; ln private/file home/hard").ok();
    for name in ["shared/link", "shared/own", "home"] {
        lchown(dir.path(name), Some(NOBODY), None).unwrap();
    }
    let stat = |flags: &str| dir.perfsieve(&format!("{STAT} {flags} true"));
    for flags in ["-o shared/link", "--append -o shared/link"] {
        stat(flags).fails(1).says("symbolic link of another user");
    }
    for name in ["shared/hard", "shared/own", "home/hard"] {
        stat(&format!("--append -o {name}"))
            .fails(1)
            .says("in a shared directory");
        stat(&format!("-o {name}")).ok();
        assert_eq!(dir.path(name).metadata().unwrap().uid(), 0);
    }
    assert_eq!(dir.read("private/file"), "untouched");
}

#[test]
fn an_output_that_fails_leaves_the_earlier_file_and_no_other() {
    let dir = with_recording();
    dir.sh("mkdir small").ok();
    let export = |format| format!("export -i in.data --format {format} -o small/out");
    for line in [
        export("folded"),
        export("flamegraph"),
        export("timeline"),
        // The counts name the command, and must outgrow the old file's page.
        format!("{STAT} -o small/out true {}", "x".repeat(66_000)),
        format!("trace -e {CALL} --summary small/out true"),
    ] {
        // `sh` has a mount namespace of its own.
        let full = dir.sh(&format!(
            "mount -t tmpfs -o size=64k none small; echo earlier >small/out
             cat /dev/zero >small/fill 2>/dev/null || true
             perfsieve {line} || cat small/out; ls -A small"
        ));
        let output = full.ok().says("No space left");
        assert_eq!(output.stdout, "earlier\nfill\nout\n", "{line}");
    }
    dir.write("counts", "earlier");
    for flags in ["", "-I 1000"] {
        let output = dir.perfsieve(&format!("{STAT} {flags} -o counts ./absent"));
        assert!(!output.run().status.success());
        assert_eq!(dir.read("counts"), "earlier");
    }
}

#[test]
fn a_killed_export_leaves_the_earlier_file_and_no_other() {
    let dir = Scratch::new();
    let record = format!("record -e {CALL} -o - -- workload calls 9");
    let stream = dir.perfsieve(&record).ok().bytes;
    // Not every file system has O_TMPFILE, and tmpfs does. The shell keeps the mount alive.
    let (input, _keep) = std::io::pipe().unwrap();
    let mount = "mkdir to; mount -t tmpfs none to; cd to; echo earlier >out; echo ready; cat";
    let mut holder = dir.sh(mount).stdin(input).spawn();
    holder.wait_for_stdout("ready");
    let to = format!("/proc/{}/cwd", holder.pid());
    let device = fs::metadata(&to).unwrap().dev();

    let (input, mut feed) = std::io::pipe().unwrap();
    let export = dir.perfsieve(&format!("export --format timeline -i - -o {to}/out"));
    let export = export.stdin(input).spawn();
    feed.write_all(&stream).unwrap();
    wait_until("the export has its output open", || {
        let open = fs::read_dir(format!("/proc/{}/fd", export.pid())).unwrap();
        open.flatten().map(|fd| fd.path()).any(|fd| {
            // The kernel shows a file that has no name as `#INODE`.
            let is_output = |path: PathBuf| path.to_string_lossy().contains("/#");
            fd.metadata().is_ok_and(|file| file.dev() == device)
                && fd.read_link().is_ok_and(is_output)
        }) || dir.read(&format!("{to}/out")) != "earlier\n"
    });
    export.stop_by(libc::SIGKILL);
    assert_eq!(dir.read(&format!("{to}/out")), "earlier\n");
    assert_eq!(names(&dir, &to), ["out"]);
}

#[test]
fn a_replaced_file_keeps_its_mode_its_owner_and_the_link_to_it() {
    let dir = with_recording();
    symlink("out", dir.path("link")).unwrap();
    for line in [
        format!("{STAT} -o link true"),
        "export -i in.data --format folded -o link".into(),
    ] {
        dir.write("out", "earlier");
        dir.sh("chown 12:34 out; chmod 660 out").ok();
        dir.perfsieve(&line).ok();
        let file = dir.path("out").metadata().unwrap();
        assert_eq!((file.uid(), file.gid(), file.mode()), (12, 34, 0o100660));
        assert!(!dir.read("out").contains("earlier"));
    }
}

#[test]
fn counts_reach_streams_appended_files_and_mounted_files() {
    let dir = Scratch::new();
    let stat = |flags: &str| dir.perfsieve(&format!("{STAT} {flags} true")).ok();
    stat("-o /dev/stdout").prints("task-clock");
    stat("-o /dev/null");
    stat("--append -o log");
    stat("--append -o log");
    assert_eq!(dir.read("log").matches("# started on").count(), 2);
    dir.sh(&format!(
        "mkfifo fifo; perfsieve {STAT} -o fifo true & cat fifo; wait $!"
    ))
    .ok()
    .prints("task-clock");
    dir.sh(&format!(
        "touch point; mount --bind log point; perfsieve {STAT} -o point true"
    ))
    .ok();
    assert_eq!(dir.read("log").matches("task-clock").count(), 1);
}

#[test]
fn intervals_can_be_read_while_they_are_counted() {
    let dir = Scratch::new();
    dir.write("out", "earlier");
    let (input, feed) = std::io::pipe().unwrap();
    let stat = dir.perfsieve(&format!("{STAT} -I 10 -o out cat"));
    let stat = stat.stdin(input).spawn();
    wait_until("two intervals are written", || {
        dir.read("out").matches("task-clock").count() >= 2
    });
    drop(feed);
    stat.wait().ok();
    assert!(dir.read("out").starts_with("# started on"));
}
