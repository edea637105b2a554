//! Linker names as a programmer wrote them.

use std::borrow::Cow;
use std::fmt;

use cpp_demangle::DemangleOptions;

use super::short_names::shorten;
use crate::text::printable;

/// A short C++ name can expand exponentially. One that grows past this stays mangled.
const MAX_DEMANGLED: usize = 16 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NameStyle {
    #[default]
    Demangled,
    /// Demangled, and without template or generic arguments.
    Short,
    Mangled,
}

/// `raw` fit for a terminal. As in perf, C++ names lose their parameters and Rust names their hash.
pub fn readable(raw: &[u8], names: NameStyle) -> Cow<'_, str> {
    let text = printable(raw);
    if names == NameStyle::Mangled {
        return text;
    }
    let demangled = demangle(&text);
    let name = demangled.as_deref().unwrap_or(&text);
    match names {
        NameStyle::Short => shorten(name, demangled.is_some()).into(),
        _ => demangled.map_or(text, Cow::Owned),
    }
}

fn demangle(text: &str) -> Option<String> {
    if !(text.starts_with("_Z") || text.starts_with("_R")) {
        return None;
    }
    // A version, or `@plt`, is no part of the mangling.
    let (mangled, suffix) = text.split_at(text.find('@').unwrap_or(text.len()));
    let name = rust(mangled).or_else(|| cpp(mangled))?;
    Some(format!("{}{suffix}", printable(name.as_bytes())))
}

fn rust(mangled: &str) -> Option<String> {
    let name = rustc_demangle::try_demangle(mangled).ok()?;
    let mut out = BoundedString::default();
    fmt::write(&mut out, format_args!("{name:#}")).ok()?;
    Some(out.0)
}

fn cpp(mangled: &str) -> Option<String> {
    // What follows a dot names a compiler's clone of the function, such as `.isra.0`.
    let original = mangled.split('.').next()?;
    let options = DemangleOptions::new().no_params().no_return_type();
    let mut out = BoundedString::default();
    cpp_demangle::Symbol::new(original)
        .ok()?
        .structured_demangle(&mut out, &options)
        .ok()?;
    Some(out.0)
}

#[derive(Default)]
struct BoundedString(String);

impl fmt::Write for BoundedString {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_DEMANGLED {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_the_source() {
        for (raw, name) in [
            ("_ZN6shapes3BoxIiE4spinEl", "shapes::Box<int>::spin"),
            ("_Z4spinl.isra.0", "spin"),
            ("_Znwm@plt", "operator new@plt"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
            ("_Zbroken", "_Zbroken"),
            ("a\x1b[2J", r"a\x1b[2J"),
        ] {
            assert_eq!(readable(raw.as_bytes(), NameStyle::Demangled), name);
        }
        assert_eq!(readable(b"_Z4spinl", NameStyle::Mangled), "_Z4spinl");
    }
}
