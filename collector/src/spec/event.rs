//! One event as it was written.

use std::path::{Path, PathBuf};

use super::cursor::{ParseResult, TextCursor, number};
use super::function::name_pattern;
use super::generic::GenericEvent;
use super::pattern::has_wildcard;
use super::terms::AcceptedTerms;
use super::{Modifiers, Pattern, Terms};

/// What the name of a probe starts with, before a colon.
const PROBES: [&str; 5] = ["usdt", "uprobe", "uretprobe", "kprobe", "kretprobe"];

/// An entry of an event list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EventListItem {
    Event(EventSpec),
    Group(GroupSpec),
    /// `!pattern`
    Exclude(Pattern),
}

/// `name{a,b}:modifiers`. The members do not yet have the group's modifiers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupSpec {
    /// As written, with its modifiers.
    pub text: String,
    pub name: Option<String>,
    pub members: Vec<EventSpec>,
    pub modifiers: Modifiers,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EventSpec {
    /// As written, with terms and modifiers.
    pub text: String,
    pub kind: EventKind,
    pub terms: Terms,
    pub modifiers: Modifiers,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum EventKind {
    /// Over `system:name`. A wildcard with no colon, such as `sched_*`, is taken in every system.
    Tracepoint(Pattern),
    /// Over `provider:name`.
    Usdt {
        path: Option<PathBuf>,
        pattern: Pattern,
    },
    Uprobe {
        path: PathBuf,
        pattern: Pattern,
        ret: bool,
    },
    Kprobe {
        pattern: Pattern,
        ret: bool,
    },
    /// Over the names of the spans that are built in, with their `span:`.
    Span(Pattern),
    /// `span:uprobe:…` or `span:kprobe:…`: the functions' entries, and their returns.
    FunctionSpan(Box<[EventKind; 2]>),
    /// `cycles`, `LLC-loads`, `cpu-clock`.
    Generic(GenericEvent),
    /// Any other bare word, which some PMU may have an event for.
    Named(String),
    /// `r1a8`
    Raw(u64),
    Breakpoint(HardwareBreakpoint),
    /// The part before the slash in `pmu/terms/`. It may also be an event of some PMU.
    Pmu(Pattern),
}

/// `mem:ADDRESS[/LENGTH][:rwx]`, with the defaults filled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HardwareBreakpoint {
    pub address: u64,
    pub length: u64,
    /// The kernel's `bp_type`: 1 for reads, 2 for writes and 4 for execution.
    pub access: u32,
}

impl EventKind {
    /// Whether a PMU counts the event. The others are chosen by rules.
    pub fn is_counter(&self) -> bool {
        matches!(
            self.accepts(),
            AcceptedTerms::Config | AcceptedTerms::Anything
        )
    }

    /// The pattern over probes, if it names probes.
    pub fn probe_pattern(&self) -> Option<&Pattern> {
        match self {
            Self::Usdt { pattern, .. }
            | Self::Uprobe { pattern, .. }
            | Self::Kprobe { pattern, .. } => Some(pattern),
            _ => None,
        }
    }

    /// Its own kind if that names probes, or those at the two ends of its functions.
    pub fn probe_kinds(&self) -> &[Self] {
        match self {
            Self::FunctionSpan(kinds) => &kinds[..],
            _ if self.probe_pattern().is_some() => std::slice::from_ref(self),
            _ => &[],
        }
    }

    /// The file that it names probes in, if it gives one.
    pub fn probe_path(&self) -> Option<&Path> {
        match self {
            Self::Usdt { path, .. } => path.as_deref(),
            Self::Uprobe { path, .. } => Some(path),
            _ => None,
        }
    }

    /// The probes that an exclusion or a command names, if it is written as `-e` would have them.
    pub fn of_probes(pattern: &Pattern) -> Option<Self> {
        probes(&mut TextCursor::new(pattern.as_str()))?
            .probe_kinds()
            .first()
            .cloned()
    }

    /// The number in `r1a8` or `r0x1a8`.
    pub fn raw_code(word: &str) -> Option<u64> {
        let digits = word.strip_prefix("r0x").or(word.strip_prefix('r'))?;
        let is_hex = digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        u64::from_str_radix(digits, 16).ok().filter(|_| is_hex)
    }

    fn accepts(&self) -> AcceptedTerms {
        match self {
            Self::Tracepoint(_) | Self::Span(_) => AcceptedTerms::Nothing,
            Self::FunctionSpan(_) => AcceptedTerms::Strings,
            Self::Usdt { .. } | Self::Uprobe { .. } | Self::Kprobe { .. } => AcceptedTerms::Strings,
            Self::Generic(_) | Self::Raw(_) | Self::Breakpoint(_) => AcceptedTerms::Config,
            Self::Named(_) | Self::Pmu(_) => AcceptedTerms::Anything,
        }
    }
}

impl EventSpec {
    pub(super) fn parse(cursor: &mut TextCursor) -> ParseResult<Self> {
        let start = cursor.at;
        let kind = kind(cursor)?;
        let has_terms = cursor.peek() == Some('/');
        let event = cursor.since(start);
        let terms = Terms::parse(cursor, event, kind.accepts())?;
        let letters_follow = has_terms && cursor.peek().is_some_and(|c| c.is_ascii_alphabetic());
        let modifiers = match cursor.eat(":") || letters_follow {
            true => Modifiers::parse(cursor)?,
            false => Modifiers::default(),
        };
        Ok(Self {
            text: cursor.since(start).to_owned(),
            kind,
            terms,
            modifiers,
        })
    }
}

fn kind(cursor: &mut TextCursor) -> ParseResult<EventKind> {
    let start = cursor.at;
    let head = word(cursor, "");
    if head.is_empty() {
        return Err(cursor.error("expected an event"));
    }
    if let Some(generic) = GenericEvent::named(head) {
        return Ok(EventKind::Generic(generic));
    }
    if cursor.peek() == Some(':') && !is_modified_name(head, *cursor) {
        cursor.next();
        return prefixed(cursor, start, head);
    }
    let has_terms = cursor.peek() == Some('/');
    Ok(if let Some(config) = EventKind::raw_code(head) {
        EventKind::Raw(config)
    } else if has_terms && head != "*" {
        EventKind::Pmu(Pattern::within(cursor, start, "", head)?)
    } else if has_wildcard(head) {
        EventKind::Tracepoint(Pattern::within(cursor, start, "*:", head)?)
    } else {
        EventKind::Named(head.to_owned())
    })
}

/// Tells `slots:u` from `system:name`. The cursor is at the colon.
fn is_modified_name(head: &str, mut cursor: TextCursor) -> bool {
    let is_name =
        !has_wildcard(head) && !["mem", "span"].contains(&head) && !PROBES.contains(&head);
    cursor.next();
    is_name && Modifiers::parse(&mut cursor).is_ok() && word(&mut cursor, ":/").is_empty()
}

/// What follows `head:`.
fn prefixed(cursor: &mut TextCursor, start: usize, head: &str) -> ParseResult<EventKind> {
    const SDT: &str = "sdt_";
    let ret = head.ends_with("retprobe");
    match head {
        "mem" => breakpoint(cursor).map(EventKind::Breakpoint),
        "usdt" => usdt(cursor),
        "span" => span(cursor, start),
        "uprobe" | "uretprobe" => {
            let path = path(cursor)?;
            cursor.expect(":", &format!("and a function, as in {head}:PATH:FUNCTION"))?;
            let pattern = name_pattern(cursor, "a function")?;
            Ok(EventKind::Uprobe { path, pattern, ret })
        }
        "kprobe" | "kretprobe" => {
            let pattern = name_pattern(cursor, "a kernel function")?;
            Ok(EventKind::Kprobe { pattern, ret })
        }
        _ if word(cursor, "").is_empty() => Err(cursor.error(format!(
            "expected a tracepoint's name; '{head}:*' is all of them"
        ))),
        // A USDT probe by the name that it is recorded as, which is also perf's.
        _ if head.len() > SDT.len() && head.starts_with(SDT) => {
            let start = start + SDT.len();
            let pattern = Pattern::within(cursor, start, "", cursor.since(start))?;
            Ok(EventKind::Usdt {
                path: None,
                pattern,
            })
        }
        _ => Pattern::within(cursor, start, "", cursor.since(start)).map(EventKind::Tracepoint),
    }
}

/// What follows `span:`.
fn span(cursor: &mut TextCursor, start: usize) -> ParseResult<EventKind> {
    let name_at = cursor.at;
    let name = word(cursor, "");
    if !PROBES.contains(&name) {
        return match name {
            "" => Err(cursor.error("expected a span's name; 'span:*' is all of them")),
            _ => Pattern::within(cursor, start, "", cursor.since(start)).map(EventKind::Span),
        };
    }
    cursor.expect(":", "and a function")?;
    let entry = prefixed(cursor, name_at, name)?;
    let mut exit = entry.clone();
    match &mut exit {
        EventKind::Uprobe { ret, .. } | EventKind::Kprobe { ret, .. } if !*ret => *ret = true,
        _ => {
            let advice = "a function's span is span:uprobe:PATH:FUNCTION or span:kprobe:FUNCTION; pair other probes by --until";
            return Err(cursor.error_at(name_at, advice));
        }
    }
    Ok(EventKind::FunctionSpan([entry, exit].into()))
}

/// `usdt:[PATH:][PROVIDER:]NAME`, or `usdt:PATH` for all the probes of a file.
fn usdt(cursor: &mut TextCursor) -> ParseResult<EventKind> {
    let mut ahead = *cursor;
    let first = ahead.take_while(|c| !":,}".contains(c));
    let is_path = first.starts_with(['"', '\''])
        || first.contains('/') && !first.contains('=') && !first.ends_with('/')
        || word(&mut ahead, ":").matches(':').count() > 1;
    let path = is_path.then(|| path(cursor)).transpose()?;
    let (start, names) = match path.is_none() || cursor.eat(":") {
        true => (cursor.at, word(cursor, ":")),
        false => (cursor.at, "*"),
    };
    if names.split(':').any(str::is_empty) || names.matches(':').count() > 1 {
        return Err(cursor.error_at(start, "expected PROVIDER:NAME; either may be '*'"));
    }
    let any_provider = names == "*" || !names.contains(':') && !has_wildcard(names);
    let prefix = if any_provider { "*:" } else { "" };
    let pattern = Pattern::within(cursor, start, prefix, names)?;
    Ok(EventKind::Usdt { path, pattern })
}

/// A path ends at a colon or a comma, unless it is quoted.
fn path(cursor: &mut TextCursor) -> ParseResult<PathBuf> {
    let quoted = cursor.quoted()?;
    match quoted.unwrap_or_else(|| cursor.take_while(|c| !":,}".contains(c))) {
        "" => Err(cursor.error("expected the path of a program or a library")),
        path => Ok(path.into()),
    }
}

/// Steps over an event if it names probes.
fn probes(cursor: &mut TextCursor) -> Option<EventKind> {
    let rest = cursor.rest();
    let (head, _) = rest.strip_prefix("span:").unwrap_or(rest).split_once(':')?;
    let mut ahead = Some(*cursor).filter(|_| PROBES.contains(&head))?;
    let kind = EventSpec::parse(&mut ahead).ok()?.kind;
    *cursor = ahead;
    Some(kind)
}

/// A pattern over the names of events, or probes as `-e` would have them.
pub(super) fn exclusion(cursor: &mut TextCursor, expected: &str) -> ParseResult<Pattern> {
    let start = cursor.at;
    match probes(cursor) {
        // `Kind::of_probes` parses the text again, so that need be no valid pattern as a whole.
        Some(_) => {
            let text = cursor.since(start);
            Pattern::within(cursor, start, "", text)
                .or_else(|_| Pattern::of_name(cursor, start, &Pattern::escape(text)))
        }
        None => name_pattern(cursor, expected),
    }
}

/// A name that may have wildcards, and any of the separators in `allowed`.
pub(super) fn word<'a>(cursor: &mut TextCursor<'a>, allowed: &str) -> &'a str {
    let start = cursor.at;
    let ends = |c: char| c.is_whitespace() || c.is_control() || ":/,{}!=\"'".contains(c);
    while let Some(c) = cursor.peek().filter(|&c| !ends(c) || allowed.contains(c)) {
        cursor.next();
        match c {
            '\\' => drop(cursor.next()),
            '[' => drop(cursor.take_while(|c| c != ']')),
            _ => {}
        }
    }
    cursor.since(start)
}

fn breakpoint(cursor: &mut TextCursor) -> ParseResult<HardwareBreakpoint> {
    const EXECUTE: u32 = 4;
    let start = cursor.at;
    let address = number(word(cursor, ""))
        .map_err(|_| cursor.error_at(start, "expected an address, as in mem:0x601040/8:w"))?;
    let length = breakpoint_length(cursor)?;
    let mut ahead = *cursor;
    let mut access = 0;
    if ahead.eat(":") && ahead.rest().starts_with(['r', 'w', 'x']) {
        while let Some(bit) = ahead.peek().and_then(|letter| "rwx".find(letter)) {
            access |= 1 << bit;
            ahead.next();
        }
        if access > EXECUTE {
            return Err(cursor.error("a breakpoint on execution cannot also watch data"));
        }
        *cursor = ahead;
    }
    let on_code = access == EXECUTE && cfg!(target_arch = "x86_64");
    Ok(HardwareBreakpoint {
        address,
        length: length.unwrap_or(if on_code { 8 } else { 4 }),
        access: if access == 0 { 3 } else { access },
    })
}

fn breakpoint_length(cursor: &mut TextCursor) -> ParseResult<Option<u64>> {
    let mut ahead = *cursor;
    if !ahead.eat("/") || !ahead.peek().is_some_and(|c| c.is_ascii_digit()) {
        return Ok(None);
    }
    let Ok(length @ 1..=8) = number(word(&mut ahead, "")) else {
        return Err(cursor.error_at(cursor.at + 1, "a breakpoint covers 1 to 8 bytes"));
    };
    *cursor = ahead;
    Ok(Some(length))
}
