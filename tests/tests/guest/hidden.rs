//! Processes that a security module hides from us, in the scopes that name no pid.

use perfsieve_tests::Capability::{Bpf, Perfmon, SysAdmin, SysPtrace};
use perfsieve_tests::{CALL, Scratch};

#[test]
fn mappings_that_cannot_be_read_get_a_warning_in_every_scope() {
    let dir = Scratch::new();
    dir.copy_program("family", "hidden");
    let work = dir.start_workload("hidden", "calls 0");
    for scope in ["-a", "--comm hidden"] {
        dir.perfsieve(&format!("record -e {CALL} {scope} -- true"))
            .with_only(&[Bpf, Perfmon, SysAdmin, SysPtrace])
            .forbidding(&dir, &format!("/proc/{}/maps", work.pid()))
            .ok()
            .says(&format!("the functions of process {}", work.pid()))
            .says("AppArmor");
    }
}
