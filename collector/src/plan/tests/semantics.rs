//! The meaning of rules, one case at a time.

use super::{Fate, Hit, Host, KEPT, Kernel, NAMES, rule};
use crate::plan::explain::rules_as_text;
use crate::plan::recording::NewEventPolicy;
use crate::plan::rule::RuleOrigin;
use crate::plan::rules::{AddRuleOutcome, MAX_RULES, Rules};
use crate::spec::Pattern;
use crate::spec::rule::{RuleId, RuleRequest, RuleText};

fn started(growth: NewEventPolicy, rules: &[&str]) -> anyhow::Result<Kernel> {
    let requests: Vec<RuleRequest> = rules.iter().map(|text| rule(text)).collect();
    let mut kernel = Kernel::new(growth);
    kernel.change(|rules| rules.replace(RuleOrigin::Start, &requests, &mut Host))?;
    Ok(kernel)
}

fn with(rules: &[&str]) -> Kernel {
    started(NewEventPolicy::Free, rules).unwrap()
}

fn pattern(text: &str) -> Pattern {
    text.parse().unwrap()
}

impl Kernel {
    fn kept(&mut self) -> Vec<&'static str> {
        NAMES
            .into_iter()
            .filter(|name| self.hit(&Hit::of(name)) == KEPT)
            .collect()
    }

    fn enter(&mut self, events: &str) -> anyhow::Result<AddRuleOutcome> {
        self.change(|rules| Ok(rules.enter(rule(events), &mut Host)?.1))
    }
}

#[test]
fn an_exclusion_binds_its_own_rule_only() {
    assert_eq!(with(&["disk:*,!*:write*"]).kept(), ["disk:read"]);
    assert_eq!(
        with(&["disk:*,!*:write*", "*:write"]).kept(),
        ["disk:read", "disk:write"]
    );
}

#[test]
fn a_lone_exclusion_binds_the_earlier_rules() {
    let mut kernel = with(&["disk:*", "net:*", "!*:read", "net:read"]);
    assert_eq!(
        kernel.kept(),
        ["disk:write", "disk:write_back", "net:read", "net:send"]
    );
    assert!(started(NewEventPolicy::Free, &["!*:read", "net:*"]).is_err());
}

#[test]
fn an_exclusion_may_not_leave_nothing_and_should_match_something() {
    let error = started(NewEventPolicy::Free, &["net:*,!*:*"])
        .err()
        .unwrap();
    assert!(error.to_string().contains("leave nothing"), "{error}");
    let warnings = with(&["net:*,!net:sned"]).plan.take_warnings();
    assert_eq!(
        warnings,
        ["the exclusion 'net:sned' matches no event of its rule; did you mean net:send?"]
    );
}

#[test]
fn entering_a_rule_again_clears_what_was_excluded_since() {
    let mut kernel = with(&["net:*"]);
    assert_eq!(kernel.enter("net:*").unwrap(), AddRuleOutcome::AlreadyThere);
    kernel
        .change(|rules| rules.exclude(&[pattern("*:read")], |_| true))
        .unwrap();
    assert_eq!(kernel.kept(), ["net:send"]);
    assert_eq!(kernel.enter("net:*").unwrap(), AddRuleOutcome::Restored);
    assert_eq!(kernel.kept(), ["net:read", "net:send"]);
}

#[test]
fn a_switch_never_overrides_an_exclusion_and_says_so() {
    let mut kernel = with(&["net:*,!net:read"]);
    assert!(
        !kernel
            .change(|rules| rules.switch(&pattern("net:read"), true))
            .unwrap()
    );
    assert!(kernel.plan.take_warnings()[0].contains("stays excluded"));
    assert_eq!(kernel.kept(), ["net:send"]);
}

#[test]
fn a_reload_keeps_the_rules_that_were_added_live() {
    let mut kernel = with(&["net:*"]);
    kernel.enter("disk:read").unwrap();
    kernel
        .change(|rules| rules.replace(RuleOrigin::Start, &[rule("disk:write")], &mut Host))
        .unwrap();
    assert_eq!(kernel.kept(), ["disk:read", "disk:write"]);
}

#[test]
fn a_stream_can_admit_only_what_it_declared() {
    let mut kernel = started(NewEventPolicy::DeclaringAll, &["net:*,!net:read"]).unwrap();
    kernel.plan.growth = NewEventPolicy::Closed;
    kernel.enter("net:read").unwrap();
    assert!(
        kernel
            .enter("*:read")
            .unwrap_err()
            .to_string()
            .contains("record to a file")
    );
    assert_eq!(kernel.kept(), ["net:read", "net:send"]);
}

#[test]
fn a_rate_starts_afresh_each_second() {
    let mut kernel = with(&["net:send/rate=2/"]);
    let fates = [1, 2, 3, 1000, 1001, 1002, 1003].map(|ms| {
        kernel.hit(&Hit {
            now_ns: ms * 1_000_000,
            ..Hit::of("net:send")
        })
    });
    assert_eq!(
        fates,
        [
            KEPT,
            KEPT,
            Fate::Filtered,
            Fate::Filtered,
            KEPT,
            KEPT,
            Fate::Filtered
        ]
    );
}

#[test]
fn a_refusal_is_a_warning_for_a_wildcard_and_an_error_for_a_name() {
    let refuse = |rules| {
        let mut plan = with(rules).plan;
        let refused = [(plan.slot_of("net:read").unwrap(), "it is gone".to_owned())];
        plan.refuse(&refused).map(|()| plan.take_warnings())
    };
    assert_eq!(
        refuse(&["net:*"]).unwrap(),
        ["left out net:read: it is gone"]
    );
    assert_eq!(
        refuse(&["net:*", "net:read"]).unwrap_err().to_string(),
        "cannot record net:read: it is gone"
    );
}

#[test]
fn a_rule_past_the_limit_is_refused_and_changes_nothing() {
    let mut kernel = with(&[]);
    let mut enter = |port: usize| {
        let text = RuleText {
            filter: Some(format!("port == {port}")),
            ..RuleText::of("net:send")
        };
        kernel.change(|rules| rules.enter(text.parse()?, &mut Host))
    };
    assert!((1..=MAX_RULES).all(|port| enter(port).is_ok()));
    assert!(
        enter(0)
            .unwrap_err()
            .to_string()
            .contains("limited to 256 rules")
    );
    assert_eq!(kernel.hit(&Hit::of("net:send")), Fate::Filtered);
}

#[test]
fn a_period_binds_the_rules_that_there_are_and_is_shown() {
    let kept_of_30 = |kernel: &mut Kernel| {
        let fates = (0..30).map(|_| kernel.hit(&Hit::of("net:send")));
        fates.filter(|&fate| fate == KEPT).count()
    };
    let set_five = |rules: &mut Rules| {
        rules.set_period(
            &pattern("net:send"),
            crate::plan::period::PeriodOrFreq::Period(5),
        )
    };
    let mut kernel = with(&["net:send/period=2/"]);
    kernel.change(set_five).unwrap();
    assert_eq!(kept_of_30(&mut kernel), 6);
    assert!(rules_as_text(&kernel.plan.rules).contains("period now 5 for net:send"));
    assert_eq!(
        kernel.enter("net:send/period=2/").unwrap(),
        AddRuleOutcome::Restored
    );
    assert_eq!(kept_of_30(&mut kernel), 15);

    kernel.change(set_five).unwrap();
    kernel.enter("net:send/period=3/").unwrap();
    kernel.change(|rules| rules.remove(RuleId(1))).unwrap();
    assert_eq!(kept_of_30(&mut kernel), 10);
}

#[test]
fn a_log_level_that_leaves_nothing_is_a_warning() {
    for (level, warnings) in [("WARNING", 1), ("DEBUG", 0)] {
        let text = RuleText {
            loglevel: Some(level.into()),
            ..RuleText::of("net:*")
        };
        let mut rules = Rules::new(true);
        rules.enter(text.parse().unwrap(), &mut Host).unwrap();
        assert_eq!(rules.take_warnings().len(), warnings, "{level}");
    }
}

#[test]
fn an_event_of_two_rules_is_counted_once() {
    let mut rules = with(&["net:*,!net:read", "*:read,!net:read"]).plan.rules;
    rules.switch(&pattern("net:read"), true).unwrap();
    assert!(rules.take_warnings()[0].starts_with("net:read is not recorded: "));
}
