//! Names the addresses that come without a CPU mode: the ends of branches, and data.

use super::{CodeLocation, Module, ModuleId, Symbolizer};
use crate::perfdata::Mapping;

/// No kernel lies below this address, not even a 32-bit one.
const LOWEST_KERNEL: u64 = 1 << 31;

impl Symbolizer {
    /// Where `address` is in process `pid`, or else in the kernel.
    #[inline]
    pub fn locate_anywhere(&mut self, pid: i32, address: u64) -> CodeLocation {
        let at = self.locate(pid, false, address);
        let in_kernel = at.module == ModuleId::UNKNOWN
            && address >= LOWEST_KERNEL
            && ((address as i64) < 0 || self.tasks().kernel_mapping(address).is_some());
        match in_kernel {
            true => self.locate(pid, true, address),
            false => at,
        }
    }

    /// The same for data. Only programs and libraries are opened for their symbols. Any other
    /// mapping, such as `[heap]` or a database's file, is a module with just its name.
    pub fn locate_data(&mut self, pid: i32, address: u64) -> CodeLocation {
        let mapping = self.tasks().mapping(pid, address);
        let Some(data) = mapping.filter(|it| !is_code(it)).cloned() else {
            return self.locate_anywhere(pid, address);
        };
        let known = self.data_modules.get(&data.file.id).copied();
        let module = known.unwrap_or_else(|| self.data_module(pid, &data));
        let file_offset = (address - data.start).wrapping_add(data.pgoff);
        self.location_in(module, address, file_offset, false)
    }

    fn data_module(&mut self, pid: i32, data: &Mapping) -> ModuleId {
        let path = &data.file.path;
        let is_file =
            matches!(path.as_os_str().as_encoded_bytes(), [b'/', next, ..] if *next != b'/');
        let is_its_code = |it: &&Mapping| is_file && is_code(it) && it.file.path == *path;
        let code = self.tasks().mappings(pid).find(is_its_code);
        let module = match code.map(|code| code.start) {
            Some(start) => self.locate(pid, false, start).module,
            None => self.add(Module::bare(path, None)),
        };
        self.data_modules.insert(data.file.id, module);
        module
    }
}

fn is_code(mapping: &Mapping) -> bool {
    mapping.prot & libc::PROT_EXEC as u32 != 0
}
