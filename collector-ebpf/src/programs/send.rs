//! Makes a `PERF_RECORD_SAMPLE` of a kept hit, and writes it to this CPU's BPF ring.

use core::ffi::c_void;

use aya_ebpf::bindings::{BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated as helper;
use collector_ebpf::record::{
    CGROUP, CONTEXT_KERNEL, MISC_KERNEL, MISC_USER, PERF_RECORD_SAMPLE, RAW, RAW_LIMIT, RAW_SIZE,
    SampleHead,
};
use collector_ebpf::state::{CLASSIC_LEVEL, LEVELS, RingWakeup};
use collector_ebpf::table::{MAX_CHANNELS, RecordTemplate, RuleAction};

use crate::helpers::{Context, constant, now_ns};
use crate::hit::{Hit, SampleFields, UPROBE_LEVEL};
use crate::maps::{RINGS, setting};
use crate::staged::{StagedRecord, below};
use crate::task::BtfPointer;

const HEAD: usize = size_of::<SampleHead>();
/// A raw record that takes at most this much with its size field and the cgroup is built in the ring.
const IN_PLACE: usize = 80;

impl SampleFields {
    #[inline(always)]
    fn time(&self) -> u64 {
        if self.time_ns == 0 {
            now_ns()
        } else {
            self.time_ns
        }
    }
}

impl<const LEVEL: usize> Hit<LEVEL> {
    /// Writes the sample, with the staged raw record, to the action's ring, and counts it.
    #[inline(always)]
    pub fn send(
        &mut self,
        context: Context,
        action: &RuleAction,
        sample: SampleFields,
    ) -> Option<()> {
        if self.cgroup_size() != 0 && !self.has_other_owner {
            self.staged.set(CGROUP, BtfPointer::current().cgroup_id());
        }
        let channel = below(action.channel.into(), MAX_CHANNELS);
        let ring = RINGS.get(self.cpu * MAX_CHANNELS as u32 + channel as u32);
        let written = ring.filter(|_| !self.could_deadlock()).is_some_and(
            #[inline(always)]
            |ring| {
                let ring = core::ptr::from_ref(ring).cast_mut().cast();
                self.write(context, ring, channel, &sample)
            },
        );
        match written {
            true => self.count(|hit_counts| &mut hit_counts.sent),
            false => self.lose(),
        }
        self.trigger(action)
    }

    /// The size of the `PERF_SAMPLE_CGROUP` that ends the sample: 8, or 0.
    #[inline(always)]
    fn cgroup_size(&self) -> usize {
        const FLAG: u16 = RecordTemplate::SAMPLES_CGROUP;
        usize::from((self.template.flags & FLAG) / (FLAG / 8))
    }

    /// Whether the hit may come from inside a raw or uprobe program that holds the ring's lock. The
    /// kernel keeps only classic programs from nesting in each other.
    #[inline(always)]
    fn could_deadlock(&self) -> bool {
        if LEVEL != CLASSIC_LEVEL || self.template.flags & RecordTemplate::IN_SPIN_LOCK == 0 {
            return false;
        }
        let others = (0..LEVELS).filter(|&level| level != CLASSIC_LEVEL);
        others.fold(0, |busy, level| busy | self.state.busy[level]) != 0
    }

    #[inline(always)]
    fn write(
        &mut self,
        context: Context,
        ring: *mut c_void,
        channel: usize,
        sample: &SampleFields,
    ) -> bool {
        let staged = self.staged;
        let mut stacks =
            self.template.flags & (RecordTemplate::KERNEL_STACK | RecordTemplate::USER_STACK);
        // The size field and the record together fill whole words.
        let mut padded = 0;
        if sample.raw != 0 {
            let length = below(sample.raw, RAW_LIMIT);
            padded = (length + 4).next_multiple_of(8);
            staged.set(RAW + length, 0u64);
            // Beside a uprobe's trap the copy is nothing, and those programs are short of stack.
            let body = padded + self.cgroup_size();
            if LEVEL != UPROBE_LEVEL && stacks == 0 && body <= IN_PLACE {
                staged.set::<u64>(RAW_SIZE + padded, staged.get(CGROUP));
                return self.build_in_ring(ring, channel, sample, body);
            }
            staged.set(RAW_SIZE, padded as u32 - 4);
        }

        let (mut start, mut size, mut sample) = (RAW_SIZE, 0, *sample);
        if stacks != 0 {
            if (sample.ip as i64) > 0 {
                // A hit in user space has no kernel stack.
                stacks &= !RecordTemplate::KERNEL_STACK;
            }
            (start, size) = self.callchain(context, stacks);
            if Self::IS_RAW_EVENT && size > 16 && staged.get::<u64>(start + 8) == CONTEXT_KERNEL {
                sample.ip = staged.get(start + 16);
            }
            if LEVEL == CLASSIC_LEVEL
                && setting!(arm64) != 0
                && self.template.flags & RecordTemplate::LINK_REGISTER != 0
            {
                size += staged.put_link_register(start + size);
            }
            if sample.raw != 0 {
                start = staged.move_before_raw(start, size);
            }
        }
        let start = below(start - HEAD, RAW_SIZE);
        let size = below(HEAD + size + padded, RAW_LIMIT);
        staged.set::<u64>(start + size, staged.get(CGROUP));
        let size = size + self.cgroup_size();
        self.put_head(staged.from(start), &sample, size, sample.time());
        let wakeup = wakeup_flag(&mut self.state.rings[channel], size);
        // SAFETY: the verifier checks the map's type and the bounds.
        unsafe { helper::bpf_ringbuf_output(ring, staged.at(start), size as u64, wakeup) == 0 }
    }

    /// Spares the call to `memcpy` that `bpf_ringbuf_output` makes.
    #[inline(always)]
    fn build_in_ring(
        &mut self,
        ring: *mut c_void,
        channel: usize,
        sample: &SampleFields,
        padded: usize,
    ) -> bool {
        let time_ns = sample.time();
        // The verifier must know the size of a reservation. Where paths of several sizes meet, that of
        // Linux 7.3 takes ten times as long over the program, so each size has its own copy of the code.
        macro_rules! by_size {
            ($($size:literal)*) => {
                match padded {
                    $($size => self.reserve::<$size>(ring, channel, sample, time_ns),)*
                    _ => self.reserve::<16>(ring, channel, sample, time_ns),
                }
            };
        }
        const { assert!(IN_PLACE == 80) };
        by_size!(80 72 64 56 48 40 32 24)
    }

    #[inline(always)]
    fn reserve<const PADDED: usize>(
        &mut self,
        ring: *mut c_void,
        channel: usize,
        sample: &SampleFields,
        time_ns: u64,
    ) -> bool {
        let size = HEAD + PADDED;
        // SAFETY: the verifier checks the map's type.
        let record = unsafe { helper::bpf_ringbuf_reserve(ring, size as u64, 0) };
        if record.is_null() {
            return false;
        }
        let reserved = StagedRecord::reserved(record);
        self.put_head(reserved, sample, size, time_ns);
        reserved.set(HEAD, (PADDED - 4 - self.cgroup_size()) as u32);
        for offset in (0..PADDED - 8).step_by(8) {
            reserved.set::<u64>(HEAD + 4 + offset, self.staged.get(RAW + offset));
        }
        reserved.set::<u32>(size - 4, self.staged.get(RAW + PADDED - 8));
        let wakeup = wakeup_flag(&mut self.state.rings[channel], size);
        // SAFETY: it is the reservation from above, and it is not used again.
        unsafe { helper::bpf_ringbuf_submit(record, wakeup) };
        // It keeps the compiler from merging the copies' ends.
        constant::<PADDED>();
        true
    }

    #[inline(always)]
    fn put_head(&self, place: StagedRecord, sample: &SampleFields, size: usize, time_ns: u64) {
        let in_user_space = !Self::IS_RAW_EVENT && (sample.ip as i64) >= 0;
        // SAFETY: the verifier checks the bounds, and the place is a multiple of 8.
        let head = unsafe { &mut *place.at::<SampleHead>(0) };
        head.kind = PERF_RECORD_SAMPLE;
        head.misc = if in_user_space {
            MISC_USER
        } else {
            MISC_KERNEL
        };
        head.size = size as u16;
        head.id = self.slot.sample_id();
        head.ip = sample.ip;
        head.pid = self.ids.pid;
        head.tid = self.ids.tid;
        head.time_ns = time_ns;
        head.cpu = self.cpu.into();
        head.period = sample.period;
    }
}

/// Wakes the reader once a watermark of bytes has been written, and leaves the rest to its timer.
/// A wakeup for each record would be dear, and would itself cause events. A nested program can
/// undo another's addition, which only delays a wakeup by that one record.
#[inline(always)]
fn wakeup_flag(ring: &mut RingWakeup, size: usize) -> u64 {
    ring.unannounced += size as u32;
    if ring.unannounced < ring.watermark {
        return BPF_RB_NO_WAKEUP.into();
    }
    ring.unannounced = 0;
    BPF_RB_FORCE_WAKEUP.into()
}
