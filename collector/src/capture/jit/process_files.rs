//! Finds the map or the jitdump of one process, under its own root and by its own id.
//!
//! We may be root, and the process anybody's. So no link leads out of its root, only a regular file
//! is opened, and the file must be one that the process could have read itself.

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat, openat2};
use rustix::time::{ClockId, clock_gettime};

use super::formats::NameFormat;
use super::growing_file::GrowingFile;
use crate::host::process::{Procfs, live_directory};
use crate::perfdata::{ClockData, CodeNames};
use crate::safe_path::fd_path;
use crate::text::printable;

/// File times and start times are coarse.
const CLOCK_SLACK: Duration = Duration::from_secs(2);
const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub struct ProcessFiles {
    procfs: Procfs,
    pid: u32,
    /// Whether it shares our ids, so that our root may stand in for one that cannot be reached.
    has_our_pid: bool,
    /// Those that it has been seen to run as.
    users: Vec<u32>,
    /// An older file is that of an earlier process with its id.
    started: SystemTime,
    /// The times from which the first lines of a map hold, and before which no name does.
    since: u64,
    began: u64,
    path: PathBuf,
    /// It is held, since a runtime may write its map just as its container ends.
    directory: Option<(OwnedFd, OsString)>,
    format: NameFormat,
    file: Option<GrowingFile>,
    has_warned: bool,
}

impl ProcessFiles {
    pub fn new(procfs: &Procfs, pid: u32, since: u64, began: ClockData) -> Self {
        let own_pid = (procfs.status(pid, "NSpid"))
            .and_then(|ids| ids.split_whitespace().next_back()?.parse().ok())
            .unwrap_or(pid);
        let started = start_of(procfs, pid);
        let mut files = Self {
            procfs: procfs.clone(),
            pid,
            has_our_pid: own_pid == pid,
            users: Vec::new(),
            started: started.unwrap_or(UNIX_EPOCH + Duration::from_nanos(began.wall)),
            since,
            began: began.time,
            path: PathBuf::new(),
            directory: None,
            format: NameFormat::PerfMap,
            file: None,
            has_warned: false,
        };
        files.learn_users();
        if files.users.is_empty() {
            files.users.push(rustix::process::geteuid().as_raw());
        }
        files.look_at(format!("/tmp/perf-{own_pid}.map").as_ref());
        files
    }

    /// A jitdump has exact times, so it is read instead of a map.
    pub fn use_dump(&mut self, path: &Path) {
        if self.path != path {
            self.format = NameFormat::JitDump;
            self.look_at(path);
        }
    }

    fn learn_users(&mut self) {
        let users = self.procfs.status(self.pid, "Uid").unwrap_or_default();
        for user in users.split_whitespace().filter_map(|id| id.parse().ok()) {
            self.users
                .extend(Some(user).filter(|id| !self.users.contains(id)));
        }
    }

    fn look_at(&mut self, path: &Path) {
        let open = |root: &Path| rustix::fs::open(root, PATH_ONLY, Mode::empty()).ok();
        let root = open(&live_directory(&self.procfs.0, self.pid).join("root"))
            .or_else(|| self.has_our_pid.then(|| open("/".as_ref()))?);
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let directory = (root.zip(path.parent()))
            .and_then(|(root, dir)| openat2(root, dir, PATH_ONLY, Mode::empty(), resolve).ok());
        self.directory = directory.zip(path.file_name().map(Into::into));
        (self.path, self.file) = (path.to_owned(), None);
    }

    /// Adds the names that are new, and tells whether there are more. `is_last` says that the file
    /// will not grow.
    pub fn read(&mut self, names: &CodeNames, is_last: bool) -> bool {
        let opened = self.open_if_new();
        let read = self.file.as_mut().map(|file| file.read(names, is_last));
        let read = read.unwrap_or(Ok(false));
        if let Some(error) = opened.as_ref().err().or(read.as_ref().err())
            && !std::mem::replace(&mut self.has_warned, true)
        {
            let path = printable(self.path.as_os_str().as_encoded_bytes());
            let pid = self.pid;
            log::warn!("the generated code of process {pid} is not named from {path}: {error}");
        }
        read.unwrap_or(false)
    }

    /// One that was deleted is still read, until another takes its name.
    fn open_if_new(&mut self) -> Result<()> {
        let flags = PATH_ONLY | OFlags::NOFOLLOW;
        let Some(Ok(found)) =
            (self.directory.as_ref()).map(|(dir, name)| openat(dir, name, flags, Mode::empty()))
        else {
            return Ok(());
        };
        let found = File::from(found);
        let status = found.metadata()?;
        if self.file.as_ref().is_some_and(|file| file.is(&status))
            || status.modified()? < self.started - CLOCK_SLACK
        {
            return Ok(());
        }
        self.check(&status)?;
        let file = (File::options().read(true))
            .custom_flags(libc::O_NONBLOCK)
            .open(fd_path(&found))?;
        match &mut self.file {
            Some(old) => old.replace(file),
            None => {
                let since = match self.format {
                    NameFormat::PerfMap => self.since,
                    NameFormat::JitDump => self.began,
                };
                self.file = Some(GrowingFile::new(file, self.format, self.pid as i32, since));
            }
        }
        Ok(())
    }

    fn check(&mut self, status: &Metadata) -> Result<()> {
        ensure!(status.is_file(), "it is not a regular file");
        // A server may have opened it as root, and then have changed its user.
        let is_public = status.uid() == 0 && status.mode() & libc::S_IROTH != 0;
        if !is_public && !self.users.contains(&status.uid()) {
            self.learn_users();
        }
        ensure!(
            is_public || self.users.contains(&status.uid()),
            "it belongs to another user than the process"
        );
        Ok(())
    }
}

fn start_of(procfs: &Procfs, pid: u32) -> Option<SystemTime> {
    let (ticks, _) = procfs.start_time(pid)?;
    let since_boot = Duration::from_secs(ticks / rustix::param::clock_ticks_per_second());
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
    SystemTime::now().checked_sub(uptime.saturating_sub(since_boot))
}
