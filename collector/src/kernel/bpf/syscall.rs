//! The `bpf` calls that aya does not offer.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_prog_info};
use zerocopy::IntoBytes;

use crate::text::until_nul;

/// # Safety
///
/// `attr` must be the start of `bpf_attr` as `command` reads it, with valid addresses.
unsafe fn bpf<T>(command: bpf_cmd, attr: &mut T) -> io::Result<i32> {
    let attr = std::ptr::from_mut(attr);
    // SAFETY: the caller's promise.
    match unsafe { libc::syscall(libc::SYS_bpf, command as u32, attr, size_of::<T>()) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// A command that gives a new descriptor.
///
/// # Safety
///
/// As for [`bpf`].
pub unsafe fn create<T>(command: bpf_cmd, attr: &mut T) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise, and nothing else owns the result.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(command, attr)?)) }
}

/// All zeroes, as the kernel wants the fields that a command does not use.
pub fn empty_attr() -> bpf_attr {
    // SAFETY: the union is integers alone.
    unsafe { std::mem::zeroed() }
}

/// For `BPF_LINK_CREATE`.
pub fn link_attr(program: BorrowedFd, attach_type: bpf_attach_type) -> bpf_attr {
    let mut attr = empty_attr();
    attr.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
    attr.link_create.attach_type = attach_type as u32;
    attr
}

/// Attaches `program` to a perf event. Only a link can carry a cookie.
pub fn link_perf_event(program: BorrowedFd, event: BorrowedFd, cookie: u64) -> io::Result<OwnedFd> {
    let mut attr = link_attr(program, bpf_attach_type::BPF_PERF_EVENT);
    attr.link_create.__bindgen_anon_2.target_fd = event.as_raw_fd() as u32;
    attr.link_create.__bindgen_anon_3.perf_event.bpf_cookie = cookie;
    // SAFETY: the attribute has the command's layout, and the result is a new descriptor.
    unsafe { create(bpf_cmd::BPF_LINK_CREATE, &mut attr) }
}

/// Attaches a `tp_btf` program to the tracepoint that it was loaded for. Unlike aya's call, it gives
/// the link's descriptor.
pub fn link_raw_tracepoint(program: BorrowedFd) -> io::Result<OwnedFd> {
    let mut attr = [0, program.as_raw_fd() as u64];
    // SAFETY: the attribute is no name and the program, and the result is a new descriptor.
    unsafe { create(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &mut attr) }
}

/// Puts the map `inner` under `key`, which must have the size of the keys of `outer`. Unlike aya's
/// call, several can run at once.
pub fn set_inner_map<K: IntoBytes>(
    outer: BorrowedFd,
    key: &K,
    inner: BorrowedFd,
) -> io::Result<()> {
    let inner = inner.as_raw_fd();
    let (key, value) = (std::ptr::from_ref(key) as u64, &raw const inner as u64);
    let mut attr = [outer.as_raw_fd() as u64, key, value, 0];
    // SAFETY: the attribute is the map, the addresses of two live values, and no flags. It writes nothing.
    unsafe { bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, &mut attr) }.map(drop)
}

pub fn remove_inner_map<K: IntoBytes>(outer: BorrowedFd, key: &K) -> io::Result<()> {
    let mut attr = [outer.as_raw_fd() as u64, std::ptr::from_ref(key) as u64];
    // SAFETY: the attribute is the map and the address of a live key. It writes nothing.
    unsafe { bpf(bpf_cmd::BPF_MAP_DELETE_ELEM, &mut attr) }.map(drop)
}

/// Runs a `raw_tp` program once, in this task.
pub fn run_here(program: BorrowedFd) -> io::Result<()> {
    let mut attr = empty_attr();
    attr.test.prog_fd = program.as_raw_fd() as u32;
    // SAFETY: the attribute is the program, with room for the result, and no address.
    unsafe { bpf(bpf_cmd::BPF_PROG_TEST_RUN, &mut attr) }.map(drop)
}

/// # Safety
///
/// The arrays that `point` puts into the request must be as long as it says, and outlive the call.
unsafe fn program_info(
    program: BorrowedFd,
    point: impl FnOnce(&mut bpf_prog_info),
) -> io::Result<bpf_prog_info> {
    // SAFETY: the structure is integers alone.
    let mut info: bpf_prog_info = unsafe { std::mem::zeroed() };
    point(&mut info);
    // SAFETY: the caller's promise.
    unsafe { object_info(program, &mut info) }?;
    Ok(info)
}

/// # Safety
///
/// `info` must be the start of the structure for this kind of object, with valid addresses.
unsafe fn object_info<T>(object: BorrowedFd, info: &mut T) -> io::Result<()> {
    let mut attr = empty_attr();
    attr.info.bpf_fd = object.as_raw_fd() as u32;
    attr.info.info_len = size_of::<T>() as u32;
    attr.info.info = std::ptr::from_mut(info) as u64;
    // SAFETY: the attribute has the command's layout, and gives the size of `info`.
    unsafe { bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut attr) }.map(drop)
}

/// How often the kernel skipped `program` because a BPF program was running already.
pub fn recursion_misses(program: BorrowedFd) -> io::Result<u64> {
    // SAFETY: the request points to no array.
    Ok(unsafe { program_info(program, |_| {}) }?.recursion_misses)
}

/// The machine code of one function of a loaded program.
pub struct JitedFunction {
    pub start: u64,
    pub len: u32,
    pub tag: [u8; 8],
    /// What the kernel calls it if it has no BTF.
    pub name: Vec<u8>,
    /// The ids of its program's BTF, and of its type there. The first is 0 if there is none.
    pub btf: (u32, u32),
}

/// The functions of every loaded program. There are none without `CAP_SYS_ADMIN`, or if the
/// kernel hides its addresses.
pub fn jited_functions() -> Vec<JitedFunction> {
    /// `BPF_MAX_SUBPROGS`.
    const MOST: usize = 256;
    let mut all = Vec::new();
    let programs = aya::programs::loaded_programs().flatten();
    for program in programs.filter_map(|program| program.fd().ok()) {
        let (mut starts, mut lengths) = ([0u64; MOST], [0u32; MOST]);
        // A `bpf_func_info` is an instruction's offset and a type's id.
        let (mut tags, mut types) = ([[0u8; 8]; MOST], [[0u32; 2]; MOST]);
        let point = |info: &mut bpf_prog_info| {
            (info.nr_jited_ksyms, info.jited_ksyms) = (MOST as u32, starts.as_mut_ptr() as u64);
            info.nr_jited_func_lens = MOST as u32;
            info.jited_func_lens = lengths.as_mut_ptr() as u64;
            (info.nr_prog_tags, info.prog_tags) = (MOST as u32, tags.as_mut_ptr() as u64);
            (info.nr_func_info, info.func_info) = (MOST as u32, types.as_mut_ptr() as u64);
            info.func_info_rec_size = size_of::<[u32; 2]>() as u32;
        };
        // SAFETY: the arrays have the stated length, and live to the end of the loop's body.
        let Ok(info) = (unsafe { program_info(program.as_fd(), point) }) else {
            continue;
        };
        for index in (0..MOST).take_while(|&index| starts[index] != 0 && lengths[index] != 0) {
            let (tag, name) = match index {
                0 => (info.tag, until_nul(info.name.as_bytes())),
                _ => (tags[index], &b"F"[..]),
            };
            all.push(JitedFunction {
                start: starts[index],
                len: lengths[index],
                tag,
                name: name.to_vec(),
                btf: (info.btf_id, types[index][1]),
            });
        }
    }
    all
}

/// The BTF that the kernel holds under `id`.
pub fn loaded_btf(id: u32) -> io::Result<Vec<u8>> {
    // SAFETY: the attribute is an id and no flags, and the result is a new descriptor.
    let btf = unsafe { create(bpf_cmd::BPF_BTF_GET_FD_BY_ID, &mut [id, 0, 0]) }?;
    // `bpf_btf_info` starts with a buffer's address and, in 32 bits, its size.
    let mut info = [0u64; 2];
    // SAFETY: the buffer is empty.
    unsafe { object_info(btf.as_fd(), &mut info) }?;
    let mut data = vec![0; info[1] as u32 as usize];
    info = [data.as_mut_ptr() as u64, data.len() as u64];
    // SAFETY: `data` has the stated size.
    unsafe { object_info(btf.as_fd(), &mut info) }?;
    Ok(data)
}
