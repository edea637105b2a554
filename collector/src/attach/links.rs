//! The links of our programs, each under the key of what it is attached to. Closing one takes an
//! RCU grace period, so a thread does that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::kernel::bpf::BpfLink;
use crate::threads::{self, lock};

/// The lock is held while the link closes, so a program is never in one place twice.
type SharedLink = Arc<Mutex<LinkState>>;

#[derive(Default)]
struct LinkState {
    link: Option<BpfLink>,
    wanted: bool,
}

pub struct LinkTable<K> {
    attachments: BTreeMap<K, SharedLink>,
    wanted: BTreeSet<K>,
    idle_since: BTreeMap<K, Instant>,
    /// How long an unwanted link stays open.
    linger: Duration,
    closer: Option<Sender<SharedLink>>,
}

impl<K: Ord + Clone> LinkTable<K> {
    pub fn new(linger: Duration) -> Self {
        Self {
            attachments: BTreeMap::new(),
            wanted: BTreeSet::new(),
            idle_since: BTreeMap::new(),
            linger,
            closer: None,
        }
    }

    /// How many links are wanted.
    pub fn wanted(&self) -> usize {
        self.wanted.len()
    }

    pub fn wanted_keys(&self) -> impl Iterator<Item = &K> {
        self.wanted.iter()
    }

    /// Has a link under `key`, by `open` unless it is there. The inner error is the kernel's
    /// refusal of this one link.
    pub fn want(
        &mut self,
        key: K,
        open: impl FnOnce() -> Result<Result<BpfLink, String>>,
    ) -> Result<Result<(), String>> {
        if self.wanted.contains(&key) {
            return Ok(Ok(()));
        }
        let mut state = lock(self.attachments.entry(key.clone()).or_default());
        if state.link.is_none() {
            match open()? {
                Ok(link) => state.link = Some(link),
                Err(cause) => return Ok(Err(cause)),
            }
        }
        state.wanted = true;
        self.idle_since.remove(&key);
        self.wanted.insert(key);
        Ok(Ok(()))
    }

    /// Lets go of the links that are not `wanted`. The `urgent` ones among them close before this
    /// returns.
    pub fn settle(&mut self, wanted: impl Fn(&K) -> bool, urgent: impl Fn(&K) -> bool) {
        for key in self.wanted.extract_if(.., |key| !wanted(key)) {
            let mut state = lock(&self.attachments[&key]);
            state.wanted = false;
            if urgent(&key) {
                state.link = None;
            } else {
                self.idle_since.insert(key, Instant::now());
            }
        }
    }

    /// Has the thread close what has been unwanted for long enough.
    pub fn close_idle(&mut self) {
        let linger = self.linger;
        for (key, _) in self
            .idle_since
            .extract_if(.., |_, since| since.elapsed() >= linger)
        {
            let closer = self.closer.get_or_insert_with(start_closer);
            // Without the thread the link stays open, and its event off.
            let _ = closer.send(Arc::clone(&self.attachments[&key]));
        }
    }

    /// Forgets the keys whose links have closed.
    pub fn prune(&mut self) {
        // A link that the thread still shares may be closing, under its lock.
        self.attachments.retain(|key, attachment| {
            self.idle_since.contains_key(key)
                || Arc::strong_count(attachment) > 1
                || lock(attachment).link.is_some()
        });
    }

    /// The links that are still open.
    pub fn into_open(self) -> impl Iterator<Item = (K, BpfLink)> {
        let attachments = self.attachments.into_iter();
        attachments.filter_map(|(key, attachment)| Some((key, lock(&attachment).link.take()?)))
    }
}

fn start_closer() -> Sender<SharedLink> {
    let (sender, idle) = mpsc::channel::<SharedLink>();
    let _ = threads::spawn("perfsieve-close", move || {
        for attachment in idle {
            let mut state = lock(&attachment);
            if !state.wanted {
                state.link = None;
            }
        }
    });
    sender
}
