use itertools::{Itertools, repeat_n};

use super::{EventListItem, Pattern, filter, parse_events, split_list};

/// Every sequence of up to `most` of the `words`.
fn sequences(words: &[&str], most: usize) -> Vec<String> {
    let of_length = |length| repeat_n(words.iter().copied(), length).multi_cartesian_product();
    (0..=most)
        .flat_map(of_length)
        .map(|it| it.concat())
        .collect()
}

#[test]
fn patterns_match_as_a_backtracking_matcher_does() {
    fn matches(pattern: &[u8], name: &[u8]) -> bool {
        match (pattern, name) {
            ([b'*', rest @ ..], _) => (0..=name.len()).any(|skip| matches(rest, &name[skip..])),
            ([p, rest @ ..], [n, name @ ..]) => (p == n || *p == b'?') && matches(rest, name),
            _ => pattern.is_empty() && name.is_empty(),
        }
    }
    let names = sequences(&["a", "b"], 5);
    for text in sequences(&["a", "b", "*", "?"], 4) {
        let classes = text.replace('b', "\\b").replace('a', "[!b-z]");
        for pattern in [&text, &classes].map(|text| Pattern::parse(text).unwrap()) {
            for name in &names {
                let expected = matches(text.as_bytes(), name.as_bytes());
                assert_eq!(pattern.matches(name), expected, "{pattern} on {name}");
            }
        }
    }
}

#[test]
fn a_printed_filter_parses_to_the_same_tree() {
    let texts = sequences(&["a<-1", "b~'\"*'", "&&", "||", "!", "(", ")"], 6);
    let filters = Vec::from_iter(texts.iter().filter_map(|text| filter::parse(text).ok()));
    assert!(filters.len() > 100);
    for expr in filters {
        assert_eq!(filter::parse(&expr.to_string()), Ok(expr));
    }
}

#[test]
fn filters_have_the_precedence_and_the_numbers_of_c() {
    for (text, printed) in [
        ("(a==010&&b&0x10)||c!=x", "a == 8 && b & 16 || c != \"x\""),
        ("a<1&&(b>2||!c>=3)", "a < 1 && (b > 2 || !(c >= 3))"),
        ("a==1&&(b==2&&c==3)", "a == 1 && (b == 2 && c == 3)"),
    ] {
        assert_eq!(filter::parse(text).unwrap().to_string(), printed);
    }
}

#[test]
fn a_list_splits_only_at_its_own_commas() {
    let items = parse_events("cpu/event=1,umask=2/k, g{cycles,r1a8}:S,!sched:*").unwrap();
    use EventListItem::{Event, Exclude, Group};
    let [Event(event), Group(group), Exclude(pattern)] = &items[..] else {
        panic!("{items:?}");
    };
    assert!(event.terms.pmu.len() == 2 && event.modifiers.kernel);
    assert!(group.members.len() == 2 && group.modifiers.sample_read);
    assert_eq!(pattern.as_str(), "sched:*");
    assert_eq!(split_list(r"a\,b,'c,d',"), [r"a\,b", "'c,d'", ""]);
}

#[test]
fn an_error_names_the_fault_and_points_at_it() {
    let in_events = |text| parse_events(text).unwrap_err();
    let in_filter = |text| filter::parse(text).unwrap_err();
    for (error, fault, column) in [
        (in_events("cycles:uu"), "given twice", 8),
        (in_events("cycles:pppp"), "greatest precision", 10),
        (in_events("{cycles,{r1}}"), "cannot be nested", 8),
        (in_events("cycles}"), "closes no group", 6),
        (in_filter("a && b"), "expected one of", 2),
        (in_filter("a == 1)"), "closes nothing", 6),
        (in_filter("a < -9223372036854775809"), "64 bits", 4),
    ] {
        let (shown, caret) = (error.to_string(), format!("\n  {:column$}^", ""));
        assert!(shown.contains(fault) && shown.ends_with(&caret), "{shown}");
    }
}
