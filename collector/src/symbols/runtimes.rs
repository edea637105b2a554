//! How to make each runtime name the code that it generates.

use std::path::Path;

/// The starts of the names of a runtime's files, and what to do for it. One that embeds another
/// comes first.
const ADVICE: [(&[&str], &str); 12] = [
    (
        &["libjvm."],
        "run `jcmd PID Compiler.perfmap` before the recording ends, or start java with \
         -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit; its stacks need \
         -XX:+PreserveFramePointer",
    ),
    (&["node", "libnode."], "run `node --perf-basic-prof`"),
    (&["deno"], "run `deno --v8-flags=--perf-basic-prof`"),
    (
        &["chrom", "electron"],
        "start it with --no-sandbox --js-flags=--perf-basic-prof",
    ),
    (&["libcoreclr."], "start it with DOTNET_PerfMapEnabled=1"),
    (&["mono", "libmono"], "run `mono --jitmap`"),
    (&["beam."], "run `erl +JPperf true`"),
    (&["ruby", "libruby"], "run `ruby --yjit-perf`"),
    (&["php", "libphp"], "run `php -d opcache.jit_debug=0x10`"),
    (&["libjulia"], "start it with ENABLE_JITPROFILING=1"),
    (&["wasmtime"], "run `wasmtime --profile=perfmap`"),
    (&["llvmjit."], "set jit_profiling_support = on"),
];

/// What to do for the process `pid`, which has mapped `files`.
pub fn advice<'a>(pid: i32, files: impl Iterator<Item = &'a Path>) -> String {
    let names = Vec::from_iter(files.filter_map(|path| path.file_name()?.to_str()));
    let is_mapped = |start: &&str| names.iter().any(|name| name.starts_with(start));
    match (ADVICE.iter()).find(|(starts, _)| starts.iter().any(is_mapped)) {
        Some((_, advice)) => advice.replace("PID", &pid.to_string()),
        None => "have its runtime write that file or a jitdump".into(),
    }
}
