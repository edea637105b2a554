//! `--dry-run`: the plan of a recording, with nothing opened.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};

use crate::host::cpus::CpuSet;
use crate::plan::recording::RecordingPlan;
use crate::plan::{counters, explain};
use crate::runner::Settings;

pub struct DryRun {
    plan: RecordingPlan,
    /// The events that are opened as perf opens them.
    groups: counters::CounterPlan,
    cpus: CpuSet,
    choices: explain::AttachChoices,
    warnings: Vec<String>,
}

impl DryRun {
    pub fn new(settings: &Settings) -> Result<Self> {
        settings.scope.check()?;
        let mut events = settings.events();
        let mut plan = settings.plan(&mut events)?;
        plan.compile()?;
        let choices: explain::AttachChoices = (plan.wanted())
            .filter_map(|(_, event)| Some((event.name.clone(), events.attach_choice(event)?)))
            .collect();
        let warnings = BTreeSet::from_iter(choices.values().flat_map(|choice| &choice.warning));
        warnings
            .into_iter()
            .for_each(|warning| plan.warn(warning.clone()));
        let mut groups = events.preview(&mut plan)?;
        let cpus = settings
            .scope
            .cpus
            .clone()
            .map_or_else(|| CpuSet::online(&settings.roots.sysfs), Ok)?;
        let mut warnings = plan.take_warnings();
        warnings.iter().for_each(|warning| log::warn!("{warning}"));
        warnings.append(&mut groups.warnings);
        Ok(Self {
            groups,
            plan,
            cpus,
            choices,
            warnings,
        })
    }

    pub fn text(&self) -> String {
        let rules = &self.plan.rules;
        format!(
            "{}\n\n{}\n{}",
            explain::rules_as_text(rules),
            explain::events_as_text(rules, &self.choices),
            self.groups
        )
        .trim_end()
        .to_owned()
    }

    pub fn json(&self) -> Value {
        let cpus: Vec<u32> = self.cpus.iter().collect();
        let groups = self.plan.ungrouped().map(|event| {
            let attr = &event.attr;
            json!([{"name": event.name, "type": attr.kind, "config": attr.config, "period": attr.sample_period, "freq": 0, "cpus": cpus}])
        });
        json!({
            "groups": self.groups.groups_json().into_iter().chain(groups).collect::<Value>(),
            "warnings": self.warnings,
            "rules": explain::rules_as_json(&self.plan.rules),
            "events": explain::events_as_json(&self.plan.rules, &self.choices),
        })
    }
}
