//! System calls in exact numbers.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use crate::tasks::Forked;

pub fn make(count: u64) {
    for _ in 0..count {
        std::hint::black_box(std::os::unix::process::parent_id());
    }
}

/// Part `index` of `count` cut into `parts` that differ by one at most.
fn share(count: u64, parts: u64, index: u64) -> u64 {
    count / parts + u64::from(index < count % parts)
}

fn in_threads(count: u64, threads: u64) {
    thread::scope(|scope| {
        for index in 1..threads {
            scope.spawn(move || make(share(count, threads, index)));
        }
        make(share(count, threads, 0));
    });
}

pub fn spread(count: u64, threads: u64, children: u64) -> io::Result<()> {
    let part = |index| in_threads(share(count, children + 1, index), threads);
    let forked = (1..=children).map(|index| Forked::run(|| part(index)));
    let forked: Vec<_> = forked.collect::<io::Result<_>>()?;
    part(0);
    forked.into_iter().try_for_each(Forked::wait)
}

/// Makes calls until standard input closes, and returns how many.
pub fn flood(threads: u64) -> io::Result<u64> {
    const BATCH: u64 = 100;
    let (stop, total) = (AtomicBool::new(false), std::sync::atomic::AtomicU64::new(0));
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while !stop.load(Ordering::Relaxed) {
                    make(BATCH);
                    total.fetch_add(BATCH, Ordering::Relaxed);
                }
            });
        }
        let closed = io::copy(&mut io::stdin(), &mut io::sink());
        stop.store(true, Ordering::Relaxed);
        closed
    })?;
    Ok(total.into_inner())
}

/// Makes `count` calls in threads that a real-time one keeps preempting, and returns how many all made.
pub fn contend(count: u64) -> io::Result<u64> {
    let stop = AtomicBool::new(false);
    let interrupt = || {
        crate::tasks::become_real_time()?;
        let mut made = 0;
        while !stop.load(Ordering::Relaxed) {
            // An emulator needs the longer pauses to get anything else done.
            thread::sleep(Duration::from_micros(100 << (made % 5)));
            make(1);
            made += 1;
        }
        io::Result::Ok(made)
    };
    thread::scope(|scope| {
        let real_time = scope.spawn(interrupt);
        in_threads(count, 16);
        stop.store(true, Ordering::Relaxed);
        Ok(count + real_time.join().expect("the real-time thread")?)
    })
}
