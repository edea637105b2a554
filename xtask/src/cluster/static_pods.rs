//! The pods of the accepted objects, as files that a kubelet with no API server runs.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::vm::root::Root;

/// Writes each pod to `/pods/NAME.json`. A static pod cannot refer to a ConfigMap, so each becomes
/// a directory of the node.
pub fn add(root: &Root, objects: &[Value]) -> Result<()> {
    let write =
        |path: String, text: &str| anyhow::Ok(fs::write(root.place(Path::new(&path))?, text)?);
    for object in objects {
        let metadata = &object["metadata"];
        let name = metadata["name"].as_str().context("an object has no name")?;
        let mut spec = match object["kind"].as_str() {
            Some("Pod") => object["spec"].clone(),
            Some("DaemonSet") => object["spec"]["template"]["spec"].clone(),
            Some("ConfigMap") => {
                for (file, text) in object["data"].as_object().into_iter().flatten() {
                    write(
                        format!("/config/{name}/{file}"),
                        text.as_str().unwrap_or_default(),
                    )?;
                }
                continue;
            }
            _ => continue,
        };
        let volumes = spec.get_mut("volumes").and_then(Value::as_array_mut);
        for volume in volumes.into_iter().flatten() {
            if let Some(map) = volume["configMap"]["name"].as_str() {
                *volume =
                    json!({"name": volume["name"], "hostPath": {"path": format!("/config/{map}")}});
            }
        }
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": metadata["namespace"]},
            "spec": spec,
        });
        write(format!("/pods/{name}.json"), &pod.to_string())?;
    }
    Ok(())
}
