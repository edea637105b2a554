//! Creates a channel's rings.

use std::os::fd::AsFd;

use anyhow::{Context, Result};
use aya::maps::MapData;
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_RINGBUF;
use bytesize::ByteSize;
use collector_ebpf::table::MAX_CHANNELS;

use super::{LoadedBpf, data, side_by_side, syscall};
use crate::kernel::ring::Ring;

/// The reader is woken when this share of a ring has been written, or this many bytes.
const WAKE_AT_SHARE: usize = 8;
const WAKE_AT_MOST: usize = 1 << 20;

impl LoadedBpf {
    /// Gives `channel` a ring of `size` bytes on each of `cpus`, and returns them in that order.
    pub fn add_rings(&self, channel: usize, cpus: &[u32], size: usize) -> Result<Vec<Ring>> {
        let outer = data(&self.ebpf, "RINGS")?.fd().as_fd();
        let watermark = (size / WAKE_AT_SHARE).min(WAKE_AT_MOST) as u32;
        for &cpu in cpus {
            self.counts.set_watermark(cpu, channel, watermark);
        }
        let ring = |&cpu: &u32| {
            let definition =
                aya_obj::Map::new_from_params(BPF_MAP_TYPE_RINGBUF as u32, 0, 0, size as u32, 0);
            let map = MapData::create(definition, "perfsieve_ring", None)?;
            let ring = Ring::of_bpf(map.fd(), size)?;
            let index = cpu * MAX_CHANNELS as u32 + channel as u32;
            syscall::set_inner_map(outer, &index, map.fd().as_fd())?;
            Ok(ring)
        };
        side_by_side(cpus, ring).with_context(|| {
            let (count, size) = (cpus.len(), ByteSize(size as u64));
            format!("cannot make {count} rings of {size}; ask for smaller ones with -m")
        })
    }
}
