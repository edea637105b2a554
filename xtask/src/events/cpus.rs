//! The CPUs that have a built-in table.

use self::Vendor::{Amd, Arm, Intel};
use crate::tools::arch::Arch;

#[derive(Clone, Copy, PartialEq)]
pub enum Vendor {
    Intel,
    Amd,
    Arm,
}

impl Vendor {
    pub fn arch(self) -> Arch {
        match self {
            Intel | Amd => Arch::X86_64,
            Arm => Arch::Arm64,
        }
    }
}

pub struct Cpu {
    pub vendor: Vendor,
    /// libpfm4's name for its PMU.
    pub pmu: &'static str,
    pub name: &'static str,
    /// The ids that it covers, as in perf's `mapfile.csv`.
    pub pattern: &'static str,
    /// One of them, as `PERF_CPUID`.
    pub example: &'static str,
}

const fn cpu(vendor: Vendor, [pmu, name, pattern, example]: [&'static str; 4]) -> Cpu {
    Cpu {
        vendor,
        pmu,
        name,
        pattern,
        example,
    }
}

/// The first that matches applies.
#[rustfmt::skip]
pub const CPUS: &[Cpu] = &[
    cpu(Intel, ["skx", "Intel Skylake-SP", "GenuineIntel-6-55-[0-4]", "GenuineIntel-6-55-4"]),
    cpu(Intel, ["clx", "Intel Cascade Lake", "GenuineIntel-6-55-[5-9A-F]", "GenuineIntel-6-55-7"]),
    cpu(Intel, ["icx", "Intel Ice Lake-SP", "GenuineIntel-6-6[AC]", "GenuineIntel-6-6A-6"]),
    cpu(Intel, ["spr", "Intel Sapphire Rapids", "GenuineIntel-6-8F", "GenuineIntel-6-8F-4"]),
    cpu(Intel, ["emr", "Intel Emerald Rapids", "GenuineIntel-6-CF", "GenuineIntel-6-CF-2"]),
    cpu(Intel, ["gnr", "Intel Granite Rapids", "GenuineIntel-6-A[DE]", "GenuineIntel-6-AD-1"]),
    cpu(Amd, ["amd64_fam17h_zen2", "AMD Zen 2", "AuthenticAMD-23-[3-9A-F].", "AuthenticAMD-23-31-0"]),
    cpu(Amd, ["amd64_fam19h_zen3", "AMD Zen 3", "AuthenticAMD-25-[2-5]?[0-9A-F]", "AuthenticAMD-25-1-1"]),
    cpu(Amd, ["amd64_fam19h_zen4", "AMD Zen 4", "AuthenticAMD-25-[16-9A][0-9A-F]", "AuthenticAMD-25-11-1"]),
    cpu(Amd, ["amd64_fam1ah_zen5", "AMD Zen 5", "AuthenticAMD-26-[12467]?[0-9A-F]", "AuthenticAMD-26-2-1"]),
    cpu(Arm, ["arm_ac72", "Arm Cortex-A72", "0x00000000410fd080", "0x00000000410fd083"]),
    cpu(Arm, ["arm_n1", "Arm Neoverse N1", "0x00000000410fd0c0", "0x00000000413fd0c1"]),
    cpu(Arm, ["arm_n2", "Arm Neoverse N2", "0x00000000410fd490", "0x00000000410fd490"]),
    cpu(Arm, ["arm_n3", "Arm Neoverse N3", "0x00000000410fd8e0", "0x00000000410fd8e0"]),
    cpu(Arm, ["arm_v1", "Arm Neoverse V1", "0x00000000410fd400", "0x00000000411fd401"]),
    cpu(Arm, ["arm_v2", "Arm Neoverse V2", "0x00000000410fd4f0", "0x00000000410fd4f0"]),
    cpu(Arm, ["arm_v3", "Arm Neoverse V3", "0x00000000410fd840", "0x00000000410fd840"]),
];
