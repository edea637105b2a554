//! The call graph under a row: the options of `-g`, and perf's drawing of it.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::str::FromStr;

use crate::profile::{FrameId, KeyValueId, KeyValues, percent};
use crate::text::did_you_mean;

const MARGIN: &str = "            ";
const STEP: &str = "          ";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphKind {
    /// A tree, with shares of the whole profile.
    Graph,
    /// A tree, with shares of the parent branch.
    Fractal,
    Flat,
    Folded,
    None,
}

/// Which end of a stack comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackOrder {
    Caller,
    Callee,
}

impl StackOrder {
    /// `frames`, which are innermost first, in this order.
    pub(super) fn of(self, frames: &[FrameId]) -> impl Iterator<Item = FrameId> {
        (0..frames.len()).map(move |index| match self {
            Self::Caller => frames[frames.len() - 1 - index],
            Self::Callee => frames[index],
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum GraphValue {
    Percent,
    Period,
    Count,
}

/// `-g SHAPE,THRESHOLD,ORDER,VALUE`, each part optional.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GraphOptions {
    pub shape: GraphKind,
    /// The least percentage that a branch needs to be shown.
    threshold: f64,
    pub order: Option<StackOrder>,
    value: GraphValue,
}

impl Default for GraphOptions {
    fn default() -> Self {
        Self {
            shape: GraphKind::Graph,
            threshold: 0.5,
            order: None,
            value: GraphValue::Percent,
        }
    }
}

impl FromStr for GraphOptions {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const WORDS: &str = "graph fractal flat folded none caller callee percent period count";
        let mut options = Self::default();
        for word in text.split(',').map(str::trim) {
            match word {
                "graph" => options.shape = GraphKind::Graph,
                "fractal" => options.shape = GraphKind::Fractal,
                "flat" => options.shape = GraphKind::Flat,
                "folded" => options.shape = GraphKind::Folded,
                "none" => options.shape = GraphKind::None,
                "caller" => options.order = Some(StackOrder::Caller),
                "callee" => options.order = Some(StackOrder::Callee),
                "percent" => options.value = GraphValue::Percent,
                "period" => options.value = GraphValue::Period,
                "count" => options.value = GraphValue::Count,
                "function" | "" => {}
                _ => {
                    let threshold = word.parse().ok().filter(|t| (0.0..=100.0).contains(t));
                    options.threshold = threshold.ok_or_else(|| {
                        let near = did_you_mean(word, WORDS.split(' '));
                        format!("{word} is neither a percentage nor one of: {WORDS}{near}")
                    })?;
                }
            }
        }
        Ok(options)
    }
}

/// A sequence of functions, and the weight of the samples that took it.
#[derive(Clone, Copy)]
pub struct WeightedPath<'a> {
    pub frames: &'a [KeyValueId],
    pub period: u64,
    pub samples: u64,
}

/// Paths that start alike. `frames` is all that they share; `paths` are sorted, and go on from
/// there.
struct GraphBranch<'a> {
    whole: WeightedPath<'a>,
    paths: &'a [WeightedPath<'a>],
    depth: usize,
}

fn merged<'a>(frames: &'a [KeyValueId], paths: &[WeightedPath]) -> WeightedPath<'a> {
    let sum = |of: fn(&WeightedPath) -> u64| paths.iter().map(of).fold(0, u64::saturating_add);
    WeightedPath {
        frames,
        period: sum(|path| path.period),
        samples: sum(|path| path.samples),
    }
}

/// Draws the graphs of one table.
pub struct GraphPrinter<'a> {
    pub options: GraphOptions,
    pub cells: &'a KeyValues,
    /// The period of the whole table.
    pub total: u64,
    /// Whether each row starts with its function, which the graph then need not repeat.
    pub led_by_symbol: bool,
}

impl GraphPrinter<'_> {
    /// The distinct paths that pass the threshold, heaviest first.
    pub fn distinct<'a>(&self, mut paths: Vec<WeightedPath<'a>>) -> Vec<WeightedPath<'a>> {
        paths.sort_unstable_by_key(|path| path.frames);
        let mut distinct: Vec<WeightedPath> = paths
            .chunk_by(|a, b| a.frames == b.frames)
            .map(|same| merged(same[0].frames, same))
            .filter(|path| !path.frames.is_empty() && self.passes(path.period, self.total))
            .collect();
        distinct.sort_by_key(|path| Reverse(path.period));
        distinct
    }

    /// Draws the `paths` of a row whose period is `period`.
    pub fn draw(
        &self,
        out: &mut impl Write,
        paths: Vec<WeightedPath>,
        period: u64,
    ) -> io::Result<()> {
        if matches!(self.options.shape, GraphKind::Graph | GraphKind::Fractal) {
            return self.tree(out, paths, period);
        }
        for path in self.distinct(paths) {
            let names: Vec<String> = path.frames.iter().map(|&f| self.cells.frame(f)).collect();
            let value = self.value(&path, self.total);
            if self.options.shape == GraphKind::Folded {
                writeln!(out, "{value} {}", names.join(";"))?;
                continue;
            }
            writeln!(out, " {STEP}{value}")?;
            for name in names {
                writeln!(out, "{MARGIN}    {name}")?;
            }
            writeln!(out)?;
        }
        Ok(())
    }

    fn passes(&self, period: u64, of: u64) -> bool {
        period >= (of as f64 * (self.options.threshold / 100.0)) as u64
    }

    fn value(&self, path: &WeightedPath, of: u64) -> String {
        match self.options.value {
            GraphValue::Percent => format!("{:.2}%", percent(path.period, of)),
            GraphValue::Period => path.period.to_string(),
            GraphValue::Count => path.samples.to_string(),
        }
    }

    /// What the branches of a parent with this period are measured against.
    fn base(&self, parent: u64) -> u64 {
        match self.options.shape {
            GraphKind::Fractal => parent,
            _ => self.total,
        }
    }

    /// Where sorted `paths`, alike up to `depth`, part ways.
    fn branches<'a>(
        &self,
        paths: &'a [WeightedPath<'a>],
        depth: usize,
        base: u64,
    ) -> Vec<GraphBranch<'a>> {
        let branch = |paths: &'a [WeightedPath<'a>]| {
            let (first, last) = (&paths[0].frames[depth..], &paths.last()?.frames[depth..]);
            let shared = first.iter().zip(last).take_while(|(a, b)| a == b).count();
            let whole = merged(&first[..shared], paths);
            let depth = depth + shared;
            (shared > 0 && self.passes(whole.period, base)).then_some(GraphBranch {
                whole,
                paths,
                depth,
            })
        };
        let mut branches: Vec<GraphBranch> = paths
            .chunk_by(|a, b| a.frames.get(depth) == b.frames.get(depth))
            .filter_map(branch)
            .collect();
        branches.sort_by_key(|branch| Reverse(branch.whole.period));
        branches
    }

    fn tree(
        &self,
        out: &mut impl Write,
        mut paths: Vec<WeightedPath>,
        period: u64,
    ) -> io::Result<()> {
        paths.sort_unstable_by_key(|path| path.frames);
        let mut branches = self.branches(&paths, 0, self.base(period));
        let mut margin = MARGIN.to_owned();
        let mut drawn = false;
        // A trunk that carries the whole row needs no percentage.
        if let [trunk] = &branches[..]
            && trunk.whole.period == period
        {
            for &frame in &trunk.whole.frames[usize::from(self.led_by_symbol)..] {
                let name = self.cells.frame(frame);
                if drawn {
                    writeln!(out, "{margin}{name}")?;
                } else {
                    writeln!(out, "{margin}|\n{margin}---{name}")?;
                    margin.push_str("   ");
                    drawn = true;
                }
            }
            branches = self.branches(trunk.paths, trunk.depth, self.base(period));
        }
        self.forks(out, &branches, &margin, period)?;
        if drawn || !branches.is_empty() {
            writeln!(out)?;
        }
        Ok(())
    }

    fn forks(
        &self,
        out: &mut impl Write,
        branches: &[GraphBranch],
        margin: &str,
        parent: u64,
    ) -> io::Result<()> {
        for (index, branch) in branches.iter().enumerate() {
            let bar = if index + 1 < branches.len() { '|' } else { ' ' };
            let inner = format!("{margin}{bar}{STEP}");
            let value = self.value(&branch.whole, self.base(parent));
            let mut lead = format!("{margin}|\n{margin}{bar}--{value}--");
            for &frame in branch.whole.frames {
                writeln!(out, "{lead}{}", self.cells.frame(frame))?;
                lead.clone_from(&inner);
            }
            let period = branch.whole.period;
            let twigs = self.branches(branch.paths, branch.depth, self.base(period));
            self.forks(out, &twigs, &inner, period)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The drawing of stacks whose functions are letters.
    fn drawing(options: &str, stacks: &[(&str, u64)]) -> String {
        let mut cells = KeyValues::default();
        let frames = |(stack, _): &(&str, u64)| stack.bytes().map(|f| cells.text(&[f])).collect();
        let frames: Vec<Vec<KeyValueId>> = stacks.iter().map(frames).collect();
        let paths = frames
            .iter()
            .zip(stacks)
            .map(|(frames, &(_, period))| WeightedPath {
                frames,
                period,
                samples: 1,
            });
        let printer = GraphPrinter {
            options: options.parse().unwrap(),
            cells: &cells,
            total: 1000,
            led_by_symbol: false,
        };
        let mut out = Vec::new();
        let period = stacks.iter().map(|&(_, period)| period).sum();
        printer.draw(&mut out, paths.collect(), period).unwrap();
        String::from_utf8(out)
            .unwrap()
            .replace(&format!("\n{MARGIN}"), "\n")
    }

    const STACKS: [(&str, u64); 5] = [("mab", 100), ("mc", 296), ("mab", 50), ("m", 50), ("md", 4)];

    #[test]
    fn a_tree_has_a_trunk_and_its_heaviest_branch_first() {
        let expected = "|\n---m\n   |\n   |--29.60%--c\n   |\n    --15.00%--a\n              b";
        assert_eq!(drawing("graph", &STACKS).trim(), expected);
    }

    #[test]
    fn a_fractal_measures_against_the_parent() {
        let tree = drawing("fractal", &STACKS);
        assert!(
            tree.contains("--59.20%--c") && tree.contains("--0.80%--d"),
            "{tree}"
        );
    }

    #[test]
    fn folded_stacks_are_merged() {
        assert_eq!(drawing("folded,10,count", &STACKS), "1 m;c\n2 m;a;b\n");
    }

    #[test]
    fn a_mistyped_word_gets_a_near_match() {
        let error = "graph,calle".parse::<GraphOptions>().unwrap_err();
        assert!(error.contains("did you mean callee or caller"), "{error}");
    }
}
