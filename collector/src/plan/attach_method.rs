//! Chooses between a raw tracepoint and the classic program, for each event.

use collector_ebpf::raw::RawTracepoint;

use super::event::{Event, EventSource, SpanKind, SyscallSide};
use crate::host::raw_tracepoints::RawSupport;
use crate::spec::AttachMode;

/// How a tracepoint's hits reach us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttachMethod {
    Raw(RawTracepoint),
    Classic,
    Task,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AttachChoice {
    pub method: AttachMethod,
    pub reason: String,
    /// What whoever asked for `raw` should be told.
    pub warning: Option<String>,
}

impl AttachMethod {
    pub fn mode(self) -> AttachMode {
        match self {
            Self::Raw(_) => AttachMode::Raw,
            Self::Classic => AttachMode::Classic,
            Self::Task => AttachMode::Task,
        }
    }
}

/// The raw program that can serve `event`. One program has one slot, so a renamed event has none.
pub fn raw_program(event: &Event) -> Option<RawTracepoint> {
    let format = event.format.as_deref()?;
    match event.source {
        EventSource::Syscall(SyscallSide::Enter, _) => Some(RawTracepoint::SyscallEnter),
        EventSource::Syscall(SyscallSide::Exit, _) => Some(RawTracepoint::SyscallExit),
        EventSource::Tracepoint if event.alias.is_none() => (RawTracepoint::EVENTS.into_iter())
            .find(|raw| raw.tracepoint() == (&format.system, &format.name)),
        _ => None,
    }
}

/// The choice for `event`, if it is a tracepoint. `support` is asked only if it matters.
pub fn choose<'a>(
    mode: AttachMode,
    event: &Event,
    support: impl FnOnce() -> &'a RawSupport,
) -> Option<AttachChoice> {
    event.format.as_ref()?;
    Some(match (event.source, raw_program(event)) {
        (EventSource::Probe, _) => return None,
        (EventSource::Span, _) => match event.span.as_deref()? {
            SpanKind::Syscall { .. } => choose_for(mode, RawTracepoint::SpanSysEnter, support),
            SpanKind::Pair { begin, end, .. }
                if [begin, end]
                    .iter()
                    .any(|site| site.source != EventSource::Probe) =>
            {
                choice(AttachMethod::Classic, "it has no raw program")
            }
            SpanKind::Pair { .. } | SpanKind::Function { .. } => return None,
            SpanKind::BlockIo => choice(
                AttachMethod::Raw(RawTracepoint::SpanIssue),
                "it has no classic program",
            ),
            _ => choice(
                AttachMethod::Raw(RawTracepoint::SpanSwitch),
                "it has no classic program",
            ),
        },
        (EventSource::Sampling, _) if mode == AttachMode::Task => {
            choice(AttachMethod::Task, "as asked")
        }
        (EventSource::Sampling, _) => {
            choice(AttachMethod::Task, "groups, :S and DWARF stacks need it")
        }
        (_, Some(raw)) => choose_for(mode, raw, support),
        _ if mode == AttachMode::Classic => choice(AttachMethod::Classic, "as asked"),
        _ if event.alias.is_some() => choice(AttachMethod::Classic, "it has a name of its own"),
        _ => choice(AttachMethod::Classic, "it has no raw program"),
    })
}

/// The choice for the events that `raw` can serve.
pub fn choose_for<'a>(
    mode: AttachMode,
    raw: RawTracepoint,
    support: impl FnOnce() -> &'a RawSupport,
) -> AttachChoice {
    if mode == AttachMode::Classic {
        return choice(AttachMethod::Classic, "as asked");
    }
    let (support, (system, name)) = (support(), raw.tracepoint());
    let forced = mode == AttachMode::Raw;
    if let Some(misfit) = support.misfits.get(&(system, name)) {
        return AttachChoice {
            warning: forced.then(|| format!("{system}:{name} takes the classic program: {misfit}")),
            ..choice(AttachMethod::Classic, misfit)
        };
    }
    // The scheduler's tracepoints fire with preemption off.
    match support.preemption.as_ref().filter(|_| system != "sched") {
        None => choice(AttachMethod::Raw(raw), "it is cheaper, and as exact"),
        Some(why) if forced => AttachChoice {
            warning: Some(format!(
                "{why}, so it can skip system calls under --attach raw; they count as missed, and --attach auto misses none"
            )),
            ..choice(AttachMethod::Raw(raw), "as asked")
        },
        Some(why) => choice(
            AttachMethod::Classic,
            &format!("{why}, so it could skip a raw program"),
        ),
    }
}

fn choice(method: AttachMethod, reason: &str) -> AttachChoice {
    AttachChoice {
        method,
        reason: reason.into(),
        warning: None,
    }
}

#[cfg(test)]
mod tests {
    use AttachMode::{Auto, Classic, Raw};
    use RawTracepoint::{SchedSwitch, SchedWaking, SyscallExit};

    use super::*;

    #[test]
    fn auto_takes_raw_only_where_it_fits_and_is_exact() {
        let plain = RawSupport::default();
        let odd = RawSupport {
            misfits: [(SchedWaking.tracepoint(), "odd".to_owned())].into(),
            preemption: Some("it preempts".into()),
            ..RawSupport::default()
        };
        for (mode, raw, support, chosen, warns) in [
            (Auto, SyscallExit, &plain, Raw, false),
            (Classic, SyscallExit, &plain, Classic, false),
            (Auto, SyscallExit, &odd, Classic, false),
            (Raw, SyscallExit, &odd, Raw, true),
            (Auto, SchedSwitch, &odd, Raw, false),
            (Auto, SchedWaking, &odd, Classic, false),
            (Raw, SchedWaking, &odd, Classic, true),
        ] {
            let choice = choose_for(mode, raw, || support);
            let got = (choice.method.mode(), choice.warning.is_some());
            assert_eq!(got, (chosen, warns), "{mode} {raw:?} {support:?}");
        }
    }
}
