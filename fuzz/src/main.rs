//! Gives libFuzzer the target that `PERFSIEVE_FUZZ` names. `kind xtask fuzz` builds and runs it.

#![no_main]

use std::sync::LazyLock;

use perfsieve_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("PERFSIEVE_FUZZ").unwrap_or_default();
    let found = TARGETS.iter().find(|target| target.name == name);
    found.expect("PERFSIEVE_FUZZ names a target")
});

fn plant_seeds() {
    std::fs::create_dir_all("corpus").expect("a directory for the corpus");
    for (index, seed) in TARGET.corpus().iter().enumerate() {
        std::fs::write(format!("corpus/seed-{index}"), seed).expect("room for the seeds");
    }
}

libfuzzer_sys::fuzz_target!(init: plant_seeds(), |input: &[u8]| (TARGET.run)(input));
