//! What differs from one vendor's PMU to another's: refusals, and the topdown formulas.

use libc::{EINVAL, ENODATA, ENOENT};

use super::tests::{planned_on, pmus, refuse, sampling};
use super::topdown::TopdownFormula;
use super::*;
use crate::host::HostRoots;
use crate::host::vendor_events::VendorEvents;
use crate::spec::rule::RuleText;

const AMD: &str = include_str!("../../../../tests/fixtures/sysfs/amd-zen.txt");
const SAPPHIRE: &str = include_str!("../../../../tests/fixtures/sysfs/intel-sapphire-rapids.txt");
const BIG_LITTLE: &str = include_str!("../../../../tests/fixtures/sysfs/arm-big-little.txt");

/// These tables cannot be read, so a plan that reads them fails.
#[test]
fn only_a_vendors_name_has_the_tables_read() {
    let roots = HostRoots {
        event_dirs: vec!["/dev/null".into()],
        ..HostRoots::default()
    };
    let mut pmus = pmus(SAPPHIRE);
    pmus.vendor = VendorEvents::of_host(&roots).into();
    let plan = |events: &str| {
        let request = RuleText::of(events).parse().unwrap();
        let options = CounterOptions::default();
        CounterPlan::new(&[request], &pmus, &|_| Ok(Vec::new()), options).map(drop)
    };
    plan("cs,cycles:u,r151,cpu/event=0x51,edge/,cpu/cycles/,slots,duration_time").unwrap();
    let error = format!("{:#}", plan("l1d.replacement").unwrap_err());
    assert!(error.contains("cannot list the events"), "{error}");
}

#[test]
fn guests_are_left_out_again_once_ibs_has_refused() {
    let mut plan = planned_on(AMD, "cycles:Pu", sampling());
    for (precise_ip, excludes_guests) in [(2, false), (1, false), (0, true)] {
        let attr = plan.groups[0].leader().attr;
        assert_eq!(attr.precise_ip(), precise_ip);
        assert_eq!(attr.has(AttrFlag::ExcludeGuest), excludes_guests);
        plan = refuse(plan.clone(), 0, EINVAL).unwrap_or(plan);
    }
    let error = refuse(planned_on(AMD, "cycles:pu", sampling()), 0, EINVAL).unwrap_err();
    assert!(error.to_string().contains("IBS"), "{error}");
}

#[test]
fn a_refusal_by_ibs_names_it() {
    for (event, errno, cause) in [
        ("rc3:p", ENOENT, "IBS, which samples only cycles"),
        ("ibs_op//u", EINVAL, "only beside the term swfilt"),
        ("cycles/period=100003/p", EINVAL, "a multiple of 16"),
    ] {
        let error = refuse(planned_on(AMD, event, sampling()), 0, errno).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_load_without_its_auxiliary_event_is_told_the_group_to_write() {
    let events = "bus/event_source/devices/cpu/events";
    let sysfs = format!(
        "{SAPPHIRE}{events}/mem-loads event=0xcd,umask=0x1,ldlat=3\n{events}/mem-loads-aux event=0x03,umask=0x82"
    );
    let mut options = sampling();
    options.sampling.as_mut().unwrap().details.data = true;
    let alone = planned_on(&sysfs, "cpu/mem-loads/pp", options.clone());
    let error = refuse(alone, 0, ENODATA).unwrap_err().to_string();
    let advised = error.rsplit('\'').nth(1).unwrap();
    let plan = planned_on(&sysfs, advised, options);
    let members = plan.groups[0].members.iter();
    assert_eq!(
        Vec::from_iter(members.map(|counter| (counter.attr.config, counter.attr.precise_ip()))),
        [(0x8203, 3), (0x1cd, 3)]
    );
}

#[test]
fn an_arm_pmu_that_refuses_the_extended_type_gets_its_own() {
    let codes = |plan: &CounterPlan| {
        let members = plan.groups[0].members.iter();
        Vec::from_iter(members.map(|counter| (counter.attr.kind, counter.attr.config)))
    };
    let plan = planned_on(BIG_LITTLE, "{cycles,L1-dcache-load-misses}", sampling());
    assert_eq!(codes(&plan), [(0, 8 << 32), (3, 8 << 32 | 1 << 16)]);
    let plan = refuse(refuse(plan, 0, ENOENT).unwrap(), 1, ENOENT).unwrap();
    assert_eq!(codes(&plan), [(8, 0x11), (8, 0x3)]);
    assert!(refuse(plan, 0, ENOENT).is_err());
    // sysfs does not list the common event for this one.
    assert!(refuse(planned_on(BIG_LITTLE, "bus-cycles", sampling()), 0, ENOENT).is_err());
}

#[test]
fn each_formula_shares_out_all_the_slots() {
    let percents = |formula: TopdownFormula, counts: &[f64]| {
        let shares = formula.shares(counts).into_iter();
        Vec::from_iter(shares.map(|it| (100.0 * it.share).round() as u32))
    };
    let (skylake, zen) = (TopdownFormula::Skylake, TopdownFormula::Zen { width: 6 });
    assert_eq!(
        percents(skylake, &[400., 160., 180., 20., 80.]),
        [40, 10, 20, 30]
    );
    assert_eq!(
        percents(zen, &[100., 240., 300., 120., 150.]),
        [40, 10, 20, 25, 5]
    );
    assert!(percents(zen, &[0.; 5]).is_empty() && percents(zen, &[1.; 4]).is_empty());
}
