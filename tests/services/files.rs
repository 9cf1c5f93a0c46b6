//! Where a service's files go, whose they are, and who is told.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    process::Command,
};

use super::{create, leaf_in, leaf_of};
use crate::common::{Output, Site, until};

#[test]
fn a_service_has_its_own_folder_and_hook_and_the_others_the_nodes() {
    let site = Site::new();
    let east = site.region("east");
    let note = |file| {
        format!(
            r#"["sh", "-c", "echo $MESHJOIN_SERVICE $(ls $MESHJOIN_CERTS_DIR/services $MESHJOIN_CERTS_DIR/key.pem) >{}"]"#,
            site.path(file).display()
        )
    };
    let settings = format!(
        "on_change = {}\r\n[service.DB]\r\ndir = \"tls\"\r\non_change = {}\r\n",
        note("node"),
        note("db")
    );
    let web1 =
        site.agent(&east, "web1").with(&["--config", &site.file("config.toml", settings)]).joined();
    let noted = |file| fs::read_to_string(site.path(file)).unwrap_or_default();

    create(&east, "db --on web1 --lifetime 5s");
    create(&east, "cache --on web1");
    let (first, expected) =
        (leaf_in(site.path("tls")), format!("db {}\n", site.path("tls/key.pem").display()));
    until("each hook has run", || noted("db") == expected && noted("node").ends_with(": cache\n"));
    fs::remove_file(site.path("db")).unwrap();
    until("it has renewed, with a new key", || {
        leaf_in(site.path("tls")).key != first.key && noted("db") == expected
    });

    let kept = leaf_of(&web1, "cache");
    fs::remove_dir_all(web1.cert_file("services")).unwrap();
    assert_eq!(leaf_of(&web1, "cache"), kept);
    site.file("tls/mine", "");
    east.cli(&["service", "delete", "db"]).ok();
    until("only the operator's own file is left", || {
        fs::read_dir(site.path("tls")).unwrap().count() == 1
    });
    until("its hook is told", || noted("db") == "db\n");
}

#[test]
#[ignore = "needs openssl"]
fn the_further_formats_hold_the_same_key_and_are_as_private() {
    let site = Site::new();
    let east = site
        .controller("region", "east")
        .with(&["--certs-formats", "combined", "--certs-formats", "pkcs12"])
        .started();
    let read = |name| east.read_cert_file(name);
    assert_eq!(read("combined.pem"), read("key.pem") + &read("fullchain.pem"));
    let blocks = |text: String, tag: &str| {
        Vec::from_iter(
            pem::parse_many(text)
                .unwrap()
                .into_iter()
                .filter(|it| it.tag() == tag)
                .map(pem::Pem::into_contents),
        )
    };
    let opened = |name| {
        Output::of(
            Command::new("openssl").args([
                "pkcs12",
                "-nodes",
                "-passin",
                "pass:changeit",
                "-in",
                &east.cert_file(name),
            ]),
            b"",
        )
        .ok()
    };
    assert_eq!(
        blocks(opened("keystore.p12"), "CERTIFICATE"),
        blocks(read("fullchain.pem"), "CERTIFICATE")
    );
    assert_eq!(
        blocks(opened("keystore.p12"), "PRIVATE KEY"),
        blocks(read("key.pem"), "PRIVATE KEY")
    );
    assert_eq!(
        blocks(opened("truststore.p12"), "CERTIFICATE").len(),
        east.certificates("roots.pem").len()
    );
    let modes = ["combined.pem", "keystore.p12", "truststore.p12"]
        .map(|it| fs::metadata(east.cert_file(it)).unwrap().mode() & 0o777);
    assert_eq!(modes, [0o600, 0o600, 0o644]);
}

#[test]
#[ignore = "needs root and setpriv"]
fn with_only_cap_chown_the_key_goes_to_its_user_and_nothing_else_does() {
    let site = Site::new();
    let east = site.region("east");
    fs::set_permissions(site.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    let as_user = |id: &str, flags: &[&str]| {
        Vec::from_iter(
            ["setpriv", "--clear-groups", "--reuid", id, "--regid", id]
                .iter()
                .chain(flags)
                .map(|it| it.to_string()),
        )
    };
    let agent = |name, flags: &[&str]| {
        let mut host = site.agent(&east, name);
        fs::create_dir(&host.state_dir).unwrap();
        std::os::unix::fs::chown(&host.state_dir, Some(4000), Some(4000)).unwrap();
        host.wrapper = as_user("4000", flags);
        host.program = site.path("meshjoin");
        host
    };
    // The build's folder may be closed to other users.
    fs::copy(crate::common::BINARY, site.path("meshjoin")).unwrap();
    let web1 = agent(
        "web1",
        &[
            "--inh-caps",
            "+chown",
            "--ambient-caps",
            "+chown",
            "--bounding-set",
            "-all,+chown",
            "--no-new-privs",
        ],
    );
    let web1 = web1.on_change(&["grep", "Cap[EP]", "/proc/self/status"]).joined();
    let _plain = agent("plain", &[]).joined();
    east.cli(&["service", "create", "db", "--on", "plain", "--user", "4001"])
        .fails(1, &["on plain", "CAP_CHOWN"]);

    create(&east, "db --on web1 --user 4001");
    let first = leaf_of(&web1, "db");
    let can_read = |id, path: &str| {
        let words = as_user(id, &["cat", path]);
        Output::of(Command::new(&words[0]).args(&words[1..]), b"").code == 0
    };
    let [key, cert, node_key] =
        ["services/db/key.pem", "services/db/cert.pem", "key.pem"].map(|it| web1.cert_file(it));
    until("its user can read it", || can_read("4001", &key) && can_read("4001", &cert));
    assert!(!can_read("4002", &key) && !can_read("4001", &node_key));
    for name in ["node.key", "node.json"] {
        assert!(!can_read("4001", web1.state_dir.join(name).to_str().unwrap()));
    }
    until("the hook has run", || web1.log().contains("CapEff"));
    assert!(
        web1.log()
            .lines()
            .filter(|it| it.contains("Cap"))
            .all(|it| it.contains("0000000000000000")),
        "{}",
        web1.log()
    );

    east.cli(&["service", "update", "db", "--user", "4002"]).ok();
    until("the next user has it", || can_read("4002", &key));
    assert!(!can_read("4001", &key) && leaf_of(&web1, "db").key != first.key);
    assert_eq!(web1.status()["problems"], serde_json::json!([]));
}

#[test]
fn a_member_that_lacks_the_user_says_so_and_writes_no_key() {
    let site = Site::new();
    let east = site.region("east");
    let web1 = site.agent(&east, "web1");
    web1.join().ok();
    east.wait_for_member("web1", "offline");
    create(&east, "db --on web1 --user no-such-user");
    let web1 = web1.started();
    web1.wait_for_problem("no user called no-such-user");
    assert_eq!(web1.read_cert_file("services/db/key.pem"), "");
    east.cli(&["service", "update", "db", "--clear", "user"]).ok();
    leaf_of(&web1, "db");
}

#[test]
fn files_that_are_not_meshjoins_are_left_alone_and_named() {
    let site = Site::new();
    let east = site.region("east");
    let web1 = site
        .agent(&east, "web1")
        .with(&["--config", &site.file("config.toml", "[service.db]\ndir = \"own\"")])
        .joined();
    let mine = [site.path("own/bundle.pem"), web1.cert_file("services/cache/key.pem").into()];
    for (path, name) in mine.iter().zip(["db", "cache"]) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::set_permissions(path.parent().unwrap(), fs::Permissions::from_mode(0o755)).unwrap();
        fs::write(path, "mine").unwrap();
        create(&east, &format!("{name} --on web1"));
        web1.wait_for_problem(&format!("{} belongs to another program", path.display()));
        assert_eq!(fs::read_to_string(path).unwrap(), "mine");
        fs::remove_file(path).unwrap();
        leaf_in(path.parent().unwrap());
    }
}

#[test]
fn a_folder_is_known_under_any_of_its_paths() {
    let site = Site::new();
    let east = site.region("east");
    let config = site.file("config.toml", "[service.db]\ndir = \"old\"");
    let mut web1 = site.agent(&east, "web1").with(&["--config", &config]).joined();
    create(&east, "db --on web1");
    leaf_in(site.path("old"));
    web1.stop();
    fs::rename(site.path("old"), site.path("new")).unwrap();
    std::os::unix::fs::symlink("new", site.path("old")).unwrap();
    site.file("config.toml", "[service.db]\ndir = \"new\"\n[service.cache]\ndir = \"old\"");
    web1.configured(&["config", "check"]).fails(2, &["give each its own"]);
    site.file("config.toml", "[service.db]\ndir = \"new\"");
    web1.join().ok();
    assert!(site.path("new/key.pem").exists());
}

#[test]
#[ignore = "needs root"]
fn root_writes_in_no_folder_that_another_user_could_swap() {
    let site = Site::new();
    let east = site.region("east");
    for folder in ["home", "victim"] {
        fs::create_dir(site.path(folder)).unwrap();
    }
    std::os::unix::fs::chown(site.path("home"), Some(4001), None).unwrap();
    std::os::unix::fs::symlink("../victim", site.path("home/tls")).unwrap();
    std::os::unix::fs::symlink("home/tls", site.path("link")).unwrap();
    let web1 = site
        .agent(&east, "web1")
        .with(&["--config", &site.file("config.toml", "[service.db]\ndir = \"link\"")])
        .joined();
    create(&east, "db --on web1 --user 4001");
    web1.wait_for_problem(&format!("another user can change {}", site.path("home").display()));
    assert_eq!(fs::read_dir(site.path("victim")).unwrap().count(), 0);

    fs::remove_file(site.path("link")).unwrap();
    leaf_in(site.path("link"));
    fs::set_permissions(site.path("link"), fs::Permissions::from_mode(0o775)).unwrap();
    east.cli(&["service", "delete", "db"]).ok();
    web1.wait_for_problem("still has the key of a former service");
}
