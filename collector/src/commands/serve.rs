//! `perfsieve serve`: a recording from a config file, which SIGHUP reads again.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow, ensure};
use log::LevelFilter;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;

use super::dry_run::DryRun;
use super::final_report::FinalReport;
use crate::config::{Config, blame};
use crate::control::command::{Command, CommandSender};
use crate::control::{ControlServer, SighupAction};
use crate::logging;
use crate::options::RecordOptions;
use crate::plan::recording::{NewEventPolicy, RecordingPlan};
use crate::plan::rule::RuleOrigin;
use crate::plan::rules::Rules;
use crate::runner::{self, Destination, Settings};
use crate::safe_path::SafePath;

/// A service's file, and what it said at the start.
struct Service {
    path: PathBuf,
    first: Config,
    settings: Settings,
}

pub fn run(path: PathBuf) -> Result<ExitCode> {
    let service = Arc::new(Service::load(path)?);
    let options: RecordOptions = service.first.options(None)?;
    let report = FinalReport::new(&options.common)?;
    let settings = settings(&service.first, None)?;
    let outcome = runner::run(settings, |server| service.reload_on_sighup(server));
    report.report(outcome.map_err(|error| service.locate(error))?)
}

/// `--check`. A missing directory is only a warning, since the file may be for another machine.
pub fn check(path: PathBuf) -> Result<DryRun> {
    let service = Service::load(path)?;
    for given in &service.first.assignments {
        if matches!(given.key, "output.path" | "output.summary")
            && let Err(error) = SafePath::resolve(given.words.concat().as_ref())
        {
            log::warn!("{}", given.location.fault(error));
        }
    }
    DryRun::new(&service.settings).map_err(|error| service.locate(error))
}

/// The settings that `config` gives, as if it lacked the key `without`.
fn settings(config: &Config, without: Option<&str>) -> Result<Settings> {
    let mut options: RecordOptions = config.options(without)?;
    // Unlike `record`, a service does not take a pipe on standard output for its output.
    options.output.output.get_or_insert("perf.data".into());
    let has_output = options.output.enabled.0;
    if !has_output {
        options.build_ids.drop_default_cache();
    }
    let mut settings = Settings {
        hangup: SighupAction::Reload,
        status_line: false,
        ..options.settings(config.requests())?
    };
    settings.rules.extend(options.off_cpu_rule()?);
    if !has_output {
        (settings.destination, settings.triggers) = (Destination::Nowhere, Vec::new());
    } else if let Destination::Output(options) = &mut settings.destination {
        options.adopt_files = true;
    }
    Ok(settings)
}

/// The settings of the file at `path`, or an error that names its line and key.
fn checked_settings(config: &Config, path: &Path) -> Result<Settings> {
    let scope = config.options::<RecordOptions>(None)?.common.scope;
    ensure!(
        scope.all || scope.cpus.is_some() || scope.has_tasks() || scope.is_dynamic(),
        "{}: nothing to record; under [target], set pid, tid, cgroup, container, comm, pod, cpu or all-cpus",
        path.display()
    );
    settings(config, None).map_err(|error| {
        match blame::key::<RecordOptions>(config, &error, |without| {
            settings(config, without).map(drop)
        }) {
            Some(suspect) => suspect.error,
            None => anyhow!(blame::message::<RecordOptions>(&error)),
        }
    })
}

fn apply_log(config: &Config) {
    logging::set_format(config.log_format);
    log::set_max_level(config.log_level);
}

impl Service {
    fn load(path: PathBuf) -> Result<Self> {
        let first = Config::load::<RecordOptions>(&path)?;
        apply_log(&first);
        let settings = checked_settings(&first, &path)?;
        Ok(Self {
            path,
            first,
            settings,
        })
    }

    /// `error` with its line and key, if the file that the service started with is its cause.
    fn locate(&self, error: Error) -> Error {
        // Each trial would repeat the plan's warnings.
        let level = log::max_level();
        log::set_max_level(LevelFilter::Off);
        let plan = |without: Option<&str>| DryRun::new(&settings(&self.first, without)?).map(drop);
        let located = match blame::key::<RecordOptions>(&self.first, &error, plan) {
            Some(suspect) if suspect.is_certain => Some(suspect.error),
            doubtful => self
                .locate_rule(&self.first, &error)
                .or(doubtful.map(|suspect| suspect.error)),
        };
        log::set_max_level(level);
        located.unwrap_or(error)
    }

    fn locate_rule(&self, config: &Config, error: &Error) -> Option<Error> {
        let mut events = self.settings.events();
        blame::rule(config, error, |requests| {
            let mut rules = Rules::new(true);
            rules.replace(RuleOrigin::Start, requests, &mut events)?;
            RecordingPlan::new(rules, NewEventPolicy::Free)
                .compile()
                .map(drop)
        })
    }

    fn reload_on_sighup(self: &Arc<Self>, server: &ControlServer) -> Result<()> {
        let _inside = server.runtime().enter();
        let mut hangups = signal(SignalKind::hangup()).context("cannot take signals")?;
        let (this, handle) = (Arc::clone(self), server.handle());
        server.spawn(async move {
            if handle.ping().await.ok {
                log::info!("Recording as {} says", this.path.display());
            }
            while hangups.recv().await.is_some() {
                if let Err(error) = Arc::clone(&this).reload(&handle).await {
                    log::error!("not reloaded, and the old rules go on: {error:#}");
                }
            }
        });
        Ok(())
    }

    /// Files are read off the control thread, so that commands are answered meanwhile.
    async fn reload(self: Arc<Self>, handle: &CommandSender) -> Result<()> {
        let this = Arc::clone(&self);
        let load = move || {
            let config = Config::load::<RecordOptions>(&this.path)?;
            // A reload applies only rules and [log], but an error elsewhere would stop a restart.
            checked_settings(&config, &this.path).map(|_| config)
        };
        let config = spawn_blocking(load).await??;
        let mut rules = config.requests();
        rules.extend(self.first.options::<RecordOptions>(None)?.off_cpu_rule()?);
        let reply = handle.call(Command::Reload(rules)).await;
        if !reply.ok {
            let error = anyhow!(reply.message);
            let locate = move || self.locate_rule(&config, &error).unwrap_or(error);
            return Err(spawn_blocking(locate).await?);
        }
        apply_log(&config);
        let unapplied = self.first.differences(&config);
        if !unapplied.is_empty() {
            log::warn!("a restart is needed to change {}", unapplied.join(", "));
        }
        let warnings = reply.data.get("warnings").and_then(|list| list.as_array());
        for warning in warnings
            .into_iter()
            .flatten()
            .filter_map(|warning| warning.as_str())
        {
            log::warn!("{warning}");
        }
        log::info!("Reloaded {}", self.path.display());
        Ok(())
    }
}
