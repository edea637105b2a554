//! `[pprof] listen`: the page that `go tool pprof`, Parca and Pyroscope ask a Go program for.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderName, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use tokio::time::timeout;

use super::command::{Command, CommandSender, Reply};
use super::http::{BoundedListener, PLAIN};

const PATH: &str = "/debug/pprof/profile";
/// As in Go.
const DEFAULT_SECONDS: u64 = 30;
const MAX_SECONDS: u64 = 120;
/// How long a profile may take beyond its seconds, and then again how long its delivery may.
const GRACE: Duration = Duration::from_secs(60);

/// Binds `address`, and gives the task that answers there for as long as the runtime lives.
pub fn listen(
    address: SocketAddr,
    handle: CommandSender,
) -> Result<impl Future<Output = io::Result<()>>> {
    let lifetime = Duration::from_secs(MAX_SECONDS) + 2 * GRACE;
    let listener = BoundedListener::bind(address, ("Profiles", PATH), lifetime)?;
    let pages = Router::new()
        .route(PATH, get(profile))
        .route("/debug/pprof/symbol", post(no_symbols))
        .fallback(no_such_page)
        .with_state(handle);
    Ok(axum::serve(listener, pages).into_future())
}

/// The `seconds` of a query, unless they are out of bounds.
fn length_of(query: &str) -> Option<Duration> {
    let given = query.split('&').find_map(|it| it.strip_prefix("seconds="));
    let seconds = given.map_or(Some(DEFAULT_SECONDS), |text| text.parse().ok())?;
    ((1..=MAX_SECONDS).contains(&seconds)).then(|| Duration::from_secs(seconds))
}

async fn profile(State(handle): State<CommandSender>, uri: Uri) -> Response {
    let Some(length) = length_of(uri.query().unwrap_or_default()) else {
        let why = format!("seconds must be a whole number from 1 to {MAX_SECONDS}");
        return refusal(StatusCode::BAD_REQUEST, &why);
    };
    let reply = timeout(length + GRACE, handle.call(Command::Profile(length))).await;
    let reply = reply.unwrap_or_else(|_| Reply::failed("the profile was not complete in time"));
    let Some(profile) = reply.profile else {
        return refusal(StatusCode::SERVICE_UNAVAILABLE, &reply.message);
    };
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONNECTION, "close"),
    ];
    (headers, profile).into_response()
}

/// `go tool pprof` asks here about a binary of which the profile names no function, and drops the
/// profile unless it is answered. The profile has had every name that we know.
async fn no_symbols(_addresses: Bytes) -> impl IntoResponse {
    ([(header::CONNECTION, "close")], "num_symbols: 0\n")
}

async fn no_such_page() -> Response {
    let why = format!("the only profile here is {PATH}?seconds=N");
    refusal(StatusCode::NOT_FOUND, &why)
}

fn refusal(code: StatusCode, why: &str) -> Response {
    let headers = [
        (header::CONTENT_TYPE, PLAIN),
        (header::CONNECTION, "close"),
        // With it, `go tool pprof` shows the body.
        (HeaderName::from_static("x-go-pprof"), "1"),
    ];
    (code, headers, format!("{why}\n")).into_response()
}
