//! Lists the kernel's code and its BPF programs. That can take 50 ms, so no drain thread does it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::host::btf;
use crate::host::kernel_code::{CodeRegion, KernelCode};
use crate::kernel::bpf::{jited_functions, loaded_btf};
use crate::perfdata::attr::sample;
use crate::perfdata::{AttrFlag, ClockData, EventDesc};
use crate::threads::lock;

pub struct KernelSurvey {
    /// It shows every change before this time, and perhaps some later ones.
    pub began: u64,
    /// `None` if addresses are hidden from us.
    pub code: Option<KernelCode>,
}

/// Hands surveys from the threads that make them to the writer.
pub struct KernelSurveyor {
    pub procfs: PathBuf,
    /// False under `--no-bpf-event`.
    bpf_names: bool,
    is_needed: AtomicBool,
    finished: Mutex<Option<KernelSurvey>>,
}

impl KernelSurveyor {
    pub fn new(procfs: PathBuf, bpf_names: bool) -> Self {
        Self {
            procfs,
            bpf_names,
            is_needed: AtomicBool::new(false),
            finished: Mutex::default(),
        }
    }

    /// Makes the first survey, if one of `events` is the first to need it.
    pub fn prepare_for<'a>(&self, mut events: impl Iterator<Item = &'a EventDesc>) {
        if self.bpf_names && events.any(can_fall_in_bpf) && !self.is_needed.swap(true, SeqCst) {
            self.survey();
        }
    }

    /// Whether the file names BPF programs. It is true before the first survey begins.
    pub fn is_needed(&self) -> bool {
        self.is_needed.load(SeqCst)
    }

    pub fn survey(&self) {
        let began = ClockData::now().time;
        // Our own programs are loaded, so an empty list was refused.
        let listed = Some(bpf_functions()).filter(|functions| !functions.is_empty());
        let code = (listed.and_then(|functions| KernelCode::around(&self.procfs, functions)))
            .or_else(|| KernelCode::survey(&self.procfs));
        *lock(&self.finished) = Some(KernelSurvey { began, code });
    }

    pub fn take(&self) -> Option<KernelSurvey> {
        lock(&self.finished).take()
    }
}

fn can_fall_in_bpf(event: &EventDesc) -> bool {
    let has_stacks = event.attr.sample_type & sample::CALLCHAIN != 0;
    (event.format.is_none() || has_stacks) && !event.attr.has(AttrFlag::ExcludeKernel)
}

/// The loaded functions, under the names that `kallsyms` gives them.
fn bpf_functions() -> Vec<CodeRegion> {
    let mut type_names = BTreeMap::new();
    let functions = jited_functions().into_iter().map(|function| {
        let (btf_id, type_id) = function.btf;
        let names = (type_names.entry(btf_id))
            .or_insert_with(|| btf::type_names(&loaded_btf(btf_id).ok()?));
        let from_btf = || names.as_ref()?.get(type_id.checked_sub(1)? as usize);
        let own = String::from_utf8_lossy(from_btf().unwrap_or(&function.name));
        let separator = if own.is_empty() { "" } else { "_" };
        let tag = u64::from_be_bytes(function.tag);
        CodeRegion {
            addresses: function.start..function.start + u64::from(function.len),
            name: format!("bpf_prog_{tag:016x}{separator}{own}"),
        }
    });
    functions.collect()
}
