//! Opens the sampling events and groups that a plan wants, and keeps them in step with it.
//!
//! An event that the file knows by the kernel's ids stays open to the end, switched off if need be.

mod default;
mod member;
mod rings;
pub mod watched;

use std::os::fd::OwnedFd;

use anyhow::{Context, Result, bail, ensure};
use collector_ebpf::table::Slot;

pub use self::default::default_event;
use self::member::Member;
use self::rings::Rings;
pub use self::rings::throttle_records;
use super::drain::Feed;
use super::ledger::Line;
use super::targets::Targets;
use crate::host::Roots;
use crate::kernel::bpf::Bpf;
use crate::kernel::groups::{self, Instance};
use crate::perfdata::{self, EventDesc};
use crate::plan::counters::{self, Group};
use crate::plan::event::Source;
use crate::plan::recording::{Growth, Plan, Refused, Standing};
use crate::plan::sampled::{Sampled, Way};

pub struct Samplers {
    roots: Roots,
    open: Vec<Open>,
    rings: Rings,
    warned_of_hidden: bool,
}

/// A group as the kernel accepted it.
struct Open {
    group: Group,
    instances: Vec<Instance>,
    members: Vec<Member>,
}

impl Samplers {
    pub fn new(roots: &Roots, ring_size: usize) -> Self {
        Self {
            roots: roots.clone(),
            open: Vec::new(),
            rings: Rings::new(ring_size),
            warned_of_hidden: false,
        }
    }

    /// Opens what `plan` wants, switched off, and notes what [`Samplers::switch`] must do.
    pub fn attach(
        &mut self,
        plan: &mut Plan,
        sampled: &Sampled,
        targets: &Targets,
        bpf: &mut Bpf,
    ) -> Result<Vec<Refused>> {
        let mut refused = Vec::new();
        for group in sampled.groups() {
            let is_open = |name: &str| {
                plan.slot_of(name)
                    .and_then(|slot| self.find(slot))
                    .is_some()
            };
            let mut lacking = sampled.plan([group], |name| {
                plan.wanted_event(name).is_some() && !is_open(name)
            });
            let Some(name) = lacking.counters().next().map(|first| first.name.clone()) else {
                continue;
            };
            ensure!(
                !group.members.iter().any(|member| is_open(&member.name)),
                "{name} cannot join {group}, which is open already; name it from the start, and switch it off"
            );
            let starts_on = lacking
                .counters()
                .any(|counter| plan.records(&counter.name));
            lacking.set_enable_on_exec(
                starts_on && targets.scope.is_command() && targets.held.is_some(),
            );
            match (
                self.open(lacking, plan, targets, bpf),
                plan.slot_of(&name),
                &group.members[..],
            ) {
                (Ok(()), ..) => {}
                // It may be one of a wildcard's, which goes on without it.
                (Err(error), Some(slot), [only]) if only.format().is_some() => {
                    let cause = format!("{error:#}");
                    refused.push((
                        slot,
                        cause
                            .trim_start_matches(&format!("cannot open {name}: "))
                            .to_owned(),
                    ));
                }
                (Err(error), ..) => return Err(error),
            }
        }
        while let Some(index) = self.open.iter().position(|open| open.must_reopen(plan)) {
            let old = self.open.remove(index);
            let mut group = old.group.clone();
            for (counter, member) in group.members.iter_mut().zip(&old.members) {
                if let Some(period) = member.new_period(plan) {
                    (counter.terms.period, counter.terms.freq) = (Some(period), None);
                }
            }
            let mut wanted = sampled.plan([&group], |_| true);
            wanted.set_enable_on_exec(false);
            self.open(wanted, plan, targets, bpf)
                .inspect_err(|_| self.open.push(old))?;
        }
        for open in &mut self.open {
            open.follow(plan)?;
        }
        self.warn_of_hidden_samples(plan);
        Ok(refused)
    }

    /// The kernel runs no program inside another, and does not count an overflow that it skips.
    fn warn_of_hidden_samples(&mut self, plan: &mut Plan) {
        let mut members = self.open.iter().flat_map(|open| &open.members);
        let samples = members.any(|member| member.program.is_some());
        let traces = plan
            .wanted()
            .any(|(_, event)| matches!(event.source, Source::Tracepoint | Source::Syscall(..)));
        if samples && traces && !std::mem::replace(&mut self.warned_of_hidden, true) {
            plan.warn(
                "the kernel drops, uncounted, a sample that interrupts the handling of a \
                 tracepoint, so the profile leaves out the time that tracing takes"
                    .into(),
            );
        }
    }

    fn open(
        &mut self,
        wanted: counters::Plan,
        plan: &mut Plan,
        targets: &Targets,
        bpf: &mut Bpf,
    ) -> Result<()> {
        let is_streaming = plan.growth == Growth::Closed;
        if let Some(native) = wanted
            .counters()
            .find(|c| is_streaming && Way::of(&c.attr) != Way::Program)
        {
            bail!(
                "a stream cannot gain the event {}; record to a file, or start with it switched off",
                native.name
            );
        }
        let marks = Some(&**bpf.marks());
        let watched = match wanted
            .counters()
            .find(|counter| Way::of(&counter.attr) == Way::Native)
        {
            Some(native) => watched::exactly(targets, &self.roots, marks)
                .with_context(|| format!("cannot open {}", native.name))?,
            None => watched::at_least(targets, &self.roots, marks),
        };
        let (accepted, opened) = groups::open(wanted, &watched, |_| true)?;
        accepted
            .warnings
            .iter()
            .for_each(|warning| plan.warn(warning.clone()));
        for (group, instances) in accepted.groups.into_iter().zip(opened) {
            let mut open = Open {
                group,
                instances,
                members: Vec::new(),
            };
            for position in 0..open.group.members.len() {
                let mut member = Member::new(&open, position, plan)?;
                match member.way {
                    Way::Program | Way::Gated => {
                        member.attach(&open, self.free_program(&open), bpf)?
                    }
                    Way::Native => {
                        member.filter(&open, plan, &watched, targets.scope.is_per_cpu())?
                    }
                    Way::Read => {}
                }
                for instance in &open.instances {
                    let (event, attr) = (
                        &instance.events[position],
                        &open.group.members[position].attr,
                    );
                    self.rings
                        .connect(event, instance.cpu.unwrap_or(0), &member, attr)?;
                    member.ids.extend(
                        (member.way != Way::Program)
                            .then(|| event.id())
                            .transpose()?,
                    );
                }
                open.members.push(member);
            }
            self.open.push(open);
        }
        Ok(())
    }

    fn free_program(&self, opening: &Open) -> usize {
        let members = || {
            self.open
                .iter()
                .chain([opening])
                .flat_map(|open| &open.members)
        };
        (0..)
            .find(|&number| members().all(|member| member.program != Some(number)))
            .unwrap_or_default()
    }

    fn find(&self, slot: Slot) -> Option<(&Open, &Member)> {
        self.open.iter().find_map(|open| {
            Some((
                open,
                open.members.iter().find(|member| member.slot == slot)?,
            ))
        })
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// For each event, the samples that found perf's own ring full.
    pub fn losses(&self) -> Vec<(Slot, u64)> {
        let members = self
            .open
            .iter()
            .flat_map(|open| open.members.iter().map(move |member| (open, member)));
        let native = members.filter(|(_, member)| matches!(member.way, Way::Gated | Way::Native));
        native
            .map(|(open, member)| (member.slot, member.lost(open)))
            .collect()
    }

    /// The rings that have been made since the last call.
    pub fn take_feeds(&mut self) -> Vec<Feed> {
        std::mem::take(&mut self.rings.fresh)
    }

    /// Adds what only the open event knows: its final attribute, its ids and its group.
    pub fn describe(&self, slot: Slot, description: &mut EventDesc) {
        let Some((open, member)) = self.find(slot) else {
            return;
        };
        let built = description.attr;
        description.attr = open.group.members[member.position].attr;
        if member.way == Way::Program {
            description.attr.sample_type = built.sample_type;
        }
        description.ids.extend(&member.ids);
        // A file knows a group only as a run of events.
        let is_run = open
            .members
            .iter()
            .all(|other| other.slot.index() == slot.index() + other.position);
        if is_run && open.members.len() > 1 {
            description.group = Some(perfdata::Group {
                name: open.group.name.clone(),
                size: open.members.len() as u32,
            });
        }
    }

    /// Starts and stops the events as the last [`Samplers::attach`] found them wanted.
    pub fn switch(&mut self) -> Result<()> {
        for Open {
            group,
            instances,
            members,
        } in &mut self.open
        {
            // The leader comes last, so that its group starts as one.
            for member in members.iter_mut().rev() {
                member
                    .switch(instances)
                    .with_context(|| format!("cannot switch {group}"))?;
            }
        }
        Ok(())
    }

    /// Closes what a change opened before it failed, whose slots other events will get. It also
    /// closes what no rule wants any more and can be opened afresh, which frees its programs.
    pub fn settle(&mut self, plan: &Plan) {
        let standing = |member: &Member| plan.placed(member.slot).map(|placed| placed.standing);
        let is_placed = |m: &Member| standing(m).is_some_and(|s| s != Standing::Declared);
        let is_needed = |m: &Member| m.way != Way::Program || standing(m) == Some(Standing::Wanted);
        self.open.retain(|open| {
            open.members.iter().all(is_placed) && open.members.iter().any(is_needed)
        });
    }

    /// Adds to an event's line what the kernel has counted itself.
    pub fn account(&self, slot: Slot, line: &mut Line) {
        if let Some((open, member)) = self.find(slot) {
            member.account(open, line);
        }
    }

    pub fn into_descriptors(self) -> impl Iterator<Item = OwnedFd> {
        let instances = self.open.into_iter().flat_map(|open| {
            let witnesses = open.members.into_iter().map(|member| member.witnesses);
            witnesses.chain([open.instances])
        });
        instances.flat_map(groups::into_descriptors)
    }
}

impl Open {
    /// A new period would not reach the copies that tasks have inherited. So events that the file
    /// does not know by the kernel's ids are opened afresh.
    fn must_reopen(&self, plan: &Plan) -> bool {
        let members = || self.members.iter();
        members().all(|member| member.way == Way::Program)
            && members().any(|member| member.new_period(plan).is_some())
    }

    fn follow(&mut self, plan: &mut Plan) -> Result<()> {
        for member in &mut self.members {
            member.follow(&self.group, &self.instances, plan)?;
        }
        // A group runs only while its leader does. The program drops the samples of one that is off.
        let any = self
            .members
            .iter()
            .any(|member| member.wanted && member.way != Way::Read);
        let leader = &mut self.members[0];
        leader.wanted |= any && leader.way != Way::Native;
        Ok(())
    }
}
