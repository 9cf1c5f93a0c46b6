//! Headless Chromium, driven through its DevTools pipe.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, Command, Stdio},
    sync::{
        LockResult, RwLockWriteGuard,
        mpsc::{Receiver, sync_channel},
    },
};

use data_encoding::BASE64;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    common::{INTERFACES, PATIENCE, until},
    http::client::Web,
};

/// Chromium reads commands from descriptor 3 and answers on 4.
const LAUNCH: &str = r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null"#;
const FLAGS: [&str; 11] = [
    "--headless",
    "--remote-debugging-pipe",
    // Its sandbox does not start as root.
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--hide-scrollbars",
    "--log-level=3",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    process: Child,
    messages: Receiver<Value>,
    session: Option<Value>,
    calls: u64,
    /// Every URL that the page has asked for.
    pub requests: Vec<String>,
    /// Exceptions, failed loads and breaches of the content security policy.
    pub errors: Vec<Value>,
    _profile: TempDir,
    _interfaces: LockResult<RwLockWriteGuard<'static, ()>>,
}

impl Browser {
    pub fn open(web: Web) -> Self {
        let (_interfaces, profile) = (INTERFACES.write(), tempfile::tempdir().unwrap());
        let mut command = Command::new("sh");
        command.args(["-c", LAUNCH, "sh"]).args(FLAGS);
        command.arg(format!("--user-data-dir={}", profile.path().display()));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (sender, messages) = sync_channel(1024);
        let pipe = BufReader::new(process.stdout.take().unwrap());
        std::thread::spawn(move || {
            let mut texts = pipe.split(0).map_while(Result::ok);
            texts.try_for_each(|it| sender.send(serde_json::from_slice(&it).unwrap()))
        });
        let (session, calls, requests, errors) = Default::default();
        let mut browser = Self {
            process,
            messages,
            session,
            calls,
            requests,
            errors,
            _profile: profile,
            _interfaces,
        };

        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": target["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        for domain in ["Network", "Runtime", "Log"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        let screen = json!({"width": 1200, "height": 720, "deviceScaleFactor": 1, "mobile": false});
        browser.call("Emulation.setDeviceMetricsOverride", screen);
        browser.call("Page.navigate", json!({"url": format!("http://{}{}", web.0, web.path("/"))}));
        browser.wait_for("document.querySelector('#tree tr')");
        browser
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": params});
        if let Some(session) = &self.session {
            call["sessionId"] = session.clone();
        }
        let pipe = self.process.stdin.as_mut().unwrap();
        pipe.write_all(format!("{call}\0").as_bytes()).expect("Chromium is not running");
        loop {
            let mut message = self.messages.recv_timeout(PATIENCE).expect("Chromium is silent");
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            let params = message["params"].take();
            match message["method"].as_str() {
                Some("Network.requestWillBeSent") => {
                    self.requests.push(params["request"]["url"].as_str().unwrap().into())
                }
                Some("Runtime.exceptionThrown" | "Log.entryAdded") => self.errors.push(params),
                _ => {}
            }
        }
    }

    #[track_caller]
    pub fn run(&mut self, script: &str) -> Value {
        let mut outcome =
            self.call("Runtime.evaluate", json!({"expression": script, "returnByValue": true}));
        assert!(outcome["exceptionDetails"].is_null(), "{script}: {outcome}");
        outcome["result"]["value"].take()
    }

    #[track_caller]
    pub fn wait_for(&mut self, condition: &str) {
        until(condition, || self.run(&format!("Boolean({condition})")) == true);
    }

    /// What a person reads in each element that `selector` finds.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let script = format!(r"{all}.map((it) => it.innerText.replace(/\s+/g, ' ').trim())");
        serde_json::from_value(self.run(&script)).unwrap()
    }

    #[track_caller]
    pub fn wait_for_texts(&mut self, selector: &str, texts: &[&str]) {
        until(&format!("{selector} reads {texts:?}"), || self.texts(selector) == texts);
    }

    #[track_caller]
    pub fn click(&mut self, id: &str) {
        self.run(&format!("document.getElementById('{id}').click()"));
    }

    pub fn search(&mut self, text: &str) {
        self.run("{ const it = document.getElementById('search'); it.focus(); it.select(); }");
        self.call("Input.insertText", json!({"text": text}));
    }

    /// Saves `NAME-light.png` and `NAME-dark.png` in `target/tmp`.
    pub fn photograph(&mut self, name: &str) {
        let backgrounds = ["light", "dark"].map(|scheme| {
            let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
            self.call("Emulation.setEmulatedMedia", json!({"features": features}));
            let shot = self.call("Page.captureScreenshot", json!({}));
            let png = BASE64.decode(shot["data"].as_str().unwrap().as_bytes()).unwrap();
            let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{scheme}.png"));
            std::fs::write(path, png).unwrap();
            self.run("getComputedStyle(document.body).backgroundColor")
        });
        assert_ne!(backgrounds[0], backgrounds[1], "the page has one colour scheme");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // It takes its helper processes along when its pipe closes, which a kill would not.
        drop(self.process.stdin.take());
        while self.messages.recv_timeout(PATIENCE).is_ok() {}
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
