//! Takes in the libraries that the targets load, and the programs that they execute.

use anyhow::Result;

use super::{Arrival, since};
use crate::host::probes::{Binary, FileId, Late};
use crate::plan::recording::Growth;
use crate::recorder::recording::Recording;

impl Recording {
    /// Attaches to the files that have come into scope. With none, it costs next to nothing.
    pub fn follow_files(&mut self) {
        let is_searching = self.sources.events.probes.is_searching();
        for Arrival { file, mapped } in self.sources.probes.arrivals(is_searching) {
            let (id, name) = (file.id(), file.to_string());
            match is_searching.then(|| self.take_in(file)) {
                Some(Ok(true)) => self.report(id, &name, mapped.map(|(_, time_ns)| time_ns)),
                Some(Err(error)) => log::warn!("left out the probes of {name}: {error:#}"),
                _ => {}
            }
            if let Some((pid, time_ns)) = mapped {
                self.sources.probes.semaphores.note(pid, id, time_ns);
            }
        }
        self.sources.probes.semaphores.tick();
    }

    /// Tells whether `file` is new, and has something that a rule could name.
    fn take_in(&mut self, file: Binary) -> Result<bool> {
        let (id, lookup) = (file.id(), &mut self.sources.events.probes);
        if !lookup.add_file(file)? {
            return Ok(false);
        }
        lookup.late = Some(match self.plan.growth {
            Growth::Closed => Late::SitesOnly,
            _ => Late::Events,
        });
        let changed = self.change(|rules, events| {
            let refreshed = rules.refresh(events);
            events.probes.late = None;
            refreshed
        });
        let ((), warnings) = changed.inspect_err(|_| {
            self.sources.events.probes.drop_file(id);
            self.sources.settle(&self.plan);
        })?;
        warnings.iter().for_each(|warning| log::warn!("{warning}"));
        Ok(true)
    }

    /// Tells the user what the file `id` has added, and how long after it was mapped.
    fn report(&self, id: FileId, name: &str, mapped_ns: Option<u64>) {
        if let Some(count) = self.sources.probes.sites.get(&id) {
            let gap = mapped_ns.map_or("some time".to_owned(), since);
            let sites = if *count == 1 { "site" } else { "sites" };
            log::warn!(
                "attached {count} probe {sites} in {name} {gap} after it was loaded; hits before \
                 that are missed. To have them, name the file: usdt:PATH:PROVIDER:NAME"
            );
        }
        let lookup = &self.sources.events.probes;
        if let Some(complaint) = lookup.catalog().missing_notes_of(id) {
            log::warn!("{complaint}");
        }
        let found = lookup.found.values().flatten();
        let mut own = found.filter(|found| found.file.as_ref().is_some_and(|file| file.id() == id));
        if self.plan.growth == Growth::Closed
            && let Some(found) = own.find(|found| self.plan.slot_of(&found.probe.event).is_none())
        {
            log::warn!(
                "a stream cannot gain {}, which {name} has brought; record to a file, or name \
                 that file at the start",
                found.probe.event
            );
        }
    }
}
