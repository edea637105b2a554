//! The names that a child has from its parent, since it starts with the parent's code.

use super::{CodeName, CodeNameTable, CodeOwner};

impl CodeNameTable {
    /// Has `child` start at `time` with the code of `parent`, and tells whether there is any.
    pub fn fork(&mut self, parent: i32, child: i32, time: u64) -> bool {
        let Some(inherited) = self.regions(CodeOwner::Process(parent)).cloned() else {
            return false;
        };
        let owned = self.owner(CodeOwner::Process(child));
        owned.forked = Some((parent, time));
        let own = std::mem::replace(&mut owned.regions, inherited);
        owned.regions.add_all(&own);
        true
    }

    /// Whether `pid` has names, or can inherit some.
    pub fn has_names(&self, pid: i32) -> bool {
        let owned = |pid| self.owners.get(&CodeOwner::Process(pid));
        let has_own = |pid| owned(pid).is_some_and(|owned| !owned.index.is_empty());
        has_own(pid) || self.ancestors(pid).any(|(parent, _)| has_own(parent))
    }

    /// The parent of `pid`, its parent and so on, each with the time at which it forked the one before.
    fn ancestors(&self, pid: i32) -> impl Iterator<Item = (i32, u64)> {
        let forked = |pid| self.owners.get(&CodeOwner::Process(pid))?.forked;
        // A later start is that of another process with the parent's id.
        std::iter::successors(forked(pid), move |&(parent, time)| {
            forked(parent).filter(|&(_, earlier)| earlier < time)
        })
    }

    /// Gives `pid` the name that `address` had in its parent at the `fork`. Names are copied only as
    /// samples need them, since most children call `exec` at once.
    pub fn inherit(&mut self, pid: i32, address: u64) {
        let Some((_, since)) = self.ancestors(pid).next() else {
            return;
        };
        let inherited = self.ancestors(pid).find_map(|(parent, time)| {
            (self.find(parent, address, time)).filter(|timed| timed.name.since <= time)
        });
        let owner = CodeOwner::Process(pid);
        let is_wanted = |name: &&CodeName| {
            (self.overlapping(owner, name.addresses.clone())).all(|own| own.name.since > since)
        };
        if let Some(name) = inherited.map(|timed| &*timed.name).filter(is_wanted) {
            self.add(CodeName {
                owner,
                since,
                ..name.clone()
            });
        }
    }
}
