//! The life of the server processes.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    common::{Host, Site, until},
    nats::{clients::address, next_line, send, site},
};

/// With those that have ended and are not reaped.
pub fn children(parent: u32) -> Vec<Pid> {
    let parent = format!("PPid:\t{parent}\n");
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let children = processes.filter(|it| {
        fs::read_to_string(it.path().join("status")).unwrap_or_default().contains(&parent)
    });
    children.filter_map(|it| it.file_name().to_str()?.parse().ok()).map(Pid::from_raw).collect()
}

fn servers(controller: &Host) -> Vec<Pid> {
    children(controller.pid())
}

/// Runs a host's commands with mounts of their own, after `script`.
fn with_mounts(mut host: Host, script: &str) -> Host {
    let script = format!(r#"{script} && exec "$@""#);
    host.wrapper =
        ["/usr/bin/unshare", "--mount", "/bin/sh", "-c", &script, "-"].map(String::from).into();
    host
}

/// A process that nobody has reaped yet has no command line.
fn has_ended(process: &Pid) -> bool {
    fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default().is_empty()
}

#[test]
#[ignore = "needs nats-server"]
fn servers_that_die_are_started_again_with_their_mail() {
    let site = site(&[]);
    let hq = site.global("hq");
    let east = site.region_under(&hq, "east");
    let alice = site.agent(&east, "alice").joined();
    send(&alice, "c1.hq", "read");
    assert_eq!(next_line(&hq), "alice.east: read");
    send(&alice, "alice", "kept");
    let killed = [servers(&hq), servers(&east)].concat();
    assert_eq!(killed.len(), 4);
    killed.iter().for_each(|server| kill(*server, Signal::SIGKILL).unwrap());

    east.wait_for_problem("is started again");
    send(&alice, "c1.hq", "after");
    assert_eq!([next_line(&alice), next_line(&hq)], ["alice.east: kept", "alice.east: after"]);
}

#[test]
#[ignore = "needs nats-server"]
fn the_servers_end_with_their_controller() {
    let site = site(&[]);
    let mut hq = site.global("hq");
    let (running, port) = (servers(&hq), address(&hq));
    assert_eq!(running.len(), 2);
    hq.kill();
    until("the servers end", || running.iter().all(has_ended));
    until("the port closes", || TcpStream::connect(port).is_err());

    hq.start();
    let running = servers(&hq);
    hq.stop();
    assert!(running.len() == 2 && running.iter().all(has_ended));
}

#[test]
#[ignore = "needs nats-server, and root for a mount namespace"]
fn without_a_shell_the_servers_run_and_even_a_frozen_one_ends_with_its_controller() {
    let site = site(&[]);
    let hq = site.controller("global", "hq");
    let mut hq = with_mounts(hq, "mount --bind /dev/null /bin/sh").started();
    let running = servers(&hq);
    assert!(running.len() == 2 && running.iter().all(|it| children(it.as_raw() as u32).is_empty()));
    kill(running[0], Signal::SIGSTOP).unwrap();
    hq.kill();
    until("the servers end", || running.iter().all(has_ended));
}

#[test]
#[ignore = "needs nats-server, and root for a process namespace"]
fn as_process_one_a_controller_collects_no_dead_children() {
    let site = site(&[]);
    let mut east = site.controller("region", "east");
    east.wrapper = ["unshare", "--pid", "--kill-child"].map(String::from).into();
    east.spawn();
    east.wrapper.clear();
    east.wait_for("it runs", |it| it["running"] == true);
    let node = children(east.pid())[0].as_raw() as u32;
    kill(children(node)[0], Signal::SIGKILL).unwrap();
    east.wait_for_problem("is started again");
    send(&east, "c1", "served");
    let running = children(node);
    assert_eq!(running.len(), 1);
    east.kill();
    until("the server ends", || has_ended(&running[0]));
}

#[test]
#[ignore = "needs nats-server in /usr/sbin, as Debian installs it"]
fn the_server_is_found_outside_a_normal_users_path() {
    let site = site(&[]);
    let mut east = site.controller("region", "east");
    east.environment.insert("PATH".into(), "/usr/local/bin:/usr/bin:/bin".into());
    send(&east.started(), "c1", "served");
}

#[test]
#[ignore = "needs root for a mount namespace"]
fn a_missing_server_is_a_clear_error() {
    let site = site(&[]);
    let hide = "/bin/mount -t tmpfs none /usr/local && /bin/mount -t tmpfs none /usr/sbin";
    let mut east = with_mounts(site.controller("region", "east"), hide);
    east.environment.insert("PATH".into(), site.path("").display().to_string());
    east.configured(&["run"]).fails(1, &["not on PATH or in /usr/sbin", "apt install nats-server"]);
}

#[test]
fn the_server_gets_only_the_environment_that_it_needs() {
    let site = site(&[]);
    let seen = site.path("seen");
    let script = format!("export -p >> {}; echo nats-server: v2.10.1", seen.display());
    let secret = site.host("any").cli(&["secret", "new"]).ok();
    let mut east = with_stand_in(&site, &script).with_secret("agent", &secret);
    east.environment.extend(
        [("PGPASSWORD", "hush"), ("GOMEMLIMIT", "1GiB")]
            .map(|(name, value)| (name.into(), value.into())),
    );
    east.configured(&["run"]).fails(1, &["did not start"]);
    let seen = fs::read_to_string(seen).unwrap();
    assert!(seen.matches("GOMEMLIMIT").count() > 1, "{seen}");
    assert!(!seen.contains("MESHJOIN") && !seen.contains("hush"), "{seen}");
}

#[test]
#[ignore = "needs nats-server"]
fn a_taken_port_is_avoided_and_the_choice_is_kept_unless_it_was_set() {
    let site = site(&[]);
    let mut east = site.controller("region", "east");
    let taken = TcpListener::bind(east.address.replace("32005", "4222")).unwrap();
    east.start();
    let chosen = address(&east);
    assert!(chosen.port() != 4222 && chosen.ip() == taken.local_addr().unwrap().ip());
    east.stop();
    east.configured(&["run", "--nats-port", "4222"]).fails(1, &["4222", "set nats_port"]);
    drop(taken);
    east.start();
    assert_eq!(address(&east), chosen);
}

#[test]
#[ignore = "needs nats-server"]
fn only_the_owner_can_read_the_servers_files() {
    let site = site(&[]);
    let hq = site.global("hq");
    let folder = hq.state_dir.join("nats");
    let inside = |name| fs::read_dir(folder.join(name)).unwrap().map(|it| it.unwrap().path());
    let keys: Vec<_> =
        inside("region").filter(|it| it.to_string_lossy().ends_with("key.pem")).collect();
    assert!(!keys.is_empty());
    for path in ["", "ports.json", "region", "bridge", "bridge/server.conf"]
        .map(|it| folder.join(it))
        .into_iter()
        .chain(keys)
    {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

/// Returns a folder whose `nats-server` is this script.
pub fn stand_in(site: &Site, script: &str) -> String {
    let path = site.file("nats-server", format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    site.path("").display().to_string()
}

fn with_stand_in(site: &Site, script: &str) -> Host {
    let mut east = site.controller("region", "east");
    east.environment.insert("PATH".into(), stand_in(site, script));
    east
}

#[test]
fn an_old_or_failing_server_is_a_clear_error() {
    let failing = r#"[ "$1" = --version ] && echo nats-server: v2.10.1 && exit
        echo '[7] [FTL] out of luck' >&2; exit 1"#;
    for (script, words) in [
        ("echo nats-server: v2.8.4", ["v2.8.4 is too old", "2.9.10 or later"]),
        (failing, ["did not start", "out of luck"]),
    ] {
        let site = site(&[]);
        with_stand_in(&site, script).configured(&["run"]).fails(1, &words);
    }
}

#[test]
fn a_server_that_can_is_told_to_sync_before_it_confirms() {
    for (version, can) in [("2.9.10", false), ("2.10.0", true)] {
        let site = site(&[]);
        let east = with_stand_in(&site, &format!("echo nats-server: v{version}"));
        let log = east.configured(&["run"]).stderr;
        let config = fs::read_to_string(east.state_dir.join("nats/region/server.conf")).unwrap();
        assert_eq!(config.contains(r#""sync_interval": "always""#), can);
        assert_eq!(log.contains("a power loss can lose"), !can);
    }
}
