//! Answers the planner's questions about probes, from the files in a recording's scope.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::host::HostRoots;
use crate::host::process::Procfs;
use crate::kernel::probe::ProbePmu;
use crate::plan::event::{EventDefaults, MatchedEvent};
use crate::plan::probes::{self, ProbeFormats};
use crate::plan::recording::RecordingPlan;
use crate::plan::rule::Rule;
use crate::plan::scope::Scope;
use crate::probes::{InodeId, MatchedProbe, ProbeFiles, ProbedFile, SearchScope};
use crate::spec::rule::RuleRequest;
use crate::spec::{EventKind, EventSpec, Pattern};

/// Lists the processes in scope. From its first call on, their new files are reported.
pub type ScopeProcesses = Box<dyn FnMut() -> Vec<u32> + Send>;

/// No file is read until a rule names a probe.
pub struct ProbeCatalog {
    roots: HostRoots,
    files: ProbeFiles,
    /// What each entry of a rule names, as of the last time that it was resolved.
    pub found: HashMap<EventKind, Vec<MatchedProbe>>,
    pub formats: ProbeFormats,
    /// The command that is the target, until its files are read.
    command: Option<OsString>,
    list_processes: ScopeProcesses,
    /// Whether the files of the processes in scope have been read.
    searched: bool,
    /// Set while rules that were accepted long ago take in a new file.
    pub late: Option<LateProbes>,
    /// Whether nothing will be attached, so that the limit on sites does not apply.
    pub only_lists: bool,
    warnings: Vec<String>,
}

/// What a new file may add to a recording.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LateProbes {
    Events,
    /// The output is a stream, which cannot gain events.
    SitesOnly,
}

impl ProbeCatalog {
    pub fn new(roots: &HostRoots) -> Self {
        Self {
            roots: roots.clone(),
            files: ProbeFiles::new(&roots.procfs),
            found: HashMap::new(),
            formats: ProbeFormats::default(),
            command: None,
            list_processes: Box::new(Vec::new),
            searched: false,
            late: None,
            only_lists: false,
            warnings: Vec::new(),
        }
    }

    /// Patterns will be looked up in the files that `scope` starts with.
    pub fn set_scope(&mut self, scope: &Scope) {
        let is_target = scope.is_command() || scope.is_everything();
        self.command = scope.command.first().filter(|_| is_target).cloned();
        let mut named = [&scope.pids[..], &scope.tids].concat();
        if scope.with_children {
            named.extend(Procfs(self.roots.procfs.clone()).descendants(&scope.pids));
        }
        named.iter().for_each(|&pid| self.files.view_from(pid));
        let all = scope
            .is_everything()
            .then(|| Procfs(self.roots.procfs.clone()));
        self.list_processes =
            Box::new(move || all.as_ref().map_or(named.clone(), Procfs::processes));
    }

    /// Hands the listing of processes to a recording that has begun.
    pub fn follow(&mut self, list_processes: ScopeProcesses) {
        self.list_processes = list_processes;
    }

    /// Has the next rule list the processes again. Tells whether any rule had listed them.
    pub fn forget_search(&mut self) -> bool {
        self.found.clear();
        std::mem::take(&mut self.searched)
    }

    pub fn files(&self) -> &ProbeFiles {
        &self.files
    }

    /// Whether some rule has looked in the targets' files, and so may want later ones.
    pub fn is_searching(&self) -> bool {
        self.searched
    }

    pub fn names_usdt(&self) -> bool {
        self.found
            .keys()
            .any(|kind| matches!(kind, EventKind::Usdt { .. }))
    }

    /// Brings in a file that a target has mapped since. Tells whether it has anything new.
    pub fn add_file(&mut self, file: ProbedFile) -> Result<bool> {
        let is_new = self.files.add_file(file)?;
        if is_new {
            self.search_again();
        }
        Ok(is_new)
    }

    /// Leaves out a file that [`ProbeCatalog::add_file`] brought in, or includes it again.
    pub fn set_search(&mut self, file: InodeId, search: SearchScope) {
        self.files.set_search(file, search);
        self.search_again();
    }

    /// Closes `files`, and forgets their probes.
    pub fn release(&mut self, files: &[InodeId]) {
        self.files.release(files);
        self.formats.forget(files);
        for found in self.found.values_mut() {
            found.retain(|found| found.file.iter().all(|file| !files.contains(&file.id())));
        }
    }

    /// The entries whose named file has been released.
    pub fn without_file(&self) -> Vec<EventKind> {
        let is_unknown = |path| !self.files.knows(path);
        let kinds = self.found.keys();
        let kinds = kinds.filter(|kind| kind.probe_path().is_some_and(is_unknown));
        kinds.cloned().collect()
    }

    /// Looks `kind` up in the file that is at its path now. Gives that file, if there is one.
    pub fn find_again(&mut self, kind: &EventKind) -> Result<Option<Arc<ProbedFile>>> {
        let found = match self.files.find(kind) {
            Ok(found) => found,
            Err(error) if kind.probe_path().is_some_and(|p| self.files.knows(p)) => {
                return Err(error);
            }
            // It is not there yet, or is still being written.
            Err(_) => return Ok(None),
        };
        let file = found.first().and_then(|found| found.file.clone());
        self.found.insert(kind.clone(), found);
        Ok(file)
    }

    fn search_again(&mut self) {
        for (kind, found) in &mut self.found {
            if let EventKind::Usdt {
                path: None,
                pattern,
            } = kind
            {
                *found = self.files.search(pattern);
            }
        }
    }

    /// The events of `spec`, whose pattern is `pattern`. `traceable` gives ftrace's functions.
    pub fn candidates(
        &mut self,
        (spec, pattern): (&EventSpec, &Pattern),
        rule: &RuleRequest,
        defaults: &EventDefaults,
        traceable: impl FnOnce() -> Option<String>,
    ) -> Result<Vec<MatchedEvent>> {
        if !self.found.contains_key(&spec.kind) {
            self.prepare(&spec.kind, traceable)?;
            let found = self.files.find(&spec.kind)?;
            self.found.insert(spec.kind.clone(), found);
        }
        let found = &self.found[&spec.kind];
        ensure!(
            rule.loglevel.is_none() || matches!(spec.kind, EventKind::Usdt { .. }),
            "{}: functions have no log level; it applies to usdt: events",
            spec.text
        );
        if !self.only_lists && self.late.is_none() {
            probes::check_early(found, spec, rule)?;
        }
        let mut candidates = self.formats.candidates(found, (spec, pattern), defaults)?;
        match self.late {
            None => ProbeFormats::check_strings(spec, &candidates)?,
            Some(LateProbes::Events) => {}
            Some(LateProbes::SitesOnly) => candidates.retain(|c| self.formats.is_fixed(&c.event)),
        }
        self.warnings.extend(self.files.left_out(&spec.kind));
        if let EventKind::Usdt { path: None, .. } = spec.kind {
            self.warnings.extend(self.files.missing_notes());
        }
        if rule.loglevel.is_some() {
            self.warnings.extend(self.files.missing_levels());
        }
        if found.is_empty() && !self.only_lists {
            let near = self.files.suggest(pattern.as_str());
            self.warnings.push(format!(
                "'{}' matches no probe yet, and waits for a file that has one{near}",
                spec.text
            ));
        }
        Ok(candidates)
    }

    /// Reads what `kind` will be looked up in.
    fn prepare(
        &mut self,
        kind: &EventKind,
        traceable: impl FnOnce() -> Option<String>,
    ) -> Result<()> {
        if let EventKind::Kprobe { .. } = kind {
            ProbePmu::kprobe(&self.roots.sysfs)?;
            return self.files.add_kernel(traceable);
        }
        let searches = matches!(kind, EventKind::Usdt { path: None, .. });
        if let Some(command) = self.command.take()
            && let Err(error) = self.files.add_command(&command)
            && searches
        {
            self.warnings.push(format!(
                "{error:#}, so its probes cannot be found before it runs"
            ));
        }
        if searches && !self.searched {
            let pids = (self.list_processes)().into_iter();
            let errors = pids.filter_map(|pid| self.files.add_process(pid).err());
            let first = Vec::from_iter(errors).into_iter().next();
            self.warnings
                .extend(first.map(|error| format!("{error:#}")));
            self.searched = true;
        }
        Ok(())
    }

    pub fn forget_unused(&mut self, plan: &RecordingPlan) {
        self.formats.settle(plan);
        let kinds: HashSet<&EventKind> = plan.rules.iter().flat_map(Rule::probe_kinds).collect();
        self.found.retain(|kind, _| kinds.contains(kind));
        let paths: HashSet<_> = kinds.iter().filter_map(|kind| kind.probe_path()).collect();
        self.files.retain_paths(|path| paths.contains(path));
        self.files.forget_other_names();
        self.warnings.clear();
    }

    /// What the rules resolved since the last call should tell their author.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }
}
