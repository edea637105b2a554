//! Counts samples by event and instruction. This is the only work done for each sample.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::AnnotateOptions;
use super::choose::is_called;
use crate::perfdata::{CpuMode, Reader, Record};
use crate::symbols::{CodeLocation, SymbolId, Symbolizer};
use crate::views::report::Weight;

/// The samples of one event in one function.
#[derive(Default)]
pub struct Histogram {
    pub total: Weight,
    /// In the order of the addresses.
    pub by_address: Vec<(u64, Weight)>,
}

pub struct Hits {
    pub symbols: Symbolizer,
    /// Of each event, with the samples that have no symbol.
    totals: Vec<Weight>,
    histograms: FxHashMap<(SymbolId, usize), Histogram>,
}

/// By function, event and address.
type Counts = FxHashMap<(SymbolId, usize, u64), Weight>;

#[inline]
fn add(counts: &mut Counts, at: CodeLocation, event: usize, weight: Weight) {
    if let Some(symbol) = at.symbol {
        *counts.entry((symbol, event, at.address)).or_default() += weight;
    }
}

impl Hits {
    pub fn read(reader: &mut Reader, options: &AnnotateOptions) -> Result<Self> {
        let mut symbols = Symbolizer::new(options.symbols.clone(), reader.metadata());
        let mut totals: Vec<Weight> = Vec::new();
        let mut counts = Counts::default();
        let mut in_kernel: FxHashMap<(usize, u64), Weight> = FxHashMap::default();
        while let Some(record) = reader.next_record()? {
            let Record::Sample(sample) = &record else {
                symbols.observe(&record);
                continue;
            };
            if options
                .time
                .as_ref()
                .is_some_and(|window| !window.contains(sample.time))
            {
                continue;
            }
            if totals.len() <= sample.event {
                totals.resize(sample.event + 1, Weight::default());
            }
            let weight = Weight {
                period: sample.period,
                samples: 1,
            };
            totals[sample.event] += weight;
            if sample.mode == CpuMode::Kernel
                && symbols.tasks().ksymbols().find(sample.ip).is_none()
            {
                *in_kernel.entry((sample.event, sample.ip)).or_default() += weight;
            } else {
                add(&mut counts, symbols.sample(sample), sample.event, weight);
            }
        }

        // Reading the kernel's symbols takes as long as a million samples do.
        let is_found = options.symbol.as_ref().is_some_and(|name| {
            let mut ids = counts.keys().map(|&(id, ..)| id);
            ids.any(|id| is_called(symbols.symbol(id).name, name))
        });
        if !is_found || !options.dsos.is_empty() || options.symbols.vmlinux.is_some() {
            for ((event, ip), weight) in in_kernel {
                if let Some(at) = symbols.in_kernel_files(ip) {
                    add(&mut counts, at, event, weight);
                }
            }
        }

        let mut counts: Vec<_> = counts.into_iter().collect();
        counts.sort_unstable_by_key(|&(key, _)| key);
        let mut histograms: FxHashMap<_, Histogram> = FxHashMap::default();
        for ((symbol, event, address), weight) in counts {
            let histogram = histograms.entry((symbol, event)).or_default();
            histogram.total += weight;
            histogram.by_address.push((address, weight));
        }
        Ok(Self {
            symbols,
            totals,
            histograms,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.totals.is_empty()
    }

    pub fn total(&self, event: usize) -> Weight {
        self.totals.get(event).copied().unwrap_or_default()
    }

    pub fn histogram(&self, symbol: SymbolId, event: usize) -> &Histogram {
        static NONE: Histogram = Histogram {
            total: Weight {
                samples: 0,
                period: 0,
            },
            by_address: Vec::new(),
        };
        self.histograms.get(&(symbol, event)).unwrap_or(&NONE)
    }

    /// The functions that have samples.
    pub fn functions(&self) -> Vec<SymbolId> {
        let mut functions: Vec<SymbolId> = self.histograms.keys().map(|&(id, _)| id).collect();
        functions.sort_unstable();
        functions.dedup();
        functions
    }
}
