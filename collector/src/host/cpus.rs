//! Sets of CPUs, written as the kernel writes them: `0-3,5`.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow};

/// More than any kernel is built for.
const MAX_CPUS: u32 = 1 << 16;
const ONLINE: &str = "devices/system/cpu/online";

/// The list of online CPUs, kept open, since opening it costs more than reading it.
pub struct OnlineCpus(File);

impl OnlineCpus {
    pub fn open(sysfs: &Path) -> Result<Self> {
        let path = sysfs.join(ONLINE);
        let file = File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self(file))
    }

    /// An empty list says nothing, since the CPU that reads it is online.
    pub fn read(&mut self) -> Option<CpuSet> {
        self.0.rewind().ok()?;
        (CpuSet::read_from(&self.0).ok()).filter(|cpus| !cpus.is_empty())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Serialize)]
pub struct CpuSet(BTreeSet<u32>);

impl CpuSet {
    pub fn online(sysfs: &Path) -> Result<Self> {
        Self::read(&sysfs.join(ONLINE))
    }

    /// Those that are online, or could be brought online.
    pub fn possible(sysfs: &Path) -> Result<Self> {
        Self::read(&sysfs.join("devices/system/cpu/possible"))
    }

    pub fn read(file: &Path) -> Result<Self> {
        (File::open(file).map_err(anyhow::Error::from))
            .and_then(|file| Self::read_from(&file))
            .with_context(|| format!("cannot read the list of CPUs in {}", file.display()))
    }

    fn read_from(file: &File) -> Result<Self> {
        match io::read_to_string(file)?.trim() {
            "" => Ok(Self::default()),
            list => list.parse().map_err(|message: String| anyhow!(message)),
        }
    }

    /// In ascending order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u32> + Clone + '_ {
        self.0.iter().copied()
    }

    pub fn contains(&self, cpu: u32) -> bool {
        self.0.contains(&cpu)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }

    /// The CPUs that `other` lacks.
    pub fn without(&self, other: &Self) -> Self {
        Self(&self.0 - &other.0)
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        Self(cpus.into_iter().collect())
    }
}

impl FromStr for CpuSet {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let cpu = |text: &str| {
            text.trim()
                .parse::<u32>()
                .ok()
                .filter(|&cpu| cpu < MAX_CPUS)
        };
        let mut cpus = BTreeSet::new();
        for part in list.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let range = cpu(first).zip(cpu(last)).map(|(first, last)| first..=last);
            let fault = || format!("{part:?} is not a CPU or a range; write a list like 0-3,5");
            cpus.extend(range.filter(|range| !range.is_empty()).ok_or_else(fault)?);
        }
        Ok(Self(cpus))
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let cpus: Vec<u32> = self.iter().collect();
        let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.pad(&runs.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_sorted_and_merged() {
        let cpus: CpuSet = "7, 0-2,1,3,5".parse().unwrap();
        assert_eq!(cpus.to_string(), "0-3,5,7");
    }

    #[test]
    fn an_empty_list_takes_no_cpu_offline() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut online = OnlineCpus(file.reopen().unwrap());
        assert_eq!(online.read(), None);
        std::fs::write(&file, "0-1\n").unwrap();
        assert_eq!(online.read().unwrap().to_string(), "0-1");
    }

    #[test]
    fn malformed_and_huge_lists_are_refused() {
        for list in ["", "1,", "3-1", "a", "-1", "0-4000000000"] {
            assert!(list.parse::<CpuSet>().is_err(), "{list}");
        }
    }
}
