//! `top`: a live stream in the browser, or as one report for each interval.

use std::io::{self, Read, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::browser::{self, CloseRequest, ProfileSource, SharedSource, Viewer};
use super::report::{ReportInput, ReportOptions, finish, print_table, tables};
use crate::perfdata::Reader;
use crate::profile::{HISTORY, feed, has_stacks};
use crate::threads;

pub struct TopOptions {
    pub interval: Duration,
    pub display: TopDisplay,
    pub report: ReportOptions,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TopDisplay {
    /// With `zero`, it starts by showing one interval at a time.
    Browser { zero: bool },
    /// With at most this many rows in each.
    Tables { rows: usize },
}

/// Shows `stream`. Tables end with it or with their reader. The browser stays until it is closed.
pub fn show(
    stream: impl Read + Send + 'static,
    options: TopOptions,
    close: &CloseRequest,
) -> Result<()> {
    let reader = Reader::from_stream(stream)?;
    let source =
        |viewer| ProfileSource::new(reader.metadata(), reader.events(), &options.report, viewer);
    match options.display {
        TopDisplay::Browser { zero } => {
            let history = if zero { 1 } else { HISTORY };
            let source =
                SharedSource::new(source(Viewer::Browser)?.live(options.interval, history));
            let ended = start_feeding(reader, source.clone())?;
            browser::browse_live(source, close)?;
            ended.try_recv().unwrap_or(Ok(()))
        }
        TopDisplay::Tables { rows } => {
            let source = SharedSource::new(source(Viewer::Tables)?.live(options.interval, 1));
            let ended = start_feeding(reader, source.clone())?;
            print_intervals(&source, &ended, rows)
        }
    }
}

/// The thread outlives the view, so that the recording's last events are not lost.
fn start_feeding(mut reader: Reader, mut source: SharedSource) -> Result<Receiver<Result<()>>> {
    let (sender, ended) = mpsc::channel();
    threads::spawn("perfsieve-feed", move || {
        let fed = feed(&mut reader, &mut source);
        source.lock().end();
        drop(sender.send(fed));
    })?;
    Ok(ended)
}

/// The profile is locked while a table is written. So a stalled output fills the rings, where the
/// loss is counted, and not memory.
fn print_intervals(source: &SharedSource, ended: &Receiver<Result<()>>, rows: usize) -> Result<()> {
    let (start, mut from) = (Instant::now(), 0.0);
    loop {
        let remaining = source.lock().remaining().unwrap_or(Duration::MAX);
        let end = match ended.recv_timeout(remaining) {
            Ok(fed) => Some(fed),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => bail!("the thread that reads has failed"),
        };
        let to = start.elapsed().as_secs_f64();
        let mut out = io::BufWriter::with_capacity(1 << 16, io::stdout().lock());
        let printed = source.lock().end_interval(|source| {
            let lost = source.recent.losses.total();
            writeln!(out, "#\n# From {from:.3} s to {to:.3} s")?;
            writeln!(out, "# Total Lost Samples: {lost}\n#")?;
            print_tables(&mut out, source, rows)?;
            out.flush()
        });
        if end.is_some() || printed.is_err() {
            return finish(printed, &mut out).and(end.unwrap_or(Ok(())));
        }
        from = to;
    }
}

fn print_tables(out: &mut impl Write, source: &mut ProfileSource, rows: usize) -> io::Result<()> {
    let (events, options) = (&source.recent.events, &source.options);
    let children = !options.no_children && events.iter().any(has_stacks);
    let input = ReportInput::new(
        &mut source.recent.profile,
        source.keys.clone(),
        children,
        options,
    );
    tables(&input, events, options)
        .into_iter()
        .try_for_each(|mut table| {
            table.rows.truncate(rows);
            print_table(out, &input, &table, options)
        })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::perfdata::{Attr, EventDesc, Metadata, Sample};
    use crate::profile::RecordSink;

    #[test]
    fn an_interval_can_end_between_a_new_events_first_sample_and_its_description() {
        let event = |name| EventDesc::new(name, Attr::new(0, 0), vec![1]);
        let (first, late, options) = ([event("first")], event("late"), ReportOptions::default());
        let source = ProfileSource::new(&Metadata::default(), &first, &options, Viewer::Tables);
        let (mut source, mut text) = (source.unwrap(), Vec::new());
        let sample = Sample::parse(&[0; 8], 2, &late).unwrap();
        source.recent.sample(&sample).unwrap();
        print_tables(&mut text, &mut source, 1).unwrap();
        let text = String::from_utf8(text).unwrap();
        assert_eq!(text.matches("of event 'late'").count(), 1, "{text}");
    }
}
