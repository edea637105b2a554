//! The flags with which `record`, `trace` and `stat` take commands while they run.

use super::values::ListenAddress;
use crate::config::options;
use crate::control::{ControlEndpoint, ControlOptions, StartDelay};

options! {
    /// Who may command the run.
    #[derive(Default)]
    #[command(next_help_heading = "Control")]
    pub struct ControlArgs {
        /// Take commands on fifo:CTL[,ACK], fd:N[,M] or unix:PATH (may repeat)
        #[arg(long, value_name = "ENDPOINT")]
        control: Vec<ControlEndpoint> => key("control.listen"),
        /// Start with events off: for MS milliseconds, until `enable` (-1), or outside ranges (10-20,30-40)
        #[arg(short = 'D', long, value_name = "MS", allow_negative_numbers = true)]
        delay: Option<StartDelay> => comma_list("control.delay"),
        /// Serve /metrics, /healthz and /readyz over HTTP at IP:PORT
        #[arg(long, value_name = "ADDR")]
        metrics: Option<ListenAddress> => key("metrics.listen"),
    }
}

impl ControlArgs {
    /// What [`crate::control::ControlServer::start`] takes.
    pub fn options(&self) -> ControlOptions {
        ControlOptions {
            endpoints: self.control.clone(),
            delay: self.delay.clone().unwrap_or_default(),
            metrics: self.metrics.map(|address| address.0),
        }
    }
}
