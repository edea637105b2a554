//! A plan as `--dry-run` shows it.

use std::fmt;

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Counter, CounterGroup, CounterPlan};
use crate::spec::BranchFilter;

/// In the syntax of `-e`.
impl fmt::Display for CounterGroup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = self.name.as_deref().unwrap_or("");
        match &self.members[..] {
            [only] => f.write_str(&only.name),
            members => write!(f, "{name}{{{}}}", members.iter().map(|c| &c.name).join(",")),
        }
    }
}

/// Each group, and under it each member's attribute.
impl fmt::Display for CounterPlan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let width = self.counters().map(|c| c.name.len()).max().unwrap_or(0);
        for group in &self.groups {
            let is_group = group.members.len() > 1;
            if is_group {
                writeln!(f, "{group}")?;
            }
            for counter in &group.members {
                let (before, after) = if is_group { ("  ", "") } else { ("", "  ") };
                let name = &counter.name;
                writeln!(
                    f,
                    "{before}{name:width$}{after}  {}",
                    self.details(group, counter)
                )?;
            }
        }
        Ok(())
    }
}

impl CounterPlan {
    fn details(&self, group: &CounterGroup, counter: &Counter) -> String {
        if !group.opens() {
            return counter
                .unsupported
                .clone()
                .unwrap_or("measured by stat itself".into());
        }
        let action = match (counter.period(), counter.freq()) {
            (0, 0) => "counts".to_owned(),
            (0, freq) => format!("freq {freq}"),
            (period, _) => format!("period {period}"),
        };
        let (kind, config, cpus) = (counter.attr.kind, counter.attr.config, group.cpus());
        let filter = counter
            .filter
            .as_ref()
            .map(|f| format!(", filter {}", f.expr));
        let filter = filter.unwrap_or_default();
        let branches = match counter.attr.branch_sample_type {
            0 => String::new(),
            bits => format!(", branches {}", BranchFilter(bits)),
        };
        format!("type {kind}, config {config:#x}, {action}{branches}, cpus {cpus}{filter}")
    }

    /// A list of groups, each a list of events with the leader first.
    pub fn groups_json(&self) -> Vec<Value> {
        let event = |group: &CounterGroup, counter: &Counter| {
            let attr = &counter.attr;
            json!({
                "name": counter.name,
                "type": attr.kind,
                "config": attr.config,
                "period": counter.period(),
                "freq": counter.freq(),
                "cpus": group.cpus(),
                "config1": attr.config1,
                "config2": attr.config2,
                "bp_type": attr.bp_type,
                "flags": attr.flags,
                "sample_type": attr.sample_type,
                "read_format": attr.read_format,
                "branch_sample_type": attr.branch_sample_type,
            })
        };
        let members =
            |group: &CounterGroup| group.members.iter().map(|c| event(group, c)).collect();
        self.groups.iter().map(members).collect()
    }
}
