//! The selected line of a pane, and the part of the pane that is on the screen.

use std::ops::Range;

use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Widget};

/// The columns that one key scrolls sideways.
const STEP: u16 = 16;

#[derive(Default)]
pub struct PaneCursor {
    pub selected: usize,
    top: usize,
    left: u16,
    /// Of the pane, when it was last drawn.
    height: usize,
}

impl PaneCursor {
    /// Moves among `len` lines, if `key` is one that moves.
    pub fn press(&mut self, key: KeyCode, len: usize) {
        let page = self.height.max(1);
        match key {
            KeyCode::Up => self.selected = self.selected.saturating_sub(1),
            KeyCode::Down => self.selected += 1,
            KeyCode::PageUp => self.selected = self.selected.saturating_sub(page),
            KeyCode::PageDown | KeyCode::Char(' ') => self.selected += page,
            KeyCode::Home => self.selected = 0,
            KeyCode::End => self.selected = len,
            KeyCode::Char('<') => self.left = self.left.saturating_sub(STEP),
            KeyCode::Char('>') => self.left = (self.left + STEP).min(1024 * STEP),
            _ => {}
        }
        self.selected = self.selected.min(len.saturating_sub(1));
    }

    /// Selects `line`, and puts it in the middle of the pane when that is next drawn.
    pub fn centre(&mut self, line: usize) {
        (self.selected, self.height) = (line, 0);
    }

    pub fn visible(&self, len: usize) -> Range<usize> {
        self.top.min(len)..(self.top + self.height).min(len)
    }

    /// Draws `headings`, and under them those of `len` lines that fit, as `line` makes them.
    pub fn draw<'a>(
        &mut self,
        (area, buffer): (Rect, &mut Buffer),
        mut headings: Vec<Line<'a>>,
        len: usize,
        line: impl Fn(usize) -> Line<'a>,
    ) {
        // In a tiny window the selected line comes first.
        headings.truncate(usize::from(area.height.saturating_sub(1)));
        let height = usize::from(area.height) - headings.len();
        self.selected = self.selected.min(len.saturating_sub(1));
        if std::mem::replace(&mut self.height, height) == 0 {
            self.top = self.selected.saturating_sub(height / 2);
        }
        self.top = (self.top.min(len.saturating_sub(height)))
            .max((self.selected + 1).saturating_sub(height))
            .min(self.selected);

        let selected = headings.len() + self.selected - self.top;
        headings.extend(self.visible(len).map(line));
        (Paragraph::new(headings).scroll((0, self.left))).render(area, buffer);
        if let Some(row) = area.rows().nth(selected).filter(|_| len > 0) {
            let plain = Style::new().fg(Color::Reset).remove_modifier(Modifier::DIM);
            buffer.set_style(row, plain.add_modifier(Modifier::REVERSED));
        }
    }
}
