//! Runs a count from its start to its report, once or several times.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;

use super::count::RunningCount;
use crate::control::SighupAction;
use crate::control::command::Reply;
use crate::options::StatOptions;
use crate::output::{StatDestination, StatOutput};
use crate::plan::scope::Scope;
use crate::runner::command_loop::Runner;
use crate::views::stat::{RepeatedRuns, StatLayout};

pub fn run(options: &StatOptions) -> Result<ExitCode> {
    let mut plan = super::events::plan(options)?;
    let mut runner = Runner::start(&options.control, SighupAction::Stop, &options.roots)?;
    let destination = StatDestination {
        path: options.output().map(Into::into),
        append: options.append,
        has_heading: !matches!(options.layout(), StatLayout::Json),
        may_block: options.control.endpoints.is_empty(),
    };
    let mut output = StatOutput::new(destination, Arc::clone(&runner.commands.stopping));
    let mut switches = vec![options.control.delay.starts_enabled()];
    let mut runs = RepeatedRuns::default();
    // The last run's events stay open during the next, which spares the slow close of tracepoints.
    let mut counters;
    loop {
        let mut count = RunningCount::start(options, plan, switches, &mut output, &mut runner)?;
        runner.serve(&mut count)?;
        let summary = count.finish(&mut runner)?;
        (counters, switches) = (count.counters, count.switches);
        // A run that was cut short would spoil the mean.
        if runs.count() == 0 || !runner.is_stopping() {
            runs.add(summary);
        }
        if runner.is_stopping() || runs.count() == options.repeat {
            break;
        }
        plan = counters.plan_again(&switches);
    }
    let (written, code) = runner.finish(|| {
        let written = match runs.mean().filter(|_| options.interval.is_none()) {
            Some(mean) => output.write(&options.layout().summary(&subject(&options.scope), &mean)),
            None => Ok(()),
        };
        drop(output);
        counters.close();
        let reply = Reply::of(&written);
        (written, reply)
    })?;
    written.map(|()| code)
}

/// What was counted, in perf's words.
fn subject(scope: &Scope) -> String {
    let list = |ids: &[u32]| ids.iter().join(",");
    let subject = match &scope.cpus {
        _ if scope.is_command() => format!("'{}'", scope.command.join(" ".as_ref()).display()),
        _ if !scope.pids.is_empty() => format!("process id '{}'", list(&scope.pids)),
        _ if !scope.tids.is_empty() => format!("thread id '{}'", list(&scope.tids)),
        _ if scope.has_cgroups() => {
            let cgroups = scope.cgroups.iter().map(|path| path.display().to_string());
            format!(
                "cgroup '{}'",
                cgroups.chain(scope.containers.clone()).join(",")
            )
        }
        Some(cpus) => format!("'CPU(s) {cpus}'"),
        None => "'system wide'".to_owned(),
    };
    crate::text::printable(subject.as_bytes()).into()
}
