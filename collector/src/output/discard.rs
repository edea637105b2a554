//! The output of a run that makes no recording.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::{Output, OutputMonitor, ShortWrite};
use crate::perfdata::{BuildIdEntry, EventDesc};

pub struct Discard;

impl Output for Discard {
    fn write(&mut self, _: &[u8]) -> Result<(), ShortWrite> {
        Ok(())
    }

    fn end_round(&mut self) {}

    fn tick(&mut self) {}

    fn can_add_events(&self) -> bool {
        true
    }

    fn add_events(&mut self, _: &[EventDesc]) -> Result<()> {
        Ok(())
    }

    fn set_build_ids(&mut self, _: Vec<BuildIdEntry>) {}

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
