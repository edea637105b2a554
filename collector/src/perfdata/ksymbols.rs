//! Kernel code that no file holds, such as BPF programs, as `PERF_RECORD_KSYMBOL` describes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::BytesMut;

use super::{Ksymbol, SampleIdTrailer, encode};

/// One function that the kernel generated.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GeneratedFunction {
    pub start: u64,
    pub len: u32,
    pub name: Arc<[u8]>,
    kind: u16,
}

/// The functions that are registered now, by their start. They do not overlap.
#[derive(Clone, Default)]
pub struct Ksymbols(BTreeMap<u64, GeneratedFunction>);

impl Ksymbols {
    pub(super) fn observe(&mut self, record: &Ksymbol) {
        let (start, len) = (record.start, record.len);
        // Memory is reused, so whatever was there is gone, whether or not a record said so.
        let last = start.saturating_add(len.saturating_sub(1).into());
        while let Some((&old, function)) = self.0.range(..=last).next_back()
            && old.saturating_add(function.len.into()) > start
        {
            self.0.remove(&old);
        }
        if !record.unregister && len > 0 {
            let function = GeneratedFunction {
                start,
                len,
                name: record.name.into(),
                kind: record.kind,
            };
            self.0.insert(start, function);
        }
    }

    pub fn find(&self, address: u64) -> Option<&GeneratedFunction> {
        let (start, function) = self.0.range(..=address).next_back()?;
        (address - start < function.len.into()).then_some(function)
    }

    pub(super) fn replay(&self, out: &mut BytesMut) {
        for function in self.0.values() {
            let record = Ksymbol {
                start: function.start,
                len: function.len,
                kind: function.kind,
                unregister: false,
                name: &function.name,
                origin: SampleIdTrailer::default(),
            };
            encode::ksymbol(out, &record);
        }
    }
}
