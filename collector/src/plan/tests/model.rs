//! Compares the planner and the shared decision code with a plain model, over random histories.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::{Fate, Hit, Host, Kernel, NAMES, NUMBERS};
use crate::plan::recording::NewEventPolicy;
use crate::spec::Pattern;
use crate::spec::rule::{RuleId, RuleText};

#[derive(Clone, Debug, PartialEq)]
enum Filter {
    And(Box<Filter>, Box<Filter>),
    Or(Box<Filter>, Box<Filter>),
    Not(Box<Filter>),
    Number(usize, &'static str, i128),
    Text(&'static str, &'static str, String),
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::And(left, right) => write!(f, "({left} && {right})"),
            Self::Or(left, right) => write!(f, "({left} || {right})"),
            Self::Not(inner) => write!(f, "!({inner})"),
            Self::Number(field, op, value) => write!(f, "{} {op} {value}", NUMBERS[*field].0),
            Self::Text(field, op, value) => write!(f, "{field} {op} \"{value}\""),
        }
    }
}

impl Filter {
    /// `None` if the event lacks a field.
    fn holds(&self, hit: &Hit) -> Option<bool> {
        Some(match self {
            Self::And(left, right) => left.holds(hit)? & right.holds(hit)?,
            Self::Or(left, right) => left.holds(hit)? | right.holds(hit)?,
            Self::Not(inner) => !inner.holds(hit)?,
            Self::Number(field, op, value) => match (*op, hit.numbers[*field]) {
                ("==", own) => own == *value,
                ("!=", own) => own != *value,
                ("<", own) => own < *value,
                ("<=", own) => own <= *value,
                (">", own) => own > *value,
                (">=", own) => own >= *value,
                (_, own) => own & value != 0,
            },
            Self::Text(field, op, value) => {
                let own = match *field {
                    "tag" => &hit.tag,
                    "comm" => &hit.comm,
                    _ => hit.event.starts_with("disk:").then_some(&hit.path)?,
                };
                match *op {
                    "==" => own == value,
                    "!=" => own != value,
                    _ => matches(value, own),
                }
            }
        })
    }
}

/// Its only class is `[a-b]`.
fn matches(pattern: &str, text: &str) -> bool {
    if let Some(rest) = pattern.strip_prefix('*') {
        return (0..=text.len()).any(|skip| matches(rest, &text[skip..]));
    }
    let (Some(wanted), Some(found)) = (pattern.chars().next(), text.chars().next()) else {
        return pattern.is_empty() && text.is_empty();
    };
    match pattern.strip_prefix("[a-b]") {
        Some(rest) => "ab".contains(found) && matches(rest, &text[1..]),
        None => (wanted == '?' || wanted == found) && matches(&pattern[1..], &text[1..]),
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Rule {
    pattern: &'static str,
    exclusion: Option<&'static str>,
    filter: Option<Filter>,
    period: u64,
    in_channel: bool,
}

#[derive(Clone, Debug)]
enum Step {
    Enter(Rule),
    Exclude(&'static str),
    Remove(usize),
    Switch(Option<&'static str>, bool),
    Hits(Vec<Hit>),
}

struct Entry {
    id: RuleId,
    rule: Rule,
    added: Vec<&'static str>,
    /// The hits that have passed its filter, for each event that it has admitted all along.
    passed: BTreeMap<&'static str, u64>,
}

impl Entry {
    /// Whether its filter holds, if it admits the event at all.
    fn passes(&self, hit: &Hit) -> Option<bool> {
        let excluded = self
            .rule
            .exclusion
            .iter()
            .chain(&self.added)
            .any(|pattern| matches(pattern, hit.event));
        let named = matches(self.rule.pattern, hit.event) && !excluded;
        self.rule
            .filter
            .as_ref()
            .map_or(Some(true), |filter| filter.holds(hit))
            .filter(|_| named)
    }
}

#[derive(Default)]
struct ReferenceRules {
    entries: Vec<Entry>,
    switched_off: BTreeSet<&'static str>,
}

impl ReferenceRules {
    fn hit(&mut self, hit: &Hit) -> Fate {
        if self.switched_off.contains(hit.event)
            || self.entries.iter().all(|entry| entry.passes(hit).is_none())
        {
            return Fate::Off;
        }
        let passing = self
            .entries
            .iter_mut()
            .filter(|entry| entry.passes(hit) == Some(true));
        let Some(entry) = passing.min_by_key(|entry| !entry.rule.in_channel) else {
            return Fate::Filtered;
        };
        let passed = entry.passed.entry(hit.event).or_default();
        *passed += 1;
        match passed.is_multiple_of(entry.rule.period) {
            true => Fate::Kept {
                channel: entry.rule.in_channel.into(),
            },
            false => Fate::Filtered,
        }
    }

    fn enter(&mut self, rule: Rule, kernel: &mut Kernel) {
        let text = RuleText {
            exclude: rule
                .exclusion
                .iter()
                .map(|pattern| pattern.to_string())
                .collect(),
            filter: rule.filter.as_ref().map(Filter::to_string),
            channel: rule.in_channel.then(|| "own".into()),
            ..RuleText::of(format!("{}/period={}/", rule.pattern, rule.period))
        };
        let entered = kernel.change(|rules| rules.enter(text.parse().unwrap(), &mut Host));
        let entry = Entry {
            id: RuleId(0),
            rule,
            added: Vec::new(),
            passed: BTreeMap::new(),
        };
        let admits_some = NAMES
            .iter()
            .any(|name| entry.passes(&Hit::of(name)).is_some());
        assert_eq!(entered.is_ok(), admits_some, "{entered:?}");
        match (
            entered,
            self.entries.iter_mut().find(|old| old.rule == entry.rule),
        ) {
            (Ok(_), Some(old)) => old.added.clear(),
            (Ok((id, _)), None) => self.entries.push(Entry { id, ..entry }),
            (Err(_), _) => {}
        }
    }

    fn take(&mut self, step: Step, kernel: &mut Kernel) {
        let parse = |text| Pattern::parse(text).unwrap();
        match step {
            Step::Enter(rule) => self.enter(rule, kernel),
            Step::Exclude(pattern) => {
                let done = kernel.change(|rules| rules.exclude(&[parse(pattern)], |_| true));
                assert_eq!(done.is_ok(), !self.entries.is_empty());
                for entry in &mut self.entries {
                    entry.added.push(pattern);
                    entry.passed.retain(|event, _| !matches(pattern, event));
                }
            }
            Step::Remove(index) if index < self.entries.len() => {
                kernel
                    .change(|rules| rules.remove(self.entries.remove(index).id))
                    .unwrap();
            }
            Step::Remove(_) => {}
            Step::Switch(name, on) => {
                // A name works only the switches of events that a rule names now.
                let known = |event: &str| {
                    self.entries
                        .iter()
                        .any(|entry| matches(entry.rule.pattern, event))
                };
                let chosen = NAMES
                    .into_iter()
                    .filter(|event| name.is_none_or(|name| matches(name, event) && known(event)));
                for event in chosen.collect::<Vec<_>>() {
                    match on {
                        true => self.switched_off.remove(event),
                        false => self.switched_off.insert(event),
                    };
                }
                let _ = kernel.change(|rules| match name {
                    Some(name) => rules.switch(&parse(name), on),
                    None => Ok(rules.switch_all(on)),
                });
            }
            Step::Hits(hits) => {
                for hit in hits {
                    assert_eq!(kernel.hit(&hit), self.hit(&hit), "{hit:?}");
                }
            }
        }
    }
}

/// The values at which a comparison of the field could go wrong.
fn number(field: usize) -> impl Strategy<Value = i128> {
    let (_, _, size, signed) = NUMBERS[field];
    let half = 1i128 << (size * 8 - 1);
    select(match signed {
        true => vec![-half, -half + 1, -2, -1, 0, 1, 2, half - 1],
        false => vec![
            0,
            1,
            2,
            half - 1,
            half,
            half + 1,
            2 * half - 2,
            2 * half - 1,
        ],
    })
}

fn text(longest: usize) -> impl Strategy<Value = String> {
    vec(select(vec!["a", "b", "c"]), 0..=longest).prop_map(|letters| letters.concat())
}

/// Long enough to cross the words of the automaton.
fn long_path() -> impl Strategy<Value = String> {
    (select(vec![62, 63, 64, 127, 128, 250]), text(2))
        .prop_map(|(length, end)| "a".repeat(length) + &end)
}

fn filter() -> impl Strategy<Value = Filter> {
    let fields = || select(vec!["tag", "path", "comm"]);
    let operators = || select(vec!["==", "!=", "<", "<=", ">", ">=", "&"]);
    let glob = vec(select(vec!["a", "b", "c", "*", "*", "?", "[a-b]"]), 1..5)
        .prop_map(|tokens| tokens.concat());
    // Several tests of one field, which the planner turns into a search.
    let run = (0..NUMBERS.len()).prop_flat_map(move |field| {
        let test = (
            select(vec!["==", "==", "==", "!=", "<", ">"]),
            number(field),
        );
        vec((test, proptest::bool::weighted(0.8)), 4..9).prop_map(move |tests| {
            let tests = tests
                .into_iter()
                .map(|((op, value), any)| (Filter::Number(field, op, value), any));
            let join = |(left, _), (right, any)| match any {
                true => (Filter::Or(Box::new(left), Box::new(right)), any),
                false => (Filter::And(Box::new(left), Box::new(right)), any),
            };
            tests.reduce(join).unwrap().0
        })
    });
    let test = prop_oneof![
        3 => run,
        4 => (0..NUMBERS.len()).prop_flat_map(move |field| (operators(), number(field)).prop_map(move |(op, value)| Filter::Number(field, op, value))),
        1 => (fields(), select(vec!["==", "!="]), text(4)).prop_map(|(field, op, value)| Filter::Text(field, op, value)),
        3 => (fields(), glob).prop_map(|(field, glob)| Filter::Text(field, "~", glob)),
        1 => (long_path(), select(vec!["", "*", "*b", "?"])).prop_map(|(start, end)| Filter::Text("path", "~", start + end)),
    ];
    test.prop_recursive(3, 8, 2, |inner| {
        let inner = inner.prop_map(Box::new).boxed();
        prop_oneof![
            (inner.clone(), inner.clone()).prop_map(|(left, right)| Filter::And(left, right)),
            (inner.clone(), inner.clone()).prop_map(|(left, right)| Filter::Or(left, right)),
            inner.prop_map(Filter::Not),
        ]
    })
}

fn hit() -> impl Strategy<Value = Hit> {
    let numbers = [number(0), number(1), number(2), number(3)];
    (
        select(NAMES.to_vec()),
        numbers,
        text(4),
        prop_oneof![3 => text(6), 1 => long_path()],
        text(3),
    )
        .prop_map(|(event, numbers, tag, path, comm)| Hit {
            event,
            numbers,
            tag,
            path,
            comm,
            now_ns: 0,
        })
}

fn step() -> impl Strategy<Value = Step> {
    let pattern = || {
        select(vec![
            "*:*",
            "disk:*",
            "net:*",
            "*:read",
            "disk:write*",
            "disk:write",
            "net:s?nd",
        ])
    };
    let maybe = proptest::option::weighted;
    let rule = (
        pattern(),
        maybe(0.3, pattern()),
        proptest::option::weighted(0.8, filter()),
        select(vec![1, 1, 2, 3]),
        any::<bool>(),
    )
        .prop_map(|(pattern, exclusion, filter, period, in_channel)| Rule {
            pattern,
            exclusion,
            filter,
            period,
            in_channel,
        });
    prop_oneof![
        5 => rule.prop_map(Step::Enter),
        1 => pattern().prop_map(Step::Exclude),
        2 => (0..3usize).prop_map(Step::Remove),
        1 => (maybe(0.6, pattern()), any::<bool>()).prop_map(|(name, on)| Step::Switch(name, on)),
        6 => vec(hit(), 12).prop_map(Step::Hits),
    ]
}

proptest! {
    #![proptest_config(crate::perfdata::testing::seeded())]

    #[test]
    fn every_hit_meets_the_fate_that_the_model_gives(steps in vec(step(), 1..20)) {
        let (mut model, mut kernel) = (ReferenceRules::default(), Kernel::new(NewEventPolicy::Free));
        steps.into_iter().for_each(|step| model.take(step, &mut kernel));
    }

    #[test]
    fn every_aggregating_rule_that_a_hit_passes_gets_its_key_and_its_value(
        rules in vec((proptest::option::of(filter()), 0..NUMBERS.len(), 0..NUMBERS.len()), 1..6),
        hits in vec(hit(), 12),
    ) {
        let mut kernel = Kernel::new(NewEventPolicy::Free);
        for (index, (filter, key, value)) in rules.iter().enumerate() {
            let mut text = RuleText { filter: filter.as_ref().map(Filter::to_string), ..RuleText::of("*:*") };
            text.aggregation.by.push(NUMBERS[*key].0.into());
            text.aggregation.sum = Some(NUMBERS[*value].0.into());
            text.aggregation.name = Some(format!("rule{index}"));
            kernel.change(|rules| rules.enter(text.parse().unwrap(), &mut Host)).unwrap();
        }
        for hit in hits {
            let passing = (0..).zip(&rules).filter(|(_, (filter, ..))| {
                filter.as_ref().is_none_or(|filter| filter.holds(&hit) == Some(true))
            });
            let expected = passing.map(|(tables, (_, key, value))| (tables, hit.numbers[*key] as u64, hit.numbers[*value] as u64));
            assert_eq!(kernel.aggregate(&hit), Vec::from_iter(expected), "{hit:?}");
            assert!(matches!(kernel.hit(&hit), Fate::Off | Fate::Filtered));
        }
    }
}
