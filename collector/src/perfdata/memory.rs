//! What a sample says of a memory access: its weight, and its data source in perf's words.

/// `PERF_SAMPLE_WEIGHT` or `PERF_SAMPLE_WEIGHT_STRUCT`. The PMU defines them, mostly as cycles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Latencies {
    /// Of the access.
    pub weight: u64,
    /// Of the whole instruction.
    pub instruction: u16,
    /// Of its retirement on x86, and of a pipeline stage on POWER.
    pub retirement: u16,
}

impl Latencies {
    pub(super) fn new(word: u64, is_struct: bool) -> Self {
        let rest = if is_struct { word >> 32 } else { 0 };
        Self {
            weight: word ^ rest << 32,
            instruction: rest as u16,
            retirement: (rest >> 16) as u16,
        }
    }
}

/// `perf_mem_data_src`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct DataSource(pub u64);

/// One of the things that a [`DataSource`] tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataSourcePart {
    Operation,
    Level,
    Snoop,
    Tlb,
    Locked,
    Blocked,
}

const NOT_AVAILABLE: &str = "N/A";

/// The bits of `mem_lvl` after those for a hit and a miss. Newer PMUs give a number instead.
const LEVEL_BITS: [&str; 11] = [
    "L1",
    "LFB/MAB",
    "L2",
    "L3",
    "Local RAM",
    "Remote RAM (1 hop)",
    "Remote RAM (2 hops)",
    "Remote Cache (1 hop)",
    "Remote Cache (2 hops)",
    "I/O",
    "Uncached",
];

/// `mem_lvl_num`, from 1.
const LEVEL_NUMBERS: [&str; 14] = [
    "L1",
    "L2",
    "L3",
    "L4",
    "L2 MHB",
    "Memory-side Cache",
    "Unknown level 7",
    "Uncached",
    "CXL",
    "I/O",
    "Any cache",
    "LFB/MAB",
    "RAM",
    "PMEM",
];

/// `mem_hops`, from 1.
const HOPS: [&str; 4] = [
    "core, same node ",
    "node, same socket ",
    "socket, same board ",
    "board ",
];

impl DataSource {
    pub fn describe(self, part: DataSourcePart) -> String {
        let text = match part {
            DataSourcePart::Operation => {
                let names = [NOT_AVAILABLE, "LOAD", "STORE", "PFETCH", "EXEC"];
                self.first(0, &names).unwrap_or("No").into()
            }
            DataSourcePart::Level => self.level(),
            DataSourcePart::Snoop => {
                let mut names = self.names(19, &[NOT_AVAILABLE, "None", "Hit", "Miss", "HitM"]);
                names.extend(self.names(38, &["Fwd", "Peer"]));
                names.join(" or ")
            }
            DataSourcePart::Tlb => {
                let mut places = self.names(26, &[NOT_AVAILABLE]);
                places.extend(self.names(29, &["L1", "L2", "Walker", "Fault"]));
                if places.is_empty() {
                    places.push(NOT_AVAILABLE);
                }
                places.join(" or ") + &self.names(27, &[" hit", " miss"]).concat()
            }
            DataSourcePart::Locked => {
                let answer = self.first(24, &[NOT_AVAILABLE, "Yes"]);
                answer.unwrap_or("No").into()
            }
            DataSourcePart::Blocked if self.field(40, 1) != 0 => String::new(),
            DataSourcePart::Blocked => self.names(41, &["Data", "Addr"]).join(" "),
        };
        match text.is_empty() {
            true => NOT_AVAILABLE.into(),
            false => text,
        }
    }

    /// It ends in a space if the access is neither a hit nor a miss, as perf's does.
    fn level(self) -> String {
        let outcome = self.first(6, &["hit", "miss"]).unwrap_or_default();
        let from_one =
            |names: &[&'static str], number: usize| names.get(number.wrapping_sub(1)).copied();
        if let Some(level) = from_one(&LEVEL_NUMBERS, self.field(33, 4)) {
            let remote = self.first(37, &["Remote "]).unwrap_or_default();
            let hops = from_one(&HOPS, self.field(43, 3)).unwrap_or_default();
            return format!("{remote}{hops}{level} {outcome}");
        }
        match self.names(8, &LEVEL_BITS).join(" or ") {
            levels if levels.is_empty() => levels,
            levels => format!("{levels} {outcome}"),
        }
    }

    fn field(self, first: usize, bits: u32) -> usize {
        (self.0 >> first & ((1 << bits) - 1)) as usize
    }

    /// The names of the bits that are set. The first name is that of bit `first`.
    fn names(self, first: usize, names: &[&'static str]) -> Vec<&'static str> {
        let named = (first..).zip(names);
        let set = named.filter(|&(bit, _)| self.field(bit, 1) != 0);
        set.map(|(_, &name)| name).collect()
    }

    fn first(self, first: usize, names: &[&'static str]) -> Option<&'static str> {
        self.names(first, names).first().copied()
    }
}
