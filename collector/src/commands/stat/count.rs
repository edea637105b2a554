//! One run of `stat`: its counters, its intervals and the control commands that it takes.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

use crate::attach::count_places::CountPlaces;
use crate::attach::counters::{OpenCounters, ToolTimes};
use crate::attach::samplers::watched;
use crate::attach::targets::Targets;
use crate::control::command::{Command, Reply, Request};
use crate::control::status::RunStatus;
use crate::kernel::child;
use crate::options::StatOptions;
use crate::output::StatOutput;
use crate::perfdata::{self, AttrFlag, EventDesc};
use crate::plan::counters::{Counter, CounterGroup, CounterPlan};
use crate::runner::command_loop::{LiveRun, Runner, TICK};
use crate::spec::Pattern;
use crate::views::evlist;
use crate::views::stat::StatSummary;

pub struct RunningCount<'a> {
    options: &'a StatOptions,
    output: &'a mut StatOutput,
    targets: Targets,
    pub counters: OpenCounters,
    /// One for each group.
    pub switches: Vec<bool>,
    started: Instant,
    /// The time for which any switch has been on, up to `since`.
    elapsed: Duration,
    since: Option<Instant>,
    /// The user and system time of earlier runs' workloads.
    earlier_times: [Duration; 2],
    intervals_printed: usize,
    /// When the last interval ended, and the totals then.
    last_interval: Option<(Duration, StatSummary)>,
}

impl<'a> RunningCount<'a> {
    /// Opens the counters and launches the workload. The last of `switches` also stands for the
    /// groups beyond it.
    pub fn start(
        options: &'a StatOptions,
        plan: CounterPlan,
        mut switches: Vec<bool>,
        output: &'a mut StatOutput,
        runner: &mut Runner,
    ) -> Result<Self> {
        let mut targets = Targets::new(&options.scope, &options.roots, false)?;
        let watched = watched::exactly(&targets, &options.roots, None)?;
        let places = CountPlaces::new(options.split(), &watched, &options.roots)?;
        let counters = OpenCounters::open(plan, &watched, places)?;
        output.open()?;
        let groups = &counters.plan().groups;
        switches.resize(groups.len(), switches.last() == Some(&true));
        let earlier_times = child::children_times();
        for (index, group) in groups.iter().enumerate() {
            if switches[index] && !group.leader().attr.has(AttrFlag::EnableOnExec) {
                counters.switch(index, true)?;
            }
        }
        let started = Instant::now();
        if let Some(workload) = targets.held.take() {
            runner.launch(workload)?;
        }
        if options.output().is_some() && options.interval.is_some() {
            // The file is there to be followed before the first interval ends.
            output.write("")?;
        }
        Ok(Self {
            options,
            output,
            targets,
            counters,
            since: switches.contains(&true).then_some(started),
            switches,
            started,
            elapsed: Duration::ZERO,
            earlier_times,
            intervals_printed: 0,
            last_interval: None,
        })
    }

    /// Stops every group, and returns the totals. The switches keep their state, for the next run.
    pub fn finish(&mut self, runner: &mut Runner) -> Result<StatSummary> {
        self.pause(Instant::now());
        (0..self.switches.len()).try_for_each(|index| self.counters.switch(index, false))?;
        let times = runner.reap_workload()?.then(|| {
            let all = child::children_times();
            [0, 1].map(|kind| all[kind].saturating_sub(self.earlier_times[kind]))
        });
        let summary = self.summary(times)?;
        if self.options.interval.is_some() && !self.has_all_intervals() {
            self.write_interval(summary.clone())?;
        }
        Ok(summary)
    }

    fn pause(&mut self, at: Instant) {
        self.elapsed += self.since.take().map_or(Duration::ZERO, |since| at - since);
    }

    /// The totals so far. `command` is the workload's user and system time.
    fn summary(&self, command: Option<[Duration; 2]>) -> Result<StatSummary> {
        let elapsed = self.elapsed + self.since.map_or(Duration::ZERO, |since| since.elapsed());
        let times = ToolTimes { elapsed, command };
        Ok(StatSummary::new(self.counters.read(times)?, times))
    }

    /// Intervals end on whole multiples of their length, so they do not drift.
    fn interval_end(&self) -> Option<Duration> {
        let length = self.options.interval?;
        let last = self.last_interval.as_ref();
        Some(length * (last.map_or(0, |(at, _)| at.div_duration_f64(length) as u32) + 1))
    }

    fn has_all_intervals(&self) -> bool {
        Some(self.intervals_printed) == self.options.interval_count.map(Into::into)
    }

    fn write_interval(&mut self, totals: StatSummary) -> Result<()> {
        let at = self.started.elapsed();
        let change = match self.last_interval.replace((at, totals.clone())) {
            Some((_, last)) => totals.since(&last),
            None => totals,
        };
        let number = self.intervals_printed;
        self.intervals_printed += 1;
        let text = self.options.layout().interval(number, at, &change);
        self.output.write(&text)
    }

    /// A group is counted as one, so a member's name works its whole group.
    fn switch(&mut self, on: bool, name: Option<&Pattern>) -> Result<Reply> {
        let (mut found, mut changed) = (false, false);
        for (index, group) in self.counters.plan().groups.iter().enumerate() {
            if name.is_none_or(|name| group.members.iter().any(|member| is_called(member, name))) {
                self.counters.switch(index, on)?;
                changed |= std::mem::replace(&mut self.switches[index], on) != on;
                found = true;
            }
        }
        let now = Instant::now();
        self.pause(now);
        self.since = self.switches.contains(&true).then_some(now);
        let wanted = name.map_or("", Pattern::as_str);
        ensure!(found, "failed: can't find '{wanted}' event");
        Ok(Reply::switched(name, on, changed))
    }
}

impl LiveRun for RunningCount<'_> {
    fn dispatch(&mut self, Request { command, responder }: Request) {
        responder.send(match command {
            Command::Switch { on, name } => self.switch(on, name.as_ref()),
            Command::Evlist(detail) => {
                let groups = &self.counters.plan().groups;
                let events: Vec<_> = groups.iter().flat_map(described).collect();
                Ok(Reply::ok(evlist::render(&events, detail).trim_end()))
            }
            _ => Err(anyhow!(
                "stat takes only enable, disable, status, evlist, ping and stop"
            )),
        });
    }

    fn status(&mut self) -> Result<RunStatus> {
        let counters = self.summary(None)?;
        Ok(RunStatus::Counting { counters })
    }

    fn timeout(&self) -> Duration {
        let now = self.started.elapsed();
        let deadlines = self.interval_end().into_iter().chain(self.options.timeout);
        let waits = deadlines.map(|at| at.saturating_sub(now));
        waits.fold(TICK, Duration::min)
    }

    fn advance(&mut self) -> Result<ControlFlow<()>> {
        let now = self.started.elapsed();
        if self.targets.have_ended() || self.options.timeout.is_some_and(|end| now >= end) {
            return Ok(ControlFlow::Break(()));
        }
        if self.interval_end().is_some_and(|end| now >= end) {
            self.write_interval(self.summary(None)?)?;
        }
        Ok(match self.has_all_intervals() || self.output.is_closed {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        })
    }
}

fn is_called(counter: &Counter, pattern: &Pattern) -> bool {
    let short = counter.format().map(|format| format.name.clone());
    let mut names = [Some(counter.name.clone()), counter.plain_name(), short]
        .into_iter()
        .flatten();
    names.any(|name| pattern.as_str() == name || pattern.matches(&name))
}

fn described(group: &CounterGroup) -> Vec<EventDesc> {
    let members = group.members.iter();
    let mut events: Vec<_> = members
        .map(|member| EventDesc::new(&member.name, member.attr, Vec::new()))
        .collect();
    events[0].group = Some(perfdata::GroupDesc {
        name: group.name.clone(),
        size: events.len() as u32,
    });
    events
}
