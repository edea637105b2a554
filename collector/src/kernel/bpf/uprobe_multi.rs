//! Attaches many uprobes by one `uprobe_multi` link, which takes one descriptor, no perf event,
//! and one RCU grace period to close.
//!
//! Such a link needs a program that was loaded as `BPF_TRACE_UPROBE_MULTI`. aya cannot ask for
//! that, so the user probe program is relocated against the same maps and loaded here.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use aya::maps::Map;
use aya_obj::Object;
use aya_obj::generated::{
    BPF_F_SLEEPABLE, BPF_F_UPROBE_MULTI_RETURN, bpf_attach_type, bpf_attr, bpf_cmd, bpf_insn,
    bpf_prog_type,
};
use rustix::thread::{CapabilitySet, capabilities};

use super::syscall::{create, empty_attr, link_attr};
use super::{BpfLink, BpfProgram, LoadedBpf, OBJECT};
use crate::kernel::event::ANY;

const ATTACH_TYPE: bpf_attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI;
/// The ring that `EbpfLogger` takes out of the object.
const LOG_MAP: &str = "AYA_LOGS";

/// One breakpoint of a link.
#[derive(Clone, Copy, Default)]
pub struct Uprobe {
    pub offset: u64,
    /// The offset of its semaphore, or 0.
    pub semaphore: u64,
    pub cookie: u64,
}

/// For `BPF_PROG_LOAD`.
fn load_attr<T>(instructions: &[T], license: &CStr) -> bpf_attr {
    let mut attr = empty_attr();
    // SAFETY: every field of the union is integers alone.
    let load = unsafe { &mut attr.__bindgen_anon_3 };
    load.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
    load.insn_cnt = (size_of_val(instructions) / size_of::<bpf_insn>()) as u32;
    load.insns = instructions.as_ptr() as u64;
    load.license = license.as_ptr() as u64;
    load.prog_name = b"user_probe\0\0\0\0\0\0".map(|byte| byte as _);
    load.expected_attach_type = ATTACH_TYPE as u32;
    attr
}

impl LoadedBpf {
    /// Whether [`LoadedBpf::attach_uprobes`] can be used.
    pub fn has_uprobe_multi(&self) -> bool {
        static SUPPORTED: LazyLock<bool> = LazyLock::new(is_supported);
        *SUPPORTED
    }

    /// Sets all of `uprobes` in `file`, or none, in the process `pid` or in [`ANY`]. The outer error
    /// is ours, and the inner one is the kernel's refusal of these uprobes.
    pub fn attach_uprobes(
        &mut self,
        program: BpfProgram,
        file: PathBuf,
        uprobes: &[Uprobe],
        on_return: bool,
        pid: i32,
    ) -> Result<io::Result<BpfLink>> {
        let name = program.name();
        if !self.uprobe_multi.contains_key(&name) {
            let loaded = self.load_for_uprobe_multi(&name)?;
            self.uprobe_multi.insert(name.clone(), loaded);
        }
        let path = CString::new(file.into_os_string().into_vec())?;
        let pid = if pid == ANY { 0 } else { pid };
        let program = self.uprobe_multi[&name].as_fd();
        Ok(link(program, &path, uprobes, on_return, pid))
    }

    fn load_for_uprobe_multi(&self, name: &str) -> Result<OwnedFd> {
        let mut object = Object::parse(OBJECT)?;
        let features = aya::features().btf().context("the kernel has no BTF")?;
        let btf = object.fixup_and_sanitize_btf(features)?;
        let btf = btf.context("the BPF object has no BTF")?.to_bytes();
        let mut attr = [btf.as_ptr() as u64, 0, btf.len() as u64];
        // SAFETY: the attribute is the address of live bytes, no log, and their length.
        let btf = unsafe { create(bpf_cmd::BPF_BTF_LOAD, &mut attr) }.context("cannot load BTF")?;

        let mut descriptors = HashMap::from([(LOG_MAP, self.logger.as_raw_fd())]);
        for (name, map) in self.ebpf.maps() {
            if let Map::Array(data)
            | Map::ArrayOfMaps(data)
            | Map::HashMap(data)
            | Map::HashOfMaps(data)
            | Map::RingBuf(data) = map
            {
                descriptors.insert(name, data.fd().as_fd().as_raw_fd());
            }
        }
        // The verifier refuses the program if it uses a map of another kind.
        let maps = std::mem::take(&mut object.maps);
        let maps = (maps.iter())
            .map(|(name, map)| (&**name, *descriptors.get(&**name).unwrap_or(&-1), map));
        let sections = object.functions.keys().map(|key| key.0).collect();
        object.programs.retain(|other, _| other == name);
        object.relocate_maps(maps, &sections)?;
        object.relocate_calls(&sections)?;

        let program = object.programs.get(name);
        let program = program.context("the BPF object has no program for uprobes")?;
        let function = &object.functions[&program.function_key()];
        let func_info = function.func_info.func_info_bytes();
        let mut attr = load_attr(&function.instructions, &program.license);
        attr.__bindgen_anon_3.prog_flags = BPF_F_SLEEPABLE;
        attr.__bindgen_anon_3.prog_btf_fd = btf.as_raw_fd() as u32;
        attr.__bindgen_anon_3.func_info_rec_size = function.func_info_rec_size as u32;
        attr.__bindgen_anon_3.func_info = func_info.as_ptr() as u64;
        attr.__bindgen_anon_3.func_info_cnt = function.func_info.len() as u32;
        // SAFETY: the attribute has the command's layout, and all that it points to is live.
        unsafe { create(bpf_cmd::BPF_PROG_LOAD, &mut attr) }
            .context("the kernel refused the program for uprobe_multi links")
    }
}

/// Tries two links that must fail. A kernel that knows the link says `EBADF` of a directory. One
/// whose pid filter takes a whole process, and not just one thread, says `EINVAL` of a negative pid.
fn is_supported() -> bool {
    // `r0 = 0; exit`
    static EMPTY: [u64; 2] = [0xb7, 0x95];
    // The link asks for less than the `uprobe` PMU. Who may probe must not depend on the path.
    if !capabilities(None).is_ok_and(|held| held.effective.contains(CapabilitySet::SYS_ADMIN)) {
        return false;
    }
    let mut attr = load_attr(&EMPTY, c"");
    // SAFETY: the attribute has the command's layout, and points to constants.
    let Ok(program) = (unsafe { create(bpf_cmd::BPF_PROG_LOAD, &mut attr) }) else {
        return false;
    };
    let errno = |pid| {
        let linked = link(program.as_fd(), c"/", &[Uprobe::default()], false, pid);
        linked.err()?.raw_os_error()
    };
    errno(0) == Some(libc::EBADF) && errno(-1) == Some(libc::EINVAL)
}

fn link(
    program: BorrowedFd,
    path: &CStr,
    uprobes: &[Uprobe],
    on_return: bool,
    pid: i32,
) -> io::Result<OwnedFd> {
    let column = |field: fn(&Uprobe) -> u64| Vec::from_iter(uprobes.iter().map(field));
    let (offsets, semaphores) = (column(|u| u.offset), column(|u| u.semaphore));
    let cookies = column(|u| u.cookie);
    let mut attr = link_attr(program, ATTACH_TYPE);
    // SAFETY: every field of the union is integers alone.
    let multi = unsafe { &mut attr.link_create.__bindgen_anon_3.uprobe_multi };
    multi.path = path.as_ptr() as u64;
    multi.offsets = offsets.as_ptr() as u64;
    multi.ref_ctr_offsets = semaphores.as_ptr() as u64;
    multi.cookies = cookies.as_ptr() as u64;
    multi.cnt = uprobes.len() as u32;
    multi.flags = u32::from(on_return) * BPF_F_UPROBE_MULTI_RETURN;
    multi.pid = pid as u32;
    // SAFETY: the attribute has the command's layout, and each array has `cnt` live elements.
    unsafe { create(bpf_cmd::BPF_LINK_CREATE, &mut attr) }
}
