//! Folded stacks: `command;outer;inner WEIGHT`, one a line.

use std::io::{self, Write};

use anyhow::{Result, ensure};

use super::stacks::{Stacks, Tree};
use super::{ExportOptions, StackWeight};
use crate::text::Usage;

/// The format has no room for an event's name, and the weights of two events do not add up.
pub fn choose<'a>(stacks: &'a Stacks, options: &ExportOptions) -> Result<&'a Tree> {
    let fault = "folded stacks hold one event; give --event once";
    ensure!(options.events.len() < 2, Usage(fault.into()));
    let first = &stacks.trees[0];
    if stacks.trees.len() > 1 {
        let events = stacks.trees.len();
        log::warn!(
            "these are the stacks of {}, the first of {events} events; --event chooses another",
            first.event
        );
    }
    Ok(first)
}

pub fn write(
    out: &mut dyn Write,
    stacks: &Stacks,
    tree: &Tree,
    measure: StackWeight,
) -> io::Result<()> {
    let names: Vec<String> = stacks
        .frames
        .iter()
        .map(|frame| frame.name.replace(';', ":"))
        .collect();
    let mut path = Vec::new();
    for (depth, node) in tree.walk().skip(1) {
        path.truncate(depth - 1);
        path.push(names[node.frame].as_str());
        if node.own.samples > 0 {
            writeln!(out, "{} {}", path.join(";"), measure.of(node.own))?;
        }
    }
    Ok(())
}
