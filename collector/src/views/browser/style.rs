//! What the panes look like. The colours are the terminal's own, so they suit light and dark themes.

use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};

pub const HEADING: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dim();
pub const ACCENT: Style = Style::new().fg(Color::Cyan);
pub const KERNEL: Style = Style::new().fg(Color::Magenta);
pub const SOURCE: Style = Style::new().fg(Color::Blue);
pub const NOTICE: Style = Style::new().fg(Color::Yellow);
pub const ALARM: Style = Style::new().fg(Color::Red).bold();

/// The width of a percentage, with the space before it.
pub const FIGURE_WIDTH: usize = 9;
pub const BAR_WIDTH: usize = 12;

/// perf's colours for a percentage.
pub fn heat(percent: f64) -> Style {
    match percent {
        5.0.. => Style::new().fg(Color::Red),
        0.5.. => Style::new().fg(Color::Green),
        _ => Style::new(),
    }
}

pub fn percentage(percent: f64, width: usize) -> Span<'static> {
    let style = if percent == 0.0 { FAINT } else { heat(percent) };
    Span::styled(format!("{:>width$}", format!("{percent:.2}%")), style)
}

/// A heavy line for `own`, and a light one on to `whole`, of which `full` fills the width.
pub fn bar(own: u64, whole: u64, full: u64, style: Style) -> [Span<'static>; 2] {
    let halves = |part: u64| {
        let share = (part as f64 / full.max(1) as f64).min(1.0);
        (share * 2.0 * BAR_WIDTH as f64).round() as usize
    };
    let heavy = "━".repeat(halves(own) / 2) + ["", "╸"][halves(own) % 2];
    let used = halves(own).div_ceil(2);
    let light = "─".repeat((halves(whole) / 2).saturating_sub(used));
    [
        Span::styled(format!("  {heavy}"), style),
        Span::styled(format!("{light:0$}", BAR_WIDTH - used), FAINT),
    ]
}

/// The columns of the screen that `text` takes.
pub fn width(text: &str) -> usize {
    Span::raw(text).width()
}

/// `text`, padded or cut to `columns`.
pub fn fit(text: &str, columns: usize) -> String {
    let mut fitted = text.to_owned();
    if width(text) > columns {
        fitted = text.chars().take(columns).collect();
        while width(&fitted) >= columns.max(1) {
            fitted.pop();
        }
        fitted.push('…');
    }
    let padding = columns.saturating_sub(width(&fitted));
    fitted + &" ".repeat(padding)
}

/// The width of the column of figures of the event `name`, among `events` events.
pub fn figure_width(name: &str, events: usize) -> usize {
    match events {
        1 => FIGURE_WIDTH,
        _ => (width(name) + 2).clamp(FIGURE_WIDTH, 16),
    }
}

/// `text` at the right of `columns`, with at least one space before it.
pub fn right(text: &str, columns: usize) -> String {
    let text = fit(text, width(text).min(columns - 1));
    " ".repeat(columns - width(&text)) + &text
}

/// `1,234,567`.
pub fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// Keys, each with what it does.
pub fn hints(hints: &[(&'static str, &'static str)]) -> Line<'static> {
    let spans = |&(key, what): &(&str, &str)| {
        [
            Span::styled(format!(" {key}"), ACCENT.bold()),
            Span::raw(format!(" {what} ")),
        ]
    };
    hints.iter().flat_map(spans).collect()
}

/// Whether `text` has `wanted`. Case counts only if `wanted` has a capital.
pub fn matches(text: &str, wanted: &str) -> bool {
    text.contains(wanted) || text.to_lowercase().contains(wanted)
}
