//! The open perf counters of `stat`, and their values as rows.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Sub;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::attach::count_places::{CountPlace, CountPlaces, CountSplit};
use crate::attach::groups::{self, GroupInstance, PerfTargets};
use crate::host::pmu::PmuKind;
use crate::kernel::teardown;
use crate::perfdata::AttrFlag;
use crate::plan::counters::{Counter, CounterGroup, CounterPlan, CounterRole, ToolEvent};
use crate::resolve::sampling::log_warnings;

/// A count, and for how many nanoseconds it was wanted and was on the PMU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CounterReading {
    pub count: u64,
    pub enabled: u64,
    pub running: u64,
}

impl Sub for CounterReading {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            count: self.count.saturating_sub(earlier.count),
            enabled: self.enabled.saturating_sub(earlier.enabled),
            running: self.running.saturating_sub(earlier.running),
        }
    }
}

/// The times that `stat` measures itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct ToolTimes {
    /// While any counter was switched on.
    pub elapsed: Duration,
    /// The command's user and system time, once it has ended.
    pub command: Option<[Duration; 2]>,
}

/// One line of output: an event over all its targets, or in one place.
#[derive(Clone, Debug)]
pub struct CountRow {
    /// The first of the counters that it adds up.
    pub counter: Counter,
    pub place: CountPlace,
    /// How many CPUs it was opened on.
    pub cpus: usize,
    pub reading: CounterReading,
    /// The standard error of the mean over several runs, in percent.
    pub noise: Option<f64>,
}

impl CountRow {
    pub fn name(&self) -> &str {
        &self.counter.total.1
    }

    /// The count as if the event had been on the PMU throughout. `None` if it never was.
    pub fn scaled(&self) -> Option<u64> {
        let CounterReading {
            count,
            enabled,
            running,
        } = self.reading;
        let stretched =
            (u128::from(count) * u128::from(enabled.max(running))).checked_div(running.into())?;
        Some(stretched.try_into().unwrap_or(u64::MAX))
    }

    /// In the event's unit.
    pub fn value(&self) -> Option<f64> {
        Some(self.scaled()? as f64 * self.counter.unit.scale)
    }

    pub fn percent_running(&self) -> f64 {
        match self.reading {
            CounterReading {
                enabled, running, ..
            } if running < enabled => 100.0 * running as f64 / enabled as f64,
            _ => 100.0,
        }
    }

    /// What was counted since `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut reading = self.reading - earlier.reading;
        if self.counter.unit.snapshot {
            reading.count = self.reading.count;
        }
        Self {
            reading,
            ..self.clone()
        }
    }
}

/// The groups of a plan, open and at first disabled.
pub struct OpenCounters {
    plan: CounterPlan,
    opened: Vec<Vec<GroupInstance>>,
    places: CountPlaces,
}

impl OpenCounters {
    pub fn open(plan: CounterPlan, watched: &PerfTargets, places: CountPlaces) -> Result<Self> {
        let by_cpu = places.need_cpus();
        let is_narrowed = plan.options.cpus.is_some();
        let known = plan.warnings.len();
        let (plan, opened) = groups::open(plan, watched, |_| by_cpu || is_narrowed)?;
        log_warnings(&plan.warnings[known..]);
        for (group, instances) in plan.groups.iter().zip(&opened) {
            for (position, member) in group.members.iter().enumerate() {
                if let Some(filter) = &member.filter {
                    groups::set_filter(group, instances, position, &filter.expr.to_string())?;
                }
            }
        }
        Ok(Self {
            plan,
            opened,
            places,
        })
    }

    /// As the kernel accepted it.
    pub fn plan(&self) -> &CounterPlan {
        &self.plan
    }

    /// The plan for another run, whose `exec` starts only the groups that are switched on.
    pub fn plan_again(&self, switches: &[bool]) -> CounterPlan {
        let mut plan = self.plan.clone();
        for (group, _) in plan.groups.iter_mut().zip(switches).filter(|(_, on)| !**on) {
            group.members[0].attr.set(AttrFlag::EnableOnExec, false);
        }
        plan
    }

    /// Starts or stops the group at this position in the plan.
    pub fn switch(&self, group: usize, on: bool) -> Result<()> {
        let switched = groups::switch(&self.opened[group], 0, on);
        switched.with_context(|| format!("cannot switch {}", self.plan.groups[group]))
    }

    /// The totals so far. Every call gives the same rows in the same order.
    pub fn read(&self, times: ToolTimes) -> Result<Vec<CountRow>> {
        let mut rows: Vec<CountRow> = Vec::new();
        let mut positions = rustc_hash::FxHashMap::default();
        for (group, instances) in self.plan.groups.iter().zip(&self.opened) {
            let readings = instances
                .iter()
                .map(|instance| self.read_instance(group, instance));
            let readings: Vec<_> = readings.collect::<Result<_>>()?;
            for (position, counter) in group.members.iter().enumerate() {
                let of_member = instances.iter().zip(&readings);
                let parts = of_member.map(|(i, all)| (i.cpu, i.thread, all[position]));
                let mut parts: Vec<_> = parts.collect();
                if parts.is_empty() {
                    parts.push((group.cpus().iter().next(), None, unopened(counter, times)));
                }
                // The copies of an event for each kind of core take turns in one task's time.
                let takes_turns = self.plan.options.per_task && counter.place != PmuKind::Uncore;
                for (place, (sum, cpus)) in sums(parts, &self.places) {
                    let known = positions.entry((&counter.total, place));
                    let index = *known.or_insert(rows.len());
                    match rows.get_mut(index) {
                        Some(row) => row.reading = added(row.reading, sum, takes_turns),
                        None => rows.push(CountRow {
                            counter: counter.clone(),
                            place: place.clone(),
                            cpus: cpus.len(),
                            reading: sum,
                            noise: None,
                        }),
                    }
                }
            }
        }
        // As in perf, a core's or a socket's rows are together, and otherwise an event's.
        if let CountSplit::PerCore | CountSplit::PerSocket = self.places.split {
            rows.sort_by(|a, b| a.place.cmp(&b.place));
        }
        Ok(rows)
    }

    /// One reading for each member, all taken at the same instant.
    fn read_instance(
        &self,
        group: &CounterGroup,
        instance: &GroupInstance,
    ) -> Result<Vec<CounterReading>> {
        let size = group.members.len();
        let mut words = vec![0; 3 + 2 * size];
        let words = instance.events[0]
            .read(&mut words)
            .with_context(|| format!("cannot read {group}"))?;
        let &[first, enabled, running, ref pairs @ ..] = words else {
            return Ok(vec![CounterReading::default(); size]);
        };
        // The time that a task spent on other CPUs is not time that the event missed.
        let is_confined = self.plan.options.per_task
            && instance.cpu.is_some()
            && group.leader().place != PmuKind::Uncore;
        let enabled = if is_confined { running } else { enabled };
        let count = |member: usize| {
            if size == 1 {
                first
            } else {
                *pairs.get(2 * member).unwrap_or(&0)
            }
        };
        Ok((0..size)
            .map(|member| CounterReading {
                count: count(member),
                enabled,
                running,
            })
            .collect())
    }

    /// Closing a tracepoint's last event is slow, so a forked process does it.
    pub fn close(self) {
        if self
            .plan
            .counters()
            .any(|counter| counter.format().is_some())
        {
            let events = self.opened.into_iter().flat_map(groups::into_descriptors);
            teardown::close_in_background(events.collect());
        }
    }
}

fn unopened(counter: &Counter, times: ToolTimes) -> CounterReading {
    let time = match counter.role {
        CounterRole::Tool(ToolEvent::Duration) => Some(times.elapsed),
        CounterRole::Tool(ToolEvent::User) => times.command.map(|[user, _]| user),
        CounterRole::Tool(ToolEvent::System) => times.command.map(|[_, system]| system),
        _ => None,
    };
    let running = time.map_or(0, |_| times.elapsed.as_nanos() as u64);
    let count = time.unwrap_or_default().as_nanos() as u64;
    CounterReading {
        count,
        enabled: running,
        running,
    }
}

/// The readings of each CPU and thread, added up for each place, with its CPUs.
fn sums(
    parts: Vec<(Option<u32>, Option<u32>, CounterReading)>,
    places: &CountPlaces,
) -> BTreeMap<&CountPlace, (CounterReading, BTreeSet<u32>)> {
    let mut sums: BTreeMap<_, (_, BTreeSet<_>)> = BTreeMap::new();
    for (cpu, thread, part) in parts {
        let (sum, cpus) = sums.entry(places.of(cpu, thread)).or_default();
        *sum = added(*sum, part, false);
        cpus.extend(cpu);
    }
    sums
}

fn added(a: CounterReading, b: CounterReading, take_turns: bool) -> CounterReading {
    CounterReading {
        count: a.count.saturating_add(b.count),
        enabled: if take_turns {
            a.enabled.max(b.enabled)
        } else {
            a.enabled + b.enabled
        },
        running: a.running + b.running,
    }
}
