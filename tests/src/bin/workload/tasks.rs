//! Work for the scheduler: forks, switches, CPU time and a crash.

use std::hint::black_box;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

/// A child that runs a closure and exits, with no exec.
pub struct Forked(libc::pid_t);

impl Forked {
    pub fn run(work: impl FnOnce()) -> io::Result<Self> {
        // SAFETY: every subcommand joins its threads before it returns and forks before it starts
        // any, so the child inherits no lock that another thread holds.
        let pid = check(unsafe { libc::fork() })?;
        if pid == 0 {
            work();
            // SAFETY: it ends the child without running the parent's exit handlers again.
            unsafe { libc::_exit(0) }
        }
        Ok(Self(pid))
    }

    /// A child that has the id `pid`, and execs this program with `args`.
    pub fn with_pid(pid: libc::pid_t, args: &[String]) -> io::Result<Self> {
        // A `clone_args` with only `exit_signal`, `set_tid` and `set_tid_size`.
        let mut request = [0u64; 10];
        request[4] = libc::SIGCHLD as u64;
        (request[8], request[9]) = ((&raw const pid) as u64, 1);
        // SAFETY: the pointers are valid for the call, which is a fork as in `run`.
        let child = unsafe { libc::syscall(libc::SYS_clone3, &request, size_of_val(&request)) };
        match check(child as libc::c_int)? {
            0 => Err(exec(args)),
            child => Ok(Self(child)),
        }
    }

    pub fn wait(self) -> io::Result<()> {
        let mut status = 0;
        // SAFETY: `status` is valid for the write.
        check(unsafe { libc::waitpid(self.0, &mut status, 0) })?;
        if status == 0 {
            Ok(())
        } else {
            Err(io::Error::other(format!("a child ended with {status:#x}")))
        }
    }
}

fn exec(args: &[String]) -> io::Error {
    std::env::current_exe().map_or_else(|error| error, |path| Command::new(path).args(args).exec())
}

pub fn exec_from_a_thread(calls: u64, args: &[String]) -> io::Result<()> {
    let work = || {
        crate::calls::make(calls);
        Err(exec(args))
    };
    std::thread::scope(|scope| scope.spawn(work).join().expect("the other thread"))
}

/// Keeps this thread, and those it starts, on `cpu`.
fn stay_on(cpu: usize) -> io::Result<()> {
    // SAFETY: all zeroes is an empty set, and the call gets its true size.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(cpu, &mut set);
        check(libc::sched_setaffinity(0, size_of_val(&set), &set)).map(drop)
    }
}

/// Gives this thread the policy `SCHED_FIFO`.
pub fn become_real_time() -> io::Result<()> {
    let priority = libc::sched_param { sched_priority: 1 };
    // SAFETY: the kernel only reads the parameter.
    check(unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &priority) }).map(drop)
}

pub fn stay_on_the_last_cpu() -> io::Result<()> {
    // SAFETY: all zeroes is an empty set, the call gets its true size, and the numbers are within it.
    let last = unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        check(libc::sched_getaffinity(0, size_of_val(&set), &mut set))?;
        (0..libc::CPU_SETSIZE as usize).rfind(|&cpu| libc::CPU_ISSET(cpu, &set))
    };
    stay_on(last.expect("the CPU that we are on"))
}

/// A thread that answers each byte with a byte.
pub struct Echo {
    ping: io::PipeWriter,
    pongs: io::PipeReader,
    thread: std::thread::JoinHandle<io::Result<()>>,
}

impl Echo {
    /// Starts one that ends after `count` answers.
    pub fn start(count: u64) -> io::Result<Self> {
        let (mut pings, ping) = io::pipe()?;
        let (pongs, mut pong) = io::pipe()?;
        let thread = std::thread::spawn(move || {
            (0..count).try_for_each(|_| {
                pings
                    .read_exact(&mut [0])
                    .and_then(|()| pong.write_all(&[0]))
            })
        });
        Ok(Self {
            ping,
            pongs,
            thread,
        })
    }

    pub fn ping(&mut self, count: u64) -> io::Result<()> {
        (0..count).try_for_each(|_| {
            self.ping
                .write_all(&[0])
                .and_then(|()| self.pongs.read_exact(&mut [0]))
        })
    }

    pub fn finish(self) -> io::Result<()> {
        self.thread.join().expect("the other thread")
    }
}

pub fn ping_pong(count: u64) -> io::Result<()> {
    // SAFETY: the call takes no pointer.
    stay_on(check(unsafe { libc::sched_getcpu() })? as usize)?;
    let mut echo = Echo::start(count)?;
    echo.ping(count)?;
    echo.finish()
}

pub fn rename(count: u64) -> io::Result<()> {
    (0..count).try_for_each(|_| {
        // SAFETY: the name is terminated, and the kernel only reads it.
        check(unsafe { libc::prctl(libc::PR_SET_NAME, c"renamed".as_ptr()) }).map(drop)
    })
}

fn cpu_time() -> Duration {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `now` is valid for the write.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut now) };
    Duration::new(now.tv_sec.cast_unsigned(), now.tv_nsec as u32)
}

/// Calls nothing even when it is not optimised, so that its samples are its own.
#[unsafe(no_mangle)]
#[inline(never)]
fn workload_spin(mut state: u64) -> u64 {
    let mut rounds = 200_000;
    while rounds > 0 {
        state ^= state << 13;
        state ^= state >> 7;
        rounds -= 1;
    }
    state
}

pub fn spin(time: Duration) {
    // A stall of a virtual CPU counts as CPU time, but has no samples in it.
    const LONGEST_ROUND: Duration = Duration::from_millis(20);
    let (mut left, mut last) = (time, cpu_time());
    loop {
        black_box(workload_spin(black_box(1)));
        let before = std::mem::replace(&mut last, cpu_time());
        left = left.saturating_sub((last - before).min(LONGEST_ROUND));
        if left.is_zero() {
            break;
        }
    }
}

pub fn crash() {
    // SAFETY: the calls take no pointers. Rust's own handler would return from a raised signal.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(libc::SIGSEGV, libc::SIG_DFL);
        libc::raise(libc::SIGSEGV);
    }
}
