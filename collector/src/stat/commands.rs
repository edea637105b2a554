//! A count that is under way, and the control commands that it obeys.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::{CountRow, OpenCounters, StatLayout, StatSummary, ToolTimes};
use crate::control::command::{Command, Reply};
use crate::perfdata::{self, AttrFlag, EventDesc};
use crate::plan::counters::{Counter, CounterGroup};
use crate::spec::Pattern;
use crate::views::evlist;

pub struct RunningCount {
    pub counters: OpenCounters,
    /// One for each group.
    pub switches: Vec<bool>,
    /// The time for which any switch has been on, up to `since`.
    elapsed: Duration,
    since: Option<Instant>,
}

impl RunningCount {
    /// Starts the groups whose switch is on, unless the command's `exec` will.
    pub fn start(counters: OpenCounters, switches: Vec<bool>) -> Result<Self> {
        for (index, group) in counters.plan().groups.iter().enumerate() {
            if switches[index] && !group.leader().attr.has(AttrFlag::EnableOnExec) {
                counters.switch(index, true)?;
            }
        }
        let since = switches.contains(&true).then(Instant::now);
        Ok(Self {
            counters,
            switches,
            elapsed: Duration::ZERO,
            since,
        })
    }

    /// Stops every group for good. The switches keep their state, for the next run.
    pub fn finish(&mut self, at: Instant) -> Result<()> {
        self.pause(at);
        (0..self.switches.len()).try_for_each(|index| self.counters.switch(index, false))
    }

    fn pause(&mut self, at: Instant) {
        self.elapsed += self.since.take().map_or(Duration::ZERO, |since| at - since);
    }

    /// The totals so far. `command` is its user and system time.
    pub fn summary(&self, command: Option<[Duration; 2]>) -> Result<StatSummary> {
        let elapsed = self.elapsed + self.since.map_or(Duration::ZERO, |since| since.elapsed());
        let times = ToolTimes { elapsed, command };
        Ok(StatSummary::new(self.counters.read(times)?, times))
    }

    pub fn dispatch(&mut self, command: Command) -> Result<Reply> {
        match command {
            Command::Switch { on, name } => self.switch(on, name.as_ref()),
            Command::Status => self.status(),
            Command::Evlist(style) => {
                let events: Vec<_> = self
                    .counters
                    .plan()
                    .groups
                    .iter()
                    .flat_map(described)
                    .collect();
                Ok(Reply::ok(evlist::render(&events, style.into()).trim_end()))
            }
            _ => bail!("stat takes only enable, disable, status, evlist, ping and stop"),
        }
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
        let subject = name.map_or("Events".to_owned(), |name| format!("Event {name}"));
        ensure!(
            found,
            "failed: can't find '{}' event",
            name.map_or("", Pattern::as_str)
        );
        let already = if changed { "" } else { "already " };
        Ok(Reply::ok(format!(
            "{subject} {already}{}",
            if on { "enabled" } else { "disabled" }
        )))
    }

    fn status(&self) -> Result<Reply> {
        let summary = self.summary(None)?;
        let counter = |row: &CountRow| {
            let is_whole = row.counter.unit.scale == 1.0;
            json!({
                "name": row.name(),
                "cpu": row.cpu,
                "value": if is_whole { json!(row.scaled()) } else { json!(row.value()) },
                "unit": row.counter.unit.name,
                "enabled_ns": row.reading.enabled,
                "running_ns": row.reading.running,
            })
        };
        let counters: Value = summary.rows.iter().map(counter).collect();
        Ok(
            Reply::ok(StatLayout::Table.lines(&summary, None).trim_end())
                .with("counters", counters),
        )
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
