//! What goes wrong at a first join, and the right result of each.

use std::{
    collections::BTreeSet, fs, net::TcpListener, os::unix::fs::PermissionsExt, sync::Arc, thread,
};

use meshjoin::{Secret, rustls};
use meshjoin_agent::transport::provider;

use crate::common::{
    Host, Output, Site,
    relay::{Fate, Relay},
};

fn new_secret() -> String {
    Secret::generate().expose_token().to_string()
}

#[test]
fn a_token_alone_joins_by_multicast_and_a_repeat_changes_nothing() {
    for trust in ["regional-ca", "direct"] {
        let site = Site::with(&["--trust", trust]);
        let east = site.region("east");
        let agent = site.agent(&east, "web1").without("--parent");
        let join = |host: &Host| {
            serde_json::from_str::<serde_json::Value>(&host.configured(&["join", "--json"]).ok())
                .unwrap()
        };
        let first = join(&agent);
        assert_eq!(
            (&first["changed"], &first["parent"]["address"]),
            (&true.into(), &east.address.clone().into())
        );
        assert_eq!(east.json(&["members"])[0]["id"], first["id"]);

        let agent = agent.without_secrets();
        assert_eq!(join(&agent)["changed"], false);
        let running = agent.joined();
        assert_eq!((join(&running)["changed"].as_bool(), east.members().len()), (Some(false), 1));
    }
}

#[test]
fn a_secret_file_reads_the_same_however_it_was_saved() {
    let (site, uuid) = (Site::new(), "0b6e1c1e-8f0a-4f6f-9d55-3a2f6c7e9b41");
    let east = site.controller("region", "east").with_secret("agent", uuid).started();
    let token = east.token("agent");
    let texts = [
        format!("{token}\n"),
        format!("{token}\r\n"),
        format!("\u{feff}{token} "),
        format!("\"{token}\"\r\n"),
        format!("'{uuid}'\n"),
    ];
    for (at, text) in texts.iter().enumerate() {
        site.agent(&east, &format!("web{at}"))
            .without_secrets()
            .with(&["--secret-file", &site.file("secret", text)])
            .join()
            .ok();
    }
    let agent = site.agent(&east, "piped").without_secrets();
    Output::of(agent.command(&["join", "--secret-file", "-"]).args(&agent.flags), token.as_bytes())
        .ok();
    site.agent(&east, "blank")
        .without_secrets()
        .with(&["--secret-file", &site.file("secret", " \r\n")])
        .join()
        .fails(2, &["blank"]);
}

#[test]
fn a_damaged_token_is_refused_before_any_packet() {
    let (site, token) = (Site::new(), new_secret());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let typo = format!(
        "{}{}{}",
        &token[..10],
        if &token[10..11] == "a" { "b" } else { "a" },
        &token[11..]
    );
    for text in [&token[..token.len() - 3], &typo] {
        let host = site
            .host("web1")
            .with_secret("agent", text)
            .with(&["--parent", &listener.local_addr().unwrap().to_string()]);
        host.join().fails(2, &["cut short or has a typo"]);
        assert!(!host.state_dir.exists());
    }
    assert!(listener.accept().is_err());
}

#[test]
fn no_output_holds_any_part_of_a_secret() {
    let (site, good, wrong, hex) = (
        Site::with(&["--log", "trace"]),
        new_secret(),
        new_secret(),
        "9f86d081884c7d659a2feaa0c55ad015",
    );
    let east = site.controller("region", "east").with_secret("agent", &good).started();
    let agent = |secret: &str| {
        site.agent(&east, "web1").with_secret("agent", secret).with(&[
            "--log",
            "trace",
            "--multicast",
        ])
    };
    let running = agent(&good).joined();
    let mut outputs = vec![
        agent(&wrong).configured(&["join", "--timeout", "1s"]),
        agent(&wrong[..30]).join(),
        agent(&hex[..20]).join(),
    ];
    for text in [
        format!("discovery_secret_agent = {good}"),
        format!("discovery_secret_agent = \"{hex}"),
        format!("{good} = 1"),
        format!("{hex} = 1"),
    ] {
        outputs.push(running.cli(&[
            "config",
            "check",
            "--config",
            &site.file("config.toml", text),
        ]));
        outputs.last().unwrap().fails(2, &["config.toml:1"]);
    }
    let misplaced = format!("--discovery-secret-agent={hex}");
    for arguments in [
        &["join", &good][..],
        &["join", hex],
        &["join", &misplaced],
        &["join", "--secret-file", &good],
        &["join", "--secret-file", hex],
    ] {
        outputs.push(running.cli(arguments));
        outputs.last().unwrap().fails(2, &[]);
    }
    for host in [&east, &running] {
        outputs.extend(
            [
                &["status"][..],
                &["config", "check"],
                &["config", "check", "--json"],
                &["token", "list"],
                &["audit"],
            ]
            .map(|it| host.configured(it)),
        );
    }
    let command_line = fs::read_to_string(format!("/proc/{}/cmdline", running.pid())).unwrap();
    let everything = format!("{outputs:?}{}{}{command_line}", east.log(), running.log());
    for part in [&good[4..], &wrong[4..], hex]
        .iter()
        .flat_map(|secret| (0..secret.len() - 8).map(|at| &secret[at..at + 8]))
    {
        assert!(!everything.contains(part), "{part} in {everything}");
    }
}

#[test]
fn a_umask_of_zero_leaves_everything_private() {
    let site = Site::new();
    let loosened = |mut host: Host| {
        host.wrapper = ["sh", "-c", "umask 000; exec \"$@\"", "sh"].map(String::from).into();
        host
    };
    let east = loosened(site.controller("region", "east")).started();
    let agent = loosened(site.agent(&east, "web1"));
    fs::create_dir(&agent.state_dir).unwrap();
    fs::set_permissions(&agent.state_dir, fs::Permissions::from_mode(0o777)).unwrap();
    let agent = agent.joined();
    let mode = |path: &std::path::Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    for host in [&east, &agent] {
        let files = fs::read_dir(&host.state_dir)
            .unwrap()
            .map(|it| it.unwrap().path())
            .filter(|it| !it.is_dir());
        for path in files.chain([host.state_dir.clone(), host.cert_file("key.pem").into()]) {
            assert_eq!(mode(&path) & 0o077, 0, "{}", path.display());
        }
        assert_eq!(
            ["", "regions", "cert.pem"].map(|it| mode(host.cert_file(it).as_ref())),
            [0o755, 0o755, 0o644]
        );
    }
}

/// A TLS server with a certificate of its own, as a relay that ends TLS has.
fn foreign_tls_server(alpn: &[u8]) -> String {
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let certificate =
        rcgen::CertificateParams::new(["localhost".into()]).unwrap().self_signed(&pair).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(pair.serialize_der());
    let builder = rustls::ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap();
    let mut config = builder
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], key.into())
        .unwrap();
    config.alpn_protocols.extend((!alpn.is_empty()).then(|| alpn.into()));
    let (config, listener) = (Arc::new(config), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut tcp in listener.incoming().flatten().take(50) {
            let _ = rustls::ServerConnection::new(config.clone()).unwrap().complete_io(&mut tcp);
        }
    });
    address
}

#[test]
fn each_way_of_finding_no_parent_has_its_own_message() {
    let site = Site::new();
    let cases = [
        (vec![], 3, "no controller answered multicast"),
        (vec!["--parent".into(), site.new_ip().to_string()], 3, "connection refused"),
        (vec!["--parent".into(), foreign_tls_server(b"meshjoin/1")], 3, "protocol version"),
        (vec!["--parent".into(), foreign_tls_server(b"")], 3, "pass-through"),
        (vec!["--parent".into(), foreign_tls_server(b"meshjoin/2")], 5, "pass-through"),
    ];
    thread::scope(|scope| {
        for (at, (flags, code, words)) in cases.into_iter().enumerate() {
            let mut host = site.host(&format!("web{at}")).with_secret("agent", &new_secret());
            host.flags.extend(flags);
            scope.spawn(move || {
                host.join_briefly().fails(code, &[words]);
                // `run` says the same at the default log level, and keeps trying.
                let mut host = host.started();
                assert_eq!(host.wait_for_problem(words)["state"], "searching");
                crate::common::until("it is logged", || host.log().contains(words));
                host.stop();
            });
        }
    });
}

#[test]
fn a_controller_that_does_not_answer_the_secret_is_told_from_nobody() {
    let site = Site::new();
    let _east = site.region("east");
    site.host("web1")
        .with_secret("agent", &new_secret())
        .join_briefly()
        .fails(4, &["east", "does not answer to the secret"]);
}

#[test]
fn a_stalled_handshake_points_to_the_mtu() {
    let site = Site::new();
    let east = site.region("east");
    let relay = Relay::to(&east.address);
    relay.set_rule(|_, bytes| if bytes.len() > 1000 { Fate::Drop } else { Fate::Pass });
    site.agent(&east, "web1")
        .without("--parent")
        .with(&["--parent", &relay.address])
        .join_briefly()
        .fails(3, &["TCP connected", "stalled", "MTU"]);
}

#[test]
fn twenty_machines_with_one_host_name_are_twenty_members() {
    let site = Site::new();
    let east = site.region("east");
    let hosts: Vec<_> =
        (0..20).map(|_| site.agent(&east, "raspberrypi").without("--name")).collect();
    thread::scope(|scope| hosts.iter().for_each(|host| drop(scope.spawn(|| host.join().ok()))));
    let names: BTreeSet<_> =
        hosts.iter().map(|it| it.status()["name"].as_str().unwrap().to_owned()).collect();
    assert_eq!((names.len(), names), (20, east.members().into_keys().collect()));
    site.agent(&east, "db_1").join().fails(2, &["--name", "DNS label"]);
}

#[test]
fn a_reimaged_machine_is_refused_at_once_until_its_name_is_forgotten() {
    let site = Site::new();
    let east = site.region("east");
    site.agent(&east, "web1").join().ok();
    let reimaged = site.agent(&east, "WEB1").without("--parent");
    // With an hour to spend, only a refusal that ends the search lets this test finish.
    reimaged.configured(&["join", "--timeout", "1h"]).fails(4, &["meshjoin forget web1"]);
    site.agent(&east, "c1").join().fails(4, &["reserved"]);
    east.cli(&["forget", "web1"]).ok();
    reimaged.join().ok();
}

#[test]
fn another_meshs_token_names_both_and_changes_nothing() {
    let site = Site::new();
    let (east, west) = (site.region("east"), site.region("west"));
    let agent = site.agent(&east, "web1").without("--parent");
    agent.join().ok();
    let certificate = agent.read_cert_file("cert.pem");
    let agent = agent.with_secret("agent", &west.token("agent"));
    agent.join().fails(5, &["east", "west", "meshjoin reset"]);
    let mut agent = agent.joined();
    assert_eq!(agent.wait_for_problem("meshjoin reset")["region"], "east");
    agent.stop();
    drop(west);
    agent.join().fails(5, &["east", "meshjoin reset"]);
    assert_eq!(agent.read_cert_file("cert.pem"), certificate);
    // A newer token of its own mesh is no fault.
    agent.with_secret("agent", &east.cli(&["token", "rotate"]).ok()).join().ok();
}

#[test]
fn two_meshes_on_one_lan_each_keep_their_own() {
    let site = Site::new();
    let meshes = [site.region("east"), site.region("east")];
    // This one even knows the first's secret, and has fewer members.
    let impostor =
        site.controller("region", "east").with_secret("agent", &meshes[0].token("agent")).started();
    for (at, parent) in meshes.iter().cycle().take(6).enumerate() {
        site.agent(parent, &format!("web{at}")).without("--parent").join().ok();
    }
    assert_eq!([&meshes[0], &meshes[1], &impostor].map(|it| it.members().len()), [3, 3, 0]);
}

#[test]
fn of_several_controllers_with_one_secret_only_one_is_asked_to_admit() {
    let (site, secret) = (Site::new(), new_secret());
    let regions = ["east", "west"]
        .map(|it| site.controller("region", it).with_secret("agent", &secret).started());
    for at in 0..6 {
        let host = site
            .host(&format!("web{at}"))
            .with_secret("agent", &secret)
            .with(&["--name", &format!("web{at}")]);
        let parents = format!("{},{}", regions[0].address, regions[1].address);
        if at % 2 == 0 { host.with(&["--parent", &parents]) } else { host }.join().ok();
    }
    assert_eq!(regions.iter().map(|it| it.members().len()).sum::<usize>(), 6);
    let choosy = site.host("choosy").with_secret("agent", &secret).with(&["--region", "west"]);
    assert!(choosy.join().ok().contains("c1.west"));
}

#[test]
fn dead_and_silent_addresses_do_not_keep_a_node_from_the_live_one() {
    let site = Site::new();
    let east = site.region("east");
    let silent: Vec<_> = (0..5).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
    let others = silent
        .iter()
        .map(|it| it.local_addr().unwrap().to_string())
        .chain((0..8).map(|_| site.new_ip().to_string()));
    let agent =
        site.agent(&east, "web1").with(&["--parent", &others.collect::<Vec<_>>().join(",")]);
    agent.configured(&["join", "--timeout", "5s"]).ok();
}

#[test]
fn an_expected_identity_holds_when_another_source_lists_the_same_address() {
    let site = Site::new();
    let east = site.region("east");
    let roster = format!(
        "nodes: [{{node_id: '{}', identity: {{kind: dns, value: c2.east.mesh.internal}}}}]",
        east.address
    );
    let agent = site.agent(&east, "web1").with(&[
        "--multicast",
        "--roster-file",
        &site.file("roster.yml", roster),
    ]);
    agent.join_briefly().fails(5, &["c2.east", "c1.east"]);
}

#[test]
fn a_tcp_relay_carries_the_join_and_every_reconnect() {
    let site = Site::new();
    let mut east = site.region("east");
    let relay = Relay::to(&east.address);
    let agent = site.agent(&east, "web1").without("--parent").with(&["--parent", &relay.address]);
    agent.join().ok();
    let agent =
        agent.without("--parent").without_secrets().with(&["--multicast", "false"]).joined();
    east.crash_and_restart();
    east.wait_for_member("web1", "online");
    assert_eq!(agent.wait_for_state("joined")["parent"]["address"], relay.address);
}

#[test]
fn a_member_finds_its_moved_parent_without_the_secret() {
    let site = Site::new();
    let (mut east, _other) = (site.region("east"), site.region("east"));
    let agent = site.agent(&east, "web1").without("--parent");
    agent.join().ok();
    let agent = agent.without_secrets().joined();
    east.stop();
    let moved = format!("{}:4000", site.new_ip());
    let _east = east.with(&["--listen", &moved]).started();
    agent.wait_for("the new address", |it| {
        it["parent"]["address"] == moved && it["healthy"] == true
    });
}
