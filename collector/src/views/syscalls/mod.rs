//! Shows system calls as C would write them, and sums them up by call.

mod arguments;
mod call;
mod constants;
mod socket_address;
mod summary;

pub use self::call::CallPrinter;
pub use self::summary::CallSummary;
use crate::spec::syscalls::MAX_ERRNO;

/// The name of the error that a call's result stands for, if it is one.
fn errno_name(ret: i64) -> Option<std::borrow::Cow<'static, str>> {
    (-MAX_ERRNO..0).contains(&ret).then(|| {
        let name = syscalls::Errno::new(-ret as i32).name();
        name.map_or_else(|| format!("E{}", -ret).into(), Into::into)
    })
}
