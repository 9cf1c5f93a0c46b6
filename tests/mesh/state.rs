//! The state directory: locked, remembered, versioned, and never silently replaced.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use crate::common::{Host, Site};

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let files =
        fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).filter(|it| it.is_file());
    files.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn stopped_region(site: &Site) -> Host {
    let mut east = site.region("east");
    east.stop();
    east
}

#[test]
fn a_controller_keeps_its_key_secret_and_members_through_a_crash() {
    let site = Site::new();
    let mut east = site.region("east");
    let (token, id) = (east.token("agent"), east.status()["id"].clone());
    site.agent(&east, "web1").join().ok();
    east.kill();
    let east = east.without("--role").without("--region").without("--name").started();
    assert_eq!(
        (east.token("agent"), east.status()["id"].clone(), east.members().len()),
        (token, id, 1)
    );
}

#[test]
fn missing_or_damaged_state_names_the_file_and_never_yields_a_second_ca() {
    let site = Site::new();
    let east = stopped_region(&site);
    for (path, good) in
        contents(&east.state_dir).into_iter().filter(|(path, _)| !path.ends_with("lock"))
    {
        for damaged in [None, Some(&[][..]), Some(&good[..good.len() / 2]), Some(b"rubbish")] {
            damaged
                .map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes))
                .unwrap();
            let before = (east.read_cert_file("bundle.pem"), fs::read(&path).ok());
            east.configured(&["run"]).fails(1, &[path.to_str().unwrap(), "backup"]);
            assert_eq!((east.read_cert_file("bundle.pem"), fs::read(&path).ok()), before);
        }
        fs::write(path, good).unwrap();
    }
    let other = stopped_region(&site);
    fs::copy(other.state_dir.join("ledger.sqlite"), east.state_dir.join("ledger.sqlite")).unwrap();
    east.configured(&["run"]).fails(1, &["ledger.sqlite", "this node's region"]);
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let site = Site::new();
    let east = stopped_region(&site);
    let (record, ledger) = (east.state_dir.join("node.json"), east.state_dir.join("ledger.sqlite"));
    let refused_untouched = |name| {
        let before = contents(&east.state_dir);
        east.configured(&["run"]).fails(1, &[name, "upgrade meshjoin"]);
        let mut after = contents(&east.state_dir);
        after.retain(|path, bytes| !bytes.is_empty() || before.contains_key(path));
        assert!(after == before);
    };
    rusqlite::Connection::open(ledger).unwrap().pragma_update(None, "user_version", 3).unwrap();
    refused_untouched("ledger.sqlite");
    fs::write(
        &record,
        fs::read_to_string(&record).unwrap().replace("\"version\": 2", "\"version\": 3"),
    )
    .unwrap();
    refused_untouched("node.json");
}

#[test]
fn what_is_remembered_cannot_be_contradicted() {
    let site = Site::new();
    let east = stopped_region(&site);
    for (flag, value) in [
        ("--role", "global"),
        ("--name", "c2"),
        ("--region", "west"),
        ("--domain", "other.internal"),
        ("--trust", "direct"),
    ] {
        east.twin(east.state_dir.clone())
            .with(&[flag, value])
            .configured(&["run"])
            .fails(2, &[value, "meshjoin reset"]);
    }
}

#[test]
fn one_directory_holds_one_node_until_it_is_reset() {
    let site = Site::new();
    let east = site.region("east");
    // Deeper than a socket address can be.
    let mut agent = site.agent(&east, "web1").twin(site.path("x".repeat(120))).joined();
    let id = agent.status()["id"].clone();
    agent.configured(&["run"]).fails(1, &["another meshjoin"]);
    agent.cli(&["reset", "--yes"]).fails(1, &["stop it first"]);
    agent.stop();
    agent.cli(&["reset"]).fails(2, &["--yes"]);
    fs::write(agent.state_dir.join("notes.txt"), "mine").unwrap();
    agent.cli(&["reset", "--yes"]).ok();
    assert!(
        agent.read_cert_file("key.pem").is_empty() && agent.state_dir.join("notes.txt").exists()
    );
    assert_ne!(agent.with(&["--name", "web2"]).joined().status()["id"], id);
}

#[test]
#[ignore = "needs root"]
fn root_writes_as_the_owner_and_other_users_are_kept_out() {
    let site = Site::new();
    fs::set_permissions(site.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    let east = site.region("east");
    let agent = site.agent(&east, "web1").with(&["--certs-group", "4243"]);
    fs::create_dir(&agent.state_dir).unwrap();
    std::os::unix::fs::chown(&agent.state_dir, Some(4242), Some(4242)).unwrap();
    agent.join().ok();
    assert!(contents(&agent.state_dir).keys().all(|path| path.metadata().unwrap().uid() == 4242));

    let as_user = |group: &str, program: &Path, arguments: &[&str]| {
        let mut command = std::process::Command::new("setpriv");
        crate::common::Output::of(
            command
                .args(["--reuid", "4244", "--regid", group, "--clear-groups"])
                .arg(program)
                .args(arguments),
            b"",
        )
    };
    let can_read = |group, path: &str| as_user(group, "cat".as_ref(), &[path]).code == 0;
    let (key, record) =
        (agent.cert_file("key.pem"), agent.state_dir.join("node.key").display().to_string());
    assert_eq!(
        [can_read("4243", &key), can_read("4244", &key), can_read("4243", &record)],
        [true, false, false]
    );

    // Even with the file modes opened up, the socket answers no other user.
    for path in [east.state_dir.clone(), east.state_dir.join("control.sock")] {
        fs::set_permissions(path, fs::Permissions::from_mode(0o777)).unwrap();
    }
    fs::copy(crate::common::BINARY, site.path("meshjoin")).unwrap();
    let asked = as_user(
        "4244",
        &site.path("meshjoin"),
        &["token", "show", "--state-dir", east.state_dir.to_str().unwrap()],
    );
    assert_eq!((asked.code, asked.stdout.as_str()), (1, ""));
}
