//! The flags that qualify a rule. Each row is a flag after `-e`, a key of `[[rule]]` and a flag of
//! `enable-event`.

use clap::Arg;

use super::rule::RuleText;

pub struct RuleFlag {
    /// The long flag, and the key.
    pub name: &'static str,
    /// LTTng's short flag, which only control commands take.
    pub lttng_short: Option<char>,
    value_name: &'static str,
    help: &'static str,
    pub repetition: FlagRepetition,
    pub add: fn(&mut RuleText, String),
}

/// Whether one rule may have a flag several times.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FlagRepetition {
    Never,
    /// Only after `-e`, as perf allows.
    OnCommandLine,
    /// Everywhere, and the key takes a list.
    List,
}

impl RuleFlag {
    pub fn arg(&self) -> Arg {
        Arg::new(self.name)
            .long(self.name)
            .value_name(self.value_name)
            .help(self.help)
    }
}

pub const RULE_FLAGS: &[RuleFlag] = &[
    RuleFlag {
        name: "exclude",
        lttng_short: Some('x'),
        value_name: "PATTERNS",
        help: "Leave these out of the -e before it",
        repetition: FlagRepetition::List,
        add: |rule, patterns| rule.exclude.push(patterns),
    },
    RuleFlag {
        name: "filter",
        lttng_short: Some('f'),
        value_name: "EXPR",
        help: "Keep only the hits of the -e before it that pass, as in 'fd > 2 && comm ~ \"py*\"'",
        repetition: FlagRepetition::OnCommandLine,
        add: |rule, filter| {
            rule.filter = Some(match &rule.filter {
                Some(first) => format!("({first}) && ({filter})"),
                None => filter,
            })
        },
    },
    RuleFlag {
        name: "loglevel",
        lttng_short: None,
        value_name: "LEVEL",
        help: "Keep only the probes of the -e before it that are this severe or more",
        repetition: FlagRepetition::Never,
        add: |rule, level| rule.loglevel = Some(level),
    },
    RuleFlag {
        name: "loglevel-only",
        lttng_short: None,
        value_name: "LEVEL",
        help: "Keep only the probes of the -e before it that have this level",
        repetition: FlagRepetition::Never,
        add: |rule, level| rule.loglevel_only = Some(level),
    },
    RuleFlag {
        name: "until",
        lttng_short: None,
        value_name: "EVENT",
        help: "Make a span from each hit of the -e before it to this event, in the same thread",
        repetition: FlagRepetition::Never,
        add: |rule, end| rule.until = Some(end),
    },
    RuleFlag {
        name: "match",
        lttng_short: None,
        value_name: "FIELD[=FIELD]",
        help: "Pair the ends of --until by equal fields, in any thread",
        repetition: FlagRepetition::Never,
        add: |rule, fields| rule.match_fields = Some(fields),
    },
    RuleFlag {
        name: "channel",
        lttng_short: Some('c'),
        value_name: "NAME",
        help: "Give the -e before it rings of its own, under this name",
        repetition: FlagRepetition::Never,
        add: |rule, name| rule.channel = Some(name),
    },
    RuleFlag {
        name: "by",
        lttng_short: None,
        value_name: "KEYS",
        help: "Aggregate the -e before it, with a row for each value of these fields, or of event, comm, pid, tid, cpu, cgroup, container, pod, namespace or stack",
        repetition: FlagRepetition::List,
        add: |rule, keys| rule.aggregation.by.push(keys),
    },
    RuleFlag {
        name: "sum",
        lttng_short: None,
        value_name: "FIELD",
        help: "Aggregate the -e before it, with the sum, minimum and maximum of this field",
        repetition: FlagRepetition::Never,
        add: |rule, field| rule.aggregation.sum = Some(field),
    },
    RuleFlag {
        name: "hist",
        lttng_short: None,
        value_name: "FIELD",
        help: "Aggregate the -e before it, with a histogram and percentiles of this field",
        repetition: FlagRepetition::Never,
        add: |rule, field| rule.aggregation.hist = Some(field),
    },
    RuleFlag {
        name: "name",
        lttng_short: None,
        value_name: "NAME",
        help: "Aggregate the -e before it, as the metric perfsieve_NAME",
        repetition: FlagRepetition::Never,
        add: |rule, name| rule.aggregation.name = Some(name),
    },
    RuleFlag {
        name: "max-keys",
        lttng_short: None,
        value_name: "N",
        help: "Aggregate the -e before it into at most N rows [default: 10000]",
        repetition: FlagRepetition::Never,
        add: |rule, count| rule.aggregation.max_keys = Some(count),
    },
];
