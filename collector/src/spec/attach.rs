//! `--attach`: how tracepoints are reached.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AttachMode {
    /// Raw tracepoints where this kernel keeps them exact, and else classic ones.
    #[default]
    Auto,
    /// Raw tracepoints wherever we have them.
    Raw,
    /// A tracepoint program on a perf event.
    Classic,
    /// perf's own events on the target tasks or cgroups, with no program.
    Task,
}

const NAMES: [(AttachMode, &str); 4] = [
    (AttachMode::Auto, "auto"),
    (AttachMode::Raw, "raw"),
    (AttachMode::Classic, "classic"),
    (AttachMode::Task, "task"),
];

impl FromStr for AttachMode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let known = NAMES.into_iter().find(|&(_, name)| name == text);
        known
            .map(|(mode, _)| mode)
            .ok_or("the ways to attach are auto, raw, classic and task")
    }
}

impl fmt::Display for AttachMode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(NAMES[*self as usize].1)
    }
}
