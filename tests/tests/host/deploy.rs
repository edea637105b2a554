//! The files in `deploy/`, judged by their formats' own validators and by `serve --check`.

use std::path::{Path, PathBuf};

use perfsieve_tests::{Scratch, program, tool};
use serde_json::Value;

const MANIFESTS: [&str; 2] = ["sidecar.yaml", "daemonset.yaml"];

fn deploy(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../deploy")
        .join(name)
}

fn text(name: &str) -> String {
    std::fs::read_to_string(deploy(name)).unwrap()
}

#[test]
fn kubernetes_schemas_accept_the_manifests() {
    let dir = Scratch::new();
    let validate = || {
        dir.program(tool("python").join("bin/kubernetes-validate"))
            .arg("--strict")
    };
    validate().args(MANIFESTS.map(deploy)).ok();
    let misspelt = dir.write(
        "bad.yaml",
        text("sidecar.yaml").replace("shareProcess", "shared"),
    );
    validate().arg(misspelt).fails(1);
}

#[test]
fn the_manifests_are_unprivileged_and_their_configurations_plan() {
    let dir = Scratch::new();
    let as_json = "import json, sys, yaml; print(json.dumps(list(yaml.safe_load_all(sys.stdin))))";
    for name in MANIFESTS {
        let python = dir.program(tool("python").join("bin/python"));
        let documents = python.args(["-c", as_json]).input(text(name)).ok().json();
        dir.write(
            "serve.toml",
            documents[0]["data"]["serve.toml"].as_str().unwrap(),
        );
        dir.perfsieve("serve --check --config serve.toml")
            .ok()
            .prints("sched:sched_switch");

        let pod = documents[1]
            .pointer("/spec/template/spec")
            .unwrap_or(&documents[1]["spec"]);
        let ours = pod["containers"].as_array().unwrap().last().unwrap();
        assert_eq!(
            ours["image"],
            concat!("perfsieve:", env!("CARGO_PKG_VERSION"))
        );
        assert_eq!(ours["securityContext"]["privileged"], Value::Null);
        assert_eq!(ours["securityContext"]["capabilities"]["drop"][0], "ALL");
    }
}

#[test]
fn systemd_accepts_the_unit_and_its_configuration_plans() {
    let dir = Scratch::new();
    // systemd-analyze also requires the program to exist.
    let unit = text("perfsieve.service").replace(
        "/usr/local/bin/perfsieve",
        program("perfsieve").to_str().unwrap(),
    );
    dir.write("perfsieve.service", &unit);
    dir.write(
        "misspelt.service",
        unit.replace("ProtectSystem", "ProtectSistem"),
    );
    let verify = |unit| {
        dir.unpacked(
            "systemd",
            "usr/bin/systemd-analyze verify --man=no --recursive-errors=no",
        )
        .arg(dir.path(unit))
    };
    verify("perfsieve.service").ok();
    verify("misspelt.service").fails(1).says("ProtectSistem");
    dir.perfsieve("serve --check --config")
        .arg(deploy("serve.toml"))
        .ok()
        .prints("sched:sched_process_fork");
}

#[test]
fn the_latency_configuration_plans_its_three_metrics() {
    Scratch::new()
        .perfsieve("serve --check --config")
        .arg(deploy("latency.toml"))
        .ok()
        .prints("--name runqueue_seconds")
        .prints("--name block_io_seconds")
        .prints("--name syscall_seconds");
}

#[test]
fn the_containerfile_lints() {
    let dir = Scratch::new();
    let lint = || {
        dir.program(tool("node").join("node_modules/.bin/dockerfile-utils"))
            .arg("lint")
    };
    assert_eq!(lint().arg(deploy("Containerfile")).ok().stdout, "");
    lint()
        .arg(dir.write("Misspelt", text("Containerfile").replace("COPY", "CPY")))
        .fails(1);
}

#[test]
fn every_configuration_bounds_its_disk_and_the_sidecars_fits_its_volume() {
    for name in MANIFESTS.into_iter().chain(["serve.toml"]) {
        for key in ["disk-budget = ", "buildid-budget = "] {
            assert!(text(name).contains(key), "{name} lacks {key}");
        }
    }
    let sidecar = text("sidecar.yaml");
    let number = |before: &str, unit: &str| -> u64 {
        let rest = sidecar.split_once(before).unwrap().1;
        rest.split_once(unit).unwrap().0.parse().unwrap()
    };
    let budgets = number("disk-budget = \"", "M") + number("buildid-budget = \"", "M");
    let files = 2 * number("switch-output = [\"", "M");
    assert!(budgets + files < 1024 * number("sizeLimit: ", "Gi"));
}

#[test]
fn every_service_unwinds_its_profile_in_the_kernel() {
    for name in MANIFESTS.into_iter().chain(["serve.toml"]) {
        assert!(text(name).contains(",call-graph=auto/"), "{name}");
    }
}

#[test]
fn the_daemonset_is_not_confined_to_the_processes_of_its_apparmor_profile() {
    assert!(text("daemonset.yaml").contains("appArmorProfile: {type: Unconfined}"));
}
