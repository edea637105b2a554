//! Whose events are wanted.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use collector_ebpf::scope::{MAX_CGROUPS, MAX_COMM_PATTERNS, MAX_TARGETS, mode};

use crate::config::options;
use crate::host::cpus::CpuSet;
use crate::spec::Pattern;

options! {
    /// The targets add up. `cpus` narrows them all.
    #[derive(Default, PartialEq)]
    #[command(next_help_heading = "Scope")]
    pub struct Scope {
        /// Every task on the host [default, with no command or other target]
        #[arg(short, long = "all-cpus")]
        pub all: bool => key("target.all-cpus"),
        /// Only on these CPUs, such as 0-3,5
        #[arg(short = 'C', long = "cpu", value_name = "CPUS")]
        pub cpus: Option<CpuSet> => comma_list("target.cpu"),
        /// These processes, with their threads and new children
        #[arg(short, long = "pid", value_name = "PIDS", value_delimiter = ',')]
        pub pids: Vec<u32> => comma_list("target.pid"),
        /// With -p, also the descendants that exist already
        #[arg(long)]
        pub with_children: bool => key("target.with-children"),
        /// These threads alone
        #[arg(short, long = "tid", value_name = "TIDS", value_delimiter = ',')]
        pub tids: Vec<u32> => comma_list("target.tid"),
        /// These cgroups (v2) and their descendants, also if they appear later
        #[arg(short = 'G', long = "cgroup", value_name = "CGROUPS", value_delimiter = ',')]
        pub cgroups: Vec<PathBuf> => comma_list("target.cgroup"),
        /// These containers, by the ids that their runtime shows
        #[arg(long = "container", value_name = "IDS", value_delimiter = ',')]
        pub containers: Vec<String> => comma_list("target.container"),
        /// Processes whose names match, also if they start later (may repeat)
        #[arg(long = "comm", value_name = "PATTERN")]
        pub comms: Vec<Pattern> => key("target.comm"),
        /// Every process of this PID namespace, except those of our own container
        #[arg(long)]
        pub pod: bool => key("target.pod"),
        /// Leave out threads and children that start later
        #[arg(short = 'i', long)]
        pub no_inherit: bool => key("target.no-inherit"),
        /// Launch the command as this user
        #[arg(long, value_name = "USER[:GROUP]")]
        pub user: Option<String>,
        /// Whether we draw on the terminal, so that the command must neither read nor write it
        #[arg(skip)]
        pub hides_terminal: bool,
        /// A command to launch. Beside another target it only times the run
        #[arg(value_name = "COMMAND", trailing_var_arg = true, help_heading = None)]
        pub command: Vec<OsString>,
    }
}

impl Scope {
    /// Whether it has targets that come and go.
    pub fn is_dynamic(&self) -> bool {
        self.pod || !self.comms.is_empty() || self.has_cgroups()
    }

    pub fn has_cgroups(&self) -> bool {
        !self.cgroups.is_empty() || !self.containers.is_empty()
    }

    pub fn has_tasks(&self) -> bool {
        !self.pids.is_empty() || !self.tids.is_empty()
    }

    /// As in perf, it is the whole host when nothing else is named.
    pub fn is_everything(&self) -> bool {
        self.all || self.command.is_empty() && !self.has_tasks() && !self.is_dynamic()
    }

    /// Whether the launched command is the target.
    pub fn is_command(&self) -> bool {
        !self.command.is_empty() && !self.all && !self.has_tasks() && !self.is_dynamic()
    }

    /// Whether perf events are opened on whole CPUs, and not on tasks.
    pub fn is_per_cpu(&self) -> bool {
        self.is_everything() || self.is_dynamic()
    }

    /// Whether new threads and children join. As in perf, `-t` alone means those threads only.
    pub fn inherits(&self) -> bool {
        !self.no_inherit && (self.tids.is_empty() || !self.pids.is_empty() || self.is_dynamic())
    }

    /// The bits of [`mode`] that it decides.
    pub fn mode(&self) -> u32 {
        if self.is_everything() {
            return mode::EVERYTHING;
        }
        let bits = [
            (self.inherits(), mode::INHERIT),
            (!self.comms.is_empty(), mode::BY_COMM),
            (self.has_cgroups(), mode::BY_CGROUP),
            (self.pod, mode::BY_POD),
        ];
        bits.into_iter()
            .filter(|&(on, _)| on)
            .map(|(_, bit)| bit)
            .sum()
    }

    pub fn check(&self) -> Result<()> {
        ensure!(
            !self.all || !self.has_tasks() && !self.is_dynamic(),
            "-a takes in every task, so it cannot go with other targets; drop it or them"
        );
        ensure!(
            self.user.is_none() || !self.command.is_empty(),
            "--user needs a command to launch"
        );
        ensure!(
            !self.with_children || !self.pids.is_empty(),
            "--with-children takes in the children of the processes that -p names; add -p PID"
        );
        for (count, limit, what) in [
            (
                self.pids.len() + self.tids.len(),
                MAX_TARGETS,
                "processes and threads",
            ),
            (
                self.cgroups.len() + self.containers.len(),
                MAX_CGROUPS,
                "cgroups and containers",
            ),
            (self.comms.len(), MAX_COMM_PATTERNS, "--comm patterns"),
        ] {
            ensure!(
                count <= limit,
                "at most {limit} {what} can be named, and there are {count}"
            );
        }
        Ok(())
    }
}
