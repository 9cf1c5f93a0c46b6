//! Files that go missing, and volumes as containers get them.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
};

use crate::common::{BINARY, Host, Output, Site, until};

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o777
}

#[test]
fn files_that_are_removed_or_edited_are_written_again() {
    let site = Site::new();
    let (east, runs) = (site.region("east"), site.path("ran"));
    // Or its statement would change just after the join.
    east.back_up();
    let agent = site.agent(&east, "web1").on_change(&["touch", runs.to_str().unwrap()]);
    let agent = agent.with(&["--on-change-interval", "1h"]).joined();
    let names = [
        "certs/key.pem",
        "certs/cert.pem",
        "certs/bundle.pem",
        "certs/regions/east.pem",
        "node.key",
        "node.json",
    ];
    let read = || names.map(|name| fs::read(agent.state_dir.join(name)).ok());
    until("the first run", || fs::remove_file(&runs).is_ok());
    let before = read();

    fs::remove_dir_all(agent.cert_file("")).unwrap();
    names[4..].iter().for_each(|name| fs::remove_file(agent.state_dir.join(name)).unwrap());
    until("they are back, and programs are told", || read() == before && runs.exists());
    fs::write(agent.cert_file("bundle.pem"), "edited").unwrap();
    fs::set_permissions(agent.cert_file("key.pem"), Permissions::from_mode(0o644)).unwrap();
    until("they are mended", || read() == before && mode(agent.cert_file("key.pem")) == 0o600);
}

#[test]
fn a_member_starts_without_its_token_file_and_a_joiner_reads_it_again() {
    let site = Site::new();
    let mut east = site.region("east");
    let path = site.path("token").display().to_string();
    let mut agent = site.agent(&east, "web1").without_secrets().with(&["--secret-file", &path]);
    agent.configured(&["run"]).fails(2, &["token"]);
    site.file("token", east.cli(&["secret", "new"]).ok());
    agent.start();
    agent.wait_for_problem("secret");
    site.file("token", east.token("agent"));
    agent.wait_for_state("joined");

    // A member has no use for another, also while it searches.
    site.file("token", east.cli(&["token", "rotate"]).ok());
    east.stop();
    let key = agent.state_dir.join("node.key");
    for _ in 0..2 {
        fs::remove_file(&key).unwrap();
        until("it has looked at its files", || key.exists());
    }
    assert_eq!(agent.log().matches("starting again").count(), 1);
    east.start();

    agent.stop();
    fs::remove_file(&path).unwrap();
    agent.join().ok();
    fs::create_dir(&path).unwrap();
    agent.configured(&["config", "check"]).fails(0, &["warning"]);
    assert_eq!(agent.joined().status()["problems"], serde_json::json!([]));
}

#[test]
fn a_controller_does_not_start_without_a_secret_that_it_admits_with() {
    let site = Site::new();
    let hq = site.global("hq");
    let mut east = site.region_under(&hq, "east");
    east.stop();
    let absent = site.path("absent").display().to_string();
    east.with(&["--discovery-secret-agent-file", &absent])
        .configured(&["run"])
        .fails(2, &["absent"]);
}

/// The user 4244, with a strict umask.
fn as_user(site: &Site, mut host: Host) -> Host {
    fs::set_permissions(site.path(""), Permissions::from_mode(0o755)).unwrap();
    let copy = site.path("meshjoin");
    fs::copy(BINARY, &copy).unwrap();
    let script =
        r#"umask 077; shift; exec setpriv --reuid 4244 --regid 4244 --groups 4243 "$0" "$@""#;
    host.wrapper = ["sh", "-c", script, copy.to_str().unwrap()].map(String::from).into();
    host
}

#[test]
#[ignore = "needs root, to be another user"]
fn on_a_volume_that_everyone_may_write_the_error_names_a_folder_that_works() {
    let site = Site::new();
    let east = site.region("east");
    let user = as_user(&site, site.agent(&east, "web").without("--name"));
    for volume_mode in [0o777, 0o1777, 0o2777] {
        let volume = site.path(format!("volume-{volume_mode:o}"));
        fs::create_dir(&volume).unwrap();
        fs::set_permissions(&volume, Permissions::from_mode(volume_mode)).unwrap();
        let own = volume.join("meshjoin");
        user.twin(volume.clone())
            .join()
            .fails(1, &["other users can write", own.to_str().unwrap()]);
        assert_eq!(fs::read_dir(&volume).unwrap().count(), 0);
        user.twin(own.clone()).join().ok();
        assert_eq!([mode(&own), mode(own.join("node.key"))], [0o700, 0o600]);

        // As at the next mount with a file system group.
        Output::of(std::process::Command::new("chmod").args(["-R", "g+rwX"]).arg(&own), b"").ok();
        user.twin(own.clone()).join().ok();
        assert_eq!(
            [mode(&own), mode(own.join("node.key")), mode(own.join("certs/key.pem"))],
            [0o700, 0o600, 0o600]
        );
    }
}

#[test]
#[ignore = "needs root, to be other users, and strace"]
fn the_group_gets_through_every_folder_that_was_made_and_each_is_synced() {
    let site = Site::new();
    let east = site.region("east");
    let home = site.path("home");
    fs::create_dir(&home).unwrap();
    std::os::unix::fs::chown(&home, Some(4244), None).unwrap();
    let user =
        as_user(&site, site.agent(&east, "web").without("--name").with(&["--certs-group", "4243"]));
    for (state, certs) in [("a/b/state", "a/b/state/c/d"), ("e", "f/g/h")] {
        let (certs, trace) = (home.join(certs), site.file("trace", ""));
        let mut agent = user.twin(home.join(state)).with(&["--certs-dir", certs.to_str().unwrap()]);
        agent
            .wrapper
            .splice(..0, ["strace", "-fyqq", "-e", "trace=fsync", "-o", &trace].map(String::from));
        agent.join().ok();

        let mut reader = std::process::Command::new("setpriv");
        reader.args(["--reuid", "4245", "--regid", "4243", "--clear-groups", "cat"]);
        assert!(Output::of(reader.arg(certs.join("key.pem")), b"").ok().contains("PRIVATE"));
        let synced = fs::read_to_string(&trace).unwrap();
        for folder in certs.ancestors().take_while(|it| it.starts_with(&home)) {
            assert!(synced.contains(&format!("<{}>", folder.display())), "{folder:?} in {synced}");
        }
    }
}
