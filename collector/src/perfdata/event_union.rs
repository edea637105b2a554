//! The events of several files as one list.

use rustc_hash::FxHashMap;

use super::attr::sample;
use super::{EventDesc, FormatText};

#[derive(Default)]
pub struct EventUnion {
    pub list: Vec<EventDesc>,
    by_name: FxHashMap<String, Vec<usize>>,
}

impl EventUnion {
    /// The index in the list of each of one file's `events`. Those that are new are added.
    pub fn add(&mut self, events: &[EventDesc]) -> Vec<usize> {
        let known = self.list.len();
        // A file may have one event twice.
        let mut taken = vec![false; known];
        let mut indices = Vec::with_capacity(events.len());
        for event in events {
            let namesakes = self.by_name.entry(event.name.clone()).or_default();
            let is_free = |index: usize| taken.get(index) == Some(&false);
            let same = (namesakes.iter().copied())
                .find(|&index| is_free(index) && is_same(&self.list[index], event));
            match same {
                Some(index) => taken[index] = true,
                None => {
                    namesakes.push(self.list.len());
                    self.list.push(event.clone());
                }
            }
            indices.push(same.unwrap_or(self.list.len() - 1));
        }
        // A group's members follow its leader, which they do only if all are new.
        for (at, &leader) in indices.iter().enumerate().filter(|(_, it)| **it >= known) {
            self.list[leader].group.take_if(|group| {
                let mut members = indices[at..].iter().take(group.size as usize);
                members.any(|&member| member < known)
            });
        }
        indices
    }
}

/// Whether a view can treat the samples of two events of one name alike.
fn is_same(a: &EventDesc, b: &EventDesc) -> bool {
    let layout = |EventDesc { attr, .. }: &EventDesc| {
        let stacks = sample::CALLCHAIN | sample::STACK_USER | sample::BRANCH_STACK;
        (attr.sample_type & stacks, attr.sample_regs_user)
    };
    layout(a) == layout(b)
        && match (&a.format, &b.format) {
            (Some(a), Some(b)) => a == b || without_id(a).eq(without_id(b)),
            (a, b) => a == b,
        }
}

/// Each boot, and each run that adds a probe, numbers its tracepoints anew.
fn without_id(format: &FormatText) -> impl Iterator<Item = &str> {
    format.text.lines().filter(|line| !line.starts_with("ID:"))
}

/// Where a span's record says that it had not ended.
pub fn unfinished_offset(event: &EventDesc) -> Option<usize> {
    let format = event.format.as_ref().filter(|it| it.system == "span")?;
    let (_, rest) = format.text.split_once(" unfinished;")?;
    let (offset, _) = rest.trim_start().strip_prefix("offset:")?.split_once(';')?;
    offset.parse().ok()
}
