//! The threads that empty the rings.
//!
//! Nothing queues between a ring and the output. When the output stalls, the rings fill and the
//! kernel counts what it loses, so memory stays bounded and control never waits.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::BytesMut;
use collector_ebpf::table::EventSlot;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};

use super::jit;
use super::kernel_ids::throttle_records;
use super::writer::{RecordWriter, WriterMailbox};
use crate::kernel::ring::{DrainProgress, Ring};
use crate::threads::{self, lock};

/// Small enough to be still in the cache when the kernel copies it to the output.
const BATCH: usize = 256 << 10;
const CPUS_PER_THREAD: usize = 32;

/// What a ring carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RingKind {
    /// Names and mappings. They are drained first, since samples refer to them.
    SideBand,
    /// A channel's samples, from the programs.
    Channel(usize),
    /// Samples and their throttle records, from the kernel itself.
    Native,
    /// The throttle records of an event whose samples the programs write.
    Throttling(EventSlot),
}

pub struct CpuRing {
    pub ring: Ring,
    pub cpu: u32,
    pub kind: RingKind,
}

/// The writer, and which threads have yet to finish a pass in this round.
struct SharedWriter {
    writer: RecordWriter,
    round: u64,
    awaited: Vec<bool>,
}

struct DrainThread {
    epoll: OwnedFd,
    waker: OwnedFd,
    rings: Mutex<Vec<Arc<CpuRing>>>,
}

struct DrainState {
    shared_writer: Mutex<SharedWriter>,
    workers: Vec<DrainThread>,
    round_ended: Condvar,
    stopping: AtomicBool,
    /// The longest that a record waits in a ring.
    interval: Duration,
}

pub struct Drain {
    shared: Arc<DrainState>,
    mailbox: Arc<WriterMailbox>,
    threads: Vec<JoinHandle<()>>,
}

/// Reaches the writer from another thread. It waits for the output, so control must not use it.
#[derive(Clone)]
pub struct WriterHandle(Arc<DrainState>);

impl WriterHandle {
    /// Returns once the writer has had what the rings hold now, and the names of its generated code.
    pub fn catch_up(&self) {
        let mut shared_writer = lock(&self.0.shared_writer);
        // The present round's passes may have begun already.
        let wanted = shared_writer.round + 2;
        while shared_writer.round < wanted && !self.0.stopping.load(SeqCst) {
            self.0.wake();
            shared_writer = self
                .0
                .round_ended
                .wait_timeout(shared_writer, self.0.interval)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
        let mailbox = Arc::clone(shared_writer.writer.mailbox());
        drop(shared_writer);
        mailbox.jit.catch_up(jit::PATIENCE);
    }

    pub fn with<T>(&self, act: impl FnOnce(&mut RecordWriter) -> T) -> T {
        act(&mut lock(&self.0.shared_writer).writer)
    }
}

impl Drain {
    pub fn start(writer: RecordWriter, cpus: usize, interval: Duration) -> Result<Self> {
        let count = cpus.div_ceil(CPUS_PER_THREAD).max(1);
        let mailbox = Arc::clone(writer.mailbox());
        let shared = Arc::new(DrainState {
            shared_writer: Mutex::new(SharedWriter {
                writer,
                round: 0,
                awaited: vec![true; count],
            }),
            workers: (0..count)
                .map(|_| DrainThread::new())
                .collect::<Result<_>>()?,
            round_ended: Condvar::new(),
            stopping: AtomicBool::new(false),
            interval,
        });
        let mut drain = Self {
            shared,
            mailbox,
            threads: Vec::new(),
        };
        for index in 0..count {
            let shared = Arc::clone(&drain.shared);
            drain.threads.push(
                threads::spawn("perfsieve-drain", move || shared.work(index))
                    .context("cannot start a thread")?,
            );
        }
        Ok(drain)
    }

    /// A ring of sampling events is drained for as long as the caller holds `cpu_ring`, and then once more.
    pub fn add(&self, cpu_ring: Arc<CpuRing>) -> Result<()> {
        let worker = &self.shared.workers[cpu_ring.cpu as usize % self.shared.workers.len()];
        worker.watch(&cpu_ring.ring)?;
        let mut rings = lock(&worker.rings);
        rings.push(cpu_ring);
        rings.sort_by_key(|cpu_ring| cpu_ring.kind);
        Ok(())
    }

    pub fn rings(&self) -> Vec<Arc<CpuRing>> {
        self.shared
            .workers
            .iter()
            .flat_map(|worker| lock(&worker.rings).clone())
            .collect()
    }

    pub fn mailbox(&self) -> &WriterMailbox {
        &self.mailbox
    }

    /// Has every thread make a pass now.
    pub fn wake(&self) {
        self.shared.wake();
    }

    pub fn writer(&self) -> WriterHandle {
        WriterHandle(Arc::clone(&self.shared))
    }

    /// Empties the rings for the last time. Nothing may be writing to them.
    pub fn stop(&mut self) {
        self.shared.stopping.store(true, SeqCst);
        self.shared.wake();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        self.stop();
    }
}

impl DrainThread {
    fn new() -> Result<Self> {
        let worker = Self {
            epoll: epoll::create(CreateFlags::CLOEXEC)?,
            waker: eventfd(0, EventfdFlags::CLOEXEC)?,
            rings: Mutex::default(),
        };
        worker.watch(&worker.waker)?;
        Ok(worker)
    }

    fn watch(&self, fd: impl AsFd) -> Result<()> {
        let edge = EventFlags::IN | EventFlags::ET;
        Ok(epoll::add(&self.epoll, fd, EventData::new_u64(0), edge)?)
    }

    /// The rings for a pass. It is the last for a ring whose sampling events have all been closed.
    fn next_rings(&self) -> Vec<Arc<CpuRing>> {
        let mut rings = lock(&self.rings);
        let mut pass = Vec::with_capacity(rings.len());
        for cpu_ring in std::mem::take(&mut *rings) {
            // Once it is unwrapped, no new event can get hold of it.
            let abandoned = match cpu_ring.kind {
                RingKind::Native | RingKind::Throttling(_) => Arc::try_unwrap(cpu_ring),
                RingKind::SideBand | RingKind::Channel(_) => Err(cpu_ring),
            };
            pass.push(match abandoned {
                Ok(cpu_ring) => Arc::new(cpu_ring),
                Err(cpu_ring) => {
                    rings.push(Arc::clone(&cpu_ring));
                    cpu_ring
                }
            });
        }
        pass
    }
}

impl DrainState {
    /// Has every thread make a pass now.
    fn wake(&self) {
        for worker in &self.workers {
            // It fails only if the count is full, and then the thread is awake.
            let _ = rustix::io::write(&worker.waker, &1u64.to_ne_bytes());
        }
    }

    fn work(&self, index: usize) {
        let worker = &self.workers[index];
        let mut batch = BytesMut::with_capacity(BATCH + usize::from(u16::MAX));
        let mut ready = Vec::with_capacity(2 * CPUS_PER_THREAD);
        let interval = Timespec::try_from(self.interval).ok();
        loop {
            let last = self.stopping.load(SeqCst);
            let round = lock(&self.shared_writer).round;
            let whole = self.pass(&worker.next_rings(), &mut batch);
            self.end_pass(index, whole.then_some(round));
            if last {
                return;
            }
            ready.clear();
            // An interrupted wait only makes the next pass early.
            let _ = epoll::wait(
                &worker.epoll,
                rustix::buffer::spare_capacity(&mut ready),
                interval.as_ref(),
            );
        }
    }

    /// Takes what the rings held when it began, a batch from each in turn so that none starves.
    /// Returns whether it got all of that.
    fn pass(&self, rings: &[Arc<CpuRing>], batch: &mut BytesMut) -> bool {
        // The side band's positions are read last, so it has the fork of every sample's task.
        let mut waiting: Vec<(&CpuRing, u64)> = rings
            .iter()
            .rev()
            .map(|cpu_ring| (&**cpu_ring, cpu_ring.ring.head()))
            .collect();
        waiting.reverse();
        lock(&self.shared_writer).writer.begin_pass();
        let mut whole = true;
        while !waiting.is_empty() {
            waiting.retain(|&(cpu_ring, head)| {
                batch.clear();
                let taken = cpu_ring.ring.take(head, batch, BATCH);
                if !batch.is_empty() {
                    let held = cpu_ring.ring.used() as usize + batch.len();
                    let room = cpu_ring.ring.size().saturating_sub(held);
                    let writer = &mut lock(&self.shared_writer).writer;
                    match cpu_ring.kind {
                        RingKind::SideBand => writer.write_side_band(batch, room),
                        RingKind::Channel(_) => writer.write_samples(batch),
                        RingKind::Native => writer.write_native(batch),
                        RingKind::Throttling(slot) => {
                            writer.write_native(&throttle_records(batch, slot))
                        }
                    }
                }
                whole &= taken != DrainProgress::UpToUnfinished;
                taken == DrainProgress::Some
            });
        }
        whole
    }

    /// `round` is the round in which the pass began, if the pass was whole.
    fn end_pass(&self, index: usize, round: Option<u64>) {
        let mut shared_writer = lock(&self.shared_writer);
        if round == Some(shared_writer.round) {
            shared_writer.awaited[index] = false;
        }
        let complete = !shared_writer.awaited.contains(&true);
        shared_writer.writer.end_pass(complete);
        // Whether or not it was marked, the next round needs passes that begin from now.
        if complete {
            shared_writer.round += 1;
            shared_writer.awaited.fill(true);
            self.round_ended.notify_all();
        }
    }
}
