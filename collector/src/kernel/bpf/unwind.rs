//! The maps of the unwinder: each file's table, and the requests for those that it lacks.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use anyhow::{Context, Result, bail, ensure};
use aya::maps::{Map, MapData};
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_ARRAY;
use aya_obj::generated::{BPF_F_INNER_MAP, BPF_F_MMAPABLE};
use collector_ebpf::python::{CODE_RING_SIZE, SENT_BUCKETS, SENT_WAYS};
use collector_ebpf::span::SAVED_STACK_SIZE;
use collector_ebpf::unwind::table::{TableBlock, TableHeader};
use collector_ebpf::unwind::{
    FileKey, MAX_REQUESTS, TableRequest, UNWOUND_CALLCHAIN_SIZE, UnwindControl,
};
use zerocopy::IntoBytes;

use super::{LoadedBpf, data, syscall};
use crate::kernel::memory::{MmapAccess, SharedMmap};
use crate::kernel::ring::Ring;

const PYTHON_SENT_SIZE: usize = SENT_BUCKETS as usize * size_of::<[u64; SENT_WAYS]>();

/// It can be used from any thread, but only one may ask for keys.
pub struct UnwindMaps {
    tables: OwnedFd,
    control: SharedMmap,
    identify_file: OwnedFd,
    /// The Python code objects that stacks have met.
    pub python_code: Ring,
    python_sent: SharedMmap,
}

/// A table in the kernel. It is freed once this is dropped and no key leads to it.
pub struct LoadedTable {
    map: MapData,
    header: SharedMmap,
}

impl LoadedBpf {
    /// Whether its [`super::LoadOptions`] allow `--call-graph auto`.
    pub fn can_unwind(&self) -> bool {
        self.settings.unwinds != 0
    }

    /// The most bytes that a call chain of these programs takes.
    pub fn callchain_size(&self) -> usize {
        match self.can_unwind() {
            true => UNWOUND_CALLCHAIN_SIZE,
            false => SAVED_STACK_SIZE,
        }
    }

    pub fn unwind_maps(&mut self) -> Result<UnwindMaps> {
        let program = self.load_program("identify_file")?.fd()?;
        let identify_file = program.as_fd().try_clone_to_owned()?;
        let Some(Map::HashOfMaps(tables)) = self.ebpf.map("UNWIND_TABLES") else {
            bail!("the BPF object has no map of unwind tables");
        };
        let Some(Map::RingBuf(code)) = self.ebpf.map("PYTHON_CODE") else {
            bail!("the BPF object has no ring for Python's code");
        };
        let control = data(&self.ebpf, "UNWIND_CONTROL")?.fd();
        let sent = data(&self.ebpf, "PYTHON_SENT")?.fd();
        Ok(UnwindMaps {
            tables: tables.fd().as_fd().try_clone_to_owned()?,
            control: SharedMmap::new(
                control,
                0,
                size_of::<UnwindControl>(),
                MmapAccess::ReadWrite,
            )?,
            identify_file,
            python_code: Ring::of_bpf(code.fd(), CODE_RING_SIZE as usize)?,
            python_sent: SharedMmap::new(sent, 0, PYTHON_SENT_SIZE, MmapAccess::ReadWrite)?,
        })
    }
}

impl UnwindMaps {
    /// The key that the programs make of any private mapping of `file`.
    pub fn key_of(&self, file: &File) -> Result<FileKey> {
        self.key_at(SharedMmap::new(file, 0, 1, MmapAccess::Private)?.address())
    }

    /// The key of what this process has mapped at `address`.
    pub fn key_at(&self, address: u64) -> Result<FileKey> {
        let word = |offset| self.control.u64(offset);
        word(offset_of!(UnwindControl, address)).store(address, Release);
        // A search can fail while another of our threads maps memory.
        for _ in 0..8 {
            syscall::run_here(self.identify_file.as_fd())?;
            let key = FileKey(word(offset_of!(UnwindControl, search.found.key)).load(Acquire));
            if word(offset_of!(UnwindControl, search.flags)).load(Acquire) != 0 {
                ensure!(key != FileKey::GENERATED, "the kernel shows no file there");
                return Ok(key);
            }
        }
        bail!(
            "this kernel keeps its VMAs in a way that perfsieve does not know; use --call-graph dwarf"
        )
    }

    /// The programs see it at once, but the call then waits for an RCU grace period.
    pub fn publish(&self, key: FileKey, table: &LoadedTable) -> io::Result<()> {
        syscall::set_inner_map(self.tables.as_fd(), &key, table.map.fd().as_fd())
    }

    /// It waits likewise.
    pub fn withdraw(&self, key: FileKey) -> io::Result<()> {
        syscall::remove_inner_map(self.tables.as_fd(), &key)
    }

    /// Has the programs send each code object again when they next meet it.
    pub fn resend_python_code(&self) {
        for offset in (0..PYTHON_SENT_SIZE).step_by(size_of::<u64>()) {
            self.python_sent.u64(offset).store(0, Relaxed);
        }
    }

    fn requests(&self) -> impl Iterator<Item = usize> {
        let entry = |index| offset_of!(UnwindControl, requests) + index * size_of::<TableRequest>();
        let is_made = |entry: &usize| {
            self.control
                .u64(entry + offset_of!(TableRequest, pid))
                .load(Acquire)
                != 0
        };
        (0..MAX_REQUESTS).map(entry).filter(is_made)
    }

    pub fn has_requests(&self) -> bool {
        self.requests().next().is_some()
    }

    /// Two CPUs can write one entry at once, so a request may be a mix of two.
    pub fn take_requests(&self) -> Vec<TableRequest> {
        let take = |entry: usize| {
            let word = |offset| self.control.u64(entry + offset);
            TableRequest {
                address: word(offset_of!(TableRequest, address)).load(Relaxed),
                key: FileKey(word(offset_of!(TableRequest, key)).load(Relaxed)),
                pid: word(offset_of!(TableRequest, pid)).swap(0, Release),
            }
        };
        self.requests().map(take).collect()
    }
}

impl LoadedTable {
    /// What the kernel allocates for `blocks`: whole pages, and one for the map itself.
    pub fn size(blocks: &[TableBlock]) -> usize {
        let page = rustix::param::page_size();
        size_of_val(blocks).next_multiple_of(page) + page
    }

    pub fn new(blocks: &[TableBlock]) -> Result<Self> {
        let (size, count) = (size_of::<TableBlock>() as u32, blocks.len() as u32);
        let flags = BPF_F_MMAPABLE | BPF_F_INNER_MAP;
        let definition =
            aya_obj::Map::new_from_params(BPF_MAP_TYPE_ARRAY as u32, 4, size, count, flags);
        let map = MapData::create(definition, "perfsieve_cfi", None)
            .context("the kernel has no memory for its unwind table")?;
        let bytes = blocks.as_bytes();
        let mut whole = SharedMmap::new(map.fd(), 0, bytes.len(), MmapAccess::ReadWrite)?;
        // SAFETY: no program can reach the map yet.
        unsafe { whole.bytes_mut(0, bytes.len()) }.copy_from_slice(bytes);
        let header = SharedMmap::new(map.fd(), 0, size_of::<TableHeader>(), MmapAccess::ReadWrite)?;
        Ok(Self { map, header })
    }

    /// Whether a program has used it since the last call.
    pub fn take_used(&self) -> bool {
        self.header
            .u64(offset_of!(TableHeader, used))
            .swap(0, Relaxed)
            != 0
    }
}
