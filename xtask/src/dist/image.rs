//! An OCI image archive that holds one static binary. `deploy/Containerfile` describes the same image.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{LICENCES, VERSION, tar};
use crate::tools::arch::Arch;
use crate::tools::process::Run;
use crate::tools::workspace;

/// Stores what `write` writes under its digest, and returns its descriptor.
fn blob(layout: &Path, kind: &str, write: impl FnOnce(&Path) -> Result<()>) -> Result<Value> {
    let blobs = layout.join("blobs/sha256");
    fs::create_dir_all(&blobs)?;
    let new = blobs.join("new");
    write(&new)?;
    let sum = Command::new("sha256sum")
        .stdin(fs::File::open(&new)?)
        .read()?;
    let digest = sum.split(' ').next().context("sha256sum printed nothing")?;
    let size = new.metadata()?.len();
    fs::rename(new, blobs.join(digest))?;
    Ok(
        json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": format!("sha256:{digest}"), "size": size}),
    )
}

fn json_blob(layout: &Path, kind: &str, value: Value) -> Result<Value> {
    blob(layout, kind, |path| Ok(fs::write(path, value.to_string())?))
}

pub fn write(binary: &Path, arch: Arch, archive: &Path) -> Result<()> {
    let root = tempfile::tempdir()?;
    let (bin, doc) = (
        root.path().join("usr/bin"),
        root.path().join("usr/share/doc/perfsieve"),
    );
    fs::create_dir_all(&bin)?;
    fs::create_dir_all(&doc)?;
    fs::copy(binary, bin.join("perfsieve"))?;
    for licence in LICENCES {
        fs::copy(workspace().join(licence), doc.join(licence))?;
    }
    let config = json!({
        "Env": ["PATH=/usr/bin"],
        "Entrypoint": ["/usr/bin/perfsieve"],
        "Cmd": ["serve", "--config", "/etc/perfsieve/serve.toml"],
    });
    write_tree(root.path(), config, VERSION, arch, archive)
}

/// An image of one layer, the files in `root`. `config` says how to run it.
pub fn write_tree(root: &Path, config: Value, tag: &str, arch: Arch, archive: &Path) -> Result<()> {
    let layout = tempfile::tempdir()?;
    let layout = layout.path();
    let layer = blob(layout, "layer.v1.tar", |path| {
        tar(root, path).arg(".").run()
    })?;
    let config = json!({
        "architecture": arch.debian(),
        "os": "linux",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    });
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": json_blob(layout, "config.v1+json", config)?,
        "layers": [layer],
    });
    let mut manifest = json_blob(layout, "manifest.v1+json", manifest)?;
    manifest["platform"] = json!({"architecture": arch.debian(), "os": "linux"});
    manifest["annotations"] = json!({"org.opencontainers.image.ref.name": tag});
    fs::write(
        layout.join("index.json"),
        json!({"schemaVersion": 2, "manifests": [manifest]}).to_string(),
    )?;
    fs::write(
        layout.join("oci-layout"),
        json!({"imageLayoutVersion": "1.0.0"}).to_string(),
    )?;
    tar(layout, archive)
        .args(["oci-layout", "index.json", "blobs"])
        .run()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// umoci checks every digest, size and media type as it unpacks.
    #[test]
    fn umoci_unpacks_the_image() -> Result<()> {
        crate::tools::apt::install(&["umoci"])?;
        let dir = tempfile::tempdir()?;
        write(
            Path::new("/bin/true"),
            Arch::HOST,
            &dir.path().join("image.tar"),
        )?;
        let unpack = format!(
            "mkdir layout; tar xf image.tar -C layout; umoci unpack --rootless --image layout:{VERSION} bundle"
        );
        Command::new("sh")
            .args(["-ec", &unpack])
            .current_dir(&dir)
            .run_quietly()?;

        assert_eq!(
            fs::read(dir.path().join("bundle/rootfs/usr/bin/perfsieve"))?,
            fs::read("/bin/true")?
        );
        let runtime: Value =
            serde_json::from_slice(&fs::read(dir.path().join("bundle/config.json"))?)?;
        assert_eq!(runtime["process"]["args"][0], "/usr/bin/perfsieve");
        Ok(())
    }
}
