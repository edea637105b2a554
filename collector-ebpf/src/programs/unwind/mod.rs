//! Walks the current task's user stack by the unwind tables, into the staged call chain.

pub mod mappings;

use collector_ebpf::segment::SegmentAddress;
use collector_ebpf::state::ScratchBuffer;
use collector_ebpf::unwind::step::register;
use collector_ebpf::unwind::table::{FrameRule, TableBlock, TableHeader, find_rule};
use collector_ebpf::unwind::{
    CACHED_MAPPINGS, FileKey, MAX_REQUESTS, MAX_USER_FRAMES, STACK_ENDS, StackEnd, UnwindState,
};
use zerocopy::{transmute, transmute_mut, transmute_ref};

use self::mappings::VM_EXEC;
use crate::helpers::{self, barrier, copy, increment, opaque, read_user, repeat};
use crate::maps::{CPUS, UNWIND_CONTROL, UNWIND_TABLES, allocated, entry, setting, volatile};
use crate::python;
use crate::staged::{CALLCHAIN_LIMIT, StagedRecord, below};
use crate::task::BtfPointer;

/// The sizes of `pt_regs` on x86-64, and of the `user_pt_regs` that it starts with on arm64.
const REGISTERS_SIZE: [usize; 2] = [168, 272];
/// The words of those that have `cs` and `pstate`.
const X86_CS: usize = 17;
const ARM64_PSTATE: usize = 33;
const X86_USER32_CS: u16 = 0x23;
const PSR_MODE32_BIT: u64 = 0x10;

#[inline(always)]
fn is_arm64() -> bool {
    setting!(arm64) != 0
}

/// Stages the user stack at `offset` of the scratch buffer at `scratch`, and returns its size. That
/// is 0 for a task that has no such stack, or a 32-bit one. `first` and `caller` are `TopFrames`.
///
/// It is a global function, which the verifier checks once, however many paths lead to it.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn unwind_user_stack(scratch: u32, offset: u32, first: u64, caller: u64) -> u32 {
    // Before Linux 6.8 the verifier checks it even if nothing calls it.
    if setting!(unwinds) == 0 {
        return 0;
    }
    let Some(mut scratch) = allocated::<ScratchBuffer>(SegmentAddress(scratch)) else {
        return 0;
    };
    (scratch.unwind.next, scratch.unwind.frames) = (offset.into(), 0);
    if start(scratch, first, caller) {
        // It passes the pointer alone, which takes the least of the stack.
        let scratch = &mut scratch;
        repeat(MAX_USER_FRAMES as u32 + 1, move |_| {
            unwind_frame(scratch);
            barrier();
            scratch.unwind.registers.end != 0
        });
    }
    barrier();
    if scratch.unwind.interpreter.size != 0 {
        python::insert(scratch);
    }
    barrier();
    if scratch.unwind.frames != 0 {
        finish(scratch);
    }
    volatile(&scratch.unwind.frames) as u32 * 8
}

/// Loads the task's registers, and says whether there is a stack to walk.
#[inline(always)]
fn start(scratch: &mut ScratchBuffer, first: u64, caller: u64) -> bool {
    let state = &mut scratch.unwind;
    let (target, saved) = (
        state.registers.values.as_mut_ptr().cast(),
        BtfPointer::current().user_registers().address(),
    );
    let is_32_bit = if is_arm64() {
        copy(target, saved, REGISTERS_SIZE[1]);
        state.registers.values[ARM64_PSTATE] & PSR_MODE32_BIT != 0
    } else {
        copy(target, saved, REGISTERS_SIZE[0]);
        state.registers.values[X86_CS] as u16 == X86_USER32_CS
    };
    state.registers.start(is_arm64());
    (state.searches, state.interpreter.size) = (0, 0);
    (state.cached.iter_mut()).for_each(|mapping| mapping.size = opaque(0));
    // A kernel thread that has borrowed an address space, and a worker of io_uring, have no address.
    if is_32_bit || state.registers.ip == 0 || mappings::address_space() == 0 {
        return false;
    }
    if caller != 0 {
        push_native(
            scratch,
            if first == 0 {
                scratch.unwind.registers.ip
            } else {
                first
            },
        );
    }
    let registers = &mut scratch.unwind.registers;
    let returns_to = if caller == 0 { first } else { caller };
    // At a function's entry or exit, the return address is all that is left of its frame.
    if returns_to != 0 && returns_to != registers.ip {
        (registers.ip, registers.after_call) = (returns_to, 1);
        registers.values[usize::from(register::SP)] += if is_arm64() { 0 } else { 8 };
    }
    true
}

#[inline(always)]
fn push_native(scratch: &mut ScratchBuffer, address: u64) {
    let stack_pointer = scratch.unwind.registers.values[usize::from(register::SP)];
    (scratch.python.stacks).set_native(opaque(scratch.unwind.frames), address, stack_pointer);
    push(scratch, address);
}

#[inline(always)]
pub fn push(scratch: &mut ScratchBuffer, address: u64) {
    let next = below(scratch.unwind.next as usize, CALLCHAIN_LIMIT);
    StagedRecord::of(scratch).set(next, address);
    scratch.unwind.next += 8;
    scratch.unwind.frames += 1;
}

/// Stages the current frame, and moves to its caller or ends the walk.
#[inline(always)]
fn unwind_frame(scratch: &mut ScratchBuffer) {
    if scratch.unwind.frames >= MAX_USER_FRAMES as u64 {
        return scratch.unwind.registers.stop(StackEnd::TooDeep);
    }
    find_mapping(&mut scratch.unwind);
    barrier();
    let registers = &scratch.unwind.registers;
    // A word that points to no code is no return address.
    if registers.end == 0 || scratch.unwind.frames == 0 {
        push_native(scratch, registers.ip);
    }
    let state = &mut scratch.unwind;
    if state.registers.end != 0 {
        return;
    }
    if load_rule(state).is_none() {
        return state.registers.stop(StackEnd::NoTable);
    }
    barrier();
    (state.registers).step(&state.rule, is_arm64(), read_user, barrier);
}

/// Sets `state.mapping` to that of the current frame.
#[inline(always)]
fn find_mapping(state: &mut UnwindState) {
    let place = state.registers.place();
    for index in 0..CACHED_MAPPINGS {
        let cached = &state.cached[index];
        if place.wrapping_sub(cached.start) < cached.size {
            state.mapping = *cached;
            return;
        }
    }
    mappings::find(&mut state.search, place);
    if state.search.flags & VM_EXEC == 0 {
        return state.registers.stop(StackEnd::BadFrame);
    }
    state.mapping = state.search.found;
    state.cached[below(state.searches as usize, CACHED_MAPPINGS)] = state.mapping;
    state.searches += 1;
}

/// Sets `state.rule` to that of the current frame, unless its file has no table.
#[inline(never)]
fn load_rule(state: &mut UnwindState) -> Option<()> {
    if state.mapping.key == FileKey::GENERATED {
        set_words(
            &mut state.rule,
            const { transmute!(FrameRule::FRAME_POINTER) },
        );
        return Some(());
    }
    // SAFETY: a table outlives the programs that have looked it up.
    let table = unsafe { UNWIND_TABLES.get(&state.mapping.key) }?;
    // SAFETY: as above. All programs write the same value to `used`.
    let header: &mut TableHeader = transmute_mut!(unsafe { &mut *table.get_ptr_mut(0)? });
    if volatile(&header.used) == 0 {
        header.used = 1;
    }
    let offset = (state.registers.place()).wrapping_sub(state.mapping.file_start);
    let [segment, size] = header.python.segment;
    if offset.wrapping_sub(segment) < size && state.interpreter.size == 0 {
        state.interpreter = state.mapping;
    }
    let block = |index| -> Option<&TableBlock> { Some(transmute_ref!(table.get(index)?)) };
    let rule = find_rule(header, block, offset as u32, opaque)?;
    set_words(&mut state.rule, transmute!(*rule));
    Some(())
}

/// An assignment would become a call to `memmove`, which copies one byte at a time.
#[inline(always)]
fn set_words(rule: &mut FrameRule, words: [u32; 8]) {
    let places: &mut [u32; 8] = transmute_mut!(rule);
    for (place, word) in places.iter_mut().zip(words) {
        *place = opaque(word.into()) as u32;
    }
}

/// Counts the stack, marks it if it is truncated, and asks for a table that it lacked.
#[inline(never)]
fn finish(scratch: &mut ScratchBuffer) -> Option<()> {
    let end = scratch.unwind.registers.end;
    if end != StackEnd::Root as u64 {
        push(scratch, StackEnd::mark(end));
    }
    let cpu = entry(&CPUS, helpers::cpu())?;
    increment::<true>(&mut cpu.stack_ends[below(end as usize, STACK_ENDS)]);
    if end != StackEnd::NoTable as u64 {
        return None;
    }
    let (state, control) = (&scratch.unwind, entry(&UNWIND_CONTROL, 0)?);
    let request = &mut control.requests[below(state.mapping.key.0 as usize >> 8, MAX_REQUESTS)];
    if volatile(&request.pid) == 0 {
        (request.key, request.address) = (state.mapping.key, state.registers.place());
        barrier();
        request.pid = BtfPointer::current().visible_ids().pid.into();
    }
    Some(())
}
