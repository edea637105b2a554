//! Runs a recording, for every live subcommand but `stat`.

use std::sync::Arc;

use anyhow::Result;

use super::command_loop::Runner;
use super::outcome::RunOutcome;
use super::recording::Recording;
use super::{Destination, Settings};
use crate::attach::context::{AttachContext, AttachOptions};
use crate::attach::kernel_errors::KernelErrorExplainer;
use crate::attach::sources::AttachedSources;
use crate::attach::targets::Targets;
use crate::control::ControlServer;
use crate::control::command::{Command, Reply};
use crate::kernel::{child, latency};

/// Records until told to stop, or until the targets end. `prepare` may add tasks to the server,
/// and is the first place where the caller may start a thread.
pub fn run(
    settings: Settings,
    prepare: impl FnOnce(&ControlServer) -> Result<()>,
) -> Result<RunOutcome> {
    let refusals = KernelErrorExplainer::new(&settings.roots, child::raise_descriptor_limit());
    refusals.check_descriptors(0)?;
    let targets = Targets::new(&settings.scope, &settings.roots, settings.stdout_has_data())?;
    let mut events = settings.events();
    let mut plan = settings.plan(&mut events)?;
    plan.compile()?;

    let mut runner = Runner::start(&settings.control, settings.hangup, &settings.roots)?;
    runner.server.on_user_signal(match &settings.destination {
        Destination::Output(options) if options.window.is_some() => Some(Command::Snapshot),
        Destination::Output(options) if options.switch.signal => Some(Command::Rotate),
        _ => None,
    })?;
    prepare(&runner.server)?;

    let options = AttachOptions {
        roots: settings.roots.clone(),
        ring_size: settings.ring_size,
        can_change: settings.can_change(),
        bpf_names: settings.bpf_names,
        unwind_budget: settings.unwind_budget,
        stack_names: settings.stack_names,
    };
    let context = AttachContext::load(options, &plan, events, targets, refusals)?;
    let waker = runner.commands.waker();
    context.mapping_watcher.on_new_mapping(move || waker.wake());
    let mut sources = AttachedSources::new(context, &plan)?;
    // Only now has the kernel told which processes such a scope has.
    if settings.scope.is_dynamic() && sources.context.catalog.probes.forget_search() {
        plan = settings.plan(&mut sources.context.catalog)?;
    }
    let stopping = Arc::clone(&runner.commands.stopping);
    let mut recording = Recording::start(settings, plan, sources, stopping)?;
    let workload = recording.sources.context.targets.held.take();
    let launched = workload.map_or(Ok(()), |workload| {
        recording.sources.before_exec(workload.pid())?;
        runner.launch(workload)
    });
    let served = launched.and_then(|()| {
        runner.commands.watch_output(recording.monitor.clone());
        // Only now, or the workload would inherit it.
        latency::prefer_short_slices();
        runner.serve(&mut recording)
    });
    let (mut outcome, exit_code) = runner.finish(|| {
        let outcome = recording.finish();
        let reply = Reply::of(&outcome.output);
        (outcome, reply)
    })?;
    outcome.exit_code = exit_code;
    served.map(|()| outcome)
}
