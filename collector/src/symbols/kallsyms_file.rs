//! A kallsyms list on disk or in procfs, read when it is first needed.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};

use anyhow::Context;
use rustc_hash::FxHashMap;

use super::kallsyms::Kallsyms;
use crate::threads::lock;

pub const LIVE: &str = "/proc/kallsyms";

type KallsymsLoader = Box<dyn FnOnce() -> anyhow::Result<Kallsyms> + Send>;

/// A list of the recorded kernel's symbols. It is long, so it is read only if needed.
pub struct KallsymsFile {
    pub live: bool,
    pub list: LazyLock<anyhow::Result<Kallsyms>, KallsymsLoader>,
}

impl KallsymsFile {
    fn new(path: PathBuf) -> Self {
        let live = path == Path::new(LIVE);
        let load = move || {
            let list = std::fs::read(&path).map_err(Into::into);
            (list.and_then(Kallsyms::parse)).with_context(|| path.display().to_string())
        };
        Self {
            live,
            list: LazyLock::new(Box::new(load)),
        }
    }
}

/// Lets symbolizers that work at the same time read each list only once.
#[derive(Clone, Default)]
pub struct SharedKallsyms(Arc<Mutex<FxHashMap<PathBuf, Arc<KallsymsFile>>>>);

impl SharedKallsyms {
    pub(super) fn open(&self, path: PathBuf) -> Arc<KallsymsFile> {
        let mut lists = lock(&self.0);
        let new = |path: &PathBuf| KallsymsFile::new(path.clone()).into();
        lists.entry(path).or_insert_with_key(new).clone()
    }
}

impl std::fmt::Debug for SharedKallsyms {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("SharedKallsyms").finish_non_exhaustive()
    }
}
