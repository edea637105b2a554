//! Downloads and tools, kept apart from the system.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// `target/tools`, which checkouts may share through a symlink. Deleting it is always safe.
pub fn dir() -> Result<PathBuf> {
    let dir = super::workspace().join("target/tools");
    fs::create_dir_all(&dir)
        .and_then(|()| dir.canonicalize())
        .with_context(|| format!("cannot create {}", dir.display()))
}

/// Keeps other tasks away from the entry `name` until the result is dropped.
pub fn lock(name: &str) -> Result<File> {
    let path = dir()?.join(format!("{name}.lock"));
    let take = || {
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        let file = File::create(&path)?;
        file.lock()?;
        std::io::Result::Ok(file)
    };
    take().with_context(|| format!("cannot lock {}", path.display()))
}

/// The directory of the entry `name`, which `fill` makes unless it was made from the same `recipe`.
///
/// An entry counts only once `fill` has succeeded, so an interrupted task leaves nothing half-made.
pub fn entry(name: &str, recipe: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let _lock = lock(name)?;
    let path = dir()?.join(name);
    let stamp = dir()?.join(format!("{name}.done"));
    if !path.exists() || !fs::read_to_string(&stamp).is_ok_and(|made| made == recipe) {
        if stamp.exists() {
            fs::remove_file(&stamp)?;
        }
        super::empty_dir(&path)?;
        fill(&path).with_context(|| format!("cannot set up {name}"))?;
        fs::write(&stamp, recipe)?;
    }
    Ok(path)
}
