//! The kernel's extensions of `%p`: symbols, network addresses, UUIDs, buffers and bitmaps.

use std::io::Write;
use std::net::Ipv6Addr;

use anyhow::{Result, bail};

use super::number::IntegerExpr;
use super::parser::ExprValue;
use super::string::{at_most, bitmask};
use super::{Field, KernelAddresses, put};

#[derive(Clone, Debug)]
pub enum PointerFormat {
    Plain(IntegerExpr),
    /// An address, and whether its offset in the function is shown.
    Symbol(IntegerExpr, bool),
    /// What a field holds, shown in some notation.
    Data(Field, AddressNotation),
}

#[derive(Clone, Copy, Debug)]
pub enum AddressNotation {
    Mac {
        separator: &'static [u8],
        reversed: bool,
    },
    Ipv4(IpNotation),
    Ipv6(IpNotation),
    Socket(IpNotation),
    Uuid {
        little_endian: bool,
        upper: bool,
    },
    /// In hexadecimal, with this between them.
    Bytes(&'static [u8]),
    Bitmap,
    BitList,
}

#[derive(Clone, Copy, Debug)]
pub struct IpNotation {
    /// `%pi`: IPv4 with leading zeros, IPv6 without colons.
    contiguous: bool,
    reversed: bool,
    compressed: bool,
    port: bool,
}

impl PointerFormat {
    pub fn compile(extension: &[u8], value: ExprValue) -> Result<Self> {
        Ok(match extension {
            [] | [b'x' | b'K' | b'e', ..] => Self::Plain(value.number()?),
            [letter @ (b's' | b'f' | b'S' | b'F' | b'B'), ..] => {
                Self::Symbol(value.number()?, letter.is_ascii_uppercase())
            }
            _ => Self::Data(value.array()?, AddressNotation::parse(extension)?),
        })
    }

    /// `width` is a length in bytes or bits, for the notations that take one.
    pub fn put(
        &self,
        out: &mut Vec<u8>,
        record: &[u8],
        width: usize,
        kernel: &mut dyn KernelAddresses,
    ) -> Option<()> {
        match self {
            Self::Plain(address) => match address.eval(record)? {
                0 => out.extend_from_slice(b"(nil)"),
                address => put::address(out, address),
            },
            Self::Symbol(address, with_offset) => {
                let address = address.eval(record)?;
                let Some((name, into)) = kernel.symbol(address) else {
                    put::address(out, address);
                    return Some(());
                };
                out.extend_from_slice(name.as_bytes());
                if *with_offset {
                    out.push(b'+');
                    put::address(out, into);
                }
            }
            Self::Data(field, notation) => notation.put(out, field.bytes(record)?, width)?,
        }
        Some(())
    }
}

impl AddressNotation {
    fn parse(extension: &[u8]) -> Result<Self> {
        let has = |letters: &[u8]| extension[1..].iter().any(|flag| letters.contains(flag));
        let ip = IpNotation {
            contiguous: extension[0] == b'i',
            reversed: has(b"hl"),
            compressed: extension[0] == b'I' && has(b"c"),
            port: has(b"p"),
        };
        Ok(match extension {
            [b'M' | b'm', ..] => Self::Mac {
                separator: match extension {
                    [b'm', ..] => b"",
                    [_, b'F', ..] => b"-",
                    _ => b":",
                },
                reversed: has(b"R"),
            },
            [b'I' | b'i', b'4', ..] => Self::Ipv4(ip),
            [b'I' | b'i', b'6', ..] => Self::Ipv6(ip),
            [b'I' | b'i', b'S', ..] => Self::Socket(ip),
            [b'U', ..] => Self::Uuid {
                little_endian: has(b"lL"),
                upper: has(b"BL"),
            },
            [b'h', flags @ ..] => Self::Bytes(match flags {
                b"C" => b":",
                b"D" => b"-",
                b"N" => b"",
                _ => b" ",
            }),
            b"b" => Self::Bitmap,
            b"bl" => Self::BitList,
            _ => bail!("it uses %p{}", extension.escape_ascii()),
        })
    }

    fn put(self, out: &mut Vec<u8>, bytes: &[u8], width: usize) -> Option<()> {
        match self {
            Self::Mac {
                separator,
                reversed,
            } => put::hex_bytes(out, &ordered::<6>(bytes, reversed)?, separator),
            Self::Ipv4(ip) => ip.v4(out, bytes)?,
            Self::Ipv6(ip) => ip.v6(out, bytes)?,
            Self::Socket(ip) => ip.socket(out, bytes)?,
            Self::Uuid {
                little_endian,
                upper,
            } => uuid(out, *bytes.first_chunk()?, little_endian, upper),
            Self::Bytes(separator) => {
                put::hex_bytes(out, at_most(bytes, width as u64), separator);
            }
            Self::Bitmap => bitmask(out, at_most(bytes, width.div_ceil(8) as u64)),
            Self::BitList => bit_list(out, bytes, width.min(8 * bytes.len())),
        }
        Some(())
    }
}

fn ordered<const N: usize>(bytes: &[u8], reversed: bool) -> Option<[u8; N]> {
    let mut bytes: [u8; N] = *bytes.first_chunk()?;
    if reversed {
        bytes.reverse();
    }
    Some(bytes)
}

impl IpNotation {
    fn v4(self, out: &mut Vec<u8>, bytes: &[u8]) -> Option<()> {
        let digits = if self.contiguous { 3 } else { 1 };
        let octets = ordered::<4>(bytes, self.reversed)?;
        put::joined(out, octets, b".", |out, n| {
            put::decimal(out, n.into(), digits)
        });
        Some(())
    }

    fn v6(self, out: &mut Vec<u8>, bytes: &[u8]) -> Option<()> {
        let address = Ipv6Addr::from(*bytes.first_chunk::<16>()?);
        if self.compressed {
            return write!(out, "{address}").ok();
        }
        let separator: &[u8] = if self.contiguous { b"" } else { b":" };
        put::joined(out, address.segments(), separator, |out, n| {
            put::hex(out, n.into(), 4);
        });
        Some(())
    }

    /// A `sockaddr_in` or `sockaddr_in6`. Any other family prints as nothing.
    fn socket(self, out: &mut Vec<u8>, bytes: &[u8]) -> Option<()> {
        let &[f0, f1, p0, p1] = bytes.first_chunk()?;
        match u16::from_ne_bytes([f0, f1]).into() {
            libc::AF_INET => self.v4(out, &bytes[4..])?,
            libc::AF_INET6 => {
                out.extend(self.port.then_some(b'['));
                self.v6(out, bytes.get(8..)?)?;
                out.extend(self.port.then_some(b']'));
            }
            _ => return Some(()),
        }
        if self.port {
            out.push(b':');
            put::decimal(out, u16::from_be_bytes([p0, p1]).into(), 1);
        }
        Some(())
    }
}

fn uuid(out: &mut Vec<u8>, mut bytes: [u8; 16], little_endian: bool, upper: bool) {
    let start = out.len();
    let groups = [0..4, 4..6, 6..8, 8..10, 10..16];
    put::joined(out, groups, b"-", |out, group| {
        if little_endian && group.end <= 8 {
            bytes[group.clone()].reverse();
        }
        put::hex_bytes(out, &bytes[group], b"");
    });
    if upper {
        out[start..].make_ascii_uppercase();
    }
}

/// The set bits among the first `bits`, as `0-3,8`.
fn bit_list(out: &mut Vec<u8>, bytes: &[u8], bits: usize) {
    let set = |bit: usize| bit < bits && bytes[bit / 8] >> (bit % 8) & 1 != 0;
    let firsts = (0..bits).filter(|&bit| set(bit) && (bit == 0 || !set(bit - 1)));
    put::joined(out, firsts, b",", |out, first| {
        put::decimal(out, first as u64, 1);
        if let Some(last) = (first + 1..).take_while(|&bit| set(bit)).last() {
            out.push(b'-');
            put::decimal(out, last as u64, 1);
        }
    });
}
