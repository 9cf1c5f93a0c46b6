//! Flags, variables and files.

use crate::common::{Output, Site};

#[test]
fn a_flag_that_a_command_would_ignore_is_refused_and_nothing_is_done() {
    let site = Site::new();
    let hq = site.global("hq");
    let before = (hq.token("agent"), hq.json(&["audit"]));
    for command in
        ["token rotate", "ca rotate --now", "send c1 hello", "audit", "approve web1", "status"]
    {
        let words: Vec<_> = command.split(' ').collect();
        hq.cli(&[&words[..], &["--region", "east"]].concat()).fails(1, &["east is not"]);
        hq.cli(&[&["--region", "east"], &words[..]].concat()).fails(2, &["--region"]);
        hq.cli(&[&words[..], &["--parent", "127.0.0.1"]].concat()).fails(2, &["meshjoin run"]);
    }
    hq.cli(&["resume", "web1", "--region", "east"]).fails(2, &["--region", "its controller"]);
    hq.cli(&["token", "--tier", "region", "rotate"]).fails(2, &["--tier"]);
    hq.cli(&["token", "rotate", "--tier", "region", "--tier", "agent"])
        .fails(2, &["multiple times"]);
    hq.cli(&["revoke", "--region", "east", "--region", "west"]).fails(2, &["multiple times"]);
    hq.cli(&["restore", "a", "--key-file", "b", "--listen", "1"]).fails(2, &["--listen"]);
    hq.cli(&["--json", "completions", "bash"]).fails(2, &["--json"]);
    assert_eq!((hq.token("agent"), hq.json(&["audit"])), before);
    assert!(hq.cli(&["--json", "token", "list"]).ok().starts_with('['));
}

#[test]
fn help_and_suggestions_name_only_a_commands_own_flags() {
    let site = Site::new();
    let host = site.host("node");
    let help = host.cli(&["token", "rotate", "--help"]).ok();
    let flags: Vec<_> = help.split_whitespace().filter(|it| it.starts_with("--")).collect();
    let flags: std::collections::BTreeSet<_> = flags.into_iter().collect();
    assert_eq!(flags, ["--config", "--help", "--json", "--region", "--state-dir", "--tier"].into());
    let misspelt = host.cli(&["resume", "web1", "--regio", "east"]);
    assert!(misspelt.code == 2 && !misspelt.stderr.contains("--region"), "{misspelt:?}");
    host.cli(&["members", "--regio", "east"]).fails(2, &["--region"]);
}

#[test]
fn an_empty_setting_is_unset() {
    let site = Site::new();
    let east = site.region("east");
    let token = site.file("token", east.token("agent"));
    let mut agent = site.host("web1").with(&["--parent", &east.address]);
    for name in [
        "DISCOVERY_SECRET_AGENT",
        "DISCOVERY_SECRET_REGION",
        "DISCOVERY_SECRET_AGENT_FILE",
        "PARENTS",
    ] {
        agent = agent.with_variable(&format!("MESHJOIN_{name}"), "");
    }
    agent.join().fails(2, &["has no secret"]);
    let file = site.file("config.toml", "name = ''\ndiscovery_secret_global = ' '");
    let agent = agent.with_variable("MESHJOIN_DISCOVERY_SECRET_AGENT_FILE", &token);
    agent.configured(&["join", "--config", &file]).ok();
    agent.with_variable("MESHJOIN_CONFIG", "").cli(&["config", "check", "--role", "agent"]).ok();
}

#[test]
fn an_endless_file_is_refused_wherever_it_is_given() {
    let site = Site::new();
    let mut host = site.host("node");
    // Without a limit these would take all of the machine's memory, and not just this much.
    host.wrapper = ["sh", "-c", "ulimit -v 2000000; exec \"$@\"", "sh"].map(String::from).into();
    let key = site.file("key", host.cli(&["secret", "new"]).ok());
    host.cli(&["status", "--config", "/dev/zero"]).fails(2, &["/dev/zero", "larger than 1.0 MiB"]);
    host.configured(&["join", "--secret-file", "/dev/zero"]).fails(2, &["larger than 8.0 KiB"]);
    host.cli(&["restore", "/dev/zero", "--key-file", &key]).fails(1, &["not a meshjoin backup"]);
    let huge = site.file("huge", "meshjoin backup\n\x01");
    std::fs::File::options().write(true).open(&huge).unwrap().set_len(5 << 30).unwrap();
    host.cli(&["restore", &huge, "--key-file", &key]).fails(1, &["larger than 4.0 GiB"]);

    std::fs::create_dir(&host.state_dir).unwrap();
    std::os::unix::fs::symlink("/dev/zero", host.state_dir.join("node.key")).unwrap();
    std::fs::write(host.state_dir.join("node.json"), r#"{"version": 1, "parents": []}"#).unwrap();
    host.configured(&["join", "--secret-file", &key]).fails(1, &["node.key", "larger than"]);
}

#[test]
fn marks_that_reorder_or_break_a_line_are_escaped() {
    let site = Site::new();
    let (east, text) = (site.region("east"), "a\u{202e}b\u{2028}c\u{9b}d é");
    let is_clean = |output: &Output| {
        !(output.stdout.clone() + &output.stderr).contains(['\u{202e}', '\u{2028}', '\u{9b}'])
    };
    for _ in 0..2 {
        east.cli(&["send", "c1", text]).ok();
    }
    assert_eq!(east.cli(&["recv", "--count", "1"]).ok(), r"c1.east: a\u{202e}b\u{2028}c\u{9b}d é");
    let json = east.cli(&["recv", "--count", "1", "--json"]);
    assert!(is_clean(&json), "{json:?}");
    assert_eq!(json.ok().parse::<serde_json::Value>().unwrap()["text"], text);
    for words in
        [&["revoke", text][..], &["status", "--config", text], &["status", "--state-dir", text]]
    {
        let output = east.cli(words);
        assert!(output.code != 0 && is_clean(&output), "{output:?}");
    }
}
