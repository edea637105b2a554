//! The `bpf` calls that aya does not offer.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya_obj::generated::{bpf_attach_type, bpf_cmd, bpf_prog_info};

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

/// Attaches `program` to a perf event. Only a link can carry a cookie.
pub fn link_perf_event(program: BorrowedFd, event: BorrowedFd, cookie: u64) -> io::Result<OwnedFd> {
    #[repr(C)]
    struct LinkCreate {
        program: i32,
        target: i32,
        attach_type: u32,
        flags: u32,
        cookie: u64,
    }
    let mut attr = LinkCreate {
        program: program.as_raw_fd(),
        target: event.as_raw_fd(),
        attach_type: bpf_attach_type::BPF_PERF_EVENT as u32,
        flags: 0,
        cookie,
    };
    // SAFETY: the attribute has the command's layout, and the result is a new descriptor.
    unsafe {
        Ok(OwnedFd::from_raw_fd(bpf(
            bpf_cmd::BPF_LINK_CREATE,
            &mut attr,
        )?))
    }
}

/// Puts the map `inner` at `index` of `outer`. Unlike aya's call, several can run at once.
pub fn set_inner_map(outer: BorrowedFd, index: u32, inner: BorrowedFd) -> io::Result<()> {
    let inner = inner.as_raw_fd();
    let (key, value) = (&raw const index as u64, &raw const inner as u64);
    let mut attr = [outer.as_raw_fd() as u64, key, value, 0];
    // SAFETY: the attribute is the map, the addresses of two live integers, and no flags.
    unsafe { bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, &mut attr) }.map(drop)
}

/// # Safety
///
/// The arrays that `point` puts into the request must be as long as it says, and outlive the call.
unsafe fn program_info(
    program: BorrowedFd,
    point: impl FnOnce(&mut bpf_prog_info),
) -> io::Result<bpf_prog_info> {
    #[repr(C)]
    struct GetInfo {
        descriptor: i32,
        size: u32,
        address: u64,
    }
    // SAFETY: the structure is integers alone.
    let mut info: bpf_prog_info = unsafe { std::mem::zeroed() };
    point(&mut info);
    let mut attr = GetInfo {
        descriptor: program.as_raw_fd(),
        size: size_of_val(&info) as u32,
        address: &raw mut info as u64,
    };
    // SAFETY: the attribute has the command's layout, and gives the size of `info`.
    unsafe { bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut attr) }?;
    Ok(info)
}

/// How often the kernel skipped `program` because a BPF program was running already.
pub fn recursion_misses(program: BorrowedFd) -> io::Result<u64> {
    // SAFETY: the request points to no array.
    Ok(unsafe { program_info(program, |_| {}) }?.recursion_misses)
}

/// The length of each function of every loaded program, by its address. Listing the programs takes
/// `CAP_SYS_ADMIN`; without it there are none.
pub fn jited_lengths() -> BTreeMap<u64, u32> {
    /// `BPF_MAX_SUBPROGS`.
    const MOST: usize = 256;
    let mut all = BTreeMap::new();
    let programs = aya::programs::loaded_programs().flatten();
    for program in programs.filter_map(|program| program.fd().ok()) {
        let (mut starts, mut lengths) = ([0u64; MOST], [0u32; MOST]);
        let point = |info: &mut bpf_prog_info| {
            (info.nr_jited_ksyms, info.nr_jited_func_lens) = (MOST as u32, MOST as u32);
            info.jited_ksyms = starts.as_mut_ptr() as u64;
            info.jited_func_lens = lengths.as_mut_ptr() as u64;
        };
        // SAFETY: both arrays have the stated length, and live to the end of the loop's body.
        if unsafe { program_info(program.as_fd(), point) }.is_ok() {
            all.extend(starts.into_iter().zip(lengths).filter(|&(_, len)| len > 0));
        }
    }
    all
}
