//! The kernel's tracepoints, as tracefs describes them. Nothing here writes to it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use rustix::fs::{AtFlags, Dir, Mode, OFlags};

use crate::kernel::mount;
use crate::perfdata::TracingHeaders;
use crate::tracefmt::Format;

const READ_FIX: &str = "run as root, or grant CAP_DAC_READ_SEARCH, or mount tracefs with \
                        `-o gid=GROUP,mode=750` for a group of yours";

/// An open tracefs.
#[derive(Debug)]
pub struct Tracefs {
    root: OwnedFd,
    path: Option<PathBuf>,
}

impl Tracefs {
    /// Opens `dir`, or else the first of: a mounted tracefs, a private mount, and the `tracing`
    /// directory of a debugfs. That comes last because entering it makes a mount that others see.
    pub fn open(dir: Option<&Path>, procfs: &Path) -> Result<Self> {
        if let Some(dir) = dir {
            return Self::at(dir);
        }
        let mounts = fs::read(procfs.join("self/mounts")).unwrap_or_default();
        let mut refusal = None;
        let mut attempt = |dir: PathBuf| Self::at(&dir).map_err(|e| refusal = Some(e)).ok();
        if let Some(found) = mount_points(&mounts, "tracefs").find_map(&mut attempt) {
            return Ok(found);
        }
        let failure = match mount::detached("tracefs") {
            Ok(root) => return Ok(Self { root, path: None }),
            Err(error) => error,
        };
        let found = mount_points(&mounts, "debugfs").find_map(|dir| attempt(dir.join("tracing")));
        found.ok_or_else(|| refusal.unwrap_or_else(|| unmountable(&failure)))
    }

    fn at(dir: &Path) -> Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let root = rustix::fs::open(dir, flags, Mode::empty()).and_then(|root| {
            rustix::fs::statat(&root, "events/.", AtFlags::empty())?;
            Ok(root)
        });
        let shown = dir.display();
        match root.map_err(io::Error::from) {
            Ok(root) => Ok(Self {
                root,
                path: Some(dir.to_owned()),
            }),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!("no permission to read tracefs at {shown}: {READ_FIX}")
            }
            Err(_) => bail!(
                "{shown} is not a tracefs: it has no `events` directory. \
                 Mount one there with `mount -t tracefs tracefs {shown}`"
            ),
        }
    }

    /// Where it is mounted, or `None` for our private mount.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Every event as `system:name`, sorted. `ftrace:*` is left out: those take no BPF program.
    pub fn names(&self) -> Result<Vec<String>> {
        let mut names = match self.read_file("available_events") {
            Ok(list) => list.split_whitespace().map(str::to_owned).collect(),
            Err(_) => self.walk().map_err(|e| self.unreadable("events", e))?,
        };
        names.retain(|name| name.contains(':') && !name.starts_with("ftrace:"));
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    /// Reads the format of `system:name`.
    pub fn format(&self, name: &str) -> Result<Arc<Format>> {
        let (system, event) = name
            .split_once(':')
            .filter(|_| !name.contains('/'))
            .with_context(|| format!("`{name}` is not of the form SYSTEM:NAME"))?;
        let text = self.read(&format!("events/{system}/{event}/format"))?;
        let format = Format::parse(system, &text);
        Ok(Arc::new(format.with_context(|| {
            format!("cannot parse the format of {name}")
        })?))
    }

    /// What a recording stores beside the formats.
    pub fn headers(&self) -> Result<TracingHeaders> {
        Ok(TracingHeaders {
            header_page: self.read("events/header_page")?,
            header_event: self.read("events/header_event")?,
            printk_formats: self.read("printk_formats")?,
        })
    }

    /// The text of any file, by its path under the root.
    pub fn read(&self, file: &str) -> Result<String> {
        self.read_file(file).map_err(|e| self.unreadable(file, e))
    }

    fn open_file(&self, file: &str) -> io::Result<OwnedFd> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.root, file, flags, Mode::empty())?)
    }

    fn read_file(&self, file: &str) -> io::Result<String> {
        // These files report size 0, and some can be read only in one piece.
        let mut bytes = Vec::with_capacity(8192);
        File::from(self.open_file(file)?).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Lists the events from their directories, for a tree that holds `events` alone.
    fn walk(&self) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for system in self.subdirectories("events")? {
            let events = self.subdirectories(&format!("events/{system}"))?;
            names.extend(events.iter().map(|event| format!("{system}:{event}")));
        }
        Ok(names)
    }

    fn subdirectories(&self, dir: &str) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in Dir::new(self.open_file(dir)?)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            let inside = format!("{dir}/{name}/.");
            if !name.starts_with('.')
                && rustix::fs::statat(&self.root, inside, AtFlags::empty()).is_ok()
            {
                names.push(name);
            }
        }
        Ok(names)
    }

    fn unreadable(&self, file: &str, error: io::Error) -> anyhow::Error {
        let path = self.path().unwrap_or(Path::new("tracefs")).join(file);
        let path = path.display();
        if error.raw_os_error() == Some(libc::EPERM) {
            anyhow!("kernel lockdown forbids reading {path}: boot with `lockdown=integrity`")
        } else if error.kind() == ErrorKind::PermissionDenied {
            anyhow!("no permission to read {path}: {READ_FIX}")
        } else {
            anyhow::Error::new(error).context(format!("cannot read {path}"))
        }
    }
}

fn unmountable(error: &io::Error) -> anyhow::Error {
    if error.raw_os_error() == Some(libc::ENODEV) {
        return anyhow!("this kernel has no tracefs: it needs CONFIG_EVENT_TRACING");
    }
    let cause = match error.kind() {
        ErrorKind::PermissionDenied => "needs CAP_SYS_ADMIN".to_owned(),
        _ => format!("failed ({error})"),
    };
    anyhow!(
        "tracefs is not mounted, and mounting it privately {cause}: run as root, or have it \
         mounted (`mount -t tracefs tracefs /sys/kernel/tracing`; read-only is enough), \
         or say where it is with --tracefs"
    )
}

/// The directories where a mount table has `filesystem`.
pub fn mount_points(table: &[u8], filesystem: &str) -> impl Iterator<Item = PathBuf> {
    table.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut columns = line.split(|&byte| byte == b' ').skip(1);
        let (dir, kind) = (columns.next()?, columns.next()?);
        (kind == filesystem.as_bytes()).then(|| unescape(dir))
    })
}

/// Undoes the `\040` escapes of a mount table, in which every backslash starts one.
fn unescape(escaped: &[u8]) -> PathBuf {
    let mut pieces = escaped.split(|&byte| byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        path.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        path.extend_from_slice(rest);
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mounted_tree_is_found_by_the_mount_table_and_listed() {
        let root = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        write("my fs/events/b/two/format", "name: two\nID: 2\n");
        write("my fs/events/a/one/format", "name: one\nID: 1\n");
        write("my fs/events/a/enable", "0");
        write("my fs/events/ftrace/print/format", "name: print\nID: 3\n");
        let shown = root.path().display();
        let table = format!("x /gone tracefs ro 0 0\nx {shown}/my\\040fs tracefs ro 0 0\n");
        write("self/mounts", &table);

        let tracefs = Tracefs::open(None, root.path()).unwrap();
        assert_eq!(tracefs.names().unwrap(), ["a:one", "b:two"]);
        assert_eq!(tracefs.format("b:two").unwrap().id, 2);
    }

    #[test]
    fn a_directory_without_events_is_refused_with_the_fix() {
        let dir = tempfile::tempdir().unwrap();
        let error = Tracefs::open(Some(dir.path()), dir.path()).unwrap_err();
        assert!(error.to_string().contains("mount -t tracefs"));
    }
}
