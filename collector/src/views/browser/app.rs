//! Gives keys to the pane in front, keeps the panes up to date, and draws the lines around them.

use std::io;
use std::time::Duration;

use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;

use super::annotation::Annotation;
use super::cursor::PaneCursor;
use super::help;
use super::list::{ListRequest, RowList};
use super::screen::{Screen, ScreenInput};
use super::snapshot::{FunctionRef, ReportSnapshot, RowQuery};
use super::source::{FeedState, ProfileSource, SharedSource};
use super::style::{self, ACCENT, ALARM, FAINT, NOTICE};
use crate::profile::{HISTORY, ProfileUnit};
use crate::stderr::HeldMessages;
use crate::text::{printable, steers};
use crate::views::report::ReportOptions;

/// The help, or the messages.
struct TextPage {
    lines: Vec<Line<'static>>,
    cursor: PaneCursor,
}

/// The state of the source when the panes were last brought up to date.
struct SourceStatus {
    state: FeedState,
    length: Option<Duration>,
    lost: u64,
    messages: u64,
}

impl SourceStatus {
    fn of(source: &ProfileSource) -> Self {
        Self {
            state: source.state,
            length: source.length(),
            lost: source.recent.losses.total(),
            messages: HeldMessages::count(),
        }
    }
}

pub struct Browser {
    command: &'static str,
    source: SharedSource,
    options: ReportOptions,
    status: SourceStatus,
    /// Each of these panes covers those before it.
    list: RowList,
    annotation: Option<Annotation>,
    page: Option<TextPage>,
    /// The search, while it is being typed.
    typed: Option<String>,
    /// The answer to the last key.
    notice: Option<String>,
    messages_read: u64,
    pub has_quit: bool,
}

impl Browser {
    pub fn new(command: &'static str, shared: SharedSource) -> Self {
        let mut source = shared.lock();
        let mut browser = Self {
            command,
            source: shared.clone(),
            options: source.options.clone(),
            status: SourceStatus::of(&source),
            list: RowList::new(RowQuery {
                keys: source.keys.clone(),
                children: !source.options.no_children,
                zooms: Vec::new(),
            }),
            annotation: None,
            page: None,
            typed: None,
            notice: None,
            messages_read: 0,
            has_quit: false,
        };
        browser.refresh(&mut source);
        browser
    }

    pub fn run(mut self, screen: &mut Screen) -> io::Result<()> {
        let mut has_changed = true;
        while !self.has_quit {
            let (is_new, remaining) = self.follow_source();
            has_changed |= is_new;
            // Keys that are waiting come before a frame, so that a slow terminal does not lag.
            match screen.next(if has_changed {
                Some(Duration::ZERO)
            } else {
                remaining
            })? {
                ScreenInput::Close => break,
                ScreenInput::Key(key) => {
                    self.press(key.code);
                    has_changed = true;
                }
                ScreenInput::Redraw => has_changed = true,
                ScreenInput::Idle if has_changed => {
                    screen.draw(|buffer| self.draw(buffer))?;
                    has_changed = false;
                }
                ScreenInput::Idle => {}
            }
        }
        Ok(())
    }

    /// Takes in what is new, if that is due. Says whether it was, and when it next will be.
    fn follow_source(&mut self) -> (bool, Option<Duration>) {
        let shared = self.source.clone();
        let mut source = shared.lock();
        // The first samples are not kept waiting for the end of their interval.
        let has_first_samples =
            self.list.table().is_none() && source.recent.profile.stack_count() > 0;
        if source.remaining() == Some(Duration::ZERO) {
            source.end_interval(|source| self.refresh(source));
        } else if source.state != self.status.state {
            self.refresh(&mut source);
        } else if has_first_samples && source.state == FeedState::Live {
            self.refresh(&mut source);
            return (self.list.table().is_some(), source.remaining());
        } else {
            return (false, source.remaining());
        }
        (true, source.remaining())
    }

    fn refresh(&mut self, source: &mut ProfileSource) {
        match &mut self.annotation {
            Some(annotation) => annotation.count(&source.recent),
            None => self
                .list
                .show(ReportSnapshot::take(source, &self.list.query)),
        }
        self.status = SourceStatus::of(source);
    }

    fn refresh_after(&mut self, change: impl FnOnce(&mut ProfileSource)) {
        let shared = self.source.clone();
        let mut source = shared.lock();
        change(&mut source);
        self.refresh(&mut source);
    }

    pub fn press(&mut self, key: KeyCode) {
        self.notice = None;
        let is_back = matches!(key, KeyCode::Char('q') | KeyCode::Esc | KeyCode::Left);
        let is_help = matches!(key, KeyCode::Char('?' | 'h') | KeyCode::F(1));
        if let Some(typed) = self.typed.take() {
            return self.type_search(typed, key);
        } else if let Some(page) = &mut self.page {
            page.cursor.press(key, page.lines.len());
            self.page
                .take_if(|_| is_back || is_help || key == KeyCode::Enter);
            return;
        }
        match (key, &mut self.annotation) {
            _ if is_help => self.open_page(help::lines()),
            (KeyCode::Char('l'), _) => self.show_messages(),
            (KeyCode::Char('/'), _) => self.typed = Some(String::new()),
            (KeyCode::Char('f'), _) => self.refresh_after(ProfileSource::toggle_frozen),
            (KeyCode::Char('z'), _) if self.status.state == FeedState::Live => {
                let history = &mut self.source.lock().history;
                *history = if *history == 1 { HISTORY } else { 1 };
                self.notice = Some(format!("Intervals shown from now on: {history}"));
            }
            (_, Some(_)) if is_back => {
                self.annotation = None;
                if self.status.state != FeedState::File {
                    self.refresh_after(|_| ());
                }
            }
            (_, Some(annotation)) => annotation.press(key),
            (KeyCode::Char('q'), None) => self.has_quit = true,
            (_, None) => match self.list.press(key) {
                Some(ListRequest::Snapshot) => self.refresh_after(|_| ()),
                Some(ListRequest::Annotate(function)) => self.annotate(function),
                Some(ListRequest::Say(text)) => self.notice = Some(text.into()),
                None => {}
            },
        }
    }

    fn type_search(&mut self, mut typed: String, key: KeyCode) {
        match key {
            KeyCode::Char(c) if !steers(c) => typed.push(c),
            KeyCode::Backspace => drop(typed.pop()),
            KeyCode::Esc => typed.clear(),
            _ => {}
        }
        match &mut self.annotation {
            Some(annotation) => annotation.set_search(&typed),
            None => self.list.set_search(&typed),
        }
        self.typed = (!matches!(key, KeyCode::Enter | KeyCode::Esc)).then_some(typed);
    }

    fn annotate(&mut self, function: FunctionRef) {
        if self.options.unit != ProfileUnit::Samples {
            self.notice = Some("Only samples are annotated; leave out -b or --mem-mode".into());
            return;
        }
        let events = self.list.table().into_iter().flat_map(|it| &it.events);
        let events = events.map(|event| event.index).collect();
        let source = self.source.lock();
        match Annotation::open(function, &source.recent, events, self.list.column) {
            Ok(annotation) => self.annotation = Some(annotation),
            Err(error) => self.notice = Some(format!("Cannot annotate it: {error:#}")),
        }
        self.status = SourceStatus::of(&source);
    }

    fn open_page(&mut self, lines: Vec<Line<'static>>) {
        let cursor = PaneCursor::default();
        self.page = Some(TextPage { lines, cursor });
    }

    fn show_messages(&mut self) {
        self.messages_read = HeldMessages::count();
        let text = HeldMessages::text();
        match Vec::from_iter(text.lines().map(|line| Line::raw(format!(" {line}")))) {
            lines if lines.is_empty() => self.notice = Some("There are no messages".into()),
            lines => self.open_page(lines),
        }
    }

    pub fn draw(&mut self, buffer: &mut Buffer) {
        let (mut body, line) = (
            buffer.area,
            Rect {
                height: 1,
                ..buffer.area
            },
        );
        if body.height >= 3 {
            self.draw_title(line, buffer);
            self.draw_last_line(
                Rect {
                    y: body.bottom() - 1,
                    ..line
                },
                buffer,
            );
            (body.y, body.height) = (body.y + 1, body.height - 2);
        }
        match (&mut self.page, &mut self.annotation) {
            (Some(TextPage { lines, cursor }), _) => {
                cursor.draw((body, buffer), Vec::new(), lines.len(), |at| {
                    lines[at].clone()
                });
            }
            (None, Some(annotation)) => annotation.draw(body, buffer),
            (None, None) => self.list.draw(body, buffer, &self.options),
        }
    }

    fn draw_title(&self, area: Rect, buffer: &mut Buffer) {
        let badge = format!(" perfsieve {} ", self.command);
        let mut title = Line::from(vec![
            Span::styled(badge, ACCENT.reversed().bold()),
            " ".into(),
        ]);
        title.extend(
            (self.annotation.as_ref()).map_or_else(|| self.list.title(), Annotation::title),
        );
        let length = self.status.length.map(|length| length.as_secs_f64());
        title.extend(length.map(|seconds| Span::raw(format!(" in {seconds:.1} s"))));

        let lost = self.status.lost;
        let style = if lost == 0 { FAINT } else { ALARM };
        let mut state = Line::from(Span::styled(
            format!(" {} lost ", style::count(lost)),
            style,
        ));
        state.extend(match self.status.state {
            FeedState::File => None,
            FeedState::Live => Some(Span::styled(" live ", Style::new().fg(Color::Green).bold())),
            FeedState::Frozen(_) => Some(Span::styled(" frozen ", NOTICE.bold())),
            FeedState::Ended(_) => Some(Span::styled(" ended ", NOTICE.bold())),
        });
        draw_ends(title, state, area, buffer);
    }

    fn draw_last_line(&self, area: Rect, buffer: &mut Buffer) {
        let line = match (&self.typed, &self.notice) {
            (Some(typed), _) => Line::from(vec![
                Span::styled(" Search: ", ACCENT),
                Span::raw(typed),
                Span::styled(" ", Style::new().reversed()),
            ]),
            (_, Some(notice)) => Line::styled(format!(" {}", printable(notice.as_bytes())), NOTICE),
            _ if self.page.is_some() => style::hints(help::PAGE_HINTS),
            _ if self.annotation.is_some() => style::hints(help::ANNOTATION_HINTS),
            _ => style::hints(help::LIST_HINTS),
        };
        let unread = match self.status.messages.saturating_sub(self.messages_read) {
            _ if self.typed.is_some() || self.notice.is_some() => String::new(),
            0 => String::new(),
            1 => " l 1 message ".into(),
            count => format!(" l {count} messages "),
        };
        draw_ends(line, Line::styled(unread, NOTICE), area, buffer);
    }
}

/// Draws a line's two ends. Where they meet, `left` is cut.
fn draw_ends(left: Line, right: Line, area: Rect, buffer: &mut Buffer) {
    let taken = right.width().min(area.width.into()) as u16;
    let width = area.width - taken;
    left.render(Rect { width, ..area }, buffer);
    right.render(Rect::new(area.x + width, area.y, taken, 1), buffer);
}
