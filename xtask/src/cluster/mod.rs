//! `cargo xtask cluster`: the manifests in `deploy/`, accepted by a real API server, and run by a
//! real kubelet, containerd and runc in a guest.

mod api_server;
mod node;
mod static_pods;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::api_server::ApiServer;
use crate::tools::arch::Arch;
use crate::tools::cross::Builder;
use crate::tools::{conda, say};
use crate::vm::guest::Guest;
use crate::{dist, vm};

const KUBERNETES: [&str; 2] = ["kubernetes-server=1.34.3", "kubernetes-client=1.34.3"];
const GUEST: Guest = Guest::Linux6_12;

#[derive(clap::Args)]
pub struct Options {
    /// Put this static perfsieve in the image, instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Give up on a guest that has printed nothing for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 900)]
    timeout: u64,
}

pub fn run(options: Options) -> Result<()> {
    ensure!(
        Arch::HOST == GUEST.arch(),
        "the cluster needs an x86-64 machine, whose kubelet the guest runs"
    );
    let kubernetes = conda::environment("kubernetes", &KUBERNETES)?.join("bin");
    let perfsieve = match options.binary {
        Some(binary) => binary,
        None => dist::static_binary(&Builder::new(GUEST.arch(), crate::test::E2E_PROFILE)?)?,
    };

    let server = ApiServer::start(&kubernetes)?;
    let mut objects = Vec::new();
    for (manifest, namespace) in [
        ("deploy/sidecar.yaml", "shop"),
        ("deploy/daemonset.yaml", "observability"),
        ("xtask/src/cluster/job.yaml", "batch"),
    ] {
        objects.extend(server.create(manifest, namespace)?);
        say(format_args!("the API server has accepted {manifest}"));
    }
    drop(server);

    let root = node::assemble(&kubernetes, &perfsieve)?;
    static_pods::add(&root, &objects)?;
    let (initramfs, patience) = (root.pack()?, Duration::from_secs(options.timeout));
    vm::boot(GUEST, initramfs.path(), false, patience).context("the node")
}
