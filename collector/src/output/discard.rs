//! The output of a run that makes no recording.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::{Output, OutputMonitor, ShortWrite};
use crate::perfdata::EventDesc;

pub struct Discard;

impl Output for Discard {
    fn write(&mut self, _: &[u8]) -> Result<(), ShortWrite> {
        Ok(())
    }

    fn add_events(&mut self, _: &[EventDesc]) -> Result<()> {
        Ok(())
    }

    fn rotate(&mut self) -> Result<PathBuf> {
        bail!("this run makes no recording, so it has no file to rotate")
    }

    fn finish(&mut self) -> Result<Option<PathBuf>> {
        Ok(None)
    }

    fn monitor(&self) -> OutputMonitor {
        OutputMonitor::default()
    }
}
