//! The half of a change that can fail. It opens events switched off, and alters none that is in force.

use anyhow::{Context, Result, bail, ensure};
use collector_ebpf::table::EventSlot;

use super::group::OpenGroup;
use super::member::GroupMember;
use super::{Samplers, watched};
use crate::attach::context::AttachContext;
use crate::attach::groups;
use crate::attach::targets::Targets;
use crate::host::pmu::PerfSysctls;
use crate::kernel::bpf::LoadedBpf;
use crate::plan::counters::{self, CounterGroup};
use crate::plan::event::EventSource;
use crate::plan::recording::{NewEventPolicy, RecordingPlan, RefusedEvent};
use crate::plan::template;
use crate::plan::transport::SampleTransport;

impl Samplers {
    pub(super) fn prepare_groups(
        &mut self,
        plan: &mut RecordingPlan,
        context: &mut AttachContext,
    ) -> Result<Vec<RefusedEvent>> {
        self.change.closing = self.unneeded(plan);
        let refused = self.open_new(plan, context)?;

        let closed = self.closed.iter().filter(|group| is_wanted(group, plan));
        for group in &Vec::from_iter(closed.cloned()) {
            self.reopen(group, plan, context)?;
        }
        let max_freq = || PerfSysctls::load(&context.options.roots.procfs).max_sample_rate;
        let mut replaced = Vec::new();
        for open in self.after_change() {
            replaced.extend((open.with_new_periods(plan, max_freq)?).map(|it| (open.leader(), it)));
        }
        for (leader, (group, period)) in replaced {
            self.change.opened.retain(|open| open.leader() != leader);
            self.change.closing.push(leader);
            // The event's name may have its first period in it.
            (self.reopen(&group, plan, context))
                .with_context(|| format!("cannot set the {period}"))?;
        }

        self.change.settings = (self.after_change())
            .map(|open| open.prepare(plan))
            .collect::<Result<_>>()?;
        self.warn_of_hidden_samples(plan, &context.bpf);
        self.warn_of_other_tasks(plan, &context.targets);
        Ok(refused)
    }

    fn reopen(
        &mut self,
        group: &CounterGroup,
        plan: &mut RecordingPlan,
        context: &mut AttachContext,
    ) -> Result<()> {
        let mut wanted = context.catalog.sampled.plan([group], |_| true);
        wanted.set_enable_on_exec(false);
        self.open(wanted, plan, context)
    }

    /// The leaders of the groups to close. One with the kernel's ids stays while any rule names it,
    /// since the output must be told of new ids, and for good in a stream, which cannot be.
    fn unneeded(&self, plan: &RecordingPlan) -> Vec<EventSlot> {
        let named = plan.rules.sampling_event_names();
        let is_needed = |open: &OpenGroup| match open.has_kernel_ids() {
            true => {
                plan.growth == NewEventPolicy::Closed
                    || (open.group.members.iter()).any(|counter| named.contains(&*counter.name))
            }
            false => is_wanted(&open.group, plan),
        };
        let unneeded = self.open.iter().filter(|open| !is_needed(open));
        unneeded.map(OpenGroup::leader).collect()
    }

    /// Opens the wanted events that are neither open nor in a group that is kept for reopening.
    fn open_new(
        &mut self,
        plan: &mut RecordingPlan,
        context: &mut AttachContext,
    ) -> Result<Vec<RefusedEvent>> {
        let mut refused = Vec::new();
        let wanted = context
            .catalog
            .sampled
            .groups()
            .filter(|group| is_wanted(group, plan));
        for group in &Vec::from_iter(wanted.cloned()) {
            let (sampled, targets) = (&context.catalog.sampled, &context.targets);
            let has_group = |name: &str| {
                let groups = self.after_change().map(|open| &open.group);
                let mut counters = groups.chain(&self.closed).flat_map(|group| &group.members);
                counters.any(|counter| counter.name == name)
            };
            let mut lacking = sampled.plan([group], |name| {
                plan.wanted_event(name).is_some() && !has_group(name)
            });
            let Some(name) = lacking.counters().next().map(|first| first.name.clone()) else {
                continue;
            };
            ensure!(
                !group.members.iter().any(|member| has_group(&member.name)),
                "{name} cannot join {group}, which is open already; name it from the start, and switch it off"
            );
            let starts_on = lacking
                .counters()
                .any(|counter| plan.records(&counter.name));
            lacking.set_enable_on_exec(
                starts_on && targets.scope.is_command() && targets.held.is_some(),
            );
            let Err(error) = self.open(lacking, plan, context) else {
                continue;
            };
            match (plan.slot_of(&name), &group.members[..]) {
                // It may be one of a wildcard's, which goes on without it.
                (Some(slot), [only]) if only.format().is_some() => {
                    let (cause, prefix) = (format!("{error:#}"), format!("cannot open {name}: "));
                    refused.push((slot, cause.trim_start_matches(&prefix).to_owned()));
                }
                _ => return Err(error),
            }
        }
        Ok(refused)
    }

    /// The kernel runs no sampling program inside a classic one, and does not count an overflow that it skips.
    fn warn_of_hidden_samples(&mut self, plan: &mut RecordingPlan, bpf: &LoadedBpf) {
        let samples = (self.after_change().flat_map(|open| &open.members))
            .any(|member| member.program.is_some());
        let traces = plan.wanted().any(|(_, event)| {
            matches!(
                event.source,
                EventSource::Tracepoint | EventSource::Syscall(..) | EventSource::Span
            )
        });
        if samples && traces && bpf.has_classic_tracepoints() && !self.warned_of_hidden {
            self.change.warns_of_hidden = true;
            plan.warn(
                "the kernel drops, uncounted, a sample that interrupts the handling of a \
                 tracepoint, so the profile leaves out the time that tracing takes"
                    .into(),
            );
        }
    }

    /// A program sees every hit, and keeps one whose other task is a target. A perf event on a
    /// task or a cgroup sees those that happen while it runs.
    fn warn_of_other_tasks(&self, plan: &mut RecordingPlan, targets: &Targets) {
        let names: Vec<&str> = (self.change.opened.iter())
            .flat_map(|open| open.members.iter().zip(&open.group.members))
            .filter(|(member, counter)| {
                let others = counter.format().map(|format| template::others(format));
                member.transport == SampleTransport::PerfRing
                    && others.is_some_and(|others| others.offsets[0] != 0)
            })
            .map(|(_, counter)| counter.name.as_str())
            .collect();
        if !names.is_empty() && !targets.scope.is_everything() {
            plan.warn(format!(
                "{}: with DWARF stacks, in a group or under --attach task, the kernel leaves out a target's switch-ins, and can \
                 leave out other hits that happen while another task runs; -g alone records them, as does -a",
                names.join(", ")
            ));
        }
    }

    fn open(
        &mut self,
        wanted: counters::CounterPlan,
        plan: &mut RecordingPlan,
        context: &mut AttachContext,
    ) -> Result<()> {
        let is_streaming = plan.growth == NewEventPolicy::Closed;
        let first = |is: fn(SampleTransport) -> bool| {
            wanted
                .counters()
                .find(|counter| is(SampleTransport::of(&counter.attr)))
        };
        if is_streaming && let Some(native) = first(|by| by != SampleTransport::BpfRing) {
            bail!(
                "a stream cannot gain the event {}; record to a file, or start with it switched off",
                native.name
            );
        }
        let (bpf, targets, roots) = (&mut context.bpf, &context.targets, &context.options.roots);
        let task_scope = Some(&**bpf.task_scope());
        let watched = match first(|by| by == SampleTransport::PerfRing) {
            Some(native) => watched::exactly(targets, roots, task_scope)
                .with_context(|| format!("cannot open {}", native.name))?,
            None => watched::at_least(targets, roots, task_scope),
        };
        let (accepted, opened) = groups::open(wanted, &watched, |_| true)?;
        accepted
            .warnings
            .iter()
            .for_each(|warning| plan.warn(warning.clone()));
        for (group, instances) in accepted.groups.into_iter().zip(opened) {
            let mut open = OpenGroup {
                group,
                instances,
                members: Vec::new(),
                rings: Vec::new(),
            };
            for position in 0..open.group.members.len() {
                let mut member = GroupMember::new(&open, position, plan)?;
                match member.transport {
                    SampleTransport::BpfRing | SampleTransport::PerfRingAfterProgram => {
                        member.attach(&open, self.program_for(member.slot, &open), bpf)?
                    }
                    SampleTransport::PerfRing => {
                        member.filter(&open, plan, &watched, targets.scope.is_per_cpu())?
                    }
                    SampleTransport::GroupRead => {}
                }
                let attr = &open.group.members[position].attr;
                let rings = self.rings.connect(&open.instances, &member, attr, plan)?;
                open.rings.extend(rings);
                if member.transport != SampleTransport::BpfRing {
                    let ids = open.events(position).map(|event| event.id());
                    member.ids = ids.collect::<Result<_, _>>()?;
                }
                open.members.push(member);
            }
            self.change.opened.push(open);
        }
        Ok(())
    }

    /// The number of the program that serves `slot` already, or else of a free one.
    fn program_for(&self, slot: EventSlot, opening: &OpenGroup) -> usize {
        let members = || {
            let groups = self.open.iter().chain(&self.change.opened).chain([opening]);
            groups.flat_map(|open| &open.members)
        };
        let own = members().find_map(|member| member.program.filter(|_| member.slot == slot));
        own.or_else(|| (0..).find(|&number| members().all(|member| member.program != Some(number))))
            .unwrap_or_default()
    }
}

fn is_wanted(group: &CounterGroup, plan: &RecordingPlan) -> bool {
    let mut counters = group.members.iter();
    counters.any(|counter| plan.wanted_event(&counter.name).is_some())
}
