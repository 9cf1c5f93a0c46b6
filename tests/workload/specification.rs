//! What the Workload Endpoint and Workload API specifications require of a server.

use std::os::unix::fs::MetadataExt;

use meshjoin_proto::{identity::PrivateKey, trust::Leaf};
use serde_json::{Value, json};

use super::{API, DB, Mesh, me, serving, with_socket};
use crate::{
    common::{Host, Site, grpc::*},
    services::create,
};

const STREAMS: [&str; 3] = ["FetchX509SVID", "FetchX509Bundles", "FetchJWTBundles"];
const DOMAINS: [&str; 3] =
    ["spiffe://east.mesh.internal", "spiffe://hq.mesh.internal", "spiffe://west.mesh.internal"];

fn anchors(host: &Host, region: &str) -> Vec<u8> {
    host.certificates(&format!("regions/{region}.pem")).iter().flat_map(|it| it.to_vec()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_needs_the_header_and_nothing_else_and_the_api_has_no_further_calls() {
    let site = Site::new();
    let east = site.region("east");
    let host = serving(&site, &east, &["api"]);
    let client = Client::to(&host).await;
    assert_eq!(host.workload_socket().metadata().unwrap().mode() & 0o777, 0o666);
    for method in STREAMS.into_iter().chain(["FetchJWTSVID", "ValidateJWTSVID"]) {
        for mark in [None, Some("True"), Some("false")] {
            let mut call = client.open(&format!("/SpiffeWorkloadAPI/{method}"), mark).await;
            call.send(&[(1, "audience")]);
            assert_eq!(call.next().await, Err(INVALID_ARGUMENT));
        }
    }
    for method in ["FetchWITSVID", "FetchWITBundles", "Status"] {
        assert_eq!(client.ask(method, &[]).await, Err(UNIMPLEMENTED));
    }
    for method in STREAMS {
        client.ask(method, &[]).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_x509_message_has_every_identity_and_each_region_apart() {
    let site = Site::new();
    let mesh = Mesh::start(&site);
    let client = Client::to(&mesh.api).await;
    let (mut svids, mut bundles) =
        (client.call("FetchX509SVID", &[]).await, client.call("FetchX509Bundles", &[]).await);
    let first = svids.until(|it| map(it, 3).len() == 2).await;
    create(&mesh.east, &format!("zoo --on web1 --user {}", me()));
    create(&mesh.east, "nobodys --on web1");
    let both = svids.until(|it| all(it, 1).len() == 2).await;
    assert_eq!((get(&both, &[1]), map(&both, 3)), (get(&first, &[1]), map(&first, 3)));
    for (svid, name) in all(&both, 1).iter().zip(["api", "zoo"]) {
        let leaf = Leaf::read(get(svid, &[2]).into()).unwrap();
        let key =
            PrivateKey::from_pem(&pem::encode(&pem::Pem::new("PRIVATE KEY", get(svid, &[3]))))
                .unwrap();
        assert_eq!([text(svid, &[1]), text(svid, &[5])], [leaf.identity.spiffe_id(), name.into()]);
        assert!(
            leaf.key == key.public()
                && leaf.key != mesh.api.key().public()
                && leaf.key != mesh.api.leaf_key().public()
        );
        assert_eq!(get(svid, &[4]), anchors(&mesh.east, "east"));
    }
    assert_eq!(Vec::from_iter(map(&both, 3).into_keys()), DOMAINS[1..]);
    assert_eq!(
        (&map(&both, 3)[DOMAINS[2]], all(&both, 2).len()),
        (&anchors(&mesh.west, "west"), 3)
    );
    let all_bundles = map(&bundles.until(|it| map(it, 2).len() == 3).await, 2);
    assert_eq!(all_bundles[DOMAINS[0]], anchors(&mesh.east, "east"));

    mesh.hq.cli(&["revoke", "--region", "west"]).ok();
    assert_eq!(all(&svids.until(|it| !map(it, 3).contains_key(DOMAINS[2])).await, 1).len(), 2);
    assert_eq!(
        Vec::from_iter(map(&bundles.until(|it| map(it, 2).len() == 2).await, 2).into_keys()),
        DOMAINS[..2]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_is_for_the_callers_identities_and_is_validated_in_another_region() {
    let site = Site::new();
    let mesh = Mesh::start(&site);
    let (east, west) = (Client::to(&mesh.api).await, Client::to(&mesh.db).await);
    let mut keys = west.call("FetchJWTBundles", &[]).await;
    let sets = map(&keys.until(|it| map(it, 1).len() == 3).await, 1);
    for domain in DOMAINS {
        let set: Value = serde_json::from_slice(&sets[domain]).unwrap();
        assert_eq!(
            [&set["keys"][0]["crv"], &set["keys"][1], &set["keys"][0]["d"]],
            [&json!("P-256"), &Value::Null, &Value::Null]
        );
    }
    create(&mesh.east, &format!("zoo --on web1 --user {}", me()));
    east.call("FetchX509SVID", &[]).await.until(|it| all(it, 1).len() == 2).await;
    let hints = |reply: Result<Vec<u8>, u8>| {
        reply.map(|it| all(&it, 1).iter().map(|it| text(it, &[3])).collect::<Vec<_>>().join(" "))
    };
    assert_eq!(hints(east.ask("FetchJWTSVID", &[(1, "a")]).await), Ok("api zoo".into()));
    assert_eq!(hints(east.ask("FetchJWTSVID", &[(1, "a"), (2, API)]).await), Ok("api".into()));
    for other in [DB, "spiffe://east.mesh.internal/agent/web1"] {
        assert_eq!(east.ask("FetchJWTSVID", &[(1, "a"), (2, other)]).await, Err(PERMISSION_DENIED));
    }
    assert_eq!(east.ask("FetchJWTSVID", &[]).await, Err(INVALID_ARGUMENT));

    let token = east.token("reports").await.unwrap();
    let validate =
        async |audience, token| west.ask("ValidateJWTSVID", &[(1, audience), (2, token)]).await;
    let valid = validate("reports", &token).await.unwrap();
    assert_eq!(text(&valid, &[1]), API);
    assert_eq!(
        Vec::from_iter(map(&get(&valid, &[2]), 1).into_keys()),
        ["aud", "exp", "iat", "sub"]
    );
    let own = west.token("reports").await.unwrap();
    let mixed =
        format!("{}.{}", token.rsplit_once('.').unwrap().0, own.rsplit_once('.').unwrap().1);
    for (audience, token) in
        [("other", &*token), ("", &token), ("reports", ""), ("reports", &mixed)]
    {
        assert_eq!(validate(audience, token).await, Err(INVALID_ARGUMENT));
    }

    // Its key goes with a CA that may be stolen, and no node hands it out any more.
    mesh.east.cli(&["ca", "rotate", "--now"]).ok();
    let old: Value = serde_json::from_slice(&sets[DOMAINS[0]]).unwrap();
    let is_gone = |it: &[u8]| {
        !String::from_utf8_lossy(&map(it, 1)[DOMAINS[0]])
            .contains(old["keys"][0]["kid"].as_str().unwrap())
    };
    keys.until(is_gone).await;
    east.call("FetchJWTBundles", &[]).await.until(is_gone).await;
    assert_eq!(validate("reports", &token).await, Err(INVALID_ARGUMENT));
    let next =
        crate::common::embedded::soon("a new token", async || east.token("reports").await.ok())
            .await;
    validate("reports", &next).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn another_user_a_deleted_service_and_a_revoked_member_are_denied_also_on_open_streams() {
    let other = (me() + 1).to_string();
    for command in [
        &["service", "update", "api", "--user", &other][..],
        &["service", "delete", "api"],
        &["revoke", "web1"],
    ] {
        let site = Site::new();
        let east = site.region("east");
        let host = serving(&site, &east, &["api"]);
        let client = Client::to(&host).await;
        let (token, mut calls) =
            (client.token("a").await.unwrap(), vec![client.secrets(&["default"]).await]);
        for method in STREAMS {
            calls.push(client.call(method, &[]).await);
        }
        for call in &mut calls {
            call.next().await.unwrap();
        }
        east.cli(command).ok();
        for call in calls {
            assert_eq!(call.end().await, PERMISSION_DENIED);
        }
        for method in STREAMS.into_iter().chain(["FetchJWTSVID", "ValidateJWTSVID"]) {
            assert_eq!(
                client
                    .ask(
                        method,
                        &[(1, "a"), (2, if method == "FetchJWTSVID" { API } else { &token })]
                    )
                    .await,
                Err(PERMISSION_DENIED)
            );
        }
        let why = if command[0] == "revoke" {
            "this node is revoked"
        } else {
            "meshjoin service create NAME --on web1"
        };
        host.cli(&["fetch", "--workload-socket", host.workload_socket().to_str().unwrap()])
            .fails(1, &[why]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_has_yet_to_join_is_unavailable() {
    let site = Site::new();
    let mut east = site.region("east");
    let host = with_socket(&site, site.agent(&east, "web1"));
    east.stop();
    let host = host.started();
    assert_eq!(Client::to(&host).await.ask("FetchX509SVID", &[]).await, Err(UNAVAILABLE));
}

#[test]
fn fetch_finds_the_socket_by_the_variable_and_a_controller_serves_its_own_services() {
    let site = Site::new();
    let east = with_socket(&site, site.controller("region", "east")).started();
    create(&east, &format!("api --on c1 --user {}", me()));
    let fetch = |uri: &str| site.host("other").with_variable("SPIFFE_ENDPOINT_SOCKET", uri);
    let (path, user) = (
        east.workload_socket().display().to_string(),
        fetch(&format!("unix://{}", east.workload_socket().display())),
    );
    crate::common::until("it is served", || user.cli(&["fetch"]).stdout.contains(API));
    assert_eq!(user.json(&["fetch"])["svids"][0]["hint"], "api");
    assert_eq!(user.cli(&["fetch", "--audience", "a"]).ok().split('.').count(), 3);
    for uri in [
        "".into(),
        path.clone(),
        format!("unix://host{path}"),
        format!("unix://{path}?x"),
        "tcp://127.0.0.1:1".into(),
    ] {
        fetch(&uri).cli(&["fetch"]).fails(2, &["unix:///"]);
    }
    fetch("unix:///nowhere").cli(&["fetch"]).fails(1, &["/nowhere", "meshjoin status"]);

    let second = |path: &str| {
        site.controller("region", "west").with(&["--workload-socket", path]).configured(&["run"])
    };
    second(&path).fails(1, &["another program serves it"]);
    second(&site.file("mine", "kept")).fails(1, &["it is not a socket"]);
    second(&format!("unix://{path}")).fails(2, &["leave out unix://"]);
    second(&format!("{path}{}", "x".repeat(100))).fails(2, &["107 bytes"]);
    user.cli(&["fetch", "--config", &site.file("other.toml", "workload_socket = \"/nowhere\"")])
        .ok();

    let status = east.status();
    assert_eq!(
        [&status["workload_socket"], &status["unused_tables"]],
        [&json!(path), &json!(["db"])]
    );
    std::fs::remove_file(&path).unwrap();
    crate::common::until("it is made again", || user.cli(&["fetch"]).code == 0);
}
