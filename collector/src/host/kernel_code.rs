//! Where the running kernel has code: its image, its modules and its BPF programs.

use std::fs;
use std::ops::Range;
use std::path::Path;

use super::kallsyms::{self, KallsymsLine};

const PAGE: u64 = 4096;
/// `/proc/kallsyms` gives no sizes. The last symbol of a module is taken to be shorter than this.
const LAST_SYMBOL: u64 = 2 * PAGE;

#[derive(Debug, PartialEq, Eq)]
pub struct CodeRegion {
    pub addresses: Range<u64>,
    /// As perf names it: `[kernel.kallsyms]_text`, `[MODULE]` or `bpf_prog_TAG_NAME`.
    pub name: String,
}

/// No two regions overlap.
#[derive(Debug)]
pub struct KernelCode {
    pub image: CodeRegion,
    pub modules: Vec<CodeRegion>,
    /// BPF functions and trampolines. Their ends are estimates if `kallsyms` gave them.
    pub bpf: Vec<CodeRegion>,
}

impl KernelCode {
    /// The image and the modules, each of which may reach to the next. It reads only the first
    /// lines of `kallsyms`. `None` if addresses are hidden from us.
    pub fn outline(procfs: &Path) -> Option<Self> {
        let text_start = |line: KallsymsLine| {
            let mut names = ["_text", "_stext"].into_iter();
            Some((
                names.find(|name| name.as_bytes() == line.name)?,
                line.address,
            ))
        };
        let first = kallsyms::find_map(procfs, text_start).ok()?;
        let (name, start) = first.filter(|&(_, address)| address != 0)?;
        let modules = fs::read_to_string(procfs.join("modules")).unwrap_or_default();
        let mut modules: Vec<CodeRegion> = modules.lines().filter_map(module).collect();
        modules.sort_by_key(|module| module.addresses.start);
        let mut image = CodeRegion {
            addresses: start..u64::MAX,
            name: format!("[kernel.kallsyms]{name}"),
        };
        // Since Linux 6.4 a module's size includes its data, which is not next to its text.
        let starts: Vec<u64> = modules.iter().map(|m| m.addresses.start).collect();
        for CodeRegion { addresses, .. } in modules.iter_mut().chain([&mut image]) {
            let next = starts.get(starts.partition_point(|&start| start <= addresses.start));
            addresses.end = addresses.end.min(*next.unwrap_or(&u64::MAX));
        }
        Some(Self {
            image,
            modules,
            bpf: Vec::new(),
        })
    }

    /// The outline, cut to make room for these `bpf` functions. `None` if `iomem` does not give
    /// the image's size, without which it would cover the programs that are loaded later.
    pub fn around(procfs: &Path, mut bpf: Vec<CodeRegion>) -> Option<Self> {
        let size = image_size(&fs::read_to_string(procfs.join("iomem")).ok()?)?;
        let mut code = Self::outline(procfs)?;
        let image = &mut code.image.addresses;
        image.end = image.end.min(image.start.saturating_add(size));
        bpf.sort_by_key(|function| function.addresses.start);
        for CodeRegion { addresses, .. } in code.modules.iter_mut().chain([&mut code.image]) {
            let next = bpf.get(bpf.partition_point(|f| f.addresses.start <= addresses.start));
            addresses.end = (addresses.end).min(next.map_or(u64::MAX, |f| f.addresses.start));
        }
        Some(Self { bpf, ..code })
    }

    /// The outline and the BPF programs, each region cut to its symbols. It reads all of `kallsyms`.
    pub fn survey(procfs: &Path) -> Option<Self> {
        let mut code = Self::outline(procfs)?;
        let text = fs::read(procfs.join("kallsyms")).ok()?;
        let mut symbols = Vec::from_iter(kallsyms::parse(&text));
        symbols.sort_by_key(|symbol| symbol.address);
        trim(&mut code.image.addresses, b"", &symbols);
        for module in &mut code.modules {
            trim(&mut module.addresses, module.name.as_bytes(), &symbols);
        }
        for (index, symbol) in symbols.iter().enumerate() {
            if symbol.module == b"[bpf]" {
                let next = symbols.get(index + 1).map_or(u64::MAX, |next| next.address);
                code.bpf.push(CodeRegion {
                    addresses: symbol.address..next.min(symbol.address.saturating_add(PAGE)),
                    name: String::from_utf8_lossy(symbol.name).into_owned(),
                });
            }
        }
        Some(code)
    }
}

/// Ends `addresses` soon after the symbols of `module` in it, and before those of any other.
fn trim(addresses: &mut Range<u64>, module: &[u8], symbols: &[KallsymsLine]) {
    let before = |limit| symbols.partition_point(|symbol| symbol.address < limit);
    let inside = &symbols[before(addresses.start)..before(addresses.end)];
    let own = inside.iter().take_while(|s| s.module == module).count();
    let last = inside[..own].last().map(|last| last.address);
    let limits = [
        last.map(|last| last.saturating_add(LAST_SYMBOL) / PAGE * PAGE),
        inside.get(own).map(|foreign| foreign.address),
    ];
    addresses.end = limits.into_iter().flatten().fold(addresses.end, u64::min);
}

/// From the start of `Kernel code` to the end of `Kernel bss`, or of `Kernel data` on arm64.
fn image_size(iomem: &str) -> Option<u64> {
    let parts = iomem.lines().filter_map(|line| {
        let (range, _) = line.trim_start().split_once(" : Kernel ")?;
        let (first, last) = range.split_once('-')?;
        let hex = |text| u64::from_str_radix(text, 16).ok();
        hex(first).zip(hex(last))
    });
    let (first, last) = parts.reduce(|(first, _), (_, last)| (first, last))?;
    // Hidden addresses are all 0.
    (last > first).then(|| (last - first).saturating_add(1))
}

fn module(line: &str) -> Option<CodeRegion> {
    let words: Vec<&str> = line.split(' ').collect();
    let start = u64::from_str_radix(words.get(5)?.strip_prefix("0x")?, 16).ok()?;
    Some(CodeRegion {
        addresses: start..start.saturating_add(words.get(1)?.parse().ok()?),
        name: format!("[{}]", words.first()?),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_region_reaches_into_another() {
        let procfs = tempfile::tempdir().unwrap();
        let modules = "a 1048576 0 - Live 0x900000\nb 1048576 0 - Live 0x920000 (OE)\n";
        let kallsyms = "100000 T _text\n200000 B _end\n900000 t in_a\t[a]\n920000 t in_b\t[b]\n\
            921040 t bpf_prog_1_y\t[bpf]\n921000 t bpf_prog_2_x\t[bpf]\n";
        fs::write(procfs.path().join("modules"), modules).unwrap();
        fs::write(procfs.path().join("kallsyms"), kallsyms).unwrap();
        let ends = |code: Option<KernelCode>| {
            let code = code.unwrap();
            let regions = [code.image].into_iter().chain(code.modules).chain(code.bpf);
            Vec::from_iter(regions.map(|region| region.addresses.end))
        };
        let outline = ends(KernelCode::outline(procfs.path()));
        assert_eq!(outline, [0x900000, 0x920000, 0xa20000]);
        let survey = ends(KernelCode::survey(procfs.path()));
        assert_eq!(survey, [0x202000, 0x902000, 0x921000, 0x921040, 0x922040]);

        let around = |iomem: &str| {
            fs::write(procfs.path().join("iomem"), iomem).unwrap();
            let (addresses, name) = (0x921000..0x921020, String::new());
            KernelCode::around(procfs.path(), vec![CodeRegion { addresses, name }])
        };
        let iomem = "0-fffff : System RAM\n  1000-1fff : Kernel code\n  3000-3fff : Kernel bss\n";
        assert_eq!(
            ends(around(iomem)),
            [0x103000, 0x920000, 0x921000, 0x921020]
        );
        assert!(around("  0000-0000 : Kernel code\n").is_none());
    }
}
