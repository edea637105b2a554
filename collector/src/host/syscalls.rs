//! The numbers of the system calls, which their tracepoints' formats do not give.

use syscalls::Sysno;

/// Tracepoints are named after the kernel's function, which for these is not the call's name.
const FUNCTIONS: [(&str, &str); 8] = [
    ("newstat", "stat"),
    ("newlstat", "lstat"),
    ("newfstat", "fstat"),
    ("newfstatat", "fstatat"),
    ("newuname", "uname"),
    ("sendfile64", "sendfile"),
    ("umount", "umount2"),
    ("fadvise64_64", "fadvise64"),
];

/// The name of the call that the kernel's `function` serves.
pub fn name_of_call(function: &str) -> &str {
    number(function)
        .and_then(|number| Sysno::new(number.into()))
        .map_or(function, |call| call.name())
}

/// The number of the call that the kernel's `function` serves, if we know it. An unknown one is
/// newer than we are, and is attached like any other tracepoint.
pub fn number(function: &str) -> Option<u16> {
    let renamed = FUNCTIONS.iter().find(|(name, _)| *name == function);
    let known = |name: &str| name.parse::<Sysno>().ok();
    let call = known(function).or_else(|| known(renamed?.1))?;
    call.id().try_into().ok()
}
