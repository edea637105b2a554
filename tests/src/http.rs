//! Requests to the servers that a test has started on loopback.

use std::io::{Read, Write};
use std::net::TcpStream;

/// The status code and body of the page at `path`.
#[track_caller]
pub fn http_get(address: &str, path: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(address).expect("a listening server");
    // Version 1.0 has the body sent whole, and ended by the connection.
    let request = format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n");
    let mut response = String::new();
    stream
        .write_all(request.as_bytes())
        .and_then(|()| stream.read_to_string(&mut response))
        .expect("a response");
    let (head, body) = response
        .split_once("\r\n\r\n")
        .expect("a header and a body");
    let code = head.split(' ').nth(1).and_then(|code| code.parse().ok());
    (code.expect("a status code"), body.to_owned())
}

impl crate::Recorder {
    /// The address of `--metrics`, from its log.
    #[track_caller]
    pub fn metrics_address(&self) -> String {
        let log = self.process.stderr();
        let address = log
            .split("http://")
            .nth(1)
            .and_then(|url| url.split('/').next());
        address.expect("the address of --metrics").to_owned()
    }
}
