//! The text of `annotate --stdio`, ours or perf's, as data.

use std::collections::BTreeMap;

use crate::{Output, Scratch};

/// One function, for one event or one group.
#[derive(Debug)]
pub struct AnnotateListing {
    pub header: String,
    /// By address: the figures as printed, and the instruction.
    pub rows: BTreeMap<u64, (Vec<String>, String)>,
}

impl AnnotateListing {
    pub fn parse(output: &Output) -> Vec<Self> {
        let mut listings: Vec<Self> = Vec::new();
        for line in output.stdout.lines() {
            if line.contains("|\tSource code & Disassembly of ") {
                listings.push(Self {
                    header: line.into(),
                    rows: BTreeMap::new(),
                });
            } else if let Some((address, row)) = row(line) {
                listings
                    .last_mut()
                    .expect("a header")
                    .rows
                    .insert(address, row);
            }
        }
        assert!(!listings.is_empty(), "no listing in {output}");
        listings
    }

    /// The figures of the instructions that have samples, by their offset in the function.
    pub fn hot(&self) -> BTreeMap<u64, Vec<String>> {
        let start = *self.rows.keys().next().expect("an instruction");
        let rows = self
            .rows
            .iter()
            .map(|(address, row)| (address - start, row.0.clone()));
        rows.filter(|(_, figures)| {
            figures
                .iter()
                .any(|figure| figure != "0" && figure != "0.00")
        })
        .collect()
    }
}

fn row(line: &str) -> Option<(u64, (Vec<String>, String))> {
    let (figures, rest) = line.split_once(" :")?;
    let (address, text) = rest.split_once(':')?;
    let figures: Vec<String> = figures.split_whitespace().map(String::from).collect();
    let address = u64::from_str_radix(address.trim(), 16).ok()?;
    (!figures.is_empty()).then(|| (address, (figures, text.trim().into())))
}

impl Scratch {
    #[track_caller]
    pub fn listings(&self, args: &str) -> Vec<AnnotateListing> {
        AnnotateListing::parse(&self.perfsieve(&format!("annotate --stdio {args}")).ok())
    }

    /// Requires of a recording of `div` with two ungrouped events that `--group` shows both, each
    /// with its name, and that they come one at a time without it. The figures must be those of
    /// `perf script`'s samples, since `perf annotate` needs an objdump, which guests lack.
    #[track_caller]
    pub fn assert_annotates_both(&self, events: [&str; 2]) {
        let script = self.perf("script -F event,period,ip,sym,symoff").ok();
        let (grouped, single) = (self.listings("main --group"), self.listings("main"));
        assert_eq!((grouped.len(), single.len()), (1, 2));
        for (column, event) in events.into_iter().enumerate() {
            let (samples, expected) = percentages(&script, event);
            assert!(samples > 10, "{event} has {samples} samples in main");
            for listing in [&grouped[0], &single[column]] {
                let name = format!(" {event} ({samples} samples");
                assert!(
                    listing.header.contains(&name),
                    "{name} is not in {}",
                    listing.header
                );
            }
            assert!(!single[column].header.contains(events[1 - column]));
            assert_eq!(single[column].hot(), expected, "{event} alone");
            let mut beside = grouped[0].hot();
            beside
                .values_mut()
                .for_each(|figures| *figures = vec![figures.remove(column)]);
            beside.retain(|_, figure| figure[0] != "0.00");
            assert_eq!(beside, expected, "{event} in the group");
        }
        assert!(
            grouped[0]
                .rows
                .values()
                .all(|(figures, _)| figures.len() == 2)
        );
    }
}

/// The samples of `event` in `main`, and each offset's share of their periods.
fn percentages(script: &Output, event: &str) -> (usize, BTreeMap<u64, Vec<String>>) {
    let sample = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [period, name, _, place] if name.strip_suffix(':') == Some(event) => {
            let offset = u64::from_str_radix(place.strip_prefix("main+0x")?, 16).ok()?;
            Some((offset, period.parse::<f64>().ok()?))
        }
        _ => None,
    };
    let samples: Vec<(u64, f64)> = script.stdout.lines().filter_map(sample).collect();
    let mut periods = BTreeMap::new();
    for &(offset, period) in &samples {
        *periods.entry(offset).or_insert(0.0) += period;
    }
    let total: f64 = periods.values().sum();
    let shares = periods
        .into_iter()
        .map(|(offset, period)| (offset, vec![format!("{:.2}", 100.0 * period / total)]));
    (
        samples.len(),
        shares.filter(|(_, share)| share[0] != "0.00").collect(),
    )
}
