//! Where perf events must be opened to cover a scope.

use std::collections::BTreeSet;
use std::fs::File;

use anyhow::{Context, Result, ensure};

use crate::attach::groups::PerfTargets;
use crate::attach::targets::Targets;
use crate::host::HostRoots;
use crate::host::cgroup::CgroupHierarchy;
use crate::host::process::Procfs;
use crate::kernel::bpf::TaskScopeMap;
use crate::plan::scope::Scope;

/// For events that have no program to leave out the tasks of others.
pub fn exactly(
    targets: &Targets,
    roots: &HostRoots,
    task_scope: Option<&TaskScopeMap>,
) -> Result<PerfTargets> {
    let scope = &targets.scope;
    if !scope.is_dynamic() {
        return Ok(at_least(targets, roots, task_scope));
    }
    ensure!(
        !scope.pod && scope.comms.is_empty() && !scope.has_tasks(),
        "the kernel's own events, which stat, groups, DWARF stacks and --attach task use, can follow tasks or cgroups, but not both, nor --comm or --pod; choose the targets by -p or by -G"
    );
    cgroups(scope, roots)
}

/// For events whose program decides who is in scope.
pub fn at_least(
    targets: &Targets,
    roots: &HostRoots,
    task_scope: Option<&TaskScopeMap>,
) -> PerfTargets {
    if targets.scope.is_per_cpu() {
        return PerfTargets::Cpus;
    }
    let mut threads = targets.threads();
    if targets.held.is_none() && targets.scope.inherits() {
        threads = with_descendants(threads, &Procfs(roots.procfs.clone()), task_scope);
    }
    PerfTargets::Threads(threads.into_iter().collect())
}

/// An event that is opened late is not inherited by the tasks that the targets have made so far.
fn with_descendants(
    mut family: BTreeSet<u32>,
    procfs: &Procfs,
    task_scope: Option<&TaskScopeMap>,
) -> BTreeSet<u32> {
    let own = std::process::id();
    let started = |pid| procfs.start_time(pid).map(|(time, _)| time);
    let parent = |pid| Some((pid, procfs.parent_of(pid)?));
    let ours = started(own);
    let young = procfs
        .processes()
        .into_iter()
        .filter(|&pid| pid != own && started(pid) >= ours);
    let mut young: Vec<(u32, u32)> = young.filter_map(parent).collect();
    // The scope flags also know orphans, but only by the host's pids.
    if let Some(task_scope) = task_scope.filter(|_| procfs.is_host_pid_namespace()) {
        family.extend(
            young
                .iter()
                .map(|&(pid, _)| pid)
                .filter(|&pid| task_scope.has_member(pid)),
        );
    }
    while let Some(index) = young.iter().position(|(_, parent)| family.contains(parent)) {
        family.insert(young.swap_remove(index).0);
    }
    let mut threads = BTreeSet::new();
    for member in family {
        if !threads.contains(&member) {
            threads.extend(procfs.threads(member));
        }
    }
    threads
}

fn cgroups(scope: &Scope, roots: &HostRoots) -> Result<PerfTargets> {
    let hierarchy = CgroupHierarchy::find(roots)?;
    let named = scope
        .cgroups
        .iter()
        .map(|path| Ok(hierarchy.directory(path)));
    let containers = scope.containers.iter().map(|id| {
        let found = hierarchy.container(id.rsplit('/').next().unwrap_or(id));
        found.with_context(|| format!("the container {id} is not running"))
    });
    let mut directories = named.chain(containers).collect::<Result<Vec<_>>>()?;
    // An event on a cgroup covers those below it, which must not be counted twice.
    directories.sort();
    directories.dedup_by(|later, earlier| later.starts_with(earlier));
    let open = |directory: &std::path::PathBuf| {
        let file = File::open(directory)
            .with_context(|| format!("cannot open the cgroup {}", directory.display()))?;
        Ok(file.into())
    };
    directories
        .iter()
        .map(open)
        .collect::<Result<_>>()
        .map(PerfTargets::Cgroups)
}
