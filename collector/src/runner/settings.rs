//! Everything that a recording is asked for, whether by flags or by a config file.

use std::os::fd::OwnedFd;

use anyhow::Result;

use super::intervals::Intervals;
use crate::capture::build_ids::BuildIdMode;
use crate::control::{self, SighupAction};
use crate::host::HostRoots;
use crate::output::OutputOptions;
use crate::plan::event::{EventCatalog, EventDefaults};
use crate::plan::recording::{NewEventPolicy, RecordingPlan};
use crate::plan::ring_size::RingSize;
use crate::plan::rule::RuleOrigin;
use crate::plan::rules::Rules;
use crate::plan::scope::Scope;
use crate::resolve::catalog::HostCatalog;
use crate::spec::rule::RuleRequest;
use crate::symbols::NameStyle;

pub struct Settings {
    pub rules: Vec<RuleRequest>,
    /// `--snapshot-on`
    pub triggers: Vec<RuleRequest>,
    pub defaults: EventDefaults,
    /// Why the default event is not `cycles`.
    pub fallback: Option<String>,
    pub scope: Scope,
    pub roots: HostRoots,
    pub destination: Destination,
    pub build_ids: BuildIdMode,
    /// Whether the file names BPF programs, by `PERF_RECORD_KSYMBOL`.
    pub bpf_names: bool,
    pub control: control::ControlOptions,
    pub hangup: SighupAction,
    pub ring_size: Option<RingSize>,
    /// The most bytes of unwind tables.
    pub unwind_budget: u64,
    /// How the functions in `--by stack` are written.
    pub stack_names: NameStyle,
    /// Whether records go to the output within milliseconds.
    pub unbuffered: bool,
    /// Whether a terminal is shown the running totals.
    pub status_line: bool,
    /// Whether we wait for the kernel to detach, instead of leaving that to a helper.
    pub wait_teardown: bool,
}

pub enum Destination {
    Output(OutputOptions),
    /// A pipe to the printer of `trace`.
    Printer(OwnedFd),
    /// `[output] enabled = false`: only the metrics and the pprof endpoint show the run.
    Nowhere,
    /// There is no recording, and every rule aggregates.
    Aggregates(Option<Intervals>),
}

impl Settings {
    /// Where its rules are looked up.
    pub fn events(&self) -> HostCatalog {
        HostCatalog::of_recording(&self.roots, self.defaults, &self.scope)
    }

    /// The plan of the rules that the recording starts with.
    pub fn plan(&self, catalog: &mut dyn EventCatalog) -> Result<RecordingPlan> {
        let growth = match &self.destination {
            Destination::Output(options) if options.is_stream() => NewEventPolicy::DeclaringAll,
            _ => NewEventPolicy::Free,
        };
        let mut rules = Rules::new(self.control.delay.starts_enabled());
        rules.may_reserve = growth == NewEventPolicy::DeclaringAll;
        rules.only_aggregates = matches!(self.destination, Destination::Aggregates(_));
        rules.replace(RuleOrigin::Start, &self.rules, catalog)?;
        rules.replace(RuleOrigin::Trigger, &self.triggers, catalog)?;
        for warning in rules.unheeded_flags(&self.defaults) {
            log::warn!("{warning}");
        }
        if self.rules.is_empty() {
            match self.control.endpoints.is_empty() {
                true => log::info!("No rules yet: add a [[rule]] to the file, and send SIGHUP"),
                false => log::info!("No rules yet: add one with enable-event"),
            }
        }
        let mut plan = RecordingPlan::new(rules, growth);
        plan.samples_cgroups = self.defaults.cgroups;
        self.fallback.iter().for_each(|why| plan.warn(why.clone()));
        Ok(plan)
    }

    /// Whether rules can be added once it runs.
    pub fn can_change(&self) -> bool {
        !self.control.endpoints.is_empty() || self.hangup == SighupAction::Reload
    }

    pub fn stdout_has_data(&self) -> bool {
        match &self.destination {
            Destination::Output(options) => options.is_stdout(),
            Destination::Nowhere => false,
            Destination::Printer(_) | Destination::Aggregates(_) => true,
        }
    }
}
