//! The node's files: the kubelet, the container runtime, their configuration, and the images.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::GUEST;
use crate::dist::image;
use crate::tools::apt::{self, Index};
use crate::tools::process::Run;
use crate::tools::{cache, entries};
use crate::vm::root::Root;

const PACKAGES: [&str; 3] = ["containerd", "runc", "containernetworking-plugins"];
const PROGRAMS: [&str; 7] = [
    "usr/bin/containerd",
    "usr/bin/containerd-shim-runc-v2",
    "usr/bin/ctr",
    "usr/sbin/runc",
    "usr/lib/cni/host-local",
    "usr/lib/cni/loopback",
    "usr/lib/cni/ptp",
];
const MODULES: [(&str, &str); 2] = [("fs/overlayfs", "overlay"), ("drivers/net", "veth")];

const CONTAINERD: &str = r#"
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/busybox:1"
cni.bin_dir = "/usr/lib/cni"
"#;

pub fn assemble(kubernetes: &Path, perfsieve: &Path) -> Result<Root> {
    let root = Root::new(GUEST.arch())?;
    add_runtime(&root)?;
    add_kubelet(&root, kubernetes)?;
    add_images(&root, perfsieve)?;
    root.write_script("/init", crate::vm::INIT)?;
    root.write_script("/job", include_str!("node.sh"))?;
    Ok(root)
}

fn write(root: &Root, path: &str, text: impl ToString) -> Result<()> {
    Ok(fs::write(root.place(Path::new(path))?, text.to_string())?)
}

fn add_runtime(root: &Root) -> Result<()> {
    let tree = cache::entry("container-runtime", &PACKAGES.join(" "), |tree| {
        Index::of(GUEST.arch())?.unpack(&PACKAGES.map(String::from), tree)
    })?;
    for program in PROGRAMS {
        root.add_program(&tree.join(program), Path::new(program))?;
    }
    write(root, "/etc/containerd/config.toml", CONTAINERD)?;
    let addresses = json!({"type": "host-local", "subnet": "10.88.0.0/24"});
    let plugins = json!([{"type": "ptp", "ipam": addresses}]);
    let network = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": plugins});
    write(root, "/etc/cni/net.d/pods.conflist", network)?;

    apt::install(&["xz-utils"])?;
    for release in entries(&GUEST.kernel_tree()?.join("lib/modules"))? {
        for (directory, name) in MODULES {
            let module = root.place(Path::new(&format!("/modules/{name}.ko")))?;
            Command::new("xzcat")
                .arg(release.join(format!("kernel/{directory}/{name}.ko.xz")))
                .stdout(File::create(module)?)
                .run()?;
        }
    }
    Ok(())
}

fn add_kubelet(root: &Root, kubernetes: &Path) -> Result<()> {
    root.add_program(&kubernetes.join("kubelet"), Path::new("/usr/bin/kubelet"))?;
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "staticPodPath": "/etc/kubernetes/manifests",
        "seccompDefault": true,
        // With no API server it can authenticate nobody, so it serves only the read-only pages.
        "enableServer": false,
        "address": "127.0.0.1",
        "readOnlyPort": 10255,
        "authentication": {"webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "makeIPTablesUtilChains": false,
        "localStorageCapacityIsolation": false,
        "resolvConf": "",
        "runtimeRequestTimeout": "15m",
    });
    write(root, "/etc/kubernetes/kubelet.json", config)
}

/// The guest has no registry, so the images that the manifests name are made here.
fn add_images(root: &Root, perfsieve: &Path) -> Result<()> {
    let arch = GUEST.arch();
    let archive = |name: &str| root.place(Path::new(&format!("/images/{name}.tar")));
    image::write(perfsieve, arch, &archive("perfsieve")?)?;
    let redis = json!({"User": "999", "Cmd": ["/usr/bin/redis-server", "--protected-mode", "no"]});
    let pause = json!({"Cmd": ["/bin/busybox", "sleep", "1000000"]});
    for (name, tag, program, config) in [
        ("redis", "7", "usr/bin/redis-server", redis),
        ("busybox", "1", "bin/busybox", pause),
    ] {
        let files = Root::with_programs(arch, [program])?;
        image::write_tree(files.path(), config, tag, arch, &archive(name)?)?;
    }
    Ok(())
}
