use proptest::collection::vec;
use proptest::prelude::*;

use super::code_name_budget::{GRACE, OWNER_BUDGET, SHEDDING_INTERVAL};
use super::code_names::OVERHEAD;
use super::code_regions::CodeRegions;
use super::testing::{exec, seeded};
use super::{CodeName, CodeNameTable, CodeNames, CodeOwner, Record};

const OWNER: CodeOwner = CodeOwner::Process(7);

fn name_at(names: &CodeNames, pid: i32, address: u64, time: u64) -> Option<Vec<u8>> {
    Some(names.find(pid, address, time)?.function.to_vec())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_address_has_the_name_of_its_time_in_whichever_order_names_come(
        ranges in vec((0..64u64, 1..40u64), 1..12),
        reversed in any::<bool>(),
    ) {
        let all = Vec::from_iter((1..).zip(ranges).map(|(n, (start, len))| {
            CodeName::new(OWNER, start..start + len, n * 10, &[n as u8])
        }));
        let (names, mut order) = (CodeNames::default(), all.clone());
        if reversed {
            order.reverse();
        }
        order.into_iter().for_each(|name| assert!(names.add(name)));
        for (address, time) in (0..104).flat_map(|at| (0..13).map(move |t| (at, t * 10))) {
            let is_replaced = |old: &CodeName| all.iter().any(|new| {
                (old.since + 1..=time).contains(&new.since)
                    && new.addresses.start < old.addresses.end
                    && old.addresses.start < new.addresses.end
            });
            let first = all.iter().find(|it| it.addresses.contains(&address) && !is_replaced(it));
            prop_assert_eq!(name_at(&names, 7, address, time), first.map(|it| it.function.to_vec()));
        }
    }

    #[test]
    fn regions_hold_what_was_added(added in vec((0..64u64, 0..9u64), 0..12)) {
        let mut regions = CodeRegions::default();
        added.iter().for_each(|&(start, len)| regions.add(start..start + len));
        for address in 0..80 {
            let expected = added.iter().any(|&(start, len)| (start..start + len).contains(&address));
            prop_assert_eq!(regions.contains(address), expected);
        }
    }
}

#[test]
fn names_are_their_owners_and_end_with_the_program() {
    let names = CodeNames::default();
    names.add(CodeName::new(OWNER, 0..8, 10, b"own"));
    names.add(CodeName::new(CodeOwner::All, 8..16, 10, b"shared"));
    assert_eq!(name_at(&names, 8, 0, 10), None);
    assert_eq!(name_at(&names, 8, 8, 10).unwrap(), b"shared");
    names.end(OWNER, 20);
    assert_eq!(name_at(&names, 7, 0, 19).unwrap(), b"own");
    assert_eq!(name_at(&names, 7, 0, 20), None);
}

#[test]
fn memory_is_flat_under_churn_and_freed_after_the_process() {
    let (names, second) = (CodeNames::for_recorder(), GRACE / 10);
    for n in 1..1000u64 {
        names.add(CodeName::new(OWNER, 0..8, n * second, &n.to_le_bytes()));
        names.lock().expire(n * second, |_| true);
        assert!(names.lock().names.len() <= 12);
    }
    let table = &mut *names.lock();
    table.held_since = Some(999 * second);
    table.expire(1000 * second, |_| false);
    table.expire(2000 * second, |_| false);
    assert!(table.find(7, 0, 999 * second).is_some());
    table.held_since = None;
    table.expire(2000 * second, |_| false);
    assert!(table.is_empty() && table.ended.is_empty() && table.bytes == 0);
}

#[test]
fn a_name_that_precedes_the_start_of_its_process_is_kept() {
    let mut table = CodeNameTable::default();
    table.add(CodeName::new(OWNER, 0..8, 10, b"early"));
    table.expire(9, |_| false);
    table.expire(9 + GRACE, |_| true);
    assert!(table.find(7, 0, 5 * GRACE).is_some());
}

#[test]
fn descendants_inherit_the_names_of_the_time_of_the_fork_until_they_call_exec() {
    let names = CodeNames::default();
    let inherited = |pid, address, time| {
        names.lock().inherit(pid, address);
        String::from_utf8(name_at(&names, pid, address, time).unwrap_or_default()).unwrap()
    };
    names.add_region(OWNER, 0..64);
    for start in [0, 8, 16, 24] {
        names.add(CodeName::new(OWNER, start..start + 8, 10, b"old"));
    }
    assert!(names.lock().fork(7, 8, 20) && names.lock().fork(8, 9, 40));
    names.add(CodeName::new(OWNER, 0..8, 30, b"new"));
    names.add(CodeName::new(OWNER, 32..40, 30, b"new"));
    names.add(CodeName::new(CodeOwner::Process(8), 8..16, 30, b"own"));
    assert!(names.lock().has_names(9));
    assert_eq!(
        [0, 8, 32].map(|at| inherited(9, at, 50)),
        ["old", "own", ""]
    );
    assert_eq!([25, 50].map(|time| inherited(8, 8, time)), ["old", "own"]);

    (1..9).for_each(|n| names.lock().expire(n * GRACE, |pid| pid == 9));
    assert_eq!(inherited(9, 16, 9 * GRACE), "old");
    names
        .lock()
        .observe(&Record::Comm(exec(9, "sh", 10 * GRACE)));
    assert_eq!([16, 24].map(|at| inherited(9, at, 10 * GRACE)), ["", ""]);
    (11..19).for_each(|n| names.lock().expire(n * GRACE, |_| false));
    assert!(names.lock().is_empty());
}

#[test]
fn a_process_that_compiles_without_end_never_runs_out_of_room_for_names_that_are_shed() {
    let (mut table, long) = (CodeNameTable::default(), [b'x'; CodeName::LONGEST]);
    table.has_budget = true;
    table.add(CodeName::new(OWNER, 0..1, 1, b"kept"));
    for n in 1..20_000 {
        let now = n * GRACE / 500;
        assert!(table.add(CodeName::new(OWNER, n..n + 1, now, &long)));
        if n % 50 == 0 {
            table.expire(now, |_| true);
            table.shed(1..u64::MAX, now);
        }
    }
    assert!(table.find(7, 0, 100 * GRACE).is_some());
}

#[test]
fn names_that_are_refused_before_the_shed_ones_are_freed_are_asked_for_again() {
    let (names, long) = (CodeNames::for_recorder(), [b'x'; CodeName::LONGEST]);
    let table = &mut *names.lock();
    assert!(!(0..10_000).all(|n| table.add(CodeName::new(OWNER, n..n + 1, 1, &long))));
    assert!(table.shed(0..u64::MAX, 2));
    assert!(!table.add(CodeName::new(OWNER, 0..1, 3, &long)));
    (1..3).for_each(|n| table.expire(n * SHEDDING_INTERVAL, |_| true));
    assert!(table.names.is_empty());
    assert!(table.shed(0..u64::MAX, 2 * SHEDDING_INTERVAL));
    assert!(!table.shed(0..u64::MAX, 4 * SHEDDING_INTERVAL));
}

#[test]
fn one_process_cannot_take_the_whole_budget() {
    let (names, long) = (CodeNames::for_recorder(), [b'x'; CodeName::LONGEST]);
    let kept = (0..10_000).filter(|&n| names.add(CodeName::new(OWNER, n..n + 1, 1, &long)));
    assert_eq!(kept.count(), OWNER_BUDGET / (OVERHEAD + long.len()));
    assert!(names.add(CodeName::new(CodeOwner::Process(8), 0..1, 1, &long)));
}
