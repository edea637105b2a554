//! `--dry-run`: the plan of a recording, with nothing opened.

use anyhow::Result;
use serde_json::{Value, json};

use super::Settings;
use crate::host::cpus::CpuSet;
use crate::host::events::Events;
use crate::plan::explain;
use crate::plan::recording::Plan;

pub struct DryRun {
    plan: Plan,
    cpus: CpuSet,
    warnings: Vec<String>,
}

impl DryRun {
    pub fn new(settings: &Settings) -> Result<Self> {
        settings.scope.check()?;
        let mut plan = settings.plan(&mut Events::new(&settings.roots, settings.defaults))?;
        plan.compile()?;
        let cpus = settings
            .scope
            .cpus
            .clone()
            .map_or_else(|| CpuSet::online(&settings.roots.sysfs), Ok)?;
        let warnings = plan.take_warnings();
        warnings.iter().for_each(|warning| log::warn!("{warning}"));
        Ok(Self {
            plan,
            cpus,
            warnings,
        })
    }

    pub fn text(&self) -> String {
        let rules = &self.plan.rules;
        format!(
            "{}\n\n{}",
            explain::rules_as_text(rules),
            explain::events_as_text(rules)
        )
        .trim_end()
        .to_owned()
    }

    pub fn json(&self) -> Value {
        let cpus: Vec<u32> = self.cpus.iter().collect();
        let groups = self.plan.wanted().map(|(_, event)| {
            let attr = &event.attr;
            json!([{"name": event.name, "type": attr.kind, "config": attr.config, "period": attr.sample_period, "freq": 0, "cpus": cpus}])
        });
        json!({
            "groups": groups.collect::<Value>(),
            "warnings": self.warnings,
            "rules": explain::rules_as_json(&self.plan.rules),
            "events": explain::events_as_json(&self.plan.rules),
        })
    }
}
