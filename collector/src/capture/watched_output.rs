//! The output, with a flag that tells other threads whether the writer may be waiting for it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::output::Output;

/// Set during each call of the output.
#[derive(Clone, Default)]
pub struct OutputBusy(Arc<AtomicBool>);

impl OutputBusy {
    pub fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }
}

pub struct WatchedOutput {
    output: Box<dyn Output>,
    busy: OutputBusy,
}

impl WatchedOutput {
    pub fn new(output: Box<dyn Output>, busy: OutputBusy) -> Self {
        Self { output, busy }
    }

    pub fn call<T>(&mut self, call: impl FnOnce(&mut dyn Output) -> T) -> T {
        self.busy.0.store(true, Relaxed);
        let result = call(&mut *self.output);
        self.busy.0.store(false, Relaxed);
        result
    }
}
