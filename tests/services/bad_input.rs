//! Each is named, and changes nothing.

use super::create;
use crate::common::{Host, Site};

#[track_caller]
fn refuses(host: &Host, command: &str, code: i32, words: &str) {
    host.cli(&Vec::from_iter(command.split(' '))).fails(code, &[words]);
}

#[test]
fn a_request_that_cannot_be_met_is_named_and_changes_nothing() {
    let site = Site::new();
    let hq = site.global("hq");
    let east = site.region_under(&hq, "east");
    let _web1 = site.agent(&east, "web1").joined();
    east.cli(&["names", "allow", "example.com", "10.1.0.0/16"]).ok();
    create(&east, "db --on web1 --dns db.example.com");
    let lists = || [east.json(&["service", "list"]), east.json(&["names", "list"])];
    let before = lists();
    assert_eq!(before[0][0]["not_granted"][0], "db.example.com");
    for (command, code, words) in [
        ("service create db --on web1", 1, "service update db"),
        ("service create web1 --on web1", 1, "the name web1 is taken"),
        ("service create c1 --on web1", 1, "the name c1 is taken"),
        ("service create x --on web9", 1, "web9"),
        ("service create x --on web1 --dns badexample.com", 1, "names allow badexample.com"),
        ("service create x --on web1 --ip 10.2.0.1", 1, "may not sign 10.2.0.1"),
        (
            "service create x --on web1 --dns db.west.mesh.internal",
            1,
            "db.west.mesh.internal is of the mesh's own domain",
        ),
        ("service create x --on web1 --dns *.east.mesh.internal", 1, "of the mesh's own domain"),
        ("service create x --on web1 --dns web1.east.mesh.internal", 1, "the name web1 is taken"),
        ("service create x --on web1 --dns a.db.east.mesh.internal", 1, "the name db is taken"),
        (
            "service create x --on web1 --user no-such-user",
            1,
            "on web1, there is no user called no-such-user",
        ),
        ("service create x --on c1 --user no-such-user", 1, "no user called no-such-user"),
        ("service create x --on web1 --lifetime 1s", 1, "from 5s"),
        ("service create x --on web1 --dns a/b", 2, "a/b"),
        ("service update db --add web1 --dns db.example.org", 1, "may not sign db.example.org"),
        ("service update db --remove web1", 1, "needs a member"),
        ("service delete x", 1, "no service is called x"),
        ("names allow example.org mesh.internal", 1, "the mesh's own domain"),
        ("names allow internal", 1, "the mesh's own domain"),
        ("names allow west.mesh.internal", 1, "the mesh's own domain"),
        ("names allow 10.0.0.0/33", 2, "10.0.0.0/33"),
        ("names remove example.com", 1, "the service db has db.example.com"),
        ("names grant east example.com", 1, "only a global grants"),
    ] {
        refuses(&east, command, code, words);
    }
    refuses(&hq, "names grant north example.com", 1, "north");
    refuses(&hq, "names grant east west.mesh.internal", 1, "the mesh's own domain");
    refuses(&hq, "service create x --on east", 1, "east is a whole region");
    assert_eq!(lists(), before);
}

#[test]
fn direct_trust_says_why_it_has_no_services_and_no_root() {
    let site = Site::with(&["--trust", "direct"]);
    let east = site.region("east");
    for command in [
        "service create db --on c1",
        "service list",
        "names allow example.com",
        "root show",
        "root request",
        "root install /dev/null",
    ] {
        refuses(&east, command, 1, "direct trust has no CA");
    }
}

#[test]
fn a_mistake_in_a_service_table_is_named_with_its_line() {
    let site = Site::new();
    for (text, words) in [
        ("[service.db]\nuser = \"postgres\"", "set on the controller"),
        ("[service.db]\nparent = \"a\"", "move it above the first table"),
        ("[service.db]\ndir = 1", "one quoted path"),
        ("\ncerts_formats = [\"jks\"]", "combined, pkcs12"),
    ] {
        site.host("web1")
            .cli(&["config", "check", "--config", &site.file("config.toml", text)])
            .fails(2, &[words, "2"]);
    }
}
