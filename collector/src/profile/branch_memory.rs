//! The sort keys of branches and memory accesses.

use crate::perfdata::DataSourcePart;
use crate::perfdata::attr::sample;

/// What a profile counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ProfileUnit {
    /// Samples, by their periods.
    #[default]
    Samples,
    /// The entries of their branch stacks, each as one. The leaf is the branch's target.
    Branches,
    /// Samples, by their weights. As in perf, one without a weight counts as one.
    MemoryAccesses,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressRole {
    Source,
    Target,
    Data,
}

/// What tells two addresses apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressDetail {
    Dso,
    Symbol,
    /// The symbol and the offset in it.
    Offset,
    Line,
    /// The start of the 64 bytes that hold it, in its process.
    CacheLine,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BranchMemoryKey {
    Address(AddressRole, AddressDetail),
    Mispredict,
    InTransaction,
    Abort,
    Cycles,
    DataSource(DataSourcePart),
    Weight,
    InstructionLatency,
    RetireLatency,
}

/// Each key, with perf's name and heading for it.
#[rustfmt::skip]
pub(super) const KEYS: [(BranchMemoryKey, &str, &str); 24] = {
    use {AddressDetail::*, AddressRole::*, BranchMemoryKey::*};
    [
        (Address(Source, Dso), "dso_from", "Source Shared Object"),
        (Address(Target, Dso), "dso_to", "Target Shared Object"),
        (Address(Source, Symbol), "symbol_from", "Source Symbol"),
        (Address(Target, Symbol), "symbol_to", "Target Symbol"),
        (Address(Source, Offset), "addr_from", "Source Address"),
        (Address(Target, Offset), "addr_to", "Target Address"),
        (Address(Source, Line), "srcline_from", "From Source:Line"),
        (Address(Target, Line), "srcline_to", "To Source:Line"),
        (Mispredict, "mispredict", "Branch Mispredicted"),
        (InTransaction, "in_tx", "Branch in transaction"),
        (Abort, "abort", "Transaction abort"),
        (Cycles, "cycles", "Basic Block Cycles"),
        (Address(Data, Dso), "dso_daddr", "Data Object"),
        (Address(Data, Offset), "symbol_daddr", "Data Symbol"),
        (Address(Data, CacheLine), "dcacheline", "Data Cacheline"),
        (DataSource(DataSourcePart::Operation), "op", "Mem Op"),
        (DataSource(DataSourcePart::Level), "mem", "Memory access"),
        (DataSource(DataSourcePart::Snoop), "snoop", "Snoop"),
        (DataSource(DataSourcePart::Tlb), "tlb", "TLB access"),
        (DataSource(DataSourcePart::Locked), "locked", "Locked"),
        (DataSource(DataSourcePart::Blocked), "blocked", "Blocked"),
        (Weight, "local_weight", "Local Weight"),
        (InstructionLatency, "local_ins_lat", "Local INSTR Latency"),
        (RetireLatency, "local_retire_lat", "Local Retire Latency"),
    ]
};

impl BranchMemoryKey {
    pub fn named(name: &str) -> Option<Self> {
        let name = match name {
            "local_p_stage_cyc" => "local_retire_lat",
            name => name,
        };
        KEYS.iter().find(|row| row.1 == name).map(|row| row.0)
    }

    /// Its name and heading.
    pub(super) fn labels(self) -> (&'static str, &'static str) {
        let found = KEYS.iter().find(|row| row.0 == self);
        found.map_or(("", ""), |&(_, name, heading)| (name, heading))
    }

    /// An event has values for it if its `sample_type` has any of these bits.
    pub fn needs(self) -> u64 {
        match self {
            Self::Address(AddressRole::Data, _) => sample::ADDR,
            Self::DataSource(_) => sample::DATA_SRC,
            Self::Weight => sample::WEIGHT | sample::WEIGHT_STRUCT,
            Self::InstructionLatency | Self::RetireLatency => sample::WEIGHT_STRUCT,
            _ => sample::BRANCH_STACK,
        }
    }
}
