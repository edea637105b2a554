//! Encodes the feature sections that describe a recording.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;

use bytes::{BufMut, BytesMut};
use zerocopy::IntoBytes;

use super::attr::branch;
use super::encode::{framed, put_text};
use super::features as feature;
use super::wire::misc;
use super::{Attr, BuildIdEntry, EventDesc, Metadata, compressor, tracing};

/// Everything about a recording but its records.
#[derive(Clone, Debug, Default)]
pub struct FileDescription {
    pub metadata: Metadata,
    pub events: Vec<EventDesc>,
    /// The zstd level of its compressed records.
    pub compression: Option<i32>,
}

impl FileDescription {
    /// One with the name and the layout of a known event is that event opened again, and only
    /// adds its ids.
    pub fn add_events(&mut self, events: &[EventDesc]) {
        let layout = |attr: &Attr| (attr.kind, attr.config, attr.sample_type, attr.read_format);
        let before = self.events.len();
        for event in events {
            let known = self.events[..before].iter_mut().find(|known| {
                layout(&known.attr) == layout(&event.attr) && known.name == event.name
            });
            match known {
                Some(known) => known.ids.extend(&event.ids),
                None => self.events.push(event.clone()),
            }
        }
    }
}

/// The bytes of each feature, by its number.
pub(super) type FeatureSections = BTreeMap<u32, BytesMut>;

/// An attr as files store it: perf rejects one that claims to be larger than its own.
pub(super) fn put_attr(out: &mut BytesMut, attr: &Attr) {
    let size = Attr::SIZE as u32;
    out.put_slice(Attr { size, ..*attr }.as_bytes());
}

/// The string's own padding aligns what follows it. So a `PERF_RECORD_HEADER_FEATURE` needs none,
/// which quipper would take for part of the section.
pub(super) fn put_string(out: &mut BytesMut, text: &str) {
    let start = out.len() + size_of::<u32>();
    let len = (start + text.len() + 1).next_multiple_of(8) - start;
    out.put_u32_le(len as u32);
    out.put_slice(text.as_bytes());
    out.put_bytes(0, len - text.len());
}

/// A count and then the items, or nothing if there are none.
fn list<T>(items: &[T], put: impl Fn(&mut BytesMut, &T)) -> BytesMut {
    let mut out = BytesMut::new();
    if !items.is_empty() {
        out.put_u32_le(items.len() as u32);
        items.iter().for_each(|item| put(&mut out, item));
    }
    out
}

impl FileDescription {
    /// The feature sections that have something to say.
    pub(super) fn sections(&self) -> FeatureSections {
        let mut sections = host_sections(&self.metadata);
        let tracing_data = tracing::encode(&self.metadata.tracing, &self.events);
        sections.insert(feature::TRACING_DATA, tracing_data);
        sections.insert(feature::BUILD_ID, build_ids(&self.metadata.build_ids, 0));
        sections.insert(feature::EVENT_DESC, names(&self.events));
        sections.insert(feature::GROUP_DESC, groups(&self.events));
        if let Some(level) = self.compression {
            let (version, ratio, unpacked_len) = (0, 0, compressor::UNPACKING_ROOM as u32);
            let fields = [version, feature::ZSTD, level as u32, ratio, unpacked_len];
            sections.insert(feature::COMPRESSED, fields.as_bytes().into());
        }
        sections.retain(|_, bytes| !bytes.is_empty());
        // It has no contents, and makes `perf report` show branches.
        let has_branches = |event: &EventDesc| {
            let filter = event.attr.branch_sample_type;
            filter != 0 && filter & branch::CALL_STACK == 0
        };
        if self.events.iter().any(has_branches) {
            sections.insert(feature::BRANCH_STACK, BytesMut::new());
        }
        sections
    }
}

fn host_sections(host: &Metadata) -> FeatureSections {
    let mut sections = FeatureSections::new();
    let texts = [
        (feature::HOSTNAME, &host.hostname),
        (feature::OS_RELEASE, &host.os_release),
        (feature::VERSION, &host.version),
        (feature::ARCH, &host.arch),
        (feature::CPU_DESCRIPTION, &host.cpu_description),
        (feature::CPUID, &host.cpuid),
    ];
    for (feature, text) in texts.into_iter().filter(|(_, text)| !text.is_empty()) {
        put_string(sections.entry(feature).or_default(), text);
    }
    if host.cpus_available > 0 {
        let counts = [host.cpus_available, host.cpus_online];
        sections.insert(feature::CPU_COUNTS, counts.as_bytes().into());
    }
    let cmdline = list(&host.cmdline, |out, word| put_string(out, word));
    sections.insert(feature::CMDLINE, cmdline);
    let pmus = list(&host.pmus, |out, (kind, name)| {
        out.put_u32_le(*kind);
        put_string(out, name);
    });
    sections.insert(feature::PMU_MAPPINGS, pmus);
    if let Some(clock) = host.clock {
        let out = sections.entry(feature::CLOCK_DATA).or_default();
        out.put_slice([feature::CLOCK_DATA_VERSION, clock.clockid].as_bytes());
        out.put_slice([clock.wall, clock.time].as_bytes());
    }
    sections
}

/// One record of `kind` for each entry. In a file's section the kind is 0.
pub(super) fn build_ids(entries: &[BuildIdEntry], kind: u32) -> BytesMut {
    const HOST_PID: i32 = -1;
    let mut out = BytesMut::new();
    for entry in entries {
        let bits = misc::cpumode(entry.kernel) | misc::BUILD_ID_SIZE;
        framed(&mut out, kind, bits, |out| {
            out.put_i32_le(HOST_PID);
            out.put_slice(entry.id.padded());
            out.put_u32_le(entry.id.as_bytes().len() as u32);
            put_text(out, entry.path.as_os_str().as_bytes());
        });
    }
    out
}

fn names(events: &[EventDesc]) -> BytesMut {
    let mut out = BytesMut::from([events.len() as u32, Attr::SIZE as u32].as_bytes());
    for event in events {
        put_attr(&mut out, &event.attr);
        out.put_u32_le(event.ids.len() as u32);
        put_string(&mut out, &event.name);
        out.put_slice(event.ids.as_bytes());
    }
    out
}

fn groups(events: &[EventDesc]) -> BytesMut {
    let leaders = events.iter().enumerate();
    let groups: Vec<_> = leaders
        .filter_map(|(index, event)| Some((index, event.group.as_ref()?)))
        .filter(|(_, group)| group.size > 1)
        .collect();
    list(&groups, |out, (leader, group)| {
        put_string(
            out,
            group.name.as_deref().unwrap_or(feature::ANONYMOUS_GROUP),
        );
        out.put_u32_le(*leader as u32);
        out.put_u32_le(group.size);
    })
}
