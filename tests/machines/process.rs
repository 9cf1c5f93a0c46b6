//! The log's reader, signals, the service manager, late addresses and parts that die.

use std::{
    io::{BufRead, BufReader},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::SystemTime,
};

use meshjoin::{Clock, Node, Role};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::common::{PATIENCE, Site, netns::Namespace, until};

#[test]
fn a_stalled_log_reader_costs_lines_and_no_work() {
    let site = Site::new();
    let (flag, (reader, writer)) = (site.path("ran"), std::io::pipe().unwrap());
    let flood = r#"yes "$(printf %01000d 0)" | head -n 1200; touch "$0""#;
    let mut east =
        site.controller("region", "east").on_change(&["sh", "-c", flood, flag.to_str().unwrap()]);
    east.spawn_logging_to(writer);
    until("the hook gets through", || flag.exists());
    east.wait_for_problem("log lines are being dropped");
    site.agent(&east, "web1").join().ok();

    let mut lines = BufReader::new(reader).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("log lines were dropped")));
    east.back_up();
    east.wait_for("it is over", |it| it["problems"] == serde_json::json!([]));
    std::fs::remove_file(&flag).unwrap();
    east.cli(&["revoke", "web1"]).ok();
    until("the pipe is full again", || flag.exists());
    east.stop();
}

#[test]
fn a_node_reports_to_an_abstract_socket_and_survives_a_hangup() {
    let site = Site::new();
    let name = format!("meshjoin-test-{}", site.discovery_port());
    let manager = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let told = || {
        let mut message = [0; 64];
        let len = manager.recv(&mut message).unwrap();
        String::from_utf8(message[..len].into()).unwrap()
    };
    let mut east =
        site.controller("region", "east").with_variable("NOTIFY_SOCKET", &format!("@{name}"));
    east.spawn();
    assert_eq!(told(), "READY=1");
    [Signal::SIGHUP, Signal::SIGUSR1].into_iter().for_each(|signal| east.signal(signal));
    east.stop();
    assert_eq!(told(), "STOPPING=1");
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn a_controller_waits_for_addresses_that_are_not_up_yet() {
    let (site, namespace) = (Site::new(), Namespace::new());
    let flags =
        ["--role", "region", "--region", "east", "--listen", "10.3.0.1", "--http", "10.3.0.2"];
    let east = namespace.host(&site, "east").with(&flags).started();
    let status = east.wait_for_problem("10.3.0.1:32005");
    assert!(
        status["healthy"] == false
            && status["problems"].to_string().contains("waiting for this machine")
    );
    namespace.ip("address add 10.3.0.1/32 dev lo");
    east.wait_for("it listens", |it| it["healthy"] == true);
    namespace
        .host(&site, "web1")
        .with_secret("agent", &east.token("agent"))
        .with(&["--parent", "10.3.0.1"])
        .join()
        .ok();
    namespace.ip("address add 10.3.0.2/32 dev lo");
    east.back_up();
    east.wait_for("it serves", |it| {
        it["http"] == "10.3.0.2:32006" && it["problems"] == serde_json::json!([])
    });
}

/// The clock is the one piece of a test's code that the node's parts run.
async fn assert_a_crash_is_noticed(is_victim: fn(Option<&str>) -> bool) {
    let (site, is_armed) = (Site::new(), Arc::new(AtomicBool::new(false)));
    let armed = is_armed.clone();
    let clock = Clock::new(move || {
        let must_crash =
            is_victim(std::thread::current().name()) && armed.swap(false, Ordering::Relaxed);
        assert!(!must_crash, "a planted crash");
        SystemTime::now()
    });
    let east = Node::builder(site.controller_config(Role::Region, "east"))
        .clock(clock)
        .start()
        .await
        .unwrap();
    assert!(east.status().healthy);
    is_armed.store(true, Ordering::Relaxed);
    let _ = east.operator().unwrap().tokens().await;
    let cause = tokio::time::timeout(PATIENCE, east.failed()).await.unwrap().to_string();
    let status = east.status();
    assert!(cause.contains("crashed") && !status.healthy && status.problems.contains(&cause));
    east.shutdown().await;
}

#[tokio::test]
async fn a_node_whose_ledger_thread_dies_fails() {
    assert_a_crash_is_noticed(|thread| thread == Some("ledger")).await;
}

#[tokio::test]
async fn a_node_whose_upkeep_dies_fails() {
    assert_a_crash_is_noticed(|thread| thread != Some("ledger")).await;
}

#[test]
fn a_node_whose_ledger_or_directory_is_removed_exits() {
    let site = Site::new();
    let mut east = site.region("east");
    let mut agent = site.agent(&east, "web1").joined();
    std::fs::remove_dir_all(&agent.state_dir).unwrap();
    std::fs::remove_file(east.state_dir.join("ledger.sqlite")).unwrap();
    for node in [&mut agent, &mut east] {
        assert_eq!(node.wait_for_exit(), Some(1));
        assert!(node.log().contains("was removed while the node ran"));
    }
    assert!(!agent.state_dir.exists());
}

#[test]
#[ignore = "needs root, for a process namespace"]
fn a_command_that_is_process_1_stops_when_told() {
    let site = Site::new();
    let mut east = site.region("east");
    east.cli(&["send", "c1", "shows that it runs"]).ok();
    east.wrapper = ["unshare", "--pid", "--kill-child"].map(String::from).into();
    let mut outer =
        east.command(&["recv"]).stderr(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(outer.stdout.take().unwrap());
    output.read_line(&mut String::new()).unwrap();
    let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", outer.id()));
    kill(Pid::from_raw(children.unwrap().trim().parse().unwrap()), Signal::SIGTERM).unwrap();
    until("it ends", || outer.try_wait().unwrap().is_some());
}
