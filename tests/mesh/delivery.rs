//! The files for other programs, and `on_change`.

use std::fs;

use crate::common::{Site, until};

#[test]
fn join_runs_the_command_once_the_files_are_in_place_and_only_if_they_changed() {
    let site = Site::new();
    let east = site.region("east");
    let (certs, log) = (site.path("elsewhere/certs"), site.file("runs", ""));
    let script =
        r#"cd "$MESHJOIN_CERTS_DIR" && echo * "$1" "$MESHJOIN_DISCOVERY_SECRET_AGENT" >> "$2""#;
    let agent = site.agent(&east, "web1").with(&["--certs-dir", certs.to_str().unwrap()]);
    let agent = agent.on_change(&["sh", "-c", script, "sh", "$(no shell); here", &log]);
    agent.join().ok();
    agent.join().ok();
    assert_eq!(
        fs::read_to_string(&log).unwrap(),
        "bundle.pem cert.pem crl.pem fullchain.pem key.pem regions roots-crl.pem roots.pem $(no shell); here \n"
    );

    fs::remove_file(certs.join("crl.pem")).unwrap();
    assert!(agent.configured(&["join", "--json"]).ok().contains(r#""changed":true"#));
    assert!(agent.cli(&["reset", "--yes"]).ok().contains("Unless this was a copy"));
    assert_eq!(fs::read_dir(certs).unwrap().count(), 0);
}

#[test]
fn a_failed_command_is_shown_and_run_again_even_by_the_next_process() {
    let site = Site::new();
    let east = site.region("east");
    let agent = site.agent(&east, "web1").on_change(&["rm", site.path("flag").to_str().unwrap()]);
    agent.join().fails(1, &["on_change", "exit status: 1"]);
    let agent = agent.joined();
    agent.wait_for_problem("on_change");
    site.file("flag", "");
    until("it runs again", || !site.path("flag").exists());
    agent.wait_for("the problem goes", |it| it["problems"] == serde_json::json!([]));
}

#[test]
fn another_programs_key_is_never_overwritten() {
    let site = Site::new();
    let east = site.region("east");
    let theirs = crate::common::raw::new_key().expose_pem();
    let path = site.file("key.pem", theirs.as_bytes());
    let agent = site.agent(&east, "web1").with(&["--certs-dir", site.path("").to_str().unwrap()]);
    agent.join().fails(1, &["key.pem", "another program"]);
    agent.cli(&["reset", "--yes", "--certs-dir", site.path("").to_str().unwrap()]).ok();
    assert_eq!(fs::read_to_string(path).unwrap(), *theirs);

    let neighbours = east.read_cert_file("key.pem");
    agent.with(&["--certs-dir", &east.cert_file("")]).join().fails(1, &["another program or node"]);
    assert_eq!(east.read_cert_file("key.pem"), neighbours);
}

#[test]
fn a_member_that_starts_without_its_files_is_not_healthy_until_they_are_written() {
    let site = Site::new();
    let (east, certs) = (site.region("east"), site.path("certs"));
    let agent = site.agent(&east, "web1").with(&["--certs-dir", certs.to_str().unwrap()]);
    agent.join().ok();
    fs::remove_dir_all(&certs).unwrap();
    fs::write(&certs, "in the way").unwrap();

    let agent = agent.started();
    agent.wait_for_problem("cannot write");
    assert_eq!(
        agent.wait_for("its link", |it| it["parent"]["latency_ms"].is_number())["healthy"],
        false
    );
    fs::remove_file(&certs).unwrap();
    agent.wait_for("health", |it| it["healthy"] == true);
    assert!(certs.join("cert.pem").exists());
}
