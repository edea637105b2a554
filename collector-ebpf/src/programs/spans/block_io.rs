//! `span:block_io`: from a request's issue to its completion.
//!
//! A kworker may issue a request. So the submitter is saved when the request is made, under the
//! address of its first bio, and moves to the address of the request at the issue.

use collector_ebpf::raw::RawTracepoint;
use collector_ebpf::record::RAW;
use collector_ebpf::span::{SpanTableId, block_io};

use super::open::{self, HeldSpan, SpanTable};
use crate::helpers::{Context, now_ns, read_kernel, repeat};
use crate::hit::{self, Hit};
use crate::maps::{setting, volatile};
use crate::task::{BtfPointer, field};
use crate::{key, scope};

const GETRQ: usize = RawTracepoint::SpanGetRq.level();
const ISSUE: usize = RawTracepoint::SpanIssue.level();
const COMPLETE: usize = RawTracepoint::SpanComplete.level();
/// More than the bios that the block layer merges into one request.
const MAX_BIOS: u32 = 4096;

/// The first argument as a number, which a pointer is not to the verifier.
#[inline(always)]
fn address(context: Context) -> u64 {
    read_kernel(context.address())
}

#[inline(always)]
fn key_of(address: u64) -> u64 {
    key::seed().then(address).key()
}

/// Makes the current task the owner, with its stack. It fails if they do not fit.
#[inline(always)]
fn save_current<const LEVEL: usize>(
    table: SpanTable,
    hit: &mut Hit<LEVEL>,
    context: Context,
    key: u64,
) -> Option<HeldSpan> {
    let (mut held, task) = (table.take_or_claim(key)?, BtfPointer::current());
    held.save_owner(hit, task);
    (held.entry.span.ip, held.entry.span.start_ns) = (task.user_registers().ip(), 0);
    if held.save_stack(hit, context, key).is_none() {
        held.release();
        return None;
    }
    Some(held)
}

/// `block_getrq(bio)`, in the submitter.
#[inline(always)]
pub fn get_request(context: Context) -> Option<()> {
    hit::run::<GETRQ, _>(
        |_| None,
        #[inline(always)]
        |running| {
            let table = SpanTable::of(running.table, SpanTableId::BLOCK_IO)?;
            let key = key_of(address(context));
            let in_scope = scope::in_scope(BtfPointer::current().ids());
            let Some(mut hit) = in_scope.then(|| running.hit(table.pairing.slot)).flatten() else {
                // An earlier bio at this address may never have been issued.
                table.take(key)?.release();
                return None;
            };
            match save_current(table, &mut hit, context, key) {
                Some(held) => held.publish(key),
                None => hit.lose(),
            }
            Some(())
        },
    )
}

/// `block_rq_issue(request)`. It comes again if the driver requeues the request.
#[inline(always)]
pub fn issue(context: Context) -> Option<()> {
    hit::run::<ISSUE, _>(
        |_| None,
        #[inline(always)]
        |running| {
            let table = SpanTable::of(running.table, SpanTableId::BLOCK_IO)?;
            let request = address(context);
            let first_bio: u64 = field!(request, request_bio);

            // Of requests that were merged, the first with an owner in scope gives the span its own.
            let shared = &mut running.scratch()?.aggregation;
            (shared.first, shared.owner) = (first_bio, 0);
            repeat(MAX_BIOS, move |_| {
                let bio = volatile(&shared.first);
                if let Some(held) = table.take(key_of(bio)) {
                    match volatile(&shared.owner) {
                        0 => {
                            shared.owner = bio;
                            held.publish(key_of(bio));
                        }
                        _ => held.release(),
                    }
                }
                shared.first = field!(bio, bio_next);
                volatile(&shared.first) == 0
            });
            let submitted = table.take(key_of(volatile(&running.scratch()?.aggregation.owner)));
            let Some(mut hit) = running.hit(table.pairing.slot) else {
                submitted?.release();
                return None;
            };

            let key = key_of(request);
            if let Some(earlier) = table.take(key) {
                if submitted.is_none() && is_requeued(&earlier, request) {
                    earlier.publish(key);
                    return None;
                }
                running.count_unpaired(hit.slot);
                earlier.release();
            }
            // The new entry is in the buckets of its own key, and takes over the saved stack.
            let held = match submitted {
                Some(submitted) => {
                    let mut held = table.take_or_claim(key);
                    if let Some(held) = &mut held {
                        held.entry.span = submitted.entry.span;
                        submitted.entry.span.stack = Default::default();
                    }
                    submitted.release();
                    held
                }
                // A flush or a driver's own command has no bio, and belongs to whoever issues it.
                None if first_bio == 0 && scope::in_scope(BtfPointer::current().ids()) => {
                    save_current(table, &mut hit, context, key)
                }
                None => return None,
            };
            let Some(mut held) = held else {
                hit.lose();
                return None;
            };
            held.restore_owner(&mut hit);
            stage(&hit, request);
            held.save_record(&hit, hit.template.size as u8 as usize % 64);
            held.entry.span.start_ns = now_ns();
            held.publish(key);
            Some(())
        },
    )
}

/// A request's address is reused, and the kernel can skip the program at a completion. A requeued
/// request may have completed in part, but it still ends at the same sector.
#[inline(always)]
fn is_requeued(earlier: &HeldSpan, request: u64) -> bool {
    let (sector, bytes): (i64, u32) = (
        field!(request, request_sector),
        field!(request, request_data_len),
    );
    let earlier_bytes = earlier.field(block_io::DEV) >> 32;
    earlier.field(block_io::SECTOR) + earlier_bytes / 512
        == sector.max(0) as u64 + u64::from(bytes / 512)
}

#[inline(always)]
fn stage(hit: &Hit<ISSUE>, request: u64) {
    let queue: u64 = field!(request, request_q);
    let disk: u64 = field!(queue, queue_disk);
    let (major, minor): (u32, u32) = (field!(disk, disk_major), field!(disk, disk_first_minor));
    let sector: i64 = field!(request, request_sector);
    let staged = hit.staged;
    staged.set(RAW + block_io::DEV, major << 20 | minor);
    staged.set::<u32>(RAW + block_io::BYTES, field!(request, request_data_len));
    // A request with no data has the sector -1.
    staged.set(RAW + block_io::SECTOR, sector.max(0));
    staged.set(
        RAW + block_io::RWBS,
        block_io::rwbs(field!(request, request_cmd_flags)),
    );
    staged.set(RAW + block_io::ERROR, 0u64);
}

/// `block_rq_complete(request, status, bytes)`, mostly in an interrupt. A request can complete in parts.
#[inline(always)]
pub fn complete(context: Context) -> Option<()> {
    hit::run::<COMPLETE, _>(
        |_| None,
        #[inline(always)]
        |running| {
            let table = SpanTable::of(running.table, SpanTableId::BLOCK_IO)?;
            let request = address(context);
            let key = key_of(request);
            let Some(mut held) = table.take(key) else {
                // One that only asks for a flush completes with no issue of its own.
                table.take(key_of(field!(request, request_bio)))?.release();
                return None;
            };
            let error = block_io::errno(context.word::<8>() as u8).wrapping_neg();
            if error != 0 {
                held.set_field(block_io::ERROR, error);
            }
            if (context.word::<16>() as u32) < field!(request, request_data_len) {
                held.publish(key);
                return None;
            }
            if !running.is_left_out()
                && let Some(mut hit) = running.hit(table.pairing.slot)
            {
                held.restore_owner(&mut hit);
                hit.stack = held.saved_stack();
                let sample = held.restore_record(&hit, 0);
                if let Some(action) = hit.decide(context) {
                    open::send(&mut hit, context, action, sample);
                }
            }
            held.release();
            Some(())
        },
    )
}
