//! Puts build ids into the recording's mappings, and has their files copied to the build-id cache.
//! For DWARF stacks it also adds each file's data mappings.
//!
//! The kernel could supply the ids. But older kernels then mark the same mapping as having one in
//! the records of other tracers too, which corrupts those.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, UNIX_EPOCH};

use bytes::BytesMut;
use rustc_hash::{FxHashMap, FxHashSet};

use super::access_denied::AccessDeniedWarning;
use super::data_mappings::LoadSegments;
use crate::host::HostRoots;
use crate::host::process::Procfs;
use crate::perfdata::attr::sample;
use crate::perfdata::wire::{self, kind, misc};
use crate::perfdata::{BuildId, BuildIdEntry, ClockData, EventDesc, Mmap, Record, encode};
use crate::symbols::{BinaryArchiver, CacheLocation, CacheableCode, OpenMappedFile, open_mapped};
use crate::threads;

/// The most files that wait, open, to be copied.
const QUEUE: usize = 512;
/// The most paths in a file's header, and the most builds remembered as copied.
const MOST_REMEMBERED: usize = 1 << 14;
/// How long the end of a recording waits for copies.
const COPY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BuildIdMode {
    Off,
    Recorded,
    /// The files are also copied.
    Cached(CacheLocation),
}

/// It does nothing until the recording has an event whose samples are looked up in binaries.
pub struct BuildIdTracker {
    mode: BuildIdMode,
    roots: HostRoots,
    enabled: bool,
    /// Whether an event has DWARF stacks.
    unwinds: bool,
    access_denied: AccessDeniedWarning,
    /// `None` for a path with several builds, or an unknown one: a header could only misname it.
    by_path: BTreeMap<PathBuf, Option<BuildId>>,
    changed: bool,
    copier: Option<CacheThread>,
}

impl BuildIdTracker {
    pub fn new(mode: BuildIdMode, roots: HostRoots) -> Self {
        Self {
            mode,
            access_denied: AccessDeniedWarning::new(&roots),
            roots,
            enabled: false,
            unwinds: false,
            by_path: BTreeMap::new(),
            changed: false,
            copier: None,
        }
    }

    /// Says whether `event` needs more than the mappings written so far have: build ids, or the
    /// data mappings.
    pub fn enable_for(&mut self, event: &EventDesc) -> bool {
        let starts_unwinding = !self.unwinds && event.attr.sample_type & sample::STACK_USER != 0;
        self.unwinds |= starts_unwinding;
        let has_stacks = event.attr.sample_type & (sample::CALLCHAIN | sample::STACK_USER) != 0;
        let is_plain_tracepoint = event.format.is_some() && !has_stacks;
        if self.enabled || self.mode == BuildIdMode::Off || is_plain_tracepoint {
            return starts_unwinding;
        }
        self.enabled = true;
        if let BuildIdMode::Cached(cache) = &self.mode {
            let warn = |error: &_| log::warn!("binaries are not kept: {error}");
            self.copier = CacheThread::start(cache.clone()).inspect_err(warn).ok();
        }
        let kernel = CacheableCode::of_this_kernel(&self.roots.procfs, &self.roots.sysfs);
        kernel.for_each(|part| self.adopt(part));
        true
    }

    /// `records`, with a build id in each mapping whose file can be reached and has one.
    pub fn stamp(&mut self, records: BytesMut) -> BytesMut {
        let mut out = BytesMut::with_capacity(records.len());
        // All these mappings were made before now, so one look at a file serves them all.
        let mut looked_at = FxHashMap::default();
        for record in wire::records(&records) {
            if wire::kind_of(record) != kind::MMAP2 {
                out.extend_from_slice(record);
                continue;
            }
            let record = without_claimed_id(record);
            if (self.enabled || self.unwinds)
                && let Some(Record::Mmap(mut mmap)) = Record::side_band(&record)
                && mmap.is_executable()
                && let Some(inode) = mmap.inode.filter(|inode| inode.number != 0)
            {
                let file = (inode.major, inode.minor, inode.number, mmap.path.to_vec());
                let (id, segments) = &*looked_at.entry(file).or_insert_with(|| self.examine(&mmap));
                mmap.build_id = *id;
                for mmap in segments.around(mmap).chain([mmap]) {
                    encode::mmap2(&mut out, &mmap);
                }
            } else {
                out.extend_from_slice(&record);
            }
        }
        out
    }

    /// The build id and the segments of a mapped file, as far as the recording needs them.
    fn examine(&mut self, mmap: &Mmap) -> (Option<BuildId>, LoadSegments) {
        let now = ClockData::now();
        let wall = match mmap.origin.time {
            0 => now.wall,
            time => now.wall_ns(time),
        };
        let when = UNIX_EPOCH + Duration::from_nanos(wall);
        let file = open_mapped(&self.roots.procfs, mmap, when);
        if file.is_none()
            && !self.access_denied.is_given()
            && Procfs(self.roots.procfs.clone()).hides_files(mmap.pid as u32)
        {
            self.access_denied.give(mmap.pid as u32, "files");
        }
        let segments = file
            .as_ref()
            .filter(|_| self.unwinds)
            .map(LoadSegments::read);
        let id = self.enabled.then(|| self.identify(mmap, file));
        (id.flatten(), segments.unwrap_or_default())
    }

    fn identify(&mut self, mmap: &Mmap, file: Option<File>) -> Option<BuildId> {
        let path = Path::new(OsStr::from_bytes(mmap.path));
        let Some(mut binary) = file.and_then(|file| OpenMappedFile::new(file, path)) else {
            self.note(path, None);
            return None;
        };
        let id = binary.id;
        if self
            .copier
            .as_ref()
            .is_some_and(|copier| !copier.queued.contains(&id))
        {
            binary.open_debug_file(&self.roots.procfs, mmap.pid);
        }
        self.adopt(CacheableCode::File(binary));
        Some(id)
    }

    fn adopt(&mut self, code: CacheableCode) {
        let (path, id) = code.name();
        self.note(path, Some(id));
        if let Some(copier) = &mut self.copier {
            copier.offer(code);
        }
    }

    fn note(&mut self, path: &Path, id: Option<BuildId>) {
        let has_room = self.by_path.len() < MOST_REMEMBERED;
        match self.by_path.get_mut(path) {
            Some(known) if known.is_some() && *known != id => *known = None,
            None if has_room => _ = self.by_path.insert(path.to_owned(), id),
            _ => return,
        }
        self.changed = true;
    }

    /// What the file's header should list, if that has changed.
    pub fn take_header(&mut self) -> Option<Vec<BuildIdEntry>> {
        let entry = |(path, id): (&PathBuf, &Option<BuildId>)| {
            id.map(|id| BuildIdEntry {
                path: path.clone(),
                id,
                kernel: path == Path::new("[kernel.kallsyms]"),
            })
        };
        std::mem::take(&mut self.changed).then(|| self.by_path.iter().filter_map(entry).collect())
    }

    /// Waits for the copies under way.
    pub fn finish(&mut self) {
        let Some(CacheThread { queue, ended, .. }) = self.copier.take() else {
            return;
        };
        drop(queue);
        if ended.recv_timeout(COPY_TIMEOUT) == Err(RecvTimeoutError::Timeout) {
            log::warn!("not all binaries reached the build-id cache in time");
        }
    }
}

/// We never ask the kernel for ids. A record that claims one has another tracer's mark on it.
fn without_claimed_id(record: &[u8]) -> Vec<u8> {
    let bits = wire::misc_of(record) & !misc::MMAP_BUILD_ID;
    [&record[..4], &bits.to_le_bytes(), &record[6..]].concat()
}

/// The thread that copies, so that no disk holds up the drain.
struct CacheThread {
    queue: SyncSender<CacheableCode>,
    queued: FxHashSet<BuildId>,
    /// Disconnects when the thread ends.
    ended: Receiver<()>,
}

impl CacheThread {
    fn start(cache: CacheLocation) -> io::Result<Self> {
        let (queue, waiting) = mpsc::sync_channel(QUEUE);
        let (alive, ended) = mpsc::channel();
        let copy = move || {
            match BinaryArchiver::open(&cache) {
                Ok(mut archiver) => waiting.iter().for_each(|next| archiver.keep(&next)),
                Err(error) => log::warn!(
                    "binaries are not kept in {}: {error:#}; choose a cache with --buildid-dir, \
                     or none with -N",
                    cache.dir.display()
                ),
            }
            drop(alive);
        };
        threads::spawn("build-ids", copy)?;
        Ok(Self {
            queue,
            queued: FxHashSet::default(),
            ended,
        })
    }

    /// A file that finds the queue full gets another chance when it is mapped again.
    fn offer(&mut self, code: CacheableCode) {
        let (_, id) = code.name();
        if self.queued.len() >= MOST_REMEMBERED {
            self.queued.clear();
        }
        if !self.queued.contains(&id) && self.queue.try_send(code).is_ok() {
            self.queued.insert(id);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;
    use crate::perfdata::{Attr, Inode};

    /// The id that a mapping of `path` gets, although another tracer has marked its record.
    fn stamped(binaries: &mut BuildIdTracker, path: &Path, number: u64) -> Option<BuildId> {
        let mut record = BytesMut::new();
        let mmap = Mmap {
            path: path.as_os_str().as_bytes(),
            prot: libc::PROT_EXEC as u32,
            inode: Some(Inode {
                major: 8,
                minor: 1,
                number,
                generation: 0,
            }),
            ..Mmap::default()
        };
        encode::mmap2(&mut record, &mmap);
        record[5] |= (misc::MMAP_BUILD_ID >> 8) as u8;
        match Record::side_band(&binaries.stamp(record)) {
            Some(Record::Mmap(mmap)) => mmap.build_id,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_path_is_in_the_header_only_while_it_has_one_build() {
        let shell = std::fs::canonicalize("/bin/sh").unwrap();
        let inode = shell.metadata().unwrap().ino();
        let roots = HostRoots::default();
        let mut binaries = BuildIdTracker::new(BuildIdMode::Recorded, roots);
        assert_eq!(stamped(&mut binaries, &shell, inode), None);
        assert!(binaries.enable_for(&EventDesc::new("cycles", Attr::new(0, 0), vec![1])));
        let listed = |binaries: &mut BuildIdTracker| {
            let mut header = binaries.take_header().unwrap().into_iter();
            header
                .find(|entry| entry.path == shell)
                .map(|entry| entry.id)
        };
        let id = stamped(&mut binaries, &shell, inode).unwrap();
        assert_eq!(listed(&mut binaries), Some(id));
        assert_eq!(binaries.take_header(), None);
        assert_eq!(stamped(&mut binaries, &shell, inode + 1), None);
        assert_eq!(listed(&mut binaries), None);
    }
}
