//! Finds the offsets of structure members, and the arguments of tracepoints, in the kernel's BTF.
//!
//! Rust has no CO-RE relocations, and aya does not expose a structure's members.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use collector_ebpf::state::KernelOffsets;
use zerocopy::FromBytes;

use crate::text::until_nul;

const POINTER: u32 = 2;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const TYPEDEF: u32 = 8;
const PROTOTYPE: u32 = 13;
/// Anonymous members nest no deeper than this in the structures that we read.
const MAX_NESTING: u32 = 8;

/// The running kernel's BTF, unparsed.
pub struct File {
    path: PathBuf,
    bytes: Vec<u8>,
}

impl File {
    pub fn read(sysfs: &Path) -> Result<Self> {
        let path = sysfs.join("kernel/btf/vmlinux");
        let bytes = fs::read(&path).with_context(|| {
            format!(
                "cannot read {}; perfsieve needs a kernel built with CONFIG_DEBUG_INFO_BTF, and sysfs",
                path.display()
            )
        })?;
        Ok(Self { path, bytes })
    }

    pub fn parse(&self) -> Result<Btf<'_>> {
        Btf::parse(&self.bytes).with_context(|| format!("{} is not valid BTF", self.path.display()))
    }
}

/// The offsets that the programs need, for the running kernel.
pub fn offsets(sysfs: &Path) -> Result<KernelOffsets> {
    let file = File::read(sysfs)?;
    let btf = file.parse()?;
    let of = |structure, member| {
        btf.offset(structure, member)
            .with_context(|| format!("this kernel's struct {structure} has no member {member}"))
    };
    // A kernel without cgroups has none of these, and no cgroup to ask for.
    let optional = |structure, member| btf.offset(structure, member).unwrap_or(0);
    // `uw` starts with `tp_value`.
    let (compat, pointer) = if cfg!(target_arch = "aarch64") {
        ("flags", "uw")
    } else {
        ("status", "fsbase")
    };
    // A `timespec64` until Linux 6.11.
    let old_mtime = || {
        btf.offset("inode", "i_mtime")
            .or(btf.offset("inode", "__i_mtime"))
    };
    let (mtime_sec, mtime_nsec) = match btf.offset("inode", "i_mtime_sec") {
        Some(seconds) => (seconds, optional("inode", "i_mtime_nsec")),
        None => old_mtime().map_or((0, 0), |at| (at, at + 8)),
    };
    let vma = |member| optional("vm_area_struct", member);
    Ok(KernelOffsets {
        // If the unwinder cannot find a VMA by these, it says so when it starts.
        task_mm: of("task_struct", "mm")?,
        mm_root: optional("mm_struct", "mm_mt") + optional("maple_tree", "ma_root"),
        vma_start: vma("vm_start"),
        vma_end: vma("vm_end"),
        vma_mm: vma("vm_mm"),
        vma_flags: vma("vm_flags"),
        vma_file: vma("vm_file"),
        vma_pgoff: vma("vm_pgoff"),
        vma_private_data: vma("vm_private_data"),
        file_inode: optional("file", "f_inode"),
        inode_sb: optional("inode", "i_sb"),
        inode_ino: optional("inode", "i_ino"),
        inode_generation: optional("inode", "i_generation"),
        inode_size: optional("inode", "i_size"),
        inode_mtime_sec: mtime_sec,
        inode_mtime_nsec: mtime_nsec,
        task_thread_pointer: of("task_struct", "thread")? + optional("thread_struct", pointer),
        task_start_time: of("task_struct", "start_time")?,
        task_exec_id: of("task_struct", "self_exec_id")?,
        task_pid: of("task_struct", "pid")?,
        task_tgid: of("task_struct", "tgid")?,
        task_comm: of("task_struct", "comm")?,
        task_prio: of("task_struct", "prio")?,
        task_exit_state: of("task_struct", "exit_state")?,
        task_cpu: of("task_struct", "thread_info")? + optional("thread_info", "cpu"),
        task_on_cpu: optional("task_struct", "on_cpu"),
        // A kernel without the block layer has none of these, and no tracepoint that reads them.
        request_q: optional("request", "q"),
        request_bio: optional("request", "bio"),
        request_cmd_flags: optional("request", "cmd_flags"),
        request_sector: optional("request", "__sector"),
        request_data_len: optional("request", "__data_len"),
        bio_next: optional("bio", "bi_next"),
        queue_disk: optional("request_queue", "disk"),
        disk_major: optional("gendisk", "major"),
        disk_first_minor: optional("gendisk", "first_minor"),
        task_group_leader: of("task_struct", "group_leader")?,
        task_thread_pid: of("task_struct", "thread_pid")?,
        task_signal: of("task_struct", "signal")?,
        task_nsproxy: of("task_struct", "nsproxy")?,
        task_cgroups: optional("task_struct", "cgroups"),
        task_compat: of("task_struct", "thread_info")? + of("thread_info", compat)?,
        // An array of pointers, in which PIDTYPE_TGID is 1.
        signal_tgid: of("signal_struct", "pids")? + size_of::<u64>() as u32,
        pid_level: of("pid", "level")?,
        pid_numbers: of("pid", "numbers")?,
        nsproxy_mnt_ns: of("nsproxy", "mnt_ns")?,
        css_set_dfl_cgrp: optional("css_set", "dfl_cgrp"),
        cgroup_parent: optional("cgroup", "self") + optional("cgroup_subsys_state", "parent"),
        cgroup_kn: optional("cgroup", "kn"),
        cgroup_root: optional("cgroup", "root"),
        kernfs_node_id: optional("kernfs_node", "id"),
    })
}

/// The name of each type in `file`, in the order of their ids, from 1.
pub fn type_names(file: &[u8]) -> Option<Vec<Vec<u8>>> {
    let btf = Btf::parse(file)?;
    let name = |of: &Type| Some(until_nul(btf.strings.get(of.name as usize..)?).to_vec());
    btf.types.iter().map(name).collect()
}

pub struct Btf<'a> {
    strings: &'a [u8],
    /// By id, from 1.
    types: Vec<Type<'a>>,
}

struct Type<'a> {
    name: u32,
    kind: u32,
    /// A structure's offsets hold a bit field's width in their top byte.
    has_bit_fields: bool,
    /// The id of the type that a pointer or a typedef stands for.
    target: u32,
    /// A structure's members, each with a name, a type and an offset in bits, or a prototype's
    /// parameters, each with a name and a type.
    members: &'a [u8],
}

impl<'a> Btf<'a> {
    fn parse(file: &'a [u8]) -> Option<Self> {
        let (
            [
                _,
                header_size,
                types_at,
                types_size,
                strings_at,
                strings_size,
            ],
            _,
        ) = <[u32; 6]>::read_from_prefix(file).ok()?;
        let body = file.get(header_size as usize..)?;
        let section = |at: u32, size: u32| body.get(at as usize..)?.get(..size as usize);
        let mut rest = section(types_at, types_size)?;
        let mut types = Vec::new();
        while let Ok(([name, info, target], after)) = <[u32; 3]>::read_from_prefix(rest) {
            let (kind, count) = (info >> 24 & 0x1f, info as usize & 0xffff);
            let members;
            (members, rest) = after.split_at_checked(trailer_size(kind, count))?;
            types.push(Type {
                name,
                kind,
                has_bit_fields: info >> 31 != 0,
                target,
                members,
            });
        }
        Some(Self {
            strings: section(strings_at, strings_size)?,
            types,
        })
    }

    fn of_kind(&self, id: u32, kinds: &[u32]) -> Option<&Type<'a>> {
        let found = self.types.get(id.checked_sub(1)? as usize);
        found.filter(|found| kinds.contains(&found.kind))
    }

    /// Whether `thread_info` has the task's CPU, as it has in a kernel for several.
    pub fn has_task_cpu(&self) -> bool {
        self.offset("thread_info", "cpu").is_some()
    }

    /// How many arguments a raw tracepoint passes to its programs.
    pub fn tracepoint_arguments(&self, tracepoint: &str) -> Option<usize> {
        let name = format!("btf_trace_{tracepoint}");
        let is_it = |found: &&Type| found.kind == TYPEDEF && self.is_named(found.name, &name);
        let pointer = self.of_kind(self.types.iter().find(is_it)?.target, &[POINTER])?;
        let prototype = self.of_kind(pointer.target, &[PROTOTYPE])?;
        // The first parameter is the probe's own data.
        (prototype.members.len() / 8).checked_sub(1)
    }

    fn is_named(&self, name: u32, wanted: &str) -> bool {
        let rest = self.strings.get(name as usize..).unwrap_or_default();
        rest.starts_with(wanted.as_bytes()) && until_nul(rest).len() == wanted.len()
    }

    fn offset(&self, structure: &str, member: &str) -> Option<u32> {
        self.types
            .iter()
            .filter(|found| {
                matches!(found.kind, STRUCT | UNION) && self.is_named(found.name, structure)
            })
            .find_map(|composite| self.offset_in(composite, member, MAX_NESTING))
    }

    fn offset_in(&self, composite: &Type, wanted: &str, depth: u32) -> Option<u32> {
        composite.members.chunks_exact(12).find_map(|member| {
            let [name, type_id, bits] = <[u32; 3]>::read_from_bytes(member).ok()?;
            let offset = (if composite.has_bit_fields {
                bits & 0xff_ffff
            } else {
                bits
            }) / 8;
            if name != 0 {
                return self.is_named(name, wanted).then_some(offset);
            }
            let inner = self.of_kind(type_id, &[STRUCT, UNION])?;
            Some(offset + self.offset_in(inner, wanted, depth.checked_sub(1)?)?)
        })
    }
}

/// How many bytes follow the header of a type of this kind.
fn trailer_size(kind: u32, count: usize) -> usize {
    match kind {
        // An integer, a variable, a declaration's tag.
        1 | 14 | 17 => 4,
        // An array.
        3 => 12,
        // Also a data section, and a 64-bit enumeration.
        STRUCT | UNION | 15 | 19 => 12 * count,
        // Also an enumeration.
        PROTOTYPE | 6 => 8 * count,
        _ => 0,
    }
}
