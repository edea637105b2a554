//! End-to-end tests that trace or change a whole system, and so run only in guests.

mod aggregate;
mod annotate;
mod counters;
mod cpus;
mod hidden;
mod kprobes;
mod latency_recipes;
mod namespaces;
mod pods;
mod preemption;
mod privileges;
mod scope;
mod sidecar;
mod spans;
mod system;
mod vendor_events;
mod whole_host;
