//! Parses event lists, terms, modifiers, patterns and filters. No I/O.
