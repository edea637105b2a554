//! The names of containers and pods, in cgroups and log directories laid out as a kubelet's.

use perfsieve_tests::{CALL, Scratch};
use serde_json::json;

use crate::system::Cgroup;

#[test]
fn samples_and_aggregates_name_a_pod_that_came_and_went_unseen() {
    let dir = Scratch::new();
    let (uid, id) = ("0d6f5a1c-27b3-4e8a-9c41-5b7e2f90a3d8", "abcd".repeat(16));
    let pod = format!("kubepods-pod{}.slice", uid.replace('-', "_"));
    let container = format!("{pod}/cri-containerd-{id}.scope");
    let make =
        format!("mkdir -p log/pods/shop_web-0_{uid} log/containers/web-0_shop_nginx-{id}.log");
    dir.command(&make).ok();
    let old = Cgroup::new("old");
    // The shell that moves the workload makes a call of its own.
    let calls = format!("-e {CALL} --filter 'comm == workload'");
    let keys = "namespace,pod,container";
    let mut recorder = dir.recorder(&format!(
        "record -a --kubelet-logs log {calls} {calls} --by {keys}"
    ));
    recorder.process.signal(libc::SIGSTOP);
    {
        let _pod = Cgroup::new(&pod);
        Cgroup::new(&container).calls(&dir, 30);
    }
    old.calls(&dir, 4);
    recorder.process.signal(libc::SIGCONT);
    let rows = recorder.ok("aggregates")["rules"][0]["rows"].take();
    recorder.stop().ok();

    let row = |[namespace, pod, container]: [&str; 3], count: u64| json!({"keys": {"namespace": namespace, "pod": pod, "container": container}, "count": count});
    assert_eq!(
        rows,
        json!([
            row(["shop", "web-0", "nginx"], 30),
            row(["", "", "host"], 4)
        ])
    );
    dir.command("rm -r log").ok();
    let report = dir.perfsieve(&format!("report -n --sort {keys}")).ok();
    let theirs = dir.perf("report --stdio -n --sort cgroup").ok();
    let [ours, theirs] = [report, theirs].map(|report| {
        let rows = report.stdout.lines().filter(|line| line.contains('%'));
        Vec::from_iter(rows.map(|row| Vec::from_iter(row.split_whitespace().skip(1)).join(" ")))
    });
    assert_eq!(ours, ["30 shop web-0 nginx", "4 - - host"]);
    assert_eq!(theirs, [format!("30 /{container}"), "4 /old".into()]);
}
