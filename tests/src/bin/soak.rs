//! The trials of endurance at full length, for `cargo xtask soak`.

use std::time::Duration;

use clap::Parser;
use perfsieve_tests::trials;

/// Runs the trials of endurance. A size of 0 leaves a trial out.
#[derive(Parser)]
#[command(bin_name = "cargo xtask soak")]
struct Cli {
    /// How long one recording runs, with rule changes, rotation and short-lived processes
    #[arg(long, default_value_t = 30)]
    minutes: u64,
    /// How many recordings are killed at random moments
    #[arg(long, default_value_t = 200)]
    kills: usize,
    /// The size of the file that is read beside one ten times larger
    #[arg(long, value_name = "MIB", default_value_t = 32)]
    read: u64,
    /// Repeat the choices of an earlier run [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
}

fn main() {
    let cli = Cli::parse();
    let seed = cli.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("seed {seed}");
    if cli.read > 0 {
        let ratio = trials::reading(cli.read);
        assert!(
            ratio < 15.0,
            "ten times the file took {ratio:.1} times as long"
        );
    }
    if cli.kills > 0 {
        let age = trials::kills(seed, cli.kills, Duration::from_millis(2500));
        println!(
            "{} kills; the oldest missing event was {age:.0?} old",
            cli.kills
        );
        assert!(age < Duration::from_secs(1));
    }
    if cli.minutes > 0 {
        let length = Duration::from_secs(cli.minutes.saturating_mul(60));
        trials::soak(seed, length, Duration::from_millis(200));
    }
    println!("passed");
}
