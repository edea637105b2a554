//! Which core and socket a CPU is part of.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::cpus::CpuSet;
use super::read_line;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CoreId {
    pub socket: i32,
    die: i32,
    /// Only where each cluster numbers its cores from 0, as in an Arm device tree.
    cluster: Option<i32>,
    core: i32,
}

fn directory(sysfs: &Path, cpu: u32) -> PathBuf {
    sysfs.join(format!("devices/system/cpu/cpu{cpu}/topology"))
}

impl CoreId {
    pub fn of_cpus(sysfs: &Path, cpus: &[u32]) -> Result<BTreeMap<u32, Self>> {
        let ids = cpus.iter().map(|&cpu| Ok((cpu, Self::of_cpu(sysfs, cpu)?)));
        let mut ids: BTreeMap<u32, Self> = ids.collect::<Result<_>>()?;
        let plain = ids.values().map(|id| (id.socket, id.die, id.core));
        if BTreeSet::from_iter(plain).len() == BTreeSet::from_iter(ids.values()).len() {
            ids.values_mut().for_each(|id| id.cluster = None);
        }
        Ok(ids)
    }

    fn of_cpu(sysfs: &Path, cpu: u32) -> Result<Self> {
        let id = |name| {
            let file = directory(sysfs, cpu).join(name);
            let id = read_line(&file).and_then(|text| text.parse::<i32>().ok());
            id.with_context(|| format!("cannot read {}", file.display()))
        };
        Ok(Self {
            socket: id("physical_package_id")?,
            // Only x86 has dies. Elsewhere the file is missing, or says -1.
            die: id("die_id").unwrap_or(0).max(0),
            cluster: id("cluster_id").ok(),
            core: id("core_id")?,
        })
    }
}

/// As perf writes a core, or a cluster.
impl fmt::Display for CoreId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "S{}-D{}", self.socket, self.die)?;
        if let Some(cluster) = self.cluster {
            write!(f, "-CLS{cluster}")?;
        }
        write!(f, "-C{}", self.core)
    }
}

/// The other threads of the first core that `cpus` have only a part of.
pub fn missing_siblings(sysfs: &Path, cpus: &CpuSet) -> Option<CpuSet> {
    let siblings = |cpu| CpuSet::read(&directory(sysfs, cpu).join("thread_siblings_list")).ok();
    let cores = cpus.iter().filter_map(siblings);
    let mut missing = cores.map(|core| core.without(cpus));
    missing.find(|missing| !missing.is_empty())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_cluster_is_named_only_where_it_tells_cores_apart() {
        let labels = |clusters_and_cores: [(u32, u32); 3]| {
            let sysfs = tempfile::tempdir().unwrap();
            for (cpu, (cluster, core)) in (0..).zip(clusters_and_cores) {
                let directory = directory(sysfs.path(), cpu);
                fs::create_dir_all(&directory).unwrap();
                for (name, id) in [
                    ("physical_package", 0),
                    ("cluster", cluster),
                    ("core", core),
                ] {
                    fs::write(directory.join(format!("{name}_id")), id.to_string()).unwrap();
                }
            }
            let ids = CoreId::of_cpus(sysfs.path(), &[0, 1, 2]).unwrap();
            Vec::from_iter(ids.values().map(CoreId::to_string))
        };
        assert_eq!(
            labels([(0, 0), (0, 1), (1, 0)]),
            ["S0-D0-CLS0-C0", "S0-D0-CLS0-C1", "S0-D0-CLS1-C0"]
        );
        assert_eq!(
            labels([(0, 0), (8, 4), (0, 0)]),
            ["S0-D0-C0", "S0-D0-C4", "S0-D0-C0"]
        );
    }
}
