//! A recording from its start to its last record, and the changes of plan in between.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::Result;

use super::binaries::Binaries;
use super::chores::{Chore, Chores};
use super::drain::Drain;
use super::ledger::Ledger;
use super::names::Names;
use super::output::{self, Cause, Ending, Monitor};
use super::sources::Sources;
use super::writer::Writer;
use super::{Destination, Settings, description};
use crate::host::events::Events;
use crate::kernel::teardown;
use crate::perfdata::EventDesc;

use crate::plan::recording::{Growth, Plan};
use crate::plan::rules::Rules;

/// The longest that a record waits in its ring, without and with `--no-buffering`.
const DRAIN_INTERVAL: Duration = Duration::from_millis(100);
const PROMPT_DRAIN_INTERVAL: Duration = Duration::from_millis(10);

pub struct Recording {
    pub plan: Plan,
    pub sources: Sources,
    pub drain: Drain,
    pub chores: Chores,
    pub monitor: Monitor,
    pub is_stream: bool,
    /// The events that the output has.
    pub declared: Vec<EventDesc>,
    /// Tells the output to give up on a reader that does not read.
    stopping: Arc<AtomicBool>,
    triggers_seen: u64,
    wait_teardown: bool,
}

/// What a recording came to.
pub struct Recorded {
    pub ledger: Ledger,
    pub bytes: u64,
    /// The file, if the output is one.
    pub output: Result<Option<PathBuf>>,
    /// Why the output ended first, if it did.
    pub ending: Option<Ending>,
}

impl Recording {
    /// When it returns, hits are being recorded. The output is not touched until all else has worked.
    pub fn start(
        settings: Settings,
        mut plan: Plan,
        mut sources: Sources,
        stopping: Arc<AtomicBool>,
    ) -> Result<Self> {
        let generation = sources.prepare(&mut plan)?;
        sources.settle(&plan);
        plan.take_warnings()
            .iter()
            .for_each(|warning| log::warn!("{warning}"));

        let events = description::events(&plan, 0, &sources.samplers);
        let traces = plan
            .events()
            .any(|(_, placed)| placed.event.format.is_some());
        let metadata = description::metadata(&settings.roots, &mut sources.events, traces)?;
        let (opening, stop) = (description::opening(&events), Arc::clone(&stopping));
        let printed = matches!(settings.destination, Destination::Printer(_));
        let output = match settings.destination {
            Destination::Output(options) => output::open(&options, metadata, opening, stop)?,
            Destination::Printer(pipe) => output::open_growable(pipe, metadata, opening, stop)?,
        };
        plan.growth = if output.can_add_events() {
            Growth::Free
        } else {
            Growth::Closed
        };
        let monitor = output.monitor();

        let binaries = Binaries::new(settings.build_ids, settings.roots.clone());
        let names = Names::new(&settings.roots, sources.audience());
        let counts = Arc::clone(sources.bpf.counts());
        let cpus = counts.cpus() as usize;
        let mut writer = Writer::new(output, &events, names, settings.bpf_names, binaries, counts);
        writer.lookout = sources.bpf.takes_probes().then(|| sources.probes.lookout());
        writer.begin(sources.targets.processes());
        let drain = Drain::start(
            writer,
            cpus,
            if settings.prompt {
                PROMPT_DRAIN_INTERVAL
            } else {
                DRAIN_INTERVAL
            },
        )?;
        let mut recording = Self {
            chores: Chores::new(drain.writer()),
            is_stream: printed || plan.growth == Growth::Closed,
            declared: events.into_iter().map(|(_, event)| event).collect(),
            plan,
            sources,
            drain,
            monitor,
            stopping,
            triggers_seen: 0,
            wait_teardown: settings.wait_teardown,
        };
        recording.drain_new_feeds()?;
        recording.sources.publish(&generation)?;
        Ok(recording)
    }

    /// Has `edit` change the rules, and applies the difference whole or not at all. Returns its
    /// result, and the warnings.
    pub fn change<T>(
        &mut self,
        edit: impl FnOnce(&mut Rules, &mut Events) -> Result<T>,
    ) -> Result<(T, Vec<String>)> {
        let mut plan = self.plan.clone();
        let changed = edit(&mut plan.rules, &mut self.sources.events).and_then(|result| {
            self.apply(&mut plan)?;
            let warnings = plan.take_warnings();
            self.plan = plan;
            Ok((result, warnings))
        });
        if changed.is_err() {
            self.sources.abort();
        }
        self.sources.settle(&self.plan);
        changed
    }

    fn apply(&mut self, plan: &mut Plan) -> Result<()> {
        let generation = self.sources.prepare(plan)?;
        self.drain_new_feeds()?;
        let events = description::events(plan, self.plan.events().len(), &self.sources.samplers);
        self.declared
            .extend(events.iter().map(|(_, event)| event.clone()));
        let mailbox = self.drain.mailbox();
        mailbox.declare(events);
        mailbox.declare(description::reopened(plan, &self.sources.samplers));
        self.sources.publish(&generation)
    }

    fn drain_new_feeds(&mut self) -> Result<()> {
        let of_samplers = self.sources.samplers.take_feeds();
        let feeds = self.sources.new_feeds.drain(..).map(Arc::new);
        feeds
            .chain(of_samplers)
            .try_for_each(|feed| self.drain.add(feed))
    }

    /// Does what is due by the clock. Call it about every 100 ms.
    pub fn tick(&mut self) {
        if let Err(error) = self.sources.tick().and_then(|()| self.drain_new_feeds()) {
            log::warn!("{error:#}");
        }
        let triggers = self.sources.bpf.counts().triggers();
        if std::mem::replace(&mut self.triggers_seen, triggers) != triggers {
            self.chores.queue(Chore::Snapshot(Cause::Trigger), None);
        }
    }

    /// Whether its targets have ended, or its output has.
    pub fn is_over(&mut self) -> bool {
        self.monitor.ended().is_some() || self.sources.targets.have_ended()
    }

    pub fn ledger(&self) -> Ledger {
        let bpf = &self.sources.bpf;
        Ledger::read(
            &self.plan,
            bpf.counts(),
            &self.drain.mailbox().delivered,
            &self.sources.samplers,
            bpf.missed(),
        )
    }

    /// Completes the output, and only then detaches, which is slow.
    pub fn finish(mut self) -> Recorded {
        if let Err(error) = self.change(|rules, _| Ok(rules.switch_all(false))) {
            log::warn!("{error:#}");
        }
        self.stopping.store(true, SeqCst);
        // The hit that ended the run may also have asked for a snapshot.
        self.tick();
        self.chores.finish();
        self.drain.stop();
        let losses = self.sources.samplers.losses();
        self.drain
            .writer()
            .with(|writer| writer.owe_native_losses(&losses));
        let recorded = Recorded {
            output: self.drain.writer().with(Writer::finish),
            ledger: self.ledger().closed(),
            bytes: self.monitor.bytes(),
            ending: self.monitor.ended(),
        };
        drop((self.chores, self.drain));
        let descriptors = self.sources.into_descriptors();
        if !self.wait_teardown {
            teardown::close_in_background(descriptors);
        }
        recorded
    }
}
