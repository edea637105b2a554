//! `perfsieve ctl`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;

use crate::control::{self, client};

/// Send a command to a running recording
#[derive(Args)]
#[command(after_help = control::help())]
pub struct CtlArgs {
    /// Print the reply as JSON
    #[arg(long)]
    json: bool,
    /// Wait this long in all, as in 5s, for the socket to appear and for the reply [default: the socket must exist, and the reply may take any time]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// The path given to --control unix:PATH
    socket: PathBuf,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

pub fn run(mut args: CtlArgs) -> Result<ExitCode> {
    // No command takes --json, so it is ours at the end of the line too.
    let json = args.command.pop_if(|word| word == "--json").is_some() || args.json;
    let socket = args
        .socket
        .to_str()
        .and_then(|text| text.strip_prefix("unix:"));
    let socket = socket.map_or(args.socket.as_path(), |path| path.as_ref());
    let reply = client::send(
        socket,
        &args.command,
        args.timeout.filter(|time| !time.is_zero()),
    )?;
    let text = match json {
        true => serde_json::to_string(&reply)?,
        false if reply.ok => reply.message.trim_end().to_owned(),
        false => bail!("{}", reply.message),
    };
    if !text.is_empty() {
        super::print_line(text)?;
    }
    Ok(ExitCode::from(u8::from(!reply.ok)))
}
