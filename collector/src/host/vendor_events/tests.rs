use proptest::prelude::*;

use super::*;
use crate::perfdata::testing::seeded;
use crate::spec::generic::GenericEvent;
use crate::spec::{EventKind, EventListItem, parse_events, parse_pmu_terms};

fn model_of(id: &str) -> Option<String> {
    Some(builtin::table(&CpuId(id.into())).unwrap()?.0)
}

#[test]
fn a_cpu_id_finds_its_table() {
    for (id, model) in [
        ("GenuineIntel-6-55-4", Some("Intel Skylake-SP")),
        ("GenuineIntel-6-55-B", Some("Intel Cascade Lake")),
        ("genuineintel-6-8f", Some("Intel Sapphire Rapids")),
        ("GenuineIntel-6-8-F", None),
        ("AuthenticAMD-23-1-2", None),
        ("AuthenticAMD-25-1-1", Some("AMD Zen 3")),
        ("AuthenticAMD-25-11-1", Some("AMD Zen 4")),
        ("AuthenticAMD-25-90-1", Some("AMD Zen 4")),
        ("AuthenticAMD-25-A0-2", Some("AMD Zen 4")),
        ("AuthenticAMD-26-11-0", Some("AMD Zen 5")),
        ("AuthenticAMD-26-50-0", None),
        ("0x00000000413fd0c1", Some("Arm Neoverse N1")),
        ("0x410fd4f1", Some("Arm Neoverse V2")),
        ("0x00000000410fd030", None),
    ] {
        assert_eq!(model_of(id).as_deref(), model, "{id}");
    }
}

#[test]
fn every_built_in_event_can_be_written_and_they_are_small() {
    assert!(builtin::COMPRESSED.len() < 1 << 20);
    let text = builtin::text().unwrap();
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let [name, terms, _] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        parse_pmu_terms(terms).unwrap();
        let [EventListItem::Event(event)] = &parse_events(name).unwrap()[..] else {
            panic!("{line}");
        };
        assert!(GenericEvent::named(name).is_none(), "{line}");
        assert_eq!(event.kind, EventKind::Named(name.into()));
    }
}

/// perf has none of these names, so no comparison with it covers them.
#[test]
fn skylakes_offcore_events_count_what_they_name() {
    const ANY_RESPONSE: u64 = 1 << 16;
    for id in ["GenuineIntel-6-55-4", "GenuineIntel-6-55-7"] {
        let (_, events) = builtin::table(&CpuId(id.into())).unwrap().unwrap();
        let filter = |name: &str| {
            let mut terms = events[name].terms.as_ref().unwrap().split(',');
            let digits = terms.find_map(|term| term.strip_prefix("offcore_rsp=0x"))?;
            Some(u64::from_str_radix(digits, 16).unwrap())
        };
        assert_eq!(filter("offcore_response_0.l3_miss"), Some(0x3f_bc00_85b7));
        // The CPU ignores the supplier and snoop bits above that one.
        for name in events.keys() {
            let bits = filter(name).unwrap_or(0);
            assert!(bits & ANY_RESPONSE == 0 || bits >> 17 == 0, "{name}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 256, ..seeded() })]

    /// A file is read into terms that parse, or refused by its name.
    #[test]
    fn any_file_gives_events_or_its_name(
        fields in prop::collection::btree_map(
            prop::sample::select(&["EventCode", "UMask", "UMaskExt", "MSRIndex", "MSRValue", "Unit", "ArchStdEvent"][..]),
            prop::sample::select(&[r#""0x1""#, r#""0x1a6, 0x1a7""#, "7", "-1", "null", r#""""#, r#""0xffffffffffffffff""#, "[]"][..]),
            0..5),
        cut in 0..400usize,
    ) {
        let fields: String = fields.iter().map(|(key, value)| format!(",\n\"{key}\": {value}")).collect();
        let text = format!("[{{\"EventName\": \"A.B\"{fields}}}]");
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("made.json"), &text[..cut.min(text.len())]).unwrap();
        match directory::read(dir.path(), &CpuId("any".into()), Some("cpu")) {
            Ok(events) => prop_assert!(events["a.b"].terms.iter().all(|terms| parse_pmu_terms(terms).is_ok())),
            Err(error) => prop_assert!(error.to_string().contains("made.json:"), "{error}"),
        }
    }
}
