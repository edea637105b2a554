//! The argument of `-j`: which branches a branch stack holds.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;

use crate::kernel::attr::branch;
use crate::text::did_you_mean;

/// perf's words, each at the position of its bit in `branch_sample_type`.
const WORDS: [&str; 20] = [
    "u",
    "k",
    "hv",
    "any",
    "any_call",
    "any_ret",
    "ind_call",
    "abort_tx",
    "in_tx",
    "no_tx",
    "cond",
    "stack",
    "ind_jmp",
    "call",
    "no_flags",
    "no_cycles",
    "save_type",
    "hw_index",
    "priv",
    "counter",
];

/// A `branch_sample_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BranchFilter(pub u64);

impl BranchFilter {
    /// `-b`
    pub const ANY: Self = Self(branch::ANY);
}

/// As `-j` takes it.
impl fmt::Display for BranchFilter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let bits = (0..WORDS.len()).filter(|bit| self.0 >> bit & 1 != 0);
        f.write_str(&bits.map(|bit| WORDS[bit]).join(","))
    }
}

impl FromStr for BranchFilter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut bits = 0;
        for word in text.split(',').map(str::trim) {
            let Some(bit) = WORDS.iter().position(|it| it.eq_ignore_ascii_case(word)) else {
                let (all, near) = (WORDS.join(", "), did_you_mean(word, WORDS));
                return Err(format!(
                    "no branch filter is named {word:?} (there are {all}){near}"
                ));
            };
            bits |= 1 << bit;
        }
        // The kernel refuses a filter that names only privilege levels.
        if bits & !branch::PRIVILEGE_LEVELS == 0 {
            bits |= branch::ANY;
        }
        Ok(Self(bits))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::subsequence;

    use super::*;
    use crate::perfdata::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn a_filter_has_its_words_and_some_kind(words in subsequence(&WORDS[..], 1..5).prop_shuffle()) {
            let BranchFilter(bits) = words.join(", ").to_uppercase().parse().unwrap();
            prop_assert_eq!(BranchFilter(bits).to_string().parse(), Ok(BranchFilter(bits)));
            let only_levels = words.iter().all(|word| WORDS[..3].contains(word));
            for (bit, word) in WORDS.iter().enumerate() {
                let expected = words.contains(word) || only_levels && *word == "any";
                prop_assert_eq!(bits >> bit & 1 != 0, expected, "{}", word);
            }
        }
    }
}
