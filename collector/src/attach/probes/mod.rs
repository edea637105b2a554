//! The probes of a running recording: their breakpoints, and the files that bring new ones.

mod breakpoints;
mod late;
mod semaphores;
mod unmapped;

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use self::breakpoints::{Breakpoints, UprobeLinkSharing};
use self::late::FileFollower;
use self::semaphores::Semaphores;
use self::unmapped::UnmappedFileFinder;
use super::context::AttachContext;
use super::source::{RefreshRules, SourceKind};
use crate::capture::mapping_watcher::{MappingWatcher, NewMapping};
use crate::host::process::{Procfs, live_thread};
use crate::kernel::bpf::TaskScopeMap;
use crate::kernel::event::ANY;
use crate::plan::probes::{self, Breakpoint, BreakpointKey};
use crate::plan::recording::{RecordingPlan, RefusedEvent};
use crate::plan::rule::Rule;
use crate::plan::scope::Scope;
use crate::probes::{CallStep, InodeId, ProbedFile, ProbedProcess};

/// How often a scope whose targets come and go is searched for processes that have joined it.
const RESCAN_INTERVAL: Duration = Duration::from_millis(500);
/// Likewise for the targets' new children, while the kernel's return probe is in use.
const CHILD_INTERVAL: Duration = Duration::from_millis(50);

pub struct Probes {
    members: Arc<ScopeMembers>,
    breakpoints: Breakpoints,
    semaphores: Semaphores,
    unmapped: UnmappedFileFinder,
    /// The files that the change under way releases.
    released: Vec<InodeId>,
    /// How many sites are attached in each file.
    sites: BTreeMap<InodeId, usize>,
    /// The members at the last scan of /proc, and when that was.
    last_scan: Option<(BTreeSet<u32>, Instant)>,
    /// When the processes that get the kernel's return probes were last listed, while any must be.
    targets_listed: Option<Instant>,
}

/// Tells which processes are in scope.
struct ScopeMembers {
    scope: Scope,
    named: Vec<u32>,
    procfs: Procfs,
    task_scope: Arc<TaskScopeMap>,
    mapping_watcher: MappingWatcher,
}

/// A file that a target has mapped.
struct MappedProbeFile {
    file: ProbedFile,
    pid: u32,
    /// When, if the side band told.
    time_ns: Option<u64>,
}

impl Probes {
    pub fn new(context: &mut AttachContext) -> Self {
        let sharing = match context.options.can_change {
            true => UprobeLinkSharing::Event,
            false => UprobeLinkSharing::File,
        };
        let (targets, roots) = (&context.targets, &context.options.roots);
        let catalog = &mut context.catalog.probes;
        let scope = targets.scope.clone();
        let command = targets.command_pid.filter(|_| scope.is_command());
        let named: Vec<u32> = targets.processes().iter().copied().chain(command).collect();
        // The kernel takes a breakpoint out of a child unless it was set for every process.
        let pids = match scope.is_per_cpu() || scope.inherits() {
            true => vec![ANY],
            false => named
                .iter()
                .map(|&pid| live_thread(&roots.procfs, pid) as i32)
                .collect(),
        };
        let members = Arc::new(ScopeMembers {
            scope,
            named,
            procfs: Procfs(roots.procfs.clone()),
            task_scope: Arc::clone(context.bpf.task_scope()),
            mapping_watcher: context.mapping_watcher.clone(),
        });
        if catalog.is_searching() {
            members.mapping_watcher.watch();
        }
        let lister = Arc::clone(&members);
        catalog.follow(Box::new(move || {
            lister.mapping_watcher.watch();
            lister.list().into_iter().collect()
        }));
        Self {
            members,
            breakpoints: Breakpoints::new(&roots.sysfs, pids, sharing),
            semaphores: Semaphores::new(&roots.procfs),
            unmapped: UnmappedFileFinder::new(),
            released: Vec::new(),
            sites: BTreeMap::new(),
            last_scan: None,
            targets_listed: None,
        }
    }

    /// Whether `wanted` has return probes that must be set in each process as it joins the scope.
    fn follows_targets(&self, wanted: &BTreeMap<BreakpointKey, Breakpoint>) -> bool {
        let scope = &self.members.scope;
        (scope.is_dynamic() || scope.inherits())
            && !scope.is_everything()
            && wanted.keys().any(is_return_probe)
    }

    /// Tells whether they have changed.
    fn list_targets(&mut self) -> bool {
        let members = self.members.list().into_iter();
        let threads = members.map(|pid| live_thread(&self.members.procfs.0, pid) as i32);
        let before = std::mem::replace(&mut self.breakpoints.targets, threads.collect());
        self.targets_listed = Some(Instant::now());
        before != self.breakpoints.targets
    }

    /// Sets the return probes in the processes that have joined, and takes them out of the others.
    fn follow_targets(&mut self, plan: &RecordingPlan, context: &mut AttachContext) -> Result<()> {
        let interval = match self.members.scope.is_dynamic() {
            true => RESCAN_INTERVAL,
            false => CHILD_INTERVAL,
        };
        let is_due = self
            .targets_listed
            .is_some_and(|last| last.elapsed() >= interval);
        if !is_due || !self.list_targets() {
            return Ok(());
        }
        let wanted = probes::breakpoints(plan, &context.catalog.probes.found)?;
        self.breakpoints.settle(&wanted, plan, &[]);
        let (_, warnings) =
            (self.breakpoints).attach(&wanted, &mut context.bpf, &context.refusals)?;
        warnings.iter().for_each(|warning| log::warn!("{warning}"));
        Ok(())
    }

    /// The files that the targets have mapped since the last call. Most are known already.
    fn newly_mapped(
        &mut self,
        is_searching: bool,
    ) -> impl Iterator<Item = MappedProbeFile> + use<> {
        let (new_mappings, overflowed) = self.members.mapping_watcher.take();
        let unseen = is_searching.then(|| self.unseen_processes(overflowed));
        let (opener, members) = (Arc::clone(&self.members), Arc::clone(&self.members));
        let heard = new_mappings.into_iter().filter_map(move |new_mapping| {
            let file = opener.open(&new_mapping)?;
            Some(MappedProbeFile {
                file,
                pid: new_mapping.pid,
                time_ns: Some(new_mapping.time_ns),
            })
        });
        heard.chain(unseen.into_iter().flatten().flat_map(move |pid| {
            let files = ProbedProcess::new(&members.procfs.0, pid).files();
            let time_ns = None;
            (files.into_iter().flatten()).map(move |file| MappedProbeFile { file, pid, time_ns })
        }))
    }

    /// The processes whose files the side band cannot have shown: `all`, or those that have joined
    /// a scope of cgroups or names. The first call gives all, for the time before we watched.
    fn unseen_processes(&mut self, all: bool) -> Vec<u32> {
        let is_dynamic = self.members.scope.is_dynamic();
        let is_due = |(_, last): &(_, Instant)| is_dynamic && last.elapsed() >= RESCAN_INTERVAL;
        if !all && !self.last_scan.as_ref().is_none_or(is_due) {
            return Vec::new();
        }
        let members = self.members.list();
        let unseen = match self.last_scan.take() {
            Some((known, _)) if !all => &members - &known,
            _ => members.clone(),
        };
        self.last_scan = Some((members, Instant::now()));
        unseen.into_iter().collect()
    }
}

fn is_return_probe(point: &BreakpointKey) -> bool {
    point.step == Some(CallStep::ReturnProbe)
}

impl SourceKind for Probes {
    fn prepare(
        &mut self,
        plan: &mut RecordingPlan,
        context: &mut AttachContext,
    ) -> Result<Vec<RefusedEvent>> {
        let wanted = probes::breakpoints(plan, &context.catalog.probes.found)?;
        let follows_targets = self.follows_targets(&wanted);
        let is_first = follows_targets && self.targets_listed.is_none();
        if follows_targets {
            self.list_targets();
        }
        let (refused, mut warnings) =
            (self.breakpoints).attach(&wanted, &mut context.bpf, &context.refusals)?;
        if is_first {
            warnings.push(
                "a new process gets the kernel's return probe a moment after it joins the scope, and \
                 the returns that need it are missed until then".into(),
            );
        }
        // We raise a shadowed semaphore ourselves, in each process that maps its file.
        let mut semaphores = wanted.keys().filter_map(|point| point.location.semaphore());
        if semaphores.any(|semaphore| semaphore.shadowed) {
            context.mapping_watcher.watch();
        }
        warnings.into_iter().for_each(|warning| plan.warn(warning));
        context.needs.probes = plan.rules.iter().any(Rule::names_probes);
        Ok(refused)
    }

    fn commit(&mut self, plan: &RecordingPlan, context: &AttachContext) {
        let Ok(wanted) = probes::breakpoints(plan, &context.catalog.probes.found) else {
            return;
        };
        self.breakpoints
            .settle(&wanted, plan, &std::mem::take(&mut self.released));
        self.semaphores.settle(wanted.values());
        if !wanted.keys().any(is_return_probe) {
            self.targets_listed = None;
        }
        self.sites.clear();
        for file in wanted.keys().filter_map(|point| point.file) {
            *self.sites.entry(file).or_default() += 1;
        }
    }

    /// The links that hold up a semaphore close here if the targets outlive us, so that our exit
    /// leaves them as they were.
    fn into_descriptors(self: Box<Self>) -> Vec<OwnedFd> {
        let (guarded, mut links) = self.breakpoints.into_links();
        if self.members.scope.is_command() {
            links.extend(guarded);
        }
        links
    }

    fn before_exec(&mut self, pid: u32, context: &AttachContext) -> Result<()> {
        let files = context.catalog.probes.files().command_files();
        self.semaphores
            .hold_command(pid, files, &context.options.roots.sysfs)
    }

    fn poll(
        &mut self,
        plan: &mut RecordingPlan,
        context: &mut AttachContext,
        refresh: &mut RefreshRules,
    ) {
        if let Err(error) = self.follow_targets(plan, context) {
            log::warn!("a new process has no return probes: {error:#}");
        }
        let probes = self;
        FileFollower {
            probes,
            plan,
            context,
            refresh,
        }
        .follow_files();
    }

    fn poll_timeout(&self) -> Duration {
        match self.semaphores.is_busy() {
            true => Duration::from_millis(1),
            false => Duration::MAX,
        }
    }
}

impl ScopeMembers {
    fn open(&self, new: &NewMapping) -> Option<ProbedFile> {
        if !self.has(new.pid) {
            return None;
        }
        match ProbedProcess::new(&self.procfs.0, new.pid).mapped_file(&new.range, &new.path) {
            // A command's program that has ended already may well be run again.
            Err(_) if self.scope.is_command() => ProbedFile::open(&new.path).ok(),
            file => file.ok(),
        }
    }

    /// Whether a process that the side band mentions is in scope.
    fn has(&self, pid: u32) -> bool {
        !self.scope.is_dynamic() || self.task_scope.has_process(pid) || self.named.contains(&pid)
    }

    fn list(&self) -> BTreeSet<u32> {
        let mut members = BTreeSet::from_iter(self.named.iter().copied());
        if self.scope.is_per_cpu() {
            let all = self.procfs.processes().into_iter();
            members.extend(all.filter(|&pid| self.has(pid)));
        } else if self.scope.inherits() {
            members.extend(self.mapping_watcher.children());
            members.extend(self.children_in_procfs(&members));
        }
        members
    }

    /// The side band may have lost their FORK records.
    fn children_in_procfs(&self, known: &BTreeSet<u32>) -> Vec<u32> {
        // The scope flags also know orphans, but only by the host's pids.
        if self.procfs.is_host_pid_namespace() {
            let processes = self.procfs.processes().into_iter();
            return processes
                .filter(|&pid| self.task_scope.has_member(pid))
                .collect();
        }
        let started = |pid| self.procfs.start_time(pid).map(|(time, _)| time);
        let ours = started(std::process::id());
        let mut children = self.procfs.descendants(&Vec::from_iter(known.clone()));
        children.retain(|&pid| started(pid) >= ours);
        children
    }
}

/// How long ago a record's `time_ns` was.
fn since(time_ns: u64) -> String {
    let now = Duration::from_nanos(crate::perfdata::ClockData::now().time);
    let gap = now.saturating_sub(Duration::from_nanos(time_ns));
    format!("{:.1} ms", gap.as_secs_f64() * 1e3)
}
