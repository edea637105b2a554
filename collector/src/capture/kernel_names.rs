//! Tells the file where the kernel has code: `PERF_RECORD_MMAP` for its image and its modules, and
//! `PERF_RECORD_KSYMBOL` for BPF programs.

use std::path::PathBuf;

use bytes::BytesMut;

use crate::host::kernel_code::{CodeRegion, KernelCode};
use crate::kernel::bpf::jited_lengths;
use crate::perfdata::attr::sample;
use crate::perfdata::wire::{self, kind};
use crate::perfdata::{AttrFlag, EventDesc, Ksymbol, SampleIdTrailer, encode};

/// How much of the kernel a file describes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum KernelDetail {
    Nothing,
    /// Enough for the addresses in a tracepoint's fields.
    Outline,
    /// Also BPF programs, where a sample or a stack can fall.
    Everything,
}

pub struct KernelNames {
    procfs: PathBuf,
    /// False under `--no-bpf-event`.
    bpf_names: bool,
    wanted: KernelDetail,
    written: KernelDetail,
}

impl KernelNames {
    pub fn new(procfs: PathBuf, bpf_names: bool) -> Self {
        Self {
            procfs,
            bpf_names,
            wanted: KernelDetail::Outline,
            written: KernelDetail::Nothing,
        }
    }

    /// Appends what the file lacks once it has `events` too.
    pub fn describe<'a>(
        &mut self,
        mut events: impl Iterator<Item = &'a EventDesc>,
        out: &mut BytesMut,
    ) {
        if self.bpf_names && events.any(can_fall_in_bpf) {
            self.wanted = KernelDetail::Everything;
        }
        if std::mem::replace(&mut self.written, self.wanted) == self.wanted {
            return;
        }
        let code = match self.wanted {
            KernelDetail::Everything => KernelCode::survey(&self.procfs),
            _ => KernelCode::outline(&self.procfs),
        };
        code.inspect(|code| write(code, out));
    }

    /// Copies to `out` the side band's records of programs that were loaded and unloaded.
    pub fn copy_needed(&self, side_band: &[u8], out: &mut BytesMut) {
        if self.written != KernelDetail::Everything {
            return;
        }
        for record in wire::records(side_band).filter(|r| wire::kind_of(r) == kind::KSYMBOL) {
            // The side band's own event is not in the file. The id 0 means the first that is.
            out.extend_from_slice(&record[..record.len() - size_of::<u64>()]);
            out.extend_from_slice(&0u64.to_le_bytes());
        }
    }
}

fn can_fall_in_bpf(event: &EventDesc) -> bool {
    let has_stacks = event.attr.sample_type & sample::CALLCHAIN != 0;
    (event.format.is_none() || has_stacks) && !event.attr.has(AttrFlag::ExcludeKernel)
}

fn write(code: &KernelCode, out: &mut BytesMut) {
    let origin = SampleIdTrailer {
        pid: -1,
        ..SampleIdTrailer::default()
    };
    let mut map = |CodeRegion { addresses, name }: &CodeRegion, reference| {
        let (start, len) = (addresses.start, addresses.end - addresses.start);
        encode::kernel_mmap(out, name.as_bytes(), start, len, reference, origin);
    };
    map(&code.image, code.image.addresses.start);
    code.modules.iter().for_each(|module| map(module, 0));
    if code.bpf.is_empty() {
        return;
    }
    let lengths = jited_lengths();
    for CodeRegion { addresses, name } in &code.bpf {
        let estimate = (addresses.end - addresses.start) as u32;
        let record = Ksymbol {
            start: addresses.start,
            len: *lengths.get(&addresses.start).unwrap_or(&estimate),
            kind: Ksymbol::BPF,
            unregister: false,
            name: name.as_bytes(),
            origin,
        };
        encode::ksymbol(out, &record);
    }
}
