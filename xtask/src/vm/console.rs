//! Follows a guest's console, and judges the guest by it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

/// Runs QEMU to its end, copying the console to our output with `label` before each line.
pub fn watch(qemu: &mut Command, label: &str, patience: Duration) -> Result<()> {
    let qemu = qemu.stdin(Stdio::null()).stdout(Stdio::piped());
    let mut qemu = qemu.spawn().context("could not start")?;
    let console = follow(
        qemu.stdout.take().context("has no console")?,
        label,
        patience,
    );
    qemu.kill()?;
    qemu.wait()?;
    verdict(&console?)
}

fn follow(console: impl Read + Send + 'static, label: &str, patience: Duration) -> Result<String> {
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        let mut lines = BufReader::new(console).split(b'\n').map_while(Result::ok);
        lines.try_for_each(|line| sender.send(line))
    });
    let mut text = String::new();
    loop {
        match lines.recv_timeout(patience) {
            Ok(line) => {
                let line = String::from_utf8_lossy(&line).replace('\r', "") + "\n";
                io::stdout().write_all(format!("{label}{line}").as_bytes())?;
                text += &line;
            }
            Err(RecvTimeoutError::Timeout) => bail!("hung: it printed no line for {patience:?}"),
            Err(RecvTimeoutError::Disconnected) => return Ok(text),
        }
    }
}

fn verdict(console: &str) -> Result<()> {
    let mut lines = console.lines();
    if let Some((_, cause)) = lines
        .clone()
        .find_map(|line| line.split_once("] Kernel panic - "))
    {
        bail!("panicked: {cause}");
    }
    let status = lines.rfind(|line| line.starts_with("guest exit status: "));
    let status = status.context("ended before its job did")?;
    ensure!(status.ends_with(": 0"), "failed ({status})");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_zero_status_from_a_healthy_kernel_passes() {
        assert!(verdict("ok\nguest exit status: 0\n").is_ok());
        assert!(verdict("guest exit status: 10\n").is_err());
        assert!(verdict("test result: ok\n").is_err());
        let panic =
            verdict("guest exit status: 0\n[ 9.1] Kernel panic - not syncing: softlockup\n");
        assert_eq!(
            panic.unwrap_err().to_string(),
            "panicked: not syncing: softlockup"
        );
    }

    #[test]
    fn a_silent_guest_is_given_up() {
        let (console, _open) = io::pipe().unwrap();
        let error = follow(console, "", Duration::from_millis(10)).unwrap_err();
        assert!(error.to_string().starts_with("hung"));
    }
}
