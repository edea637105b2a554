//! The symbols of the recorded kernel and its modules, which need not be the ones running now.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use std::sync::Arc;

use object::{Object, ObjectSymbol};

use super::cache::CachedFileKind;
use super::elf::{Elf, same_build};
use super::finder::{FileProblem, SymbolOptions, checked};
use super::kallsyms_file::{KallsymsFile, LIVE};
use super::module::{Module, ModuleFiles};
use super::running::{self, KERNEL};
use super::table::SymbolTableBuilder;
use crate::perfdata::{BuildId, Mapping};

const SYSFS: &str = "/sys";

/// A symbol of the image and where it was in the recording, which undoes KASLR.
struct RelocationSymbol<'a> {
    name: &'a [u8],
    address: u64,
}

impl RelocationSymbol<'_> {
    /// The image `binary`, moved to where it was loaded.
    fn place(&self, binary: Elf) -> Option<ModuleFiles> {
        let linked = binary.with(|file| Some(file.symbol_by_name_bytes(self.name)?.address()));
        Some(ModuleFiles {
            bias: self.address.wrapping_sub(linked.ok()??),
            binary,
            debug: None,
        })
    }
}

pub struct KernelSymbols {
    release: String,
    build_id: Option<BuildId>,
    /// Best first.
    sources: Vec<Arc<KallsymsFile>>,
}

/// What follows the kernel's name in the path of its mapping, or `None` for a module's mapping.
pub fn anchor_name(mapping: &Mapping) -> Option<&[u8]> {
    let path = mapping.file.path.as_os_str().as_bytes();
    path.strip_prefix(KERNEL.as_bytes())
}

/// Whether the kernel with this release and build id is running here.
pub fn is_running(release: &str, build_id: Option<BuildId>) -> bool {
    match build_id.zip(running::kernel_build_id(SYSFS.as_ref())) {
        Some((recorded, running)) => same_build(&recorded, &running),
        None => release.is_empty() || rustix::system::uname().release().to_str() == Ok(release),
    }
}

impl KernelSymbols {
    pub fn new(release: &str, build_id: Option<BuildId>, options: &SymbolOptions) -> Self {
        let paths = if let Some(path) = &options.kallsyms {
            vec![path.clone()]
        } else {
            // A copy reads several times faster than the kernel can produce the original.
            let mut paths = options.cached(build_id.as_ref(), CachedFileKind::Kallsyms);
            paths.retain(|path| path.is_file());
            paths.extend(is_running(release, build_id).then(|| LIVE.into()));
            paths
        };
        let lists = options.shared_kallsyms.clone().unwrap_or_default();
        Self {
            release: release.to_owned(),
            build_id,
            sources: paths.into_iter().map(|path| lists.open(path)).collect(),
        }
    }

    pub fn image(&self, mapping: Option<&Mapping>, options: &SymbolOptions) -> Module {
        let anchor = mapping.and_then(|mapping| {
            let (name, address) = (anchor_name(mapping)?, mapping.pgoff);
            (!name.is_empty() && address != 0).then_some(RelocationSymbol { name, address })
        });
        let mut files = self.vmlinux(anchor.as_ref(), options);
        let linked = |files: &ModuleFiles| files.symbols().map_err(FileProblem::from);
        let mut symbols = match &files {
            Err(fault) => Err(fault.clone()),
            Ok(Some(files)) if options.vmlinux.is_some() && options.kallsyms.is_none() => {
                linked(files)
            }
            Ok(files) => (self.listed(anchor.as_ref(), options))
                .or_else(|fault| files.as_ref().map_or(Err(fault), linked)),
        };
        // A kernel's debug file is hundreds of megabytes, so it is the last resort.
        if symbols.is_err()
            && matches!(files, Ok(None))
            && let Some(anchor) = &anchor
            && let Some(binary) = options.served_debug_file(KERNEL.as_ref(), self.build_id.as_ref())
            && let Some(served) = anchor.place(binary)
        {
            symbols = linked(&served);
            files = Ok(Some(served));
        }
        let mut module = Module::bare(KERNEL.as_ref(), self.build_id);
        module.files = files.ok().flatten();
        module.with_symbols(symbols, options)
    }

    fn listed(
        &self,
        anchor: Option<&RelocationSymbol>,
        options: &SymbolOptions,
    ) -> Result<SymbolTableBuilder, FileProblem> {
        let mut why = "it is not the running kernel".to_owned();
        for source in &self.sources {
            match (&*source.list, anchor) {
                (Err(error), _) => why = format!("{error:#}"),
                (Ok(list), Some(anchor)) => match list.address_of(anchor.name) {
                    Some(listed) => return Ok(list.image(anchor.address.wrapping_sub(listed))),
                    None => why = "its list of symbols is incomplete".into(),
                },
                // A cached list may be of another boot, and nothing says how far to move it.
                (Ok(list), None) if source.live || options.kallsyms.is_some() => {
                    return Ok(list.image(0));
                }
                (Ok(_), None) => {}
            }
        }
        let advice = "--kallsyms or --vmlinux can name the recorded kernel's symbols";
        Err(FileProblem::Unusable(format!("{why}; {advice}")))
    }

    fn vmlinux(
        &self,
        anchor: Option<&RelocationSymbol>,
        options: &SymbolOptions,
    ) -> Result<Option<ModuleFiles>, FileProblem> {
        let binary = match &options.vmlinux {
            Some(path) => Some(checked(Elf::open(path), self.build_id.as_ref())?),
            None => (self.build_id).and_then(|id| options.vmlinux(&self.release, &id)),
        };
        Ok(binary.and_then(|binary| anchor?.place(binary)))
    }

    pub fn module(
        &self,
        mapping: &Mapping,
        id: Option<BuildId>,
        options: &SymbolOptions,
    ) -> Module {
        let name = module_name(&mapping.file.path);
        let bracketed = format!("[{name}]");
        let replaced = || {
            let loaded = id.zip(running::module_build_id(SYSFS.as_ref(), &name));
            loaded.is_some_and(|(recorded, loaded)| !same_build(&recorded, &loaded))
        };
        // The live list comes first: only a copy made in the same boot would agree with it.
        let symbols = (self.sources.iter().rev())
            .filter(|source| !(source.live && replaced()))
            .filter_map(|source| source.list.as_ref().ok())
            .find_map(|list| list.module(bracketed.as_bytes(), mapping.start))
            .ok_or_else(|| {
                let why = "it is not loaded where it was; give the recorded boot's --kallsyms";
                FileProblem::Unusable(why.into())
            });
        let module = Module::bare(&mapping.file.path, id).named(bracketed);
        module.with_symbols(symbols, options)
    }
}

/// `nf_nat` from `[nf_nat]` or `/lib/modules/…/nf-nat.ko.xz`.
fn module_name(path: &Path) -> String {
    let file = path.file_name().unwrap_or(OsStr::new(""));
    let file = crate::text::printable(file.as_bytes());
    let stem = file.split(".ko").next().unwrap_or_default();
    stem.trim_matches(['[', ']']).replace('-', "_")
}
