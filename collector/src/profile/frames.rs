//! Frames: the functions that an address is in. Addresses that a view cannot tell apart share one.

use rustc_hash::FxHashMap;

use crate::symbols::{CodeLocation, ModuleId, SourceFrame, SymbolId, Symbolizer};

/// What tells two frames apart. The coarser it is, the fewer distinct stacks there are to keep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FrameDetail {
    #[default]
    Function,
    /// The source line, or the address where that is not known.
    Line,
    Address,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// It gives the file and the build id.
    pub module: ModuleId,
    /// For an inlined call, the function that holds it.
    pub symbol: Option<SymbolId>,
    pub kernel: bool,
    /// [`CodeLocation::address`] and [`CodeLocation::offset`], unless it stands for many addresses.
    pub address: Option<(u64, u64)>,
    /// With [`FrameDetail::Address`], whether that is a return address.
    pub after_call: bool,
    /// The function of an inlined call, and with [`FrameDetail::Line`] any frame's file and line.
    pub source: Option<Box<SourceFrame>>,
}

impl Frame {
    /// The function's name, if this is an inlined call.
    pub fn inlined(&self) -> Option<&str> {
        self.source.as_ref()?.function.as_deref()
    }

    /// The place that a frame of [`FrameDetail::Address`] stands for.
    pub fn location(&self) -> CodeLocation {
        let (address, offset) = self.address.unwrap_or_default();
        CodeLocation {
            module: self.module,
            offset,
            symbol: self.symbol,
            after_call: self.after_call,
            ..CodeLocation::unknown(address, self.kernel)
        }
    }

    pub fn name<'a>(&'a self, symbols: &'a Symbolizer) -> Option<&'a str> {
        (self.inlined()).or_else(|| Some(symbols.symbol(self.symbol?).name))
    }
}

/// An index into [`super::Profile::frames`].
pub type FrameId = u32;

/// A module, a symbol, an address and flags. Generated code has several symbols at one address.
type LocationKey = (ModuleId, Option<SymbolId>, u64, u8);

/// Every distinct frame: once, but for those that were deferred.
#[derive(Default)]
pub struct FrameTable {
    detail: FrameDetail,
    merge_unnamed: bool,
    pub list: Vec<Frame>,
    ids: FxHashMap<Frame, FrameId>,
    by_location: FxHashMap<LocationKey, Box<[FrameId]>>,
    /// The frames of kernel addresses that have not been looked up.
    deferred: FxHashMap<u64, FrameId>,
}

impl FrameTable {
    pub fn new(detail: FrameDetail, merge_unnamed: bool) -> Self {
        Self {
            detail,
            merge_unnamed,
            ..Self::default()
        }
    }

    /// Appends the frame of `at`. With `inline`, those of the calls inlined there come before it.
    #[inline]
    pub fn push(
        &mut self,
        out: &mut Vec<FrameId>,
        at: CodeLocation,
        inline: bool,
        symbols: &mut Symbolizer,
    ) {
        let with_source = inline || self.detail == FrameDetail::Line;
        if !with_source && self.detail == FrameDetail::Address {
            return out.push(self.intern(self.frame(at, None, None)));
        }
        let by_address = with_source || self.has_address(at, false);
        let address = if by_address { at.address } else { 0 };
        let flags = [at.kernel, inline, by_address, with_source && at.after_call];
        let flags = (flags.into_iter()).fold(0, |bits, flag| bits << 1 | u8::from(flag));
        let key = (at.module, at.symbol, address, flags);
        if let Some(known) = self.by_location.get(&key) {
            return out.extend(known.iter().copied());
        }
        let source = with_source.then(|| symbols.inlined(at));
        let source = source.as_deref().unwrap_or_default();
        let (calls, own) = match source.split_last() {
            Some((outermost, calls)) if inline => (calls, Some(outermost)),
            _ => (&[][..], source.first()),
        };
        let calls = (calls.iter()).filter_map(|it| Some((Some(it.function.clone()?), Some(it))));
        let ids: Box<[FrameId]> = (calls.chain([(None, own)]))
            .map(|(function, source)| self.intern(self.frame(at, function, source)))
            .collect();
        out.extend(&ids);
        self.by_location.insert(key, ids);
    }

    /// The frame of a kernel address that has not been looked up.
    pub fn deferred(&mut self, ip: u64) -> FrameId {
        let frame = Frame {
            address: Some((ip, ip)),
            ..self.frame(CodeLocation::unknown(ip, true), None, None)
        };
        *self.deferred.entry(ip).or_insert_with(|| {
            self.list.push(frame);
            self.list.len() as FrameId - 1
        })
    }

    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    /// Looks them up. They keep their ids, so several may then be equal.
    pub fn name_deferred(&mut self, symbols: &mut Symbolizer) {
        let (mut deferred, mut named) = (Vec::from_iter(self.deferred.drain()), Vec::new());
        deferred.sort_unstable_by_key(|&(_, id)| id);
        for (ip, id) in deferred {
            let at = symbols.in_kernel_files(ip);
            self.push(
                &mut named,
                at.unwrap_or(CodeLocation::unknown(ip, true)),
                false,
                symbols,
            );
            if let Some(named) = named.pop() {
                self.list[id as usize] = self.list[named as usize].clone();
            }
        }
    }

    #[inline]
    fn has_address(&self, at: CodeLocation, has_line: bool) -> bool {
        match (at.symbol, self.detail) {
            (None, _) => !self.merge_unnamed,
            (_, FrameDetail::Function) => false,
            (_, FrameDetail::Line) => !has_line,
            (_, FrameDetail::Address) => true,
        }
    }

    fn frame(&self, at: CodeLocation, inlined: Option<String>, of: Option<&SourceFrame>) -> Frame {
        let of = of.filter(|_| self.detail == FrameDetail::Line);
        let source = SourceFrame {
            function: inlined,
            file: of.and_then(|of| of.file.clone()),
            line: of.and_then(|of| of.line),
        };
        let has_line = source.file.is_some() && source.line.is_some();
        Frame {
            module: at.module,
            symbol: at.symbol,
            kernel: at.kernel,
            address: (self.has_address(at, has_line)).then_some((at.address, at.offset)),
            after_call: at.after_call && self.detail == FrameDetail::Address,
            source: (source.function.is_some() || source.file.is_some()).then(|| source.into()),
        }
    }

    fn intern(&mut self, frame: Frame) -> FrameId {
        *self.ids.entry(frame).or_insert_with_key(|frame| {
            self.list.push(frame.clone());
            self.list.len() as FrameId - 1
        })
    }
}
