//! A profile's samples by function, event and instruction.

use std::sync::LazyLock;

use anyhow::Result;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::AnnotateOptions;
use super::choose::is_called;
use crate::perfdata::Reader;
use crate::profile::{FrameDetail, Profile, ProfileOptions, SampleSelection, Weight};
use crate::symbols::SymbolId;

/// The samples of one event in one function.
#[derive(Default)]
pub struct AddressHistogram {
    pub total: Weight,
    /// In the order of the addresses.
    pub by_address: Vec<(u64, Weight)>,
}

pub struct SampledFunctions {
    pub profile: Profile,
    histograms: FxHashMap<(SymbolId, usize), AddressHistogram>,
}

impl SampledFunctions {
    pub fn read(reader: &mut Reader, options: &AnnotateOptions) -> Result<Self> {
        let wanted = ProfileOptions {
            only: SampleSelection {
                time: options.time.clone(),
                ..SampleSelection::default()
            },
            leaf: true,
            defer_kernel: reader.is_of_one_boot(),
            detail: FrameDetail::Address,
            merge_unnamed: true,
            symbols: options.symbols.clone(),
            ..ProfileOptions::default()
        };
        let mut profile = Profile::read(reader, wanted)?;
        let (mut counts, mut in_kernel) = (Vec::new(), FxHashMap::default());
        for stack in profile.stacks() {
            let leaf = stack.leaf.map(|id| &profile.frames()[id as usize]);
            match leaf.and_then(|leaf| Some((leaf.symbol, leaf.address?.0))) {
                Some((Some(id), address)) => {
                    counts.push(((id, stack.event, address), stack.weight))
                }
                Some((None, ip)) => _ = in_kernel.insert((stack.event, ip), stack.weight),
                None => {}
            }
        }

        let symbols = &mut profile.symbols;
        // Reading the kernel's symbols takes as long as a million samples do.
        let is_found = options.symbol.as_ref().is_some_and(|name| {
            let mut ids = counts.iter().map(|&((id, ..), _)| id);
            ids.any(|id| is_called(symbols.symbol(id).name, name))
        });
        if !is_found || !options.dsos.is_empty() || options.symbols.vmlinux.is_some() {
            for ((event, ip), weight) in in_kernel {
                if let Some(at) = symbols.in_kernel_files(ip) {
                    counts.extend(at.symbol.map(|id| ((id, event, at.address), weight)));
                }
            }
        }

        counts.sort_unstable_by_key(|&(key, _)| key);
        let mut histograms: FxHashMap<_, AddressHistogram> = FxHashMap::default();
        for ((symbol, event, address), weight) in counts {
            let histogram = histograms.entry((symbol, event)).or_default();
            histogram.total += weight;
            histogram.by_address.push((address, weight));
        }
        Ok(Self {
            profile,
            histograms,
        })
    }

    pub fn histogram(&self, symbol: SymbolId, event: usize) -> &AddressHistogram {
        static NONE: LazyLock<AddressHistogram> = LazyLock::new(AddressHistogram::default);
        self.histograms.get(&(symbol, event)).unwrap_or(&NONE)
    }

    /// The functions that have samples.
    pub fn functions(&self) -> Vec<SymbolId> {
        let ids = self.histograms.keys().map(|&(id, _)| id);
        ids.sorted_unstable().dedup().collect()
    }
}
