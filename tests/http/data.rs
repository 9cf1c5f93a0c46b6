//! What the page is told.

use serde_json::{Value, json};

use crate::{
    common::{Host, Site, until},
    fleet::operator,
    http::{
        client::Web,
        mesh::{HTTP, Small, add_crowd, add_odd_member},
    },
};

fn region<'a>(data: &'a Value, name: &str) -> &'a Value {
    let mut regions = data["regions"].as_array().unwrap().iter();
    regions.find(|it| it["name"] == name).unwrap_or(&Value::Null)
}

fn names(region: &Value) -> Value {
    let rows = region["members"]["rows"].as_array();
    rows.map(|rows| rows.iter().map(|it| it["name"].clone()).collect::<Value>()).into()
}

/// For each region: name, role, parent, state and agents.
fn outline(data: &Value) -> Value {
    let line =
        |it: &Value| json!([it["name"], it["role"], it["parent"], it["link"]["state"], names(it)]);
    data["regions"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn each_role_sees_its_part_of_the_tree() {
    let site = Site::with(&HTTP);
    let mut mesh = Small::start(&site);
    let _peer = site.peer_of(&mesh.hq, "asia");
    let sees = |host, tree: Value| {
        Web::of(host).wait_for(&tree.to_string(), "/data", |it| outline(it) == tree)
    };
    sees(
        &mesh.hq,
        json!([
            ["asia", "global", null, "online", null],
            ["east", "region", "hq", "online", ["db1", "web1", "web2"]],
            ["hq", "global", null, "online", ["ops"]],
            ["west", "region", "hq", "online", ["cache1"]],
        ]),
    );
    sees(
        &mesh.west,
        json!([
            ["asia", "global", null, null, null],
            ["east", "region", "hq", null, null],
            ["hq", "global", null, "online", null],
            ["west", "region", "hq", "online", ["cache1"]],
        ]),
    );
    sees(
        &mesh.web1,
        json!([
            ["asia", "global", null, null, null],
            ["east", "region", "hq", "online", ["web1"]],
            ["hq", "global", null, null, null],
            ["west", "region", "hq", null, null],
        ]),
    );

    mesh.west.stop();
    let data = Web::of(&mesh.hq)
        .wait_for("west is away", "/data", |it| region(it, "west")["link"]["state"] == "offline");
    assert!(region(&data, "west")["note"].as_str().unwrap().contains("silent"));
    assert_eq!(region(&data, "west")["members"]["counts"], json!({"unknown": 1}));
    let events = data["events"].as_array().unwrap();
    for (event, field, name) in [("offline", "region", "west"), ("joined", "name", "ops")] {
        assert!(events.iter().any(|it| it["event"] == event && it[field] == name), "{events:?}");
    }
}

#[test]
fn ten_thousand_members_are_searched_paged_and_not_read_for_every_poll() {
    let site = Site::with(&HTTP);
    let hq = site.global("hq");
    let mut east = site.region_under(&hq, "east");
    add_crowd(&mut east);
    let web = Web::of(&hq);
    let counts = json!({"offline": 9990, "pending": 10});
    web.wait_for("the crowd", "/data", |it| region(it, "east")["members"]["counts"] == counts);
    assert!(web.text("/data").len() < 16 * 1024);

    let found = |query: &str| names(region(&web.json(&format!("/data?{query}")), "east"));
    assert_eq!(found("")[0], "node-00999", "a pending member comes first");
    assert_eq!(found("pages=east:1")[0], "node-00002");
    let last = json!(["node-09995", "node-09996", "node-09997", "node-09998"]);
    assert_eq!(found("pages=west:3,east:5000"), last);
    assert_eq!(found("search=NODE-04321.east"), json!(["node-04321"]));
    assert_eq!(found("search=node+10.0.1.7:"), json!(["node-00256"]));
    assert_eq!(found("search=node-03&state=pending"), json!(["node-03999"]));
    assert_eq!(found("search=nobody"), json!([]));
    let id = region(&web.json("/data"), "east")["members"]["rows"][0]["id"].clone();
    assert_eq!(found(&format!("search={}", &id.as_str().unwrap()[..10])), json!(["node-00999"]));

    until("two polls share one reading", || {
        web.json("/data")["taken_at"] == web.json("/data?search=node")["taken_at"]
    });
}

#[test]
fn no_answer_holds_a_secret() {
    let site = Site::with(&HTTP);
    let mut east = site.region("east");
    let tokens = [east.token("agent"), east.cli(&["token", "create"]).ok()];
    add_odd_member(&mut east, &format!("pasted by mistake: {}", tokens[1]));
    let roster = site.file("roster", format!("nodes: [{{id: a, addr: 'x {}'}}]", tokens[0]));
    let agent = site.agent(&east, "web1").with(&HTTP).with(&["--roster-file", &roster]).joined();
    agent.wait_for_problem("is not an address");
    assert!(Web::of(&east).text("/data").contains("pasted by mistake"));
    for host in [&east, &agent] {
        let key = host.read_cert_file("key.pem");
        for path in ["/", "/data", "/metrics", "/peers", "/healthz"] {
            let body = Web::of(host).get(path).body;
            for secret in [&tokens[0][4..36], &tokens[1][4..36], key.lines().nth(2).unwrap()] {
                assert!(!body.contains(secret), "{path} shows a secret");
            }
        }
    }
}

#[test]
fn an_event_names_its_region_and_cause_and_only_those_who_should_be_there_are_missing() {
    let site = Site::with(&HTTP);
    let hq = site.global("hq");
    let east = site.region_under(&hq, "east");
    let [mut shut, mut gone, mut dead] = [
        operator(&site, &east, "laptop", "viewer"),
        site.agent(&east, "gone").joined(),
        site.agent(&east, "dead").joined(),
    ];
    east.cli(&["revoke", "gone", "--keep-secret"]).ok();
    [&mut shut, &mut gone, &mut dead].into_iter().for_each(Host::stop);
    let counts = json!({"offline": 2, "revoked": 1});
    let data = Web::of(&hq)
        .wait_for("all are away", "/data", |it| region(it, "east")["members"]["counts"] == counts);
    assert_eq!(
        (&data["totals"]["offline"], &data["alerts"][0]["text"]),
        (&json!(1), &json!("has 1 of 1 agents offline: dead"))
    );
    for (name, cause) in [("gone", "it was revoked"), ("dead", "it closed the link")] {
        let is_it = |it: &Value| {
            it["event"] == "offline"
                && it["name"] == name
                && it["region"] == "east"
                && it["detail"] == cause
        };
        Web::of(&hq)
            .wait_for(cause, "/data", |it| it["events"].as_array().unwrap().iter().any(is_it));
    }
}
