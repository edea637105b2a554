//! Debug files from Debian's debuginfod, and from servers that misbehave, all on loopback.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::TcpListener;
use std::thread;

use perfsieve_tests::{CALL, Cmd, Scratch};

const SOURCE: &str = r#"
#include <stdlib.h>
#include <unistd.h>
static __attribute__((noipa)) void hidden(void) { getppid(); exit(0); }
int main(void) { hidden(); }
"#;

/// A recording of the stripped `./a`. `served` has it and its debug file.
struct Case {
    dir: Scratch,
    id: String,
}

impl Case {
    fn new() -> Self {
        let dir = Scratch::new();
        dir.write("a.c", SOURCE);
        let build = "gcc -O1 -g -static a.c -o a; mkdir served; cp a whole
            objcopy --only-keep-debug a served/a.debug; strip a; cp a served
            readelf -n a | sed -n 's/.*Build ID: //p'";
        let id = dir.sh(build).ok().stdout.trim().to_owned();
        dir.perfsieve(&format!("record -N --call-graph dwarf -e {CALL} -- ./a"))
            .ok();
        Self { dir, id }
    }

    fn with_servers(&self, args: &str, urls: &str) -> Cmd {
        let command = self.dir.perfsieve(args).env("DEBUGINFOD_URLS", urls);
        command.env("NO_PROXY", "*").env("no_proxy", "*")
    }

    fn script(&self, urls: &str) -> Cmd {
        self.with_servers("script -F ip,sym --no-inline", urls)
    }

    fn cached(&self, name: &str) -> Option<Vec<u8>> {
        let path = format!(".cache/debuginfod_client/{}/{name}", self.id);
        std::fs::read(self.dir.path(path)).ok()
    }

    fn file(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.dir.path(name)).unwrap()
    }

    /// Debian's debuginfod cannot be told where to listen. So it gets a network namespace that has
    /// only loopback, and runs there with `script`, in which `$DEBUGINFOD_URLS` names it.
    fn beside_debuginfod(&self, script: &str) -> Cmd {
        let wrapper = r#"
import fcntl, os, socket, struct, subprocess, sys, time, urllib.request
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
root, libraries, build, script = sys.argv[1:]
server = subprocess.Popen([root + "/usr/bin/debuginfod", "-p8002", "-ddb", "-F", "served"],
    env={"LD_LIBRARY_PATH": libraries}, stdout=sys.stderr)
try:
    url = "http://127.0.0.1:8002"
    for name in ["debuginfo", "executable"]:
        while True:
            assert server.poll() is None
            try:
                urllib.request.urlopen(f"{url}/buildid/{build}/{name}").read()
                break
            except OSError:
                time.sleep(0.05)
    sys.exit(subprocess.call(["sh", "-ec", script], env=os.environ | {"DEBUGINFOD_URLS": url}))
finally:
    server.kill()
"#;
        let root = perfsieve_tests::tool("debuginfod").display().to_string();
        let libraries = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
        let libraries = format!("{root}/usr/{libraries}:{root}/{libraries}");
        let python = self.dir.command("unshare -n /usr/bin/python3.11 -c");
        let python = python.env("NO_PROXY", "*").env("no_proxy", "*");
        python.args([wrapper, &root, &libraries, &self.id, script])
    }
}

fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

/// A server that gives one request `body`, which it says has `length` bytes.
fn answer_once(status: u32, length: usize, body: Vec<u8>) -> String {
    let (listener, url) = listen();
    thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        let request = BufReader::new(&client).lines().map_while(Result::ok);
        request.take_while(|line| !line.is_empty()).for_each(drop);
        let head = format!("HTTP/1.1 {status} X\r\nContent-Length: {length}\r\n\r\n");
        _ = client.write_all(&[head.as_bytes(), &body].concat());
    });
    url
}

fn serve_once(body: Vec<u8>) -> String {
    answer_once(200, body.len(), body)
}

/// The connections that wait at `listener`.
fn connections(listener: &TcpListener) -> usize {
    listener.set_nonblocking(true).unwrap();
    let next = || match listener.accept() {
        Err(error) if error.kind() == ErrorKind::WouldBlock => None,
        accepted => Some(accepted.unwrap()),
    };
    std::iter::from_fn(next).count()
}

#[test]
fn a_server_is_found_without_the_hosts_nss_modules() {
    let case = Case::new();
    case.dir.write("nsswitch.conf", "hosts: absent\n");
    let url = serve_once(case.file("served/a.debug")).replace("127.0.0.1", "localhost");
    // `sh` has a mount namespace of its own.
    let script = "mount --bind nsswitch.conf /etc/nsswitch.conf
        NO_PROXY='*' no_proxy='*' perfsieve script -F ip,sym --no-inline";
    let script = case.dir.sh(script).env("DEBUGINFOD_URLS", url);
    script.ok().prints(" hidden\n");
}

#[test]
fn debug_files_and_missing_binaries_come_from_debuginfod_and_then_from_its_cache() {
    let case = Case::new();
    let script = "perfsieve script -F ip,sym > present; rm a
        DEBUGINFOD_PROGRESS=1 perfsieve script -F ip,sym,srcline";
    let fetched = case
        .beside_debuginfod(script)
        .ok()
        .prints(" hidden\n  a.c:4");
    fetched.says("fetching the executable of");
    assert!(case.dir.read("present").contains(" hidden\n"));
    assert_eq!(case.cached("debuginfo"), Some(case.file("served/a.debug")));
    assert_eq!(case.cached("executable"), Some(case.file("served/a")));

    let (server, url) = listen();
    case.script(&url).ok().prints(" hidden\n");
    assert_eq!(connections(&server), 0);
    assert!(!case.script("").ok().stdout.contains("hidden"));
}

#[test]
fn a_wrong_cut_or_oversized_file_is_not_kept_and_the_next_server_is_asked() {
    let case = Case::new();
    let debug = case.file("served/a.debug");
    let bad = [
        serve_once(case.file("/bin/sh")),
        serve_once(b"<html>".into()),
        answer_once(200, debug.len() + 1, debug.clone()),
        answer_once(200, 1 << 30, Vec::new()),
        answer_once(503, 0, Vec::new()),
    ];
    let refused = case.script(&bad.join(" "));
    let refused = refused.env("DEBUGINFOD_MAXSIZE", "99000000").ok();
    assert_eq!(
        refused.stderr.matches("cannot fetch").count(),
        5,
        "{refused}"
    );
    assert!(!refused.stdout.contains("hidden"));
    let refused = refused.says(&format!(", not {}", case.id));
    refused.says("DEBUGINFOD_MAXSIZE").says("status 503");
    assert_eq!(case.cached("debuginfo"), None);

    let urls = format!("{} {}/", answer_once(404, 0, Vec::new()), serve_once(debug));
    case.script(&urls).ok().prints(" hidden\n");
}

#[test]
fn a_miss_is_remembered_for_as_long_as_the_cache_says() {
    let case = Case::new();
    case.script(&answer_once(404, 0, Vec::new())).ok();
    assert_eq!(case.cached("debuginfo"), Some(Vec::new()));
    let url = serve_once(case.file("served/a.debug"));
    assert!(!case.script(&url).ok().stdout.contains("hidden"));
    case.dir
        .write(".cache/debuginfod_client/cache_miss_s", "0\n");
    case.script(&url).ok().prints(" hidden\n");
}

#[test]
fn a_silent_server_is_waited_for_once_and_never_by_a_recorder() {
    let case = Case::new();
    let (server, url) = listen();
    for recorder in ["record -o other.data", "trace"] {
        let args = format!("{recorder} -g -e {CALL} -- ./a");
        case.with_servers(&args, &url).ok();
    }
    assert_eq!(connections(&server), 0);

    let script = case.with_servers("script -F ip,sym,srcline", &url);
    let script = script.env("DEBUGINFOD_TIMEOUT", "1").ok();
    let timeouts = script.stderr.matches("DEBUGINFOD_TIMEOUT").count();
    assert_eq!(timeouts, 1, "{script}");
    assert_eq!(case.cached("debuginfo"), None);
}

#[test]
fn a_binary_with_symbols_needs_a_server_only_for_its_source_lines() {
    let case = Case::new();
    case.dir.sh("strip -g whole -o a").ok();
    let url = serve_once(case.file("served/a.debug"));
    case.script(&url).ok().prints(" hidden\n");
    assert_eq!(case.cached("debuginfo"), None);
    let lines = case.with_servers("script -F ip,sym,srcline", &url);
    lines.ok().prints(" hidden\n  a.c:4");
}

#[test]
fn https_needs_a_trusted_certificate() {
    let case = Case::new();
    let prepare = format!(
        "mkdir -p buildid/{0}; cp served/a.debug buildid/{0}/debuginfo
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert \
            -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        case.id
    );
    case.dir.sh(&prepare).ok();
    let serve = "import http.server as h, ssl
server = h.HTTPServer(('127.0.0.1', 0), h.SimpleHTTPRequestHandler, False)
server.socket.bind(server.server_address)
server.socket.listen()
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain('cert', 'key')
server.socket = tls.wrap_socket(server.socket, server_side=True)
print(f'https://127.0.0.1:{server.socket.getsockname()[1]}/', flush=True)
server.serve_forever()";
    let mut server = case
        .dir
        .command("/usr/bin/python3.11 -c")
        .arg(serve)
        .spawn();
    server.wait_for_stdout("/\n");
    let url = server.stdout();
    case.script(&url).ok().says("cannot fetch");
    assert_eq!(case.cached("debuginfo"), None);
    let trusting = case.script(&url).env("SSL_CERT_FILE", "cert");
    trusting.ok().prints(" hidden\n");
}
