//! The words that stand for numbers in a filter: `10ms`, `4KiB` and `-ENOENT`.
//!
//! They are numbers only beside a numeric field, since `comm == 10ms` compares text.

use syscalls::Errno;

use crate::text::did_you_mean;

/// Each unit in nanoseconds or in bytes.
const UNITS: [(&str, u128); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("µs", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("KiB", 1 << 10),
    ("MiB", 1 << 20),
    ("GiB", 1 << 30),
];

/// The last of the kernel's own error numbers, which a tracer sees too, as `ERESTARTSYS`.
const LAST_ERRNO: i32 = 531;
const ERRNO_ALIASES: [(&str, i32); 3] = [
    ("EWOULDBLOCK", libc::EAGAIN),
    ("EDEADLOCK", libc::EDEADLK),
    ("ENOTSUP", libc::EOPNOTSUPP),
];

/// The number that `word` stands for, or what is wrong with it. `None` if it is not meant as one.
pub fn number_of_word(word: &str) -> Option<Result<i128, String>> {
    let (sign, rest) = word.strip_prefix('-').map_or((1, word), |rest| (-1, rest));
    let is_errno = rest.starts_with('E') && !rest.contains(char::is_lowercase);
    let magnitude = match rest.find(|c: char| !c.is_ascii_digit() && c != '.') {
        _ if is_errno => errno(rest),
        Some(at @ 1..) => quantity(&rest[..at], &rest[at..]),
        None if rest.contains('.') => Err("a fraction needs a unit, as in 1.5ms".into()),
        _ => return None,
    };
    let fits = |number: &i128| *number >= i64::MIN.into();
    Some(magnitude.and_then(|magnitude| {
        let number = Some(sign * i128::from(magnitude)).filter(fits);
        number.ok_or_else(too_large)
    }))
}

pub(super) fn starts_with_unit(text: &str) -> bool {
    let word = text.split(|c: char| !c.is_alphanumeric()).next();
    UNITS.iter().any(|&(unit, _)| Some(unit) == word)
}

fn too_large() -> String {
    "it does not fit 64 bits".into()
}

fn errno(name: &str) -> Result<u64, String> {
    let named = |number| Some((Errno::new(number).name()?, number));
    let all = || (1..=LAST_ERRNO).filter_map(named).chain(ERRNO_ALIASES);
    let found = all().find(|&(known, _)| known == name);
    found.map(|(_, number)| number as u64).ok_or_else(|| {
        let near = did_you_mean(name, all().map(|(known, _)| known));
        format!("no errno has that name{near}")
    })
}

fn quantity(digits: &str, unit: &str) -> Result<u64, String> {
    let Some(&(_, scale)) = UNITS.iter().find(|(name, _)| *name == unit) else {
        return Err("the units are ns, us, ms, s, KiB, MiB and GiB".into());
    };
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if fraction.contains('.') || digits == "." {
        return Err("expected a number before the unit, as in 1.5ms".into());
    }
    let fraction = fraction.trim_end_matches('0');
    let scaled = (format!("0{whole}{fraction}").parse::<u128>().ok())
        .and_then(|number| number.checked_mul(scale))
        .ok_or_else(too_large)?;
    match 10u128.checked_pow(fraction.len() as u32) {
        Some(divisor) if scaled % divisor == 0 => {
            u64::try_from(scaled / divisor).map_err(|_| too_large())
        }
        _ => Err("it is not a whole number of nanoseconds or bytes".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_the_same_number_in_every_unit() {
        let mut state = 1u64;
        for round in 0..4096 {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
            let time = state >> (round % 64);
            for (unit, places) in [("ns", 0), ("us", 3), ("µs", 3), ("ms", 6), ("s", 9)] {
                let scale = 10u64.pow(places as u32);
                let word = format!("{}.{:0places$}{unit}", time / scale, time % scale);
                assert_eq!(number_of_word(&word), Some(Ok(time.into())), "{word}");
                let negative = number_of_word(&format!("-{word}")).unwrap().ok();
                assert_eq!(negative, (time <= 1 << 63).then_some(-i128::from(time)));
            }
        }
    }

    #[test]
    fn words_are_numbers_or_say_why_not() {
        for (word, number) in [
            ("010ms", 10_000_000),
            (".5s", 500_000_000),
            ("1.5KiB", 1536),
            ("-ENOENT", -2),
            ("E2BIG", 7),
            ("-EWOULDBLOCK", -11),
            ("-ERESTARTSYS", -512),
        ] {
            assert_eq!(number_of_word(word), Some(Ok(number)), "{word}");
        }
        for (word, why) in [
            ("10m", "the units are"),
            ("1.5", "needs a unit"),
            ("1.5ns", "whole number"),
            ("1.2.3s", "expected a number"),
            ("18446744074s", "64 bits"),
            ("-ENOEN", "did you mean ENOENT"),
        ] {
            let error = number_of_word(word).unwrap().unwrap_err();
            assert!(error.contains(why), "{word}: {error}");
        }
        for word in ["", "-", "ms", "Emacs", "/etc"] {
            assert_eq!(number_of_word(word), None, "{word}");
        }
    }
}
