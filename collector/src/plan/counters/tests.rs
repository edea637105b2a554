//! The kernel's refusals as data, against the sysfs tree of an Intel CPU.

use std::fs;

use itertools::Itertools;
use libc::{EACCES, EINVAL, ENOENT, EOPNOTSUPP};
use proptest::prelude::*;

use super::*;
use crate::perfdata::testing::seeded;
use crate::spec::rule::RuleText;

const INTEL: &str = include_str!("../../../../tests/fixtures/sysfs/intel-client.txt");

pub fn pmus(list: &str) -> Pmus {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in list.lines().skip(1).filter_map(|line| line.split_once(' ')) {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    Pmus::load(root.path()).unwrap()
}

pub fn planned(events: &str, options: CounterOptions) -> CounterPlan {
    static PMUS: std::sync::LazyLock<Pmus> = std::sync::LazyLock::new(|| pmus(INTEL));
    plan(&PMUS, events, options)
}

/// `list` is the text of a sysfs fixture.
pub fn planned_on(list: &str, events: &str, options: CounterOptions) -> CounterPlan {
    plan(&pmus(list), events, options)
}

fn plan(pmus: &Pmus, events: &str, options: CounterOptions) -> CounterPlan {
    let request = RuleText::of(events).parse().unwrap();
    CounterPlan::new(&[request], pmus, &|_| Ok(Vec::new()), options).unwrap()
}

pub fn sampling() -> CounterOptions {
    CounterOptions {
        sampling: Some(EventDefaults::default()),
        ..CounterOptions::default()
    }
}

pub fn refuse(plan: CounterPlan, member: usize, errno: i32) -> Result<CounterPlan> {
    plan.refused(OpenFailure {
        group: 0,
        member,
        errno,
    })
}

/// What `stat` plans once the kernel has refused the second member of `group`.
fn replanned(group: &str, errno: i32) -> CounterPlan {
    refuse(planned(group, CounterOptions::default()), 1, errno).unwrap()
}

fn shown(plan: &CounterPlan) -> String {
    plan.groups.iter().join(",")
}

#[test]
fn a_refused_weak_group_is_planned_again_as_single_events() {
    let plan = replanned("{instructions,cycles}:W", EINVAL);
    assert_eq!(shown(&plan), "instructions,cycles");
    assert!(
        plan.counters()
            .all(|c| c.attr.has(AttrFlag::Disabled) && c.attr.read_format == 3)
    );
    assert!(plan.warnings[0].contains("weak group {instructions,cycles}"));
}

#[test]
fn a_split_keeps_topdown_under_slots_and_no_group_of_one() {
    for (events, split) in [
        (
            "{slots,cycles,topdown-retiring,branches}:W",
            "{slots,topdown-retiring},cycles,branches",
        ),
        ("named{slots,cycles}:W", "slots,cycles"),
    ] {
        assert_eq!(shown(&replanned(events, EINVAL)), split);
    }
}

#[test]
fn topdown_events_and_their_slots_never_sample() {
    for events in [
        "topdown-retiring",
        "{slots,cycles,topdown-retiring}",
        "{slots,topdown-retiring}:S",
        "{slots,cycles,topdown-retiring/period=9/}:S",
    ] {
        assert!(
            planned(events, sampling()).check_topdown().is_err(),
            "{events}"
        );
    }
    let plan = planned("{slots,topdown-retiring,cycles}:S", sampling());
    plan.check_topdown().unwrap();
    assert!(plan.counters().map(Counter::freq).eq([0, 0, 4000]));
}

#[test]
fn precision_is_lowered_for_p_alone() {
    let plan = refuse(planned("cycles:P", sampling()), 0, EOPNOTSUPP).unwrap();
    assert_eq!(plan.groups[0].leader().attr.precise_ip(), 2);
    let error = refuse(planned("cycles:ppp", sampling()), 0, EOPNOTSUPP).unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with("cannot open cycles:ppp: its PMU is not that precise")
    );
}

#[test]
fn stat_goes_on_without_a_member_that_the_pmu_lacks() {
    let plan = replanned("{cycles,bus-cycles,branches}", ENOENT);
    assert_eq!(shown(&plan), "{cycles,branches},bus-cycles");
    assert!(plan.groups[0].opens() && !plan.groups[1].opens());
}

#[test]
fn a_user_without_privilege_counts_user_space() {
    let limits = PerfSysctls {
        paranoid: Some(2),
        max_sample_rate: None,
    };
    let options = CounterOptions {
        per_task: true,
        limits,
        ..CounterOptions::default()
    };
    let plan = refuse(planned("cycles", options), 0, EACCES).unwrap();
    assert_eq!(shown(&plan), "cycles:u");
    assert!(
        refuse(plan, 0, EACCES)
            .unwrap_err()
            .to_string()
            .contains("CAP_PERFMON")
    );
}

#[test]
fn a_wildcard_names_each_instance_and_adds_them_up() {
    for events in [
        "uncore_imc_*/data_read/",
        "imc_free_running/data_read/",
        "data_read",
    ] {
        let plan = planned(events, CounterOptions::default());
        let [first, second] = plan.counters().collect::<Vec<_>>()[..] else {
            panic!("{plan}")
        };
        assert_eq!(
            (first.attr.kind, second.attr.kind, first.attr.config),
            (21, 22, 0x20ff)
        );
        assert_eq!(
            (&first.total, first.unit.name.as_str()),
            (&second.total, "MiB")
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 256, ..seeded() })]

    /// Whatever the kernel says, replanning ends, in words; and it neither loses an event, nor a
    /// period, nor the leader of a topdown event.
    #[test]
    fn replanning_keeps_what_was_asked_for(
        members in prop::collection::vec(prop::sample::select(
            &["cycles:P", "branches/period=7/", "cs", "slots", "topdown-retiring", "msr/tsc/", "power/energy-pkg/"][..]), 1..6),
        modifiers in prop::sample::select(&["", ":W", ":S", ":SW"][..]),
        refusals in prop::collection::vec((0..9usize, prop::sample::select(&[EINVAL, EINVAL, ENOENT, 7, 99][..])), 0..6),
    ) {
        let mut plan = planned(&format!("{{{}}}{modifiers}", members.join(",")), sampling());
        let size = plan.counters().count();
        for (pick, errno) in refusals {
            let group = pick % plan.groups.len();
            let member = pick % plan.groups[group].members.len();
            match plan.clone().refused(OpenFailure { group, member, errno }) {
                Ok(next) => plan = next,
                Err(error) => prop_assert!(!error.to_string().contains("os error")),
            }
        }
        prop_assert_eq!(plan.counters().count(), size);
        for group in &plan.groups {
            for member in &group.members {
                prop_assert!(member.terms.period.is_none_or(|period| member.period() == period));
                prop_assert!(!member.needs_slots() || matches!(member.role, CounterRole::Slots) || matches!(group.leader().role, CounterRole::Slots));
            }
        }
    }
}
