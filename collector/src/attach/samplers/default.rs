//! The event that is sampled when none is named.

use anyhow::Result;

use crate::attach::groups::{self, PerfTargets};
use crate::host::HostRoots;
use crate::host::pmu::{PerfSysctls, Pmus};
use crate::plan::counters::{CounterOptions, CounterPlan, OpenFailure};
use crate::plan::event::EventDefaults;
use crate::spec::rule::{RuleRequest, RuleText};

/// `cycles`, or `cpu-clock` and why, where cycles cannot be sampled. Unless `may_open`, sysfs
/// alone is asked.
pub fn default_event(roots: &HostRoots, may_open: bool) -> Result<(RuleRequest, Option<String>)> {
    let pmus = Pmus::load(&roots.sysfs)?;
    let options = CounterOptions {
        sampling: Some(EventDefaults::default()),
        per_task: true,
        defaults: true,
        limits: PerfSysctls::load(&roots.procfs),
        ..CounterOptions::default()
    };
    let cycles = RuleText::of("cycles").parse()?;
    let requests = std::slice::from_ref(&cycles);
    let mut plan = CounterPlan::new(requests, &pmus, &|_| Ok(Vec::new()), options)?;
    let absent = OpenFailure {
        group: 0,
        member: 0,
        errno: libc::ENOENT,
    };
    let tried = match pmus.cores().next() {
        None => plan.refused(absent).ok(),
        Some(_) if may_open => {
            plan.groups.truncate(1);
            groups::open(plan, &PerfTargets::Threads(vec![0]), |_| false)
                .ok()
                .map(|(plan, _)| plan)
        }
        Some(_) => None,
    };
    // Any other refusal meets the real attempt too, which reports it.
    match tried.filter(|plan| plan.counters().any(|counter| counter.name == "cpu-clock")) {
        Some(mut plan) => Ok((RuleText::of("cpu-clock").parse()?, plan.warnings.pop())),
        None => Ok((cycles, None)),
    }
}
