//! `--until` and `--match`, which make a span of any two tracepoints or probes.

use std::fmt;

use anyhow::{Result, bail, ensure};

use super::{EventKind, EventListItem, EventSpec, parse_events};

#[derive(Clone, Debug, PartialEq)]
pub struct Until {
    pub end: EventSpec,
    /// Fields of the beginning, each with the field of the end that must equal it. With none, the
    /// two are in one thread.
    pub fields: Vec<(String, String)>,
}

/// Whether an event can begin or end a span.
pub fn can_pair(kind: &EventKind) -> bool {
    matches!(kind, EventKind::Tracepoint(_)) || kind.probe_pattern().is_some()
}

impl Until {
    /// `begins` is the list of the rule's `-e`.
    pub fn parse(
        begins: &[EventListItem],
        end: Option<&str>,
        fields: Option<&str>,
    ) -> Result<Option<Self>> {
        let Some(end) = end else {
            ensure!(
                fields.is_none(),
                "--match says which end belongs to a beginning; name the end with --until"
            );
            return Ok(None);
        };
        let end = match &parse_events(end)?[..] {
            [EventListItem::Event(spec)] if can_pair(&spec.kind) => spec.clone(),
            _ => bail!("--until takes one tracepoint or probe, and '{end}' is not one"),
        };
        for item in begins {
            let text = match item {
                EventListItem::Event(spec) if !can_pair(&spec.kind) => &spec.text,
                EventListItem::Group(group) => &group.text,
                _ => continue,
            };
            bail!("a span with --until begins at a tracepoint or a probe, and '{text}' is not one");
        }
        let pair = |pair: &str| {
            let (begin, end) = pair.split_once('=').unwrap_or((pair, pair));
            let names = [begin, end].map(str::trim);
            ensure!(
                !names.contains(&""),
                "--match takes FIELD, or BEGIN_FIELD=END_FIELD, with commas between"
            );
            Ok((names[0].to_owned(), names[1].to_owned()))
        };
        let fields = fields.into_iter().flat_map(|list| list.split(','));
        Ok(Some(Self {
            end,
            fields: fields.map(pair).collect::<Result<_>>()?,
        }))
    }
}

/// As the flags that give it.
impl fmt::Display for Until {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "--until '{}'", self.end.text)?;
        for (index, (begin, end)) in self.fields.iter().enumerate() {
            write!(f, "{}{begin}", if index == 0 { " --match " } else { "," })?;
            if begin != end {
                write!(f, "={end}")?;
            }
        }
        Ok(())
    }
}
