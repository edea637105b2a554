//! Headless Chromium, driven through its DevTools protocol on a pair of pipes.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::{Scratch, wait_until};

/// Chromium reads commands from descriptor 3 and answers on 4. The time limit ends a hung test.
const LAUNCH: &str = r#"exec timeout 300 chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#;
const FLAGS: [&str; 9] = [
    "--headless",
    "--remote-debugging-pipe",
    "--window-size=1200,800",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

/// One tab. An exception or a dialog in its page fails the test.
pub struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Value,
    calls: u64,
}

impl Browser {
    pub fn start(dir: &Scratch) -> Self {
        let is_root = dir.root().metadata().expect("the scratch directory").uid() == 0;
        let mut child = Command::new("sh")
            .args(["-c", LAUNCH, "sh"])
            .args(FLAGS)
            .arg(format!("--user-data-dir={}", dir.path("browser").display()))
            .args(is_root.then_some("--no-sandbox"))
            .env("HOME", dir.root())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("a shell");
        let replies = BufReader::new(child.stdout.take().expect("a pipe"));
        let mut browser = Self {
            child,
            replies,
            session: Value::Null,
            calls: 0,
        };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = browser.call("Target.attachToTarget", attach)["sessionId"].take();
        browser.call("Page.enable", json!({}));
        browser.call("Runtime.enable", json!({}));
        browser
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": params});
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        write!(self.child.stdin.as_ref().expect("a pipe"), "{request}\0")
            .expect("a running chromium");
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).expect("a reply");
            assert_eq!(bytes.pop(), Some(0), "chromium ended during {method}");
            let mut reply: Value = serde_json::from_slice(&bytes).expect("JSON");
            let faults = ["Runtime.exceptionThrown", "Page.javascriptDialogOpening"];
            let failed =
                faults.iter().any(|&fault| reply["method"] == fault) || reply["error"].is_object();
            assert!(!failed, "during {method}: {reply}");
            if reply["id"] == self.calls {
                return reply["result"].take();
            }
        }
    }

    pub fn open(&mut self, file: &Path) {
        self.call(
            "Page.navigate",
            json!({"url": format!("file://{}", file.display())}),
        );
        let loaded = format!(
            "location.pathname === {} && document.readyState === 'complete'",
            json!(file)
        );
        wait_until("the page to load", || self.eval(&loaded) == true);
    }

    #[track_caller]
    pub fn eval(&mut self, script: &str) -> Value {
        let mut reply = self.call(
            "Runtime.evaluate",
            json!({"expression": script, "returnByValue": true}),
        );
        assert!(reply["exceptionDetails"].is_null(), "{script}: {reply}");
        reply["result"]["value"].take()
    }

    /// Moves the mouse to the middle of the element that `script` yields.
    #[track_caller]
    pub fn hover(&mut self, script: &str) {
        self.mouse(script, &["mouseMoved"]);
    }

    #[track_caller]
    pub fn click(&mut self, script: &str) {
        self.mouse(script, &["mouseMoved", "mousePressed", "mouseReleased"]);
    }

    #[track_caller]
    fn mouse(&mut self, script: &str, steps: &[&str]) {
        let place = self.eval(&format!("({script}).getBoundingClientRect().toJSON()"));
        let number = |key| place[key].as_f64().expect("a rectangle");
        let (x, y) = (
            number("x") + number("width") / 2.0,
            number("y") + number("height") / 2.0,
        );
        for step in steps {
            let event = json!({"type": step, "x": x, "y": y, "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    pub fn press(&mut self, key: &str) {
        self.call(
            "Input.dispatchKeyEvent",
            json!({"type": "keyDown", "key": key}),
        );
    }

    pub fn type_text(&mut self, text: &str) {
        self.call("Input.insertText", json!({"text": text}));
    }
}

impl Drop for Browser {
    /// Waiting closes its pipe, and on that Chromium exits.
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}
