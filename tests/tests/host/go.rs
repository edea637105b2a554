//! Go programs, built by Debian's toolchain.

use perfsieve_tests::{Scratch, tool};

/// A directory in which `source` runs as `./app`.
#[track_caller]
pub fn built(source: &str) -> Scratch {
    let dir = Scratch::new();
    dir.write("app.go", source);
    let root = tool("golang-1.19-go").join("usr/lib/go-1.19");
    (dir.program(root.join("bin/go")).args(["build", "app.go"]))
        .env("GOROOT", &root)
        .env("GOCACHE", dir.path("cache"))
        .env("CGO_ENABLED", "0")
        .ok();
    dir
}
