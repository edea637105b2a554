//! Sums two profiles by the names of their functions.

use std::collections::BTreeSet;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::DiffOptions;
use crate::profile::{EventProfile, MatchingNames, SampleSum, ShareChange, is_span, pair_events};
use crate::text::printable;

/// Each pair is of the old and the new.
pub struct DiffTable {
    pub events: [String; 2],
    /// Whether periods are nanoseconds.
    pub of_spans: bool,
    pub totals: [SampleSum; 2],
    /// Also of the rows that `--percent-limit` leaves out.
    pub has_significant_change: bool,
    pub rows: Vec<DiffRow>,
}

pub struct DiffRow {
    pub function: DiffFunction,
    pub sums: [SampleSum; 2],
    pub share: ShareChange,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct DiffFunction {
    pub name: String,
    pub kernel: bool,
    /// Those that have it, on either side.
    pub modules: BTreeSet<String>,
}

pub fn tables(sides: [EventProfile; 2], options: &DiffOptions) -> Result<Vec<DiffTable>> {
    let names = MatchingNames::new(sides.map(|side| side.profile));
    let (mut functions, mut indices) = (Vec::new(), FxHashMap::default());
    // The index in `functions` of each side's frames.
    let of_frames = sides.map(|EventProfile { profile, .. }| {
        let frames = profile.frames().iter().map(|frame| {
            let index = indices.entry((names.of(frame, profile), frame.kernel));
            let index = *index.or_insert_with_key(|(name, kernel)| {
                functions.push(DiffFunction {
                    name: name.clone(),
                    kernel: *kernel,
                    modules: BTreeSet::new(),
                });
                functions.len() - 1
            });
            let module = profile.symbols.module(frame.module).name();
            functions[index].modules.insert(module.into());
            index
        });
        frames.collect::<Vec<usize>>()
    });
    let stacks = sides.map(|side| side.profile.stacks());
    let table = |events: [usize; 2]| {
        let mut totals = [SampleSum::default(); 2];
        let mut sums: FxHashMap<usize, [SampleSum; 2]> = FxHashMap::default();
        let mut charged = Vec::new();
        for side in 0..2 {
            for stack in stacks[side].iter().filter(|it| it.event == events[side]) {
                totals[side] += SampleSum::of(stack);
                let frames = stack.leaf.iter().chain(stack.frames);
                charged.extend(frames.map(|&frame| of_frames[side][frame as usize]));
                // A function that recurses counts once.
                charged.sort_unstable();
                charged.dedup();
                for function in charged.drain(..) {
                    sums.entry(function).or_default()[side] += SampleSum::of(stack);
                }
            }
        }
        let rows = sums.iter().map(|(&function, &parts)| DiffRow {
            function: functions[function].clone(),
            sums: parts,
            share: ShareChange::new(parts, totals, sums.len()),
        });
        let is_shown = |row: &DiffRow| row.share.change().abs() >= options.percent_limit;
        let events = [0, 1].map(|side| &sides[side].events[events[side]]);
        DiffTable {
            events: events.map(|event| printable(event.name.as_bytes()).into_owned()),
            of_spans: events.into_iter().all(is_span),
            totals,
            has_significant_change: rows.clone().any(|row| row.share.is_significant()),
            rows: sorted(rows.filter(is_shown).collect()),
        }
    };
    Ok(pair_events(sides)?.into_iter().map(table).collect())
}

/// The largest change first. What one function gains, others lose, so the largest gain goes before
/// losses that exceed it only by noise.
fn sorted(mut rows: Vec<DiffRow>) -> Vec<DiffRow> {
    rows.sort_unstable_by(|a, b| {
        let (of_a, of_b) = (a.share.change(), b.share.change());
        (of_b.abs().total_cmp(&of_a.abs()))
            .then(of_b.total_cmp(&of_a))
            .then(b.share.shares[1].total_cmp(&a.share.shares[1]))
            .then_with(|| a.function.cmp(&b.function))
    });
    if let Some(gain) = rows.iter().position(|row| row.share.change() > 0.0)
        && let (largest, share) = (rows[0].share.change().abs(), rows[gain].share)
        && share.is_significant()
        && largest <= share.change() + share.noise
    {
        rows[..=gain].rotate_right(1);
    }
    rows
}
