//! The kernel's side of a recording: the programs, what they are attached to, and their rings.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Result, ensure};
use collector_ebpf::scope::mode;

use super::kernel_errors::KernelErrorExplainer;
use super::probes::Probes;
use super::samplers::Samplers;
use super::side_band;
use super::targets::Targets;
use super::tracepoints::Tracepoints;
use crate::capture::drain::{CpuRing, RingKind};
use crate::capture::tasks::MappingScope;
use crate::host::cpus::CpuSet;
use crate::host::privilege::PrivilegedAction;
use crate::host::process::Procfs;
use crate::host::{HostRoots, btf, cgroup};
use crate::kernel::bpf::{LoadOptions, LoadedBpf, PerCpuNeeds};
use crate::kernel::event::PerfEvent;
use crate::plan::compiled::CompiledRules;
use crate::plan::recording::RecordingPlan;
use crate::plan::ring_size::{self, AvailableMemory};
use crate::plan::{filter, probes};
use crate::resolve::catalog::HostCatalog;
use crate::runner::Settings;

pub struct Sources {
    pub bpf: LoadedBpf,
    pub events: HostCatalog,
    pub targets: Targets,
    pub probes: Probes,
    /// Rings that have been made, and that nobody drains yet.
    pub new_feeds: Vec<CpuRing>,
    roots: HostRoots,
    refusals: KernelErrorExplainer,
    tracepoints: Tracepoints,
    pub samplers: Samplers,
    side_band: Vec<PerfEvent>,
    ring_size: usize,
    /// What the last plan needed on each CPU.
    demand: PerCpuNeeds,
    /// The CPUs that were online at the last look, and those that have ever been.
    online: CpuSet,
    seen: CpuSet,
    /// For each channel, the CPUs that have its ring.
    channels: Vec<CpuSet>,
}

impl Sources {
    /// Loads the programs and starts to follow the targets. No event is attached yet.
    pub fn new(
        settings: &Settings,
        plan: &RecordingPlan,
        mut events: HostCatalog,
        mut targets: Targets,
        refusals: KernelErrorExplainer,
    ) -> Result<Self> {
        let (roots, scope) = (&settings.roots, &settings.scope);
        let online = CpuSet::online(&roots.sysfs)?;
        let chosen = scope.cpus.as_ref().unwrap_or(&online);
        let offline = chosen.without(&online);
        ensure!(
            offline.is_empty(),
            "CPU {offline} is not online; -C can name {online}"
        );

        refusals.check(PrivilegedAction::Programs)?;
        let mut bpf = LoadedBpf::load(&shape(settings, plan, &mut events)?)?;
        if let Some(cpus) = &scope.cpus {
            bpf.counts().choose_cpus(|cpu| cpus.contains(cpu));
        }
        bpf.set_cgroups(&targets.changed_cgroups().unwrap_or_default());
        let comms: Vec<_> = scope
            .comms
            .iter()
            .map(|pattern| filter::glob(pattern.tokens()))
            .collect();
        bpf.start_scope(&targets.seeds(), &comms)?;
        targets.adopt_late_children(|seeds| bpf.add_seeds(seeds))?;

        let page = rustix::param::page_size() as u64;
        let system = rustix::system::sysinfo();
        let memory = AvailableMemory {
            page,
            host: system.totalram * u64::from(system.mem_unit),
            cgroup_limit: cgroup::memory_limit(roots),
        };
        let ring_size = ring_size::choose(settings.ring_size, memory, chosen.len());
        let mut sources = Self {
            ring_size,
            samplers: Samplers::new(roots, ring_size, refusals.locked_memory()),
            demand: PerCpuNeeds::default(),
            tracepoints: Tracepoints::new(online.iter().next().unwrap_or(0)),
            probes: Probes::new(&targets, roots, Arc::clone(bpf.marks()), &mut events.probes),
            bpf,
            events,
            targets,
            new_feeds: Vec::new(),
            roots: roots.clone(),
            refusals,
            side_band: Vec::new(),
            seen: online.clone(),
            online: online.clone(),
            channels: Vec::new(),
        };
        sources.check_descriptors(plan)?;
        sources.open_side_band(&online)?;
        Ok(sources)
    }

    pub fn audience(&self) -> MappingScope {
        match &self.targets.scope {
            scope if scope.is_everything() => MappingScope::Everyone,
            scope if scope.is_dynamic() => MappingScope::Marked(Arc::clone(self.bpf.marks())),
            scope => MappingScope::Targets(scope.inherits().then(|| Arc::clone(self.bpf.marks()))),
        }
    }

    fn check_descriptors(&self, plan: &RecordingPlan) -> Result<()> {
        let tasks = match self.targets.scope.is_per_cpu() {
            true => 1,
            false => self.targets.threads().len(),
        };
        let side_band = self.side_band.len().max(tasks * self.online.len());
        let rings = self.online.len() * (plan.channels().len() + 1);
        self.refusals
            .check_descriptors(Tracepoints::count(plan) + side_band + rings)
    }

    fn open_side_band(&mut self, cpus: &CpuSet) -> Result<()> {
        let cpus: Vec<u32> = cpus.iter().collect();
        let options = side_band::SideBandOptions {
            ring_size: self.ring_size,
            // The sooner we hear of a new file, the fewer of its hits are missed.
            prompt: self.events.probes.names_usdt(),
        };
        let (events, feeds) = side_band::open(&self.targets, &cpus, &options, &self.refusals)?;
        self.side_band.extend(events);
        self.new_feeds.extend(feeds);
        Ok(())
    }

    /// Attaches what `plan` wants, and changes it for what the kernel refuses, with a warning.
    /// Nothing takes effect until the result is published.
    pub fn prepare(&mut self, plan: &mut RecordingPlan) -> Result<CompiledRules> {
        let mut generation = plan.compile()?;
        if Tracepoints::count(plan) > self.tracepoints.len() {
            self.check_descriptors(plan)?;
        }
        let mut refused =
            self.tracepoints
                .attach(plan, &mut self.bpf, &mut self.events, &self.refusals)?;
        refused.extend(self.samplers.prepare(
            plan,
            &self.events.sampled,
            &self.targets,
            &mut self.bpf,
        )?);
        refused.extend(self.probes.attach(
            plan,
            &self.events.probes,
            &mut self.bpf,
            &self.refusals,
        )?);
        if !refused.is_empty() {
            plan.refuse(&refused)?;
            generation = plan.compile()?;
        }
        self.channels.resize(
            plan.channels().len().max(self.channels.len()),
            CpuSet::default(),
        );
        self.demand = PerCpuNeeds {
            events: plan.events().len(),
            limiters: plan.limiters(),
            probes: plan.rules.iter().any(probes::are_in),
        };
        self.add_rings()?;
        Ok(generation)
    }

    /// When it returns, every later hit meets `generation` and every earlier one is in its ring.
    pub fn publish(&mut self, generation: &CompiledRules) -> Result<()> {
        self.bpf.publish(|table| generation.write(table))?;
        self.samplers.commit();
        Ok(())
    }

    /// Drops what a change has prepared, if it is not to be published.
    pub fn abort(&mut self) {
        self.samplers.abort();
    }

    /// Call it with the plan in force, after a change has been published or has failed.
    pub fn settle(&mut self, plan: &RecordingPlan) {
        self.tracepoints.settle(plan);
        self.events.sampled.forget_unused(plan);
        self.probes.settle(plan, &mut self.events.probes);
    }

    /// Gives each CPU the buffers and counters that it lacks, and a ring for each channel.
    fn add_rings(&mut self) -> Result<()> {
        let wanted = self.targets.scope.cpus.as_ref().unwrap_or(&self.online);
        let cpus: Vec<u32> = wanted.iter().collect();
        self.bpf.allocate(&cpus, &self.demand)?;
        for (channel, served) in self.channels.iter_mut().enumerate() {
            let cpus: Vec<u32> = wanted.without(served).iter().collect();
            let rings = self.bpf.add_rings(channel, &cpus, self.ring_size)?;
            *served = served.iter().chain(cpus.iter().copied()).collect();
            let kind = RingKind::Channel(channel);
            self.new_feeds
                .extend(
                    rings
                        .into_iter()
                        .zip(cpus)
                        .map(|(ring, cpu)| CpuRing { ring, cpu, kind }),
                );
        }
        Ok(())
    }

    /// Keeps up with the host. Call it about every 100 ms.
    pub fn tick(&mut self) -> Result<()> {
        self.tracepoints.detach_idle();
        self.bpf.flush_log();
        if let Some(cgroups) = self.targets.changed_cgroups() {
            self.bpf.set_cgroups(&cgroups);
            self.bpf.mark_existing_tasks()?;
        }
        self.follow_cpus()
    }

    /// Until a new CPU has its rings, its hits count as lost.
    fn follow_cpus(&mut self) -> Result<()> {
        // It can fail for want of a descriptor, and the next look will do.
        let Ok(online) = CpuSet::online(&self.roots.sysfs) else {
            return Ok(());
        };
        // A CPU that goes offline loses its own perf events, but not those of tasks.
        let bare = online.without(if self.targets.scope.is_per_cpu() {
            &self.online
        } else {
            &self.seen
        });
        let gone = std::mem::replace(&mut self.online, online).without(&self.online);
        if !gone.is_empty() {
            log::info!("CPU {gone} is offline");
        }
        if bare.is_empty() {
            return Ok(());
        }
        if !self.samplers.is_empty() {
            log::warn!(
                "CPU {bare} has come online, and sampling events and groups do not cover it"
            );
        }
        self.seen = self.seen.iter().chain(bare.iter()).collect();
        self.add_rings()?;
        self.open_side_band(&bare)?;
        log::info!("CPU {bare} is online");
        Ok(())
    }

    /// The descriptors that are slow to close.
    pub fn into_descriptors(self) -> Vec<OwnedFd> {
        let links = self
            .tracepoints
            .into_links()
            .chain(self.probes.into_links())
            .map(OwnedFd::from);
        links
            .chain(self.samplers.into_descriptors())
            .chain(self.side_band.into_iter().map(OwnedFd::from))
            .collect()
    }
}

fn shape(
    settings: &Settings,
    plan: &RecordingPlan,
    events: &mut HostCatalog,
) -> Result<LoadOptions> {
    let roots = &settings.roots;
    let namespaced = !Procfs(roots.procfs.clone()).is_host_pid_namespace();
    let grows = settings.can_change() || events.probes.is_searching();
    // The header that every record starts with is 8 bytes, except in some vendors' kernels.
    let syscalls = events.format("raw_syscalls:sys_enter").ok();
    let syscall_id_at = syscalls.and_then(|format| Some(format.field("id")?.offset as u32));
    Ok(LoadOptions {
        scope: settings.scope.mode() | if namespaced { mode::NAMESPACED } else { 0 },
        cpus: CpuSet::possible(&roots.sysfs)?
            .iter()
            .next_back()
            .map_or(1, |last| last + 1),
        probes: grows || plan.rules.iter().any(probes::are_in),
        syscall_id_at: syscall_id_at.unwrap_or(8),
        offsets: btf::offsets(&roots.sysfs)?,
    })
}
