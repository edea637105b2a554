//! Lowers a thread's wakeup latency, through `sched_setattr`.

/// The shortest time slice that the kernel grants.
const SLICE_NS: u64 = 100_000;

/// Asks for short time slices for this thread. From Linux 6.12 such a thread preempts a flooding one
/// when it wakes, with no larger share of the CPU. Older kernels ignore the request.
pub fn prefer_short_slices() {
    let size = size_of::<libc::sched_attr>() as u32;
    // SAFETY: all zeroes is a valid attribute, and both calls get its true size.
    unsafe {
        let mut attr: libc::sched_attr = std::mem::zeroed();
        let known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, size, 0) == 0;
        if known && attr.sched_policy == libc::SCHED_OTHER as u32 {
            attr.sched_runtime = SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0);
        }
    }
}
