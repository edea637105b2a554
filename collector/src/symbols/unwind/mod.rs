//! Steps from a frame to its caller's, by CFI, in a copy of the stack.
//!
//! The rules for an address are worked out once, and serve all processes that map its file.

mod cfi;
mod cursor;
mod expression;
mod rules;

use rustc_hash::FxHashMap;

use self::cfi::ModuleCfi;
pub use self::cursor::{UnwindCursor, without_signature};
use self::rules::FrameRules;
use super::elf::Machine;
use super::module::{ModuleFiles, ModuleId};

/// The cache of rules is emptied at this size.
const MOST_RULES: usize = 1 << 18;

/// A module, and an address in the terms of its symbols.
type ModuleAddress = (ModuleId, u64);

#[derive(Default)]
pub struct Unwinder {
    modules: FxHashMap<ModuleId, ModuleCfi>,
    /// By the module, the address, and whether the frame was interrupted there.
    rules: FxHashMap<(ModuleId, u64, bool), Option<FrameRules>>,
}

impl Unwinder {
    /// Moves `cursor`, which is `at` a module with these `files`, to the caller. Where there is no
    /// CFI for the address, the frame pointer is followed.
    pub fn step(
        &mut self,
        cursor: &mut UnwindCursor,
        at: ModuleAddress,
        files: Option<&ModuleFiles>,
    ) -> Option<()> {
        let machine = cursor.machine;
        match files.filter(|files| files.binary.machine == Some(machine)) {
            Some(files) => cursor.step(self.rules(machine, at, cursor.interrupted, files)?),
            None => cursor.step(FrameRules::by_frame_pointer(machine)),
        }
    }

    /// Whether arm64 code that was interrupted `at` has its return address only in `x30`, so that
    /// the chain of frame records lacks it.
    pub fn returns_by_link_register(&mut self, at: ModuleAddress, files: &ModuleFiles) -> bool {
        let machine = Machine::Arm64;
        files.binary.machine == Some(machine)
            && (self.rules(machine, at, true, files)).is_some_and(FrameRules::keeps_return_address)
    }

    fn rules(
        &mut self,
        machine: Machine,
        (module, address): ModuleAddress,
        interrupted: bool,
        files: &ModuleFiles,
    ) -> Option<&FrameRules> {
        if self.rules.len() >= MOST_RULES {
            self.rules.clear();
        }
        let known = self.rules.entry((module, address, interrupted));
        let rules = known.or_insert_with(|| {
            let cfi = self.modules.entry(module);
            let cfi = cfi.or_insert_with(|| ModuleCfi::new(machine, files));
            cfi.rules(address, interrupted, files)
        });
        rules.as_ref()
    }
}
