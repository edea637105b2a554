//! Synthesizes side-band and loss records, laid out as the kernel's.
//!
//! Each ends in the `sample_id` of [`sample::COMMON`](super::attr::sample::COMMON).

use bytes::{BufMut, BytesMut};

use super::wire::{self, kind, misc};
use super::{CgroupRecord, Comm, ForkExitRecord, Ksymbol, Mmap, SampleIdTrailer};

const PATH_MAX: usize = 4096;

/// Appends a header and what `body` writes, padded to eight bytes. `body` must fit in a record.
pub(super) fn framed(out: &mut BytesMut, kind: u32, misc: u16, body: impl FnOnce(&mut BytesMut)) {
    let start = out.len();
    out.put_u64_le(0);
    body(out);
    let len = (out.len() - start).next_multiple_of(8);
    debug_assert!(len <= wire::MAX_LEN);
    out.resize(start + len, 0);
    out[start..][..wire::HEADER_LEN].copy_from_slice(&wire::header(kind, misc, len as u16));
}

/// Appends `text`, cut to the length of a path, with one to eight NULs.
pub(super) fn put_text(out: &mut BytesMut, text: &[u8]) {
    let text = &text[..text.len().min(PATH_MAX - 1)];
    out.put_slice(text);
    out.put_bytes(0, 8 - text.len() % 8);
}

fn record(
    out: &mut BytesMut,
    (kind, misc): (u32, u16),
    origin: SampleIdTrailer,
    body: impl FnOnce(&mut BytesMut),
) {
    framed(out, kind, misc, |out| {
        body(out);
        out.put_i32_le(origin.pid);
        out.put_i32_le(origin.tid);
        out.put_u64_le(origin.time);
        out.put_u64_le(origin.cpu.into());
        out.put_u64_le(origin.id);
    });
}

fn bit(bit: u16, on: bool) -> u16 {
    if on { bit } else { 0 }
}

pub fn comm(out: &mut BytesMut, comm: &Comm) {
    let bits = bit(misc::COMM_EXEC, comm.exec);
    record(out, (kind::COMM, bits), comm.origin, |out| {
        out.put_i32_le(comm.pid);
        out.put_i32_le(comm.tid);
        put_text(out, comm.name);
    });
}

pub fn mmap2(out: &mut BytesMut, mmap: &Mmap) {
    let bits = misc::cpumode(mmap.kernel)
        | bit(misc::MMAP_BUILD_ID, mmap.build_id.is_some())
        | bit(misc::MMAP_DATA, !mmap.is_executable());
    record(out, (kind::MMAP2, bits), mmap.origin, |out| {
        out.put_i32_le(mmap.pid);
        out.put_i32_le(mmap.tid);
        out.put_u64_le(mmap.start);
        out.put_u64_le(mmap.len);
        out.put_u64_le(mmap.pgoff);
        match &mmap.build_id {
            Some(id) => {
                out.put_u32_le(id.as_bytes().len() as u32);
                out.put_slice(id.padded());
            }
            None => {
                let inode = mmap.inode.unwrap_or_default();
                out.put_u32_le(inode.major);
                out.put_u32_le(inode.minor);
                out.put_u64_le(inode.number);
                out.put_u64_le(inode.generation);
            }
        }
        out.put_u32_le(mmap.prot);
        out.put_u32_le(mmap.flags);
        put_text(out, mmap.path);
    });
}

/// The kernel's text, named `[kernel.kallsyms]_text` with that symbol's address as `pgoff`, or a
/// module's.
pub fn kernel_mmap(
    out: &mut BytesMut,
    name: &[u8],
    start: u64,
    len: u64,
    pgoff: u64,
    origin: SampleIdTrailer,
) {
    record(out, (kind::MMAP, misc::KERNEL), origin, |out| {
        out.put_i32_le(-1);
        out.put_i32_le(0);
        out.put_u64_le(start);
        out.put_u64_le(len);
        out.put_u64_le(pgoff);
        put_text(out, name);
    });
}

pub fn ksymbol(out: &mut BytesMut, symbol: &Ksymbol) {
    record(out, (kind::KSYMBOL, 0), symbol.origin, |out| {
        out.put_u64_le(symbol.start);
        out.put_u32_le(symbol.len);
        out.put_u16_le(symbol.kind);
        out.put_u16_le(symbol.unregister.into());
        put_text(out, symbol.name);
    });
}

pub fn cgroup(out: &mut BytesMut, cgroup: &CgroupRecord) {
    record(out, (kind::CGROUP, 0), cgroup.origin, |out| {
        out.put_u64_le(cgroup.id);
        let names = cgroup
            .names
            .map(|name| &name[..name.len().min(PATH_MAX / 4 - 1)]);
        put_text(out, &names.join(&0));
    });
}

pub fn fork(out: &mut BytesMut, fork: &ForkExitRecord) {
    let bits = bit(misc::FORK_SYNTHESIZED, fork.synthesized);
    task(out, (kind::FORK, bits), fork);
}

pub fn exit(out: &mut BytesMut, exit: &ForkExitRecord) {
    task(out, (kind::EXIT, 0), exit);
}

fn task(out: &mut BytesMut, header: (u32, u16), task: &ForkExitRecord) {
    record(out, header, task.origin, |out| {
        for id in [task.pid, task.ppid, task.tid, task.ptid] {
            out.put_i32_le(id);
        }
        out.put_u64_le(task.origin.time);
    });
}

/// `PERF_RECORD_LOST`: `count` records of the event `origin.id` did not fit in the ring.
pub fn lost(out: &mut BytesMut, count: u64, origin: SampleIdTrailer) {
    record(out, (kind::LOST, 0), origin, |out| {
        out.put_u64_le(origin.id);
        out.put_u64_le(count);
    });
}

/// `PERF_RECORD_LOST_SAMPLES`: `count` samples of the event `origin.id` were dropped.
pub fn lost_samples(out: &mut BytesMut, count: u64, origin: SampleIdTrailer) {
    record(out, (kind::LOST_SAMPLES, 0), origin, |out| {
        out.put_u64_le(count);
    });
}
