//! Spans between two tracepoints or probes: `--until`, `span:lock` and functions.

use collector_ebpf::key::KeyLayout;
use collector_ebpf::record::{CPU, PID, RAW, TID};
use collector_ebpf::span::{MAX_SPAN_TABLES, SpanPairing, SpanRole, SpanTableId};
use collector_ebpf::state::CLASSIC_LEVEL;
use collector_ebpf::table::{EventSlot, RecordTemplate};

use super::open::{self, SpanTable};
use crate::calls::Call;
use crate::helpers::{Context, ip_offset, now_ns, opaque, read_kernel, repeat};
use crate::hit::{self, StackSource, UPROBE_LEVEL};
use crate::probes::{ProbeArguments, add_caller};
use crate::staged::{StagedRecord, TopFrames, below};
use crate::task::BtfPointer;
use crate::{key, scope, tracepoints};

/// A hit at a site that begins or ends a span.
struct SiteHit {
    slot: EventSlot,
    role: SpanRole,
    call: Call,
    /// For a function's return.
    result: u64,
    stack: StackSource,
}

/// A classic tracepoint program that begins spans.
#[inline(always)]
pub fn begin_at_tracepoint(context: Context) -> Option<()> {
    for_each_span(
        context,
        0,
        #[inline(always)]
        |site| {
            begin::<CLASSIC_LEVEL>(context, site, |template, staged| {
                let (size, registers) = tracepoints::stage(context, template, staged);
                (size, read_kernel(registers + ip_offset()))
            })
        },
    )
}

#[inline(always)]
pub fn end_at_tracepoint(context: Context) -> Option<()> {
    for_each_span(
        context,
        SpanRole::END,
        #[inline(always)]
        |site| {
            end::<CLASSIC_LEVEL>(context, site, |template, staged| {
                tracepoints::stage(context, template, staged);
            })
        },
    )
}

/// The kernel attaches a program to a tracepoint only once, so one link serves all the spans that
/// begin there, and one all that end there. Its cookie is the tracepoint's id.
#[inline(always)]
fn for_each_span(context: Context, flags: u8, body: impl Fn(&SiteHit) -> Option<()>) -> Option<()> {
    repeat(MAX_SPAN_TABLES as u32, move |index| {
        let table = below(opaque(index.into()) as usize, MAX_SPAN_TABLES);
        let Some(rules) = hit::published() else {
            return true;
        };
        let table = SpanTableId(rules.pair_tables[table]);
        let pairing = &rules.spans[below(table.index(), MAX_SPAN_TABLES)];
        if table == SpanTableId::default() {
            return true;
        }
        let id = pairing.tracepoints[usize::from(flags == SpanRole::END)];
        if u64::from(id) == context.cookie() {
            body(&SiteHit {
                slot: pairing.slot,
                role: SpanRole { table, flags },
                call: Call::default(),
                result: 0,
                stack: StackSource::current(TopFrames::default()),
            });
        }
        false
    });
    Some(())
}

/// A uprobe's or a kprobe's program, whose cookie says whether it begins or ends a span.
#[inline(always)]
pub fn at_probe<const LEVEL: usize>(context: Context) -> Option<()> {
    let role = SpanRole::of_cookie(context.cookie());
    let is_function = role.table == SpanTableId::FUNCTIONS;
    if (is_function || !role.has(SpanRole::END)) && !scope::in_scope(BtfPointer::current().ids()) {
        return None;
    }
    let mut values = ProbeArguments::room();
    let mut arguments = ProbeArguments::read::<LEVEL>(context, &mut values)?;
    arguments.locate_call::<LEVEL>(context)?;
    let role = SpanRole::of_cookie(context.cookie());
    let site = SiteHit {
        slot: arguments.slot,
        role,
        call: arguments.call,
        result: arguments.values[0],
        stack: arguments.stack::<LEVEL>(),
    };
    if role.has(SpanRole::END) {
        end::<LEVEL>(context, &site, |template, staged| {
            arguments.stage::<LEVEL>(template, staged);
        })
    } else {
        begin::<LEVEL>(context, &site, |template, staged| {
            arguments.stage::<LEVEL>(template, staged)
        })
    }
}

#[inline(always)]
fn key_of(table: SpanTable, layout: &KeyLayout, site: &SiteHit, staged: StagedRecord) -> u64 {
    let task = BtfPointer::current();
    let mut hash = key::build(staged, layout);
    if table.has(SpanPairing::BY_THREAD) {
        // The kernel soon gives the address of a dead task to another.
        hash = hash.then(task.key(staged)).then(task.ids().tid.into());
    }
    if site.role.table == SpanTableId::FUNCTIONS {
        hash = site.call.add_to(hash, site.slot);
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
            hit.stack = site.stack;
            add_caller(context, &mut hit);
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
            let span = &mut held.entry.span;
            (span.ip, span.return_address) = (ip, site.call.return_address as u32);
            let stays_put = LEVEL == UPROBE_LEVEL
                && site.role.table == SpanTableId::FUNCTIONS
                && !site.role.has(SpanRole::GOROUTINE);
            span.stack_pointer = site.call.frame * u64::from(stays_put);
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
            let span = &held.entry.span;
            if site.role.table == SpanTableId::FUNCTIONS
                && !span.returns_to(site.call.return_address)
            {
                running.count_unpaired(site.slot);
            } else if !running.is_left_out()
                && let Some(mut hit) = running.hit(site.slot)
            {
                held.restore_owner(&mut hit);
                hit.stack = match table.has(SpanPairing::SAVES_STACK) {
                    true => held.saved_stack(),
                    // The exit may be in a function that this one has jumped to.
                    false => StackSource::current(TopFrames {
                        first: span.ip * u64::from(LEVEL == UPROBE_LEVEL),
                        caller: site.call.return_address,
                    }),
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
