//! `-b` and `--mem-mode`: what a report counts, and the sort keys that go with it.

use anyhow::{Result, ensure};

use super::ReportOptions;
use super::columns::ReportColumn;
use super::graph::GraphKind;
use crate::perfdata::EventDesc;
use crate::perfdata::attr::sample;
use crate::profile::{ProfileUnit, SortKey, resolve_key};
use crate::text::UsageError;

/// perf's.
const BRANCH_KEYS: &str = "comm,dso_from,symbol_from,symbol_to,cycles";
const MEMORY_KEYS: &str = "local_weight,mem,symbol,dso,symbol_daddr,dso_daddr,snoop,tlb,locked,\
    blocked,local_ins_lat,local_retire_lat";

impl ReportOptions {
    /// These options as they apply to `events`. A key of branches implies `-b`.
    pub fn for_events(&self, events: &[EventDesc]) -> Result<Self> {
        let mut options = self.clone();
        let defaults = match self.unit {
            ProfileUnit::Samples => "",
            ProfileUnit::Branches => BRANCH_KEYS,
            ProfileUnit::MemoryAccesses => MEMORY_KEYS,
        };
        if self.sort.is_empty() && !self.columns.replace {
            let keys = defaults.split(',').filter_map(|name| name.parse().ok());
            options.sort = keys.map(|key| resolve_key(key, &[])).collect();
        }
        let columns = options.columns.list.iter_mut().filter_map(|it| match it {
            ReportColumn::Key(key) => Some(key),
            ReportColumn::Figure(_) => None,
        });
        for key in options.sort.iter_mut().chain(columns) {
            *key = resolve_key(key.clone(), events);
            if matches!(key, SortKey::BranchMemory(key) if key.needs() == sample::BRANCH_STACK) {
                ensure!(
                    self.unit != ProfileUnit::MemoryAccesses,
                    UsageError(format!(
                        "{} is a key of branches, which --mem-mode does not count; use -b",
                        key.labels().0
                    ))
                );
                options.unit = ProfileUnit::Branches;
            }
        }
        let any_has = |bits| events.iter().any(|it| it.attr.sample_type & bits != 0);
        for key in self.sort.iter().chain(self.columns.keys()) {
            let key = resolve_key(key.clone(), events);
            if let SortKey::BranchMemory(wanted) = key
                && wanted.needs() != sample::BRANCH_STACK
                && !any_has(wanted.needs())
            {
                let (name, _) = key.labels();
                log::warn!("the recording has no values for {name}; record with -d and -W");
            }
        }
        match options.unit {
            ProfileUnit::Samples => return Ok(options),
            ProfileUnit::Branches => {
                ensure!(
                    any_has(sample::BRANCH_STACK),
                    "the recording has no branch stacks; record with -b or -j"
                );
                // A sample's stack is not that of the branches before it.
                options.graph.shape = GraphKind::None;
            }
            ProfileUnit::MemoryAccesses => ensure!(
                any_has(sample::MEMORY),
                "the recording has no data addresses or weights; record with -d and -W"
            ),
        }
        options.no_children = true;
        Ok(options)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::perfdata::testing::tracepoint;

    #[test]
    fn a_tracepoints_field_comes_before_a_key_of_branches() {
        let mut event = tracepoint(1);
        let options = ReportOptions {
            sort: vec![SortKey::Field("cycles".into())],
            ..ReportOptions::default()
        };
        let error = options.for_events(&[event.clone()]).unwrap_err();
        assert!(error.to_string().contains("no branch stacks"), "{error}");
        let format = event.format.as_mut().unwrap();
        format.text = format.text.replace("int n;", "int cycles;");
        assert_eq!(options.for_events(&[event]).unwrap().sort, options.sort);
    }
}
