//! Lists of events, groups and exclusions.

use super::cursor::{ParseResult, TextCursor};
use super::event::{exclusion, word};
use super::{EventListItem, EventSpec, GroupSpec, Modifiers, Pattern, SyntaxError};

/// What `-e` takes.
pub fn parse_events(text: &str) -> Result<Vec<EventListItem>, SyntaxError> {
    comma_separated(&mut TextCursor::new(text), item)
}

/// What `--exclude` takes.
pub fn parse_patterns(text: &str) -> Result<Vec<Pattern>, SyntaxError> {
    comma_separated(&mut TextCursor::new(text), |cursor| {
        exclusion(cursor, "a pattern")
    })
}

/// What `enable`, `disable` and `period` take: one exclusion, or else any pattern.
pub fn parse_name(text: &str) -> Result<Pattern, SyntaxError> {
    let mut cursor = TextCursor::new(text);
    match exclusion(&mut cursor, "a pattern") {
        Ok(pattern) if cursor.peek().is_none() => Ok(pattern),
        _ => Pattern::parse(text),
    }
}

/// The pieces of `text` between the commas that are neither in quotes nor after a backslash.
pub fn split_list(text: &str) -> Vec<&str> {
    let (mut cursor, mut start, mut pieces) = (TextCursor::new(text), 0, Vec::new());
    while let Some(c) = cursor.peek() {
        match c {
            // The parser reports a quote that is never closed.
            '"' | '\'' => drop(cursor.quoted()),
            '\\' => drop((cursor.next(), cursor.next())),
            ',' => {
                pieces.push(cursor.since(start));
                cursor.next();
                start = cursor.at;
            }
            _ => drop(cursor.next()),
        }
    }
    pieces.push(cursor.since(start));
    pieces
}

/// One or more elements that fill the rest of the text.
pub(super) fn comma_separated<T>(
    cursor: &mut TextCursor,
    element: fn(&mut TextCursor) -> ParseResult<T>,
) -> ParseResult<Vec<T>> {
    let list = elements(cursor, element)?;
    match cursor.peek() {
        None => Ok(list),
        Some('}') => Err(cursor.error("this '}' closes no group")),
        Some(_) => Err(cursor.error("expected ',' or the end of the list")),
    }
}

fn elements<T>(
    cursor: &mut TextCursor,
    element: fn(&mut TextCursor) -> ParseResult<T>,
) -> ParseResult<Vec<T>> {
    let mut list = Vec::new();
    loop {
        cursor.skip_spaces();
        list.push(element(cursor)?);
        cursor.skip_spaces();
        if !cursor.eat(",") {
            return Ok(list);
        }
    }
}

fn item(cursor: &mut TextCursor) -> ParseResult<EventListItem> {
    if cursor.eat("!") {
        return exclusion(cursor, "a pattern to exclude").map(EventListItem::Exclude);
    }
    if opens_group(*cursor) {
        return group(cursor).map(EventListItem::Group);
    }
    EventSpec::parse(cursor).map(EventListItem::Event)
}

fn opens_group(mut cursor: TextCursor) -> bool {
    word(&mut cursor, "");
    cursor.eat("{")
}

fn group(cursor: &mut TextCursor) -> ParseResult<GroupSpec> {
    let start = cursor.at;
    let name = word(cursor, "");
    cursor.next();
    let members = elements(cursor, member)?;
    cursor.expect("}", "to close the group")?;
    let modifiers = match cursor.eat(":") {
        true => Modifiers::parse(cursor)?,
        false => Modifiers::default(),
    };
    Ok(GroupSpec {
        text: cursor.since(start).to_owned(),
        name: (!name.is_empty()).then(|| name.to_owned()),
        members,
        modifiers,
    })
}

fn member(cursor: &mut TextCursor) -> ParseResult<EventSpec> {
    if opens_group(*cursor) {
        return Err(cursor.error("groups cannot be nested; list the events in one group"));
    }
    if cursor.peek() == Some('!') {
        return Err(cursor.error("an exclusion goes after the group, not inside it"));
    }
    EventSpec::parse(cursor)
}
