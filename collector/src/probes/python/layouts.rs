//! The offsets in CPython's structures, from the headers of each version. They are the same on
//! x86-64 and arm64, and in the first and the latest release of a version.

use collector_ebpf::python::{FrameKind, PythonLayout};

/// The minor versions of Python 3 that [`of`] knows.
pub const KNOWN: &str = "3.9 to 3.14";

const V3_9: PythonLayout = PythonLayout {
    kind: FrameKind::OBJECT,
    runtime_interpreters: 32,
    interpreter_next: 0,
    interpreter_threads: 8,
    thread_id: 176,
    thread_frame: 24,
    cframe_frame: 0,
    cframe_previous: 0,
    frame_size: 112,
    frame_previous: 24,
    frame_code: 32,
    frame_instruction: 104,
    frame_owner: 0,
    frame_is_entry: 0,
    code_size: 128,
    code_first_line: 40,
    code_parts: [112, 104, 120],
    code_first_traceable: 0,
    code_bytecode: 0,
    ascii_data: 48,
    unicode_data: 72,
    minor: 9,
};

const V3_10: PythonLayout = PythonLayout {
    frame_size: 104,
    frame_instruction: 96,
    minor: 10,
    ..V3_9
};

const V3_11: PythonLayout = PythonLayout {
    kind: FrameKind::MARKED,
    runtime_interpreters: 40,
    interpreter_threads: 16,
    thread_id: 152,
    thread_frame: 56,
    cframe_frame: 8,
    cframe_previous: 16,
    frame_size: 72,
    frame_previous: 48,
    frame_instruction: 56,
    frame_owner: 69,
    frame_is_entry: 68,
    code_size: 184,
    code_first_line: 72,
    code_parts: [128, 112, 136],
    code_first_traceable: 168,
    code_bytecode: 184,
    minor: 11,
    ..V3_10
};

const V3_12: PythonLayout = PythonLayout {
    kind: FrameKind::ENTRY_BY_CFRAME,
    interpreter_threads: 72,
    thread_id: 136,
    cframe_frame: 0,
    cframe_previous: 8,
    frame_previous: 8,
    frame_code: 0,
    frame_owner: 70,
    frame_is_entry: 0,
    code_first_line: 68,
    code_first_traceable: 176,
    code_bytecode: 192,
    ascii_data: 40,
    unicode_data: 56,
    minor: 12,
    ..V3_11
};

/// From here on, the file itself says where the lists of interpreters and threads are.
const V3_13: PythonLayout = PythonLayout {
    kind: FrameKind::ENTRY,
    thread_id: 152,
    thread_frame: 72,
    cframe_previous: 0,
    code_size: 200,
    code_first_traceable: 184,
    code_bytecode: 200,
    minor: 13,
    ..V3_12
};

const V3_14: PythonLayout = PythonLayout {
    frame_size: 80,
    frame_owner: 74,
    code_first_traceable: 192,
    code_bytecode: 208,
    minor: 14,
    ..V3_13
};

/// The layout of Python 3.`minor`, built with the GIL and without debugging.
pub fn of(minor: u8) -> Option<PythonLayout> {
    [V3_9, V3_10, V3_11, V3_12, V3_13, V3_14]
        .into_iter()
        .find(|layout| layout.minor == u16::from(minor))
}
