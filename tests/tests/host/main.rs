//! End-to-end tests that need compilers, interpreters, servers or a browser.

mod annotate;
mod annotate_options;
mod attributes;
mod deploy;
mod export;
mod flamegraph;
mod function_names;
mod groups;
mod hostile;
mod limits;
mod lttng;
mod neighbours;
mod perf_flags;
mod privileges;
mod prometheus;
mod record;
mod report;
mod rules;
mod sampling;
mod script;
mod serve;
mod soak;
mod symbol_names;
mod symbols;
mod timeline;
mod usdt;
