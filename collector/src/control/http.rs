//! `--metrics`: three read-only pages for Prometheus and for an orchestrator's probes.

use std::io;
use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::io::DuplexStream;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::command::{Command, CommandSender, RunPhase};
use super::metrics;
use super::status::RunStatus;

/// Idle connections must not use up the descriptors that events need.
const MAX_CONNECTIONS: usize = 32;
/// A connection carries one request. It has this long to begin it, and for metrics to end it too.
const CONNECTION_TIME: Duration = Duration::from_secs(10);
/// A run that takes longer to give its status counts as stuck.
const STATUS_TIME: Duration = Duration::from_secs(5);

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
pub(super) const PLAIN: &str = "text/plain; charset=utf-8";

/// `HOST:PORT`, where the host is an IP address or `localhost`. A port alone is on loopback.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ListenAddress(pub SocketAddr);

impl FromStr for ListenAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let port = text.strip_prefix("localhost:").unwrap_or(text);
        let on_loopback = port
            .parse()
            .map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
        on_loopback
            .or(text.parse())
            .map(Self)
            .map_err(|_| "write IP:PORT, as in 127.0.0.1:9464, or 0.0.0.0:9464 for every interface")
    }
}

/// A listener that bounds how many connections there are, and how long each lasts.
pub struct BoundedListener {
    listener: TcpListener,
    permits: Arc<Semaphore>,
    lifetime: Duration,
}

impl BoundedListener {
    /// The log says that `what` is served at `path`.
    pub fn bind(
        address: SocketAddr,
        (what, path): (&str, &str),
        lifetime: Duration,
    ) -> Result<Self> {
        let listener = std::net::TcpListener::bind(address)
            .with_context(|| format!("cannot serve {} on {address}", what.to_lowercase()))?;
        listener.set_nonblocking(true)?;
        log::info!("{what} at http://{}{path}", listener.local_addr()?);
        Ok(Self {
            listener: TcpListener::from_std(listener)?,
            permits: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            lifetime,
        })
    }
}

/// Binds `address`, and gives the task that answers there about the run behind `handle`, for as long
/// as the runtime lives.
pub fn listen(
    address: SocketAddr,
    handle: CommandSender,
) -> Result<impl Future<Output = io::Result<()>>> {
    let listener = BoundedListener::bind(address, ("Metrics", "/metrics"), CONNECTION_TIME)?;
    let pages = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness));
    Ok(axum::serve(listener, pages.with_state(handle)).into_future())
}

impl axum::serve::Listener for BoundedListener {
    type Io = DuplexStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (DuplexStream, SocketAddr) {
        loop {
            let permit = self.permits.clone().acquire_owned().await;
            let Ok((mut stream, peer)) = self.listener.accept().await else {
                sleep(Duration::from_millis(200)).await;
                continue;
            };
            // axum sets no deadline on a connection, so it gets one end of a relay that has one.
            let (mut near, far) = tokio::io::duplex(16 * 1024);
            tokio::spawn(timeout(self.lifetime, async move {
                let _held = permit;
                timeout(CONNECTION_TIME, stream.peek(&mut [0])).await??;
                tokio::io::copy_bidirectional(&mut stream, &mut near).await
            }));
            return (far, peer);
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

fn page(content_type: &'static str, body: Result<String>) -> Response {
    let (code, content_type, body) = match body {
        Ok(body) => (StatusCode::OK, content_type, body),
        Err(error) => (
            StatusCode::SERVICE_UNAVAILABLE,
            PLAIN,
            format!("{error:#}\n"),
        ),
    };
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONNECTION, "close"),
    ];
    (code, headers, body).into_response()
}

fn running(handle: &CommandSender) -> Result<()> {
    match handle.phase() {
        RunPhase::Starting => bail!("not attached yet"),
        RunPhase::Running => Ok(()),
        RunPhase::Ended => bail!("the run has ended"),
    }
}

async fn status(handle: &CommandSender) -> Result<RunStatus> {
    running(handle)?;
    let reply = timeout(STATUS_TIME, handle.call(Command::Status)).await;
    let reply = reply.ok().context("the run does not answer")?;
    Ok(*reply.status.context(reply.message)?)
}

async fn metrics(State(handle): State<CommandSender>) -> Response {
    page(
        OPEN_METRICS,
        status(&handle).await.and_then(metrics::render),
    )
}

async fn health(State(handle): State<CommandSender>) -> Response {
    let health = async {
        // Attaching to thousands of events takes a while, and a restart would not speed it up.
        if handle.phase() != RunPhase::Starting
            && let Some(error) = status(&handle).await?.output_error()
        {
            bail!("{error}");
        }
        Ok("ok\n".to_owned())
    };
    page(PLAIN, health.await)
}

async fn readiness(State(handle): State<CommandSender>) -> Response {
    page(PLAIN, running(&handle).map(|()| "ok\n".to_owned()))
}
