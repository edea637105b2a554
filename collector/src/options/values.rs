//! The values of options that no other module has a type for.

use std::num::NonZeroU64;
use std::str::FromStr;

use crate::output::parse_size;

/// A number of bytes, such as `512K`.
#[derive(Clone, Copy, Debug)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse_size(text).map(Self)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SamplePeriod(pub NonZeroU64);

impl FromStr for SamplePeriod {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse()
            .map(Self)
            .or(Err("a period is a whole number, 1 or more"))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum SampleFrequency {
    Hertz(NonZeroU64),
    Max,
}

impl FromStr for SampleFrequency {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "max" => Ok(Self::Max),
            _ => text
                .parse()
                .map(Self::Hertz)
                .or(Err("a frequency is a whole number, 1 or more, or max")),
        }
    }
}
