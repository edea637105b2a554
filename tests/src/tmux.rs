//! A shell in a terminal, which is a pane of a tmux server of the test's own.

use crate::background::poll;
use crate::{Background, Cmd, Scratch, wait_until};

/// The shell is dash, which has job control but, unlike bash, never repairs the terminal's modes.
pub struct Tmux<'a> {
    dir: &'a Scratch,
    /// Killing it hangs up the terminal.
    server: Background,
    original_modes: String,
}

fn tmux(dir: &Scratch) -> Cmd {
    let command = dir.command("tmux -u -f /dev/null -S tmux.sock");
    command
        .env("LC_ALL", "C.UTF-8")
        .with(|command| command.env_remove("TMUX"))
}

impl<'a> Tmux<'a> {
    #[track_caller]
    pub fn start(dir: &'a Scratch) -> Self {
        let mut server = tmux(dir).arg("-D").spawn();
        server.wait_for("its socket", |_| {
            std::os::unix::net::UnixStream::connect(dir.path("tmux.sock")).is_ok()
        });
        let mut terminal = Self {
            dir,
            server,
            original_modes: String::new(),
        };
        terminal.ask("new-session -d -x 120 -y 40 env PS1=ready: dash -i");
        terminal.shows("ready:");
        terminal.original_modes = terminal.stty("-g");
        terminal
    }

    /// Runs a command of tmux, and returns what it prints.
    #[track_caller]
    pub fn ask(&self, command: &str) -> String {
        tmux(self.dir)
            .args(crate::scratch::words(command))
            .ok()
            .stdout
    }

    /// Runs `stty` on the terminal.
    #[track_caller]
    pub fn stty(&self, args: &str) -> String {
        let device = self.ask("display-message -p '#{pane_tty}'");
        let command = format!("stty -F {} {args}", device.trim());
        self.dir.command(&command).ok().stdout
    }

    /// Has the shell run a command, and returns its pid. [`Tmux::exit_status`] gives the rest.
    #[track_caller]
    pub fn launch(&self, command: &str) -> i32 {
        let pid = self.dir.write("pid", "");
        self.dir
            .write("launch", format!("echo $$ >pid; exec {command}"));
        self.keys("'dash launch' Enter");
        wait_until("the pid", || {
            pid.metadata().is_ok_and(|file| file.len() > 0)
        });
        self.dir.read("pid").trim().parse().expect("a pid")
    }

    /// Sends a signal to what [`Tmux::launch`] started.
    #[track_caller]
    pub fn signal(&self, signal: i32) {
        let pid = self.dir.read("pid").trim().parse().expect("a pid");
        crate::kernel::kill(pid, signal).expect("a running command");
    }

    /// Presses keys, by tmux's names for them.
    #[track_caller]
    pub fn keys(&self, keys: &str) -> &Self {
        self.ask(&format!("send-keys {keys}"));
        self
    }

    #[track_caller]
    pub fn resize(&self, columns: u16, rows: u16) -> &Self {
        self.ask(&format!("resize-window -x {columns} -y {rows}"));
        self
    }

    /// Waits for a screen that `is_wanted`, and returns it.
    #[track_caller]
    pub fn wait_for(&self, what: &str, is_wanted: impl Fn(&str) -> bool) -> String {
        let mut screen = String::new();
        let came = poll(|| {
            screen = self.ask("capture-pane -p");
            is_wanted(&screen)
        });
        assert!(came, "waited in vain for {what} in\n{screen}");
        screen
    }

    #[track_caller]
    pub fn shows(&self, text: &str) -> String {
        self.wait_for(text, |screen| screen.contains(text))
    }

    /// Whether the terminal's modes are those that it started with.
    pub fn has_original_modes(&self) -> bool {
        self.stty("-g") == self.original_modes
    }

    /// Waits for the shell's prompt, and requires the terminal to be as it was at the start. Returns
    /// the screen, and the status of the command that ended or stopped.
    #[track_caller]
    pub fn exit_status(&self) -> (String, i32) {
        let screen = self.wait_for("the prompt", |it| it.trim_end().ends_with("\nready:"));
        let state = self.ask("display-message -p '#{alternate_on} #{cursor_flag}'");
        assert_eq!(state.trim(), "0 1", "the screen or the cursor of\n{screen}");
        assert!(self.has_original_modes(), "the modes of\n{screen}");
        let status = self.dir.write("status", "");
        self.keys(r#"'echo $? >status; printf "\033[H\033[J"' Enter"#);
        self.wait_for("a clear screen", |screen| screen.trim() == "ready:");
        let status = std::fs::read_to_string(status).expect("the status");
        (screen, status.trim().parse().expect("a number"))
    }

    /// As when a window is closed.
    pub fn hang_up(self) {
        self.server.stop_by(libc::SIGKILL);
    }
}
