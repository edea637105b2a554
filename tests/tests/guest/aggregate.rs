//! The keys that need cgroups of their own.

use perfsieve_tests::{CALL, Scratch};
use serde_json::json;

use crate::system::Cgroup;

#[test]
fn rows_by_cgroup_and_container_keep_their_names_when_those_have_gone() {
    let dir = Scratch::new();
    // The shell that moves the workload makes a call of its own.
    let calls = format!("-e {CALL} --filter 'comm == workload'");
    let mut recorder = dir.recorder(&format!(
        "aggregate --json -a {calls} --by cgroup {calls} --by container"
    ));
    let scope = format!("docker-{}.scope", "0123456789abcdef".repeat(4));
    let inner = format!("{scope}/inner");
    {
        let [app, container] = ["app", &scope].map(Cgroup::new);
        let nested = Cgroup::new(&inner);
        app.calls(&dir, 300);
        container.calls(&dir, 20);
        nested.calls(&dir, 1);
        recorder.ok("aggregates");
        container.calls(&dir, 20);
    }
    let rules = recorder.stop().ok().json()["rules"].take();
    let row = |key: &str, name: &str, count: u64| json!({"keys": {key: name}, "count": count});
    assert_eq!(
        rules[0]["rows"],
        json!([
            row("cgroup", "/app", 300),
            row("cgroup", &format!("/{scope}"), 40),
            row("cgroup", &format!("/{inner}"), 1),
        ])
    );
    assert_eq!(
        rules[1]["rows"],
        json!([
            row("container", "host", 300),
            row("container", "0123456789ab", 41)
        ])
    );
}
