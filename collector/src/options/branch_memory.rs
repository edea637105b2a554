//! The flags that add branches and memory accesses to samples.

use anyhow::{Result, ensure};

use crate::config::options;
use crate::plan::event::SampleDetails;
use crate::spec::BranchFilter;
use crate::text::UsageError;

options! {
    #[derive(Default)]
    #[command(next_help_heading = "Branches and memory")]
    pub struct BranchMemoryArgs {
        /// Record the last taken branches with each sample of a hardware event
        #[arg(short = 'b', long)]
        branch_any: bool => key("record.branch-any"),
        /// The same, but only of these kinds and levels, as in any_call,u
        #[arg(short = 'j', long, value_name = "FILTER")]
        branch_filter: Option<BranchFilter> => comma_list("record.branch-filter"),
        /// Record each sample's data address and data source, and the mappings of data
        #[arg(short = 'd', long)]
        data: bool => key("record.data"),
        /// Record each sample's weight, such as the latency of a load
        #[arg(short = 'W', long)]
        weight: bool => key("record.weight"),
    }
}

impl BranchMemoryArgs {
    pub fn details(&self) -> Result<SampleDetails> {
        ensure!(
            !(self.branch_any && self.branch_filter.is_some()),
            UsageError(
                "--branch-any (-b) is `-j any`, so it excludes --branch-filter (-j); keep one"
                    .into()
            )
        );
        Ok(SampleDetails {
            branches: (self.branch_filter).or(self.branch_any.then_some(BranchFilter::ANY)),
            data: self.data,
            weight: self.weight,
        })
    }
}
