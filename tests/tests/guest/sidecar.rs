//! The image that `cargo xtask dist` makes, as a sidecar under crun. `deploy/sidecar.yaml` asks
//! Kubernetes for the same namespaces, mounts and capabilities.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::net::UnixStream;

use perfsieve_tests::{Background, Scratch, program, wait_until};
use serde_json::{Value, json};

use crate::system::{Setting, pids_of};

const CAPABILITIES: [&str; 3] = ["CAP_BPF", "CAP_PERFMON", "CAP_SYS_PTRACE"];
const PARANOID: &str = "/proc/sys/kernel/perf_event_paranoid";
const REQUESTS: usize = 500;
const CONFIG: &str = r#"
[target]
comm = "redis-server"
[[rule]]
events = "syscalls:sys_enter_write,cpu-clock/freq=2000/"
[output]
path = "/data/perf.data"
buildid-dir = "/data/binaries"
[control]
listen = "unix:/data/control.sock"
"#;

fn bind(source: impl AsRef<std::path::Path>, destination: &str, mode: &str) -> Value {
    json!({"type": "bind", "source": source.as_ref(), "destination": destination, "options": ["bind", mode]})
}

/// A running container with a read-only root and a cgroup of its own.
struct Container<'a> {
    dir: &'a Scratch,
    name: &'a str,
    crun: Option<Background>,
    pid: i32,
}

impl<'a> Container<'a> {
    /// Runs `process` in the directory `name/rootfs`, in the PID namespace of `pod` or a new one.
    fn run(
        dir: &'a Scratch,
        name: &'a str,
        process: Value,
        pod: Option<&Container>,
        mounts: &[Value],
    ) -> Self {
        let pids = match pod {
            Some(pod) => json!({"type": "pid", "path": format!("/proc/{}/ns/pid", pod.pid)}),
            None => json!({"type": "pid"}),
        };
        let system = [
            ("proc", "/proc", "rw"),
            ("sysfs", "/sys", "ro"),
            ("cgroup", "/sys/fs/cgroup", "ro"),
            ("tmpfs", "/dev", "rw"),
        ];
        let system = system.map(|(kind, at, mode)| json!({"type": kind, "source": kind, "destination": at, "options": [mode]}));
        let config = json!({
            "ociVersion": "1.0.0",
            "process": process,
            "root": {"path": "rootfs", "readonly": true},
            "mounts": ([&system, mounts].concat()),
            "linux": {
                "namespaces": [pids, {"type": "mount"}, {"type": "cgroup"}, {"type": "network"}],
                "cgroupsPath": format!("/{name}"),
                "resources": {"memory": {"limit": 256 << 20}},
            },
        });
        dir.write(&format!("{name}/config.json"), config.to_string());
        let mut crun = dir
            .command(&format!(
                "crun run --bundle {name} --pid-file {} {name}",
                dir.path(name).join("pid").display()
            ))
            .spawn();
        let pid = || {
            fs::read_to_string(dir.path(name).join("pid"))
                .ok()?
                .parse()
                .ok()
        };
        crun.wait_for("its process", |_| pid().is_some());
        Self {
            dir,
            name,
            crun: Some(crun),
            pid: pid().unwrap(),
        }
    }

    /// Runs one of the guest's programs as nobody, from a path that only this container has.
    fn stock(
        dir: &'a Scratch,
        name: &'a str,
        path: &str,
        args: &str,
        pod: Option<&Container>,
    ) -> Self {
        dir.sh(&format!("mkdir -p {name}/rootfs/app; mkdir -m 777 {name}/run; cp {path} {name}/rootfs/app/; cp -a /lib64 {name}/rootfs/ || true")).ok();
        let program = format!("/app/{}", path.rsplit('/').next().unwrap());
        let args: Vec<_> = [program.as_str()]
            .into_iter()
            .chain(args.split(' '))
            .collect();
        let process = json!({"args": args, "cwd": "/", "user": {"uid": 65534, "gid": 65534}});
        Self::run(
            dir,
            name,
            process,
            pod,
            &[
                bind("/lib", "/lib", "ro"),
                bind(dir.path(name).join("run"), "/run", "rw"),
            ],
        )
    }

    fn redis(dir: &'a Scratch, name: &'a str, pod: Option<&Container>) -> Self {
        let args = "--port 0 --unixsocket /run/redis.sock --loglevel warning --ignore-warnings ARM64-COW-BUG";
        let redis = Self::stock(dir, name, "/usr/bin/redis-server", args, pod);
        wait_until("redis's socket", || {
            UnixStream::connect(dir.path(name).join("run/redis.sock")).is_ok()
        });
        redis
    }

    /// Has redis write `REQUESTS` replies.
    fn load(&self) {
        self.dir
            .command(&format!(
                "redis-benchmark -s {}/run/redis.sock -q -c 1 -t set -n {REQUESTS}",
                self.name
            ))
            .ok();
    }

    /// Keeps redis in one function for so long that samples must fall there.
    fn count_bits(&self) {
        let cli = format!("redis-cli -s {}/run/redis.sock", self.name);
        self.dir
            .sh(&format!(
                "{cli} setbit bits 99999999 1 && {cli} -r 4 bitcount bits"
            ))
            .ok();
    }

    /// Its process's pid as its own namespace has it.
    fn inner_pid(&self) -> i64 {
        pids_of(self.pid)[1].into()
    }
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        self.dir
            .command("crun kill")
            .args([self.name, "KILL"])
            .run();
        if let Some(crun) = self.crun.take() {
            eprintln!("{}", crun.wait());
        }
        fs::remove_dir_all(self.dir.path(self.name)).unwrap();
    }
}

/// Unpacks the image, and runs its own entry point and command.
fn sidecar<'a>(dir: &'a Scratch, pod: &Container) -> Container<'a> {
    dir.sh("mkdir -p layout data sidecar/rootfs; tar xf $0 -C layout")
        .arg(program("image.oci.tar"))
        .ok();
    let blob = |descriptor: &Value| {
        format!(
            "layout/blobs/{}",
            descriptor["digest"].as_str().unwrap().replace(':', "/")
        )
    };
    let read = |path: &str| serde_json::from_str::<Value>(&dir.read(path)).unwrap();
    let manifest = read(&blob(&read("layout/index.json")["manifests"][0]));
    dir.command("tar -C sidecar/rootfs -xf")
        .arg(blob(&manifest["layers"][0]))
        .ok();
    let image = &read(&blob(&manifest["config"]))["config"];

    let process = json!({
        "args": (["Entrypoint", "Cmd"].map(|key| image[key].as_array().unwrap().clone()).concat()),
        "env": image["Env"],
        "cwd": "/",
        "user": {"uid": 0, "gid": 0},
        "noNewPrivileges": true,
        "capabilities": {"bounding": CAPABILITIES, "permitted": CAPABILITIES, "effective": CAPABILITIES},
    });
    let mounts = [
        bind(
            dir.write("serve.toml", CONFIG),
            "/etc/perfsieve/serve.toml",
            "ro",
        ),
        bind("/sys/kernel/tracing", "/sys/kernel/tracing", "ro"),
        bind(dir.path("data"), "/data", "rw"),
    ];
    let mut sidecar = Container::run(dir, "sidecar", process, Some(pod), &mounts);
    sidecar.crun.as_mut().unwrap().wait_for("its socket", |_| {
        UnixStream::connect(dir.path("data/control.sock")).is_ok()
    });
    sidecar
}

#[test]
fn the_image_records_its_pods_server_across_a_restart() {
    let dir = Scratch::new();
    // The docs tell users to lower Debian's level of 3.
    let _paranoia = Setting::change(PARANOID, "2");
    let ctl = |command| {
        dir.command("crun exec sidecar perfsieve ctl /data/control.sock")
            .arg(command)
            .ok()
    };
    let pod = Container::stock(&dir, "pause", "/bin/sleep", "9999", None);
    let stranger = Container::redis(&dir, "stranger", None);
    let first = Container::redis(&dir, "first", Some(&pod));
    let mut sidecar = sidecar(&dir, &pod);

    ctl("disable").prints("Events disabled");
    first.load();
    ctl("enable").prints("Events enabled");
    first.load();
    first.count_bits();
    stranger.load();
    let first_pid = first.inner_pid();
    drop(first);
    let second = Container::redis(&dir, "second", Some(&pod));
    second.load();
    second.count_bits();
    let second_pid = second.inner_pid();
    dir.command("crun kill sidecar TERM").ok();
    eprintln!("{}", sidecar.crun.take().unwrap().wait().ok());
    drop((second, stranger));

    // One load from each, and a few writes besides: not the disabled load, and not the stranger's.
    let mut writes = BTreeMap::new();
    for event in dir.events("data/perf.data") {
        *writes.entry(event.pid).or_insert(0) +=
            usize::from(event.name == "syscalls:sys_enter_write");
    }
    if cfg!(target_arch = "aarch64") {
        // There redis starts with a child that tests the kernel's `fork`.
        assert_eq!(writes.remove(&(second_pid + 1)), Some(1));
    }
    assert_eq!(
        writes.keys().copied().collect::<Vec<_>>(),
        [first_pid, second_pid],
        "{writes:?}"
    );
    assert!(
        writes
            .values()
            .all(|count| (REQUESTS..REQUESTS + 20).contains(count)),
        "{writes:?}"
    );

    // Both containers are gone, and their files with them.
    let report = dir
        .perfsieve("report -i data/perf.data --buildid-dir data/binaries --sort pid,symbol")
        .ok();
    for pid in [first_pid, second_pid] {
        let task = format!(" {pid}:redis-server ");
        let is_hot = |row: &str| row.contains(&task) && row.contains("[.] redisPopcount");
        assert!(report.stdout.lines().any(is_hot), "{pid} in {report}");
    }
}
