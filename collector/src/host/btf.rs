//! Finds the offsets of kernel structure members in the kernel's BTF.
//!
//! Rust has no CO-RE relocations, and aya does not expose a structure's members.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use collector_ebpf::state::KernelOffsets;
use zerocopy::FromBytes;

use crate::text::until_nul;

const STRUCT: u32 = 4;
const UNION: u32 = 5;
/// Anonymous members nest no deeper than this in the structures that we read.
const MAX_NESTING: u32 = 8;

/// The offsets that the programs need, for the running kernel.
pub fn offsets(sysfs: &Path) -> Result<KernelOffsets> {
    let path = sysfs.join("kernel/btf/vmlinux");
    let file = fs::read(&path).with_context(|| {
        format!(
            "cannot read {}; perfsieve needs a kernel built with CONFIG_DEBUG_INFO_BTF, and sysfs",
            path.display()
        )
    })?;
    let btf = Btf::parse(&file).with_context(|| format!("{} is not valid BTF", path.display()))?;
    let of = |structure, member| {
        btf.offset(structure, member)
            .with_context(|| format!("this kernel's struct {structure} has no member {member}"))
    };
    // A kernel without cgroups has none of these, and no cgroup to ask for.
    let optional = |structure, member| btf.offset(structure, member).unwrap_or(0);
    let compat = if cfg!(target_arch = "aarch64") {
        "flags"
    } else {
        "status"
    };
    Ok(KernelOffsets {
        task_pid: of("task_struct", "pid")?,
        task_tgid: of("task_struct", "tgid")?,
        task_comm: of("task_struct", "comm")?,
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
    let name = |&at: &u32| Some(until_nul(btf.strings.get(at as usize..)?).to_vec());
    btf.names.iter().map(name).collect()
}

struct Btf<'a> {
    strings: &'a [u8],
    /// Where in `strings` each type's name is.
    names: Vec<u32>,
    /// The structures and unions, in the order of their ids.
    composites: Vec<Composite<'a>>,
}

struct Composite<'a> {
    id: u32,
    name: u32,
    /// The offsets hold a bit field's width in their top byte.
    has_bit_fields: bool,
    /// Each has a name, a type and an offset in bits.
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
        let mut types = section(types_at, types_size)?;
        let (mut names, mut composites) = (Vec::new(), Vec::new());
        for id in 1.. {
            let Ok(([name, info, _], rest)) = <[u32; 3]>::read_from_prefix(types) else {
                break;
            };
            let (kind, count) = (info >> 24 & 0x1f, info as usize & 0xffff);
            let members;
            (members, types) = rest.split_at_checked(trailer_size(kind, count))?;
            names.push(name);
            if matches!(kind, STRUCT | UNION) {
                composites.push(Composite {
                    id,
                    name,
                    has_bit_fields: info >> 31 != 0,
                    members,
                });
            }
        }
        Some(Self {
            strings: section(strings_at, strings_size)?,
            names,
            composites,
        })
    }

    fn is_named(&self, name: u32, wanted: &str) -> bool {
        let rest = self.strings.get(name as usize..).unwrap_or_default();
        rest.starts_with(wanted.as_bytes()) && until_nul(rest).len() == wanted.len()
    }

    fn offset(&self, structure: &str, member: &str) -> Option<u32> {
        self.composites
            .iter()
            .filter(|composite| self.is_named(composite.name, structure))
            .find_map(|composite| self.offset_in(composite, member, MAX_NESTING))
    }

    fn offset_in(&self, composite: &Composite, wanted: &str, depth: u32) -> Option<u32> {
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
            let inner = self
                .composites
                .binary_search_by_key(&type_id, |c| c.id)
                .ok()?;
            Some(offset + self.offset_in(&self.composites[inner], wanted, depth.checked_sub(1)?)?)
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
        // An enumeration, a function's prototype.
        6 | 13 => 8 * count,
        _ => 0,
    }
}
