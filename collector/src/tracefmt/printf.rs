//! `printf`'s conversion specifications, and how they lay out an integer.

use anyhow::{Context, Result, ensure};

use super::put;

/// The widest padding and the highest precision.
pub const MAX_WIDTH: usize = 4096;

/// The flags, width and precision of a conversion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PrintfFlags {
    pub left: bool,
    pub zeros: bool,
    pub alternate: bool,
    /// What stands before a number that is not negative.
    pub plus: Option<u8>,
    pub width: usize,
    pub precision: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Radix {
    Signed,
    Unsigned,
    Octal,
    Hex,
    UpperHex,
}

/// One conversion, without its argument.
pub struct ConversionSpec<'a> {
    pub layout: PrintfFlags,
    /// Whether the width, and the precision, are `*`: taken from an argument.
    pub starred: [bool; 2],
    /// The size of an integer argument.
    pub size: usize,
    pub letter: u8,
    /// The letters and digits after `%p`.
    pub extension: &'a [u8],
}

impl<'a> ConversionSpec<'a> {
    /// Takes a conversion from `rest`, which starts just after its `%`.
    pub fn parse(rest: &mut &'a [u8]) -> Result<Self> {
        let flags = take_while(rest, |byte| b"-0#+ ".contains(byte));
        let (width, width_starred) = count(rest)?;
        let dotted = !take_while(rest, |&byte| byte == b'.').is_empty();
        let (precision, precision_starred) = count(rest)?;
        let size = match take_while(rest, |byte| b"hlLzZtj".contains(byte)) {
            b"" => 4,
            b"h" => 2,
            b"hh" => 1,
            _ => 8,
        };
        let letter = *rest.split_off_first().context("it ends in a `%`")?;
        Ok(Self {
            layout: PrintfFlags {
                left: flags.contains(&b'-'),
                zeros: flags.contains(&b'0'),
                alternate: flags.contains(&b'#'),
                plus: [b'+', b' '].into_iter().find(|flag| flags.contains(flag)),
                width,
                precision: dotted.then_some(precision),
            },
            starred: [width_starred, precision_starred],
            size,
            letter,
            extension: take_while(rest, |byte| letter == b'p' && byte.is_ascii_alphanumeric()),
        })
    }
}

pub fn take_while<'a>(rest: &mut &'a [u8], wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
    let (taken, tail) = rest.split_at(rest.iter().take_while(|byte| wanted(byte)).count());
    *rest = tail;
    taken
}

/// A width or precision, and whether it was `*`.
fn count(rest: &mut &[u8]) -> Result<(usize, bool)> {
    let starred = !take_while(rest, |&byte| byte == b'*').is_empty();
    let mut value = 0;
    for digit in take_while(rest, u8::is_ascii_digit) {
        value = value * 10 + usize::from(digit - b'0');
        ensure!(
            value <= MAX_WIDTH,
            "a width is over the limit of {MAX_WIDTH}"
        );
    }
    Ok((value, starred))
}

impl PrintfFlags {
    /// Pads what was appended since `start` with spaces.
    #[inline]
    pub fn pad(&self, out: &mut Vec<u8>, start: usize) {
        if self.left {
            put::align_left(out, start, self.width);
        } else {
            put::align_right(out, start, self.width);
        }
    }

    pub fn integer(&self, out: &mut Vec<u8>, radix: Radix, mut value: u64) {
        let start = out.len();
        let mut digits = self.precision.unwrap_or(1);
        match radix {
            Radix::Signed if (value as i64) < 0 => {
                out.push(b'-');
                value = value.wrapping_neg();
            }
            Radix::Signed => out.extend(self.plus),
            Radix::Octal if self.alternate => digits = digits.max(octal_digits(value) + 1),
            Radix::Hex | Radix::UpperHex if self.alternate && value != 0 => out.extend(b"0x"),
            _ => {}
        }
        if self.zeros && !self.left && self.precision.is_none() {
            digits = digits.max(self.width.saturating_sub(out.len() - start));
        }
        match radix {
            _ if value == 0 && digits == 0 => {}
            Radix::Signed | Radix::Unsigned => put::decimal(out, value, digits),
            Radix::Hex | Radix::UpperHex => put::hex(out, value, digits),
            Radix::Octal => {
                let places = (0..digits.max(octal_digits(value)) as u32).rev();
                out.extend(places.map(|place| b'0' + (value.unbounded_shr(3 * place) & 7) as u8));
            }
        }
        if radix == Radix::UpperHex {
            out[start..].make_ascii_uppercase();
        }
        self.pad(out, start);
    }
}

fn octal_digits(value: u64) -> usize {
    value.checked_ilog2().map_or(0, |bit| bit as usize / 3 + 1)
}
