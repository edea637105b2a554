//! The tasks of a scope on this host: finds them, launches the command, and sees them end.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use collector_ebpf::scope::MAX_TARGETS;

use crate::capture::is_due;
use crate::host::cgroup::{self, CgroupHierarchy};
use crate::host::privilege::{PrivilegedAction, Privileges};
use crate::host::process::{self, Procfs};
use crate::host::{HostRoots, users};
use crate::kernel::bpf::{CgroupTarget, ScopeTarget};
use crate::kernel::child::{self, CommandStreams, SuspendedCommand};
use crate::kernel::event::ANY;
use crate::perfdata::{Attr, AttrFlag};
use crate::plan::scope::Scope;
use crate::text::printable;

/// How often the hierarchy is searched for a container that is not running.
const SEARCH_INTERVAL: Duration = Duration::from_millis(500);
/// How often procfs is asked whether the targets have ended, while their ids are in use. A zombie's is.
const ZOMBIE_INTERVAL: Duration = Duration::from_millis(500);
/// The most children that a warning names.
const MOST_LISTED: usize = 8;
/// The most searches for children that were born while the programs were loading.
const MOST_SEARCHES: usize = 4;

pub struct Targets {
    pub scope: Scope,
    procfs: Procfs,
    /// The command, until it is released.
    pub held: Option<SuspendedCommand>,
    pub command_pid: Option<u32>,
    /// The processes of `-p`, `-t` and `--with-children`, in order.
    processes: Vec<u32>,
    /// The tasks that `-p` and `-t` name, with their start times.
    started: Vec<(ScopeTarget, u64)>,
    /// When procfs was last asked about all of those.
    checked: Option<Instant>,
    cgroups: Option<TargetCgroups>,
}

struct TargetCgroups {
    hierarchy: CgroupHierarchy,
    /// Each target's directory, once it is known, and its id while it exists.
    targets: Vec<(String, Option<PathBuf>, Option<u64>)>,
    last_search: Option<Instant>,
}

impl Targets {
    /// It forks, so call it before any thread is started.
    pub fn new(scope: &Scope, roots: &HostRoots, stdout_has_data: bool) -> Result<Self> {
        scope.check()?;
        let procfs = Procfs(roots.procfs.clone());
        if scope.has_tasks() {
            (procfs.check_namespace()).context("cannot look up the tasks of -p or -t")?;
        }
        let (mut processes, mut started) = (Vec::new(), Vec::new());
        let pids = scope.pids.iter().map(|&pid| (pid, true));
        for (id, whole) in pids.chain(scope.tids.iter().map(|&tid| (tid, false))) {
            let what = if whole { "process" } else { "thread" };
            let missing = || {
                format!(
                    "there is no {what} {id}; ids are those of this PID namespace, as `ps -eL` shows them"
                )
            };
            let pid = procfs.process_of(id).with_context(missing)?;
            ensure!(
                pid != std::process::id(),
                "{what} {id} is perfsieve itself, which never records its own events"
            );
            ensure!(
                pid == id || !whole,
                "{id} is a thread of process {pid}; use -t {id} or -p {pid}"
            );
            let target = if whole {
                ScopeTarget::Process(id)
            } else {
                ScopeTarget::Thread(id)
            };
            started.push((target, start_time(&procfs, target).with_context(missing)?));
            processes.push(pid);
        }
        processes.sort_unstable();
        processes.dedup();

        let privileges = Privileges::read(&roots.procfs, &roots.sysfs);
        let obstacle = privileges.lacking(PrivilegedAction::SwitchUser);
        if let Some(obstacle) = obstacle.filter(|_| scope.user.is_some()) {
            return Err(obstacle.into());
        }
        let options = child::LaunchOptions {
            streams: match stdout_has_data {
                _ if scope.hides_terminal => CommandStreams::OffTerminal,
                true => CommandStreams::StdoutToStderr,
                false => CommandStreams::Ours,
            },
            user: scope
                .user
                .as_deref()
                .map(|user| users::find(Path::new("/etc"), user))
                .transpose()?,
        };
        let cgroups = scope
            .has_cgroups()
            .then(|| TargetCgroups::new(scope, roots))
            .transpose()?;
        let held = (!scope.command.is_empty())
            .then(|| SuspendedCommand::spawn(&scope.command, &options))
            .transpose()?;
        let mut targets = Self {
            scope: scope.clone(),
            command_pid: held.as_ref().map(SuspendedCommand::pid),
            held,
            procfs,
            processes,
            started,
            checked: None,
            cgroups,
        };
        if scope.with_children {
            targets.adopt_children()?;
        } else if !scope.no_inherit {
            targets.warn_of_children();
        }
        Ok(targets)
    }

    /// The running descendants of `-p` that are not targets.
    fn other_children(&self) -> Vec<u32> {
        let mut children = self.procfs.descendants(&self.scope.pids);
        children.retain(|pid| self.processes.binary_search(pid).is_err());
        children
    }

    /// A server's first process often only supervises those that do the work.
    fn warn_of_children(&self) {
        let children = self.other_children();
        if children.is_empty() {
            return;
        }
        let describe = |&pid: &u32| {
            let name = self.procfs.comm(pid).unwrap_or_default();
            format!("{pid} ({})", printable(&name))
        };
        let listed: Vec<_> = children.iter().take(MOST_LISTED).map(describe).collect();
        let mut list = listed.join(", ");
        if children.len() > MOST_LISTED {
            list += &format!(" and {} more", children.len() - MOST_LISTED);
        }
        log::warn!(
            "-p leaves out the children that exist already: {list}; add --with-children to take \
             them in"
        );
    }

    /// Makes targets of [`Targets::other_children`], and returns them.
    fn adopt_children(&mut self) -> Result<Vec<ScopeTarget>> {
        let mut added = Vec::new();
        for pid in self.other_children() {
            let target = ScopeTarget::Process(pid);
            if let Some(time) = start_time(&self.procfs, target) {
                self.started.push((target, time));
                self.processes.push(pid);
                added.push(target);
            }
        }
        self.processes.sort_unstable();
        ensure!(
            self.started.len() <= MAX_TARGETS,
            "--with-children finds {} processes, and at most {MAX_TARGETS} can be named; choose \
             them by their cgroup, with -G",
            self.started.len()
        );
        Ok(added)
    }

    /// Call it once the kernel follows new children. Under `--with-children` it has `add` take
    /// those that were born between our first look and then.
    pub fn adopt_late_children(
        &mut self,
        mut add: impl FnMut(&[ScopeTarget]) -> Result<()>,
    ) -> Result<()> {
        if !self.scope.with_children {
            return Ok(());
        }
        // Each may have children of its own before it is marked.
        for _ in 0..MOST_SEARCHES {
            match &self.adopt_children()?[..] {
                [] => break,
                added => add(added)?,
            }
        }
        Ok(())
    }

    /// The running processes that were named, or whose threads were.
    pub fn processes(&self) -> &[u32] {
        &self.processes
    }

    pub fn scope_targets(&self) -> Vec<ScopeTarget> {
        let command = self.command_pid.filter(|_| self.scope.is_command());
        let started = self.started.iter().map(|&(target, _)| target);
        started.chain(command.map(ScopeTarget::Held)).collect()
    }

    /// Sets what a perf event needs to follow these targets. Not for one that carries a tracepoint
    /// program, which must never be inherited.
    pub fn configure(&self, attr: &mut Attr) {
        let inherits = !self.scope.is_per_cpu() && self.scope.inherits();
        let waits_for_exec = self.scope.is_command() && self.held.is_some();
        attr.set(AttrFlag::Inherit, inherits);
        attr.set(AttrFlag::Disabled, waits_for_exec);
        attr.set(AttrFlag::EnableOnExec, waits_for_exec);
    }

    /// The `pid` arguments that `perf_event_open` needs to cover the targets.
    pub fn open_pids(&self) -> Vec<i32> {
        match self.scope.is_per_cpu() {
            true => vec![ANY],
            false => self.threads().into_iter().map(|tid| tid as i32).collect(),
        }
    }

    /// The threads that perf events are opened on, unless they are opened on whole CPUs.
    pub fn threads(&self) -> BTreeSet<u32> {
        let threads = |target| match target {
            ScopeTarget::Process(pid) => self.procfs.threads(pid),
            ScopeTarget::Thread(tid) | ScopeTarget::Held(tid) => vec![tid],
        };
        self.scope_targets().into_iter().flat_map(threads).collect()
    }

    /// Whether every task that was named has ended, and no other kind of target can appear.
    pub fn have_ended(&mut self) -> bool {
        let (procfs, is_due) = (&self.procfs, is_due(&mut self.checked, ZOMBIE_INTERVAL));
        self.started.retain(|&(target, time)| {
            let (ScopeTarget::Process(id) | ScopeTarget::Thread(id) | ScopeTarget::Held(id)) =
                target;
            // A file that cannot be read for want of a descriptor says nothing of its task.
            !is_due && process::exists(id)
                || match procfs.start_time(id) {
                    Some(state) => state.0 == time && lives(procfs, target, state),
                    None => process::exists(id),
                }
        });
        self.scope.has_tasks() && !self.scope.is_dynamic() && self.started.is_empty()
    }

    /// The target cgroups, if they have changed since the last call.
    pub fn changed_cgroups(&mut self) -> Option<Vec<CgroupTarget>> {
        self.cgroups.as_mut()?.refresh()
    }
}

/// `None` if it has ended.
fn start_time(procfs: &Procfs, target: ScopeTarget) -> Option<u64> {
    let (ScopeTarget::Process(id) | ScopeTarget::Thread(id) | ScopeTarget::Held(id)) = target;
    let state = procfs.start_time(id)?;
    lives(procfs, target, state).then_some(state.0)
}

/// A process lives while any of its threads does, and an `exec` keeps its start time.
fn lives(procfs: &Procfs, target: ScopeTarget, (time, alive): (u64, bool)) -> bool {
    let ScopeTarget::Process(id) = target else {
        return alive;
    };
    // A thread that calls `exec` may take the dead leader's place between any two of these looks.
    alive || procfs.threads(id).len() > 1 || procfs.start_time(id) == Some((time, true))
}

impl TargetCgroups {
    fn new(scope: &Scope, roots: &HostRoots) -> Result<Self> {
        let hierarchy = CgroupHierarchy::find(roots)?;
        let named = scope.cgroups.iter().map(|path| {
            (
                path.display().to_string(),
                Some(hierarchy.directory(path)),
                None,
            )
        });
        // Kubernetes gives an id as `containerd://ID`.
        let containers = scope
            .containers
            .iter()
            .map(|id| (id.rsplit('/').next().unwrap_or(id).to_owned(), None, None));
        Ok(Self {
            targets: named.chain(containers).collect(),
            hierarchy,
            last_search: None,
        })
    }

    fn refresh(&mut self) -> Option<Vec<CgroupTarget>> {
        let first = self.last_search.is_none();
        let search = is_due(&mut self.last_search, SEARCH_INTERVAL);
        let mut changed = false;
        for (name, directory, id) in &mut self.targets {
            if directory.is_none() && search {
                *directory = self.hierarchy.container(name);
            }
            let now = directory.as_deref().and_then(cgroup::id);
            match (first, *id == now, now) {
                (true, _, None) => {
                    log::warn!("{name} has no cgroup yet; it is recorded once it has")
                }
                (false, false, Some(_)) => log::info!("Recording the cgroup of {name}"),
                _ => {}
            }
            changed |= std::mem::replace(id, now) != now;
        }
        let describe = |(_, directory, id): &(_, Option<PathBuf>, _)| CgroupTarget {
            id: *id,
            path: directory
                .as_deref()
                .and_then(|directory| self.hierarchy.path_hash(directory)),
        };
        (first || changed).then(|| self.targets.iter().map(describe).collect())
    }
}
