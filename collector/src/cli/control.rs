//! The flags with which `record`, `trace` and `stat` take commands while they run.

use std::net::SocketAddr;

use clap::Args;

use crate::control::{ControlEndpoint, ControlOptions, StartDelay, parse_address};

/// Who may command the run.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Control")]
pub struct ControlArgs {
    /// Take commands on fifo:CTL[,ACK], fd:N[,M] or unix:PATH (may repeat)
    #[arg(long, value_name = "ENDPOINT")]
    control: Vec<ControlEndpoint>,
    /// Start with events off: for MS milliseconds, until `enable` (-1), or outside ranges (10-20,30-40)
    #[arg(short = 'D', long, value_name = "MS", allow_negative_numbers = true)]
    delay: Option<StartDelay>,
    /// Serve /metrics, /healthz and /readyz over HTTP at IP:PORT
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    metrics: Option<SocketAddr>,
}

impl ControlArgs {
    /// What [`crate::control::ControlServer::start`] takes.
    pub fn options(&self) -> ControlOptions {
        ControlOptions {
            endpoints: self.control.clone(),
            delay: self.delay.clone().unwrap_or_default(),
            metrics: self.metrics,
        }
    }
}
