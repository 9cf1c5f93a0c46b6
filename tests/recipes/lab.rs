//! The machines that the recipes speak of, in a network namespace whose names meshjoin resolves.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::Path,
    process::{Child, Command},
};

use meshjoin_proto::trust::{Issuer, Leaf};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use crate::common::{BINARY, Host, Output, Site, eventually, netns::Namespace, raw::now, until};

const CERTS: &str = "/var/lib/meshjoin/certs";
/// Stands in for systemd. The file `unit` names the server's pid file and its signal for a reload.
const SYSTEMCTL: &str = r#"#!/bin/sh
read -r pid signal <"$(dirname "$0")/unit" || exit 0
[ "$1" = reload ] || signal=TERM
kill -"$signal" "$(head -n 1 "$pid")"
"#;

/// The code blocks of one section.
pub struct Recipe<const N: usize>(pub [&'static str; N]);

impl<const N: usize> Recipe<N> {
    pub fn named(title: &str) -> Self {
        let mut sections = include_str!("../../docs/recipes.md").split("\n## ");
        let section = sections.find(|it| it.lines().next() == Some(title)).unwrap();
        let blocks =
            section.split("```").skip(1).step_by(2).map(|it| it.split_once('\n').unwrap().1);
        Self(Vec::from_iter(blocks).try_into().unwrap())
    }
}

/// A server that is started again whenever it ends.
struct Supervised(Child);

impl Drop for Supervised {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.0.id() as i32), Signal::SIGKILL);
        let _ = self.0.wait();
    }
}

pub struct Lab {
    program: Option<Supervised>,
    web1: Host,
    pub east_app: Host,
    pub west_app: Host,
    east: Host,
    west: Host,
    pub hq: Host,
    pub wrapper: Vec<String>,
    _namespace: Namespace,
    pub site: Site,
}

impl Lab {
    /// `create` runs on east's controller, and `settings` are every agent's.
    pub fn start(create: &str, settings: &str) -> Self {
        let (site, namespace) = (Site::new(), Namespace::new());
        let wrapper = namespace.asking(&site, "127.0.0.2", "127.0.0.1 localhost shop.example.com");
        for path in [site.path(""), site.file("systemctl", SYSTEMCTL).into()] {
            fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        }
        std::os::unix::fs::symlink(BINARY, site.path("meshjoin")).unwrap();
        let inside = |mut host: Host| {
            host.wrapper = namespace.wrapper();
            host.with_variable("PATH", &search_path(&site))
        };
        let hq = inside(site.controller("global", "hq")).started();
        let [east, west] = ["east", "west"]
            .map(|name| inside(site.controller("region", name)).child_of(&hq, "region").joined());
        let config = site.file("config.toml", settings);
        let agent = |parent, name| {
            inside(site.agent(parent, name)).with(&[
                "--config",
                &config,
                "--on-change-interval",
                "0s",
            ])
        };
        let (web1, west_app) = (agent(&east, "web1").joined(), agent(&west, "app").joined());
        let east_app = agent(&east, "app").with(&["--dns", "127.0.0.2"]).joined();
        let lab = Self {
            program: None,
            web1,
            east_app,
            west_app,
            east,
            west,
            hq,
            wrapper,
            _namespace: namespace,
            site,
        };
        lab.run(&lab.east, create).ok();
        lab.served_leaf();
        lab
    }

    pub fn on_server(&self, text: &str) -> String {
        text.replace(CERTS, &self.web1.cert_file(""))
    }

    fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new(&self.wrapper[0]);
        shell.args(&self.wrapper[1..]).args(["sh", "-ec", script]).current_dir(self.site.path(""));
        shell.env_clear().env("PATH", search_path(&self.site)).env("HOME", self.site.path(""));
        shell
            .env("MESHJOIN_CONFIG", "/dev/null")
            .env("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1");
        shell
    }

    /// A script on that machine.
    pub fn run(&self, host: &Host, script: &str) -> Output {
        let mut shell = self.shell(&script.replace(CERTS, &host.cert_file("")));
        Output::of(shell.env("MESHJOIN_STATE_DIR", &host.state_dir), b"")
    }

    pub fn reload_by(&self, pid_file: &Path, signal: &str) {
        self.site.file("unit", format!("{} {signal}\n", pid_file.display()));
    }

    pub fn supervise(&mut self, command: &str, reload_signal: &str) {
        let script = format!(
            "while :; do {} >>server.log 2>&1 & echo $! >server.pid; wait $! || sleep 0.2; done",
            command.trim()
        );
        self.program = Some(Supervised(self.shell(&script).process_group(0).spawn().unwrap()));
        until("the server listens", || {
            self.shell("ss -Hltn | grep -Eq ':(443|8443|8883) '").status().unwrap().success()
        });
        self.reload_by(&self.site.path("server.pid"), reload_signal);
        // It may have missed a change since it read the files.
        self.run(&self.web1, "systemctl restart it").ok();
    }

    fn served_leaf(&self) -> Leaf {
        eventually("the service has files", || {
            let dir = self.web1.status()["services"][0]["dir"].as_str()?.to_owned();
            Leaf::read(pem::parse(fs::read(dir + "/cert.pem").ok()?).ok()?.contents().into()).ok()
        })
    }

    #[track_caller]
    pub fn wait_for_answer(&self, client: &Host, script: &str, answer: &str) {
        let mut last = String::new();
        until(&format!("{script} prints {answer}"), || {
            let output = self.run(client, script);
            if output.stderr != last {
                last = output.stderr;
                println!("{last}");
            }
            output.code == 0 && output.stdout.contains(answer)
        });
    }

    /// Until no file has the first CA of either region.
    pub fn replace_cas(&self) {
        for (region, name) in [(&self.east, "east"), (&self.west, "west")] {
            let file = format!("regions/{name}.pem");
            let old = region.certificates(&file).remove(0);
            region.cli(&["ca", "rotate", "--now"]).ok();
            until("the old CA is gone", || {
                [&self.web1, &self.east_app, &self.west_app]
                    .iter()
                    .all(|it| !it.certificates(&file).contains(&old))
            });
        }
        until("the service has the new CA", || self.served_leaf().issuer == Issuer::Ca(1));
    }

    /// West's client gets `answer` through a renewal and a rollover, and is refused once it is
    /// revoked, while east's still gets in.
    pub fn live_through(&self, from_west: &str, answer: &str, from_east: &str) {
        let works = || self.wait_for_answer(&self.west_app, from_west, answer);
        works();

        let name = self.served_leaf().identity.name.to_string();
        self.east.cli(&["service", "update", &name, "--lifetime", "6s"]).ok();
        let short = eventually("a short leaf", || {
            Some(self.served_leaf()).filter(|it| it.not_after.since(now()).as_secs() < 60)
        });
        until("that has expired", || now() > short.not_after);
        works();
        self.east.cli(&["service", "update", &name, "--clear", "lifetime"]).ok();

        self.replace_cas();
        works();

        // A revoked agent empties its own files.
        let thief = self.site.host("thief");
        // The files may switch meanwhile, so one set is copied, and again if that is removed.
        let copy = format!(
            "rm -rf thief/certs; mkdir -p thief
            cp -a $(realpath {CERTS}/.current) thief/certs; ln -s . thief/certs/.current"
        );
        until("a set is copied", || self.run(&self.west_app, &copy).code == 0);
        self.wait_for_answer(&thief, from_west, answer);
        self.west.cli(&["revoke", "app"]).ok();
        until("only the revoked client is refused", || {
            let mut both =
                [(&self.east_app, from_east), (&thief, from_west)].into_iter().cycle().take(3);
            both.all(|(host, script)| {
                let output = self.run(host, script);
                (output.code == 0 && !output.stdout.is_empty()) != std::ptr::eq(host, &thief)
            })
        });
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", fs::read_to_string(self.site.path("server.log")).unwrap_or_default());
        }
    }
}

fn search_path(site: &Site) -> String {
    format!("{}:{}", site.path("").display(), std::env::var("PATH").unwrap())
}
