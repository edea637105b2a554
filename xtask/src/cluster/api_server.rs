//! kube-apiserver and its etcd, on loopback. They validate the manifests and fill in their defaults.

use std::fs::{self, File};
use std::io::Read;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::needs;
use crate::tools::apt;
use crate::tools::process::Run;

const PATIENCE: Duration = Duration::from_secs(300);

/// Dropping it ends both servers.
pub struct ApiServer {
    servers: Vec<Child>,
    kubectl: PathBuf,
    dir: TempDir,
}

fn free_ports() -> Result<[u16; 3]> {
    let bind = || TcpListener::bind("127.0.0.1:0");
    let listeners = [bind()?, bind()?, bind()?];
    let [a, b, c] = listeners.each_ref().map(TcpListener::local_addr);
    Ok([a?.port(), b?.port(), c?.port()])
}

fn random_token() -> Result<String> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(format!("{:x}", u128::from_ne_bytes(bytes)))
}

impl ApiServer {
    /// `kubernetes` is the directory of its programs.
    pub fn start(kubernetes: &Path) -> Result<Self> {
        apt::install(&["openssl"])?;
        let mut etcd = apt::unpacked_program(&needs::unpacked("etcd-server")?, "usr/bin/etcd");
        let mut this = Self {
            servers: Vec::new(),
            kubectl: kubernetes.join("kubectl"),
            dir: tempfile::tempdir()?,
        };
        let [client, peer, secure] = free_ports()?;
        this.write_credentials(secure)?;
        this.spawn(etcd.args([
            format!("--listen-client-urls=http://127.0.0.1:{client}"),
            format!("--advertise-client-urls=http://127.0.0.1:{client}"),
            format!("--listen-peer-urls=http://127.0.0.1:{peer}"),
            format!("--initial-advertise-peer-urls=http://127.0.0.1:{peer}"),
            format!("--initial-cluster=default=http://127.0.0.1:{peer}"),
        ]))?;
        this.spawn(Command::new(kubernetes.join("kube-apiserver")).args([
            &format!("--etcd-servers=http://127.0.0.1:{client}"),
            &format!("--secure-port={secure}"),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--cert-dir=.",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--service-account-issuer=https://127.0.0.1",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            // No controller runs to make accounts, and a static pod can have none.
            "--disable-admission-plugins=ServiceAccount",
        ]))?;
        this.wait_until_ready()?;
        Ok(this)
    }

    fn write_credentials(&self, port: u16) -> Result<()> {
        let (dir, token) = (self.dir.path(), random_token()?);
        Command::new("openssl")
            .args(["genrsa", "-out", "accounts.key", "2048"])
            .current_dir(dir)
            .run_quietly()?;
        let users = format!("{token},admin,1,system:masters\n");
        fs::write(dir.join("tokens.csv"), users)?;
        let server = format!("https://127.0.0.1:{port}");
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": "apiserver.crt"}}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        });
        Ok(fs::write(dir.join("kubeconfig"), config.to_string())?)
    }

    fn spawn(&mut self, server: &mut Command) -> Result<()> {
        let log = self.dir.path().join("log");
        let log = File::options().create(true).append(true).open(log)?;
        let server = server.current_dir(&self.dir).stdout(log.try_clone()?);
        self.servers.push(server.stderr(log).spawn()?);
        Ok(())
    }

    fn wait_until_ready(&mut self) -> Result<()> {
        let start = Instant::now();
        loop {
            std::thread::sleep(Duration::from_secs(3));
            let Err(error) = self.kubectl().args(["get", "--raw=/readyz"]).run_quietly() else {
                return Ok(());
            };
            let has_ended = |server: &mut Child| !matches!(server.try_wait(), Ok(None));
            if self.servers.iter_mut().any(has_ended) || start.elapsed() > PATIENCE {
                let log = fs::read_to_string(self.dir.path().join("log"))?;
                bail!("the API server is not ready: {error}\n{log}");
            }
        }
    }

    fn kubectl(&self) -> Command {
        let mut kubectl = Command::new(&self.kubectl);
        kubectl
            .env("KUBECONFIG", self.dir.path().join("kubeconfig"))
            .env("HOME", self.dir.path());
        kubectl
    }

    /// Creates the objects of `manifest` in a new namespace, and returns them as they are stored.
    /// An unknown field or a warning fails it.
    pub fn create(&self, manifest: &str, namespace: &str) -> Result<Vec<Value>> {
        (self.kubectl().args(["create", "namespace", namespace])).run_quietly()?;
        let stored = self
            .kubectl()
            .args(["create", "--validate=strict", "--warnings-as-errors"])
            .args(["--output=json", "--namespace", namespace, "-f", manifest])
            .read()?;
        let objects = serde_json::Deserializer::from_str(&stored).into_iter();
        objects
            .collect::<Result<_, _>>()
            .context("kubectl printed no JSON")
    }
}

impl Drop for ApiServer {
    fn drop(&mut self) {
        for server in self.servers.iter_mut().rev() {
            let _ = server.kill();
            let _ = server.wait();
        }
    }
}
