//! A recording from its start to its last record, and the changes of plan in between.

use std::ops::ControlFlow;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::command_loop::{LiveRun, TICK};
use super::intervals::Intervals;
use super::outcome::RunOutcome;
use super::output_jobs::{OutputJob, OutputJobs};
use super::profile_jobs::ProfileJobs;
use super::{Destination, Settings};
use crate::attach::description;
use crate::attach::sources::AttachedSources;
use crate::capture::aggregates::AggregateCollector;
use crate::capture::build_ids::BuildIdTracker;
use crate::capture::drain::{Drain, RingKind};
use crate::capture::ledger::Ledger;
use crate::capture::tasks::TaskTracker;
use crate::capture::writer::RecordWriter;
use crate::control::SighupAction;
use crate::control::command::Request;
use crate::control::status::{RecordingStatus, RingUsage, RunStatus};
use crate::kernel::teardown;
use crate::output::{self, Discard, OutputMonitor, SnapshotCause, TappedOutput};
use crate::perfdata::FileDescription;
use crate::plan::recording::{NewEventPolicy, RecordingPlan};
use crate::plan::rules::Rules;
use crate::views::aggregate::AggregateReport;
use crate::views::status_line::StatusLine;

/// The longest that a record waits in its ring, without and with `--no-buffering`.
const DRAIN_INTERVAL: Duration = Duration::from_millis(100);
const PROMPT_DRAIN_INTERVAL: Duration = Duration::from_millis(10);

pub struct Recording {
    pub plan: RecordingPlan,
    pub sources: AttachedSources,
    pub drain: Drain,
    pub output_jobs: OutputJobs,
    /// Under `[pprof] listen`.
    pub profile_jobs: Option<ProfileJobs>,
    pub monitor: OutputMonitor,
    pub is_stream: bool,
    /// Tells the output to give up on a reader that does not read.
    stopping: Arc<AtomicBool>,
    next_tick: Instant,
    intervals: Option<Intervals>,
    status_line: Option<StatusLine>,
    triggers_seen: u64,
    wait_teardown: bool,
}

impl Recording {
    /// When it returns, hits are being recorded. The output is not touched until all else has worked.
    pub fn start(
        settings: Settings,
        mut plan: RecordingPlan,
        mut sources: AttachedSources,
        stopping: Arc<AtomicBool>,
    ) -> Result<Self> {
        let compiled = sources.transaction().prepare(&mut plan)?;
        plan.take_warnings()
            .iter()
            .for_each(|warning| log::warn!("{warning}"));

        let events = sources.transaction().declare(&plan, 0);
        let context = &mut sources.context;
        let opening = FileDescription {
            metadata: description::metadata(&settings.roots, &mut context.catalog, &plan)?,
            events: description::opening(&events),
            compression: None,
        };
        let stop = Arc::clone(&stopping);
        let printed = matches!(settings.destination, Destination::Printer(_));
        let mut intervals = None;
        let profile_jobs = (settings.control.pprof).map(|_| ProfileJobs::new(&settings.build_ids));
        let tapped = (profile_jobs.as_ref()).map(|jobs| (opening.clone(), jobs.taps.clone()));
        let mut output = match settings.destination {
            Destination::Output(options) => output::open(&options, opening, stop)?,
            Destination::Printer(pipe) => output::open_growable(pipe, opening, stop)?,
            Destination::Nowhere => Box::new(Discard),
            Destination::Aggregates(given) => {
                intervals = given;
                Box::new(Discard)
            }
        };
        if let Some((opening, taps)) = tapped {
            output = Box::new(TappedOutput::new(output, opening, taps));
        }
        plan.growth = if output.can_add_events() {
            NewEventPolicy::Free
        } else {
            NewEventPolicy::Closed
        };
        context.aggregates.has_intervals = intervals.is_some();
        context.aggregates.retires_rows = settings.hangup == SighupAction::Reload;
        let monitor = output.monitor();

        let binaries = BuildIdTracker::new(settings.build_ids, settings.roots.clone());
        let names = TaskTracker::new(
            &settings.roots,
            context.mapping_scope(),
            context.samples_data(),
        );
        let counts = Arc::clone(context.bpf.counts());
        let cpus = counts.cpus() as usize;
        let mut writer =
            RecordWriter::new(output, &events, names, settings.bpf_names, binaries, counts);
        writer.mapping_watcher = context.mapping_watcher_if_needed();
        writer.cgroups = context.cgroup_tracker_if_needed();
        writer.unwind_tables = context.unwind_tables.clone();
        writer.begin(context.targets.processes());
        // A whole host has too many files to wait for.
        if !context.targets.scope.is_everything() {
            writer.wait_for_code();
        }
        let interval = match settings.unbuffered {
            true => PROMPT_DRAIN_INTERVAL,
            false => DRAIN_INTERVAL,
        };
        let drain = Drain::start(writer, cpus, interval)?;
        sources.transaction().commit(&plan, &compiled, &drain)?;
        Ok(Self {
            output_jobs: OutputJobs::new(drain.writer()),
            profile_jobs,
            is_stream: printed || plan.growth == NewEventPolicy::Closed,
            plan,
            sources,
            drain,
            monitor,
            stopping,
            next_tick: Instant::now() + TICK,
            intervals: intervals.map(Intervals::starting_now),
            status_line: settings.status_line.then(StatusLine::new).flatten(),
            triggers_seen: 0,
            wait_teardown: settings.wait_teardown,
        })
    }

    /// Does what is due by the clock.
    fn tick(&mut self) {
        warn_on_error(self.sources.tick(&self.drain));
        let context = &mut self.sources.context;
        warn_on_error((context.aggregates).tick(&self.plan, &mut context.bpf, &self.drain));
        let triggers = self.sources.context.bpf.counts().triggers();
        if std::mem::replace(&mut self.triggers_seen, triggers) != triggers {
            let job = self.snapshot_job(SnapshotCause::Trigger);
            self.output_jobs.queue(job, None);
        }
    }

    pub fn snapshot_job(&self, cause: SnapshotCause) -> OutputJob {
        OutputJob::Snapshot(
            cause,
            self.sources.context.open_spans.unfinished(&self.plan),
        )
    }

    /// Brings the results of the aggregating rules up to date, which interrupts every CPU.
    pub fn collect_aggregates(&mut self) -> Result<&mut AggregateCollector> {
        let context = &mut self.sources.context;
        (context.aggregates).collect(&self.plan, &mut context.bpf, &self.drain)?;
        Ok(&mut context.aggregates)
    }

    fn ledger(&self) -> Ledger {
        self.sources.ledger(&self.plan, &self.drain)
    }

    fn status_with(&self, ledger: Ledger) -> RecordingStatus {
        let channels: Vec<&str> = self.plan.channels().collect();
        let (context, rings) = (&self.sources.context, self.drain.rings());
        let rings = rings.iter().filter_map(|each| {
            let RingKind::Channel(channel) = each.kind else {
                return None;
            };
            Some(RingUsage {
                channel: channels.get(channel)?.to_string(),
                cpu: each.cpu,
                size: each.ring.size() as u64,
                used: each.ring.used(),
            })
        });
        RecordingStatus {
            ledger,
            rings: rings.collect(),
            stacks: context.unwind_tables.counts(context.bpf.counts()),
            bytes: self.monitor.bytes(),
            output_error: self.monitor.fault(),
            aggregates: self.sources.context.aggregates.totals(),
        }
    }

    /// Completes the output, and only then detaches, which is slow.
    pub fn finish(mut self) -> RunOutcome {
        self.status_line = None;
        let last_plan = self.plan.clone();
        let switch_off = |rules: &mut Rules, _: &mut _| Ok(rules.switch_all(false));
        warn_on_error((self.sources.transaction()).change(&mut self.plan, &self.drain, switch_off));
        // No span can be recorded from now on, so none is both finished and unfinished.
        let unfinished = self.sources.context.open_spans.unfinished(&last_plan);
        self.stopping.store(true, SeqCst);
        // The hit that ended the run may also have asked for a snapshot.
        self.tick();
        self.output_jobs.finish();
        self.drain.stop();
        let output = self.drain.writer().with(|writer| {
            writer.write_unfinished(&unfinished);
            writer.owe_native_losses(&self.sources.perf_ring_losses());
            writer.finish()
        });
        // Only now does the build-id cache have all the files that stacks fall in.
        warn_on_error(self.collect_aggregates());
        let rules = self.sources.context.aggregates.unreported();
        let outcome = RunOutcome {
            output,
            aggregates: match &self.intervals {
                Some(intervals) => intervals.report(rules),
                None => AggregateReport {
                    interval: None,
                    rules,
                },
            },
            status: self.status_with(self.ledger().closed()),
            ending: self.monitor.ended(),
            exit_code: ExitCode::SUCCESS,
        };
        drop((self.output_jobs, self.drain));
        let descriptors = self.sources.into_descriptors();
        if !self.wait_teardown {
            teardown::close_in_background(descriptors);
        }
        outcome
    }
}

/// For a failure that the recording goes on after.
fn warn_on_error<T>(result: Result<T>) {
    if let Err(error) = result {
        log::warn!("{error:#}");
    }
}

impl LiveRun for Recording {
    fn dispatch(&mut self, request: Request) {
        self.apply(request);
    }

    fn status(&mut self) -> Result<RunStatus> {
        if self.sources.context.aggregates.has_names() {
            self.collect_aggregates()?;
        }
        Ok(RunStatus::Recording(self.status_with(self.ledger())))
    }

    fn timeout(&self) -> Duration {
        let until_tick = self.next_tick.saturating_duration_since(Instant::now());
        let until_interval = self.intervals.as_ref().map(Intervals::remaining);
        (until_tick.min(self.sources.poll_timeout())).min(until_interval.unwrap_or(Duration::MAX))
    }

    fn advance(&mut self) -> Result<ControlFlow<()>> {
        self.sources.poll(&mut self.plan, &self.drain);
        if let Some(intervals) = &mut self.intervals
            && intervals.remaining().is_zero()
        {
            let context = &mut self.sources.context;
            (context.aggregates).collect(&self.plan, &mut context.bpf, &self.drain)?;
            if intervals.end(&mut context.aggregates).is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        if Instant::now() >= self.next_tick {
            if self.monitor.ended().is_some() || self.sources.context.targets.have_ended() {
                return Ok(ControlFlow::Break(()));
            }
            self.expire_rules();
            self.tick();
            if let Some(line) = &mut self.status_line {
                let total = || self.sources.ledger(&self.plan, &self.drain).total();
                line.show(total, self.monitor.bytes());
            }
            self.next_tick = Instant::now() + TICK;
        }
        Ok(ControlFlow::Continue(()))
    }
}
