//! The profile that a report asks for, and its frames as values under the sort keys.

use super::ReportOptions;
use super::graph::{GraphKind, StackOrder};
use crate::profile::{
    FrameDetail, FrameId, Function, FunctionName, KeyValue, KeyValueId, Profile, ProfileOptions,
    SortKey, Stack, StacksKept, admits, source_line,
};

fn shows_source(keys: &[SortKey]) -> bool {
    keys.contains(&SortKey::SrcLine) || keys.contains(&SortKey::SrcFile)
}

pub fn profile_options(keys: &[SortKey], stacks: bool, options: &ReportOptions) -> ProfileOptions {
    let restricted = !(options.dsos.is_empty() && options.functions.is_empty());
    ProfileOptions {
        unit: options.unit,
        only: options.only.clone(),
        hide_unresolved: options.hide_unresolved,
        labels: keys.iter().filter(|k| !k.is_of_code()).cloned().collect(),
        leaf: restricted || keys.iter().any(SortKey::is_of_code),
        stacks: match stacks && (!options.no_children || options.graph.shape != GraphKind::None) {
            true => StacksKept::Recorded,
            false => StacksKept::None,
        },
        max_stack: options.max_stack,
        inline: options.inline,
        detail: match shows_source(keys) {
            true => FrameDetail::Line,
            false => FrameDetail::Function,
        },
        symbols: options.symbols.clone(),
        ..ProfileOptions::default()
    }
}

/// A frame's values under the sort keys of code.
pub struct FrameValues {
    pub function: KeyValueId,
    pub dso: KeyValueId,
    line: KeyValueId,
    file: KeyValueId,
    pub kernel: bool,
    /// Whether `--dsos` and `--symbols` admit it.
    pub admitted: bool,
}

impl FrameValues {
    fn new(profile: &mut Profile, id: usize, with_source: bool, options: &ReportOptions) -> Self {
        let (frame, symbols) = (profile.frames()[id].clone(), &profile.symbols);
        let module = symbols.module(frame.module);
        let symbol = frame.symbol.map(|id| symbols.symbol(id));
        let (name, inlined) = (frame.name(symbols), frame.inlined().is_some());
        let (address, offset) = frame.address.unwrap_or_default();
        // The copies of an inlined function are one function, wherever they are.
        let start = symbol.filter(|_| !inlined).map_or(0, |symbol| symbol.start);
        let function = Function {
            name: name.map_or(FunctionName::Unknown(offset), |name| {
                FunctionName::Known(name.into())
            }),
            kernel: frame.kernel,
            inlined,
            start: (frame.module.index(), start),
        };
        let source = frame.source.as_deref();
        let file = source.and_then(|source| source.file.as_deref()?.rsplit('/').next());
        let within = symbol.map(|symbol| (symbol.name, address.wrapping_sub(symbol.start)));
        let line = match with_source {
            true => source_line(source, within, module.name(), offset),
            false => String::new(),
        };
        let (dsos, values) = (&options.dsos, &mut profile.values);
        Self {
            function: values.intern(KeyValue::Function(function)),
            dso: values.text(module.name().as_bytes()),
            line: values.text(line.as_bytes()),
            file: values.text(file.unwrap_or_default().as_bytes()),
            kernel: frame.kernel,
            admitted: (admits(dsos, module.name()) || admits(dsos, module.path()))
                && admits(&options.functions, name.unwrap_or_default()),
        }
    }

    pub fn get(&self, key: &SortKey) -> Option<KeyValueId> {
        match key {
            SortKey::Dso => Some(self.dso),
            SortKey::Symbol => Some(self.function),
            SortKey::SrcLine => Some(self.line),
            SortKey::SrcFile => Some(self.file),
            _ => None,
        }
    }
}

/// A stack, and its functions in the order that the graph is drawn.
pub type DrawnStack<'a> = (Stack<'a>, Box<[KeyValueId]>);

/// What the tables are made from.
pub struct ReportInput<'a> {
    pub profile: &'a Profile,
    pub keys: Vec<SortKey>,
    /// Where the keys that are not of code are among the profile's labels, which may be more.
    label_positions: Vec<usize>,
    /// Whether a function is also charged with what it called.
    pub children: bool,
    pub order: StackOrder,
    /// By [`FrameId`].
    pub frames: Vec<FrameValues>,
    pub stacks: Vec<DrawnStack<'a>>,
}

impl<'a> ReportInput<'a> {
    pub fn new(
        profile: &'a mut Profile,
        keys: Vec<SortKey>,
        children: bool,
        options: &ReportOptions,
    ) -> Self {
        let frames: Vec<_> = (0..profile.frames().len())
            .map(|id| FrameValues::new(profile, id, shows_source(&keys), options))
            .collect();
        let order = options.graph.order.unwrap_or(match children {
            true => StackOrder::Caller,
            false => StackOrder::Callee,
        });
        let draw = |stack: Stack<'a>| {
            let function = |id: FrameId| frames[id as usize].function;
            (stack, order.of(stack.frames).map(function).collect())
        };
        Self {
            profile,
            stacks: profile.stacks().into_iter().map(draw).collect(),
            label_positions: (keys.iter().filter_map(|key| profile.label_position(key))).collect(),
            keys,
            children,
            order,
            frames,
        }
    }

    /// The values of `stack` under the keys that are not of code.
    pub fn labels(&self, stack: &Stack) -> impl Iterator<Item = KeyValueId> {
        self.label_positions.iter().map(|&at| stack.label(at))
    }
}
