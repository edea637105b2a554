//! The name of a function as it is written in an event: with wildcards, punctuation and quotes.

use super::Pattern;
use super::cursor::{ParseResult, TextCursor};
use super::event::word;

const QUOTING: &str = r#"put a name with spaces, commas or braces in quotes, as in "f<a, b>""#;

/// A pattern over names. What stands in quotes is taken literally, and may be joined to the rest.
pub(super) fn name_pattern(cursor: &mut TextCursor, expected: &str) -> ParseResult<Pattern> {
    let (start, mut glob) = (cursor.at, String::new());
    loop {
        let before = cursor.at;
        if let Some(literal) = cursor.quoted()? {
            glob += &Pattern::escape(literal);
        } else if cursor.peek() == Some('/') && !opens_terms(*cursor) {
            glob.extend(cursor.next());
        } else {
            glob += word(cursor, ":=!");
        }
        if cursor.at == before {
            break;
        }
    }
    if glob.is_empty() {
        return Err(cursor.error_at(start, format!("expected {expected}")));
    }
    if goes_on(cursor.since(start), cursor.rest()) {
        return Err(cursor.error(format!("expected ',' or the end of the list; {QUOTING}")));
    }
    Pattern::of_name(cursor, start, &glob)
}

/// Tells `/str=arg1/` from the slashes of `net/http.Get`. The cursor is at a slash.
fn opens_terms(mut cursor: TextCursor) -> bool {
    cursor.next();
    cursor.skip_spaces();
    let term = cursor.take_while(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    cursor.skip_spaces();
    let closed = cursor.eat("/");
    match cursor.peek() {
        Some('=') => true,
        None | Some(',' | '}' | ':') => closed || term.is_empty(),
        Some(_) => closed && term.is_empty(),
    }
}

/// Whether `rest` looks like more of a name that began as `written`, and lacks its quotes.
fn goes_on(written: &str, rest: &str) -> bool {
    match rest.trim_start().chars().next() {
        None | Some('}' | '/') => false,
        Some(',') => {
            let is_open = written.matches('<').count() > written.matches('>').count();
            is_open
                && !written.contains(['"', '\'', '\\', '*'])
                && !written.contains("operator")
                && rest.contains('>')
        }
        Some(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::perfdata::testing::seeded;
    use crate::spec::{
        EventKind, EventListItem, EventSpec, parse_events, parse_name, parse_patterns,
    };

    fn first(text: &str) -> EventSpec {
        match parse_events(text).unwrap().remove(0) {
            EventListItem::Event(spec) => spec,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_name_ends_where_its_terms_or_the_next_event_begin() {
        for (function, name, other, period) in [
            ("net/http.Get", "net/http.Get", "net", None),
            ("a.org/b/c.F/period=2/", "a.org/b/c.F", "a.org", Some(2)),
            ("a/b.F,cycles", "a/b.F", "a", None),
            ("f//", "f", "f/", None),
            ("T::operator==", "T::operator==", "T::operator", None),
            (
                r#""T::operator*"/period=3/"#,
                "T::operator*",
                "T::operator*=",
                Some(3),
            ),
            (r"T::operator\*", "T::operator*", "T::operator*=", None),
            (r#""Box<a, b>::"*"#, "Box<a, b>::get", "Box<a>::get", None),
            (r#"'operator""_x'"#, r#"operator""_x"#, "operator_x", None),
        ] {
            let spec = first(&format!("uprobe:./app:{function}"));
            let pattern = spec.kind.probe_pattern().unwrap();
            assert!(
                pattern.matches(name) && !pattern.matches(other),
                "{function}"
            );
            assert_eq!(spec.terms.period, period, "{function}");
        }
    }

    #[test]
    fn mistakes_get_their_own_advice() {
        for (function, advice) in [
            ("Box<a, b>::get", "in quotes"),
            ("operator new", "in quotes"),
            ("f::{{closure}}", "in quotes"),
            ("\"f", "never closed"),
            ("\"\"", "expected a function"),
            ("f/perod=1/", "did you mean period"),
            ("f/perod/", "did you mean period"),
        ] {
            let error = parse_events(&format!("uprobe:./app:{function}")).unwrap_err();
            assert!(error.to_string().contains(advice), "{function}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 256, ..seeded() })]

        #[test]
        fn any_name_in_quotes_matches_itself_alone(name in "[ !#-~é]{1,300}") {
            let event = format!("uprobe:\"./a:[,\":\"{name}\"");
            let selected = first(&format!("{event},cycles")).kind;
            let excluded = parse_patterns(&format!("\"{name}\",{event}")).unwrap();
            prop_assert_eq!(EventKind::of_probes(&excluded[1]), Some(selected.clone()));
            prop_assert_eq!(&parse_name(&event).unwrap(), &excluded[1]);
            for pattern in [selected.probe_pattern().unwrap(), &excluded[0]] {
                prop_assert!(pattern.matches(&name) && pattern.matches_one_name());
                prop_assert!(!pattern.matches(&(name.clone() + "x")));
            }
        }
    }
}
