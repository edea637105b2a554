//! Names without their template or generic arguments.

/// C++'s operators that have angle brackets, the longest first.
const OPERATORS: [&str; 11] = [
    "<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "<", ">",
];

fn is_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Whether `text` ends in the keyword, and not in a name such as `join_operator`.
fn ends_in_operator(text: &str) -> bool {
    (text.strip_suffix("operator")).is_some_and(|before| !before.ends_with(is_name))
}

/// `std::vector::push_back` from `std::vector<int>::push_back`.
///
/// Brackets that follow no name stay, as in Rust's `<T as Trait>::f` and Python's `<module>`. Those
/// after `::` are arguments only in a name that was `demangled`.
pub fn shorten(name: &str, demangled: bool) -> String {
    let (mut short, mut rest) = (String::new(), name);
    while let Some(at) = rest.find('<') {
        short.push_str(&rest[..at]);
        rest = &rest[at..];
        if ends_in_operator(&short) {
            // In `operator<<int>`, the second bracket opens the arguments.
            let is_whole = |symbol: &&&str| {
                (rest.strip_prefix(**symbol)).is_some_and(|after| !after.starts_with(is_name))
            };
            let symbol = OPERATORS.iter().find(is_whole).unwrap_or(&"<");
            short.push_str(symbol);
            rest = &rest[symbol.len()..];
            continue;
        }
        let stem = short.trim_end_matches(|c: char| c.is_ascii_punctuation() || c == ' ');
        let is_turbofish = demangled && short.ends_with("::") && !rest.starts_with("<impl ");
        let has_owner = short.ends_with(|c| is_name(c) || c == ']') || ends_in_operator(stem);
        let arguments = (has_owner || is_turbofish).then(|| arguments_len(rest));
        match arguments.flatten() {
            Some(len) => {
                short.truncate(short.trim_end_matches([':', ' ']).len());
                rest = &rest[len..];
            }
            None => {
                short.push('<');
                rest = &rest[1..];
            }
        }
    }
    short + rest
}

/// The length of the `<…>` that `text` starts with. Brackets may also be comparisons, of which
/// the demangler puts the operands in parentheses, and the whole too if it is `>`.
fn arguments_len(text: &str) -> Option<usize> {
    let (mut angles, mut parentheses) = (0usize, 0usize);
    for (at, byte) in text.bytes().enumerate() {
        let is_operator = || {
            let before = text[..at].trim_end_matches(byte as char);
            before.ends_with("operator")
                || byte == b'>' && text[..at].ends_with('-')
                || byte == b'<' && before.ends_with(')') && !before.ends_with("operator()")
        };
        match byte {
            b'(' => parentheses += 1,
            b')' => parentheses = parentheses.saturating_sub(1),
            b'<' if parentheses == 0 && !is_operator() => angles += 1,
            b'>' if parentheses == 0 && !is_operator() => {
                angles = angles.checked_sub(1)?;
                if angles == 0 {
                    return Some(at + 1);
                }
            }
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::perfdata::testing::seeded;

    #[test]
    fn arguments_go_and_all_else_stays() {
        for (name, short) in [
            ("std::map<int, std::less<int> >::find<é>", "std::map::find"),
            ("f<((1)>(2)), (1)<(2), (1)<<(2), void (int)>", "f"),
            ("a<b>::operator<", "a::operator<"),
            (
                "std::operator<< <std::char_traits<char> >",
                "std::operator<<",
            ),
            ("operator<<int>", "operator<"),
            ("operator<<<int>", "operator<<"),
            ("a<b>::operator()<int>", "a::operator()"),
            ("a<b>::operator-><c>", "a::operator->"),
            ("my_operator<int>", "my_operator"),
            ("f<&a::operator<< >", "f"),
            ("f[abi:cxx11]<int>", "f[abi:cxx11]"),
            ("<Vec<T> as Drop>::drop", "<Vec as Drop>::drop"),
            ("drop_in_place::<fn(u8) -> Box<u8>>", "drop_in_place"),
            (
                "slice::<impl Ord for A<T>>::cmp",
                "slice::<impl Ord for A>::cmp",
            ),
            ("cut<off", "cut<off"),
        ] {
            assert_eq!(shorten(name, true), short);
        }
        for name in ["py::<module>", "Foo.<init>", "count <down>"] {
            assert_eq!(shorten(name, false), name);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_name_grows(name in "(operator|[<>():é a-]){0,20}") {
            prop_assert!(shorten(&name, true).len() <= name.len());
        }
    }
}
