//! Spans between two tracepoints or probes: `--until`, `span:lock` and functions.

use collector_ebpf::hash_table::KeyHash;
use collector_ebpf::key::KeyLayout;
use collector_ebpf::record::{CPU, PID, RAW, TID};
use collector_ebpf::scope::TracepointCookie;
use collector_ebpf::span::{SpanPairing, SpanRole, SpanTableId};
use collector_ebpf::state::CLASSIC_LEVEL;
use collector_ebpf::table::{EventSlot, RecordTemplate};

use super::open::{self, SpanTable};
use crate::helpers::{Context, ip_offset, now_ns, read_kernel, read_user_sleeping};
use crate::hit::{self, StackSource, UPROBE_LEVEL};
use crate::maps::setting;
use crate::probes::ProbeArguments;
use crate::staged::{StagedRecord, below};
use crate::task::BtfPointer;
use crate::{key, scope, tracepoints};

/// A hit at a site that begins or ends a span.
struct SiteHit {
    slot: EventSlot,
    role: SpanRole,
    /// For a function: what tells this call from the others of its process.
    frame: u64,
    /// For a function's own return: its result, and where it returns to.
    result: u64,
    caller: u64,
}

/// A classic tracepoint program that begins a span.
#[inline(always)]
pub fn begin_at_tracepoint(context: Context) -> Option<()> {
    begin::<CLASSIC_LEVEL>(context, &tracepoint_site(context), |template, staged| {
        let (size, registers) = tracepoints::stage(context, template, staged);
        (size, read_kernel(registers + ip_offset()))
    })
}

#[inline(always)]
pub fn end_at_tracepoint(context: Context) -> Option<()> {
    end::<CLASSIC_LEVEL>(context, &tracepoint_site(context), |template, staged| {
        tracepoints::stage(context, template, staged);
    })
}

#[inline(always)]
fn tracepoint_site(context: Context) -> SiteHit {
    let cookie = context.cookie();
    SiteHit {
        slot: TracepointCookie(cookie).slot(),
        role: SpanRole::of_cookie(cookie),
        frame: 0,
        result: 0,
        caller: 0,
    }
}

/// A uprobe's or a kprobe's program, whose cookie says whether it begins or ends a span.
#[inline(always)]
pub fn at_probe<const LEVEL: usize>(context: Context) -> Option<()> {
    let role = SpanRole::of_cookie(context.cookie());
    let is_function = role.table == SpanTableId::FUNCTIONS;
    if (is_function || !role.has(SpanRole::END)) && !scope::in_scope(BtfPointer::current().ids()) {
        return None;
    }
    let arguments = ProbeArguments::read::<LEVEL>(context)?;
    let mut site = SiteHit {
        slot: arguments.slot,
        role,
        frame: 0,
        result: arguments.values[0],
        caller: 0,
    };
    if is_function {
        locate_frame::<LEVEL>(context, &mut site);
    }
    if role.has(SpanRole::END) {
        end::<LEVEL>(context, &site, |template, staged| {
            arguments.stage::<LEVEL>(context, template, staged);
        })
    } else {
        begin::<LEVEL>(context, &site, |template, staged| {
            arguments.stage::<LEVEL>(context, template, staged)
        })
    }
}

/// A function's entry and its `ret` have the same stack pointer.
#[inline(always)]
fn locate_frame<const LEVEL: usize>(context: Context, site: &mut SiteHit) {
    let is_x86 = setting!(arm64) == 0;
    // `sp`, and the register in which Go keeps the goroutine: `r14` or `x28`.
    let (sp, goroutine) = match is_x86 {
        true => (context.word::<152>(), context.word::<8>()),
        false => (context.word::<248>(), context.word::<224>()),
    };
    let after_return = site.role.has(SpanRole::AFTER_RETURN);
    site.frame = sp - if is_x86 && after_return { 8 } else { 0 };
    if LEVEL != UPROBE_LEVEL {
        return;
    }
    if site.role.has(SpanRole::GOROUTINE) {
        // A goroutine starts with the two ends of its stack.
        let depth = read_user_sleeping(goroutine + 8, 8).wrapping_sub(site.frame);
        site.frame = KeyHash(goroutine).then(0).then(depth).0;
    }
    if site.role.has(SpanRole::END) && !after_return {
        site.caller = match is_x86 {
            true => read_user_sleeping(sp, 8),
            // Pointer authentication signs `x30` in its upper bits.
            false => context.word::<240>() << 16 >> 16,
        };
    }
}

#[inline(always)]
fn key_of(table: SpanTable, layout: &KeyLayout, site: &SiteHit, staged: StagedRecord) -> u64 {
    let task = BtfPointer::current();
    let mut hash = key::build(staged, layout);
    if table.has(SpanPairing::BY_THREAD) {
        hash = hash.then(task.key(staged));
    }
    if site.role.table == SpanTableId::FUNCTIONS {
        // Not the thread: a coroutine can return in another.
        let function = u64::from(task.ids().pid) << 16 | u64::from(site.slot.0);
        hash = hash.then(site.frame).then(function);
    }
    hash.key()
}

/// Stages the generic fields that `--match` can name.
#[inline(always)]
fn put_ids(staged: StagedRecord, cpu: u32) {
    let ids = BtfPointer::current().ids();
    staged.set(CPU, cpu);
    staged.set(PID, ids.pid);
    staged.set(TID, ids.tid);
}

/// `stage` builds the record, and returns its length and the address of the site.
#[inline(always)]
fn begin<const LEVEL: usize>(
    context: Context,
    site: &SiteHit,
    stage: impl FnOnce(&RecordTemplate, StagedRecord) -> (usize, u64),
) -> Option<()> {
    let task = BtfPointer::current();
    if !scope::in_scope(task.ids()) {
        return None;
    }
    hit::run::<LEVEL, _>(
        |_| Some(site.slot),
        #[inline(always)]
        |running| {
            let table = SpanTable::of_site(running.table, site.role.table, site.slot)?;
            let mut hit = running.hit(site.slot)?;
            let (size, ip) = stage(hit.template, hit.staged);
            if hit.template.result_at != 0 {
                hit.staged
                    .set(RAW + below(hit.template.result_at.into(), 4096), 0u64);
            }
            put_ids(hit.staged, hit.cpu);
            let key = key_of(table, &table.pairing.begin_key, site, hit.staged);
            let Some(mut held) = table.take_or_claim(key) else {
                hit.lose();
                return None;
            };
            if table.has(SpanPairing::SAVES_STACK) && held.save_stack(&hit, context, key).is_none()
            {
                held.release();
                hit.lose();
                return None;
            }
            held.save_owner(&mut hit, task);
            held.save_record(&hit, size);
            held.entry.span.ip = ip;
            // A Go function starts again after it has grown its stack.
            let continues = table.has(SpanPairing::CONTINUES) || site.role.has(SpanRole::GOROUTINE);
            if held.is_open() && !continues {
                running.count_unpaired(site.slot);
            }
            if !(held.is_open() && table.has(SpanPairing::CONTINUES)) {
                held.entry.span.start_ns = now_ns();
            }
            held.publish(key);
            Some(())
        },
    )
}

/// With `--match`, any task or interrupt can end a span. `stage` builds the end's own record.
#[inline(always)]
fn end<const LEVEL: usize>(
    context: Context,
    site: &SiteHit,
    stage: impl FnOnce(&RecordTemplate, StagedRecord),
) -> Option<()> {
    hit::run::<LEVEL, _>(
        |_| Some(site.slot),
        #[inline(always)]
        |running| {
            let table = SpanTable::of_site(running.table, site.role.table, site.slot)?;
            let in_scope = || scope::in_scope(BtfPointer::current().ids());
            if table.has(SpanPairing::BY_THREAD) && !in_scope() {
                return None;
            }
            let (staged, layout) = (StagedRecord::of(running.scratch()?), &table.pairing.end_key);
            if layout.number_count | layout.text_count != 0 {
                stage(&table.pairing.end, staged);
                put_ids(staged, running.cpu);
            }
            let Some(held) = table.take(key_of(table, layout, site, staged)) else {
                if !site.role.has(SpanRole::SHARED) && in_scope() {
                    running.count_unpaired(site.slot);
                }
                return None;
            };
            if !running.is_left_out()
                && let Some(mut hit) = running.hit(site.slot)
            {
                held.restore_owner(&mut hit);
                hit.stack = match table.has(SpanPairing::SAVES_STACK) {
                    true => held.saved_stack(),
                    false => StackSource::Current {
                        caller: site.caller,
                    },
                };
                let sample = held.restore_record(&hit, site.result);
                if let Some(action) = hit.decide(context) {
                    open::send(&mut hit, context, action, sample);
                }
            }
            held.release();
            Some(())
        },
    )
}
