use super::*;
use crate::perfdata::{Reader, Record};
use crate::symbols::SymbolOptions;

fn stream() -> Reader {
    Reader::from_stream(&include_bytes!("../../../tests/fixtures/perf-6.3/pipe.data")[..]).unwrap()
}

/// No file is found below a device, so user code has no names on any machine.
fn options(merge_unnamed: bool) -> ProfileOptions {
    ProfileOptions {
        leaf: true,
        merge_unnamed,
        symbols: SymbolOptions {
            symfs: Some("/dev/null".into()),
            kallsyms: Some("/dev/null".into()),
            cache: None,
            ..SymbolOptions::default()
        },
        ..ProfileOptions::default()
    }
}

#[test]
fn a_profile_is_whole_after_every_record() {
    let mut reader = stream();
    let mut profile = Profile::new(options(false), reader.metadata());
    let mut pushed = 0;
    while let Some(record) = reader.next_record().unwrap() {
        match &record {
            Record::Sample(sample) => profile.sample(sample).map(|()| pushed += 1).unwrap(),
            other => profile.side_band(other).unwrap(),
        }
        let summed = profile.stacks().into_iter().map(|it| it.weight.samples);
        assert_eq!(summed.sum::<u64>(), pushed);
    }
    assert!(pushed > 1);
    let merged = Profile::read(&mut stream(), options(true)).unwrap();
    assert!(profile.frames().iter().all(|it| it.address.is_some()));
    assert!(merged.frames().iter().all(|it| it.address.is_none()));
    assert_eq!(merged.total(0), profile.total(0));
}
