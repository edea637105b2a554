//! Parses a tracepoint's format file, and prints records by it. No I/O.
