//! Matches a probe by the words that select it, such as `uprobe:./app:main`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::probes::{DemangledName, MatchedProbe};
use crate::spec::{EventKind, Pattern};

#[derive(Clone, Debug)]
pub struct ProbeSelector {
    /// The entry that selected it.
    kind: EventKind,
    /// `provider:name`, or the function.
    name: String,
    demangled: Option<Arc<DemangledName>>,
    files: Vec<PathBuf>,
}

impl ProbeSelector {
    /// `found` is the probe in each file that has it.
    pub fn new(kind: &EventKind, found: &[&MatchedProbe]) -> Self {
        let files = found.iter().filter_map(|found| found.file.as_ref());
        Self {
            kind: kind.clone(),
            name: found[0].probe.name.clone(),
            demangled: found[0].demangled.clone(),
            files: files.map(|file| file.path().to_owned()).collect(),
        }
    }

    pub fn is_uretprobe(&self) -> bool {
        matches!(self.kind, EventKind::Uprobe { ret: true, .. })
    }

    pub fn is_named_by(&self, pattern: &Pattern) -> bool {
        let is_demangled = |pattern: &Pattern| {
            self.demangled
                .iter()
                .any(|name| name.is_matched_by(pattern))
        };
        let Some(kind) = EventKind::of_probes(pattern) else {
            return is_demangled(pattern);
        };
        let is_its_place = match (&kind, &self.kind) {
            (EventKind::Usdt { path, .. }, EventKind::Usdt { path: own, .. }) => {
                path.iter().all(|path| self.is_in(path, own.as_deref()))
            }
            (
                EventKind::Uprobe { path, ret, .. },
                EventKind::Uprobe {
                    path: own,
                    ret: own_ret,
                    ..
                },
            ) => ret == own_ret && self.is_in(path, Some(own)),
            (EventKind::Kprobe { ret, .. }, EventKind::Kprobe { ret: own, .. }) => ret == own,
            _ => false,
        };
        is_its_place
            && kind
                .probe_pattern()
                .is_some_and(|name| name.matches(&self.name) || is_demangled(name))
    }

    /// As in the names of events, a file is known by its name up to the first dot.
    fn is_in(&self, path: &Path, written: Option<&Path>) -> bool {
        let mut own = self.files.iter().map(PathBuf::as_path).chain(written);
        own.any(|own| own.file_prefix() == path.file_prefix())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::parse_patterns;

    #[test]
    fn a_probe_is_known_by_the_words_that_could_select_it() {
        for (selected, name, pattern, is_named) in [
            ("usdt:app:*", "app:a", "usdt:app:a", true),
            ("usdt:app:*", "app:a", "usdt:a", true),
            ("usdt:app:*", "app:a", "usdt:./real:app:a", true),
            ("usdt:app:*", "app:a", "usdt:app:b", false),
            ("usdt:app:*", "app:a", "usdt:./other:app:a", false),
            ("usdt:./app:*:*", "lib:a", "usdt:app:*", false),
            ("uprobe:./link:*", "f", "uprobe:./link:f/str=arg1/", true),
            ("uprobe:./link:*", "f", "uprobe:real:f*", true),
            ("uprobe:./link:*", "f", "uretprobe:./link:f", false),
            ("kretprobe:f*", "f", "kretprobe:f", true),
            ("kretprobe:f*", "f", "kprobe:f", false),
        ] {
            let parse = |text| parse_patterns(text).unwrap().remove(0);
            let selector = ProbeSelector {
                kind: EventKind::of_probes(&parse(selected)).unwrap(),
                name: name.into(),
                demangled: None,
                files: vec!["/lib/real.so.1".into()],
            };
            assert_eq!(selector.is_named_by(&parse(pattern)), is_named, "{pattern}");
        }
    }
}
