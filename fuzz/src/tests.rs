//! A quick version of the fuzzing, which is the same on every run.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::TARGETS;
use crate::recording::{Views, made};

/// Replaces up to `removed` bytes at `at` with `added`, or with as many bytes from `donor`.
type Edit = (Index, usize, Vec<u8>, Option<Index>);

fn edit() -> impl Strategy<Value = Edit> {
    let byte = prop_oneof![Just(0), Just(0xff), 0x20..0x7fu8, any::<u8>()];
    let added = prop::collection::vec(byte, 0..9);
    (any::<Index>(), 0..9usize, added, any::<Option<Index>>())
}

/// Runs the target `name` on its corpus, and on `cases` mutations. Only text may change its length,
/// since in a binary file that spoils all that follows.
fn shake(name: &str, cases: u32, is_text: bool) {
    let target = TARGETS.iter().find(|target| target.name == name).unwrap();
    let corpus = target.corpus();
    corpus.iter().for_each(|input| (target.run)(input));
    let donors = corpus.concat();
    let mut runner = TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    });
    let mutation = (any::<Index>(), prop::collection::vec(edit(), 1..5));
    let outcome = runner.run(&mutation, |(seed, edits)| {
        let mut input = seed.get(&corpus).clone();
        for (at, removed, mut added, donor) in edits {
            if let Some(donor) = donor {
                let from = donor.index(donors.len() - added.len());
                added = donors[from..][..added.len()].to_vec();
            }
            let at = at.index(input.len() + 1);
            let end = at + if is_text { removed } else { added.len() };
            input.splice(at..end.min(input.len()), added);
        }
        (target.run)(&input);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn mutated_recordings_give_records_or_a_warning() {
    shake("records", 1000, false);
}

#[test]
fn mutated_recordings_give_harmless_output_in_every_view() {
    shake("recording", 200, false);
}

#[test]
fn mutated_formats_give_one_line_and_valid_json() {
    shake("format", 2000, true);
}

#[test]
fn mutated_event_lists_give_a_plan_or_an_error() {
    shake("events", 2000, true);
}

#[test]
fn mutated_filters_read_back_as_they_display() {
    shake("filter", 2000, true);
}

#[test]
fn mutated_operands_stay_within_the_registers() {
    shake("operand", 2000, true);
}

#[test]
fn mutated_control_lines_give_an_order_or_a_harmless_error() {
    shake("control", 1000, true);
}

#[test]
fn mutated_libraries_give_an_unwind_table_or_an_error() {
    shake("unwind", 2000, false);
}

/// This also shows that the seeds get as far as each view's output.
#[test]
fn hostile_names_are_shown_as_escapes_by_every_view() {
    for recording in made::recordings() {
        let views = Views::of(&recording);
        let [folded, page] = views.export();
        for text in [views.evlist(), views.script(), views.report(), folded] {
            assert!(text.contains(r"\n\x1b[2J"), "{text}");
        }
        assert!(page.contains("x1b[2J") && !page.contains("<b>"));
    }
}
