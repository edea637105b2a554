//! End-to-end tests that need compilers, interpreters, servers or a browser.

mod symbols;
