//! End-to-end tests that need compilers, interpreters, servers or a browser.

mod annotate;
mod attributes;
mod flamegraph;
mod hostile;
mod limits;
mod lttng;
mod privileges;
mod prometheus;
mod neighbours;
mod record;
mod script;
mod soak;
mod symbols;
mod timeline;
mod usdt;
