//! Writes a graph's boxes as `Row`s of `page.js`. There may be millions, so only one path is held.

use std::io::{self, Write};

use super::super::options::StackWeight;
use super::super::stacks::{FlameGraph, FlameStacks, OWN};
use crate::profile::{SampleSum, ShareChange};

/// A box is complete after its callees. So the paths are taken from the last, and the list is the
/// reverse of the one in which each caller comes before its callees.
pub fn write(
    out: &mut dyn Write,
    stacks: &FlameStacks,
    graph: &FlameGraph,
    measure: StackWeight,
    has_base: bool,
) -> io::Result<()> {
    let measured = |sums: [SampleSum; 2]| match measure {
        StackWeight::Period => sums,
        StackWeight::Samples => sums.map(SampleSum::unweighted),
    };
    let (totals, mut text) = (measured(graph.totals()), Vec::new());
    let mut put = |frame: usize, depth: usize, sums: [SampleSum; 2]| {
        let [base, own] = sums.map(|sum| sum.weight);
        let significant =
            has_base && ShareChange::new(sums, totals, graph.stack_count()).is_significant();
        let figures = [frame as u64, depth as u64, own.period, own.samples];
        let of_base = [base.period, base.samples, significant.into()];
        text.clear();
        for figure in figures.iter().chain(of_base.iter().filter(|_| has_base)) {
            text.push(if text.is_empty() { b'[' } else { b',' });
            text.extend(itoa::Buffer::new().format(*figure).bytes());
        }
        text.extend(if depth > 0 { &b"],"[..] } else { b"]" });
        out.write_all(&text)
    };
    // The boxes of the previous path, without the root.
    let mut open: Vec<(usize, [SampleSum; 2])> = Vec::new();
    let paths = stacks.paths(graph).rev();
    for (path, sums) in paths.chain([Default::default()]) {
        let shared = open.iter().zip(&path).take_while(|(a, b)| a.0 == **b);
        let shared = shared.count();
        while open.len() > shared
            && let Some((frame, sums)) = open.pop()
        {
            put(frame, open.len() + 1, sums)?;
        }
        open.extend(path[shared..].iter().map(|&it| (it, Default::default())));
        let sums = measured(sums);
        for (_, total) in &mut open {
            (0..=OWN).for_each(|side| total[side] += sums[side]);
        }
    }
    put(0, 0, totals)
}
