//! Reads the file again on SIGHUP.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow};
use clap::Args;
use log::LevelFilter;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;

use super::Config;
use crate::control::ControlServer;
use crate::control::command::{Command, CommandSender};
use crate::host::HostRoots;
use crate::plan::event::EventDefaults;
use crate::plan::recording::{NewEventPolicy, RecordingPlan};
use crate::plan::rule::RuleOrigin;
use crate::plan::rules::Rules;
use crate::plan::scope::Scope;
use crate::resolve::catalog::HostCatalog;
use crate::runner::Settings;

/// A service's file, and what it said at the start.
pub struct Reloader {
    path: PathBuf,
    first: Config,
    roots: HostRoots,
    defaults: EventDefaults,
    scope: Scope,
    /// Finds the faults in the keys that a reload does not apply, which would stop a restart.
    check: fn(&Config) -> Result<()>,
}

impl Reloader {
    pub fn new(
        path: PathBuf,
        first: Config,
        settings: &Settings,
        check: fn(&Config) -> Result<()>,
    ) -> Arc<Self> {
        Arc::new(Self {
            path,
            first,
            roots: settings.roots.clone(),
            defaults: settings.defaults,
            scope: settings.scope.clone(),
            check,
        })
    }

    /// `error` with its line and key, if the file that the service started with is its cause.
    /// `plan` plans that file's rules under some flags.
    pub fn locate<A: Args>(&self, error: Error, plan: impl Fn(&Config, A) -> Result<()>) -> Error {
        // Each trial would repeat the plan's warnings.
        let level = log::max_level();
        log::set_max_level(LevelFilter::Off);
        let located = match (self.first.flags).blame(&error, |args| plan(&self.first, args)) {
            Some((located, true)) => Some(located),
            doubtful => (self.locate_rule(&self.first, &error)).or(doubtful.map(|(at, _)| at)),
        };
        log::set_max_level(level);
        located.unwrap_or(error)
    }

    fn locate_rule(&self, config: &Config, error: &Error) -> Option<Error> {
        let mut events = HostCatalog::of_recording(&self.roots, self.defaults, &self.scope);
        let located = config.refused_key(|requests| {
            let mut rules = Rules::new(true);
            rules.replace(RuleOrigin::Start, requests, &mut events)?;
            RecordingPlan::new(rules, NewEventPolicy::Free)
                .compile()
                .map(drop)
        });
        let cause = format!("{error:#}");
        located.filter(|located| located.to_string().ends_with(&cause))
    }

    pub fn follow_hangups(self: &Arc<Self>, server: &ControlServer) -> Result<()> {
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
            Config::load(&this.path).and_then(|config| (this.check)(&config).map(|()| config))
        };
        let config = spawn_blocking(load).await??;
        let reply = handle.call(Command::Reload(config.rules())).await;
        if !reply.ok {
            let error = anyhow!(reply.message);
            let locate = move || self.locate_rule(&config, &error).unwrap_or(error);
            return Err(spawn_blocking(locate).await?);
        }
        config.apply_log();
        let unapplied = self.first.flags.differences(&config.flags);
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
