//! Takes in the libraries that the targets load and the programs that they execute, and releases
//! those that they have done with.

use anyhow::Result;

use super::unmapped::descriptors_lacking;
use super::{MappedProbeFile, Probes, since};
use crate::attach::context::AttachContext;
use crate::attach::source::{RefreshRules, SourceKind};
use crate::perfdata::ClockData;
use crate::plan::probes::MAX_SITES;
use crate::plan::recording::{NewEventPolicy, RecordingPlan};
use crate::probes::{InodeId, ProbedFile, SearchScope};
use crate::resolve::probes::{LateProbes, ProbeCatalog};
use crate::spec::EventKind;

/// Keeps the probes in step with the files that the targets map.
pub struct FileFollower<'a, 'r> {
    pub probes: &'a mut Probes,
    pub plan: &'a mut RecordingPlan,
    pub context: &'a mut AttachContext,
    pub refresh: &'a mut RefreshRules<'r>,
}

impl FileFollower<'_, '_> {
    fn catalog(&mut self) -> &mut ProbeCatalog {
        &mut self.context.catalog.probes
    }

    /// Attaches to the files that have come into scope, and detaches from those that have left
    /// it. With none, it costs next to nothing.
    pub fn follow_files(&mut self) {
        let is_searching = self.catalog().is_searching();
        for MappedProbeFile { file, pid, time_ns } in self.probes.newly_mapped(is_searching) {
            let (id, name) = (file.id(), file.to_string());
            let before = self.sites_in(id);
            match is_searching.then(|| self.add_file(file)) {
                Some(Ok(true)) => self.report(id, &name, before, time_ns),
                Some(Err(error)) => log::warn!("left out the probes of {name}: {error:#}"),
                _ => {}
            }
            let time_ns = time_ns.unwrap_or_else(|| ClockData::now().time);
            self.probes.semaphores.note(pid, id, time_ns);
        }
        self.probes.semaphores.tick();
        if self.probes.unmapped.is_due() {
            let (probes, known) = (&mut *self.probes, self.context.catalog.probes.files());
            let files = probes
                .unmapped
                .expired(known, &probes.members, &probes.sites);
            let waiting = self.catalog().without_file();
            if self.release(files) {
                self.retry_left_out();
            }
            self.follow_paths(&waiting);
        }
    }

    /// Tells whether `file` is new, and has something that a rule could name.
    fn add_file(&mut self, file: ProbedFile) -> Result<bool> {
        let id = file.id();
        if !self.catalog().add_file(file)? {
            return Ok(false);
        }
        self.probes.unmapped.note_new_file();
        let found = self.catalog().found.values().flatten();
        let own = found.filter(|found| found.file.as_ref().is_some_and(|file| file.id() == id));
        let wanted: usize = own.map(|found| found.probe.sites.len()).sum();
        let mut included = self.include(id);
        // Files that nobody maps give up their sites and descriptors, the oldest first.
        let mut count = 1;
        while included.is_err() && self.lacks_room(wanted) {
            let (probes, known) = (&mut *self.probes, self.context.catalog.probes.files());
            let mut files = probes.unmapped.all(known, &probes.members);
            files.truncate(count);
            if !self.release(files) {
                break;
            }
            (included, count) = (self.include(id), 2 * count);
        }
        included.map(|()| true)
    }

    fn lacks_room(&self, sites: usize) -> bool {
        self.probes.sites.values().sum::<usize>() + sites > MAX_SITES
            || descriptors_lacking(2 * sites) > 0
    }

    /// Attaches to a file that a target maps, or else leaves it out.
    fn include(&mut self, id: InodeId) -> Result<()> {
        self.catalog().set_search(id, SearchScope::Included);
        self.refresh_rules().inspect_err(|_| {
            self.catalog().set_search(id, SearchScope::LeftOut);
            self.detach_left_out();
        })
    }

    /// Tells whether there were any `files`.
    fn release(&mut self, files: Vec<InodeId>) -> bool {
        if files.is_empty() {
            return false;
        }
        self.catalog().release(&files);
        self.probes.released = files;
        if let Err(error) = self.refresh_rules() {
            log::warn!("{error:#}");
        }
        true
    }

    /// Gives the files that did not fit another chance. Their failures were reported already.
    fn retry_left_out(&mut self) {
        let files = self.catalog().files().open_files();
        let left_out = files.filter(|file| file.search == SearchScope::LeftOut);
        for file in Vec::from_iter(left_out.map(|file| file.binary.clone())) {
            let before = self.sites_in(file.id());
            if self.include(file.id()).is_ok() {
                self.report(file.id(), &file.to_string(), before, None);
            }
        }
    }

    /// Moves the rules whose named file was released to the file that has taken its place.
    /// Those that were `waiting` for one already have been reported.
    fn follow_paths(&mut self, waiting: &[EventKind]) {
        for kind in self.catalog().without_file() {
            let found = self.catalog().find_again(&kind);
            let attached = found.and_then(|file| match file {
                Some(file) => self.refresh_rules().map(|()| Some(file)),
                None => Ok(None),
            });
            match attached {
                Ok(Some(file)) => log::warn!(
                    "{file} was replaced, and the new file is probed now; its hits before this \
                     are missed"
                ),
                Ok(None) => {
                    if let Some(path) = kind.probe_path().filter(|_| !waiting.contains(&kind)) {
                        log::warn!(
                            "{} was deleted or written over; its rule waits for the next file at \
                             that path",
                            path.display()
                        );
                    }
                }
                Err(error) => {
                    log::warn!("left out the probes of a file that was replaced: {error:#}");
                    self.catalog().found.insert(kind, Vec::new());
                    self.detach_left_out();
                }
            }
        }
    }

    /// Resolves the rules again, against the files that there are now.
    fn refresh_rules(&mut self) -> Result<()> {
        self.catalog().late = Some(match self.plan.growth {
            NewEventPolicy::Closed => LateProbes::SitesOnly,
            _ => LateProbes::Events,
        });
        let refreshed = (self.refresh)(self.probes, self.plan, self.context);
        self.catalog().late = None;
        refreshed
    }

    /// Detaches from the files that the catalog has just given up.
    fn detach_left_out(&mut self) {
        self.context.catalog.forget_unused(self.plan);
        self.probes.abort(self.plan, self.context);
    }

    fn sites_in(&self, id: InodeId) -> usize {
        self.probes.sites.get(&id).copied().unwrap_or(0)
    }

    /// Tells the user what the file `id` has added, and how long after it was mapped. The sites that
    /// it had `before` are those of rules that name it, and have missed nothing.
    fn report(&self, id: InodeId, name: &str, before: usize, mapped_ns: Option<u64>) {
        let count = self.sites_in(id).saturating_sub(before);
        if count > 0 {
            let gap = mapped_ns.map_or("some time".to_owned(), since);
            let sites = if count == 1 { "site" } else { "sites" };
            log::warn!(
                "attached {count} probe {sites} in {name} {gap} after it was loaded; hits before \
                 that are missed. To have them, name the file: usdt:PATH:PROVIDER:NAME"
            );
        }
        let catalog = &self.context.catalog.probes;
        if let Some(complaint) = catalog.files().missing_notes_of(id) {
            log::warn!("{complaint}");
        }
        let found = catalog.found.values().flatten();
        let mut own = found.filter(|found| found.file.as_ref().is_some_and(|file| file.id() == id));
        if self.plan.growth == NewEventPolicy::Closed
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
