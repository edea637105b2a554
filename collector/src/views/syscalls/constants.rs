//! The names of the flags and constants that the common calls take.

use crate::tracefmt::put;

type Names = &'static [(u32, &'static str)];

/// An argument that is one of `values` in the bits of `mask`, with any of `flags`.
pub struct Constants {
    mask: u32,
    values: Names,
    /// A flag of several bits comes before its parts. One of no bits names the value 0.
    flags: Names,
}

/// The names, with this architecture's values.
macro_rules! names {
    ($($name:ident)*) => { &[$((libc::$name as u32, stringify!($name))),*] };
}

const fn one_of(values: Names) -> Constants {
    both(u32::MAX, values, &[])
}

const fn any_of(flags: Names) -> Constants {
    both(0, &[], flags)
}

const fn both(mask: u32, values: Names, flags: Names) -> Constants {
    Constants {
        mask,
        values,
        flags,
    }
}

impl Constants {
    /// As in `O_WRONLY|O_CREAT`. What has no name is a number.
    pub fn put(&self, out: &mut Vec<u8>, value: u32) {
        let (start, mut rest) = (out.len(), value);
        let mut add = |name: &str| {
            out.extend((out.len() > start).then_some(b'|'));
            out.extend_from_slice(name.as_bytes());
        };
        if let Some((_, name)) = (self.values.iter()).find(|known| known.0 == value & self.mask) {
            add(name);
            rest &= !self.mask;
        }
        for &(bits, name) in self.flags {
            if rest & bits == bits && (bits != 0 || value == 0) {
                add(name);
                rest &= !bits;
            }
        }
        match (out.len() > start, rest) {
            (true, 0) => {}
            (false, _) if rest == 0 || self.flags.is_empty() => {
                put::signed(out, (rest as i32).into())
            }
            (has_names, _) => {
                out.extend(has_names.then_some(b'|'));
                put::address(out, rest.into());
            }
        }
    }
}

/// The names that the argument of `call` at `index`, which is called `name`, can take.
pub fn of_argument(call: &str, index: usize, name: &str) -> Option<&'static Constants> {
    Some(match (call, index) {
        ("open", 1) | ("openat" | "open_by_handle_at", 2) => &OPEN,
        ("pipe2" | "eventfd2" | "timerfd_create", 1) | ("dup3", 2) => &DESCRIPTOR,
        ("epoll_create1" | "inotify_init1", 0) | ("signalfd4", 3) => &DESCRIPTOR,
        ("access", 1) | ("faccessat" | "faccessat2", 2) => &ACCESS,
        ("faccessat2", 3) => &ACCESS_AT,
        ("newfstatat" | "fstatat" | "utimensat", 3) | ("statx", 2) => &AT,
        ("fchownat" | "linkat" | "execveat", 4) => &AT,
        ("unlinkat", 2) => &UNLINK,
        ("renameat2", 4) => &RENAME,
        ("lseek", 2) => &SEEK,
        ("fcntl", 1) => &FCNTL,
        ("flock", 1) => &FLOCK,
        ("mmap" | "mprotect" | "pkey_mprotect", 2) => &PROTECTION,
        ("mmap", 3) => &MAP,
        ("madvise", 2) => &ADVICE,
        ("socket" | "socketpair", 0) => &ADDRESS_FAMILIES,
        ("socket" | "socketpair", 1) => &SOCKET_TYPE,
        ("accept4", 3) => &ACCEPT,
        ("shutdown", 1) => &SHUTDOWN,
        ("sendto" | "recvfrom" | "sendmmsg" | "recvmmsg", 3) | ("sendmsg" | "recvmsg", 2) => {
            &MESSAGE
        }
        ("epoll_ctl", 1) => &EPOLL_CTL,
        ("futex", 1) => &FUTEX,
        ("clone" | "unshare", 0) | ("setns", 1) => &CLONE,
        ("wait4", 2) | ("waitid", 3) => &WAIT,
        ("rt_sigprocmask", 0) => &SIGNAL_MASK,
        ("prlimit64", 1) | ("getrlimit" | "setrlimit", 0) => &RESOURCE,
        _ if name == "sig" => &SIGNAL,
        _ if name == "which_clock" || name == "clockid" => &CLOCK,
        _ => return None,
    })
}

static OPEN: Constants = both(
    3,
    names!(O_RDONLY O_WRONLY O_RDWR),
    names!(
        O_CREAT O_EXCL O_NOCTTY O_TRUNC O_APPEND O_NONBLOCK O_SYNC O_DSYNC O_ASYNC O_DIRECT O_TMPFILE
        O_DIRECTORY O_NOFOLLOW O_NOATIME O_CLOEXEC O_PATH
    ),
);
static DESCRIPTOR: Constants = any_of(names!(O_NONBLOCK O_DIRECT O_CLOEXEC));
static ACCESS: Constants = any_of(names!(F_OK R_OK W_OK X_OK));
static ACCESS_AT: Constants = any_of(names!(AT_SYMLINK_NOFOLLOW AT_EACCESS AT_EMPTY_PATH));
static AT: Constants = any_of(names!(
    AT_SYMLINK_NOFOLLOW AT_SYMLINK_FOLLOW AT_NO_AUTOMOUNT AT_EMPTY_PATH
));
static UNLINK: Constants = any_of(names!(AT_REMOVEDIR));
static RENAME: Constants = any_of(names!(RENAME_NOREPLACE RENAME_EXCHANGE RENAME_WHITEOUT));
static SEEK: Constants = one_of(names!(SEEK_SET SEEK_CUR SEEK_END SEEK_DATA SEEK_HOLE));
static FCNTL: Constants = one_of(names!(
    F_DUPFD F_GETFD F_SETFD F_GETFL F_SETFL F_GETLK F_SETLK F_SETLKW F_SETOWN F_GETOWN F_OFD_GETLK
    F_OFD_SETLK F_OFD_SETLKW F_DUPFD_CLOEXEC F_SETPIPE_SZ F_GETPIPE_SZ F_ADD_SEALS F_GET_SEALS
));
static FLOCK: Constants = any_of(names!(LOCK_SH LOCK_EX LOCK_NB LOCK_UN));
static PROTECTION: Constants = any_of(names!(PROT_NONE PROT_READ PROT_WRITE PROT_EXEC));
static MAP: Constants = both(
    0xf,
    names!(MAP_SHARED MAP_PRIVATE MAP_SHARED_VALIDATE),
    names!(
        MAP_FIXED MAP_ANONYMOUS MAP_GROWSDOWN MAP_DENYWRITE MAP_LOCKED MAP_NORESERVE MAP_POPULATE
        MAP_NONBLOCK MAP_STACK MAP_HUGETLB MAP_FIXED_NOREPLACE
    ),
);
static ADVICE: Constants = one_of(names!(
    MADV_NORMAL MADV_RANDOM MADV_SEQUENTIAL MADV_WILLNEED MADV_DONTNEED MADV_FREE MADV_REMOVE
    MADV_DONTFORK MADV_DOFORK MADV_HUGEPAGE MADV_NOHUGEPAGE MADV_DONTDUMP MADV_DODUMP
));
pub static ADDRESS_FAMILIES: Constants = one_of(names!(
    AF_UNSPEC AF_UNIX AF_INET AF_INET6 AF_NETLINK AF_PACKET AF_ALG AF_VSOCK
));
static SOCKET_TYPE: Constants = both(
    0xf,
    names!(SOCK_STREAM SOCK_DGRAM SOCK_RAW SOCK_SEQPACKET),
    ACCEPT.flags,
);
static ACCEPT: Constants = any_of(names!(SOCK_CLOEXEC SOCK_NONBLOCK));
static SHUTDOWN: Constants = one_of(names!(SHUT_RD SHUT_WR SHUT_RDWR));
static MESSAGE: Constants = any_of(names!(
    MSG_OOB MSG_PEEK MSG_DONTROUTE MSG_TRUNC MSG_DONTWAIT MSG_EOR MSG_WAITALL MSG_ERRQUEUE
    MSG_NOSIGNAL MSG_MORE MSG_WAITFORONE MSG_FASTOPEN MSG_CMSG_CLOEXEC
));
static EPOLL_CTL: Constants = one_of(names!(EPOLL_CTL_ADD EPOLL_CTL_DEL EPOLL_CTL_MOD));
static FUTEX: Constants = both(
    0x7f,
    names!(
        FUTEX_WAIT FUTEX_WAKE FUTEX_REQUEUE FUTEX_CMP_REQUEUE FUTEX_WAKE_OP FUTEX_LOCK_PI
        FUTEX_UNLOCK_PI FUTEX_TRYLOCK_PI FUTEX_WAIT_BITSET FUTEX_WAKE_BITSET
    ),
    names!(FUTEX_PRIVATE_FLAG FUTEX_CLOCK_REALTIME),
);
static CLONE: Constants = both(
    0xff,
    names!(SIGCHLD),
    names!(
        CLONE_VM CLONE_FS CLONE_FILES CLONE_SIGHAND CLONE_PIDFD CLONE_VFORK CLONE_PARENT CLONE_THREAD
        CLONE_NEWNS CLONE_SYSVSEM CLONE_SETTLS CLONE_PARENT_SETTID CLONE_CHILD_CLEARTID
        CLONE_CHILD_SETTID CLONE_NEWCGROUP CLONE_NEWUTS CLONE_NEWIPC CLONE_NEWUSER CLONE_NEWPID
        CLONE_NEWNET
    ),
);
static WAIT: Constants = any_of(names!(WNOHANG WUNTRACED WEXITED WCONTINUED WNOWAIT __WALL));
static SIGNAL_MASK: Constants = one_of(names!(SIG_BLOCK SIG_UNBLOCK SIG_SETMASK));
static SIGNAL: Constants = one_of(names!(
    SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2
    SIGPIPE SIGALRM SIGTERM SIGSTKFLT SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU
    SIGXFSZ SIGVTALRM SIGPROF SIGWINCH SIGIO SIGPWR SIGSYS
));
static RESOURCE: Constants = one_of(names!(
    RLIMIT_CPU RLIMIT_FSIZE RLIMIT_DATA RLIMIT_STACK RLIMIT_CORE RLIMIT_RSS RLIMIT_NPROC
    RLIMIT_NOFILE RLIMIT_MEMLOCK RLIMIT_AS
));
static CLOCK: Constants = one_of(names!(
    CLOCK_REALTIME CLOCK_MONOTONIC CLOCK_PROCESS_CPUTIME_ID CLOCK_THREAD_CPUTIME_ID
    CLOCK_MONOTONIC_RAW CLOCK_REALTIME_COARSE CLOCK_MONOTONIC_COARSE CLOCK_BOOTTIME CLOCK_TAI
));

#[cfg(test)]
mod tests {
    use super::*;

    fn text(constants: &Constants, value: u32) -> String {
        let mut out = Vec::new();
        constants.put(&mut out, value);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn zero_and_values_of_several_bits_have_their_names() {
        assert_eq!(text(&OPEN, 0), "O_RDONLY");
        assert_eq!(text(&OPEN, libc::O_SYNC as u32 | 1), "O_WRONLY|O_SYNC");
        assert_eq!(text(&PROTECTION, 0), "PROT_NONE");
        assert_eq!(text(&PROTECTION, 0x11), "PROT_READ|0x10");
        assert_eq!(text(&MESSAGE, 0), "0");
        assert_eq!(text(&SIGNAL, 34), "34");
    }

    #[test]
    fn the_text_adds_up_to_the_value() {
        let mut state = 1u32;
        for constants in [&OPEN, &ACCESS, &MAP, &SOCKET_TYPE, &FUTEX, &CLONE, &SIGNAL] {
            let number = |part: &str| {
                let mut names = constants.values.iter().chain(constants.flags);
                match (names.find(|known| known.1 == part), part.strip_prefix("0x")) {
                    (Some(known), _) => known.0,
                    (_, Some(hex)) => u32::from_str_radix(hex, 16).unwrap(),
                    _ => part.parse::<i32>().unwrap() as u32,
                }
            };
            for round in 0..1024 {
                state = state.wrapping_mul(1664525).wrapping_add(1013904223);
                let value = state >> (round % 32);
                let text = text(constants, value);
                assert_eq!(text.split('|').map(number).sum::<u32>(), value, "{text}");
            }
        }
    }
}
