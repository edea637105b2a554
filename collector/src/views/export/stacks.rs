//! Reduces samples to a call tree for each event, whose size follows the distinct stacks.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::ExportOptions;
use crate::perfdata::{Reader, Record, Sample};
use crate::symbols::{CodeLocation, ModuleId, SymbolId, Symbolizer};
use crate::text::printable;
use crate::views::report::Weight;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// The root, and the commands above it.
    Task,
    Program,
    Library,
    Kernel,
    Jit,
    Unknown,
}

/// A function. Its text is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Frame {
    pub name: String,
    pub module: String,
    pub kind: Kind,
    pub inlined: bool,
}

/// A frame at the end of one path from the root.
#[derive(Default)]
pub struct Node {
    /// An index into [`Stacks::frames`].
    pub frame: usize,
    /// The samples that ended here.
    pub own: Weight,
    /// Those and its callees'.
    pub total: Weight,
    caller: usize,
    callees: Vec<usize>,
}

/// The stacks of one event.
pub struct Tree {
    pub event: String,
    /// The root is first, and a caller is before its callees.
    nodes: Vec<Node>,
    by_call: FxHashMap<(usize, usize), usize>,
}

pub struct Stacks {
    pub frames: Vec<Frame>,
    /// Of the events with samples, in the recording's order. There is at least one.
    pub trees: Vec<Tree>,
}

impl Stacks {
    pub fn read(reader: &mut Reader, options: &ExportOptions) -> Result<Self> {
        let mut symbols = Symbolizer::new(options.symbols.clone(), reader.metadata());
        let mut frames = Frames::new();
        let mut trees = BTreeMap::new();
        let mut stack = Vec::new();
        let mut has_callers = false;
        while let Some(record) = reader.next_record()? {
            match &record {
                Record::Sample(sample) if options.takes(sample) => {
                    symbols.stack(sample, &mut stack);
                    has_callers |= stack.len() > 1;
                    let tree = trees
                        .entry(sample.event)
                        .or_insert_with(|| Tree::new(sample));
                    let inline = options.inline.unwrap_or(!sample.stack.is_empty());
                    let mut node =
                        tree.callee(0, frames.of_task(&symbols.tasks().name(sample.tid)));
                    // Calls between a module's unnamed functions would only stack up the same box.
                    stack.dedup_by(|a, b| a.module == b.module && a.symbol.or(b.symbol).is_none());
                    for &at in stack.iter().rev() {
                        let called = frames.of_code(at, inline, &mut symbols).iter();
                        node = called.fold(node, |node, &frame| tree.callee(node, frame));
                    }
                    tree.nodes[node].own += Weight {
                        period: sample.period,
                        samples: 1,
                    };
                }
                other => symbols.observe(other),
            }
        }
        match options.events.is_empty() && options.time.is_none() {
            true => ensure!(!trees.is_empty(), "the recording has no samples"),
            false => ensure!(!trees.is_empty(), "no sample is within --event and --time"),
        }
        if !has_callers {
            log::warn!(
                "the samples have no callers; record with -g or --call-graph dwarf to get them"
            );
        }
        let frames = frames.table.list;
        let trees = trees
            .into_values()
            .map(|tree| tree.finish(&frames))
            .collect();
        Ok(Self { frames, trees })
    }
}

impl Tree {
    fn new(sample: &Sample) -> Self {
        Self {
            event: printable(sample.desc.name.as_bytes()).into_owned(),
            nodes: vec![Node::default()],
            by_call: FxHashMap::default(),
        }
    }

    fn callee(&mut self, caller: usize, frame: usize) -> usize {
        *self.by_call.entry((caller, frame)).or_insert_with(|| {
            self.nodes.push(Node {
                frame,
                caller,
                ..Node::default()
            });
            self.nodes.len() - 1
        })
    }

    /// Sums the totals, and orders callees by name so that two graphs can be compared.
    fn finish(mut self, frames: &[Frame]) -> Self {
        self.by_call = FxHashMap::default();
        for index in (0..self.nodes.len()).rev() {
            let mut callees = std::mem::take(&mut self.nodes[index].callees);
            callees.sort_by_key(|&callee| &frames[self.nodes[callee].frame]);
            let node = &mut self.nodes[index];
            node.callees = callees;
            node.total += node.own;
            let (caller, total) = (node.caller, node.total);
            if index > 0 {
                self.nodes[caller].total += total;
                self.nodes[caller].callees.push(index);
            }
        }
        self
    }

    /// Every node with its depth, each before its callees.
    pub fn walk(&self) -> impl Iterator<Item = (usize, &Node)> {
        let mut pending = vec![(0, 0)];
        std::iter::from_fn(move || {
            let (depth, index) = pending.pop()?;
            let node = &self.nodes[index];
            pending.extend(node.callees.iter().rev().map(|&callee| (depth + 1, callee)));
            Some((depth, node))
        })
    }
}

#[derive(Default)]
struct Table {
    list: Vec<Frame>,
    ids: FxHashMap<Frame, usize>,
}

impl Table {
    fn intern(&mut self, frame: Frame) -> usize {
        *self.ids.entry(frame).or_insert_with_key(|frame| {
            self.list.push(frame.clone());
            self.list.len() - 1
        })
    }
}

/// What the frames of a location depend on. The address matters only for inlined calls.
type Place = (ModuleId, Option<SymbolId>, Option<u64>);

/// Numbers the frames, and remembers those of each task and place.
#[derive(Default)]
struct Frames {
    table: Table,
    by_task: FxHashMap<String, usize>,
    by_place: FxHashMap<Place, Vec<usize>>,
}

impl Frames {
    /// Frame 0 is the root's.
    fn new() -> Self {
        let mut frames = Self::default();
        frames.table.intern(Frame::task("all", ""));
        frames
    }

    fn of_task(&mut self, name: &str) -> usize {
        if let Some(&frame) = self.by_task.get(name) {
            return frame;
        }
        let frame = self.table.intern(Frame::task(name, "task"));
        *self.by_task.entry(name.to_owned()).or_insert(frame)
    }

    /// The function of `at`, and with `inline` then those inlined there, outermost first.
    fn of_code(&mut self, at: CodeLocation, inline: bool, symbols: &mut Symbolizer) -> &[usize] {
        let address = inline.then(|| at.address.wrapping_sub(at.after_call.into()));
        self.by_place
            .entry((at.module, at.symbol, address))
            .or_insert_with(|| {
                let own = Frame::code(at, symbols);
                let source = inline.then(|| symbols.inlined(at));
                let source = source.as_deref().unwrap_or_default();
                let names = source
                    .iter()
                    .rev()
                    .skip(1)
                    .filter_map(|call| call.function.clone());
                let calls = names.map(|name| Frame {
                    name,
                    inlined: true,
                    ..own.clone()
                });
                let frames = std::iter::once(own.clone()).chain(calls);
                frames.map(|frame| self.table.intern(frame)).collect()
            })
    }
}

impl Frame {
    fn task(name: &str, module: &str) -> Self {
        Self {
            name: name.into(),
            module: module.into(),
            kind: Kind::Task,
            inlined: false,
        }
    }

    /// The code of a module that has no name is one frame, named after the module.
    fn code(at: CodeLocation, symbols: &Symbolizer) -> Self {
        let module = symbols.module(at.module).name();
        let name = match at.symbol {
            Some(id) => without_version(symbols.symbol(id).name).to_owned(),
            None if module.starts_with('[') => module.to_owned(),
            None => format!("[{module}]"),
        };
        let kind = match module {
            _ if at.kernel => Kind::Kernel,
            _ if at.symbol.is_none() => Kind::Unknown,
            _ if module.starts_with("[JIT]") => Kind::Jit,
            _ if module.starts_with('[') || module.ends_with(".so") || module.contains(".so.") => {
                Kind::Library
            }
            _ => Kind::Program,
        };
        Self {
            name,
            module: module.into(),
            kind,
            inlined: false,
        }
    }
}

/// `read` from `read@@GLIBC_2.2.5`, which would fill a narrow box.
fn without_version(name: &str) -> &str {
    name.split_once("@@").map_or(name, |(name, _)| name)
}
