//! `-D`: when events are switched on and off by the clock.

use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::command::{Command, CommandSender};

/// The value of `-D`. Times are milliseconds from the start of the run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum StartDelay {
    #[default]
    None,
    /// `-1`: off until a command switches events on.
    UntilEnabled,
    After(u32),
    /// On within each range. The run ends after the last.
    Ranges(Vec<Range<u32>>),
}

impl StartDelay {
    /// Whether the switches are on at the first instruction.
    pub fn starts_enabled(&self) -> bool {
        match self {
            Self::None => true,
            Self::UntilEnabled | Self::After(_) => false,
            Self::Ranges(ranges) => ranges.first().is_some_and(|first| first.start == 0),
        }
    }

    fn steps(&self) -> Vec<(u32, Command)> {
        let switch = |at, on| (at, Command::Switch { on, name: None });
        match self {
            Self::None | Self::UntilEnabled => Vec::new(),
            Self::After(at) => vec![switch(*at, true)],
            Self::Ranges(ranges) => ranges
                .iter()
                .flat_map(|range| [switch(range.start, true), switch(range.end, false)])
                .filter(|&(at, _)| at > 0)
                .chain(ranges.last().map(|last| (last.end, Command::Stop)))
                .collect(),
        }
    }

    /// Works the switches of the run behind `handle`, and says so as perf does.
    pub(super) async fn follow(self, handle: CommandSender) {
        if !handle.ping().await.ok {
            return;
        }
        let start = Instant::now();
        for (at, command) in self.steps() {
            sleep_until(start + Duration::from_millis(at.into())).await;
            let is_switch = matches!(command, Command::Switch { .. });
            let reply = handle.call(command).await;
            if is_switch && reply.ok {
                log::info!("{}", reply.message);
            }
        }
    }
}

fn milliseconds(text: &str) -> Result<u32, String> {
    text.parse().map_err(|_| {
        format!("'{text}' is not a time in milliseconds; write -1, MS or ranges as in 10-20,30-40")
    })
}

fn ranges(text: &str) -> Result<Vec<Range<u32>>, String> {
    let mut ranges: Vec<Range<u32>> = Vec::new();
    for part in text.split(',') {
        let Some((start, end)) = part.split_once('-') else {
            return Err(format!("'{part}' is not a range; write START-END"));
        };
        let range = milliseconds(start)?..milliseconds(end)?;
        if range.is_empty() {
            return Err(format!("the range {part} must end after it starts"));
        }
        if ranges.last().is_some_and(|last| last.end >= range.start) {
            return Err(format!(
                "the range {part} must start after the one before it ends"
            ));
        }
        ranges.push(range);
    }
    Ok(ranges)
}

impl FromStr for StartDelay {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "-1" => Ok(Self::UntilEnabled),
            _ if text.contains('-') && !text.starts_with('-') => ranges(text).map(Self::Ranges),
            _ => milliseconds(text).map(|at| if at == 0 { Self::None } else { Self::After(at) }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(text: &str) -> (bool, Vec<(u32, Command)>) {
        let delay: StartDelay = text.parse().unwrap();
        (delay.starts_enabled(), delay.steps())
    }

    #[test]
    fn each_form_has_its_schedule() {
        let on = |at, on| (at, Command::Switch { on, name: None });
        assert_eq!(schedule("0"), (true, vec![]));
        assert_eq!(schedule("-1"), (false, vec![]));
        assert_eq!(schedule("25"), (false, vec![on(25, true)]));
        let steps = vec![
            on(20, false),
            on(30, true),
            on(40, false),
            (40, Command::Stop),
        ];
        assert_eq!(schedule("0-20,30-40"), (true, steps));
    }

    #[test]
    fn a_fault_is_named() {
        for (text, fault) in [
            ("-2", "'-2' is not a time"),
            ("1s", "'1s' is not a time"),
            ("20-10", "must end after it starts"),
            ("10-20,20-30", "20-30 must start after"),
            ("10-20,30", "'30' is not a range"),
        ] {
            let error = text.parse::<StartDelay>().unwrap_err();
            assert!(error.contains(fault), "{error}");
        }
    }
}
