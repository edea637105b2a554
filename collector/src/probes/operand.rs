//! The operands of a USDT note: assembler text that says where each argument is at the probe.

use anyhow::{Context, Result, bail, ensure};

use super::arch::Register;
use crate::symbols::Machine;

/// How to compute one argument: `constant + base + (index << scale)`, or the memory there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct UsdtOperand {
    pub constant: i64,
    pub base: Option<Register>,
    pub index: Option<Register>,
    /// The power of two by which `index` is multiplied.
    pub scale: u8,
    /// Whether the sum is the argument's address, not its value.
    pub in_memory: bool,
    /// The width in bytes: 1, 2, 4 or 8.
    pub size: u8,
    pub signed: bool,
}

impl UsdtOperand {
    /// All 64 bits of `register`.
    pub fn register(register: Register) -> Self {
        Self {
            base: Some(register),
            size: 8,
            ..Self::default()
        }
    }
}

/// Where an operand was written, which gives meaning to the symbols in it.
pub struct OperandContext<'a> {
    pub arch: Machine,
    /// The link-time address of the probe.
    pub address: u64,
    /// The link-time address of a symbol.
    pub symbol: &'a dyn Fn(&str) -> Result<u64>,
}

/// The operands in a note's argument text. Spaces part them, except inside brackets.
pub fn split(arguments: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0_usize;
    let parts = arguments.split(move |c| {
        match c {
            '[' | '(' => depth += 1,
            ']' | ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        c == ' ' && depth == 0
    });
    parts.filter(|part| !part.is_empty())
}

/// Decodes one operand, such as `-4@8(%rbp)` or `8@[sp, 16]`.
pub fn parse(text: &str, place: &OperandContext) -> Result<UsdtOperand> {
    // The first version of the notes gave no widths.
    let (width, location) = text.split_once('@').unwrap_or(("8", text));
    // An `f` marks floating point, whose bits are recorded as they are.
    let width = width.trim_end_matches('f');
    let size = match width.trim_start_matches('-').parse() {
        Ok(size @ (1 | 2 | 4 | 8)) => size,
        _ => bail!("its width is not 1, 2, 4 or 8 bytes"),
    };
    let operand = match place.arch {
        Machine::X86_64 => x86_64(location, place)?,
        Machine::Arm64 => arm64(location, place)?,
    };
    Ok(UsdtOperand {
        size: operand.size.min(size),
        signed: width.starts_with('-'),
        ..operand
    })
}

fn x86_64(text: &str, place: &OperandContext) -> Result<UsdtOperand> {
    if let Some(immediate) = text.strip_prefix('$') {
        return sum(immediate, place);
    }
    ensure!(!text.contains(':'), "it is relative to a segment");
    if let Some(name) = text.strip_prefix('%') {
        return in_register(name, place.arch);
    }
    let (displacement, registers) = match text.split_once('(') {
        Some((before, after)) => (before, after.strip_suffix(')').context("it lacks a )")?),
        None => (text, ""),
    };
    let mut operand = match displacement {
        "" if !registers.is_empty() => constant(0),
        _ => sum(displacement, place)?,
    };
    operand.in_memory = true;
    let mut parts = registers.split(',').map(str::trim);
    let mut next = || parts.next().filter(|part| !part.is_empty());
    let (base, index, scale) = (next(), next(), next());
    ensure!(next().is_none(), "its address has too many parts");
    match base {
        Some("%rip") => ensure!(
            operand.base.is_some(),
            "it is relative to an instruction that the note does not hold"
        ),
        Some(name) => add_register(&mut operand, name.trim_start_matches('%'), 0, place.arch)?,
        None => {}
    }
    if let Some(name) = index {
        let scale = ["1", "2", "4", "8"]
            .iter()
            .position(|&factor| factor == scale.unwrap_or("1"))
            .context("its scale is not 1, 2, 4 or 8")?;
        let name = name.trim_start_matches('%');
        add_register(&mut operand, name, scale as u8, place.arch)?;
    }
    Ok(operand)
}

fn arm64(text: &str, place: &OperandContext) -> Result<UsdtOperand> {
    let Some(address) = text.strip_prefix('[') else {
        return match (text, number(text.trim_start_matches('#'))) {
            ("xzr" | "wzr", _) => Ok(constant(0)),
            (_, Some(value)) => Ok(constant(value)),
            (name, None) => in_register(name, place.arch),
        };
    };
    let address = address.strip_suffix(']').context("it lacks a ]")?;
    let parts: Vec<&str> = address.split(',').map(str::trim).collect();
    let mut operand = constant(0);
    operand.in_memory = true;
    add_register(&mut operand, parts[0], 0, place.arch)?;
    match parts[1..] {
        [] => {}
        [offset] => match arm64_offset(offset.trim_start_matches('#'), place)? {
            Some(value) => operand.constant = value,
            None => add_register(&mut operand, offset, 0, place.arch)?,
        },
        [index, shift] => {
            let bits = shift.strip_prefix("lsl ");
            let bits = bits.and_then(|bits| bits.trim_start_matches('#').parse().ok());
            let scale = bits.filter(|&bits| bits <= 3);
            let scale = scale.context("its index is extended, not shifted")?;
            add_register(&mut operand, index, scale, place.arch)?;
        }
        _ => bail!("its address has too many parts"),
    }
    Ok(operand)
}

/// The value of an immediate offset, or nothing if `text` is not one.
fn arm64_offset(text: &str, place: &OperandContext) -> Result<Option<i64>> {
    let Some(symbolic) = text.strip_prefix(":lo12:") else {
        return Ok(number(text));
    };
    // Files load at page boundaries, so an address keeps its low bits.
    let (address, _) = evaluate(symbolic, place)?;
    Ok(Some(address & 0xfff))
}

fn constant(constant: i64) -> UsdtOperand {
    UsdtOperand {
        constant,
        size: 8,
        ..UsdtOperand::default()
    }
}

fn in_register(name: &str, arch: Machine) -> Result<UsdtOperand> {
    let (register, size) = arch
        .register(name)
        .with_context(|| format!("{name} is not a general-purpose register"))?;
    Ok(UsdtOperand {
        size,
        ..UsdtOperand::register(register)
    })
}

/// Adds `name << scale` to an address.
fn add_register(address: &mut UsdtOperand, name: &str, scale: u8, arch: Machine) -> Result<()> {
    let register = in_register(name, arch)?;
    ensure!(register.size == 8, "{name} cannot hold a 64-bit address");
    if address.base.is_none() && scale == 0 {
        address.base = register.base;
    } else {
        ensure!(address.index.is_none(), "its address has too many parts");
        (address.index, address.scale) = (register.base, scale);
    }
    Ok(())
}

/// A sum such as `40+stats`. A symbol is reached from the program counter, which holds the probe's
/// own address wherever the file was loaded.
fn sum(text: &str, place: &OperandContext) -> Result<UsdtOperand> {
    Ok(match evaluate(text, place)? {
        (value, false) => constant(value),
        (address, true) => UsdtOperand {
            constant: address.wrapping_sub(place.address as i64),
            ..UsdtOperand::register(place.arch.program_counter())
        },
    })
}

/// The link-time value of a sum, and whether it holds a symbol.
fn evaluate(text: &str, place: &OperandContext) -> Result<(i64, bool)> {
    let (mut total, mut symbolic) = (0_i64, false);
    for term in text.replace('-', "+-").trim_start_matches('+').split('+') {
        let value = match number(term) {
            Some(value) => value,
            None => {
                let is_name = term.starts_with(|c: char| c.is_alphabetic() || "_.".contains(c));
                ensure!(
                    is_name && !symbolic,
                    "it is not a sum of numbers and one symbol"
                );
                ensure!(!term.contains('@'), "it needs a relocation");
                symbolic = true;
                (place.symbol)(term)? as i64
            }
        };
        total = total.wrapping_add(value);
    }
    Ok((total, symbolic))
}

fn number(text: &str) -> Option<i64> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let magnitude = match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => digits.parse(),
    };
    let magnitude = magnitude.ok()? as i64;
    Some(if digits.len() < text.len() {
        magnitude.wrapping_neg()
    } else {
        magnitude
    })
}

#[cfg(test)]
mod tests;
