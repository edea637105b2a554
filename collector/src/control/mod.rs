//! The transports that carry control commands. They decide nothing.

pub mod client;
pub mod command;
mod delay;
mod endpoint;
mod framing;
mod http;
mod language;
mod metrics;
mod nonblocking_fd;
mod pipe;
mod pprof;
mod rule_metrics;
mod rule_words;
mod server;
mod signals;
mod socket;
pub mod status;

pub use delay::StartDelay;
pub use endpoint::ControlEndpoint;
pub use framing::{CommandLine, LineFramer};
pub use language::{ParsedCommand, help, parse as parse_line};
pub use server::{ControlOptions, ControlServer};
pub use signals::SighupAction;
