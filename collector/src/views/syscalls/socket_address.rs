//! A `struct sockaddr` as text.

use std::io::Write;
use std::net::{SocketAddrV4, SocketAddrV6};

use collector_ebpf::record::MAX_BUFFER;

use super::arguments::put_quoted;
use super::constants::ADDRESS_FAMILIES;
use crate::text::until_nul;

/// As in `{AF_INET, 127.0.0.1:80}`. It writes nothing if `bytes` lack even the family.
pub fn put(out: &mut Vec<u8>, bytes: &[u8]) -> Option<()> {
    let (family, rest) = bytes.split_first_chunk()?;
    let family = u16::from_ne_bytes(*family);
    out.push(b'{');
    ADDRESS_FAMILIES.put(out, family.into());
    // An address that is too short for its family is the kernel's to refuse.
    let _ = put_body(out, family.into(), rest);
    out.push(b'}');
    Some(())
}

fn put_body(out: &mut Vec<u8>, family: i32, body: &[u8]) -> Option<()> {
    let port = || array(body, 0).map(u16::from_be_bytes);
    let word = |at| array(body, at).map(u32::from_ne_bytes);
    match family {
        libc::AF_INET => {
            let address = SocketAddrV4::new(array::<4>(body, 2)?.into(), port()?);
            write!(out, ", {address}").ok()
        }
        libc::AF_INET6 => {
            let (host, scope) = (array::<16>(body, 6)?, word(22).unwrap_or(0));
            let address = SocketAddrV6::new(host.into(), port()?, 0, scope);
            write!(out, ", {address}").ok()
        }
        libc::AF_NETLINK => write!(out, ", pid={}, groups={:#x}", word(2)?, word(6)?).ok(),
        libc::AF_UNIX => {
            let (before, name, is_ended) = match body.split_first()? {
                (0, abstract_name) => (", @", abstract_name, false),
                _ => (", ", until_nul(body), body.contains(&0)),
            };
            out.extend_from_slice(before.as_bytes());
            put_quoted(out, name);
            if !is_ended && body.len() + 2 == MAX_BUFFER {
                out.extend_from_slice(b"...");
            }
            Some(())
        }
        _ => None,
    }
}

fn array<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(family: i32, body: &[u8]) -> String {
        let mut out = Vec::new();
        put(&mut out, &[&(family as u16).to_ne_bytes(), body].concat()).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn each_family_has_its_own_form() {
        let ipv6 = [
            &[1, 187, 0, 0, 0, 0][..],
            &[0; 15],
            &[1],
            &3u32.to_ne_bytes(),
        ]
        .concat();
        assert_eq!(text(libc::AF_INET6, &ipv6), "{AF_INET6, [::1%3]:443}");
        assert_eq!(
            text(libc::AF_INET, &[0, 80, 10, 0, 0, 1]),
            "{AF_INET, 10.0.0.1:80}"
        );
        assert_eq!(text(libc::AF_INET, &[0, 80, 10]), "{AF_INET}");
        assert_eq!(text(libc::AF_UNIX, b"/a\0junk"), r#"{AF_UNIX, "/a"}"#);
        assert_eq!(text(libc::AF_UNIX, b"\0a\0\""), r#"{AF_UNIX, @"a\x00\""}"#);
        assert!(text(libc::AF_UNIX, &[b'x'; MAX_BUFFER - 2]).ends_with("x\"...}"));
    }

    #[test]
    fn any_bytes_give_one_harmless_line() {
        let mut state = 1u32;
        for round in 0..20 * MAX_BUFFER {
            let byte = |_| {
                state = state.wrapping_mul(1664525).wrapping_add(1013904223);
                (state >> 24) as u8
            };
            let body = Vec::from_iter((0..round / 20).map(byte));
            let line = text((round % 20) as i32, &body);
            assert!(!line.contains(crate::text::steers), "{line:?}");
        }
    }
}
