//! Follows the files in which JIT compilers name their code, and adds the names to the recorder's.
//!
//! The side band tells which processes have executable memory that no file backs. A thread of its
//! own reads their files, so no disk and no process holds up the drain or a command.

mod formats;
mod growing_file;
mod process_files;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use self::process_files::ProcessFiles;
use crate::host::process::{self, Procfs};
use crate::perfdata::attr::sample;
use crate::perfdata::{
    ClockData, CodeNames, CodeOwner, EventDesc, ForkExitRecord, Mmap, Record, wire,
};
use crate::symbols::is_anonymous;
use crate::threads::{self, lock};

const INTERVAL: Duration = Duration::from_millis(100);
/// The interval while samples lack names, or a file has more than one round takes.
const SHORT_INTERVAL: Duration = Duration::from_millis(5);
/// After a slow round, the two are this many times as long as that took.
const BACKOFF: u32 = 20;
const SHORT_BACKOFF: u32 = 4;
/// How long a rotation, a snapshot and the end of the run wait for the files.
pub const PATIENCE: Duration = Duration::from_secs(3);
/// Each takes up to four descriptors.
const MOST_PROCESSES: usize = 1024;

/// A program that has generated code.
#[derive(Clone)]
struct JitProcess {
    /// When we learned of it, which also tells it from an earlier one with its id.
    noticed: u64,
    /// The time of its first mapping, if that is known.
    since: Option<u64>,
    /// The time of its newest mapping.
    mapped: u64,
    /// The jitdump that it has mapped, as that format requires.
    dump: Option<PathBuf>,
}

#[derive(Default)]
struct FollowerState {
    processes: FxHashMap<u32, JitProcess>,
    /// How many times somebody has asked to catch up, and how many of those were answered.
    asked: u64,
    answered: u64,
    is_hurried: bool,
    has_thread: bool,
    has_warned: bool,
    is_stopping: bool,
}

impl FollowerState {
    /// Drops the programs that are `gone`, unless a jitdump was reported since they were `read`.
    fn forget(&mut self, gone: &[(u32, u64)], read: &FxHashMap<u32, JitProcess>) {
        self.processes.retain(|&pid, process| {
            !gone.contains(&(pid, process.noticed))
                || read.get(&pid).is_some_and(|read| read.dump != process.dump)
        });
    }
}

struct SharedFollower {
    names: CodeNames,
    procfs: Procfs,
    began: ClockData,
    state: Mutex<FollowerState>,
    changed: Condvar,
}

/// It does nothing until the recording has an event whose samples may be in generated code.
pub struct JitFollower {
    shared: Arc<SharedFollower>,
    enabled: AtomicBool,
}

impl JitFollower {
    pub fn new(names: CodeNames, procfs: Procfs) -> Self {
        let shared = SharedFollower {
            names,
            procfs,
            began: ClockData::now(),
            state: Mutex::default(),
            changed: Condvar::new(),
        };
        Self {
            shared: shared.into(),
            enabled: AtomicBool::new(false),
        }
    }

    /// Says whether `event` enables it, so that it must see the mappings so far once more.
    pub(super) fn enable_for(&self, event: &EventDesc) -> bool {
        let has_stacks = event.attr.sample_type & (sample::CALLCHAIN | sample::STACK_USER) != 0;
        (has_stacks || event.format.is_none()) && !self.enabled.swap(true, Relaxed)
    }

    /// Takes the side band that the file gets.
    pub(super) fn observe(&self, side_band: &[u8]) {
        if !self.enabled.load(Relaxed) {
            return;
        }
        for record in wire::records(side_band).filter_map(Record::side_band) {
            match &record {
                Record::Mmap(mmap) if mmap.prot & libc::PROT_EXEC as u32 != 0 => self.mapped(mmap),
                Record::Comm(comm) if comm.exec => self.restarted(comm.pid, &record),
                Record::Fork(task) if task.pid != task.ppid => {
                    self.restarted(task.pid, &record);
                    self.forked(task);
                }
                _ => {}
            }
        }
    }

    fn mapped(&self, mmap: &Mmap) {
        let since = Some(mmap.origin.time).filter(|&time| time != 0);
        let name = mmap.path.rsplit(|&byte| byte == b'/').next();
        if name.is_some_and(|name| name.starts_with(b"jit-") && name.ends_with(b".dump")) {
            let path = OsStr::from_bytes(mmap.path).into();
            self.follow(mmap.pid, mmap.origin.time, since, Some(path));
        } else if is_anonymous(mmap.path) {
            let region = mmap.start..mmap.start.saturating_add(mmap.len);
            (self.shared.names).add_region(CodeOwner::Process(mmap.pid), region);
            self.follow(mmap.pid, mmap.origin.time, since, None);
        }
    }

    fn forked(&self, task: &ForkExitRecord) {
        let (SharedFollower { names, state, .. }, parent) = (&*self.shared, task.ppid);
        // One that was running already has mappings of its own.
        if task.synthesized || names.lock().regions(CodeOwner::Process(parent)).is_none() {
            return;
        }
        // Python's frames make a region too, and regions outlast an `exec`.
        let is_followed = lock(state).processes.contains_key(&(parent as u32));
        if (is_followed || !process::exists(parent as u32))
            && names.lock().fork(parent, task.pid, task.origin.time)
        {
            // Another CPU's ring may have given its `exec` already, which ends all earlier names.
            self.follow(task.pid, task.origin.time, None, None);
        }
    }

    /// `record` says that `pid` is now another process or program.
    fn restarted(&self, pid: i32, record: &Record) {
        self.shared.names.lock().observe(record);
        let processes = &mut lock(&self.shared.state).processes;
        // Another CPU's ring may have given the new program's mappings first.
        match processes.get_mut(&(pid as u32)) {
            Some(known) if known.mapped < record.time() => _ = processes.remove(&(pid as u32)),
            Some(known) => known.since = known.since.map(|since| since.max(record.time())),
            None => {}
        }
    }

    fn follow(&self, pid: i32, time: u64, since: Option<u64>, dump: Option<PathBuf>) {
        let state = &mut *lock(&self.shared.state);
        let is_new = !state.processes.contains_key(&(pid as u32));
        if is_new && state.processes.len() == MOST_PROCESSES {
            if !std::mem::replace(&mut state.has_warned, true) {
                log::warn!("generated code is named for only {MOST_PROCESSES} processes at a time");
            }
            return;
        }
        let process = state.processes.entry(pid as u32).or_insert(JitProcess {
            noticed: ClockData::now().time,
            since,
            mapped: time,
            dump: None,
        });
        process.mapped = process.mapped.max(time);
        if is_new || dump.is_some() {
            (process.dump, state.is_hurried) = (dump, true);
            self.shared.changed.notify_all();
        }
        if !state.has_thread {
            let shared = Arc::clone(&self.shared);
            state.has_thread = threads::spawn("perfsieve-jit", move || shared.work()).is_ok();
        }
    }

    /// Has the files read soon if a sample has lacked a name, since a live reader will not wait.
    pub(super) fn hurry_if_missed(&self) {
        if std::mem::take(&mut self.shared.names.lock().missed) {
            lock(&self.shared.state).is_hurried = true;
            self.shared.changed.notify_all();
        }
    }

    /// Waits, for `patience` at most, until the names have what the files hold now.
    pub fn catch_up(&self, patience: Duration) -> bool {
        let mut state = lock(&self.shared.state);
        state.asked += 1;
        let ticket = state.asked;
        self.shared.changed.notify_all();
        let is_behind = |state: &FollowerState| state.has_thread && state.answered < ticket;
        !is_behind(&self.shared.wait(state, patience, is_behind))
    }

    /// Reads the files for the last time.
    pub(super) fn finish(&self) {
        lock(&self.shared.state).is_stopping = true;
        if !self.catch_up(PATIENCE) {
            log::warn!("not all names of generated code could be read in time");
        }
    }
}

impl Drop for JitFollower {
    fn drop(&mut self) {
        lock(&self.shared.state).is_stopping = true;
        self.shared.changed.notify_all();
    }
}

impl SharedFollower {
    fn wait<'a>(
        &self,
        state: MutexGuard<'a, FollowerState>,
        most: Duration,
        goes_on: impl Fn(&FollowerState) -> bool,
    ) -> MutexGuard<'a, FollowerState> {
        let waited = (self.changed).wait_timeout_while(state, most, |state| goes_on(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn work(&self) {
        let mut files = FxHashMap::default();
        let mut state = lock(&self.state);
        loop {
            let (ticket, is_last, processes) =
                (state.asked, state.is_stopping, state.processes.clone());
            state.is_hurried = false;
            drop(state);
            let start = Instant::now();
            let (is_behind, gone) = self.read_all(&mut files, &processes, is_last);
            let took = start.elapsed();

            state = lock(&self.state);
            state.forget(&gone, &processes);
            if !is_behind {
                (state.answered, state.has_thread) = (ticket, !is_last);
                self.changed.notify_all();
                if is_last {
                    return;
                }
            }
            let is_unasked = |it: &FollowerState| it.asked == it.answered && !it.is_stopping;
            state = self.wait(state, SHORT_INTERVAL.max(took * SHORT_BACKOFF), is_unasked);
            let interval = match files.is_empty() {
                true => Duration::MAX,
                false => INTERVAL.max(took * BACKOFF),
            };
            state = self.wait(state, interval, |it| {
                is_unasked(it) && !it.is_hurried && !is_behind
            });
        }
    }

    /// Tells whether a file has more to read, and which programs have ended and are read whole.
    fn read_all(
        &self,
        files: &mut FxHashMap<(u32, u64), ProcessFiles>,
        processes: &FxHashMap<u32, JitProcess>,
        is_last: bool,
    ) -> (bool, Vec<(u32, u64)>) {
        for (&pid, process) in processes {
            let since = process.since.unwrap_or(process.noticed);
            let new = || ProcessFiles::new(&self.procfs, pid, since, self.began);
            let files = files.entry((pid, process.noticed)).or_insert_with(new);
            process.dump.iter().for_each(|path| files.use_dump(path));
        }
        let (mut is_behind, mut gone) = (false, Vec::new());
        files.retain(|&(pid, noticed), files| {
            let is_current = processes.get(&pid).is_some_and(|it| it.noticed == noticed);
            let runs = is_current && process::exists(pid);
            let has_more = files.read(&self.names, is_last || !runs);
            is_behind |= has_more;
            gone.extend((!runs && !has_more).then_some((pid, noticed)));
            runs || has_more
        });
        (is_behind, gone)
    }
}

#[cfg(test)]
mod tests {
    use collector_ebpf::python::FRAME_ADDRESSES;

    use super::*;
    use crate::perfdata::testing::child;

    #[test]
    fn the_children_of_an_interpreter_that_generates_no_code_are_not_followed() {
        let (names, ppid) = (CodeNames::default(), std::process::id().cast_signed());
        names.add_region(CodeOwner::Process(ppid), FRAME_ADDRESSES);
        let follower = JitFollower::new(names.clone(), Procfs("/proc".into()));
        follower.forked(&ForkExitRecord {
            ppid,
            ..child(i32::MAX, 1)
        });
        assert!(names.lock().regions(CodeOwner::Process(i32::MAX)).is_none());
        assert!(!lock(&follower.shared.state).has_thread);
    }

    #[test]
    fn a_program_that_has_ended_is_kept_until_its_jitdump_is_read() {
        let with = |dump: Option<&str>| {
            let process = JitProcess {
                noticed: 1,
                since: None,
                mapped: 0,
                dump: dump.map(PathBuf::from),
            };
            FxHashMap::from_iter([(7, process)])
        };
        let mut state = FollowerState {
            processes: with(Some("jit-7.dump")),
            ..FollowerState::default()
        };
        state.forget(&[(7, 1)], &with(None));
        assert_eq!(state.processes.len(), 1);
        state.forget(&[(7, 1)], &with(Some("jit-7.dump")));
        assert!(state.processes.is_empty());
    }
}
