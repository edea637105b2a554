//! System calls that carry a socket address.

use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::UnixStream;
use std::path::Path;

/// Returns the TCP port and the UDP port. Nothing need listen at `path`.
pub fn connect(path: &Path) -> io::Result<[u16; 2]> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let datagrams = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    let (tcp, udp) = (listener.local_addr()?, datagrams.local_addr()?);
    TcpStream::connect(tcp)?;
    datagrams.send_to(b"ping", udp)?;
    drop(UnixStream::connect(path));
    Ok([tcp.port(), udp.port()])
}
