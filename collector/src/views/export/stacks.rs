//! A profile's stacks as folded stacks and flame graphs show them: by name, under their command.

use std::cmp::Ordering;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::options::{ExportOptions, StackWeight};
use crate::perfdata::{EventDesc, Reader, attr::sample};
use crate::profile::{
    Frame, KeyValueId, Profile, ProfileOptions, SortKey, Stack, StacksKept, Weight, is_span,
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

pub struct FlameEvent {
    /// It is safe to print.
    pub name: String,
    is_span: bool,
}

impl FlameEvent {
    /// Whether its stacks weigh nanoseconds.
    pub fn is_timed(&self, measure: StackWeight) -> bool {
        self.is_span && measure == StackWeight::Period
    }
}

/// It has at least one sample.
pub fn read_profile(reader: &mut Reader, options: &ExportOptions) -> Result<Profile> {
    let wanted = ProfileOptions {
        only: options.selection(),
        labels: vec![SortKey::Comm],
        stacks: StacksKept::All,
        inline: options.inline,
        merge_unnamed: true,
        symbols: options.symbols.clone(),
        ..ProfileOptions::default()
    };
    let profile = Profile::read(reader, wanted)?;
    check_samples(&profile, options)?;
    Ok(profile)
}

/// Refuses a profile with no sample, and warns of one with no callers.
pub fn check_samples(profile: &Profile, options: &ExportOptions) -> Result<()> {
    match options.events.is_empty() && options.time.is_none() {
        true => ensure!(!profile.is_empty(), "the recording has no samples"),
        false => ensure!(
            !profile.is_empty(),
            "no sample is within --event and --time"
        ),
    }
    if !profile.has_callers {
        log::warn!("the samples have no callers; record with -g or --call-graph dwarf to get them");
    }
    Ok(())
}

pub struct FlameStacks<'a> {
    /// The first is the root's.
    pub frames: Vec<FlameFrame>,
    /// The index in `frames` of each of the profile's frames, and of each command.
    of_code: Vec<usize>,
    of_task: FxHashMap<KeyValueId, usize>,
    /// The index in `frames` of the mark that tops the stack of an unfinished span.
    unfinished: Option<usize>,
    /// By event, and then by name so that two graphs can be compared.
    stacks: Vec<Stack<'a>>,
    events: &'a [EventDesc],
}

impl<'a> FlameStacks<'a> {
    pub fn new(profile: &'a Profile, events: &'a [EventDesc], options: &ExportOptions) -> Self {
        let (mut frames, mut ids) = (Vec::new(), FxHashMap::default());
        let mut intern = |frame: FlameFrame| {
            *ids.entry(frame).or_insert_with_key(|frame| {
                frames.push(frame.clone());
                frames.len() - 1
            })
        };
        intern(FlameFrame::task("all".into(), ""));
        let mut stacks = profile.stacks();
        let mut of_code = vec![0; profile.frames().len()];
        let (mut of_task, mut by_function) = (FxHashMap::default(), FxHashMap::default());
        for stack in &stacks {
            for comm in stack.labels() {
                let frame = || intern(FlameFrame::task(profile.values[comm].to_string(), "task"));
                of_task.entry(comm).or_insert_with(frame);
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
        let unfinished = (stacks.iter().any(|stack| stack.unfinished))
            .then(|| intern(FlameFrame::task("[unfinished]".into(), "")));
        let unsorted = Self {
            frames,
            of_code,
            of_task,
            unfinished,
            stacks: Vec::new(),
            events,
        };
        stacks.sort_unstable_by(|a, b| a.event.cmp(&b.event).then_with(|| unsorted.order(a, b)));
        Self { stacks, ..unsorted }
    }

    /// The indices in `frames`, from the command to the leaf.
    fn path(&self, stack: &Stack) -> impl Iterator<Item = usize> {
        let task = stack.labels().map(|comm| self.of_task[&comm]);
        task.chain((stack.frames.iter().rev()).map(|&id| self.of_code[id as usize]))
            .chain(self.unfinished.filter(|_| stack.unfinished))
    }

    fn order(&self, a: &Stack, b: &Stack) -> Ordering {
        match self.path(a).zip(self.path(b)).find(|(a, b)| a != b) {
            Some((a, b)) => self.frames[a].cmp(&self.frames[b]),
            None => (a.frames.len() + usize::from(a.unfinished))
                .cmp(&(b.frames.len() + usize::from(b.unfinished))),
        }
    }

    /// Each event that has samples, and its distinct paths in order.
    pub fn events(
        &self,
    ) -> impl Iterator<Item = (FlameEvent, impl Iterator<Item = (Vec<usize>, Weight)>)> {
        let events = self.stacks.chunk_by(|a, b| a.event == b.event);
        events.map(|stacks| {
            let paths = stacks
                .chunk_by(|a, b| self.order(a, b).is_eq())
                .map(|same| {
                    let mut weight = Weight::default();
                    same.iter().for_each(|stack| weight += stack.weight);
                    (self.path(&same[0]).collect(), weight)
                });
            let event = &self.events[stacks[0].event];
            let event = FlameEvent {
                name: printable(event.name.as_bytes()).into_owned(),
                is_span: is_span(event),
            };
            (event, paths)
        })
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

/// Whether a module of this name is no program: a shared object, or code with no file.
pub fn is_library(module: &str) -> bool {
    module.starts_with('[') || module.ends_with(".so") || module.contains(".so.")
}

/// `read` from `read@@GLIBC_2.2.5`, which would fill a narrow box.
fn without_version(name: &str) -> &str {
    name.split_once("@@").map_or(name, |(name, _)| name)
}
