//! Finds the current thread's `PyThreadState` in each interpreter, and lists its frames.

use collector_ebpf::python::interleave::BY_CODE;
use collector_ebpf::python::{CODE_SPAN, FrameKind, PythonWalk};
use collector_ebpf::unwind::MAX_USER_FRAMES;

use super::code;
use super::object::Object;
use crate::helpers::opaque;
use crate::maps::setting;
use crate::task::TaskIds;

/// Where `next` is in a `PyThreadState`, and `ob_type` in any object.
const THREAD_NEXT: u16 = 8;
const OBJECT_TYPE: u16 = 8;
/// Values of a frame's `owner`. Those from the second on are entry frames.
const OWNED_BY_GENERATOR: u8 = 1;
const OWNED_BY_ENTRY: u8 = 3;
/// From 3.14 a frame's code is a `_PyStackRef`, with a tag in these bits.
const TAG_BITS: u64 = 3;
/// On arm64 a `struct pthread` lies just below the thread pointer. This is more than one of
/// glibc's, and less than two.
const ARM64_PTHREAD_REACH: u64 = 3072;

/// Reads one frame, thread or interpreter, and says whether the walk is over.
#[inline(always)]
pub fn step(walk: &mut PythonWalk) -> bool {
    if walk.frame != 0 {
        frame(walk);
    } else if walk.thread != 0 {
        thread(walk);
    } else if walk.interpreter != 0 {
        // The newest comes first, so a subinterpreter's frames precede those that called into it.
        walk.thread = walk.follow(walk.interpreter, walk.file.layout.interpreter_threads);
        walk.interpreter = walk.follow(walk.interpreter, walk.file.layout.interpreter_next);
    } else {
        return true;
    }
    walk.stacks.python_count >= MAX_USER_FRAMES as u64
}

#[inline(always)]
fn thread(walk: &mut PythonWalk) {
    walk.load(walk.thread, usize::from(walk.file.layout.thread_id) + 8);
    walk.thread = walk.field(THREAD_NEXT);
    let id: u64 = walk.field(walk.file.layout.thread_id);
    let reach = match setting!(arm64) {
        0 => 1,
        _ => ARM64_PTHREAD_REACH,
    };
    if walk.thread_pointer.wrapping_sub(id) >= reach {
        // The kernel of arm64 learns a new program's thread pointer only at its first context switch.
        // Until then the main thread is taken to be the oldest, and its native frames must bear that out.
        let ids = TaskIds::current();
        if setting!(arm64) == 0 || walk.thread | walk.interpreter != 0 || ids.pid != ids.tid {
            return;
        }
        walk.is_guessed = 1;
    }
    walk.frame = walk.field(walk.file.layout.thread_frame);
    if walk.file.layout.kind.has_cframes() {
        walk.cframe = walk.frame;
        walk.frame = walk.follow(walk.cframe, walk.file.layout.cframe_frame);
        if walk.frame == 0 {
            step_out(walk);
            walk.frame = walk.outer_frame;
        }
    }
    // A state that is made for a new thread has its creator's id at first, and no frame.
    if walk.frame != 0 {
        (walk.thread, walk.evaluation) = (0, 0);
    }
}

/// Moves to the `_PyCFrame` of the next evaluation out.
#[inline(always)]
fn step_out(walk: &mut PythonWalk) {
    // In the prologue `previous` may be unwritten, but every evaluation has it in the same place.
    let distance = core::mem::take(&mut walk.evaluator_distance);
    walk.cframe = match distance != 0 && walk.stacks.holds(0, walk.cframe) {
        true => walk.cframe.wrapping_add(distance),
        false => walk.follow(walk.cframe, walk.file.layout.cframe_previous),
    };
    walk.outer_frame = walk.follow(walk.cframe, walk.file.layout.cframe_frame);
}

#[inline(always)]
fn begin_evaluation(walk: &mut PythonWalk) {
    if walk.file.layout.kind.has_cframes() {
        push(walk, walk.cframe);
        step_out(walk);
    } else {
        push(walk, BY_CODE);
    }
    walk.evaluation = walk.stacks.python_count;
    walk.evaluations += 1;
}

/// In 3.11 and 3.12 an evaluation links its `_PyCFrame` a few instructions before it fills that in.
/// So the innermost one's frames count only if they lead to those of the next.
#[inline(always)]
fn may_be_unwritten(walk: &PythonWalk) -> bool {
    walk.file.layout.kind.has_cframes() && walk.evaluations == 1
}

/// Says whether the evaluation's frames stand. `is_whole` is false if they broke off before their end.
#[inline(always)]
fn end_evaluation(walk: &mut PythonWalk, is_whole: bool) -> bool {
    let first = core::mem::take(&mut walk.evaluation);
    if !may_be_unwritten(walk) || is_whole && walk.frame == walk.outer_frame {
        return true;
    }
    walk.stacks.python_count = first.wrapping_sub(1);
    walk.frame = walk.outer_frame;
    false
}

#[inline(always)]
fn frame(walk: &mut PythonWalk) {
    if walk.evaluation == 0 {
        begin_evaluation(walk);
    }
    // One that cannot be read is all zeroes: the last, with no code.
    let address = walk.frame;
    walk.load(address, walk.file.layout.frame_size.into());
    walk.frame = walk.field(walk.file.layout.frame_previous);
    let kind = walk.file.layout.kind;
    let owner: u8 = walk.field(walk.file.layout.frame_owner);
    let is_last = match kind {
        FrameKind::OBJECT => true,
        // `throw` links in the generators that it passes through, with no evaluation.
        // Those still have the mark from when they last ran.
        FrameKind::MARKED => {
            (walk.field::<u8>(walk.file.layout.frame_is_entry) != 0)
                & ((owner != OWNED_BY_GENERATOR) | (walk.frame == walk.outer_frame))
        }
        _ => owner >= OWNED_BY_ENTRY,
    };
    if is_last && kind == FrameKind::ENTRY {
        let index = opaque(walk.evaluation.wrapping_sub(1));
        if let Some(evaluation) = walk.stacks.python.get_mut(index as usize) {
            *evaluation = address;
        }
    }
    if (is_last || walk.frame == 0) && !end_evaluation(walk, is_last) {
        return;
    }
    if is_last && matches!(kind, FrameKind::ENTRY | FrameKind::ENTRY_BY_CFRAME) {
        return;
    }

    let code = walk.field::<u64>(walk.file.layout.frame_code) & !TAG_BITS;
    let instruction = walk.file.layout.frame_instruction;
    let offset = if kind == FrameKind::OBJECT {
        // `f_lasti` counts bytes in 3.9, and code units in 3.10.
        let unit = if walk.file.layout.minor == 9 { 1 } else { 2 };
        i64::from(walk.field::<i32>(instruction)) * unit
    } else {
        let bytecode = code.wrapping_add(walk.file.layout.code_bytecode.into());
        walk.field::<u64>(instruction).wrapping_sub(bytecode) as i64
    };
    walk.load(code, walk.file.layout.code_size.into());
    if walk.field::<u64>(OBJECT_TYPE) != walk.file.code_type.address {
        // What is left on the stack from earlier calls can lead in a circle.
        if walk.evaluation != 0 && may_be_unwritten(walk) {
            end_evaluation(walk, false);
        }
        return;
    }
    // Python's own tracebacks leave these out too: frames that have yet to start, and shims.
    if kind != FrameKind::OBJECT && owner != OWNED_BY_GENERATOR {
        let first: i32 = walk.field(walk.file.layout.code_first_traceable);
        if offset < 2 * i64::from(first) {
            return;
        }
    }
    let offset = (offset.max(0) as u64).min(CODE_SPAN - 2);
    let address = code::identify(walk, code) + offset;
    push(walk, address);
}

#[inline(always)]
fn push(walk: &mut PythonWalk, word: u64) {
    let index = opaque(walk.stacks.python_count);
    if let Some(place) = walk.stacks.python.get_mut(index as usize) {
        *place = word;
        walk.stacks.python_count += 1;
    }
}
