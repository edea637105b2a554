//! The events that `stat --topdown` counts on each kind of core, and how their counts share out the pipeline's slots.

use anyhow::{Result, bail, ensure};

use super::CounterPlan;
use crate::host::cpus::CpuSet;
use crate::host::pmu::{Pmu, Pmus};

/// By position in Intel's metrics register. Each of the last four is a part of the one four before it.
const SLOT_SHARES: [&str; 8] = [
    "topdown-retiring",
    "topdown-bad-spec",
    "topdown-fe-bound",
    "topdown-be-bound",
    "topdown-heavy-ops",
    "topdown-br-mispredict",
    "topdown-fetch-lat",
    "topdown-mem-bound",
];

const SKYLAKE: [&str; 5] = [
    "topdown-total-slots",
    "topdown-slots-retired",
    "topdown-slots-issued",
    "topdown-recovery-bubbles",
    "topdown-fetch-bubbles",
];

/// Five, so that they fit the six counters beside the NMI watchdog.
const ZEN: [&str; 5] = [
    "ls_not_halted_cyc",
    "ex_ret_ops",
    "de_src_op_disp.all",
    "de_no_dispatch_per_slot.fe_no_ops",
    "de_no_dispatch_per_slot.be_stalls",
];

/// Level 1, with the two parts of each at level 2. The hardware counts the first part.
pub const TOPDOWN_NAMES: [[&str; 3]; 4] = [
    ["Retiring", "Heavy Operations", "Light Operations"],
    ["Bad Speculation", "Branch Mispredict", "Machine Clears"],
    ["Frontend Bound", "Fetch Latency", "Fetch Bandwidth"],
    ["Backend Bound", "Memory Bound", "Core Bound"],
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopdownFormula {
    /// Each event counts the slots of one category: Intel's cores from Ice Lake, and its Atom cores.
    SlotShares { level: u8 },
    /// Intel's cores from Sandy Bridge to Cascade Lake.
    Skylake,
    /// AMD's from Zen 4, which dispatch `width` operations a cycle.
    Zen { width: u8 },
}

/// A counter's part in a formula.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopdownInput {
    pub formula: TopdownFormula,
    pub position: usize,
}

/// One category's part of all the slots, from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TopdownShare {
    pub name: &'static str,
    pub level: u8,
    pub share: f64,
}

impl TopdownFormula {
    fn events(self) -> &'static [&'static str] {
        match self {
            Self::SlotShares { level } => &SLOT_SHARES[..4 * usize::from(level)],
            Self::Skylake => &SKYLAKE,
            Self::Zen { .. } => &ZEN,
        }
    }

    /// `counts` are in the order of the inputs. There are no shares if one is missing, or no slot was counted.
    pub fn shares(self, counts: &[f64]) -> Vec<TopdownShare> {
        let mut shares = Vec::new();
        if counts.len() != self.events().len() {
            return shares;
        }
        let (slots, level_1) = match (self, counts) {
            (Self::Skylake, &[slots, retired, issued, recovery, frontend]) => {
                let wasted = issued - retired + recovery;
                let backend = slots - retired - wasted - frontend;
                (slots, [retired, wasted, frontend, backend])
            }
            (Self::Zen { width }, &[cycles, retired, dispatched, frontend, backend]) => (
                cycles * f64::from(width),
                [retired, dispatched - retired, frontend, backend],
            ),
            // The hardware rounds these, so their own sum is a better whole than `slots`.
            _ => (counts[..4].iter().sum(), [0, 1, 2, 3].map(|at| counts[at])),
        };
        let mut add = |name, level, count: f64| {
            // Counts that were multiplexed can be a little at odds.
            let share = (count / slots).clamp(0.0, 1.0);
            shares.extend((slots > 0.0).then_some(TopdownShare { name, level, share }));
        };
        for (at, [name, counted, rest]) in TOPDOWN_NAMES.into_iter().enumerate() {
            add(name, 1, level_1[at]);
            if self == (Self::SlotShares { level: 2 }) {
                add(counted, 2, counts[4 + at]);
                add(rest, 2, level_1[at] - counts[4 + at]);
            }
        }
        if let Self::Zen { .. } = self {
            add("SMT Contention", 1, slots - level_1.iter().sum::<f64>());
        }
        shares
    }
}

/// What to count on one kind of core.
pub struct TopdownEvents {
    formula: TopdownFormula,
    /// The inputs, as they are written.
    inputs: Vec<String>,
    /// As `-e` takes it.
    pub list: String,
    /// Some inputs count both threads of a core, so only whole cores give true shares.
    pub needs_whole_cores: bool,
}

impl TopdownEvents {
    /// For each kind of core that can, and has any of `cpus`. With no `level`, at the deepest that each has.
    pub fn of_host(pmus: &Pmus, level: Option<u8>, cpus: Option<&CpuSet>) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        let is_wanted =
            |pmu: &&Pmu| cpus.is_none_or(|cpus| !cpus.intersection(&pmu.cpus).is_empty());
        for pmu in pmus.cores().filter(is_wanted) {
            let formula = formula_of(pmu, pmus, level.unwrap_or(2))?;
            all.extend(formula.map(|formula| Self::new(formula, pmu, pmus)));
        }
        if pmus.cores().next().is_none() {
            bail!(
                "--topdown needs a hardware PMU, and this machine has none, as is usual in a virtual machine"
            );
        }
        let cpu = || {
            let tables = pmus.vendor_tables().unwrap_or_default();
            tables.first().map_or(String::new(), |table| table.cpu())
        };
        ensure!(
            !all.is_empty(),
            "the PMU of this CPU, {}, has no events for --topdown, which needs Intel's topdown-* in sysfs, or AMD Zen 4 or 5",
            cpu()
        );
        let has_level_2 = |events: &Self| events.formula == TopdownFormula::SlotShares { level: 2 };
        ensure!(
            level != Some(2) || all.iter().any(has_level_2),
            "perfsieve has only level 1 of topdown for this CPU, {}; drop --td-level",
            cpu()
        );
        Ok(all)
    }

    fn new(formula: TopdownFormula, pmu: &Pmu, pmus: &Pmus) -> Self {
        let written = |event: &&str| match pmus.cores().count() {
            1 => (*event).to_owned(),
            _ => format!("{}/{event}/", pmu.name),
        };
        let inputs: Vec<String> = formula.events().iter().map(written).collect();
        let list = match formula {
            // With the NMI watchdog on, they would not fit as a group.
            TopdownFormula::Skylake => inputs.join(","),
            _ if pmu.alias("slots").is_some() => {
                format!("{{{},{}}}", written(&"slots"), inputs.join(","))
            }
            _ => format!("{{{}}}:W", inputs.join(",")),
        };
        let total = pmu.alias(SKYLAKE[0]);
        Self {
            formula,
            inputs,
            list,
            needs_whole_cores: total.is_some_and(|total| total.terms.contains("any=1")),
        }
    }

    /// Marks the inputs among the counters of the `-e` that `list` became.
    pub fn mark(&self, plan: &mut CounterPlan, request: usize) {
        let counters = plan.groups.iter_mut().flat_map(|group| &mut group.members);
        for counter in counters.filter(|counter| counter.request == request) {
            let position = self.inputs.iter().position(|name| *name == counter.name);
            counter.topdown = position.map(|position| TopdownInput {
                formula: self.formula,
                position,
            });
        }
    }
}

fn formula_of(pmu: &Pmu, pmus: &Pmus, deepest: u8) -> Result<Option<TopdownFormula>> {
    let levels = (1..=deepest).rev();
    let mut formulas = levels
        .map(|level| TopdownFormula::SlotShares { level })
        .chain([TopdownFormula::Skylake]);
    let is_listed = |event: &&str| pmu.alias(event).is_some();
    if let Some(formula) = formulas.find(|formula| formula.events().iter().all(is_listed)) {
        return Ok(Some(formula));
    }
    let table = pmus.vendor_table(pmu)?;
    Ok(match table.and_then(|table| table.model.as_deref()) {
        Some("AMD Zen 4") => Some(TopdownFormula::Zen { width: 6 }),
        Some("AMD Zen 5") => Some(TopdownFormula::Zen { width: 8 }),
        _ => None,
    })
}
