//! Existing files and links at the path of a control FIFO or socket.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::os::unix::net::{UnixListener, UnixStream};

use perfsieve_tests::{CALL, Output, Recorder, Scratch, wait_until};

const NOBODY: u32 = 65534;

#[track_caller]
fn refusal(dir: &Scratch, endpoint: &str, code: i32) -> Output {
    let output = dir
        .perfsieve(&format!(
            "record --control {endpoint} -e {CALL} -- touch ran"
        ))
        .fails(code);
    assert!(
        !dir.path("ran").exists() && !dir.path("perf.data").exists(),
        "{output}"
    );
    output
}

#[test]
fn a_stale_socket_is_replaced_a_live_one_is_not_and_ours_goes_with_us() {
    let dir = Scratch::new();
    let steps = dir.steps();
    drop(UnixListener::bind(dir.path("sock")).unwrap());
    // Another test's child holds our descriptors between its fork and its exec.
    wait_until("the socket to go stale", || {
        UnixStream::connect(dir.path("sock")).is_err()
    });
    let line = format!(
        "record --control unix:sock -o first.data -e {CALL} -p {}",
        steps.pid()
    );
    let recorder = Recorder::start(dir.perfsieve(&line), dir.path("sock"));
    assert_eq!(
        fs::metadata(dir.path("sock")).unwrap().mode() & 0o777,
        0o600
    );
    refusal(&dir, "unix:sock", 1).says("a running process listens there");
    dir.perfsieve("ctl sock ping").ok();
    recorder.stop().ok();
    assert!(!dir.path("sock").exists());
}

#[test]
fn other_files_are_left_alone() {
    let dir = Scratch::new();
    dir.write("notes", "mine");
    refusal(&dir, "unix:notes", 1).says("is not a socket");
    refusal(&dir, "fifo:notes", 1).says("is not a FIFO");
    assert_eq!(dir.read("notes"), "mine");
}

#[test]
fn unusable_endpoints_are_named() {
    let dir = Scratch::new();
    refusal(&dir, "tcp:1", 2).says("fifo:CTL[,ACK], fd:N[,M] or unix:PATH");
    refusal(&dir, "fd:3", 1).says("descriptor 3 is not open");
    refusal(&dir, "fd:0,0", 1).says("descriptor 0 is not open for writing");
    refusal(&dir, "fifo:one,one", 1).says("cannot share one FIFO");
    refusal(&dir, "unix:absent/sock", 1).says("there is no directory absent");
}

#[test]
fn only_our_own_links_are_followed() {
    let dir = Scratch::new();
    dir.write("real/keep", "");
    for (link, target) in [
        ("theirs", "real"),
        ("leaf", "real/fifo"),
        ("through", "theirs"),
    ] {
        symlink(target, dir.path(link)).unwrap();
    }
    for link in ["theirs", "leaf"] {
        lchown(dir.path(link), Some(NOBODY), None).unwrap();
    }
    for endpoint in [
        "unix:theirs/sock",
        "fifo:leaf",
        "unix:leaf",
        "fifo:through/fifo",
    ] {
        refusal(&dir, endpoint, 1).says("symbolic link of another user");
    }
    assert_eq!(fs::read_dir(dir.path("real")).unwrap().count(), 1);

    symlink(dir.path("real"), dir.path("ours")).unwrap();
    dir.perfsieve(&format!(
        "record --control fifo:ours/fifo -e {CALL} -- workload once"
    ))
    .ok();
    assert!(
        fs::metadata(dir.path("real/fifo"))
            .unwrap()
            .file_type()
            .is_fifo()
    );
}

#[test]
fn another_users_fifo_in_a_shared_directory_is_refused() {
    let dir = Scratch::new();
    dir.sh("mkdir -m 1777 shared; mkfifo shared/fifo; chown 65534 shared/fifo")
        .ok();
    refusal(&dir, "fifo:shared/fifo", 1).says("another user (uid 65534) made it");
}

#[test]
fn the_user_who_ran_sudo_may_connect_and_others_may_not() {
    use std::os::unix::process::CommandExt;

    let dir = Scratch::new();
    fs::set_permissions(dir.root(), fs::Permissions::from_mode(0o755)).unwrap();
    dir.copy_program("perfsieve", "client");
    let steps = dir.steps();
    let line = format!("record --control unix:sock -e {CALL} -p {}", steps.pid());
    let record = dir
        .perfsieve(&line)
        .env("SUDO_UID", "1234")
        .env("SUDO_GID", "1234");
    let recorder = Recorder::start(record, dir.path("sock"));
    let ping = |uid| {
        dir.program(dir.path("client"))
            .args(["ctl", "sock", "ping"])
            .with(|ctl| ctl.uid(uid))
    };
    ping(1234).ok();
    ping(NOBODY)
        .fails(1)
        .says("only the run's own user and root");
    // The peer is checked even where the mode lets it in.
    fs::set_permissions(dir.path("sock"), fs::Permissions::from_mode(0o666)).unwrap();
    ping(NOBODY).fails(1).says("uid 65534 may not control");
    recorder.stop().ok();
}
