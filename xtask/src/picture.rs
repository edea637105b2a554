//! `cargo xtask picture`: makes docs/top.png from the screen of a real `top`, which follows redis.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::needs;
use crate::tools::cargo::{self, Built};
use crate::tools::process::{Run, as_root};
use crate::tools::tmux::Tmux;
use crate::tools::{apt, say, workspace};

const COLUMNS: u16 = 108;
const ROWS: u16 = 28;
/// A character's width and height, and the margin, in pixels.
const CELL: (f64, u16) = (8.43, 17);
const MARGIN: u16 = 14;
const BACKGROUND: &str = "#1b1e24";
const FOREGROUND: &str = "#d5d9e0";
const PALETTE: [&str; 8] = [
    BACKGROUND, "#f0717a", "#8fcf7a", "#e5c07b", "#6cb2f5", "#cf94e8", "#5cc8d4", FOREGROUND,
];

#[derive(clap::Args)]
pub struct Options {
    /// Run this perfsieve instead of a release build
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// The keys to press before the picture is taken, by tmux's names
    #[arg(long, default_value = "Down + Down Down +")]
    keys: String,
}

pub fn run(options: Options) -> Result<()> {
    apt::install(&["chromium", "fonts-dejavu-core", "tmux"])?;
    let perfsieve = match options.binary {
        Some(binary) => binary.canonicalize()?,
        None => Built::by(cargo::command("build").arg("--release"))?
            .program("perfsieve")?
            .into(),
    };
    let dir = TempDir::new()?;
    let screen = capture(&perfsieve, &options.keys, dir.path())?;
    let (page, picture) = (
        dir.path().join("top.html"),
        workspace().join("docs/top.png"),
    );
    fs::write(&page, html(&screen)?)?;
    let width = (f64::from(COLUMNS) * CELL.0) as u16 + 2 * MARGIN;
    Command::new("chromium")
        .args([
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--hide-scrollbars",
        ])
        .args([
            "--disable-background-networking",
            "--force-device-scale-factor=1.5",
        ])
        .arg(format!(
            "--user-data-dir={}",
            dir.path().join("chromium").display()
        ))
        .arg(format!(
            "--window-size={width},{}",
            ROWS * CELL.1 + 2 * MARGIN
        ))
        .arg(format!("--screenshot={}", picture.display()))
        .arg(page)
        .run_quietly()?;
    say(format_args!("wrote {}", picture.display()));
    Ok(())
}

/// The screen, with the escape sequences of its colours.
fn capture(perfsieve: &Path, keys: &str, dir: &Path) -> Result<String> {
    let (redis, socket) = (needs::unpacked("redis-server")?, dir.join("redis.sock"));
    let server = apt::unpacked_program(&redis, "usr/bin/redis-server");
    let libraries = server
        .get_envs()
        .find_map(|(_, value)| value)
        .context("no libraries")?;
    // Debian's is a link to redis-check-rdb, which is the name that would be shown.
    let program = dir.join("redis-server");
    fs::copy(server.get_program(), &program)?;
    let mut top = as_root(perfsieve);
    top.args("top --call-graph auto --no-children --max-stack 6 -- env".split(' '))
        .arg(format!("LD_LIBRARY_PATH={}", libraries.display()))
        .arg(program)
        .args([
            "--port",
            "0",
            "--save",
            "",
            "--unixsocketperm",
            "777",
            "--unixsocket",
        ])
        .arg(&socket);
    let terminal = Tmux::start(&top, COLUMNS, ROWS)?;
    while !socket.exists() {
        terminal.screen()?;
        sleep(Duration::from_millis(100));
    }
    apt::unpacked_program(&redis, "usr/bin/redis-benchmark")
        .args("-n 400000 -P 8 -r 100000 -t zadd,set,get -s".split(' '))
        .arg(socket)
        .run_quietly()?;
    terminal.command(&format!("send-keys {keys}")).run()?;
    sleep(Duration::from_secs(1));
    let screen = terminal.command("capture-pane -p -e -N").read()?;
    terminal.close().map(|()| screen)
}

/// What SGR sequences have set.
#[derive(Default)]
struct Pen {
    colour: Option<usize>,
    bold: bool,
    dim: bool,
    reversed: bool,
}

impl Pen {
    fn set(&mut self, parameters: &str) {
        let mut numbers = parameters.split(';').map(|it| it.parse().unwrap_or(0));
        while let Some(number) = numbers.next() {
            match number {
                0 => *self = Self::default(),
                1 => self.bold = true,
                2 => self.dim = true,
                7 => self.reversed = true,
                30..=37 => self.colour = Some(number - 30),
                38 => self.colour = numbers.nth(1),
                39 => self.colour = None,
                _ => {}
            }
        }
    }

    fn css(&self) -> String {
        let colour = self.colour.map_or(FOREGROUND, |index| PALETTE[index % 8]);
        let (text, behind) = match self.reversed {
            true => (BACKGROUND, colour),
            false => (colour, "none"),
        };
        let (weight, opacity) = (
            if self.bold { 700 } else { 400 },
            if self.dim { 0.6 } else { 1.0 },
        );
        format!("color:{text};background:{behind};font-weight:{weight};opacity:{opacity}")
    }
}

fn html(screen: &str) -> Result<String> {
    let mut page = format!(
        "<!doctype html><meta charset=utf-8><body style='margin:{MARGIN}px;background:{BACKGROUND}'>\
         <pre style=\"margin:0;font:14px/{}px 'DejaVu Sans Mono'\">",
        CELL.1
    );
    let mut pen = Pen::default();
    for piece in format!("0m{screen}").split("\x1b[") {
        let (parameters, text) = piece
            .split_once('m')
            .context("an unknown escape sequence")?;
        pen.set(parameters);
        let text = text.replace('&', "&amp;").replace('<', "&lt;");
        write!(page, "<span style='{}'>{text}</span>", pen.css())?;
    }
    Ok(page)
}
