//! Debian's servers and interpreters, each with a load, for the rows on unwinding.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::tracer::Process;
use super::{Bench, redis};
use crate::needs;
use crate::tools::apt;
use crate::tools::process::Run;

/// Debian's own, which is static and stripped.
pub const PYTHON: &str = "/usr/bin/python3.11";
/// It works for as many seconds as its argument says.
pub const PYTHON_WORK: &str = "\
import json, re, sys, time, zlib
end = time.monotonic() + float(sys.argv[1])
rows = [{'id': n, 'name': f'row {n}', 'tags': list(range(n % 9))} for n in range(300)]
while time.monotonic() < end:
    text = json.dumps(sorted(rows, key=lambda row: row['name']))
    sum(len(word) for word in re.findall(r'\\w+', zlib.decompress(zlib.compress(text.encode())).decode()))
    json.loads(text)";
const NODE_WORK: &str =
    "for (;;) JSON.parse(JSON.stringify(Array.from({length: 300}, (_, id) => ({id}))))";
const NGINX_CONFIG: &str = "daemon off; user root; pid nginx.pid; events {}
http {
    access_log off; keepalive_requests 1000000000;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server { listen unix:nginx.sock; root .; }
}";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ServerKind {
    Redis,
    Nginx,
    Postgres,
    Python,
    Node,
}

/// The trees of nginx and PostgreSQL.
pub fn fetch() -> Result<[PathBuf; 2]> {
    apt::install(&["python3.11"])?;
    if Command::new("node").arg("--version").run_quietly().is_err() {
        apt::install(&["nodejs"])?;
    }
    Ok([needs::unpacked("nginx")?, needs::unpacked("postgresql-15")?])
}

/// A running server. Dropping it ends it, with its workers.
pub struct Server<'a> {
    pub kind: ServerKind,
    bench: &'a Bench,
    process: Process,
}

fn wait_for(process: &Process, mut is_ready: impl FnMut() -> bool) -> Result<()> {
    let start = Instant::now();
    while !is_ready() {
        ensure!(
            start.elapsed() < Duration::from_secs(60),
            "{}",
            process.complaint()
        );
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// One of PostgreSQL's programs. The server refuses to run as root, so it gets another name for that user.
fn postgres(bench: &Bench, line: &str) -> Result<Command> {
    let [_, tree] = fetch()?;
    let mut words = shlex::split(line).context("unbalanced quotes")?;
    let program = apt::unpacked_program(
        &tree,
        &format!("usr/lib/postgresql/15/bin/{}", words.remove(0)),
    );
    let mut command = bench.command("unshare");
    command
        .args(["--map-user=65534", "--map-group=65534"])
        .arg(program.get_program())
        .args(words);
    command.envs(
        program
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    command
        .env("PGHOST", bench.path(""))
        .env("PGDATABASE", "postgres");
    Ok(command)
}

impl<'a> Server<'a> {
    pub fn start(bench: &'a Bench, kind: ServerKind) -> Result<Self> {
        let start = |command: &mut Command| Process::start(command.stdout(Stdio::null()));
        let process = match kind {
            ServerKind::Redis => redis::start_server(bench)?,
            ServerKind::Nginx => {
                std::fs::write(bench.path("nginx.conf"), NGINX_CONFIG)?;
                std::fs::write(bench.path("index.html"), PYTHON_WORK.repeat(10))?;
                let mut nginx = apt::unpacked_program(&fetch()?[0], "usr/sbin/nginx");
                nginx
                    .current_dir(bench.path(""))
                    .args(["-e", "stderr", "-c", "nginx.conf", "-p"]);
                let process = start(nginx.arg(bench.path("")))?;
                wait_for(&process, || bench.path("nginx.sock").exists())?;
                process
            }
            ServerKind::Postgres => {
                postgres(bench, "initdb --no-sync --no-locale --auth trust pgdata")?
                    .run_quietly()?;
                let process =
                    start(postgres(bench, "postgres -D pgdata -h '' -k")?.arg(bench.path("")))?;
                let fill = || postgres(bench, "pgbench --initialize --quiet")?.run_quietly();
                wait_for(&process, || fill().is_ok())?;
                process
            }
            ServerKind::Python => start(bench.command(PYTHON).args(["-c", PYTHON_WORK, "3600"]))?,
            ServerKind::Node => start(bench.command("node").args(["-e", NODE_WORK]))?,
        };
        let server = Self {
            kind,
            bench,
            process,
        };
        // An interpreter runs only while it is under load.
        server.load(Duration::from_millis(300))?;
        Ok(server)
    }

    pub fn pid(&self) -> u32 {
        self.process.child.id()
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.process.child), signal)?)
    }

    /// Keeps it busy for about this long.
    pub fn load(&self, time: Duration) -> Result<()> {
        let end = Instant::now() + time;
        match self.kind {
            ServerKind::Redis => {
                while Instant::now() < end {
                    let flags =
                        "-s redis.sock -q -P 16 -r 10000 -n 10000 -t set,get,lpush,sadd,zadd";
                    redis::redis(self.bench, "redis-benchmark")
                        .args(flags.split(' '))
                        .run_quietly()?;
                }
            }
            ServerKind::Nginx => {
                let mut replies =
                    BufReader::new(UnixStream::connect(self.bench.path("nginx.sock"))?);
                while Instant::now() < end {
                    replies
                        .get_mut()
                        .write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")?;
                    let mut line = String::new();
                    while line != "\r\n" {
                        line.clear();
                        ensure!(
                            replies.read_line(&mut line)? > 0,
                            "{}",
                            self.process.complaint()
                        );
                    }
                    replies.read_exact(&mut vec![0; PYTHON_WORK.len() * 10])?;
                }
            }
            ServerKind::Postgres => {
                let seconds = time.as_secs().max(1);
                postgres(
                    self.bench,
                    &format!("pgbench --select-only --no-vacuum -c 4 -T {seconds}"),
                )?
                .run_quietly()?;
            }
            ServerKind::Python | ServerKind::Node => {
                self.signal(Signal::CONT)?;
                std::thread::sleep(time);
                self.signal(Signal::STOP)?;
            }
        }
        Ok(())
    }
}

impl Drop for Server<'_> {
    fn drop(&mut self) {
        // Only these two have workers, which a kill would leave behind.
        if matches!(self.kind, ServerKind::Nginx | ServerKind::Postgres)
            && self.signal(Signal::INT).is_ok()
        {
            self.process.child.wait().ok();
        }
    }
}
