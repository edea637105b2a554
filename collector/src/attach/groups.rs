//! Opens a plan's groups, and takes each refusal back to the planner.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result, ensure};

use crate::host::pmu::PmuKind;
use crate::kernel::child::raise_descriptor_limit;
use crate::kernel::event::{ANY, PID_IS_CGROUP, PerfEvent};
use crate::plan::counters::{CounterGroup, CounterPlan, OpenFailure};

/// Whom the events watch.
#[derive(Debug)]
pub enum PerfTargets {
    Cpus,
    /// Their directories.
    Cgroups(Vec<OwnedFd>),
    Threads(Vec<u32>),
}

/// One group on one target.
#[derive(Debug)]
pub struct GroupInstance {
    /// `None` follows a thread to any CPU.
    pub cpu: Option<u32>,
    /// `None` watches every task, or a cgroup.
    pub thread: Option<u32>,
    /// Like the group's members.
    pub events: Vec<PerfEvent>,
}

/// The arguments of `perf_event_open` that say where.
#[derive(Clone, Copy)]
struct OpenTarget {
    pid: i32,
    cpu: Option<u32>,
    flags: u64,
}

impl PerfTargets {
    fn sites(&self, group: &CounterGroup, by_cpu: bool) -> Vec<OpenTarget> {
        let (pids, flags, by_cpu): (Vec<i32>, _, _) = match self {
            _ if !group.opens() => return Vec::new(),
            _ if group.leader().place == PmuKind::Uncore => (vec![ANY], 0, true),
            Self::Cpus => (vec![ANY], 0, true),
            Self::Cgroups(all) => (
                all.iter().map(AsRawFd::as_raw_fd).collect(),
                PID_IS_CGROUP,
                true,
            ),
            Self::Threads(tids) => (tids.iter().map(|&tid| tid as i32).collect(), 0, by_cpu),
        };
        let cpus = match by_cpu {
            true => group.cpus().iter().map(Some).collect(),
            false => vec![None],
        };
        let on = |pid| cpus.iter().map(move |&cpu| OpenTarget { pid, cpu, flags });
        pids.into_iter().flat_map(on).collect()
    }
}

/// Returns the plan that the kernel accepted, and the instances of each of its groups.
/// `by_cpu` says which groups are opened on each CPU even when they follow threads.
pub fn open(
    mut plan: CounterPlan,
    watched: &PerfTargets,
    by_cpu: impl Fn(&CounterGroup) -> bool,
) -> Result<(CounterPlan, Vec<Vec<GroupInstance>>)> {
    let sites = |group: &CounterGroup| watched.sites(group, by_cpu(group));
    let needed = plan
        .groups
        .iter()
        .map(|group| sites(group).len() * group.members.len());
    let (needed, limit) = (needed.sum::<usize>() as u64, raise_descriptor_limit());
    ensure!(
        needed < limit,
        "these events need {needed} descriptors, and the limit is {limit}; raise `ulimit -Hn`, or choose fewer events"
    );
    let mut opened = Vec::new();
    while let Some(group) = plan.groups.get(opened.len()) {
        match open_group(group, &sites(group)) {
            Ok(instances) => opened.push(instances),
            Err((member, error)) => {
                let (group, errno) = (opened.len(), error.raw_os_error().unwrap_or(libc::EINVAL));
                plan = plan.refused(OpenFailure {
                    group,
                    member,
                    errno,
                })?;
            }
        }
    }
    Ok((plan, opened))
}

/// Opens a group on each CPU, with no second try.
pub fn open_as_it_is(group: &CounterGroup, watched: &PerfTargets) -> Result<Vec<GroupInstance>> {
    let opened = open_group(group, &watched.sites(group, true));
    opened
        .map_err(|(_, error)| error)
        .with_context(|| format!("cannot open a counter of {group}"))
}

/// The error has the position of the member that was refused. A thread that has ended is passed over.
fn open_group(
    group: &CounterGroup,
    sites: &[OpenTarget],
) -> Result<Vec<GroupInstance>, (usize, io::Error)> {
    let opened = sites.iter().map(|&site| open_at(group, site));
    let has_ended = |error: &io::Error| error.raw_os_error() == Some(libc::ESRCH);
    opened
        .filter(|result| !matches!(result, Err((_, error)) if has_ended(error)))
        .collect()
}

fn open_at(group: &CounterGroup, site: OpenTarget) -> Result<GroupInstance, (usize, io::Error)> {
    let cpu = site.cpu.map_or(ANY, |cpu| cpu as i32);
    let mut events = Vec::new();
    for (position, member) in group.members.iter().enumerate() {
        let event = PerfEvent::open(&member.attr, site.pid, cpu, events.first(), site.flags);
        events.push(event.map_err(|error| (position, error))?);
    }
    Ok(GroupInstance {
        cpu: site.cpu,
        thread: u32::try_from(site.pid).ok().filter(|_| site.flags == 0),
        events,
    })
}

/// Gives the tracepoint at `position` in `group` a filter, which the kernel itself then applies.
pub fn set_filter(
    group: &CounterGroup,
    instances: &[GroupInstance],
    position: usize,
    filter: &str,
) -> Result<()> {
    let set = instances
        .iter()
        .try_for_each(|instance| instance.events[position].set_filter(filter));
    ensure!(
        set.is_ok(),
        "{}: the kernel refused the filter {filter}; each value must suit its field's type and sign",
        group.members[position].name
    );
    Ok(())
}

/// Starts or stops the member at `position`. A leader takes its group with it.
pub fn switch(instances: &[GroupInstance], position: usize, on: bool) -> io::Result<()> {
    let mut events = instances.iter().map(|instance| &instance.events[position]);
    events.try_for_each(|event| event.switch(on))
}

pub fn set_period(instances: &[GroupInstance], position: usize, period: u64) -> io::Result<()> {
    let mut events = instances.iter().map(|instance| &instance.events[position]);
    events.try_for_each(|event| event.set_period(period))
}

pub fn into_descriptors(instances: Vec<GroupInstance>) -> impl Iterator<Item = OwnedFd> {
    instances
        .into_iter()
        .flat_map(|instance| instance.events)
        .map(OwnedFd::from)
}
