//! Names for the events of a recording that states none, made from their attributes.

use super::attr::{EventAliases, HARDWARE_NAMES, SOFTWARE_NAMES, kind};
use super::{Attr, AttrFlag};

pub(super) fn from_attr(attr: &Attr) -> String {
    let nth = |table: &[EventAliases]| Some(table.get(attr.config as usize)?[0]);
    let name = match attr.kind {
        kind::HARDWARE if let Some(name) = nth(&HARDWARE_NAMES) => name.into(),
        kind::SOFTWARE if let Some(name) = nth(&SOFTWARE_NAMES) => name.into(),
        kind::TRACEPOINT => format!("tracepoint:{}", attr.config),
        kind => {
            let further = [("config1", attr.config1), ("config2", attr.config2)].into_iter();
            let further = further.filter(|&(_, value)| value != 0);
            let further: String = further
                .map(|(term, value)| format!(",{term}={value:#x}"))
                .collect();
            format!("type{kind}/config={:#x}{further}/", attr.config)
        }
    };
    with_modifiers(&name, attr)
}

/// `name` with the modifiers that perf would show, so that `cycles` and `cycles:u` stay apart.
pub(super) fn with_modifiers(name: &str, attr: &Attr) -> String {
    let counted = |levels: &[(AttrFlag, char)]| -> String {
        let levels = levels.iter().filter(|&&(excluded, _)| !attr.has(excluded));
        levels.map(|&(_, letter)| letter).collect()
    };
    let mut letters = counted(&[
        (AttrFlag::ExcludeKernel, 'k'),
        (AttrFlag::ExcludeUser, 'u'),
        (AttrFlag::ExcludeHv, 'h'),
    ]);
    if letters == "kuh" {
        letters.clear();
    }
    letters += &"p".repeat(attr.precise_ip().into());
    // perf leaves guests out of a plain event, and used to count them once it had any modifier.
    if attr.has(AttrFlag::ExcludeHost) || attr.has(AttrFlag::ExcludeGuest) != letters.is_empty() {
        letters += &counted(&[(AttrFlag::ExcludeHost, 'H'), (AttrFlag::ExcludeGuest, 'G')]);
    }
    if letters.is_empty() || attr.kind == kind::TRACEPOINT {
        return name.into();
    }
    let colon = if name.ends_with('/') { "" } else { ":" };
    format!("{name}{colon}{letters}")
}
