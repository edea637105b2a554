//! The names that a libpfm4 event gets: `EVENT:UMASK` becomes `event.umask`, spelled as its vendor spells it.

use super::cpus::Vendor;
use super::generate::LibpfmEvent;

/// What Intel's offcore response events ask for. A name that starts with another comes first.
const OFFCORE_REQUESTS: [&str; 16] = [
    "demand_code_rd",
    "demand_data_rd",
    "demand_rfo",
    "hwpf_l1d_and_swpf",
    "hwpf_l1d",
    "hwpf_l2_data_rd",
    "hwpf_l2",
    "hwpf_l3",
    "itom",
    "modified_write",
    "other",
    "prefetches",
    "reads_to_core",
    "rfo_to_core",
    "streaming_wr",
    "write_estimate",
];

/// None if the event is left out.
pub fn of(event: &LibpfmEvent, vendor: Vendor, all: &[LibpfmEvent]) -> Vec<String> {
    let full = |name: &str| match event.umask.as_str() {
        "" => name.to_owned(),
        umask => format!("{name}.{umask}"),
    };
    match vendor {
        Vendor::Intel => intel(event, all).into_iter().collect(),
        Vendor::Amd => {
            let names = [Some(event.event.as_str()), amd_mnemonic(event)];
            names.into_iter().flatten().map(full).collect()
        }
        // Some of libpfm4's tables name a common event in their own way. The newest have the architecture's names.
        Vendor::Arm => {
            let code = event.code(vendor);
            let is_common = matches!(code, 0..0xc0 | 0x4000..0x40c0 | 0x8000..0x9000);
            let same = ["arm_n3", "arm_v3", "arm_n1"].into_iter().find_map(|pmu| {
                let mut others = all.iter().filter(|other| other.pmu == pmu);
                others.find(|other| is_common && other.code(vendor) == code)
            });
            let names = [event].into_iter().chain(same);
            names.map(|named| full(&named.event)).collect()
        }
    }
}

fn intel(event: &LibpfmEvent, all: &[LibpfmEvent]) -> Option<String> {
    let has_umasks = |name: &str| {
        let mut own = all.iter().filter(|other| other.pmu == event.pmu);
        own.any(|other| other.event == name && !other.umask.is_empty())
    };
    Some(match (event.event.as_str(), event.umask.as_str()) {
        // These repeat other events, and sysfs's `topdown-*`.
        ("offcore_response_1" | "topdown_m", _) => return None,
        ("offcore_response_0", _) if has_umasks("ocr") => return None,
        // The default unit mask is libpfm4's own choice.
        (name, "") if has_umasks(name) => return None,
        (name, "") => name.to_owned(),
        ("ocr", umask) => {
            let mut requests = OFFCORE_REQUESTS.into_iter();
            let dotted = requests.find_map(|request| {
                let response = umask.strip_prefix(request)?.strip_prefix('_')?;
                Some(format!("{request}.{response}"))
            });
            format!("ocr.{}", dotted.as_deref().unwrap_or(umask))
                .replace("_snoop_", ".snoop_")
                .replace("snc_cache_", "snc_cache.")
        }
        (name, umask) => format!("{name}.{umask}")
            .replace("cpu_clk_thread_unhalted", "cpu_clk_unhalted")
            .replace("_uops_deliv_core", "_uops_deliv.core"),
    })
}

/// libpfm4 names AMD's events by their titles. perf's users know the mnemonics.
fn amd_mnemonic(event: &LibpfmEvent) -> Option<&'static str> {
    let mut lines = include_str!("amd_mnemonics.txt").lines();
    lines.find_map(|line| {
        let (title, mnemonic) = line.split_once(' ')?;
        (title == event.event).then_some(mnemonic.trim())
    })
}
