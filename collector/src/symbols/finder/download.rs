//! One download, with its limits and its progress.

use std::env;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ureq::Agent;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::threads;

const DEFAULT_TIMEOUT: u64 = 90;
const CHUNK: usize = 128 << 10;
/// A server must send this much, or all, within each timeout.
const LEAST_PROGRESS: u64 = 100 << 10;

static AGENT: LazyLock<Agent> = LazyLock::new(|| {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots = roots
        .iter()
        .map(|der| Certificate::from_der(der).to_owned());
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but AWS-LC is far larger"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::Specific(Arc::new(roots.collect())))
        .unversioned_rustls_crypto_provider(Arc::new(provider));
    let config = Agent::config_builder()
        .user_agent(concat!("perfsieve/", env!("CARGO_PKG_VERSION")))
        .tls_config(tls.build());
    config.build().into()
});

#[derive(Debug, thiserror::Error)]
pub enum DownloadError {
    #[error("it has no such file")]
    NotFound,
    #[error("{0}")]
    Unreachable(String),
}

pub struct DownloadLimits {
    timeout: Duration,
    max_time: Duration,
    max_size: u64,
}

impl DownloadLimits {
    /// A value of 0 or less is no limit.
    pub fn from_env() -> Self {
        let limit = |name: &str, default: u64| {
            let text = env::var(name).unwrap_or_default();
            match text.trim().parse::<i64>() {
                Ok(..=0) => u64::MAX,
                Ok(number) => number as u64,
                Err(_) if text.is_empty() => default,
                Err(_) => {
                    log::warn!("{name} is ignored: {text:?} is not a whole number");
                    default
                }
            }
        };
        Self {
            timeout: Duration::from_secs(limit("DEBUGINFOD_TIMEOUT", DEFAULT_TIMEOUT)),
            max_time: Duration::from_secs(limit("DEBUGINFOD_MAXTIME", u64::MAX)),
            max_size: limit("DEBUGINFOD_MAXSIZE", u64::MAX),
        }
    }
}

enum DownloadProgress {
    Length(Option<u64>),
    Bytes(Vec<u8>),
    End,
}

/// `url` as a message may show it.
pub fn without_password(url: &str) -> String {
    match url.split_once("://").zip(url.rsplit_once('@')) {
        Some(((scheme, _), (_, host))) => format!("{scheme}://{host}"),
        None => url.to_owned(),
    }
}

/// Writes what is at `url` to `file`.
pub fn get(url: &str, what: &str, limits: &DownloadLimits, file: &mut File) -> Result<()> {
    // On a thread of its own, one clock covers DNS, TLS and a body that stops halfway.
    let (sender, received) = mpsc::sync_channel(4);
    let source = url.to_owned();
    let receive =
        move || _ = sender.send(receive(&source, &sender).map(|()| DownloadProgress::End));
    threads::spawn("debuginfod", receive)?;

    let style = ProgressStyle::with_template("fetching {wide_msg} {bytes} of {total_bytes}")?;
    let bar = ProgressBar::no_length()
        .with_style(style)
        .with_message(what.to_owned())
        .with_finish(ProgressFinish::AndClear);
    bar.tick();
    let start = Instant::now();
    let (mut size, mut progressed) = (0, (start, 0));
    let too_large = "it is larger than DEBUGINFOD_MAXSIZE";
    loop {
        let stall = limits.timeout.saturating_sub(progressed.0.elapsed());
        let total = limits.max_time.saturating_sub(start.elapsed());
        ensure!(!total.is_zero(), "it takes longer than DEBUGINFOD_MAXTIME");
        match received.recv_timeout(stall.min(total)) {
            Ok(next) => match next? {
                DownloadProgress::Length(length) => {
                    ensure!(length.unwrap_or(0) <= limits.max_size, too_large);
                    length.inspect(|&length| bar.set_length(length));
                    if !io::stderr().is_terminal() && env::var_os("DEBUGINFOD_PROGRESS").is_some() {
                        log::info!("fetching {what} from {}", without_password(url));
                    }
                }
                DownloadProgress::Bytes(bytes) => {
                    size += bytes.len() as u64;
                    ensure!(size <= limits.max_size, too_large);
                    file.write_all(&bytes)
                        .context("cannot write to the cache")?;
                    bar.set_position(size);
                    if size - progressed.1 >= LEAST_PROGRESS {
                        progressed = (Instant::now(), size);
                    }
                }
                DownloadProgress::End => return Ok(()),
            },
            Err(RecvTimeoutError::Timeout) if total < stall => {}
            Err(RecvTimeoutError::Timeout) => bail!(DownloadError::Unreachable(format!(
                "it stalled for {} s (DEBUGINFOD_TIMEOUT)",
                limits.timeout.as_secs()
            ))),
            Err(RecvTimeoutError::Disconnected) => bail!("the download failed"),
        }
    }
}

fn receive(url: &str, sender: &SyncSender<Result<DownloadProgress>>) -> Result<()> {
    let (length, mut body) = open(url)?;
    let mut next = DownloadProgress::Length(length);
    while sender.send(Ok(next)).is_ok() {
        let mut bytes = vec![0; CHUNK];
        match body.read(&mut bytes)? {
            0 => break,
            count => bytes.truncate(count),
        }
        next = DownloadProgress::Bytes(bytes);
    }
    Ok(())
}

fn open(url: &str) -> Result<(Option<u64>, Box<dyn Read>)> {
    if let Some(path) = url.strip_prefix("file://") {
        ensure!(std::fs::exists(path)?, DownloadError::NotFound);
        let file = File::open(path)?;
        return Ok((Some(file.metadata()?.len()), Box::new(file)));
    }
    let mut request = AGENT.get(url);
    if let Some(path) = super::debuginfod::variable("DEBUGINFOD_HEADERS_FILE") {
        let text = std::fs::read_to_string(path).context("cannot read DEBUGINFOD_HEADERS_FILE")?;
        let lines = text.trim_start_matches('\u{feff}').lines();
        for (name, value) in lines.filter_map(|line| line.split_once(':')) {
            request = request.header(name.trim(), value.trim());
        }
    }
    match request.call().map(|response| response.into_body()) {
        Ok(body) => Ok((body.content_length(), Box::new(body.into_reader()))),
        Err(ureq::Error::StatusCode(404)) => bail!(DownloadError::NotFound),
        Err(ureq::Error::StatusCode(status)) => bail!("it answered with HTTP status {status}"),
        Err(error) => {
            let why = crate::text::printable(error.to_string().as_bytes()).into_owned();
            bail!(DownloadError::Unreachable(why))
        }
    }
}
