//! What commands say when there is nothing to do, or something else than the user thinks.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::{fs::PermissionsExt, net::UnixListener},
    process::Command,
};

use meshjoin_agent::store::StateDir;
use meshjoin_controller::ledger::transact;
use serde_json::json;

use crate::common::{BINARY, Output, Site, until};

#[test]
fn audit_and_approve_say_what_is_so() {
    let site = Site::new();
    let east = site.region("east");
    site.agent(&east, "web1").join().ok();
    east.cli(&["audit", "wbe1"]).fails(1, &["no member is called wbe1"]);
    let again = east.cli(&["approve", "web1"]).ok();
    assert!(again.contains("a member already") && !again.contains("Approved"), "{again}");
    assert_eq!(east.json(&["approve", "web1"])["changed"], false);
    east.cli(&["forget", "web1"]).ok();
    assert!(east.cli(&["audit", "web1"]).ok().contains("forgotten"));
}

#[test]
fn a_failed_first_join_as_a_region_leaves_no_region() {
    let site = Site::new();
    let hq = site.global("hq");
    let mistaken = site.controller("region", "east").with_secret("region", &hq.token("agent"));
    let mistaken = mistaken.with(&["--parent", &hq.address]);
    mistaken.join().fails(4, &["secret"]);
    assert_eq!(
        (&mistaken.status()["role"], &mistaken.status()["region"]),
        (&json!("agent"), &json!(null))
    );
    assert_eq!(mistaken.read_cert_file("cert.pem"), "");

    let token = site.file("token", hq.token("agent"));
    let agent = site.host("").twin(mistaken.state_dir.clone());
    agent
        .configured(&["join", "--parent", &hq.address, "--secret-file", &token, "--name", "web1"])
        .ok();
    assert_eq!(
        (&agent.status()["role"], &agent.status()["region"]),
        (&json!("agent"), &json!("hq"))
    );
    assert!(!agent.state_dir.join("ledger.sqlite").exists());
}

#[test]
fn a_region_that_has_run_or_awaits_approval_is_never_taken_for_a_failed_join() {
    let site = Site::new();
    let hq = site.global("hq");
    let token = hq.cli(&["token", "create", "--tier", "region", "--approval"]).ok();
    let [east, west] = [("east", token), ("west", hq.token("agent"))].map(|(name, token)| {
        site.controller("region", name)
            .with_secret("region", &token)
            .with(&["--parent", &hq.address])
    });
    let mut waiting = east.command(&["join", "--timeout", "1m"]).args(&east.flags).spawn().unwrap();
    until("it is pending, and has stored that", || {
        let record = StateDir::peek(&east.state_dir).ok().flatten();
        record.is_some_and(|it| it.role.is_some() && !it.is_provisional)
    });
    waiting.kill().unwrap();
    waiting.wait().unwrap();
    west.join().fails(4, &[]);
    let mut west = west.started();
    west.stop();
    west.join().fails(4, &[]);
    west.twin(west.state_dir.clone())
        .without("--role")
        .join()
        .fails(4, &["is a region controller"]);
    for region in [east, west] {
        let id = region.status()["id"].clone();
        let agent = site.agent(&hq, "c1").twin(region.state_dir.clone());
        agent.join().fails(2, &["is a region controller", "meshjoin reset"]);
        assert_eq!((&region.status()["role"], &region.status()["id"]), (&json!("region"), &id));
    }
}

#[test]
fn a_join_with_port_0_leaves_the_ledger_whole_and_one_that_version_1_left_opens() {
    let site = Site::new();
    let hq = site.global("hq");
    let listen = format!("{}:0", site.new_ip());
    let east =
        site.controller("region", "east").child_of(&hq, "region").with(&["--listen", &listen]);
    east.join().ok();
    let mut ledger = east.ledger();
    transact(&mut ledger, |txn| {
        let mut rows: serde_json::Value = txn.document("controllers")?.unwrap();
        assert_eq!(std::mem::replace(&mut rows[0]["addresses"], json!([listen])), json!([]));
        txn.put_document("controllers", &rows)
    })
    .unwrap();
    drop(ledger);
    let file = rusqlite::Connection::open(east.state_dir.join("ledger.sqlite")).unwrap();
    let undo =
        "DROP TABLE endings; DROP TABLE runs; DROP TABLE awaited; DROP INDEX members_by_root;
    DROP TABLE commands; DROP TABLE inventories; DROP TABLE inventory; DROP INDEX mail_by_sender;
    ALTER TABLE audit DROP actor; ALTER TABLE orders DROP actor; ALTER TABLE members DROP notes; ALTER TABLE orders DROP keep_secret";
    file.execute_batch(undo).unwrap();
    file.pragma_update(None, "user_version", 1).unwrap();
    drop(file);
    east.joined();
}

#[test]
#[ignore = "needs root, for a mount namespace and another user"]
fn a_user_who_forgot_sudo_is_told_so() {
    let site = Site::new();
    fs::set_permissions(site.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    fs::copy(BINARY, site.path("meshjoin")).unwrap();
    fs::create_dir(site.path("lib")).unwrap();
    let as_user = |words: &[&str]| {
        let script = r#"mount --bind "$0/lib" /var/lib; exec setpriv --reuid 4244 --regid 4244 --clear-groups "$0/meshjoin" "$@""#;
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", script]).arg(site.path("")).args(words);
        let output = Output::of(
            command.env("HOME", "/nonexistent").env("MESHJOIN_CONFIG", "/dev/null"),
            b"",
        );
        output.stdout + &output.stderr
    };
    assert!(as_user(&["status"]).contains("start it with"));
    let _system = site.controller("region", "east").twin(site.path("lib/meshjoin")).started();
    for words in
        [&["status"][..], &["members"], &["reset", "--yes"], &["join", "--interface", "lo"]]
    {
        let said = as_user(words);
        assert!(said.contains("use sudo") && !said.contains("start it with"), "{said}");
    }
}

#[test]
fn a_list_of_members_that_cannot_be_read_is_blamed_on_the_controller() {
    let site = Site::new();
    let host = site.host("laptop");
    fs::create_dir_all(&host.state_dir).unwrap();
    let node = UnixListener::bind(StateDir::socket_in(&host.state_dir)).unwrap();
    std::thread::spawn(move || {
        let (mut socket, _) = node.accept().unwrap();
        BufReader::new(&socket).lines().next();
        writeln!(socket, "{}", json!({ "Ok": "/w==" })).unwrap();
    });
    host.cli(&["members"]).fails(1, &["the controller's list", "same version"]);
}
