//! A client of debuginfod, which serves debug files and executables by build id.
//!
//! It shares its environment variables and its cache with elfutils' client, which gdb and perf use.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::checked;
use super::download::{self, DownloadError, DownloadLimits};
use crate::perfdata::BuildId;
use crate::symbols::cache;
use crate::symbols::elf::{Elf, build_id_of, same_build};
use crate::threads::lock;

/// How long an empty file in the cache says that no server has it, unless `cache_miss_s` differs.
const CACHE_MISS_SECONDS: u64 = 600;

/// In lower case, it is its name in both a URL and the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::AsRefStr)]
#[strum(serialize_all = "lowercase")]
pub enum Artifact {
    Debuginfo,
    Executable,
}

#[derive(Clone, Debug)]
pub struct Debuginfod {
    /// Whether a file that is not in the cache may be fetched.
    pub(super) online: bool,
    urls: Vec<String>,
    cache: PathBuf,
    /// The servers that failed to answer. They are not waited for twice.
    unreachable: Arc<Mutex<Vec<String>>>,
}

pub(super) fn variable(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name).filter(|value| !value.is_empty());
    value.map(PathBuf::from)
}

fn cache_dir() -> Option<PathBuf> {
    let in_home = |name| Some(env::home_dir()?.join(name));
    let caches = || variable("XDG_CACHE_HOME").or_else(|| in_home(".cache"));
    variable("DEBUGINFOD_CACHE_PATH")
        .or_else(|| in_home(".debuginfod_client_cache").filter(|dir| dir.is_dir()))
        .or_else(|| Some(caches()?.join("debuginfod_client")))
}

impl Debuginfod {
    /// `None` unless `DEBUGINFOD_URLS` names a server. It starts offline.
    pub fn from_env() -> Option<Self> {
        let list = env::var("DEBUGINFOD_URLS").ok()?;
        // The list can also hold policies for signatures, which we cannot check. A server that
        // must be checked is left out.
        let mut urls = Vec::new();
        let mut needs_signature = false;
        for word in list.split_whitespace() {
            match word.strip_prefix("ima:") {
                Some(policy) => needs_signature = policy == "enforcing",
                None if needs_signature => {}
                None if word.contains("://") => urls.push(word.to_owned()),
                None => urls.push(format!("http://{word}")),
            }
        }
        Some(Self {
            online: false,
            cache: cache_dir().filter(|_| !list.trim().is_empty())?,
            urls,
            unreachable: Arc::default(),
        })
    }

    /// The `artifact` of the build `id`, which messages call `name`. A failure is a warning.
    pub(super) fn find(&self, artifact: Artifact, id: &BuildId, name: &Path) -> Option<Elf> {
        let path = self.cache.join(id.to_string()).join(artifact.as_ref());
        let cached = || checked(Elf::open(&path), Some(id)).ok();
        cached().or_else(|| {
            if !self.online || self.is_recent_miss(&path) {
                return None;
            }
            let name = crate::text::printable(name.as_os_str().as_encoded_bytes());
            let what = format!("the {} of {name}", artifact.as_ref());
            if let Err(error) = self.fetch(artifact, id, &what) {
                let cache = self.cache.display();
                log::warn!(
                    "cannot keep {what} in {cache}: {error:#}; DEBUGINFOD_CACHE_PATH chooses \
                     another place"
                );
            }
            cached()
        })
    }

    fn is_recent_miss(&self, path: &Path) -> bool {
        let setting = std::fs::read_to_string(self.cache.join("cache_miss_s"));
        let seconds = setting.ok().and_then(|text| text.trim().parse().ok());
        let lifetime = Duration::from_secs(seconds.unwrap_or(CACHE_MISS_SECONDS));
        let miss = path.metadata().ok().filter(|status| status.len() == 0);
        let age = miss.and_then(|status| status.modified().ok()?.elapsed().ok());
        age.is_some_and(|age| age < lifetime)
    }

    /// Asks the servers in turn. The error is that of the cache.
    fn fetch(&self, artifact: Artifact, id: &BuildId, what: &str) -> Result<()> {
        let mut unreachable = lock(&self.unreachable);
        let mut all_lack_it = unreachable.is_empty();
        let servers = self.urls.iter().filter(|url| !unreachable.contains(url));
        let servers: Vec<&String> = servers.collect();
        if servers.is_empty() {
            return Ok(());
        }
        let dir = cache::open_own(&self.cache)?;
        let dir = cache::walk(dir, id.to_string().as_ref(), 0)?;
        let limits = DownloadLimits::from_env();
        for server in servers {
            let root = server.trim_end_matches('/').trim_end_matches("/buildid");
            let url = format!("{root}/buildid/{id}/{}", artifact.as_ref());
            let stored = cache::put_file(&dir, artifact.as_ref(), |file| {
                download::get(&url, what, &limits, file)?;
                let sent = build_id_of(file).context("it sent a file without a build id")?;
                ensure!(same_build(&sent, id), "it sent build id {sent}, not {id}");
                Ok(())
            });
            let Err(error) = stored else {
                return Ok(());
            };
            let then = match error.downcast_ref() {
                Some(DownloadError::NotFound) => continue,
                Some(DownloadError::Unreachable(_)) => {
                    unreachable.push(server.clone());
                    "; it is not asked again"
                }
                None => "",
            };
            all_lack_it = false;
            let server = download::without_password(server);
            log::warn!("cannot fetch {what} from {server}: {error:#}{then}");
        }
        if all_lack_it {
            cache::put_file(&dir, artifact.as_ref(), |_| Ok(()))?;
        }
        Ok(())
    }
}
