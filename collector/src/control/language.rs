//! Parses one control line: perf's commands, and LTTng's for rules.

use std::num::NonZeroU64;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::command::Command;
use super::rule_words;
use crate::plan::period::PeriodOrFreq;
use crate::spec::rule::RuleId;
use crate::spec::{parse_name, parse_patterns};
use crate::text::did_you_mean_or_list;
use crate::views::evlist::EvlistDetail;

/// Each command, its arguments and what it does.
const COMMANDS: [(&str, &str, &str); 16] = [
    (
        "enable",
        "[NAME]",
        "Switch events on; NAME may be a pattern",
    ),
    ("disable", "[NAME]", "Switch events off"),
    (
        "enable-event",
        "[-k|-u] [-c CHANNEL] -a|PATTERNS [-x PATTERNS] [--filter F] [--loglevel[-only] L] [--by KEYS] [--sum F] [--hist F] [--for TIME]",
        "Add a rule, or switch it back on; --for 30s switches it off again",
    ),
    (
        "disable-event",
        "[-k|-u] [-c CHANNEL] -a|PATTERNS",
        "Switch off the rules with these patterns",
    ),
    ("exclude", "PATTERNS", "Add exclusions to every rule"),
    ("remove-rule", "ID", "Forget a rule"),
    ("period", "NAME N", "Change a period"),
    (
        "freq",
        "NAME HZ",
        "Change the frequency of a sampling event",
    ),
    ("rules", "", "List the rules"),
    (
        "status",
        "",
        "Show how many hits were kept, filtered and lost",
    ),
    ("aggregates", "", "Show the tables of the aggregating rules"),
    ("evlist", "[-v|-g|-F]", "List the events"),
    ("snapshot", "", "Write the flight recorder's window"),
    ("rotate", "", "Start a new file"),
    ("ping", "", "Wait until the run is attached"),
    (
        "stop",
        "",
        "End the run, and wait until its output is complete",
    ),
];

/// The list of commands, for `--help`.
pub fn help() -> String {
    let entries = COMMANDS
        .map(|(name, arguments, effect)| format!("  {name} {arguments}\n          {effect}"));
    format!("Commands:\n{}", entries.join("\n"))
}

/// What a line asks for.
#[derive(Debug, PartialEq)]
pub enum ParsedCommand {
    Ping,
    Run(Command),
}

/// Parses `line`, which has shell-style quoting.
pub fn parse(line: &[u8]) -> Result<ParsedCommand> {
    let is_text = |text: &&str| !text.contains(|c: char| c.is_control() && c != '\t');
    let line = str::from_utf8(line).ok().filter(is_text);
    let line = line.context("a command must be UTF-8 text with no control characters")?;
    let words =
        shlex::split(line).context("the command ends inside quotes or after a backslash")?;
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    match words[..] {
        ["ping"] => Ok(ParsedCommand::Ping),
        [verb, ref arguments @ ..] => command(verb, arguments).map(ParsedCommand::Run),
        [] => bail!("the line has only a comment"),
    }
}

fn command(verb: &str, arguments: &[&str]) -> Result<Command> {
    Ok(match (verb, arguments) {
        ("enable" | "disable", [] | [_]) => Command::Switch {
            on: verb == "enable",
            name: arguments.first().map(|name| parse_name(name)).transpose()?,
        },
        ("enable-event", _) => rule_words::enable_event(arguments)?,
        ("disable-event", _) => rule_words::disable_event(arguments)?,
        ("exclude", [_, ..]) => {
            let list = arguments.join(",");
            ensure!(!list.starts_with('-'), misuse(verb));
            Command::Exclude {
                patterns: parse_patterns(&list)?,
                within: None,
            }
        }
        ("remove-rule", [id]) => {
            let id = id.parse().ok().map(RuleId);
            Command::RemoveRule(id.context("a rule's id is a number, which `rules` shows")?)
        }
        ("period", [name, period]) => Command::Period {
            name: parse_name(name)?,
            period: PeriodOrFreq::Period(positive(period, "a period")?),
        },
        ("freq", [name, freq]) => Command::Period {
            name: parse_name(name)?,
            period: PeriodOrFreq::Freq(positive(freq, "a frequency")?),
        },
        ("rules", []) => Command::Rules,
        ("status", []) => Command::Status,
        ("aggregates", []) => Command::Aggregates,
        ("evlist", []) => Command::Evlist(EvlistDetail::Names),
        ("evlist", ["-v"]) => Command::Evlist(EvlistDetail::Attrs),
        ("evlist", ["-g"]) => Command::Evlist(EvlistDetail::Groups),
        ("evlist", ["-F"]) => Command::Evlist(EvlistDetail::Periods),
        ("snapshot", []) => Command::Snapshot,
        ("rotate", []) => Command::Rotate,
        ("stop", []) => Command::Stop,
        _ => return Err(misuse(verb)),
    })
}

fn positive(text: &str, what: &str) -> Result<u64> {
    let number = text.parse().ok().map(NonZeroU64::get);
    number.with_context(|| format!("{what} is a whole number, 1 or more"))
}

/// The right use of `verb`, or the commands that there are.
fn misuse(verb: &str) -> anyhow::Error {
    if let Some((_, arguments, _)) = COMMANDS.iter().find(|(name, ..)| *name == verb) {
        return anyhow!(
            "wrong command; write: {}",
            format!("{verb} {arguments}").trim_end()
        );
    }
    let verb = &verb[..verb.floor_char_boundary(40)];
    let names = COMMANDS.map(|(name, ..)| name);
    let hint = did_you_mean_or_list(verb, &names, "the commands are");
    anyhow!("unknown command '{verb}'{hint}")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::control::command::RuleSet;
    use crate::perfdata::testing::seeded;
    use crate::spec::Pattern;
    use crate::spec::rule::{RuleText, TracingDomain};

    #[track_caller]
    fn run(line: &str) -> Command {
        match parse(line.as_bytes()).unwrap() {
            ParsedCommand::Run(command) => command,
            ParsedCommand::Ping => panic!("{line} is no ping"),
        }
    }

    fn adds(rule: RuleText) -> Command {
        Command::EnableEvent {
            rule: rule.parse().unwrap().into(),
            lifetime: None,
        }
    }

    #[test]
    fn perfs_commands_parse() {
        assert_eq!(parse(b"ping").unwrap(), ParsedCommand::Ping);
        let switch = |on, name| Command::Switch { on, name };
        assert_eq!(run("enable"), switch(true, None));
        let name = Pattern::parse("sched:*").ok();
        assert_eq!(run("disable  'sched:*'"), switch(false, name));
        assert_eq!(run("evlist -F"), Command::Evlist(EvlistDetail::Periods));
    }

    #[test]
    fn lttngs_words_build_the_rule_that_the_flags_do() {
        for (line, events) in [
            ("enable-event -k -a", "*"),
            (
                "enable-event --tracepoint sched_switch,irq:*",
                "*:sched_switch,irq:*",
            ),
            (
                "enable-event sched_switch/period=5/ cpu-clock",
                "*:sched_switch/period=5/,cpu-clock",
            ),
            ("enable-event -u -a", "usdt:*"),
            (
                "enable-event -u a:b/period=2,str=arg1/,!a:c,usdt:d:*",
                "usdt:a:b/period=2,str=arg1/,!a:c,usdt:d:*",
            ),
        ] {
            assert_eq!(run(line), adds(RuleText::of(events)), "{line}");
        }
        let rule = RuleText {
            exclude: vec!["a:b,a:c".into()],
            loglevel: Some("WARNING".into()),
            channel: Some("rare".into()),
            ..RuleText::of("usdt:a:*")
        };
        assert_eq!(
            run("enable-event -u -c rare a:* -x a:b -x a:c --loglevel=TRACE_WARNING"),
            adds(rule)
        );
    }

    #[test]
    fn a_lone_exclusion_binds_the_rules_of_its_domain_and_channel() {
        let (domain, channel) = (TracingDomain::User, Some("rare".into()));
        let expected = Command::Exclude {
            patterns: parse_patterns("a:*").unwrap(),
            within: Some(RuleSet { domain, channel }),
        };
        assert_eq!(run("enable-event -u -c rare '!a:*'"), expected);
    }

    #[test]
    fn a_fault_is_named() {
        for (line, fault) in [
            (&b"enabel"[..], "did you mean enable?"),
            (b"stopx", "unknown command 'stopx'"),
            (b"stop now", "wrong command; write: stop"),
            (b"enable 'a", "inside quotes"),
            (b"\xff\x01", "UTF-8 text"),
            (b"period a 0", "1 or more"),
            (b"freq a fast", "a frequency is a whole number"),
            (b"enable-event a:b --for 30", "such as 30s"),
            (b"enable-event a:b --for 0s", "such as 30s"),
            (b"enable-event a:b --for 5M", "such as 30s"),
            (b"enable-event '!a:b' --for 1s", "does not expire"),
            (b"disable-event a:b --for 1s", "--for"),
            (b"enable-event", "or give -a"),
            (b"enable-event -a a:b", "not both"),
            (b"enable-event -k -u -a", "cannot be used with"),
            (b"enable-event -k usdt:a:b", "with -u"),
            (b"enable-event a:b --bogus", "--bogus"),
            (b"enable-event a:b --call-graph auto", "/call-graph=auto/"),
            (b"enable-event a:b -g", "/call-graph=fp/"),
            (b"enable-event cpu-clock -F99", "/freq=N/"),
            (b"enable-event a:b --count=5", "/period=N/"),
            (b"enable-event a:b --filter 'fd >'", "^"),
            (b"enable-event '!a:b' --filter 'fd > 1'", "no events"),
        ] {
            let error = format!("{:#}", parse(line).unwrap_err());
            assert!(error.contains(fault), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 256, ..seeded() })]

        #[test]
        fn any_line_gives_an_order_or_a_harmless_error(
            verb in prop::sample::select(&COMMANDS[..]),
            rest in "( (-[kuacxh]|--filter|--loglevel|[a:*,!/=1{}'\"\\\\é\\[\\]\x1b\t]{0,9})){0,5}",
        ) {
            if let Err(error) = parse(format!("{}{rest}", verb.0).as_bytes()) {
                let message = format!("{error:#}");
                prop_assert!(!message.is_empty() && !message.contains('\x1b'));
            }
        }

        #[test]
        fn a_filter_survives_the_quoting_of_ctl(text in "[ -!#-\\[\\]-~]{0,20}") {
            let filter = format!("comm == \"{text}\" && fd > 2");
            let line = shlex::try_join(["enable-event", "a:bc", "--filter", &filter]).unwrap();
            let rule = RuleText { filter: Some(filter), ..RuleText::of("a:bc") };
            prop_assert_eq!(run(&line), adds(rule));
        }
    }
}
