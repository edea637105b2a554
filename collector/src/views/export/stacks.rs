//! A profile's stacks as folded stacks and flame graphs show them: by name, under their command.
//!
//! Beside a base, they are those of two profiles. Those have no commands, so that renamed programs
//! match. Each pair of values is then of the base and of the profile itself.

use std::cmp::Ordering;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::options::{ExportOptions, StackWeight};
use crate::perfdata::{EventDesc, Reader, attr::sample};
use crate::profile::{
    EventProfile, Frame, KeyValueId, MatchingNames, Profile, ProfileOptions, SampleSum, SortKey,
    Stack, StacksKept, is_library, is_span, pair_events, without_version,
};
use crate::symbols::Symbolizer;
use crate::text::printable;

/// What decides a frame's colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FlameKind {
    /// The root, the commands above it, and the mark of an unfinished span.
    Task,
    Program,
    Library,
    Kernel,
    Jit,
    Unknown,
}

/// A function or a command. Its text is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct FlameFrame {
    pub name: String,
    pub module: String,
    pub kind: FlameKind,
    pub inlined: bool,
}

pub fn profile_options(options: &ExportOptions) -> ProfileOptions {
    ProfileOptions {
        only: options.selection(),
        labels: vec![SortKey::Comm],
        stacks: StacksKept::All,
        inline: options.inline,
        merge_unnamed: true,
        symbols: options.symbols.clone(),
        ..ProfileOptions::default()
    }
}

/// It has at least one sample.
pub fn read_profile(reader: &mut Reader, options: &ExportOptions) -> Result<Profile> {
    let profile = Profile::read(reader, profile_options(options))?;
    check_samples(&profile, options)?;
    Ok(profile)
}

/// Refuses a profile with no sample, and warns of one with no callers.
pub fn check_samples(profile: &Profile, options: &ExportOptions) -> Result<()> {
    ensure!(!profile.is_empty(), options.selection().why_empty());
    if let Some(warning) = profile.broken_stacks.warning() {
        log::warn!("{warning}");
    } else if !profile.has_callers {
        log::warn!("the samples have no callers; record with -g or --call-graph auto to get them");
    }
    Ok(())
}

const BASE: usize = 0;
pub const OWN: usize = 1;

/// The stacks of one event.
pub struct FlameGraph<'a> {
    /// It is safe to print.
    pub name: String,
    is_span: bool,
    /// Each with its side. They are in the order of their names, so that two graphs can be compared.
    stacks: Vec<(usize, Stack<'a>)>,
}

impl<'a> FlameGraph<'a> {
    fn new(event: &EventDesc) -> Self {
        Self {
            name: printable(event.name.as_bytes()).into_owned(),
            is_span: is_span(event),
            stacks: Vec::new(),
        }
    }

    /// Whether its stacks weigh nanoseconds.
    pub fn is_timed(&self, measure: StackWeight) -> bool {
        self.is_span && measure == StackWeight::Period
    }

    pub fn totals(&self) -> [SampleSum; 2] {
        sums(&self.stacks)
    }

    pub fn stack_count(&self) -> usize {
        self.stacks.len()
    }
}

fn sums(stacks: &[(usize, Stack)]) -> [SampleSum; 2] {
    let mut sums = [SampleSum::default(); 2];
    for (side, stack) in stacks {
        sums[*side] += SampleSum::of(stack);
    }
    sums
}

pub struct FlameStacks<'a> {
    /// The first is the root's.
    pub frames: Vec<FlameFrame>,
    /// One for each event that has samples.
    pub graphs: Vec<FlameGraph<'a>>,
    /// The index in `frames` of each of a profile's frames, and of each command.
    of_code: [Vec<usize>; 2],
    of_task: FxHashMap<KeyValueId, usize>,
    /// The index in `frames` of the mark that tops the stack of an unfinished span.
    unfinished: usize,
}

impl<'a> FlameStacks<'a> {
    pub fn new(profile: &'a Profile, events: &[EventDesc], options: &ExportOptions) -> Self {
        let (mut all, mut ids) = (Self::empty(), FxHashMap::default());
        let mut intern = |frame: FlameFrame| {
            *ids.entry(frame).or_insert_with_key(|frame| {
                all.frames.push(frame.clone());
                all.frames.len() - 1
            })
        };
        let (stacks, mut by_function) = (profile.stacks(), FxHashMap::default());
        let mut of_code = vec![0; profile.frames().len()];
        for stack in &stacks {
            for comm in stack.labels() {
                let frame = || intern(FlameFrame::task(profile.values[comm].to_string(), "task"));
                all.of_task.entry(comm).or_insert_with(frame);
            }
            let unwound = events[stack.event].attr.sample_type & sample::STACK_USER != 0;
            for &id in stack.frames.iter().rev() {
                if of_code[id as usize] == 0 {
                    // Without inlined calls, all unmapped code is one frame, the kernel's too.
                    let frame = &profile.frames()[id as usize];
                    let kernel = frame.kernel && options.inline.unwrap_or(unwound);
                    of_code[id as usize] = *by_function
                        .entry((frame.module, frame.symbol, frame.inlined(), kernel))
                        .or_insert_with(|| intern(FlameFrame::code(frame, &profile.symbols)));
                }
            }
        }
        all.of_code[OWN] = of_code;
        let mut graphs: Vec<_> = events.iter().map(FlameGraph::new).collect();
        for stack in stacks {
            graphs[stack.event].stacks.push((OWN, stack));
        }
        graphs.retain(|graph| !graph.stacks.is_empty());
        all.with(graphs)
    }

    /// The profiles have no labels.
    pub fn beside_base(sides: [EventProfile<'a>; 2]) -> Result<Self> {
        let (mut all, mut ids) = (Self::empty(), FxHashMap::default());
        let names = MatchingNames::new(sides.map(|side| side.profile));
        let pairs = pair_events(sides)?;
        let graph = |pair: &[usize; 2]| FlameGraph::new(&sides[OWN].events[pair[OWN]]);
        let mut graphs: Vec<_> = pairs.iter().map(graph).collect();
        // A frame that both have shows its new module.
        for side in [OWN, BASE] {
            let profile = sides[side].profile;
            for frame in profile.frames() {
                let id = ids.entry((names.of(frame, profile), frame.kernel));
                all.of_code[side].push(*id.or_insert_with_key(|(name, _)| {
                    all.frames.push(FlameFrame {
                        name: name.clone(),
                        ..FlameFrame::code(frame, &profile.symbols)
                    });
                    all.frames.len() - 1
                }));
            }
            for stack in profile.stacks() {
                if let Some(graph) = pairs.iter().position(|pair| pair[side] == stack.event) {
                    graphs[graph].stacks.push((side, stack));
                }
            }
        }
        Ok(all.with(graphs))
    }

    fn empty() -> Self {
        Self {
            frames: vec![FlameFrame::task("all".into(), "")],
            graphs: Vec::new(),
            of_code: Default::default(),
            of_task: FxHashMap::default(),
            unfinished: 0,
        }
    }

    fn with(mut self, mut graphs: Vec<FlameGraph<'a>>) -> Self {
        let mut stacks = graphs.iter().flat_map(|graph| &graph.stacks);
        if stacks.any(|(_, stack)| stack.unfinished) {
            self.unfinished = self.frames.len();
            (self.frames).push(FlameFrame::task("[unfinished]".into(), ""));
        }
        for graph in &mut graphs {
            graph.stacks.sort_unstable_by(|a, b| self.order(a, b));
        }
        Self { graphs, ..self }
    }

    /// The indices in `frames`, from the command to the leaf.
    fn path(&self, (side, stack): &(usize, Stack)) -> impl Iterator<Item = usize> {
        let task = stack.labels().map(|comm| self.of_task[&comm]);
        task.chain((stack.frames.iter().rev()).map(|&id| self.of_code[*side][id as usize]))
            .chain(stack.unfinished.then_some(self.unfinished))
    }

    fn order(&self, a: &(usize, Stack), b: &(usize, Stack)) -> Ordering {
        let len = |(_, stack): &(usize, Stack)| stack.frames.len() + usize::from(stack.unfinished);
        match self.path(a).zip(self.path(b)).find(|(a, b)| a != b) {
            Some((a, b)) => self.frames[a].cmp(&self.frames[b]),
            None => len(a).cmp(&len(b)),
        }
    }

    /// The distinct paths of `graph`, in order.
    pub fn paths(
        &self,
        graph: &FlameGraph,
    ) -> impl DoubleEndedIterator<Item = (Vec<usize>, [SampleSum; 2])> {
        let alike = graph.stacks.chunk_by(|a, b| self.order(a, b).is_eq());
        alike.map(|same| (self.path(&same[0]).collect(), sums(same)))
    }
}

impl FlameFrame {
    fn task(name: String, module: &str) -> Self {
        Self {
            name,
            module: module.into(),
            kind: FlameKind::Task,
            inlined: false,
        }
    }

    /// Code without a symbol is named after its module.
    fn code(frame: &Frame, symbols: &Symbolizer) -> Self {
        let module = symbols.module(frame.module).name();
        let name = match (frame.inlined(), frame.symbol) {
            (Some(name), _) => name.to_owned(),
            (_, Some(id)) => without_version(symbols.symbol(id).name).to_owned(),
            _ if module.starts_with('[') => module.to_owned(),
            _ => format!("[{module}]"),
        };
        let kind = match module {
            _ if frame.kernel => FlameKind::Kernel,
            _ if frame.symbol.is_none() => FlameKind::Unknown,
            _ if module.starts_with("[JIT]") => FlameKind::Jit,
            _ if is_library(module) => FlameKind::Library,
            _ => FlameKind::Program,
        };
        Self {
            name,
            module: module.into(),
            kind,
            inlined: frame.inlined().is_some(),
        }
    }
}
