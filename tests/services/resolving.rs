//! `resolve`, and the DNS responder.

use std::{net::UdpSocket, process::Command, time::Instant};

use hickory_proto::{
    op::{Message, Query, ResponseCode},
    rr::{Name, RecordType},
};

use super::{create, leaf_of};
use crate::{
    common::{Federation, Host, Output, PATIENCE, Site, netns::Namespace, until},
    mesh::openssl::Server,
};

fn ask(host: &Host, name: &str, kind: RecordType) -> (ResponseCode, Vec<String>) {
    let (socket, mut query, mut buffer) =
        (UdpSocket::bind("127.0.0.1:0").unwrap(), Message::query(), [0; 1500]);
    query.metadata.recursion_desired = true;
    query.add_query(Query::query(Name::from_ascii(name).unwrap(), kind));
    socket.connect(host.status()["dns"].as_str().unwrap()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    // Neither of the first two gets an answer.
    for bytes in [
        vec![0; 3],
        Message::response(1, query.metadata.op_code).to_vec().unwrap(),
        query.to_vec().unwrap(),
    ] {
        socket.send(&bytes).unwrap();
    }
    let len = socket.recv(&mut buffer).unwrap();
    let reply = Message::from_vec(&buffer[..len]).unwrap();
    assert!(reply.metadata.id == query.metadata.id && !reply.metadata.recursion_available);
    (reply.metadata.response_code, reply.answers.iter().map(|it| it.data.to_string()).collect())
}

#[test]
fn a_name_anywhere_in_the_mesh_leads_to_whoever_is_online() {
    let site = Site::new();
    let mut mesh = Federation::start(&site);
    let mut asker = site
        .agent(&mesh.east, "asker")
        .with(&["--dns", &format!("{}:5353", site.new_ip())])
        .joined();
    mesh.west.cli(&["names", "allow", "example.com"]).ok();
    create(&mesh.west, "db --on bob c1 --dns sql.west.mesh.internal --dns db.example.com");
    let both = ["127.0.0.1", mesh.west.address.split(':').next().unwrap()].map(String::from);
    for name in ["db.west", "DB.West.mesh.internal.", "sql.west"] {
        assert_eq!(asker.cli(&["resolve", name]).ok(), both.join("\n"));
    }
    assert_eq!(asker.cli(&["resolve", "alice"]).ok(), "127.0.0.1");
    asker.cli(&["resolve", "db.example.com"]).fails(1, &["db.example.com"]);
    mesh.hq.cli(&["names", "grant", "west", "example.com"]).ok();
    until("the granted name resolves", || asker.cli(&["resolve", "db.example.com"]).code == 0);

    let none = |code| (code, Vec::new());
    assert_eq!(
        ask(&asker, "bob.west.mesh.internal.", RecordType::A),
        (ResponseCode::NoError, both[..1].into())
    );
    assert_eq!(
        ask(&asker, "bob.west.mesh.internal.", RecordType::AAAA),
        none(ResponseCode::NoError)
    );
    assert_eq!(ask(&asker, "west.mesh.internal.", RecordType::A), none(ResponseCode::NoError));
    for name in
        ["nobody.west.mesh.internal.", "bob.north.mesh.internal.", "x.bob.west.mesh.internal."]
    {
        assert_eq!(ask(&asker, name, RecordType::A), none(ResponseCode::NXDomain));
    }
    for (name, kind) in [
        ("db.example.com.", RecordType::A),
        (".", RecordType::NS),
        ("mesh.internal.", RecordType::AXFR),
    ] {
        assert_eq!(ask(&asker, name, kind), none(ResponseCode::Refused));
    }

    mesh.bob.kill();
    until("only the controller is left", || {
        ask(&asker, "db.west.mesh.internal.", RecordType::A).1 == both[1..]
    });
    asker.cli(&["resolve", "bob.west"]).fails(1, &["nobody is online"]);
    mesh.west.kill();
    until("the region is missed", || {
        asker.cli(&["resolve", "db.west"]).stderr.contains("west does not answer")
    });
    assert_eq!(ask(&asker, "db.west.mesh.internal.", RecordType::A).1, both[1..]);
    assert_eq!(ask(&asker, "c1.west.mesh.internal.", RecordType::A), none(ResponseCode::ServFail));
    asker.stop();
}

#[test]
#[ignore = "needs root, dig, curl and openssl"]
fn when_one_holder_dies_dig_and_curl_reach_the_other() {
    let (site, lan) = (Site::new(), Namespace::switch());
    let spaces = [1, 2, 3, 4].map(|it| Namespace::on(&lan, &format!("10.1.0.{it}/24")));
    let east = spaces[0]
        .host(&site, "east")
        .with(&["--role", "region", "--region", "east", "--heartbeat", "1s"])
        .started();
    let agent = |at: usize, name| {
        spaces[at]
            .host(&site, name)
            .with_secret("agent", &east.token("agent"))
            .with(&["--name", name])
    };
    let (holders, client) = (
        [agent(1, "web1").joined(), agent(2, "web2").joined()],
        agent(3, "client").with(&["--dns", "53"]).joined(),
    );
    create(&east, "web --on web1 web2");
    let _servers = [1, 2].map(|at| {
        leaf_of(&holders[at - 1], "web");
        let mut server = spaces[at].command("openssl");
        server.args([
            "s_server", "-quiet", "-www", "-accept", "443", "-cert", "cert.pem", "-key", "key.pem",
        ]);
        Server(server.current_dir(holders[at - 1].cert_file("services/web")).spawn().unwrap())
    });
    let wrapper = spaces[3].asking(&site, "127.0.0.1", "");
    let run = |script: &str| {
        Output::of(Command::new(&wrapper[0]).args(&wrapper[1..]).args(["sh", "-c", script]), b"")
            .stdout
    };
    let curl = format!(
        "curl --noproxy '*' -so /dev/null -m 10 -w '%{{http_code}} %{{remote_ip}}' --cacert {} https://web.east.mesh.internal/",
        client.cert_file("bundle.pem")
    );
    for flag in ["+notcp", "+tcp"] {
        assert_eq!(
            run(&format!("dig +short {flag} web.east.mesh.internal | sort")),
            "10.1.0.2\n10.1.0.3\n"
        );
    }
    until("curl reaches the first", || run(&curl) == "200 10.1.0.2");

    spaces[1].ip("link set eth0 down");
    let died = Instant::now();
    until("only the other is listed", || run("dig +short web.east.mesh.internal") == "10.1.0.3\n");
    assert_eq!(run(&curl), "200 10.1.0.3");
    println!("after {:.1} heartbeats", died.elapsed().as_secs_f32());
}
