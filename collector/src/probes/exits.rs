//! Finds the instructions at which a call of a function can end, following its tail calls.

use std::ops::Range;

use super::CallStep;
use super::branches::BranchKind;
use super::code_map::CodeMap;
use crate::text::printable;

/// The most functions and cold parts that are followed from one function.
const MOST_FOLLOWED: usize = 128;
/// The starts of the names that programs commonly replace, so that a library's own definition is
/// not the one that runs. The last two are C++'s `new` and `delete`.
const REPLACED: [&str; 7] = [
    "malloc", "calloc", "realloc", "memalign", "free", "_Zn", "_Zd",
];

pub struct CallExit {
    pub address: u64,
    pub step: CallStep,
    /// Whether it is also reached when the function is not returning.
    pub shared: bool,
    /// For another step than a `ret`, what about the function calls for it.
    pub reason: Option<String>,
}

struct ExitSearch<'i, 'a> {
    map: &'i CodeMap<'i, 'a>,
    /// The function's own code, and then all that it jumps to.
    reached: Vec<Range<u64>>,
    exits: Vec<CallExit>,
    /// Whether an exit may be a computed `goto`, after which the function goes on to another.
    is_ambiguous: bool,
}

/// The exits of the function at `entry`. The error completes a sentence about the function.
pub fn find(map: &CodeMap, entry: u64) -> Result<Vec<CallExit>, &'static str> {
    let mut search = ExitSearch {
        map,
        reached: Vec::new(),
        exits: Vec::new(),
        is_ambiguous: false,
    };
    match map.stub(entry) {
        Some((_, slot)) => search.through_slot(entry, slot, false)?,
        None => search.reach(Some(map.function(entry).ok_or("has no known size")?)),
    }
    let mut next = 0;
    while let Some(code) = search.reached.get(next).cloned() {
        if next == MOST_FOLLOWED {
            return Err("has too long a chain of tail calls");
        }
        search.scan(&code, code.start != entry)?;
        next += 1;
    }
    for exit in &mut search.exits {
        exit.shared = (exit.shared || search.is_ambiguous) && exit.address != entry;
    }
    Ok(search.exits)
}

impl ExitSearch<'_, '_> {
    fn reach(&mut self, code: Option<Range<u64>>) {
        let new = code.filter(|code| !self.reached.contains(code));
        self.reached.extend(new);
    }

    fn follow(&mut self, target: u64) -> Result<(), &'static str> {
        let code = self.map.function(target);
        self.reach(Some(code.ok_or("jumps to code of no known size")?));
        Ok(())
    }

    fn scan(&mut self, code: &Range<u64>, shared: bool) -> Result<(), &'static str> {
        let (map, mut has_switch) = (self.map, false);
        let branches = map.branches(code)?;
        for (address, branch) in branches.found {
            match branch {
                BranchKind::Return => self.exits.push(CallExit {
                    address,
                    step: CallStep::Return,
                    shared,
                    reason: None,
                }),
                BranchKind::Jump(target) | BranchKind::ConditionalJump(target) => {
                    match map.stub(target) {
                        None => self.follow(target)?,
                        Some((_, slot)) if branch == BranchKind::Jump(target) => {
                            self.through_slot(address, slot, shared)?;
                        }
                        // A breakpoint on the jump itself would also fire when it is not taken.
                        Some((in_stub, slot)) => self.through_slot(in_stub, slot, true)?,
                    }
                }
                BranchKind::ThroughSlot(slot) if map.got.contains_key(&slot) => {
                    self.through_slot(address, slot, shared)?;
                }
                _ if self.stays_inside(address, branch)? => has_switch = true,
                _ => {
                    self.is_ambiguous = true;
                    self.leave(address, shared, map.unwinds, "through a pointer".into());
                }
            }
        }
        self.reach(map.cold_part(code.start, has_switch));
        if branches.falls_through {
            self.reach(map.function_after(code.end));
        }
        Ok(())
    }

    /// Whether an indirect jump is that of a `switch` or a `goto`, and not a tail call.
    fn stays_inside(&self, address: u64, branch: BranchKind) -> Result<bool, &'static str> {
        let has_cases = |table| {
            let first = self.map.image.bytes_at(table, 8)?.first_chunk()?;
            let first = u64::from_le_bytes(*first);
            Some(self.map.function(first)?.start != first)
        };
        match branch {
            BranchKind::Switch => Ok(true),
            BranchKind::ThroughTable(table) if has_cases(table) == Some(true) => Ok(true),
            // Go's compiler makes no tail call through a pointer.
            _ if self.map.is_go(address) => Ok(true),
            _ => (self.map.is_frameless(address).map(|frameless| !frameless))
                .ok_or("has an indirect jump and no unwind information"),
        }
    }

    /// A tail call at `address`, of the function in a `slot` of the GOT.
    fn through_slot(&mut self, address: u64, slot: u64, shared: bool) -> Result<(), &'static str> {
        let entry = self.map.got.get(&slot).copied().unwrap_or_default();
        let is_replaced = REPLACED.iter().any(|start| entry.name.starts_with(start));
        if let Some(definition) = entry.definition.filter(|_| !is_replaced) {
            return self.follow(definition);
        }
        let throws = ["_Z", "_R"]
            .iter()
            .any(|start| entry.name.starts_with(start));
        let how = match entry.name {
            "" => "of an ifunc".into(),
            name => format!("of {}", printable(name.as_bytes())),
        };
        self.leave(
            address,
            shared,
            throws && !entry.name.starts_with("_Zd"),
            how,
        );
        Ok(())
    }

    /// A tail call of code that we cannot see. The stack there is as at a function's entry, so the
    /// kernel's return probe can take over for this one path, unless the callee `may_throw`.
    fn leave(&mut self, address: u64, shared: bool, may_throw: bool, how: String) {
        self.exits.push(CallExit {
            address,
            step: match may_throw {
                true => CallStep::TailCall,
                false => CallStep::ReturnProbe,
            },
            shared,
            reason: Some(format!("can end in a tail call {how}")),
        });
    }
}
