//! End-to-end tests that need compilers, interpreters, servers or a browser.

mod annotate;
mod attributes;
mod flamegraph;
mod hostile;
mod limits;
mod lttng;
mod neighbours;
mod privileges;
mod prometheus;
mod record;
mod script;
mod soak;
mod symbols;
mod timeline;
mod usdt;
