//! Writes perfsieve's man pages and shell completions under a prefix, for `cargo xtask dist`.
//!
//! It is a program of its own so that the other tasks need not compile perfsieve first.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

fn main() -> Result<()> {
    let prefix = PathBuf::from(
        std::env::args_os()
            .nth(1)
            .context("usage: manuals PREFIX")?,
    );
    let dir = |path| {
        let dir = prefix.join("share").join(path);
        fs::create_dir_all(&dir).map(|()| dir)
    };
    let mut command = perfsieve::cli::Cli::command();
    clap_mangen::generate_to(command.clone(), dir("man/man1")?)?;
    for (shell, path) in [
        (Shell::Bash, "bash-completion/completions"),
        (Shell::Fish, "fish/vendor_completions.d"),
        (Shell::Zsh, "zsh/site-functions"),
    ] {
        clap_complete::generate_to(shell, &mut command, "perfsieve", dir(path)?)?;
    }
    Ok(())
}
