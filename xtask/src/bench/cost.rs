//! What tracing adds to each hit of a tracepoint, as the thread that makes it feels it.

use super::Bench;
use super::bursts::{Fate, Pair, Work, noise};
use super::table::{Series, Target, print};
use super::tracer::{BUFFER, Tracer};

pub const RAW_CALL: &str = "raw_syscalls:sys_enter";
const SWITCH: &str = "sched:sched_switch";
/// No system call has this number.
const NO_CALL: &str = "id == 9999";
const KEPT_CALL: Target = Target::Share(0.33);

/// The row of a kept `event`, whose `fields` bpftrace prints by `formats`.
fn kept_row(bench: &Bench, event: &str, work: &Work, [formats, fields]: [&str; 2], target: Target) {
    let mut tracers = Tracer::both(&format!("{BUFFER} -e {event}"));
    let probe = format!("tracepoint:{event}");
    tracers.push(Tracer::bpftrace(
        &probe,
        "1",
        formats,
        fields,
        work.hits(bench),
    ));
    print(
        &format!("Added per kept `{event}`"),
        "ns",
        &work.added(bench, &tracers),
        target,
    );
}

/// A row for each value of `--attach`, all against the same runs of perf. `auto` is left unsaid.
fn attach_rows(bench: &Bench, measure: &str, event: &str, work: &Work, modes: &[(&str, Target)]) {
    let args = format!("{BUFFER} -e {event}");
    let flag = |mode| (mode != "auto").then(|| format!("--attach {mode}"));
    let ours =
        |&(mode, _): &_| Tracer::Perfsieve(format!("{args} {}", flag(mode).unwrap_or_default()));
    let mut tracers = Vec::from_iter(modes.iter().map(ours));
    tracers.push(Tracer::Perf(args.clone()));
    let series = work.added(bench, &tracers);
    for (ours, &(mode, target)) in series.iter().zip(modes) {
        let measure =
            flag(mode).map_or(measure.into(), |flag| format!("{measure}, under `{flag}`"));
        print(
            &measure,
            "ns",
            &[ours.clone(), series[modes.len()].clone()],
            target,
        );
    }
}

pub fn kept(bench: &Bench) {
    let calls = Work::calls(bench, Fate::Kept);
    let printed = [
        "%d %lx %lx %lx",
        "args->id, args->args[0], args->args[1], args->args[2]",
    ];
    kept_row(bench, RAW_CALL, &calls, printed, KEPT_CALL);
    let printed = ["%d", "args->__syscall_nr"];
    kept_row(
        bench,
        "syscalls:sys_enter_getppid",
        &calls,
        printed,
        KEPT_CALL,
    );
}

pub fn switch(bench: &Bench) {
    let printed = [
        "%s %d %s %d",
        "args->prev_comm, args->prev_state, args->next_comm, args->next_pid",
    ];
    kept_row(
        bench,
        SWITCH,
        &Work::switches(bench, Fate::Kept),
        printed,
        Target::Share(0.5),
    );
    let (measure, work) = (
        "Added per context switch outside the scope",
        Work::switches(bench, Fate::Outside),
    );
    attach_rows(
        bench,
        measure,
        SWITCH,
        &work,
        &[("auto", Target::Share(2.0)), ("task", Target::None)],
    );
}

pub fn strings(bench: &Bench) {
    let opens = Work::new(
        bench,
        "open /absent/and/of/a/usual/length.conf",
        500,
        Fate::Kept,
    );
    let printed = ["%d %s %x", "args->dfd, str(args->filename), args->flags"];
    kept_row(
        bench,
        "syscalls:sys_enter_openat",
        &opens,
        printed,
        KEPT_CALL,
    );
    let renames = Work::new(bench, "rename", 500, Fate::Kept);
    let printed = ["%s %s", "args->oldcomm, args->newcomm"];
    kept_row(
        bench,
        "task:task_rename",
        &renames,
        printed,
        Target::Share(0.5),
    );
}

pub fn rejected(bench: &Bench) {
    let filter = format!("{BUFFER} -e {RAW_CALL} --filter '{NO_CALL}'");
    let tracers = [
        Tracer::Perfsieve(filter.clone()),
        Tracer::Perf(filter),
        Tracer::bpftrace(
            &format!("tracepoint:{RAW_CALL}"),
            &format!("args->{NO_CALL}"),
            "%d",
            "args->id",
            0,
        ),
        Tracer::Perfsieve(format!(
            "{BUFFER} -e 'syscalls:sys_enter_*' --exclude '*:*_getppid'"
        )),
        Tracer::Perfsieve(format!(
            "{BUFFER} -e 'raw_syscalls:*,sched:sched_process_exit' --exclude 'raw_*:*'"
        )),
    ];
    let pairs = Work::calls(bench, Fate::Rejected).pairs(bench, &tracers);
    let series = Series::of_each(&tracers, &pairs, Pair::added);
    print(
        "Added per hit that a field filter rejects",
        "ns",
        &series[..3],
        Target::Share(0.6),
    );
    print(
        "Added per system call excluded from `syscalls:*`, against perf's filter",
        "ns",
        &[series[3].clone(), series[1].clone()],
        Target::Share(0.6),
    );
    print(
        "Added per hit of an event excluded by name",
        "ns",
        &series[4..],
        Target::Nothing(noise(&pairs)),
    );
}

pub fn outside(bench: &Bench) {
    let modes = [
        ("auto", Target::Share(1.7)),
        ("task", Target::Share(1.1)),
        ("classic", Target::None),
    ];
    let (measure, work) = (
        "Added per system call outside the scope",
        Work::calls(bench, Fate::Outside),
    );
    attach_rows(bench, measure, RAW_CALL, &work, &modes);
}

pub fn attach(bench: &Bench) {
    let modes = [("task", Target::None), ("classic", Target::None)];
    for (event, work, modes) in [
        (RAW_CALL, Work::calls(bench, Fate::Kept), &modes[..]),
        (SWITCH, Work::switches(bench, Fate::Kept), &modes[..1]),
    ] {
        attach_rows(
            bench,
            &format!("Added per kept `{event}`"),
            event,
            &work,
            modes,
        );
    }
}
