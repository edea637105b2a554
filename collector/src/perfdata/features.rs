//! Parses the feature sections (perf's `HEADER_*`). Each is numbered by its bit in the header.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::catalog::FileEvents;
use super::cursor::ByteCursor;
use super::wire::{self, misc};
use super::{BuildId, BuildIdEntry, ClockData, CpuMode, GroupDesc};
use crate::text::until_nul;

/// perf never sets this bit, and ignores its section.
pub(super) const RESERVED: u32 = 0;
pub(super) const TRACING_DATA: u32 = 1;
pub(super) const BUILD_ID: u32 = 2;
pub(super) const HOSTNAME: u32 = 3;
pub(super) const OS_RELEASE: u32 = 4;
pub(super) const VERSION: u32 = 5;
pub(super) const ARCH: u32 = 6;
pub(super) const CPU_COUNTS: u32 = 7;
pub(super) const CPU_DESCRIPTION: u32 = 8;
pub(super) const CPUID: u32 = 9;
pub(super) const CMDLINE: u32 = 11;
pub(super) const EVENT_DESC: u32 = 12;
pub(super) const BRANCH_STACK: u32 = 15;
pub(super) const PMU_MAPPINGS: u32 = 16;
pub(super) const GROUP_DESC: u32 = 17;
pub(super) const AUXTRACE: u32 = 18;
pub(super) const STAT: u32 = 19;
pub(super) const DIR_FORMAT: u32 = 24;
pub(super) const COMPRESSED: u32 = 27;
pub(super) const CLOCK_DATA: u32 = 29;
const SIMPLEPERF_META_INFO: u32 = 129;

pub(super) const ANONYMOUS_GROUP: &str = "{anon_group}";
pub(super) const CLOCK_DATA_VERSION: u32 = 1;
pub(super) const ZSTD: u32 = 1;

pub(super) const AUX_UNSUPPORTED: &str = "it holds a hardware trace (AUX area data), which \
    perfsieve does not decode; `perf inject --itrace` turns it into samples";

pub(super) const STAT_UNSUPPORTED: &str =
    "it holds counts from `perf stat record`; use `perf stat report`";

pub(super) const DEFERRED_UNSUPPORTED: &str = "it holds deferred call chains, which are not \
    supported, so its stacks lack their user frames; record with plain `--call-graph fp`";

/// Whether [`parse`] reads this feature.
pub(super) fn is_understood(feature: u32) -> bool {
    matches!(
        feature,
        TRACING_DATA..=CPUID
            | CMDLINE
            | EVENT_DESC
            | PMU_MAPPINGS..=STAT
            | COMPRESSED
            | CLOCK_DATA
            | SIMPLEPERF_META_INFO
    )
}

/// Adds what a feature says to `catalog`, with a warning if it is damaged.
pub(super) fn parse(catalog: &mut FileEvents, feature: u32, bytes: &[u8]) {
    if try_parse(catalog, feature, ByteCursor(bytes)).is_none() {
        catalog.warn(format!(
            "section {feature} of its header is damaged, and is ignored"
        ));
    }
}

fn try_parse(catalog: &mut FileEvents, feature: u32, mut data: ByteCursor) -> Option<()> {
    let metadata = &mut catalog.metadata;
    match feature {
        TRACING_DATA => {
            let (headers, formats) = super::tracing::parse(data.0)?;
            catalog.add_tracing_data(headers, formats);
        }
        BUILD_ID => {
            for record in wire::records(data.0) {
                metadata.build_ids.push(parse_build_id(record)?);
            }
        }
        HOSTNAME => metadata.hostname = data.string()?,
        OS_RELEASE => metadata.os_release = data.string()?,
        VERSION => metadata.version = data.string()?,
        ARCH => metadata.arch = data.string()?,
        CPU_COUNTS => (metadata.cpus_available, metadata.cpus_online) = (data.u32()?, data.u32()?),
        CPU_DESCRIPTION => metadata.cpu_description = data.string()?,
        CPUID => metadata.cpuid = data.string()?,
        CMDLINE => metadata.cmdline = list(data, ByteCursor::string)?,
        PMU_MAPPINGS => metadata.pmus = list(data, |data| data.u32().zip(data.string()))?,
        CLOCK_DATA => {
            data.u32()
                .filter(|&version| version == CLOCK_DATA_VERSION)?;
            metadata.clock = Some(ClockData {
                clockid: data.u32()?,
                wall: data.u64()?,
                time: data.u64()?,
            });
        }
        EVENT_DESC => parse_names(catalog, data)?,
        GROUP_DESC => parse_groups(catalog, data)?,
        AUXTRACE => catalog.warn(AUX_UNSUPPORTED),
        STAT => catalog.warn(STAT_UNSUPPORTED),
        SIMPLEPERF_META_INFO => super::simpleperf::learn_names(catalog, data)?,
        COMPRESSED => {
            let (_version, method) = (data.u32()?, data.u32()?);
            if method > ZSTD {
                catalog.warn(format!("its compression method {method} is not zstd"));
            }
        }
        _ => {}
    }
    Some(())
}

/// Items that follow their u32 count. The count is untrusted, so nothing is preallocated.
fn list<'a, T>(
    mut data: ByteCursor<'a>,
    item: impl Fn(&mut ByteCursor<'a>) -> Option<T>,
) -> Option<Vec<T>> {
    (0..data.u32()?).map(|_| item(&mut data)).collect()
}

pub(super) fn parse_build_id(record: &[u8]) -> Option<BuildIdEntry> {
    let bits = wire::misc_of(record);
    let mut body = ByteCursor(&record[wire::HEADER_LEN..]);
    let _pid = body.i32()?;
    let id = body.take(24)?;
    let len = match bits & misc::BUILD_ID_SIZE {
        0 => BuildId::MAX_LEN,
        _ => id[BuildId::MAX_LEN].into(),
    };
    Some(BuildIdEntry {
        path: OsStr::from_bytes(until_nul(body.0)).into(),
        id: BuildId::new(id.get(..len)?),
        kernel: CpuMode::from_misc(bits) == CpuMode::Kernel,
    })
}

fn parse_names(catalog: &mut FileEvents, mut data: ByteCursor) -> Option<()> {
    let (count, attr_len) = (data.u32()?, data.u32()?);
    for index in 0..count as usize {
        data.take(attr_len.into())?;
        let ids = data.u32()?;
        let name = data.string()?;
        data.words(ids.into())?;
        catalog.rename(index, name);
    }
    Some(())
}

fn parse_groups(catalog: &mut FileEvents, data: ByteCursor) -> Option<()> {
    let groups = list(data, |data| {
        Some((data.string()?, data.u32()?, data.u32()?))
    })?;
    for (name, leader, size) in groups {
        let name = Some(name).filter(|name| name != ANONYMOUS_GROUP);
        catalog.set_group(leader as usize, GroupDesc { name, size })?;
    }
    Some(())
}
