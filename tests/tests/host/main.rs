//! End-to-end tests that need compilers, interpreters, servers or a browser.

mod annotate;
mod flamegraph;
mod symbols;
mod timeline;
