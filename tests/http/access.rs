use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

use super::client::{OPEN, Serving};
use crate::{
    common::{Host, Output, Site, netns::Namespace, until},
    fleet::operator,
    http::{client::Web, mesh::HTTP},
};

const GUARDED: [&str; 5] = ["/", "/data", "/page.js", "/page.css", "/icon.svg"];

#[test]
fn the_page_needs_a_loopback_host() {
    let site = Site::with(&HTTP);
    let east = site.region("east");
    let web = Web::of(&east);
    let code =
        |path, host| web.send(&format!("GET {} HTTP/1.1\r\nHost: {host}", web.path(path))).code;
    for host in ["localhost", "LOCALHOST:8080", "127.0.0.1", "127.9.9.9:1", "[::1]:80"] {
        assert_eq!(GUARDED.map(|path| code(path, host)), [200; 5], "{host}");
    }
    for host in [
        "rebound.example",
        "localhost.example",
        "127.0.0.1.example:80",
        "rebound.example@localhost",
        "0.0.0.0",
        "192.0.2.1",
        "",
    ] {
        assert_eq!(GUARDED.map(|path| code(path, host)), [403; 5], "{host}");
        assert_eq!(OPEN.map(|path| code(path, host)), [200; 3], "{host}");
    }
    for head in [
        "GET /data HTTP/1.0",
        "GET /data HTTP/1.1\r\nHost: localhost\r\nHost: rebound.example",
        "GET http://rebound.example/data HTTP/1.1\r\nHost: localhost",
    ] {
        assert!(
            matches!(web.send(&head.replace("/data", &web.path("/data"))).code, 400 | 403),
            "{head}"
        );
    }
}

#[test]
fn the_page_needs_the_link_that_only_the_nodes_user_gets() {
    let site = Site::with(&HTTP);
    let mut east = site.region("east");
    let web = Web::at(&east.cli(&["page"]).ok());
    assert_eq!(GUARDED.map(|path| web.get(path).code), [200; 5]);
    assert_eq!(GUARDED.map(|path| Web(web.0, web.1 ^ 1).get(path).code), [403; 5]);
    for path in GUARDED {
        let bare = web.send(&format!("GET {path} HTTP/1.1\r\nHost: localhost"));
        assert!(bare.code == 403 && bare.body.contains("meshjoin page"), "{bare:?}");
    }
    assert_eq!(web.get("").code, 307);
    let key = format!("{:032x}", web.1);
    assert!(
        [east.log(), east.status().to_string(), web.text("/metrics")]
            .iter()
            .all(|it| !it.contains(&key))
    );
    east.crash_and_restart();
    assert_ne!(Web::of(&east).1, web.1);
}

#[test]
fn an_operator_serves_its_controllers_page_until_it_is_revoked() {
    let site = Site::new();
    let east = site.region("east");
    let (viewer, plain) =
        (operator(&site, &east, "viewer", "viewer"), site.agent(&east, "web1").joined());
    plain.cli(&["page"]).fails(1, &["no operator"]);
    let mut serving = Serving::start(&viewer);
    let web = serving.web;
    web.wait_for("its members", "/data", |it| {
        it["node"]["name"] == "c1" && it["totals"]["online"] == 1
    });
    assert_eq!((Web(web.0, 1).get("/data").code, web.get("/metrics").code), (403, 403));
    east.cli(&["revoke", "viewer"]).ok();
    assert_eq!(web.get("/data").code, 502);
    kill(Pid::from_raw(serving.process.id() as i32), Signal::SIGINT).unwrap();
    assert!(serving.process.wait().unwrap().success());
}

#[test]
fn nothing_but_reading_is_allowed() {
    let site = Site::with(&HTTP);
    let east = site.region("east");
    let web = Web::of(&east);
    let ask = |method, path| {
        web.send(&format!("{method} {} HTTP/1.1\r\nHost: localhost", web.path(path)))
    };
    for path in OPEN.into_iter().chain(GUARDED) {
        for method in ["POST", "PUT", "DELETE", "OPTIONS"] {
            assert_eq!(ask(method, path).code, 405, "{method} {path}");
        }
        let head = ask("HEAD", path);
        assert_eq!((head.code, &*head.body), (200, ""));
    }
    assert_eq!(web.get("/../key.pem").code, 404);
}

#[test]
fn other_sites_can_neither_read_nor_frame_the_page() {
    let site = Site::with(&HTTP);
    let east = site.region("east");
    for path in GUARDED {
        let path = Web::of(&east).path(path);
        let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nOrigin: http://a.example");
        let head = Web::of(&east).send(&request).head;
        for part in ["default-src 'none'", "frame-ancestors 'none'", "same-origin", "nosniff"] {
            assert!(head.contains(part), "no {part} in {head}");
        }
        assert!(!head.contains("access-control-allow") && !head.contains("unsafe-"));
    }
}

/// A region that serves on every address of its namespace.
fn exposed_region(site: &Site, namespace: &Namespace) -> Host {
    let flags = ["--role", "region", "--region", "east", "--name", "c1", "--http", "[::]:8080"];
    namespace.host(site, "east").with(&flags)
}

fn curl(namespace: &Namespace, url: &str) -> (u16, String) {
    let mut command = namespace.command("curl");
    command.args(["-sS", "-m", "60", "--noproxy", "*", "-H", "Host: localhost"]);
    let text = Output::of(command.args(["-w", "%{http_code}", url]), b"").ok();
    let (body, code) = text.split_at(text.len() - 3);
    (code.parse().unwrap(), body.into())
}

#[test]
#[ignore = "needs network namespaces and curl"]
fn another_machine_gets_only_health_metrics_and_peers() {
    let (site, switch) = (Site::new(), Namespace::switch());
    let [server, client] = ["10.1.0.1/24", "10.1.0.2/24"].map(|it| Namespace::on(&switch, it));
    let flags = ["--role", "global", "--region", "hq", "--listen", "127.0.0.1:32010"];
    let mut hq = server.host(&site, "hq").with(&flags).with(&["--discovery-port", "32010"]);
    hq.address = "127.0.0.1:32010".into();
    hq.start();
    let east = exposed_region(&site, &server).child_of(&hq, "region").joined();
    let web = Web::of(&east);

    let remote = |path| curl(&client, &format!("http://10.1.0.1:8080{}", web.path(path)));
    assert_eq!(OPEN.map(|path| remote(path).0), [200; 3]);
    assert_eq!(GUARDED.map(|path| remote(path).0), [403; 5]);
    for own in ["127.0.0.1", "[::1]"] {
        assert_eq!(curl(&server, &format!("http://{own}:8080{}", web.path("/data"))).0, 200);
    }

    let hosts = |(_, body): (u16, String)| -> Vec<Value> {
        let peers: Value = serde_json::from_str(&body).unwrap();
        peers["nodes"].as_array().unwrap().iter().map(|it| it["host"].clone()).collect()
    };
    assert_eq!(hosts(remote("/peers")), ["10.1.0.1:32005"]);
    let local = curl(&server, "http://127.0.0.1:8080/peers");
    assert_eq!(hosts(local), ["127.0.0.1:32005", "127.0.0.1:32010"]);
}

#[test]
#[ignore = "needs network namespaces"]
fn a_crowd_from_the_network_pushes_out_no_loopback_client() {
    let (site, switch) = (Site::new(), Namespace::switch());
    let server = Namespace::on(&switch, "10.1.0.1/24");
    let _east = exposed_region(&site, &server).started();
    // The answer on the last connection shows that the crowd before it was accepted.
    let script = r"
        exec 3<>/dev/tcp/127.0.0.1/8080
        for _ in {1..100}; do exec {last}<>/dev/tcp/10.1.0.1/8080; done
        for fd in $last 3; do printf 'GET /healthz HTTP/1.0\r\n\r\n' >&$fd; cat <&$fd; done";
    until("both are answered", || {
        let output = Output::of(server.command("bash").args(["-c", script]), b"");
        output.stdout.matches("200 OK").count() == 2
    });
}
