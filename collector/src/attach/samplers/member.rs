//! One open event of a group: its program or filter, its switch, its period and its account.

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use collector_ebpf::table::EventSlot;
use itertools::Itertools;

use super::group::OpenGroup;
use super::totals::KernelTotals;
use crate::attach::groups::{self, GroupInstance, PerfTargets};
use crate::kernel::bpf::LoadedBpf;
use crate::perfdata::Attr;
use crate::perfdata::AttrFlag::{Disabled, EnableOnExec, ExcludeKernel, ExcludeUser, Inherit};
use crate::perfdata::attr::{read, sample};
use crate::plan::counters::{self, CounterGroup, CounterRole};
use crate::plan::event::Event;
use crate::plan::native_filter;
use crate::plan::period::PeriodOrFreq;
use crate::plan::recording::RecordingPlan;
use crate::plan::rule::RuleOrigin;
use crate::plan::transport::{SampleTransport, needs_the_kernel};

/// Without a program nothing knows our own tasks. Were the drain's writes recorded, each would
/// cause the next.
const NOT_THE_DRAIN: &str = "COMM != \"perfsieve-drain\"";

pub struct GroupMember {
    pub slot: EventSlot,
    event: Arc<Event>,
    /// In its group.
    pub position: usize,
    pub transport: SampleTransport,
    /// Those in the samples that the kernel writes, one for each instance.
    pub ids: Vec<u64>,
    /// The number of its program.
    pub program: Option<usize>,
    /// Counters of all the hits of a tracepoint whose filter or period rejects some.
    pub hit_counters: Vec<GroupInstance>,
    running: bool,
    filter: Option<String>,
    /// The one in force.
    period: PeriodOrFreq,
}

/// What a change asks of an event.
#[derive(Clone, Copy, Default)]
pub struct MemberSetting {
    pub running: bool,
    /// A period other than the one in force.
    pub period: Option<u64>,
}

impl GroupMember {
    pub fn new(open: &OpenGroup, position: usize, plan: &RecordingPlan) -> Result<Self> {
        let counter = &open.group.members[position];
        let slot = plan
            .slot_of(&counter.name)
            .context("an event has no slot")?;
        let event = Arc::clone(&plan.placed(slot).context("a slot has no event")?.event);
        let transport = match SampleTransport::of(&counter.attr) {
            // The program was told before a weak group was split.
            SampleTransport::BpfRing if needs_the_kernel(&event.attr) => {
                SampleTransport::PerfRingAfterProgram
            }
            transport => transport,
        };
        Ok(Self {
            slot,
            event,
            position,
            transport,
            ids: Vec::new(),
            program: None,
            hit_counters: Vec::new(),
            running: !counter.attr.has(Disabled) || counter.attr.has(EnableOnExec),
            filter: None,
            period: match counter.freq() {
                0 => PeriodOrFreq::Period(counter.period()),
                freq => PeriodOrFreq::Freq(freq),
            },
        })
    }

    pub fn attach(&mut self, open: &OpenGroup, number: usize, bpf: &mut LoadedBpf) -> Result<()> {
        let program = bpf.assign_sampler(number, self.slot)?;
        let program = bpf.program(program)?;
        let attached = (open.events(self.position)).try_for_each(|it| it.set_program(program));
        let name = &open.group.members[self.position].name;
        ensure!(
            attached.is_ok(),
            "cannot sample {name}: the kernel does not let a sampling program attach to it"
        );
        self.program = Some(number);
        Ok(())
    }

    /// Has the kernel filter a tracepoint, and count what the filter and the period reject.
    pub fn filter(
        &mut self,
        open: &OpenGroup,
        plan: &RecordingPlan,
        watched: &PerfTargets,
        traces_own_tasks: bool,
    ) -> Result<()> {
        let counter = &open.group.members[self.position];
        self.filter = filter_of(&counter.name, plan)?.flatten();
        let scope = traces_own_tasks.then(|| NOT_THE_DRAIN.to_owned());
        let parts = scope.iter().chain(&self.filter);
        let both = parts.map(|part| format!("({part})")).join(" && ");
        if !both.is_empty() {
            groups::set_filter(&open.group, &open.instances, self.position, &both)?;
        }
        if is_weighted(counter) || self.filter.is_none() && counter.period() == 1 {
            return Ok(());
        }
        let mut hit_counter = counter.clone();
        hit_counter.attr = Attr::new(counter.attr.kind, counter.attr.config);
        for flag in [Inherit, ExcludeUser, ExcludeKernel] {
            hit_counter.attr.set(flag, counter.attr.has(flag));
        }
        let starts_at_exec = open.group.leader().attr.has(EnableOnExec);
        hit_counter.attr.set(Disabled, true);
        hit_counter.attr.set(EnableOnExec, starts_at_exec);
        hit_counter.cpus = open.group.cpus();
        let group = CounterGroup {
            name: None,
            members: vec![hit_counter],
        };
        self.hit_counters = groups::open_as_it_is(&group, watched)?;
        scope
            .iter()
            .try_for_each(|scope| groups::set_filter(&group, &self.hit_counters, 0, scope))?;
        // A member runs once its leader does, and its hit counter would not.
        self.running &= self.position == 0 || starts_at_exec;
        if !self.running {
            groups::switch(&open.instances, self.position, false)?;
        }
        Ok(())
    }

    /// The period or frequency that a command has asked for, unless it is in force.
    pub fn new_period(&self, plan: &RecordingPlan) -> Option<PeriodOrFreq> {
        plan.rules
            .period_of(&self.event)
            .filter(|&period| period != self.period)
    }

    /// Fails if the event cannot be opened afresh at `freq`, with samples of the layout that it has.
    pub fn check_frequency(
        &self,
        group: &CounterGroup,
        freq: u64,
        limit: Option<u64>,
    ) -> Result<()> {
        let counter = &group.members[self.position];
        let name = &counter.name;
        ensure!(
            self.transport != SampleTransport::GroupRead,
            "{name} is read by its group and takes no samples, so it has no frequency"
        );
        ensure!(
            self.transport == SampleTransport::BpfRing || counter.freq() != 0,
            "the samples of {name} do not state their period, so it cannot vary; start it with -F or freq=N"
        );
        let limit = limit.unwrap_or(u64::MAX);
        ensure!(
            freq <= limit,
            "{freq} samples a second is above the kernel's limit of {limit}; ask for fewer, or raise kernel.perf_event_max_sample_rate"
        );
        Ok(())
    }

    /// What `plan` asks of the event, which is left as it is. Fails for a change that it cannot make.
    pub fn prepare(&self, group: &CounterGroup, plan: &mut RecordingPlan) -> Result<MemberSetting> {
        let counter = &group.members[self.position];
        let name = &counter.name;
        if self.transport == SampleTransport::PerfRing {
            ensure!(
                filter_of(name, plan)?.is_none_or(|filter| filter == self.filter),
                "{name} is filtered by the kernel itself, which cannot change the filter of an open event"
            );
        }
        // A new frequency has had the group opened afresh.
        let period = self.new_period(plan).and_then(PeriodOrFreq::period);
        if let Some(period) = period {
            check_period(counter, self.transport)?;
            // Only the PMU knows what it takes, so it is asked about a copy that never runs.
            let copies = groups::open_as_it_is(group, &PerfTargets::Threads(vec![0]))?;
            ensure!(
                groups::set_period(&copies, self.position, period).is_ok(),
                "the PMU of {name} does not take the period {period}"
            );
            if counter.attr.has(Inherit) {
                plan.warn(format!(
                    "threads and children that have inherited {name} already keep its old period"
                ));
            }
        }
        Ok(MemberSetting {
            running: plan.records(name),
            period,
        })
    }

    pub fn apply(&mut self, instances: &[GroupInstance], setting: MemberSetting) -> io::Result<()> {
        if let Some(period) = setting.period {
            groups::set_period(instances, self.position, period)?;
            self.period = PeriodOrFreq::Period(period);
        }
        if self.running != setting.running {
            // The hit counters run a little longer than the event, so they see all its hits.
            let mut order = [(&self.hit_counters[..], 0), (instances, self.position)];
            order.rotate_left(usize::from(!setting.running));
            order.into_iter().try_for_each(|(instances, position)| {
                groups::switch(instances, position, setting.running)
            })?;
            self.running = setting.running;
        }
        Ok(())
    }

    /// What the kernel has counted since the event was opened, if it writes the samples itself.
    pub fn totals(&self, open: &OpenGroup) -> Option<KernelTotals> {
        // Each event gives its count, id and losses. A group's read starts with their number.
        let (first, words) = match open.group.members[self.position].attr.read_format & read::GROUP
        {
            0 => (0, 3),
            _ => (1 + 3 * self.position, 1 + 3 * open.members.len()),
        };
        let sum = |index| {
            let instances = open.instances.iter();
            instances
                .map(|instance| word(instance, self.position, first + index, words))
                .sum()
        };
        let hits = match (self.transport, &self.hit_counters[..]) {
            (SampleTransport::BpfRing | SampleTransport::GroupRead, _) => return None,
            (SampleTransport::PerfRingAfterProgram, _) => 0,
            (SampleTransport::PerfRing, []) => sum(0),
            (SampleTransport::PerfRing, hit_counters) => hit_counters
                .iter()
                .map(|hit_counter| word(hit_counter, 0, 0, 1))
                .sum(),
        };
        Some(KernelTotals {
            lost: sum(2),
            hits,
            has_program: self.transport == SampleTransport::PerfRingAfterProgram,
            rejects_some: !self.hit_counters.is_empty(),
        })
    }
}

/// These count nanoseconds, not hits.
fn is_weighted(counter: &counters::Counter) -> bool {
    (counter.format()).is_some_and(|format| format.name.starts_with("sched_stat_"))
}

/// One of the `words` that reading an event gives. A pinned event that lost the PMU gives none.
fn word(instance: &GroupInstance, position: usize, index: usize, words: usize) -> u64 {
    let mut words = vec![0; words];
    let read = instance.events[position].read(&mut words);
    read.unwrap_or_default().get(index).copied().unwrap_or(0)
}

/// The filters of the rules that admit a tracepoint, as one. The outer `None` is for no such rule.
fn filter_of(name: &str, plan: &RecordingPlan) -> Result<Option<Option<String>>> {
    let mut filters = Vec::new();
    for rule in plan.rules.iter().filter(|rule| rule.on) {
        if let Some(candidate) = rule.admitted().find(|c| c.event.name == name) {
            ensure!(
                rule.origin != RuleOrigin::Trigger,
                "a trigger needs the eBPF program, which groups, DWARF stacks and --attach task do not use; write {name}/call-graph=no/, or use --attach auto"
            );
            let both = (rule.request.filter.as_ref()).zip(candidate.event.format.as_deref());
            filters.push(both.map(|(filter, format)| {
                format!("({})", native_filter::rewrite(&filter.expr, format))
            }));
        }
    }
    let any = !filters.is_empty();
    let all: Option<Vec<String>> = filters.into_iter().collect();
    Ok(any.then(|| all.map(|all| all.join(" || "))))
}

fn check_period(counter: &counters::Counter, transport: SampleTransport) -> Result<()> {
    let name = &counter.name;
    // The kernel turns a clock's frequency into a period.
    let is_clock = matches!(counter.role, CounterRole::Generic(event) if event.is_clock());
    ensure!(
        transport != SampleTransport::GroupRead,
        "{name} is read by its group and takes no samples, so it has no period"
    );
    ensure!(
        counter.freq() == 0 || is_clock,
        "{name} samples at a frequency; start it with -c or period=N to change its period"
    );
    // Only the counts that samples read show a new period. An event that states one takes every hit.
    let fields = counter.attr.sample_type;
    let is_shown = fields & sample::READ != 0 && (is_clock || fields & sample::PERIOD == 0);
    ensure!(
        is_shown,
        "the samples of {name} could not show a new period; record it with the period that you want"
    );
    Ok(())
}
