//! The flags that choose events and tasks, for `record`, `trace` and `stat`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{ArgMatches, Args, Command, FromArgMatches};

use super::Usage;
use crate::host::cpus::CpuSet;
use crate::plan::scope::Scope;
use crate::spec::Pattern;
use crate::spec::rule::{RuleRequest, RuleText};

#[derive(Args)]
#[command(next_help_heading = "Events")]
struct RuleFlags {
    /// A rule: events, patterns, {groups} and !exclusions, with commas between (may repeat)
    #[arg(short, long, value_name = "EVENTS")]
    event: Vec<String>,
    /// Leave these out of the -e before it
    #[arg(long, value_name = "PATTERNS")]
    exclude: Vec<String>,
    /// Keep only the hits of the -e before it that pass, as in 'fd > 2 && comm ~ "py*"'
    #[arg(long, value_name = "EXPR")]
    filter: Vec<String>,
    /// Keep only the probes of the -e before it that are this severe or more
    #[arg(long, value_name = "LEVEL")]
    loglevel: Vec<String>,
    /// Keep only the probes of the -e before it that have this level
    #[arg(long, value_name = "LEVEL")]
    loglevel_only: Vec<String>,
    /// Give the -e before it rings of its own, under this name
    #[arg(long, value_name = "NAME")]
    channel: Vec<String>,
}

/// Each `-e`, with the flags that follow it.
#[derive(Clone, Debug, Default)]
pub struct RuleArgs(Vec<RuleText>);

impl RuleArgs {
    pub fn requests(&self) -> Result<Vec<RuleRequest>> {
        self.0.iter().map(parse_rule).collect()
    }
}

pub fn parse_rule(rule: &RuleText) -> Result<RuleRequest> {
    Ok(rule.parse().map_err(|error| Usage(format!("{error:#}")))?)
}

impl Args for RuleArgs {
    fn augment_args(command: Command) -> Command {
        RuleFlags::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        RuleFlags::augment_args_for_update(command)
    }
}

impl FromArgMatches for RuleArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let RuleFlags {
            event,
            exclude,
            filter,
            loglevel,
            loglevel_only,
            channel,
        } = RuleFlags::from_arg_matches(matches)?;
        let positions = |id| matches.indices_of(id).into_iter().flatten();
        let starts: Vec<usize> = positions("event").collect();
        let mut rules: Vec<RuleText> = event.into_iter().map(RuleText::of).collect();
        let flags = [
            ("exclude", exclude),
            ("filter", filter),
            ("loglevel", loglevel),
            ("loglevel_only", loglevel_only),
            ("channel", channel),
        ];
        for (id, values) in flags {
            let fault = |what| {
                clap::Error::raw(
                    ErrorKind::ArgumentConflict,
                    format!("--{} {what}", id.replace('_', "-")),
                )
            };
            for (position, value) in positions(id).zip(values) {
                let owner = starts
                    .partition_point(|&start| start < position)
                    .checked_sub(1);
                let rule = &mut rules[owner.ok_or_else(|| {
                    fault("binds to the -e before it, and there is none; put it after its -e")
                })?];
                let single = match id {
                    "exclude" => {
                        rule.exclude.push(value);
                        continue;
                    }
                    // As in perf, filters add up.
                    "filter" => {
                        rule.filter = Some(
                            rule.filter
                                .take()
                                .map_or(value.clone(), |first| format!("({first}) && ({value})")),
                        );
                        continue;
                    }
                    "loglevel" => &mut rule.loglevel,
                    "loglevel_only" => &mut rule.loglevel_only,
                    _ => &mut rule.channel,
                };
                if single.replace(value).is_some() {
                    return Err(fault("is given twice for one -e; drop one"));
                }
            }
        }
        Ok(Self(rules))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Scope")]
pub struct ScopeArgs {
    /// Every task on the host [default, with no command or other target]
    #[arg(short, long)]
    all_cpus: bool,
    /// Only on these CPUs, such as 0-3,5
    #[arg(short = 'C', long, value_name = "CPUS")]
    cpu: Option<CpuSet>,
    /// These processes, with their threads and new children
    #[arg(short, long, value_name = "PIDS", value_delimiter = ',')]
    pid: Vec<u32>,
    /// With -p, also the descendants that exist already
    #[arg(long)]
    with_children: bool,
    /// These threads alone
    #[arg(short, long, value_name = "TIDS", value_delimiter = ',')]
    tid: Vec<u32>,
    /// These cgroups (v2) and their descendants, also if they appear later
    #[arg(short = 'G', long, value_name = "CGROUPS", value_delimiter = ',')]
    cgroup: Vec<PathBuf>,
    /// These containers, by the ids that their runtime shows
    #[arg(long, value_name = "IDS", value_delimiter = ',')]
    container: Vec<String>,
    /// Processes whose names match, also if they start later (may repeat)
    #[arg(long, value_name = "PATTERN")]
    comm: Vec<Pattern>,
    /// Every process of this PID namespace, except those of our own container
    #[arg(long)]
    pod: bool,
    /// Leave out threads and children that start later
    #[arg(short = 'i', long)]
    no_inherit: bool,
    /// Launch the command as this user
    #[arg(long, value_name = "USER[:GROUP]")]
    user: Option<String>,
    /// A command to launch. Beside another target it only times the run
    #[arg(value_name = "COMMAND", trailing_var_arg = true, help_heading = None)]
    command: Vec<OsString>,
}

impl ScopeArgs {
    pub fn scope(&self) -> Result<Scope> {
        let Self {
            all_cpus,
            cpu,
            pid,
            with_children,
            tid,
            cgroup,
            container,
            comm,
            pod,
            no_inherit,
            user,
            command,
        } = self.clone();
        let scope = Scope {
            command,
            user,
            all: all_cpus,
            cpus: cpu,
            pids: pid,
            with_children,
            tids: tid,
            cgroups: cgroup,
            containers: container,
            comms: comm,
            pod,
            no_inherit,
        };
        scope.check().map_err(|error| Usage(error.to_string()))?;
        Ok(scope)
    }
}
