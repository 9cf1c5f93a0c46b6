//! When `on_change` runs, and what it leaves behind.

use std::fs;

use meshjoin::{Node, Role};

use crate::common::{Host, Site, embedded::soon, eventually, is_alive, until};

/// A child, one that ignores SIGTERM, and one in a session of its own. Each notes its id.
const SPAWNER: &str = r#"sleep 100 & echo $! >> "$0"
(trap '' TERM; exec sleep 100) & echo $! >> "$0"
setsid sleep 100 & echo $! >> "$0""#;

fn ids(file: &str, count: usize) -> Option<Vec<String>> {
    let ids: Vec<_> = fs::read_to_string(file).unwrap().lines().map(String::from).collect();
    (ids.len() >= count).then_some(ids)
}

#[test]
fn what_the_hook_starts_lives_as_long_as_the_node_however_that_ends() {
    let site = Site::new();
    let east = site.region("east");
    let [mut stopped, mut killed, joining] = ["stopped", "killed", "joining"].map(|name| {
        let file = site.file(name, "");
        (site.agent(&east, name).on_change(&["sh", "-c", SPAWNER, &file]), file)
    });
    let [a, b] = [&mut stopped, &mut killed].map(|(node, file)| {
        node.start();
        let ids = eventually("the hook runs", || ids(file, 3));
        node.join().ok();
        assert!(ids.iter().all(is_alive));
        ids
    });
    killed.0.kill();
    stopped.0.stop();
    assert!(!a.iter().any(is_alive));
    joining.0.join().ok();
    assert!(!ids(&joining.1, 3).unwrap().iter().any(is_alive));
    until("those of the killed node end", || !b.iter().any(is_alive));
}

#[test]
fn what_the_hook_keeps_doing_to_the_files_is_left_alone() {
    let site = Site::new();
    let runs = site.file("runs", "");
    let script = r#"chmod 640 "$MESHJOIN_CERTS_DIR/key.pem"; echo >> "$0""#;
    let east = site.controller("region", "east").on_change(&["sh", "-c", script, &runs]).started();
    eventually("the hook runs for the first change and for its undoing", || ids(&runs, 2));
    // Each time that the key is back, the files have been looked at.
    let key = east.state_dir.join("node.key");
    for _ in 0..3 {
        fs::remove_file(&key).unwrap();
        until("the key is back", || key.exists());
    }
    assert_eq!(ids(&runs, 0).unwrap().len(), 2);
}

#[test]
fn a_file_that_goes_during_one_run_of_the_hook_comes_back() {
    let site = Site::new();
    let (once, script) =
        (site.file("once", ""), r#"! rm "$0" || rm "$MESHJOIN_CERTS_DIR/crl.pem""#);
    let east = site.controller("region", "east").on_change(&["sh", "-c", script, &once]).started();
    until("the second run", || east.log().contains("on_change: rm:"));
    assert!(east.read_cert_file("crl.pem").contains("CRL"));
}

#[tokio::test]
async fn in_the_library_the_hooks_children_end_with_it() {
    let site = Site::new();
    let (mut config, file) = (site.controller_config(Role::Region, "east"), site.file("ids", ""));
    config.on_change =
        ["sh", "-c", r#"sleep 100 & echo $! >> "$0""#, &file].map(String::from).into();
    let east = Node::start(config).await.unwrap();
    let ids = soon("the hook runs", async || ids(&file, 1)).await;
    east.shutdown().await;
    soon("its child ends", async || (!ids.iter().any(is_alive)).then_some(())).await;
}

#[test]
fn the_hook_gets_no_secret_and_its_output_is_logged() {
    let site = Site::new();
    let east = site.region("east");
    let agent = site.agent(&east, "web1").on_change(&["env"]).with_variable("KEPT", "yes");
    let agent = agent.with_variable("https_proxy", "http://user:hunter2@127.0.0.1:9");
    let output = agent.with_variable("NOTIFY_SOCKET", "@hunter2").with(&["--log", "warn"]).join();
    output.fails(0, &["on_change: KEPT=yes"]);
    assert!(!output.stderr.contains("hunter2") && !output.stderr.contains("SECRET"), "{output:?}");
}

/// An agent whose hook notes, on a line for each run, which regions it found.
fn watcher(site: &Site, parent: &Host, interval: &str) -> (Host, impl Fn() -> Vec<String> + use<>) {
    let (name, script) =
        (format!("every{interval}"), r#"cd "$MESHJOIN_CERTS_DIR/regions"; echo * >> "$0""#);
    let file = site.file(&name, "");
    let agent = site.agent(parent, &name).on_change(&["sh", "-c", script, &file]);
    let agent = agent.with(&["--on-change-interval", interval]).joined();
    agent.join().ok();
    fs::write(&file, "").unwrap();
    (agent, move || ids(&file, 0).unwrap())
}

#[test]
fn added_trust_is_gathered_and_a_revocation_or_a_new_leaf_is_not() {
    let site = Site::new();
    let hq = site.global("hq");
    site.agent(&hq, "victim").join().ok();
    let ((slow, slow_runs), (_quick, quick_runs)) =
        (watcher(&site, &hq, "1h"), watcher(&site, &hq, "1s"));
    let regions = ["a", "b", "c"].map(|name| site.region_under(&hq, name));
    regions[0].cli(&["ca", "rotate"]).ok();
    slow.wait_for_regions(&["a", "b", "c", "hq"]);
    let all = "a.pem b.pem c.pem hq.pem";
    until("the interval ends", || quick_runs().last().is_some_and(|it| it == all));
    assert!(slow_runs().is_empty(), "{:?}", slow_runs());

    for urgent in
        [&["revoke", "victim"][..], &["revoke", "--region", "c"], &["ca", "rotate", "--now"]]
    {
        let before = slow_runs().len();
        hq.cli(urgent).ok();
        until("the hook runs at once", || slow_runs().len() > before);
    }
}
