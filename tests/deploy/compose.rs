//! The compose demo, with ten agents and controllers that stop.

use std::{collections::BTreeMap, fs, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    common::{INTERFACES, Output, Site, eventually, postgres::Cluster, until},
    deploy::tools::{AS_BUILT, CHECKOUT, built, cargo, run},
};

const CONTROLLERS: [&str; 3] = ["global", "east", "west"];

/// A compose project, and an image, with a name that nothing else has.
struct Demo {
    name: String,
    context: TempDir,
    environment: Vec<(&'static str, String)>,
}

impl Demo {
    fn new() -> Self {
        let context = tempfile::tempdir().unwrap();
        let mut copy = Command::new("cp");
        run(copy.current_dir(CHECKOUT).args(["-r", "deploy", ".dockerignore"]).arg(context.path()));

        // Only the link is done again, and its result lands beside the one that other tests run.
        let target = context.path().join("target");
        let mut link = cargo();
        link.env("CARGO_BUILD_BUILD_DIR", built().parent().unwrap());
        link.args(["rustc", "--locked", AS_BUILT, "--bin", "meshjoin", "--target-dir"])
            .arg(&target);
        run(link.args(["--", "-C", "target-feature=+crt-static", "-C", "strip=symbols"]));
        fs::copy(target.join("debug/meshjoin"), context.path().join("deploy/meshjoin")).unwrap();
        Self {
            name: format!("meshjoin-test-{:08x}", rand::random::<u32>()),
            context,
            environment: Vec::new(),
        }
    }

    fn compose(&self, arguments: &[&str]) -> Output {
        let mut compose = Command::new("docker-compose");
        compose.current_dir(self.context.path().join("deploy"));
        compose.env("DEMO_BUILD", "prebuilt").env("DEMO_IMAGE", &self.name);
        compose.env("COMPOSE_HTTP_TIMEOUT", "300").envs(self.environment.clone());
        Output::of(compose.args(["--project-name", &self.name]).args(arguments), b"")
    }

    fn containers(&self, service: &str) -> Vec<Container> {
        let labels = [format!("project={}", self.name), format!("service={service}")];
        let filters = labels.map(|label| format!("--filter=label=com.docker.compose.{label}"));
        let ids = run(Command::new("docker").args(["ps", "--all", "--quiet"]).args(filters));
        ids.lines().map(|id| Container(id.into())).collect()
    }

    fn only(&self, service: &str) -> Container {
        self.containers(service).pop().unwrap()
    }

    /// Waits until all that have joined are online, and returns their ids by name.
    fn ids_once_online(&self) -> BTreeMap<String, Value> {
        let mut ids = BTreeMap::new();
        for (service, count) in CONTROLLERS.into_iter().zip([3, 5, 5]) {
            let controller = self.only(service);
            let members = eventually(&format!("{service} has {count} members online"), || {
                let members = controller.json(&["members"]).as_array()?.clone();
                let is_whole = members.iter().all(|it| it["state"] == "online");
                (is_whole && members.len() == count).then_some(members)
            });
            ids.insert(service.into(), controller.json(&["status"])["id"].clone());
            ids.extend(members.iter().map(|it| (full_name(it), it["id"].clone())));
        }
        ids
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.compose(&["logs", "--tail=15"]).stdout);
        }
        let down = self.compose(&["down", "--volumes"]);
        let image = Output::of(Command::new("docker").args(["rmi", &self.name]), b"");
        assert!(
            (down.code, image.code) == (0, 0) || std::thread::panicking(),
            "{down:?} {image:?}"
        );
    }
}

struct Container(String);

impl Container {
    fn meshjoin(&self, arguments: &[&str]) -> Output {
        Output::of(Command::new("docker").args(["exec", &self.0, "meshjoin"]).args(arguments), b"")
    }

    /// `null` if there is no answer.
    fn json(&self, arguments: &[&str]) -> Value {
        let output = self.meshjoin(&[arguments, &["--json"]].concat());
        serde_json::from_str(&output.stdout).unwrap_or_default()
    }

    fn inspect(&self, template: &str) -> String {
        run(Command::new("docker").args(["inspect", "--format", template, &self.0]))
    }
}

fn full_name(node: &Value) -> String {
    format!("{}.{}", node["name"].as_str().unwrap(), node["region"].as_str().unwrap())
}

#[test]
#[ignore = "needs Docker and docker-compose"]
fn ten_agents_talk_across_regions_and_outlast_their_controllers() {
    let _interfaces = INTERFACES.read();
    let demo = Demo::new();
    demo.compose(&["up", "-d", "--scale", "east-agent=5", "--scale", "west-agent=5"]).ok();
    let ids = demo.ids_once_online();
    let (sender, recipient) = (demo.only("east-agent"), demo.only("west-agent"));
    until("the regions know each other", || {
        sender.json(&["status"])["regions"] == json!(["east", "hq", "west"])
    });
    let (from, to) =
        (full_name(&sender.json(&["status"])), full_name(&recipient.json(&["status"])));
    assert!(from.ends_with(".east") && to.ends_with(".west"), "{from} {to}");
    let assert_arrives = |text: &str| {
        let message = recipient.json(&["recv", "--count", "1", "--timeout", "60s"]);
        assert_eq!((&message["from"], &message["text"]), (&json!(from), &json!(text)));
    };
    sender.meshjoin(&["send", &to, "hello"]).ok();
    assert_arrives("hello");

    for (service, orphan) in [("west", &recipient), ("global", &demo.only("east"))] {
        demo.compose(&["stop", service]).ok();
        until("the loss is noticed", || orphan.json(&["status"])["state"] == "searching");
        sender.meshjoin(&["send", &to, service]).ok();
        demo.compose(&["start", service]).ok();
        assert_eq!(demo.ids_once_online(), ids);
        assert_arrives(service);
    }

    for service in CONTROLLERS.into_iter().chain(["east-agent", "west-agent"]) {
        for node in demo.containers(service) {
            until("Docker finds it healthy", || {
                node.inspect("{{.State.Health.Status}}") == "healthy"
            });
            let confinement = "{{.Config.User}} {{.HostConfig.ReadonlyRootfs}} {{.RestartCount}}";
            assert_eq!(node.inspect(confinement), "65532:65532 true 0");
        }
    }
    assert_eq!(
        sender.json(&["config", "check", "--secret-file", "/run/token/token"])["discovery_secret_agent"],
        "(set, with a pin)"
    );
    assert!(!demo.compose(&["logs"]).ok().contains("mj1-"), "a token is in the logs");
    operate_from_the_laptop(&demo);
}

/// The steps of docs/deploy.md.
fn operate_from_the_laptop(demo: &Demo) {
    let laptop = demo.only("laptop");
    let run = |line: &str| laptop.meshjoin(&line.split(' ').collect::<Vec<_>>()).ok();
    let secret =
        format!("MESHJOIN_DISCOVERY_SECRET_AGENT={}", run("token create --region east --approval"));
    let camera = Container(format!("{}-camera", demo.name));
    demo.compose(&[
        "run",
        "-d",
        "--no-deps",
        "--name",
        &camera.0,
        "-e",
        &secret,
        "east-agent",
        "run",
        "--name",
        "camera",
    ])
    .ok();
    until("it waits", || run("members --all --state pending").contains("camera.east"));
    run("approve camera.east");
    run("label camera.east role=camera");
    run("service create video --region east --label role=camera");
    until("it has the service", || camera.json(&["status"])["services"][0]["dir"].is_string());
    run("send --region east --label role=camera heartbeat='2s'");
    assert!(run("outbox").contains("camera.east"));
    let applied = camera.meshjoin(&[
        "recv",
        "--count",
        "1",
        "--exec",
        "meshjoin",
        "config",
        "check",
        "--config",
        "/dev/stdin",
    ]);
    assert!(format!("{applied:?}").contains("2s") && applied.code == 0, "{applied:?}");
    until("it is read", || !run("outbox").contains("camera.east"));
    run("revoke camera.east");
    until("it is out", || camera.json(&["status"])["state"] == "revoked");
    assert!(run("audit camera.east").contains("by laptop.hq"));
}

/// An internal network, on whose gateway address a server on this machine can listen.
struct Network(String);

impl Drop for Network {
    fn drop(&mut self) {
        let _ = Command::new("docker").args(["network", "rm", &self.0]).output();
    }
}

#[test]
#[ignore = "needs root, Docker, docker-compose and PostgreSQL"]
fn on_postgres_a_region_outlasts_the_loss_of_a_controller() {
    let _interfaces = INTERFACES.read();
    let (site, network) =
        (Site::new(), Network(format!("meshjoin-test-{:08x}", rand::random::<u32>())));
    run(Command::new("docker").args(["network", "create", "--internal", &network.0]));
    let gateway = run(Command::new("docker").args([
        "network",
        "inspect",
        "--format",
        "{{(index .IPAM.Config 0).Gateway}}",
        &network.0,
    ]));
    let (cluster, mut demo) = (Cluster::start_at(&site, &gateway, Vec::new()), Demo::new());
    demo.environment = vec![
        ("COMPOSE_FILE", "compose.yml:compose.postgres.yml".into()),
        ("LEDGER_URL", cluster.url()),
        ("LEDGER_NETWORK", network.0.clone()),
    ];
    demo.compose(&["up", "-d", "east-agent", "east-replica"]).ok();
    let (agent, replica) = (demo.only("east-agent"), demo.only("east-replica"));
    let id = eventually("the agent joins", || {
        Some(agent.json(&["status"])).filter(|it| it["healthy"] == true)
    })["id"]
        .clone();
    until("the replica has joined the global", || replica.json(&["status"])["state"] == "joined");

    demo.compose(&["stop", "east"]).ok();
    until("the agent is on the replica", || agent.json(&["status"])["parent"]["name"] == "c2");
    assert_eq!(demo.only("global").json(&["members", "--region", "east"])[0]["id"], id);
}
