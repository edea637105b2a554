//! `perfsieve top`: a recording whose output is a live profile.

use std::io;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use tokio::sync::oneshot;

use super::final_report::{FinalReport, LedgerDetail};
use super::record::use_default_event;
use crate::capture::build_ids::BuildIdMode;
use crate::control::command::Command;
use crate::kernel::child;
use crate::options::CommonOptions;
use crate::runner::{self, Destination, Settings};
use crate::spec::rule::RuleRequest;
use crate::stderr::HeldMessages;
use crate::threads;
use crate::views::browser::CloseRequest;
use crate::views::top::{self, TopDisplay, TopOptions};

pub fn run(
    rules: Vec<RuleRequest>,
    common: &CommonOptions,
    mut options: TopOptions,
) -> Result<ExitCode> {
    let is_browser = matches!(options.display, TopDisplay::Browser { .. });
    // From the start, since the browser covers what was printed before it.
    let messages = is_browser.then(HeldMessages::hold);
    let (records, pipe) = io::pipe()?;
    let mut settings = Settings {
        status_line: false,
        // They tell apart the files that containers have at one path.
        build_ids: BuildIdMode::Recorded,
        ..common.settings(rules, Destination::Printer(pipe.into()))?
    };
    settings.scope.hides_terminal = is_browser;
    if settings.rules.is_empty() {
        use_default_event(&mut settings, true)?;
    }
    let mut report = FinalReport::new(common)?;
    report.detail = LedgerDetail::Total;
    // Events would be lost while the profile waited for a server.
    options.report.symbols.set_online(false);
    options.report.symbols.live_procfs = Some(settings.roots.procfs.clone());

    let (close, mut view, mut control) = (CloseRequest::default(), None, None);
    let outcome = runner::run(settings, |server| {
        let (is_shown, ended) = oneshot::channel::<()>();
        let (commands, close) = (server.handle(), close.clone());
        control = Some(server.handle());
        server.spawn(async move {
            let _ = ended.await;
            commands.call(Command::Stop).await;
        });
        view = Some(threads::spawn("perfsieve-print", move || {
            let _until_it_ends = (messages, is_shown);
            top::show(records, options, &close)
        })?);
        Ok(())
    });
    // When the targets end by themselves, their last profile stays on the screen.
    let is_complete = outcome.as_ref().is_ok_and(|it| it.output.is_ok());
    if !is_complete || control.is_some_and(|it| it.was_told_to_stop()) {
        close.set();
    }
    // Unlike the browser, the tables may wait for ever for a reader that never reads.
    if !is_browser {
        child::die_of_stop_signals();
    }
    let shown = (view.filter(|_| is_browser || is_complete)).map(|view| view.join());
    let outcome = outcome?;
    shown.map_or(Ok(()), |it| it.map_err(|_| anyhow!("the view failed"))?)?;
    report.report(outcome)
}
