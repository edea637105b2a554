//! Takes the terminal, and gives it back however the browser ends.

use std::io::{self, BufWriter, IsTerminal, Stdout, stdout};
use std::mem::ManuallyDrop;
use std::panic;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute};
use ratatui::style::Color;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use signal_hook::flag;

use crate::kernel::job_control::{self, SuspendScope};
use crate::threads;

/// The longest that a signal goes unnoticed.
const TICK: Duration = Duration::from_millis(200);
/// How long closing waits for a terminal that takes nothing.
const GRACE: Duration = Duration::from_secs(2);

/// Whether the terminal is in raw mode and on its alternate screen.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);
static HAS_PANICKED: AtomicBool = AtomicBool::new(false);

/// Asks the browser to close, from any thread.
#[derive(Clone, Default)]
pub struct CloseRequest(Arc<AtomicBool>);

impl CloseRequest {
    pub fn set(&self) {
        self.0.store(true, SeqCst);
    }

    fn is_set(&self) -> bool {
        self.0.load(SeqCst) || HAS_PANICKED.load(SeqCst)
    }
}

fn take_terminal() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    IS_TAKEN.store(true, SeqCst);
    execute!(stdout(), EnterAlternateScreen, cursor::Hide)
}

/// Failures are ignored, since they mean that the terminal is gone.
fn restore_terminal() {
    if IS_TAKEN.swap(false, SeqCst) {
        let _ = terminal::disable_raw_mode();
        let _ = execute!(stdout(), LeaveAlternateScreen, cursor::Show);
    }
}

pub enum ScreenInput {
    Key(KeyEvent),
    /// The screen needs drawing, as after a resize.
    Redraw,
    Idle,
    Close,
}

pub struct Screen {
    /// Dropping it would write to a terminal that may be gone, and panic at the failure.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    close: CloseRequest,
    got_sigtstp: Arc<AtomicBool>,
    has_colour: bool,
}

impl Screen {
    fn open(close: CloseRequest) -> io::Result<Self> {
        let got_sigtstp = Arc::default();
        flag::register(SIGTSTP, Arc::clone(&got_sigtstp))?;
        take_terminal()?;
        // Its first call starts to watch for SIGWINCH.
        event::poll(Duration::ZERO)?;
        let backend = CrosstermBackend::new(BufWriter::with_capacity(1 << 16, stdout()));
        let mut screen = Self {
            terminal: ManuallyDrop::new(Terminal::new(backend)?),
            close,
            got_sigtstp,
            has_colour: std::env::var_os("NO_COLOR").is_none(),
        };
        screen.clear().map(|_| screen)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        // A panic on another thread restores the terminal before this frame or after it.
        let _whole_frame = stdout().lock();
        if IS_TAKEN.load(SeqCst) {
            self.terminal.draw(|frame| {
                draw(frame.buffer_mut());
                if !self.has_colour {
                    for cell in &mut frame.buffer_mut().content {
                        cell.set_fg(Color::Reset).set_bg(Color::Reset);
                    }
                }
            })?;
        }
        Ok(())
    }

    /// Waits for input, for no longer than `timeout`. Ctrl-C, Ctrl-L and Ctrl-Z are handled here.
    pub fn next(&mut self, timeout: Option<Duration>) -> io::Result<ScreenInput> {
        if self.close.is_set() {
            return Ok(ScreenInput::Close);
        } else if self.got_sigtstp.swap(false, SeqCst) {
            return self.suspend(SuspendScope::Process);
        } else if !event::poll(timeout.unwrap_or(TICK).min(TICK))? {
            return Ok(ScreenInput::Idle);
        }
        match event::read()? {
            Event::Key(key) if key.modifiers.contains(KeyModifiers::CONTROL) => match key.code {
                KeyCode::Char('c') => Ok(ScreenInput::Close),
                KeyCode::Char('l') => self.clear(),
                KeyCode::Char('z') => self.suspend(SuspendScope::ProcessGroup),
                // Some terminals' Backspace.
                KeyCode::Char('h') => Ok(ScreenInput::Key(KeyCode::Backspace.into())),
                _ => Ok(ScreenInput::Idle),
            },
            Event::Key(key) => Ok(ScreenInput::Key(key)),
            // A terminal may have lost text even if it is back at its old size.
            Event::Resize(..) => self.clear(),
            _ => Ok(ScreenInput::Idle),
        }
    }

    /// `Terminal::clear` would wait for the terminal to tell where its cursor is.
    fn clear(&mut self) -> io::Result<ScreenInput> {
        let area = self.terminal.size()?.into();
        self.terminal.resize(area).map(|()| ScreenInput::Redraw)
    }

    fn suspend(&mut self, scope: SuspendScope) -> io::Result<ScreenInput> {
        restore_terminal();
        job_control::suspend(scope);
        take_terminal()?;
        self.clear()
    }
}

/// Gives the screen to `browse`, on a thread of its own, which is left behind if it is stuck when
/// it should close. Returns the signal that closed it, if one did.
pub fn run(
    close: &CloseRequest,
    browse: impl FnOnce(&mut Screen) -> io::Result<()> + Send + 'static,
) -> Result<Option<i32>> {
    let signal = Arc::<AtomicUsize>::default();
    for number in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        flag::register_usize(number, Arc::clone(&signal), number as usize)?;
        flag::register(number, Arc::clone(&close.0))?;
    }
    let report_panic = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        restore_terminal();
        report_panic(panic);
        // Last, since it closes the browser, and then the process may exit at once.
        HAS_PANICKED.store(true, SeqCst);
    }));

    let ((sender, ended), request) = (mpsc::channel(), close.clone());
    threads::spawn("perfsieve-tui", move || {
        let result = Screen::open(request).and_then(|mut screen| browse(&mut screen));
        restore_terminal();
        sender.send(result)
    })?;
    let mut closing_since = None;
    let result = loop {
        match ended.recv_timeout(TICK) {
            Ok(result) => break result,
            Err(RecvTimeoutError::Disconnected) => bail!("the browser failed"),
            // A terminal that has hung up is no longer one.
            Err(_) if !stdout().is_terminal() => break Ok(()),
            Err(_) if !close.is_set() => {}
            Err(_) if closing_since.get_or_insert_with(Instant::now).elapsed() < GRACE => {}
            // Unlike a write, this cannot block.
            Err(_) => break terminal::disable_raw_mode(),
        }
    };
    ensure!(!HAS_PANICKED.load(SeqCst), "the browser failed");
    if stdout().is_terminal() {
        result.context("cannot use the terminal; --stdio prints tables instead")?;
    }
    Ok(Some(signal.load(SeqCst) as i32).filter(|&number| number != 0))
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::thread;

    use super::*;

    /// No input makes the program panic, so this runs itself again, on a terminal, to do so.
    #[test]
    fn a_panic_on_any_thread_restores_the_terminal_before_it_is_reported() {
        const WHERE: &str = "PERFSIEVE_TEST_PANICS_ON";
        if let Ok(place) = std::env::var(WHERE) {
            // As if the process ended the moment that the browser could know of the panic.
            let report = panic::take_hook();
            panic::set_hook(Box::new(move |panic| {
                if !HAS_PANICKED.load(SeqCst) {
                    report(panic);
                }
            }));
            let result = run(&CloseRequest::default(), move |screen| {
                let fail = || assert!(!terminal::is_raw_mode_enabled().unwrap(), "planted");
                match &*place {
                    "browser" => fail(),
                    _ => drop(thread::spawn(fail)),
                }
                while !matches!(screen.next(None)?, ScreenInput::Close) {}
                Ok(())
            });
            return println!("error: {}", result.unwrap_err());
        }
        let name = thread::current().name().unwrap().to_owned();
        for place in ["browser", "other"] {
            let line = format!(r#"stty -g; "$TEST" --exact {name} --nocapture; stty -g"#);
            let output = Command::new("script")
                .args(["--quiet", "--command", &line, "/dev/null"])
                .env("SHELL", "/bin/sh")
                .env("TEST", std::env::current_exe().unwrap())
                .env(WHERE, place)
                .output();
            let text = String::from_utf8(output.unwrap().stdout).unwrap();
            let order = [
                "\x1b[?1049h",
                "\x1b[?1049l\x1b[?25h",
                "planted",
                "browser failed",
            ];
            let places = order.map(|part| text.find(part));
            assert!(places[0].is_some() && places.is_sorted(), "{text:?}");
            assert_eq!(text.lines().next(), text.lines().last(), "{text:?}");
        }
    }
}
