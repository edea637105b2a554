//! What to try next when the kernel refuses an event, and what to say when nothing is left.

use std::io;

use anyhow::{Result, bail};
use libc::{
    EACCES, EBADF, EBUSY, EINVAL, EMFILE, ENODEV, ENOENT, ENOSPC, ENXIO, EOPNOTSUPP, EPERM,
};

use super::{Counter, CounterGroup, CounterPlan, CounterRole, branch_memory};
use crate::host::pmu::{CountUnit, PmuKind};
use crate::perfdata::attr::{kind, sample};
use crate::perfdata::{Attr, AttrFlag};
use crate::spec::generic::GenericEvent;

/// The kernel's answer to opening one member of one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenFailure {
    pub group: usize,
    pub member: usize,
    pub errno: i32,
}

impl OpenFailure {
    fn is_absence(self) -> bool {
        matches!(self.errno, ENOENT | ENODEV | ENXIO | EOPNOTSUPP)
    }
}

/// Changes the plan and returns true, if it is the answer to a refusal.
type OpenFallback = fn(&mut CounterPlan, OpenFailure) -> bool;

/// The least drastic comes first. Each uses something up, so replanning ends.
const FALLBACKS: [OpenFallback; 7] = [
    CounterPlan::use_own_type,
    CounterPlan::lower_precision,
    CounterPlan::stop_inheriting,
    CounterPlan::split_weak_group,
    CounterPlan::count_user_space,
    CounterPlan::fall_back_to_clock,
    CounterPlan::mark_unsupported,
];

impl CounterPlan {
    /// The plan to try next. The groups before the refused one are the same in it.
    pub fn refused(mut self, refusal: OpenFailure) -> Result<Self> {
        if !FALLBACKS
            .iter()
            .any(|fallback| fallback(&mut self, refusal))
        {
            let name = &self.groups[refusal.group].members[refusal.member].name;
            bail!("cannot open {name}: {}", self.cause(refusal));
        }
        self.set_attrs();
        Ok(self)
    }

    fn member(&mut self, refusal: OpenFailure) -> &mut Counter {
        &mut self.groups[refusal.group].members[refusal.member]
    }

    /// Before Linux 6.6 Arm's PMUs do not take a generic event that has their type in its config.
    fn use_own_type(&mut self, refusal: OpenFailure) -> bool {
        let counter = self.member(refusal);
        let Some((kind, config)) = counter.own_event.take_if(|_| refusal.errno == ENOENT) else {
            return false;
        };
        (counter.base.kind, counter.base.config) = (kind, config);
        true
    }

    fn lower_precision(&mut self, refusal: OpenFailure) -> bool {
        let counter = self.member(refusal);
        let applies = counter.modifiers.most_precise
            && counter.attr.precise_ip() > counter.modifiers.precise
            && (refusal.errno == EINVAL || refusal.is_absence());
        counter.max_precise -= u8::from(applies && counter.max_precise > 0);
        applies && counter.attr.precise_ip() != counter.max_precise
    }

    /// Before Linux 6.12 an inherited event cannot read counters in its samples.
    fn stop_inheriting(&mut self, refusal: OpenFailure) -> bool {
        let attr = self.member(refusal).attr;
        let reads = attr.has(AttrFlag::Inherit) && attr.sample_type & sample::READ != 0;
        let group = &mut self.groups[refusal.group];
        let is_first = |c: &Counter| c.attr.sample_type & sample::READ == 0;
        if refusal.errno != EINVAL
            || !reads
            || !group.members[..refusal.member].iter().all(is_first)
        {
            return false;
        }
        group
            .members
            .iter_mut()
            .for_each(|member| member.terms.inherit = Some(false));
        self.warnings.push(format!(
            "{group} will miss new threads and children: :S can follow them only from Linux 6.12"
        ));
        true
    }

    fn split_weak_group(&mut self, refusal: OpenFailure) -> bool {
        let group = &self.groups[refusal.group];
        let is_weak = group.members[refusal.member].modifiers.weak;
        let parts = group.clone().split();
        if !is_weak || parts.len() == 1 || !matches!(refusal.errno, EINVAL | EBADF) {
            return false;
        }
        let names: Vec<String> = parts.iter().map(CounterGroup::to_string).collect();
        self.warnings.push(format!(
            "the kernel refused {} in the weak group {group}; opening {} instead",
            group.members[refusal.member].name,
            names.join(",")
        ));
        self.groups.splice(refusal.group..=refusal.group, parts);
        true
    }

    /// At `perf_event_paranoid` 2, a user may count their own tasks outside the kernel.
    fn count_user_space(&mut self, refusal: OpenFailure) -> bool {
        const WARNING: &str = "counting user space only, because of kernel.perf_event_paranoid";
        let options = &self.options;
        let may =
            options.sampling.is_none() && options.per_task && options.limits.paranoid >= Some(2);
        let counter = self.member(refusal);
        let given = counter.modifiers;
        let is_fixed = given.user || given.kernel || given.hypervisor || counter.format().is_some();
        if !may || is_fixed || refusal.errno != EACCES || counter.place == PmuKind::Uncore {
            return false;
        }
        counter.modifiers.user = true;
        let suffix = if counter.name.contains(['/', ':']) {
            "u"
        } else {
            ":u"
        };
        counter.name += suffix;
        counter.total.1 += suffix;
        if !self.warnings.iter().any(|warning| warning == WARNING) {
            self.warnings.push(WARNING.to_owned());
        }
        true
    }

    fn fall_back_to_clock(&mut self, refusal: OpenFailure) -> bool {
        let is_default = self.options.defaults && self.options.sampling.is_some();
        let cause = self.cause(refusal);
        let counter = self.member(refusal);
        if !is_default
            || !refusal.is_absence()
            || !matches!(counter.role, CounterRole::Generic(GenericEvent::CYCLES))
        {
            return false;
        }
        let warning = format!("sampling cpu-clock in place of cycles: {cause}");
        counter.name = "cpu-clock".to_owned();
        counter.role = CounterRole::Generic(GenericEvent::CPU_CLOCK);
        counter.unit = CountUnit::new("msec", 1e-6);
        counter.modifiers.most_precise = false;
        counter.base = Attr {
            flags: counter.base.flags,
            ..Attr::new(kind::SOFTWARE, GenericEvent::CPU_CLOCK.config)
        };
        self.warnings.push(warning);
        true
    }

    /// `stat` goes on without an event that the machine lacks. The rest of its group stays one.
    fn mark_unsupported(&mut self, refusal: OpenFailure) -> bool {
        let is_lacking = refusal.is_absence() || refusal.errno == EINVAL && refusal.member == 0;
        if self.options.sampling.is_some() || !is_lacking {
            return false;
        }
        let cause = self.cause(refusal);
        let group = &mut self.groups[refusal.group];
        let mut counter = group.members.remove(refusal.member);
        counter.unsupported = Some(cause);
        group.name = group.name.take().filter(|_| group.members.len() > 1);
        let rest = (!group.members.is_empty()).then(|| group.clone());
        let mut parts: Vec<CounterGroup> = rest.into_iter().collect();
        parts.insert(refusal.member.min(1), CounterGroup::alone(counter));
        self.groups.splice(refusal.group..=refusal.group, parts);
        true
    }

    fn cause(&self, refusal: OpenFailure) -> String {
        let group = &self.groups[refusal.group];
        let counter = &group.members[refusal.member];
        let attr = &counter.attr;
        if let Some(cause) = branch_memory::refusal_cause(attr, refusal.errno) {
            return cause.to_owned();
        }
        let is_hardware = matches!(attr.kind, kind::HARDWARE | kind::HW_CACHE | kind::RAW);
        let samples = attr.sample_period != 0;
        let cause = match refusal.errno {
            EPERM if counter.format().is_some() && samples => {
                "the kernel does not let this tracepoint be sampled here; exclude it"
            }
            EACCES | EPERM => return self.privilege_cause(),
            EMFILE => {
                "there are too many open descriptors; raise `ulimit -n`, or choose fewer events"
            }
            ENOSPC if attr.kind == kind::BREAKPOINT => {
                "all the CPU's breakpoint registers are in use"
            }
            EBUSY => "another program has the PMU to itself",
            libc::E2BIG => "its group is too large to be read at once; split it",
            libc::ENOSYS => "this kernel, or the sandbox around us, has no perf events",
            libc::ESRCH => "the task has ended",
            libc::EOVERFLOW => "the stack depth is above kernel.perf_event_max_stack",
            ENOENT if is_hardware && counter.pmu.is_none() => {
                "this machine has no hardware PMU, as is usual in a virtual machine; cpu-clock needs none"
            }
            ENOENT if counter.uses_ibs && attr.precise_ip() > 0 => {
                "on AMD precise samples come from IBS, which samples only cycles and ex_ret_ops; drop the p, or use P"
            }
            EOPNOTSUPP if attr.precise_ip() > 0 => {
                "its PMU is not that precise; drop a p, or use P"
            }
            EOPNOTSUPP if samples => "its PMU can count but not sample; use stat",
            _ if refusal.is_absence() => "its PMU does not have this event",
            EINVAL | EBADF => return invalid_cause(group, refusal.member),
            errno => {
                return format!(
                    "the kernel refused it: {}",
                    io::Error::from_raw_os_error(errno).kind()
                );
            }
        };
        cause.to_owned()
    }

    fn privilege_cause(&self) -> String {
        let level = self.options.limits.paranoid;
        let level = level
            .map(|level| format!(" (it is {level})"))
            .unwrap_or_default();
        let enough = if self.options.per_task { 1 } else { 0 };
        format!(
            "permission denied; run as root or with CAP_PERFMON, or set kernel.perf_event_paranoid to {enough}{level}"
        )
    }
}

/// `EINVAL` has many causes. This names the one that the attribute points to.
fn invalid_cause(group: &CounterGroup, member: usize) -> String {
    let counter = &group.members[member];
    let attr = &counter.attr;
    let is_foreign = attr.kind > kind::BREAKPOINT && counter.place != PmuKind::Core;
    let cause = if member > 0 && (attr.has(AttrFlag::Pinned) || attr.has(AttrFlag::Exclusive)) {
        "only a group's leader can have the modifiers D and e"
    } else if attr.kind == kind::BREAKPOINT {
        "this CPU cannot watch that: align the address to a length of 1, 2, 4 or 8, and on x86 use rw for reads"
    } else if (counter.pmu.as_ref()).is_some_and(|pmu| pmu.starts_with("ibs_")) {
        "IBS can only sample, takes none of the modifiers G, H and I, and takes u and k only beside the term swfilt; older kernels need a period that is a multiple of 16, and before Linux 6.2 -a or -C"
    } else if is_foreign && attr.sample_period != 0 {
        "its PMU can count but not sample; use stat, or read it in a :S group"
    } else if is_foreign && !counter.modifiers.is_empty() && member == 0 {
        "its PMU does not take these modifiers"
    } else if counter.uses_ibs && attr.precise_ip() > 0 {
        "on AMD precise samples come from IBS, which takes at most pp and none of the modifiers u, k, h, G, H and I; older kernels need a period that is a multiple of 16, and before Linux 6.2 -a or -C; drop the p, or use P"
    } else if member > 0 {
        return format!(
            "it does not fit in {group}: the PMU has too few counters, or the events need different PMUs; split the group, or add :W to have it split"
        );
    } else if attr.precise_ip() > 0 {
        "its PMU is not that precise for this event; drop a p, or use P"
    } else {
        "its PMU does not accept this event with these terms"
    };
    cause.to_owned()
}
