//! A PostgreSQL server of the test's own, from Debian's package. Starting it needs root.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Command};

use super::{Host, Output, Site};

pub const PASSWORD: &str = "pass/word@5f3a";

pub struct Cluster {
    pub ip: String,
    pub key_file: String,
    pub data: PathBuf,
    /// What the server is started through, such as `ip netns exec db`.
    wrapper: Vec<String>,
}

impl Cluster {
    pub fn start(site: &Site) -> Self {
        Self::start_at(site, &site.new_ip().to_string(), Vec::new())
    }

    pub fn start_at(site: &Site, ip: &str, wrapper: Vec<String>) -> Self {
        let key_file =
            site.file("ledger.key", meshjoin::Secret::generate().expose_token().as_bytes());
        let cluster =
            Self { ip: ip.into(), key_file, data: site.path(format!("postgres-{ip}")), wrapper };
        fs::set_permissions(site.path(""), fs::Permissions::from_mode(0o755)).unwrap();
        Output::of(
            Command::new("install").args(["-d", "-o", "postgres", "-m", "700"]).arg(&cluster.data),
            b"",
        )
        .ok();
        cluster.run("initdb", &["--no-sync", "--auth-local=trust", "--auth-host=scram-sha-256"]);
        cluster.append("pg_hba.conf", "host all all all scram-sha-256");
        cluster.append(
            "postgresql.conf",
            &format!(
                "listen_addresses = '{ip}'\nunix_socket_directories = '{}'",
                cluster.data.display()
            ),
        );
        cluster.resume();
        cluster.sql("postgres", &format!("CREATE USER mesh PASSWORD '{PASSWORD}'"));
        cluster.sql("postgres", "CREATE DATABASE mesh OWNER mesh");
        cluster
    }

    pub fn append(&self, file: &str, line: &str) {
        let path = self.data.join(file);
        fs::write(&path, format!("{}\n{line}\n", fs::read_to_string(&path).unwrap())).unwrap();
    }

    fn command(&self, program: &str) -> Command {
        let folder = fs::read_dir("/usr/lib/postgresql")
            .unwrap()
            .map(|it| it.unwrap().path())
            .max()
            .unwrap();
        let mut words =
            self.wrapper.iter().map(String::as_str).chain(["runuser", "-u", "postgres", "--"]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .arg(folder.join("bin").join(program))
            .current_dir("/")
            .env("PGDATA", &self.data)
            .env("PGHOST", &self.data);
        command
    }

    #[track_caller]
    pub fn run(&self, program: &str, arguments: &[&str]) -> String {
        Output::of(self.command(program).args(arguments), b"").ok()
    }

    #[track_caller]
    pub fn sql(&self, database: &str, sql: &str) -> String {
        self.run("psql", &["-X", "-A", "-t", "-d", database, "-c", sql])
    }

    /// As a crash would.
    pub fn halt(&self) {
        self.run("pg_ctl", &["stop", "-m", "immediate"]);
    }

    pub fn resume(&self) {
        self.run("pg_ctl", &["start", "-l", self.data.join("log").to_str().unwrap()]);
    }

    pub fn url(&self) -> String {
        format!(
            "postgres://mesh:{}@{}/mesh?sslmode=disable",
            PASSWORD.replace('/', "%2F").replace('@', "%40"),
            self.ip
        )
    }

    /// Gives a controller this server as its ledger.
    pub fn serve(&self, mut host: Host) -> Host {
        host.environment.extend([
            ("MESHJOIN_LEDGER_URL".into(), self.url()),
            ("MESHJOIN_LEDGER_KEY_FILE".into(), self.key_file.clone()),
        ]);
        host
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.command("pg_ctl").args(["stop", "-m", "immediate"]).output();
    }
}
