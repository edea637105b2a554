//! Finds the rules for an address of one module, in `.eh_frame` or else in `.debug_frame`.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ops::Range;

use gimli::{
    BaseAddresses, DebugFrame, EhFrame, EndianSlice, LittleEndian, UnwindContext, UnwindExpression,
    UnwindSection, Vendor,
};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};

use super::expression::CfiExpression;
use super::rules::{CfaRule, FrameKind, FrameRules, REGISTERS, RegisterRule};
use crate::symbols::elf::{Elf, Machine, fdes};
use crate::symbols::frameless;
use crate::symbols::module::ModuleFiles;

/// A stretch without CFI up to this long is taken for stubs, such as a PLT's, which have no frame.
/// A longer one is taken for code with frame pointers, such as Go's or V8's built-ins.
const LONGEST_STUBS: u64 = 16 << 10;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

#[derive(Clone, Copy, Default)]
enum SectionKind {
    #[default]
    EhFrame,
    DebugFrame,
}

#[derive(Default)]
struct CfiSection {
    kind: SectionKind,
    bytes: Vec<u8>,
    bases: BaseAddresses,
    /// The addresses that each FDE covers, and its offset, by address.
    index: Vec<(Range<u64>, usize)>,
}

/// Evaluates `$body` with `$section` as gimli's type for the section.
macro_rules! with_section {
    ($of:expr, $machine:expr, |$section:ident| $body:expr) => {{
        let vendor = match $machine {
            Machine::X86_64 => Vendor::Default,
            Machine::Arm64 => Vendor::AArch64,
        };
        match $of.kind {
            SectionKind::EhFrame => {
                let mut $section = EhFrame::new(&$of.bytes, LittleEndian);
                $section.set_vendor(vendor);
                $body
            }
            SectionKind::DebugFrame => {
                let mut $section = DebugFrame::new(&$of.bytes, LittleEndian);
                $section.set_vendor(vendor);
                $body
            }
        }
    }};
}

impl CfiSection {
    fn read(elf: &Elf, kind: SectionKind, machine: Machine) -> Option<Self> {
        let name = match kind {
            SectionKind::EhFrame => ".eh_frame",
            SectionKind::DebugFrame => ".debug_frame",
        };
        let found = elf.with(|parsed| {
            let section = parsed.section_by_name(name)?;
            Some((section.uncompressed_data().ok()?.into(), section.address()))
        });
        let found = found.inspect_err(|error| log::warn!("{error:#}"));
        let (bytes, address) = found.ok()??;
        let mut cfi = Self {
            kind,
            bytes,
            bases: BaseAddresses::default().set_eh_frame(address),
            index: Vec::new(),
        };
        cfi.index = with_section!(cfi, machine, |section| index(&section, &cfi.bases));
        Some(cfi)
    }

    /// The FDE that covers `address`, or else the length of the gap that it is in.
    fn find(&self, address: u64) -> Result<&(Range<u64>, usize), u64> {
        let after = self.index.partition_point(|(fde, _)| fde.start <= address);
        let (before, next) = (self.index[..after].last(), self.index.get(after));
        before.filter(|(fde, _)| address < fde.end).ok_or_else(|| {
            let start = before.map_or(address, |(fde, _)| fde.end);
            match (before, next) {
                (None, None) => u64::MAX,
                _ => next.map_or(address, |(fde, _)| fde.start) - start,
            }
        })
    }
}

fn index<'a, S: UnwindSection<Bytes<'a>>>(
    section: &S,
    bases: &BaseAddresses,
) -> Vec<(Range<u64>, usize)> {
    // The linker leaves those of discarded functions at 0.
    let kept = fdes(section, bases).filter(|fde| fde.initial_address() != 0);
    let entries = kept.map(|fde| (fde.initial_address()..fde.end_address(), fde.offset()));
    let mut index = Vec::from_iter(entries);
    index.sort_unstable_by_key(|(addresses, _)| (addresses.start, addresses.end));
    index
}

/// The row for `address` of the FDE at `offset`.
fn row<'a, S: UnwindSection<Bytes<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    (offset, address): (usize, u64),
    context: &mut UnwindContext<usize>,
) -> Option<FrameRules> {
    use gimli::RegisterRule as Rule;
    let fde = (section.fde_from_offset(bases, offset.into(), S::cie_from_offset)).ok()?;
    let row = (fde.unwind_info_for_address(section, bases, context, address)).ok()?;
    let tracked = |it: gimli::Register| (usize::from(it.0) < REGISTERS).then_some(it.0 as u8);
    let copy =
        |it: &UnwindExpression<usize>| Some(CfiExpression(it.get(section).ok()?.0.slice().into()));
    let registers = row.registers().filter_map(|(register, rule)| {
        let rule = match rule {
            Rule::SameValue => return None,
            &Rule::Offset(offset) => Some(RegisterRule::SavedAt(offset)),
            &Rule::ValOffset(offset) => Some(RegisterRule::CfaPlus(offset)),
            &Rule::Register(other) => tracked(other).map(RegisterRule::In),
            Rule::Expression(it) => copy(it).map(RegisterRule::SavedAtExpression),
            Rule::ValExpression(it) => copy(it).map(RegisterRule::Expression),
            _ => None,
        };
        Some((tracked(*register)?, rule.unwrap_or(RegisterRule::Unknown)))
    });
    Some(FrameRules {
        kind: match fde.is_signal_trampoline() {
            true => FrameKind::Signal,
            false => FrameKind::Call,
        },
        cfa: match row.cfa() {
            &gimli::CfaRule::RegisterAndOffset { register, offset } => CfaRule::Offset {
                register: tracked(register)?,
                offset,
            },
            gimli::CfaRule::Expression(it) => CfaRule::Expression(copy(it)?),
        },
        registers: registers.collect(),
        return_address: tracked(fde.cie().return_address_register())?,
    })
}

pub struct ModuleCfi {
    machine: Machine,
    eh_frame: CfiSection,
    /// It is read only for an address that `.eh_frame` lacks.
    debug_frame: OnceCell<CfiSection>,
    /// Where arm64's vDSO, which has no CFI, has no frame either.
    frameless: BTreeSet<u64>,
    context: UnwindContext<usize>,
}

/// Nothing, unless the file is as small as the vDSO.
fn frameless_in(binary: &Elf) -> Option<BTreeSet<u64>> {
    let found = binary.with(|parsed| {
        let segment = (parsed.segments().next()).filter(|it| it.file_range().1 <= LONGEST_STUBS)?;
        let functions = (parsed.dynamic_symbols())
            .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition());
        let (code, entries) = (segment.data().ok()?, functions.map(|it| it.address()));
        Some(frameless::addresses(code, segment.address(), entries))
    });
    found.ok()?
}

impl ModuleCfi {
    pub fn new(machine: Machine, files: &ModuleFiles) -> Self {
        let eh_frame = CfiSection::read(&files.binary, SectionKind::EhFrame, machine);
        let eh_frame = eh_frame.unwrap_or_default();
        let is_bare = machine == Machine::Arm64 && eh_frame.index.is_empty();
        let frameless = is_bare.then(|| frameless_in(&files.binary)).flatten();
        Self {
            machine,
            eh_frame,
            frameless: frameless.unwrap_or_default(),
            debug_frame: OnceCell::new(),
            context: UnwindContext::new(),
        }
    }

    /// The rules for a frame that was `interrupted` at `address`, or whose call ends there. Damaged
    /// CFI gives none.
    pub fn rules(
        &mut self,
        address: u64,
        interrupted: bool,
        files: &ModuleFiles,
    ) -> Option<FrameRules> {
        let (machine, next) = (self.machine, address.checked_add((!interrupted).into())?);
        let is_sigreturn = || is_in_sigreturn(machine, &files.binary, next);
        let found = (self.eh_frame.find(address).map(|fde| (&self.eh_frame, fde))).or_else(|gap| {
            let read = |elf| CfiSection::read(elf, SectionKind::DebugFrame, machine);
            let of_either = || read(&files.binary).or_else(|| read(files.debug.as_ref()?));
            let debug_frame = self
                .debug_frame
                .get_or_init(|| of_either().unwrap_or_default());
            let fde = debug_frame.find(address).map_err(|other| other.min(gap))?;
            Ok::<_, u64>((debug_frame, fde))
        });
        let (cfi, (addresses, offset)) = match found {
            Ok(found) => found,
            Err(_) if is_sigreturn() => return Some(FrameRules::of_sigreturn(machine)),
            Err(gap)
                if interrupted && (gap <= LONGEST_STUBS || self.frameless.contains(&address)) =>
            {
                return Some(FrameRules::at_entry(machine));
            }
            Err(_) => return Some(FrameRules::by_frame_pointer(machine).clone()),
        };
        let (place, context) = ((*offset, address), &mut self.context);
        let rules = with_section!(cfi, machine, |it| row(&it, &cfi.bases, place, context))?;
        // A trampoline may start just after a function, and on arm64 its CFI gives only a frame record.
        let is_doubtful = next == addresses.end || rules.kind == FrameKind::Signal;
        Some(match is_doubtful && is_sigreturn() {
            true => FrameRules::of_sigreturn(machine),
            false => rules,
        })
    }
}

/// Whether `address` is at either instruction of a call of `rt_sigreturn`.
fn is_in_sigreturn(machine: Machine, binary: &Elf, address: u64) -> bool {
    let (call, second): (&[u8], u64) = match machine {
        Machine::X86_64 => (b"\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05", 7),
        Machine::Arm64 => (b"\x68\x11\x80\xd2\x01\x00\x00\xd4", 4),
    };
    [address, address.saturating_sub(second)]
        .into_iter()
        .any(|start| {
            let code = binary.bytes(start..start.saturating_add(call.len() as u64));
            code.is_ok_and(|code| code == call)
        })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::super::UnwindCursor;
    use super::*;
    use crate::perfdata::testing::seeded;
    use crate::symbols::running;

    #[test]
    fn a_leaf_of_arm64s_vdso_returns_by_its_link_register() {
        let mut file = tempfile::tempfile().unwrap();
        // ret; mov x29, sp; bl 0x100
        let image = frameless::tests::library(&[0xd65f_03c0, 0x9100_03fd, 0x97ff_fffe]);
        std::io::Write::write_all(&mut file, &image).unwrap();
        let files = ModuleFiles {
            debug: None,
            bias: 0,
            binary: Elf::from_anonymous(file).unwrap(),
        };
        let mut cfi = ModuleCfi::new(Machine::Arm64, &files);
        let is_leaf = |address| (cfi.rules(address, true, &files).unwrap()).keeps_return_address();
        assert_eq!([0x100, 0x104].map(is_leaf), [true, false]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn damaged_cfi_gives_no_panic_and_no_endless_stack(damage in vec(any::<(Index, u8)>(), 0..40)) {
            let binary = Elf::from_anonymous(running::vdso().unwrap()).unwrap();
            let files = ModuleFiles { debug: None, bias: 0, binary };
            let machine = files.binary.machine.unwrap();
            let mut cfi = ModuleCfi::new(machine, &files);
            for (place, byte) in damage {
                *place.get_mut(&mut cfi.eh_frame.bytes) = byte;
            }
            for (addresses, _) in cfi.eh_frame.index.clone() {
                let rules = cfi.rules(addresses.start.midpoint(addresses.end), true, &files);
                let mut cursor = UnwindCursor::new(machine, |_| Some(64), &[1; 256]).unwrap();
                if let Some(rules) = rules.filter(|rules| rules.kind != FrameKind::Signal) {
                    prop_assert!((0..300).any(|_| cursor.step(&rules).is_none()));
                }
            }
        }
    }
}
