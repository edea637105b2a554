//! Adds the current thread's Python frames to the native stack that has just been unwound.

mod code;
mod object;
mod walk;

use collector_ebpf::python::interleave::{END, NO_FRAME};
use collector_ebpf::python::{FrameKind, PythonGlobal, PythonInterpreter, PythonWalk};
use collector_ebpf::state::ScratchBuffer;
use collector_ebpf::unwind::table::TableHeader;
use collector_ebpf::unwind::{MAX_USER_FRAMES, StackEnd};
use zerocopy::transmute_ref;

use self::object::Object;
use crate::helpers::{barrier, copy, opaque, read_kernel, repeat};
use crate::maps::{UNWIND_TABLES, setting};
use crate::task::{BtfPointer, TaskAddress, field};
use crate::{key, unwind};

/// The most threads and frames that one walk reads.
const MAX_STEPS: u32 = 16384;
/// The evaluator has set up its `_PyCFrame` within this many bytes of its start.
const PROLOGUE_SIZE: u64 = 512;
/// Each step of a merge takes a word from one of the stacks.
const MAX_MERGE_STEPS: u32 = 2 * MAX_USER_FRAMES as u32 + 1;

/// Stages the user stack again, with Python's frames, if it has passed through an interpreter.
#[inline(always)]
pub fn insert(mut scratch: &mut ScratchBuffer) {
    if start(scratch).is_none() {
        return;
    }
    // Each loop is passed the pointer alone, which takes the least of the stack.
    let scratch = &mut scratch;
    if scratch.python.file.layout.kind != FrameKind::ENTRY {
        repeat(scratch.unwind.frames as u32, |index| {
            count_evaluator(&mut scratch.python, index.into());
            false
        });
    }
    repeat(MAX_STEPS, |_| walk::step(&mut scratch.python));
    barrier();
    if scratch.python.stacks.python_count == 0 {
        return;
    }
    let is_whole = scratch.unwind.registers.end == StackEnd::Root as u64;
    let walk = &mut scratch.python;
    walk.stacks.appends = u64::from(!is_whole) & !walk.is_guessed;
    if is_whole && walk.file.layout.kind == FrameKind::OBJECT {
        pass_over_starting_evaluation(walk);
    }
    barrier();
    scratch.unwind.next -= 8 * core::mem::take(&mut scratch.unwind.frames);
    repeat(MAX_MERGE_STEPS, |_| {
        match scratch.python.stacks.step() {
            END => return true,
            NO_FRAME => {}
            _ if scratch.unwind.frames >= MAX_USER_FRAMES as u64 => {
                scratch.unwind.registers.end = StackEnd::TooDeep as u64;
                return true;
            }
            frame => unwind::push(scratch, frame),
        }
        false
    });
}

#[inline(never)]
fn start(scratch: &mut ScratchBuffer) -> Option<()> {
    let (mapping, walk) = (&scratch.unwind.interpreter, &mut scratch.python);
    // SAFETY: a table outlives the programs that have looked it up.
    let header: &TableHeader = transmute_ref!(unsafe { UNWIND_TABLES.get(&mapping.key) }?.get(0)?);
    let (target, source) = (&raw mut walk.file, &raw const header.python);
    copy(target.cast(), source.cast(), size_of::<PythonInterpreter>());
    walk.file.load_at(mapping.file_start);
    walk.file.code_type.address = address_of(walk, walk.file.code_type);
    let runtime = address_of(walk, walk.file.runtime);
    walk.interpreter = walk.follow(runtime, walk.file.layout.runtime_interpreters);
    // A constant would become a call to `memset`, which sets one byte at a time.
    let zero = opaque(0);
    (walk.thread, walk.frame, walk.evaluations, walk.is_guessed) = (zero, zero, zero, zero);
    (walk.evaluators, walk.evaluator_distance) = (zero, zero);
    let stacks = &mut walk.stacks;
    stacks.native_count = scratch.unwind.frames;
    (stacks.python_count, stacks.next_python) = (zero, zero);
    (stacks.next_native, stacks.first_free) = (zero, zero);
    stacks.evaluator = walk.file.evaluator;

    let task = TaskAddress::current();
    walk.thread_pointer = field!(task.0, task_thread_pointer);
    walk.pid = BtfPointer::current().visible_ids().pid.into();
    let hash = key::seed()
        .then(walk.pid)
        .then(field!(task.0, task_exec_id));
    walk.process_hash = hash.then(field!(task.leader().0, task_start_time)).0;
    Some(())
}

#[inline(always)]
fn address_of(walk: &mut PythonWalk, global: PythonGlobal) -> u64 {
    match global.is_got_slot {
        0 => global.address,
        _ => walk.follow(global.address, 0),
    }
}

#[inline(always)]
fn count_evaluator(walk: &mut PythonWalk, index: u64) -> Option<()> {
    walk.stacks.is_evaluator(opaque(index)).then_some(())?;
    walk.evaluators += 1;
    let ([ip, _], [start, _]) = (walk.stacks.native(0)?, walk.stacks.evaluator[0]);
    if walk.evaluators == 2 && ip.wrapping_sub(start) < PROLOGUE_SIZE {
        let cfa = |index| Some(walk.stacks.native(opaque(index + 1))?[1]);
        walk.evaluator_distance = cfa(index)?.wrapping_sub(cfa(0)?);
    }
    Some(())
}

/// As `_PyEval_EvalFrameDefault` starts and as it returns, it has no Python frame. Up to 3.10, all
/// that shows it is one native frame too many.
#[inline(always)]
fn pass_over_starting_evaluation(walk: &mut PythonWalk) {
    if walk.evaluators != walk.evaluations + 1 {
        return;
    }
    // It may have called a function, through the PLT.
    for index in (0..3).rev() {
        if walk.stacks.is_evaluator(index) {
            walk.stacks.first_free = index + 1;
        }
    }
}
