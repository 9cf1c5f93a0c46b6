//! Settings, output and exit codes.

use std::{fs, process::Command};

use serde_json::json;

use crate::common::{BINARY, Output, Site};

#[test]
fn the_demo_runs_to_its_end_and_cleans_up() {
    let site = Site::new();
    let output =
        Output::of(Command::new(BINARY).arg("demo").env("TMPDIR", site.path("")), b"").ok();
    for line in
        ["db1.west.mesh.internal   joined", "refused the secret", "Revoked", "reads from web1.east"]
    {
        assert!(output.contains(line), "{output}");
    }
    assert_eq!(fs::read_dir(site.path("")).unwrap().count(), 0);
}

#[test]
fn each_example_is_valid_as_it_is_and_with_every_line_switched_on() {
    let site = Site::new();
    let host = site.host("node");
    for role in ["agent", "region", "global"] {
        let mut text =
            fs::read_to_string(format!("{}/config/{role}.toml", env!("CARGO_MANIFEST_DIR")))
                .unwrap();
        for is_whole in [false, true] {
            if is_whole {
                text = text
                    .replace("\n# ", "\n\0")
                    .replace("\n#", "\n")
                    .replace('\0', "# ")
                    .replace("/etc/meshjoin/", "");
                for name in ["agent.token", "agent.secret", "region.token", "global.secret"] {
                    site.file(name, host.cli(&["secret", "new"]).ok());
                }
            }
            assert_eq!(
                host.json(&["config", "check", "--config", &site.file("config.toml", &text)])["role"],
                role
            );
        }
    }
}

#[test]
fn a_flag_beats_the_environment_which_beats_the_file() {
    let site = Site::new();
    let file = site.file("config.toml", "\u{feff}# as Notepad saves it\r\n\r\nName = \"File\"\r\nHEARTBEAT = \"9S\"\r\nparent = \"a\"\r\ndiscovery_port = 9\r\n");
    let mut host = site.host("node");
    host.environment.extend(
        [("MESHJOIN_NAME", "variable"), ("MESHJOIN_PARENT", "b, c:1")]
            .map(|(key, value)| (key.into(), value.into())),
    );
    let settings = host.json(&["config", "check", "--config", &file, "--name", "flag"]);
    let expected = json!(["flag", ["b", "c:1"], "9S", 9, false]);
    assert_eq!(
        json!(
            ["name", "parent", "heartbeat", "discovery_port", "multicast"]
                .map(|key| &settings[key])
        ),
        expected
    );
}

#[test]
fn a_bad_setting_names_its_place_and_the_way_out() {
    let site = Site::new();
    let host = site.host("node");
    let check = |flags: &[&str]| host.cli(&[&["config", "check"], flags].concat());
    check(&["--config", &site.file("config.toml", "\nheartbeet = \"1s\"")])
        .fails(2, &["config.toml:2", "did you mean heartbeat"]);
    check(&["--config", &site.file("config.toml", "\n\nheartbeat = 5")])
        .fails(2, &["config.toml:3", "like 90s"]);
    check(&["--config", "absent.toml"]).fails(2, &["absent.toml"]);
    check(&["--role", "region"]).fails(2, &["--region"]);
    check(&["--listen", "127.0.0.1:1"]).fails(2, &["--role region"]);
    check(&["--certificate-lifetime", "1s"]).fails(2, &["5s"]);
    check(&["--ca-lifetime", "2d"]).fails(2, &["four times"]);
    check(&["--log", "verbose"]).fails(2, &["debug"]);
    check(&["--tailscale-host-pattern", "a)|(b"]).fails(2, &["regular expression"]);
    host.configured(&["run"]).fails(2, &["no secret", "token show"]);

    let secret = host.cli(&["secret", "new"]).ok();
    let twice = site
        .controller("global", "hq")
        .with_secret("agent", &secret)
        .with_secret("region", &secret);
    twice.configured(&["run"]).fails(2, &["same secret"]);
    let mut misspelt = site.host("node");
    misspelt.environment.insert("MESHJOIN_PARENTS".into(), "a".into());
    misspelt.cli(&["config", "check"]).fails(2, &["MESHJOIN_PARENT?"]);
}

#[test]
fn discover_lists_controllers_on_each_tier_by_udp_and_tcp() {
    let site = Site::new();
    let asker = site.host("asker");
    asker.configured(&["discover"]).fails(3, &["no controller answered"]);
    let (hq, _east) = (site.global("hq"), site.region("east"));
    let regions = |output: Output| {
        let found: Vec<serde_json::Value> = serde_json::from_str(&output.ok()).unwrap();
        assert!(found.iter().all(|it| it["latency_ms"].is_number() && it["name"] == "c1"));
        found
            .iter()
            .map(|it| format!("{} {}", it["region"], it["role"]).replace('"', ""))
            .collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(
        regions(asker.configured(&["discover", "--json"])),
        ["east region".into(), "hq global".into()].into()
    );
    for tier in ["agent", "region", "global"] {
        for flags in [&[][..], &["--parent", &hq.address]] {
            let asker = site.host("asker").with_secret(tier, &hq.token(tier)).with(flags);
            assert_eq!(
                regions(asker.configured(&["discover", "--json", "--tier", tier])),
                ["hq global".into()].into()
            );
        }
    }
    asker.configured(&["discover", "--tier", "agent"]).fails(2, &["needs its secret"]);
    asker
        .with_secret("agent", &hq.token("region"))
        .configured(&["discover", "--tier", "agent"])
        .fails(4, &["none answers"]);
}

#[test]
fn status_tells_running_from_stopped() {
    let site = Site::new();
    let east = site.region("east");
    assert_eq!(
        (east.cli(&["status"]).code, east.status()["state"].as_str()),
        (0, Some("standalone"))
    );
    let mut agent = site.agent(&east, "web1").joined();
    let status = agent.json(&["status"]);
    assert_eq!(
        json!(["name", "region", "role", "problems", "regions"].map(|key| &status[key])),
        json!(["web1", "east", "agent", [], ["east"]])
    );
    assert!(status["certificate"]["not_after"].as_str().unwrap().parse::<meshjoin::Time>().is_ok());
    agent.cli(&["members"]).fails(1, &["on its controller"]);

    agent.stop();
    east.wait_for_member("web1", "offline");
    assert_eq!((agent.cli(&["status"]).code, &agent.status()["id"]), (1, &status["id"]));
    agent.cli(&["members"]).fails(1, &["no node is running"]);
}
