//! Sets the breakpoints that a plan wants, with our program on each, and lets go of the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use collector_ebpf::probe::ProbeCookie;
use collector_ebpf::span::SpanRole;
use collector_ebpf::table::EventSlot;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::attach::kernel_errors::KernelErrorExplainer;
use crate::attach::links::LinkTable;
use crate::host::privilege::PrivilegedAction;
use crate::kernel::bpf::{BpfLink, BpfProgram, LoadedBpf, Uprobe};
use crate::kernel::event::ANY;
use crate::kernel::probe::ProbePmu;
use crate::plan::probes::{Breakpoint, BreakpointKey, calls, fields};
use crate::plan::recording::{RecordingPlan, RefusedEvent};
use crate::probes::{CallStep, InodeId, MatchedProbe, ProbeLocation, ProbedFile};

/// The kernel's own code for an unsupported operation, which leaks out of uprobes.
const ENOTSUPP: i32 = 524;
/// The program ignores a hit whose layout does not exist.
const NO_LAYOUT: u16 = u16::MAX;

/// Which sites share a `uprobe_multi` link. No site can leave a link, and replacing one would
/// double or miss hits, so they must be sites that come and go together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UprobeLinkSharing {
    /// Those of one event in one file.
    Event,
    /// All those in one file, for a run whose rules cannot change.
    File,
}

/// The sites of one link, and the process that it is for.
type LinkSites = (Vec<BreakpointKey>, i32);

/// An instruction.
type InstructionId = (Option<InodeId>, ProbeLocation);

fn place(point: &BreakpointKey) -> InstructionId {
    (point.file, point.location.clone())
}

pub struct Breakpoints {
    sysfs: PathBuf,
    /// The processes to set a file's breakpoints in, or [`ANY`] alone.
    processes: Vec<i32>,
    /// Likewise for the kernel's return probes, which must not reach a process outside the scope.
    pub targets: Vec<i32>,
    sharing: UprobeLinkSharing,
    links: LinkTable<LinkSites>,
    /// The sites that the kernel has refused, of events that have others.
    skipped: BTreeSet<(BreakpointKey, i32)>,
    warned: BTreeSet<String>,
}

impl Breakpoints {
    pub fn new(sysfs: &Path, processes: Vec<i32>, sharing: UprobeLinkSharing) -> Self {
        Self {
            sysfs: sysfs.to_owned(),
            targets: processes.clone(),
            processes,
            sharing,
            // An idle breakpoint is not free as an idle tracepoint almost is.
            links: LinkTable::new(Duration::ZERO),
            skipped: BTreeSet::new(),
            warned: BTreeSet::new(),
        }
    }

    /// Gives the events that have no site left, and warnings. Until the plan's table is published,
    /// the program ignores the new events.
    pub fn attach(
        &mut self,
        wanted: &BTreeMap<BreakpointKey, Breakpoint>,
        bpf: &mut LoadedBpf,
        refusals: &KernelErrorExplainer,
    ) -> Result<(Vec<RefusedEvent>, Vec<String>)> {
        let confined = self.confined(wanted);
        let (mut batches, blocked) = self.missing(wanted, &confined, bpf);
        if !batches.is_empty() {
            refusals.check_descriptors(self.links.wanted() + batches.len())?;
        }
        let mut failed = Vec::from_iter(blocked.into_iter().map(|point| {
            let cause = "it needs the kernel's return probe, which the breakpoint that an earlier rule has \
                         there would bring into every process; remove that rule, and add it after this one";
            let name = &wanted[&point].found.probe.name;
            ((point, ANY), name, cause.to_owned())
        }));
        batches.reverse();
        while let Some((mut points, pid)) = batches.pop() {
            let name = &wanted[&points[0]].found.probe.name;
            let is_confined = confined.contains(&place(&points[0]));
            let is_multi = !is_confined && can_share(bpf, pid);
            let open = || link(&points, wanted, (pid, is_multi), &self.sysfs, bpf, refusals);
            let linked = self.links.want((points.clone(), pid), open);
            match linked.with_context(|| format!("cannot attach to {name}"))? {
                Ok(()) => {}
                Err(cause) if is_confined && cause == has_ended(pid) => {}
                // The kernel does not say which site it refuses.
                Err(_) if points.len() > 1 => {
                    let rest = points.split_off(points.len() / 2);
                    batches.extend([(rest, pid), (points, pid)]);
                }
                Err(cause) => failed.push(((points.remove(0), pid), name, cause)),
            }
        }
        let linked = self.links.wanted_keys().flat_map(|(points, _)| points);
        let linked = linked.filter(|point| wanted.contains_key(point));
        let attached = BTreeSet::from_iter(linked.map(|point| point.slot));
        let mut refused = BTreeMap::new();
        let mut warnings = Vec::from_iter(wanted.values().flat_map(Breakpoint::warnings));
        warnings.extend(calls::warnings(wanted.values()));
        for (key, name, cause) in failed {
            if attached.contains(&key.0.slot) {
                warnings.push(format!("left out a site of {name}: {cause}"));
                self.skipped.insert(key);
            } else {
                refused.insert(key.0.slot, cause);
            }
        }
        warnings.retain(|warning| self.warned.insert(warning.clone()));
        Ok((Vec::from_iter(refused), warnings))
    }

    /// The instructions whose breakpoints are for the targets alone. The kernel sets its return probe
    /// in any process that has a breakpoint at that instruction, whichever link brought it there.
    fn confined(&self, wanted: &BTreeMap<BreakpointKey, Breakpoint>) -> BTreeSet<InstructionId> {
        if self.targets == [ANY] {
            return BTreeSet::new();
        }
        let return_probes = wanted
            .keys()
            .filter(|point| point.step == Some(CallStep::ReturnProbe));
        // A site that stays after its neighbour has gone keeps its links.
        let linked = self
            .links
            .wanted_keys()
            .filter(|(_, pid)| *pid != ANY && self.processes == [ANY]);
        return_probes
            .chain(linked.flat_map(|(points, _)| points))
            .map(place)
            .collect()
    }

    /// The links to open for the `wanted` sites that have none, and the return probes that cannot be
    /// kept to the targets.
    fn missing(
        &self,
        wanted: &BTreeMap<BreakpointKey, Breakpoint>,
        confined: &BTreeSet<InstructionId>,
        bpf: &mut LoadedBpf,
    ) -> (Vec<LinkSites>, Vec<BreakpointKey>) {
        let linked = self.links.wanted_keys();
        let linked = linked.flat_map(|(points, pid)| points.iter().map(|point| (point, *pid)));
        let mut done = BTreeSet::from_iter(linked);
        let everywhere = done.iter().filter(|(_, pid)| *pid == ANY);
        let everywhere = BTreeSet::from_iter(everywhere.map(|(point, _)| place(point)));
        done.extend(self.skipped.iter().map(|(point, pid)| (point, *pid)));
        let (mut batches, mut blocked) = (Vec::new(), Vec::new());
        let mut shared = BTreeMap::<_, Vec<BreakpointKey>>::new();
        let is_exit = |point: &BreakpointKey| {
            matches!(point.step, Some(CallStep::Return | CallStep::TailCall))
        };
        for (point, breakpoint) in wanted
            .iter()
            .filter(|(point, _)| !done.contains(&(point, ANY)))
        {
            let is_confined = confined.contains(&place(point));
            let is_return_probe = breakpoint.found.is_return_probe(breakpoint.site);
            if is_confined && is_return_probe && everywhere.contains(&place(point)) {
                blocked.push(point.clone());
                continue;
            }
            let pids = if is_confined {
                &self.targets
            } else {
                &self.processes
            };
            let pids = point.file.map_or(&[ANY][..], |_| pids);
            for &pid in pids.iter().filter(|&&pid| !done.contains(&(point, pid))) {
                // A child keeps the breakpoints of a `uprobe_multi` link, and not a perf event's.
                if point.file.is_some() && !is_confined && can_share(bpf, pid) {
                    let event = (self.sharing == UprobeLinkSharing::Event).then_some(point.slot);
                    let kind = (
                        program(point, breakpoint.found),
                        is_exit(point),
                        is_return_probe,
                    );
                    shared
                        .entry((event, kind, point.file, pid))
                        .or_default()
                        .push(point.clone());
                } else {
                    batches.push((vec![point.clone()], pid));
                }
            }
        }
        batches.extend(shared.into_iter().map(|((.., pid), points)| (points, pid)));
        // A function's first instruction may be its exit. The kernel runs the newest link there first.
        batches.sort_by_key(|(points, _)| !is_exit(&points[0]));
        (batches, blocked)
    }

    /// Takes the breakpoints of the plan in force. No target maps the files in `unmapped`, so
    /// nothing need wait for their breakpoints to go.
    pub fn settle(
        &mut self,
        wanted: &BTreeMap<BreakpointKey, Breakpoint>,
        plan: &RecordingPlan,
        unmapped: &[InodeId],
    ) {
        let is_wanted = |point: &BreakpointKey, pid: &i32| {
            let is_target =
                *pid == ANY || self.processes.contains(pid) || self.targets.contains(pid);
            is_target && wanted.contains_key(point)
        };
        self.skipped.retain(|(point, pid)| is_wanted(point, pid));
        let slots = BTreeSet::from_iter(wanted.keys().map(|point| point.slot));
        // The table cannot silence a site whose event stays on in another file, or whose slot a
        // failed change took and another event will get.
        let is_heard =
            |slot: EventSlot| slots.contains(&slot) || slot.index() >= plan.events().len();
        let is_urgent = |point: &BreakpointKey| {
            !wanted.contains_key(point)
                && is_heard(point.slot)
                && point.file.is_none_or(|file| !unmapped.contains(&file))
        };
        self.links.settle(
            |(points, pid)| points.iter().any(|point| is_wanted(point, pid)),
            |(points, _)| points.iter().any(is_urgent),
        );
        self.links.close_idle();
        self.links.prune();
    }

    /// The open links: first those that hold a semaphore up, then the others.
    pub fn into_links(self) -> (Vec<BpfLink>, Vec<BpfLink>) {
        let (mut guarded, mut plain) = (Vec::new(), Vec::new());
        for ((points, _), link) in self.links.into_open() {
            match (points.iter()).any(|point| point.location.semaphore().is_some()) {
                true => guarded.push(link),
                false => plain.push(link),
            }
        }
        (guarded, plain)
    }
}

/// A `uprobe_multi` link finds a process by its main thread. Where that has exited, `pid` is another
/// thread, which only a perf event can name. `pidfd_open` takes a main thread alone.
fn can_share(bpf: &mut LoadedBpf, pid: i32) -> bool {
    let is_main = |pid| pidfd_open(pid, PidfdFlags::empty()).is_ok();
    (pid == ANY || Pid::from_raw(pid).is_some_and(is_main)) && bpf.has_uprobe_multi()
}

/// The outer error would meet any probe. The inner one is that of one of these `points`, which are
/// several only where the kernel has `uprobe_multi`.
fn link(
    points: &[BreakpointKey],
    wanted: &BTreeMap<BreakpointKey, Breakpoint>,
    (pid, is_multi): (i32, bool),
    sysfs: &Path,
    bpf: &mut LoadedBpf,
    refusals: &KernelErrorExplainer,
) -> Result<Result<BpfLink, String>> {
    let Breakpoint { found, site, .. } = wanted[&points[0]];
    let (file, on_return) = (found.file.as_deref(), found.is_return_probe(site));
    let (pmu, need) = match file {
        Some(_) => (ProbePmu::uprobe(sysfs)?, PrivilegedAction::Uprobes),
        None => (ProbePmu::kprobe(sysfs)?, PrivilegedAction::Kprobes),
    };
    let program = program(&points[0], found);
    let cookies = points
        .iter()
        .map(|point| cookie(point, &wanted[point], bpf));
    let cookies = cookies.collect::<Result<Vec<_>>>()?;
    let attached = match file {
        Some(file) if points.len() > 1 || is_multi => {
            let uprobes = Vec::from_iter(points.iter().zip(cookies).filter_map(uprobe));
            bpf.attach_uprobes(program, file.proc_fd_path(), &uprobes, on_return, pid)?
        }
        _ => match pmu.open(
            file.map(|file| file.proc_fd_path()),
            &site.location,
            on_return,
            pid,
        ) {
            Ok(event) => bpf.attach(program, event, cookies[0].0)?,
            Err(error) => Err(error),
        },
    };
    let error = match attached {
        Ok(link) => return Ok(Ok(link)),
        Err(error) => error,
    };
    match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM | libc::EMFILE | libc::ENFILE | libc::ENOMEM) => {
            Err(refusals.explain(error, need))
        }
        _ => Ok(Err(cause(&error, file, pid))),
    }
}

fn program(point: &BreakpointKey, found: &MatchedProbe) -> BpfProgram {
    match (point.file, point.role) {
        (Some(_), None) if found.on_return => BpfProgram::UserReturn,
        (Some(_), None) => BpfProgram::UserProbe,
        (Some(_), Some(_)) => BpfProgram::SpanUserProbe,
        (None, None) => BpfProgram::KernelProbe,
        (None, Some(_)) => BpfProgram::SpanKernelProbe,
    }
}

fn cookie(
    point: &BreakpointKey,
    breakpoint: &Breakpoint,
    bpf: &mut LoadedBpf,
) -> Result<ProbeCookie> {
    let layout = match breakpoint.site.only_for_semaphore {
        Some(_) => NO_LAYOUT,
        None => bpf.layout_index(&fields::layout(breakpoint.format, breakpoint.site))?,
    };
    let (table, flags) = point
        .role
        .map(|role| (role.table, role.flags))
        .unwrap_or_default();
    let role = SpanRole {
        table,
        flags: flags | breakpoint.flags,
    }
    .cookie_bits();
    Ok(ProbeCookie(ProbeCookie::new(point.slot, layout).0 | role))
}

fn uprobe((point, cookie): (&BreakpointKey, ProbeCookie)) -> Option<Uprobe> {
    let ProbeLocation::File { offset, semaphore } = point.location else {
        return None;
    };
    Some(Uprobe {
        offset,
        semaphore: semaphore.map_or(0, |semaphore| semaphore.offset),
        cookie: cookie.0,
    })
}

fn has_ended(pid: i32) -> String {
    format!("process {pid} has ended")
}

/// Why the kernel refuses a site in `file`, or in itself.
fn cause(error: &io::Error, file: Option<&ProbedFile>, pid: i32) -> String {
    match (error.raw_os_error(), file) {
        (Some(libc::ESRCH), _) => has_ended(pid),
        (Some(ENOTSUPP | libc::EOPNOTSUPP | libc::ENOEXEC | libc::EILSEQ), _) => {
            "the kernel cannot step over its instruction".into()
        }
        (Some(libc::EINVAL), Some(file)) => format!(
            "the kernel refuses a breakpoint there in {file}; another tracer may have one with \
             another semaphore"
        ),
        (Some(libc::EINVAL | libc::ENOENT | libc::EBUSY | libc::EADDRNOTAVAIL), None) => {
            "the kernel does not let this function be probed".into()
        }
        _ => format!("the kernel refuses it: {error}"),
    }
}
