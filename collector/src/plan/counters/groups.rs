//! Rearranges groups that cannot be opened as they were written.

use super::encode::SLOTS;
use super::{Counter, CounterGroup, CounterPlan, CounterRole};
use crate::host::pmu::{CountUnit, PmuKind};
use crate::spec::Terms;

impl CounterPlan {
    /// Topdown events count only in a group that `slots` leads.
    pub(super) fn lead_topdown_with_slots(&mut self) {
        self.gather_lone_topdown();
        for group in &mut self.groups {
            let members = &mut group.members;
            let slots = members
                .iter()
                .position(|c| matches!(c.role, CounterRole::Slots));
            let metric = members
                .iter()
                .find(|c| matches!(c.role, CounterRole::Topdown(_)));
            let (slots, change) = match (slots, metric) {
                (Some(0), _) | (_, None) => continue,
                (Some(position), _) => (members.remove(position), "moved first"),
                (None, Some(metric)) => (slots_for(metric), "added"),
            };
            members.insert(0, slots);
            // Only a leader can have these two.
            members[0].modifiers.pinned |= std::mem::take(&mut members[1].modifiers.pinned);
            members[0].modifiers.exclusive |= std::mem::take(&mut members[1].modifiers.exclusive);
            self.warnings.push(format!(
                "topdown events need slots to lead them, so it was {change}: {group}"
            ));
        }
    }

    /// Topdown events written outside any group become one group for each PMU.
    fn gather_lone_topdown(&mut self) {
        let is_lone =
            |group: &CounterGroup| matches!(&group.members[..], [only] if only.needs_slots());
        let mut gathered: Vec<usize> = Vec::new();
        for group in std::mem::take(&mut self.groups) {
            let joins = |&&index: &&usize| {
                let mut members = self.groups[index].members.iter();
                let new = group.leader();
                members.all(|old| old.pmu == new.pmu && old.base.config != new.base.config)
            };
            match gathered.iter().find(joins) {
                Some(&index) if is_lone(&group) => self.groups[index].members.extend(group.members),
                _ => {
                    gathered.extend(is_lone(&group).then_some(self.groups.len()));
                    self.groups.push(group);
                }
            }
        }
    }

    pub(super) fn split_mismatched_groups(&mut self) {
        for group in std::mem::take(&mut self.groups) {
            if group.is_mismatched(self.options.per_task) {
                self.warnings.push(format!(
                    "WARNING: grouped events cpus do not match, disabling group:\n  {}",
                    group.described()
                ));
                self.groups.extend(group.split());
            } else {
                self.groups.push(group);
            }
        }
        let shared = self
            .counters()
            .find(|counter| counter.place == PmuKind::Uncore);
        if let Some(counter) = shared.filter(|_| self.options.per_task) {
            let name = &counter.name;
            self.warnings.push(format!(
                "{name} cannot follow a task, so it counts the whole machine"
            ));
        }
    }
}

fn slots_for(metric: &Counter) -> Counter {
    let name = match metric.name.split_once('/') {
        Some((pmu, _)) if Some(pmu) == metric.pmu.as_deref() => format!("{pmu}/slots/"),
        _ => "slots".to_owned(),
    };
    let mut slots = Counter {
        total: (metric.total.0, name.clone()),
        name,
        role: CounterRole::Slots,
        unit: CountUnit::new("", 1.0),
        terms: Terms::default(),
        ..metric.clone()
    };
    slots.base.config = SLOTS;
    slots
}

impl CounterGroup {
    /// A task takes its group to any CPU, so there it is enough that the members share one.
    fn is_mismatched(&self, per_task: bool) -> bool {
        let leader = self.leader();
        let is_shared = |counter: &Counter| counter.place == PmuKind::Uncore;
        let members = &self.members[1..];
        let differs = members.iter().any(|member| member.cpus != leader.cpus);
        match per_task && !self.members.iter().all(is_shared) {
            true => self.members.iter().any(is_shared) || differs && self.cpus().is_empty(),
            false => differs,
        }
    }

    /// Each event on its own, but for `slots` and its topdown events, which stay a group.
    pub(super) fn split(self) -> Vec<Self> {
        let (topdown, others): (Vec<_>, Vec<_>) = match self.leader().role {
            CounterRole::Slots => self.members.into_iter().partition(Counter::needs_slots),
            _ => (Vec::new(), self.members),
        };
        let kept = (!topdown.is_empty()).then(|| Self {
            name: self.name.filter(|_| topdown.len() > 1),
            members: topdown,
        });
        kept.into_iter()
            .chain(others.into_iter().map(Self::alone))
            .collect()
    }

    /// As perf words it: `anon group { a, b }`.
    fn described(&self) -> String {
        let names: Vec<&str> = self.members.iter().map(|c| c.name.as_str()).collect();
        let name = self.name.as_deref().unwrap_or("anon group");
        format!("{name} {{ {} }}", names.join(", "))
    }
}
