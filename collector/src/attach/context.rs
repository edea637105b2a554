//! What all kinds of source share: the loaded programs, the targets, and each CPU's rings.

use std::io;
use std::sync::Arc;

use anyhow::{Result, ensure};
use collector_ebpf::scope::mode;

use super::description;
use super::kernel_errors::KernelErrorExplainer;
use super::side_band;
use super::targets::Targets;
use crate::capture::aggregates::AggregateCollector;
use crate::capture::cgroup_names::{CgroupNames, SharedCgroupNames};
use crate::capture::cgroup_tracker::CgroupTracker;
use crate::capture::drain::{CpuRing, Drain, RingKind};
use crate::capture::mapping_watcher::MappingWatcher;
use crate::capture::open_spans::OpenSpans;
use crate::capture::tasks::MappingScope;
use crate::host::cpus::{CpuSet, OnlineCpus};
use crate::host::privilege::PrivilegedAction;
use crate::host::process::Procfs;
use crate::host::{HostRoots, btf, cgroup};
use crate::kernel::bpf::{LoadOptions, LoadedBpf, PerCpuNeeds};
use crate::kernel::event::PerfEvent;
use crate::perfdata::EventDesc;
use crate::plan::filter;
use crate::plan::recording::RecordingPlan;
use crate::plan::ring_size::{self, AvailableMemory, RingSize};
use crate::plan::rule::Rule;
use crate::plan::scope::Scope;
use crate::probes::LibrarySearch;
use crate::resolve::catalog::HostCatalog;
use crate::symbols::NameStyle;
use crate::unwind_tables::UnwindTables;

pub struct AttachOptions {
    pub roots: HostRoots,
    pub ring_size: Option<RingSize>,
    /// Whether rules can be added once the recording runs.
    pub can_change: bool,
    /// False under `--no-bpf-event`.
    pub bpf_names: bool,
    /// `--unwind-memory`
    pub unwind_budget: u64,
    pub stack_names: NameStyle,
}

pub struct AttachContext {
    pub bpf: LoadedBpf,
    pub aggregates: AggregateCollector,
    pub catalog: HostCatalog,
    pub targets: Targets,
    pub mapping_watcher: MappingWatcher,
    pub open_spans: Arc<OpenSpans>,
    pub unwind_tables: UnwindTables,
    /// Whether the run starts with `--call-graph auto`, on tasks that are few enough to hear of at once.
    pub(super) unwinds_early: bool,
    /// Whether the CPUs that `-C` leaves out need buffers too, to take out the spans that end there.
    pub(super) spans_can_end_anywhere: bool,
    /// The events that the output has been told of.
    pub declared: Vec<EventDesc>,
    pub(super) options: AttachOptions,
    pub(super) refusals: KernelErrorExplainer,
    pub(super) side_band: Vec<PerfEvent>,
    pub(super) samples_cgroups: bool,
    cgroup_names: SharedCgroupNames,
    pub(super) ring_size: usize,
    /// Rings that have been made, and that nobody drains yet.
    pub(super) new_rings: Vec<Arc<CpuRing>>,
    /// What the last plan needed on each CPU.
    pub(super) needs: PerCpuNeeds,
    /// The sum of `SourceKind::descriptors_needed` for the plan in force.
    pub(super) descriptors_in_use: usize,
    /// The CPUs that were online at the last look.
    pub(super) online: CpuSet,
    ever_online: CpuSet,
    online_list: OnlineCpus,
    /// For each channel, the CPUs that have its ring.
    channels: Vec<CpuSet>,
}

impl AttachContext {
    /// Loads the programs and starts to follow the targets.
    pub fn load(
        options: AttachOptions,
        plan: &RecordingPlan,
        mut catalog: HostCatalog,
        mut targets: Targets,
        refusals: KernelErrorExplainer,
    ) -> Result<Self> {
        let (roots, scope) = (&options.roots, &targets.scope.clone());
        let online = CpuSet::online(&roots.sysfs)?;
        let chosen = scope.cpus.as_ref().unwrap_or(&online);
        let offline = chosen.without(&online);
        ensure!(
            offline.is_empty(),
            "CPU {offline} is not online; -C can name {online}"
        );

        refusals.check(PrivilegedAction::Programs)?;
        let mut bpf = LoadedBpf::load(&load_options(&options, scope, plan, &mut catalog)?)?;
        if let Some(cpus) = &scope.cpus {
            bpf.counts().choose_cpus(|cpu| cpus.contains(cpu));
        }
        bpf.set_cgroups(&targets.changed_cgroups().unwrap_or_default());
        let comms: Vec<_> = scope
            .comms
            .iter()
            .map(|pattern| filter::glob(pattern.tokens()))
            .collect();
        bpf.start_scope(&targets.scope_targets(), &comms)?;
        targets.adopt_late_children(|added| bpf.add_targets(added))?;

        let page = rustix::param::page_size() as u64;
        let system = rustix::system::sysinfo();
        let memory = AvailableMemory {
            page,
            host: system.totalram * u64::from(system.mem_unit),
            cgroup_limit: cgroup::memory_limit(roots),
        };
        let procfs = Procfs(roots.procfs.clone());
        let cgroup_names = CgroupNames::shared(roots);
        Ok(Self {
            open_spans: Arc::new(OpenSpans::new(Arc::clone(bpf.span_tables()), procfs)),
            unwind_tables: UnwindTables::default(),
            unwinds_early: !scope.is_per_cpu() && plan.rules.iter().any(Rule::unwinds),
            spans_can_end_anywhere: false,
            bpf,
            aggregates: AggregateCollector::new(Arc::clone(&cgroup_names), options.stack_names),
            cgroup_names,
            samples_cgroups: plan.samples_cgroups,
            catalog,
            targets,
            mapping_watcher: MappingWatcher::default(),
            declared: Vec::new(),
            refusals,
            side_band: Vec::new(),
            ring_size: ring_size::choose(options.ring_size, memory, chosen.len()),
            new_rings: Vec::new(),
            needs: PerCpuNeeds::default(),
            descriptors_in_use: 0,
            ever_online: online.clone(),
            online_list: OnlineCpus::open(&roots.sysfs)?,
            online,
            channels: Vec::new(),
            options,
        })
    }

    /// For the writer to show the side band to, unless no source can ever want mappings.
    pub fn mapping_watcher_if_needed(&self) -> Option<MappingWatcher> {
        (self.bpf.takes_probes()).then(|| self.mapping_watcher.clone())
    }

    /// Whether samples have data addresses, so that the file needs the mappings of data too.
    pub fn samples_data(&self) -> bool {
        (self.catalog.sampled.options.sampling).is_some_and(|sampling| sampling.details.data)
    }

    pub fn cgroup_tracker_if_needed(&self) -> Option<CgroupTracker> {
        (self.samples_cgroups).then(|| CgroupTracker::new(Arc::clone(&self.cgroup_names)))
    }

    pub fn mapping_scope(&self) -> MappingScope {
        match &self.targets.scope {
            scope if scope.is_everything() => MappingScope::Everyone,
            scope if scope.is_dynamic() => MappingScope::InScope(Arc::clone(self.bpf.task_scope())),
            scope => {
                MappingScope::Targets(scope.inherits().then(|| Arc::clone(self.bpf.task_scope())))
            }
        }
    }

    /// Fails unless the side band and the rings of `plan` leave room for `others`.
    pub(super) fn check_descriptors(&self, plan: &RecordingPlan, others: usize) -> Result<()> {
        let tasks = self.targets.open_pids().len();
        let side_band = self.side_band.len().max(tasks * self.online.len());
        let rings = self.online.len() * (plan.channels().len() + 1);
        self.refusals.check_descriptors(others + side_band + rings)
    }

    pub(super) fn open_side_band(&mut self, cpus: &CpuSet) -> Result<()> {
        let (events, rings) = side_band::open(self, cpus)?;
        self.side_band.extend(events);
        self.new_rings.extend(rings.into_iter().map(Arc::new));
        Ok(())
    }

    pub(super) fn allocate_for(&mut self, plan: &RecordingPlan) -> Result<()> {
        let channels = plan.channels().len().max(self.channels.len());
        if !plan.rules.only_aggregates {
            self.channels.resize(channels, CpuSet::default());
        }
        self.aggregates.prepare(plan, &mut self.bpf)?;
        if plan.rules.iter().any(Rule::unwinds) {
            self.start_unwinding()?;
        }
        (self.needs.events, self.needs.limiters) = (plan.events().len(), plan.limiters());
        self.add_rings()
    }

    /// Starts to build unwind tables, first those of the command if that has yet to run.
    fn start_unwinding(&mut self) -> Result<()> {
        let procfs = Procfs(self.options.roots.procfs.clone());
        (self.unwind_tables).start(&mut self.bpf, procfs, self.options.unwind_budget)?;
        if let Some((_, command)) = self
            .targets
            .held
            .as_ref()
            .zip(self.targets.scope.command.first())
        {
            // A command that cannot be read here says what is wrong when it runs.
            for file in LibrarySearch::of_environment()
                .command_files(command)
                .unwrap_or_default()
            {
                let path = file.path().to_owned();
                self.unwind_tables.preload(file.into(), path);
            }
            self.unwind_tables.wait();
        }
        Ok(())
    }

    /// Gives each CPU the buffers and counters that it lacks, and a ring for each channel.
    fn add_rings(&mut self) -> Result<()> {
        let wanted = self.targets.scope.cpus.as_ref().unwrap_or(&self.online);
        // One that is offline now may come back with no notice.
        let chosen = self
            .targets
            .scope
            .cpus
            .as_ref()
            .filter(|_| !self.spans_can_end_anywhere);
        let served = chosen.unwrap_or(&self.ever_online);
        let cpus: Vec<u32> = served.iter().collect();
        self.bpf.allocate(&cpus, &self.needs)?;
        for (channel, served) in self.channels.iter_mut().enumerate() {
            let cpus: Vec<u32> = wanted.without(served).iter().collect();
            let rings = self.bpf.add_rings(channel, &cpus, self.ring_size)?;
            *served = served.iter().chain(cpus.iter().copied()).collect();
            let kind = RingKind::Channel(channel);
            let shared = |(ring, cpu)| Arc::new(CpuRing { ring, cpu, kind });
            (self.new_rings).extend(rings.into_iter().zip(cpus).map(shared));
        }
        Ok(())
    }

    pub(super) fn hand_over_rings(&mut self, drain: &Drain) -> Result<()> {
        self.new_rings
            .drain(..)
            .try_for_each(|ring| drain.add(ring))
    }

    pub(super) fn follow_cgroups(&mut self) -> Result<()> {
        if let Some(cgroups) = self.targets.changed_cgroups() {
            self.bpf.set_cgroups(&cgroups);
            self.bpf.mark_existing_tasks()?;
        }
        Ok(())
    }

    /// The CPUs that have come online since the last call, and lack our perf events.
    pub(super) fn newly_online(&mut self) -> Option<CpuSet> {
        let online = self.online_list.read()?;
        // A CPU that goes offline loses its own perf events, but not those of tasks.
        let bare = online.without(if self.targets.scope.is_per_cpu() {
            &self.online
        } else {
            &self.ever_online
        });
        let gone = std::mem::replace(&mut self.online, online).without(&self.online);
        if !gone.is_empty() {
            log::info!("CPU {gone} is offline");
        }
        (!bare.is_empty()).then_some(bare)
    }

    /// Until a new CPU has its rings, its hits count as lost. Returns false if perf cannot use one
    /// yet, as the kernel lists a CPU before it has finished starting it. They are then still new.
    pub(super) fn add_cpus(&mut self, cpus: &CpuSet, drain: &Drain) -> Result<bool> {
        self.ever_online = self.ever_online.iter().chain(cpus.iter()).collect();
        self.add_rings()?;
        if let Err(error) = self.open_side_band(cpus) {
            if error.downcast_ref().and_then(io::Error::raw_os_error) != Some(libc::ENODEV) {
                return Err(error);
            }
            self.online = self.online.without(cpus);
            return Ok(false);
        }
        self.hand_over_rings(drain)?;
        log::info!("CPU {cpus} is online");
        Ok(true)
    }
}

fn load_options(
    options: &AttachOptions,
    scope: &Scope,
    plan: &RecordingPlan,
    catalog: &mut HostCatalog,
) -> Result<LoadOptions> {
    let roots = &options.roots;
    let namespaced = !Procfs(roots.procfs.clone()).is_host_pid_namespace();
    let grows = options.can_change || catalog.probes.is_searching();
    // The header that every record starts with is 8 bytes, except in some vendors' kernels.
    let syscalls = catalog.format("raw_syscalls:sys_enter").ok();
    let syscall_id_at = syscalls.and_then(|format| Some(format.field("id")?.offset as u32));
    Ok(LoadOptions {
        scope: scope.mode() | if namespaced { mode::NAMESPACED } else { 0 },
        cpus: description::possible_cpus(roots)?,
        probes: grows || plan.rules.iter().any(Rule::names_probes),
        aggregates: options.can_change || plan.rules.iter().any(|rule| rule.layout.is_some()),
        unwinds: grows || plan.rules.iter().any(Rule::unwinds),
        syscall_id_at: syscall_id_at.unwrap_or(8),
        offsets: btf::offsets(&roots.sysfs)?,
    })
}
