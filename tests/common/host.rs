//! One machine: a state directory, its settings, and perhaps a running node.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use meshjoin_controller::ledger::Sqlite;
use meshjoin_proto::{identity::Blob, wire};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::{Value, json};

use super::{BINARY, PATIENCE, PROGRAM, eventually, until};

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(command: &mut Command, input: &[u8]) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // A command may exit without reading all of it.
        let _ = child.stdin.take().unwrap().write_all(input);
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// Standard output, without its last line end.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:#?}");
        self.stdout.trim_end().into()
    }

    /// Checks the exit code, and that the message holds each of `words`.
    #[track_caller]
    pub fn fails(&self, code: i32, words: &[&str]) {
        assert_eq!(self.code, code, "{self:#?}");
        for word in words {
            assert!(self.stderr.contains(word), "no {word:?} in {self:#?}");
        }
    }
}

pub struct Host {
    pub state_dir: PathBuf,
    /// Where a controller listens.
    pub address: String,
    /// The settings of `run` and `join`.
    pub flags: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// A command that every other is run through, such as `ip netns exec a`.
    pub wrapper: Vec<String>,
    pub program: PathBuf,
    process: Option<Child>,
}

impl Host {
    pub fn new(state_dir: PathBuf) -> Self {
        let (address, flags, environment, wrapper) = Default::default();
        Self {
            state_dir,
            address,
            flags,
            environment,
            wrapper,
            program: PROGRAM.get().map_or(BINARY.into(), Clone::clone),
            process: None,
        }
    }

    pub fn with(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|it| it.to_string()));
        self
    }

    /// Drops a flag and its value.
    pub fn without(mut self, flag: &str) -> Self {
        while let Some(at) = self.flags.iter().position(|it| it == flag) {
            self.flags.drain(at..at + 2);
        }
        self
    }

    pub fn with_secret(mut self, tier: &str, secret: &str) -> Self {
        self.environment
            .insert(format!("MESHJOIN_DISCOVERY_SECRET_{}", tier.to_uppercase()), secret.into());
        self
    }

    pub fn with_variable(mut self, name: &str, value: &str) -> Self {
        self.environment.insert(name.into(), value.into());
        self
    }

    pub fn on_change(self, command: &[&str]) -> Self {
        command.iter().fold(self, |host, word| host.with(&["--on-change", word]))
    }

    pub fn without_secrets(mut self) -> Self {
        self.environment.retain(|name, _| !name.contains("SECRET"));
        self
    }

    pub fn child_of(self, parent: &Self, tier: &str) -> Self {
        self.with_secret(tier, &parent.token(tier)).with(&["--parent", &parent.address])
    }

    /// Another machine with the same settings and an empty state directory.
    pub fn twin(&self, state_dir: PathBuf) -> Self {
        let (address, flags) = (self.address.clone(), self.flags.clone());
        Self {
            state_dir,
            address,
            flags,
            environment: self.environment.clone(),
            wrapper: self.wrapper.clone(),
            program: self.program.clone(),
            process: None,
        }
    }

    /// `meshjoin` with these arguments and this machine's state directory.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut words = self.wrapper.iter().map(String::as_str).chain(self.program.to_str());
        let mut command = Command::new(words.next().unwrap());
        command.args(words).arg("--state-dir").arg(&self.state_dir).args(arguments);
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("MESHJOIN_CONFIG", "/dev/null");
        command.envs(&self.environment);
        command
    }

    pub fn cli(&self, arguments: &[&str]) -> Output {
        Output::of(&mut self.command(arguments), b"")
    }

    /// A command with this machine's settings.
    pub fn configured(&self, arguments: &[&str]) -> Output {
        Output::of(self.command(arguments).args(&self.flags), b"")
    }

    pub fn join(&self) -> Output {
        self.configured(&["join", "--timeout", "40s"])
    }

    /// For a join that is expected to search until its time is up.
    pub fn join_briefly(&self) -> Output {
        self.configured(&["join", "--timeout", "3s"])
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.cli(&[arguments, &["--json"]].concat()).ok()).unwrap()
    }

    #[track_caller]
    pub fn token(&self, tier: &str) -> String {
        self.cli(&["token", "show", "--tier", tier]).ok()
    }

    /// Takes the backup that `status` asks for. Returns its file and its key file.
    #[track_caller]
    pub fn back_up(&self) -> [String; 2] {
        let [file, key] =
            ["backup", "key"].map(|it| self.state_dir.with_extension(it).display().to_string());
        fs::write(&key, "k".repeat(32)).unwrap();
        self.cli(&["backup", &file, "--key-file", &key]).ok();
        [file, key]
    }

    /// Asks a running node directly, since a command for each poll or message would take most of the CPU time.
    pub fn ask(&self, request: Value) -> Option<Value> {
        self.exchange(request)?.get("Ok").cloned()
    }

    /// The same with the whole answer, which may be an error.
    pub fn exchange(&self, request: Value) -> Option<Value> {
        let mut socket = UnixStream::connect(self.state_dir.join("control.sock")).ok()?;
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        writeln!(socket, "{}", json!({ "Ok": request })).ok()?;
        Some(BufReader::new(socket).lines().next()?.ok()?.parse().unwrap())
    }

    /// `null` if there is no answer.
    pub fn status(&self) -> Value {
        self.ask(json!("Status")).unwrap_or_else(|| {
            serde_json::from_str(&self.cli(&["status", "--json"]).stdout).unwrap_or_default()
        })
    }

    #[track_caller]
    pub fn wait_for(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(what, || Some(self.status()).filter(&holds))
    }

    #[track_caller]
    pub fn wait_for_state(&self, state: &str) -> Value {
        self.wait_for(state, |it| it["state"] == state && it["running"] == true)
    }

    #[track_caller]
    pub fn wait_for_problem(&self, words: &str) -> Value {
        self.wait_for(words, |it| it["problems"].to_string().contains(words))
    }

    /// Waits until exactly these regions are trusted, in the files too.
    #[track_caller]
    pub fn wait_for_regions(&self, regions: &[&str]) {
        self.wait_for(&format!("the regions {regions:?}"), |it| it["regions"] == json!(regions));
        until("the bundle file", || {
            let files = fs::read_dir(self.cert_file("regions")).into_iter().flatten().count();
            // Another region's CA has a stricter certificate in the bundle.
            let keys = |file: &str| super::keys(&self.read_cert_file(file));
            let each = regions.iter().flat_map(|it| keys(&format!("regions/{it}.pem")));
            files == regions.len() && each.eq(keys("bundle.pem"))
        });
    }

    /// What `members --json` would print, without starting a process. `None` if no node answers.
    pub fn ask_for_members(&self) -> Option<Value> {
        let members = json!({ "Members": { "all": false, "filter": { "labels": {} } } });
        let list: Blob =
            self.ask(json!({ "Command": { "command": members } }))?.as_str()?.parse().unwrap();
        Some(json!(wire::decode::<Vec<wire::Member>>(&list).unwrap()))
    }

    /// Each member's state, by name.
    #[track_caller]
    pub fn members(&self) -> BTreeMap<String, String> {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        self.ask_for_members()
            .unwrap_or_else(|| self.json(&["members"]))
            .as_array()
            .unwrap()
            .iter()
            .map(|it| (text(&it["name"]), text(&it["state"])))
            .collect()
    }

    #[track_caller]
    pub fn wait_for_member(&self, name: &str, state: &str) {
        until(&format!("{name} is {state}"), || {
            self.members().get(name).is_some_and(|it| it == state)
        });
    }

    /// The ledger on SQLite, of a controller that is stopped.
    pub fn ledger(&self) -> Sqlite {
        Sqlite::open(&self.state_dir.join("ledger.sqlite"), false).unwrap()
    }

    pub fn cert_file(&self, name: &str) -> String {
        self.state_dir.join("certs").join(name).display().to_string()
    }

    pub fn read_cert_file(&self, name: &str) -> String {
        fs::read_to_string(self.cert_file(name)).unwrap_or_default()
    }

    pub fn workload_socket(&self) -> PathBuf {
        self.state_dir.with_extension("sock")
    }

    fn log_path(&self) -> PathBuf {
        self.state_dir.with_extension("log")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.log_path()).unwrap_or_default()
    }

    /// Starts `meshjoin run`, without waiting for it.
    pub fn spawn(&mut self) {
        self.spawn_logging_to(
            File::options().create(true).append(true).open(self.log_path()).unwrap(),
        );
    }

    pub fn spawn_logging_to(&mut self, log: impl Into<Stdio>) {
        assert!(self.process.is_none());
        let mut command = self.command(&["run"]);
        self.process = Some(
            command
                .args(&self.flags)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(log)
                .spawn()
                .unwrap(),
        );
    }

    /// Starts the node and waits until it answers.
    #[track_caller]
    pub fn start(&mut self) {
        self.spawn();
        until("the node answers", || {
            assert!(self.is_running(), "the node exited");
            self.state_dir.join("control.sock").exists() && self.status()["running"] == true
        });
    }

    #[track_caller]
    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    /// Starts the node and waits until it has joined.
    #[track_caller]
    pub fn joined(mut self) -> Self {
        self.start();
        self.wait_for("joined", |it| it["state"] == "joined" && it["healthy"] == true);
        self
    }

    pub fn is_running(&mut self) -> bool {
        self.process.as_mut().is_some_and(|it| it.try_wait().unwrap().is_none())
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    /// SIGTERM, which must end it cleanly.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::SIGTERM);
        assert_eq!(self.wait_for_exit(), Some(0));
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> Option<i32> {
        until("the node exits", || !self.is_running());
        self.process.take().unwrap().wait().unwrap().code()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    #[track_caller]
    pub fn crash_and_restart(&mut self) {
        self.kill();
        self.start();
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let tail: Vec<_> = log.lines().rev().take(25).collect();
            let tail: Vec<_> = tail.into_iter().rev().collect();
            eprintln!(
                "--- {}\n{}\n{}",
                self.state_dir.display(),
                tail.join("\n"),
                self.status()["problems"]
            );
        }
        self.kill();
    }
}
