//! The transports that carry control commands. They decide nothing.

pub mod client;
mod delay;
mod endpoint;
mod framing;
mod http;
mod language;
mod metrics;
mod pipe;
mod port;
mod rule_words;
mod server;
mod signals;
mod socket;

pub use delay::Delay;
pub use endpoint::Endpoint;
pub use framing::{Framer, Line};
pub use http::parse_address;
pub use language::{Order, help, parse as parse_line};
pub use server::{Options, Server};
pub use signals::Hangup;

/// Property tests that are quick, and the same on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(3),
        failure_persistence: None,
        ..Default::default()
    }
}
