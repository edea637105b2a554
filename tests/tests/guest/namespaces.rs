//! A collector inside a PID namespace.

use std::collections::BTreeSet;

use perfsieve_tests::{CALL, Cmd, Recorder, Scratch, Steps};

use crate::system::{assert_recorded, child_of, idle, pids_of};

/// A PID namespace, kept by its first process.
struct Pod<'a> {
    dir: &'a Scratch,
    first: Steps,
}

impl<'a> Pod<'a> {
    fn new(dir: &'a Scratch) -> Self {
        let first = idle(dir.command("unshare -pf --mount-proc workload steps"));
        Self { dir, first }
    }

    /// A command line in a new container of the pod: it gets a mount namespace and its `/proc`.
    fn container(&self, line: &str) -> Cmd {
        let first = child_of(self.first.pid());
        let enter = format!("nsenter -t {first} -p unshare --mount-proc");
        self.dir.command(&format!("{enter} {line}"))
    }

    fn record(&self, scope: &str) -> Recorder {
        let line = format!("perfsieve record --control unix:control.sock -e {CALL} {scope}");
        Recorder::start(self.container(&line), self.dir.path("control.sock"))
    }
}

#[test]
fn a_pod_is_its_pid_namespace_without_our_own_container() {
    let dir = Scratch::new();
    let mut pod = Pod::new(&dir);
    let mut outsider = dir.steps();
    let recorder = pod.record("--pod");

    pod.first.calls(3);
    outsider.calls(4);
    let mut later = idle(pod.container("workload steps"));
    later.calls(5);
    let ours = child_of(recorder.process.pid());
    dir.command(&format!("nsenter -t {ours} -p -m workload calls 6"))
        .ok();

    recorder.stop().ok();
    assert_recorded(&dir, [(1, 3), (pids_of(child_of(later.pid()))[1], 5)]);
}

#[test]
fn ids_are_those_of_our_namespace_for_a_target_in_a_nested_one() {
    /// Above every pid that the other two namespaces have given out.
    const LAST_PID: i64 = 30_000;
    let dir = Scratch::new();
    let pod = Pod::new(&dir);
    let mut nested = idle(pod.container("unshare -pf workload steps"));
    let [_, pid, 1] = pids_of(child_of(child_of(nested.pid())))[..] else {
        panic!("the target is not two namespaces deep");
    };
    let recorder = pod.record(&format!("-p {pid}"));
    let renumber = format!("sh -c 'echo {LAST_PID} >/proc/sys/kernel/ns_last_pid'");
    pod.container(&renumber).ok();
    nested.step("calls 8 --threads 2 --children 1");
    recorder.stop().ok();

    let events = dir.events("perf.data");
    assert_eq!(events.len(), 8);
    assert!(
        events.iter().all(|event| event.comm == "workload"),
        "{events:?}"
    );
    let pids: BTreeSet<_> = events.iter().map(|event| event.pid).collect();
    let tids: BTreeSet<_> = events.iter().map(|event| event.tid).collect();
    let [parent, child] = [pid.into(), LAST_PID + 1];
    assert_eq!(pids, BTreeSet::from([parent, child]));
    assert_eq!(tids, BTreeSet::from([parent, child, child + 1, child + 2]));
}

#[test]
fn all_gives_tasks_outside_our_namespace_the_pid_0_as_perf_does() {
    let dir = Scratch::new();
    let mut pod = Pod::new(&dir);
    let mut outsider = dir.steps();
    let recorder = pod.record("-a");
    pod.first.calls(3);
    outsider.calls(4);
    recorder.stop().ok();
    assert_recorded(&dir, [(0, 4), (1, 3)]);
}
