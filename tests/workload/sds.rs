//! Envoy's secrets.

use super::{API, DB, Mesh};
use crate::common::{Site, grpc::*, serials};

/// Each resource's `Secret`.
fn secrets(response: &[u8]) -> Vec<Vec<u8>> {
    all(response, 2).iter().map(|it| get(it, &[2])).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn each_of_spires_names_is_served_and_follows_revocations() {
    let site = Site::new();
    let mesh = Mesh::start(&site);
    let client = Client::to(&mesh.api).await;
    client.call("FetchX509Bundles", &[]).await.until(|it| map(it, 2).len() == 3).await;
    let mut own = client.secrets(&["default"]).await;
    let first = own.next().await.unwrap();
    assert!(text(&secrets(&first)[0], &[2, 2, 2]).contains("PRIVATE KEY"));
    // An acknowledgement gets no answer, so the next is the answer to the new name.
    own.send(&[(1, &text(&first, &[1])), (3, "default"), (5, &text(&first, &[5]))]);
    own.send(&[(3, API), (3, "ROOTCA"), (5, &text(&first, &[5]))]);
    let [root, named] = secrets(&own.next().await.unwrap()).try_into().unwrap();
    assert_eq!(get(&named, &[2]), get(&secrets(&first)[0], &[2]));
    assert_eq!(text(&root, &[4, 1, 2]), mesh.east.read_cert_file("regions/east.pem"));
    for name in [DB, "spiffe://east.mesh.internal/agent/web1", "spiffe://example.org"] {
        assert_eq!(client.secrets(&[name]).await.next().await, Err(PERMISSION_DENIED));
    }

    let (mut west, mut every) =
        (client.secrets(&["spiffe://west.mesh.internal"]).await, client.secrets(&["ALL"]).await);
    let domains = |it: &[u8]| map(&get(&secrets(it)[0], &[4, 12, 2, 2]), 1);
    mesh.west.cli(&["service", "delete", "db"]).ok();
    let listed = west.until(|it| !serials(&text(&secrets(it)[0], &[4, 7, 2])).is_empty()).await;
    let [anchors, crls] = [1, 7].map(|tag| text(&secrets(&listed)[0], &[4, tag, 2]));
    every
        .until(|it| text(&domains(it)["west.mesh.internal"], &[2]) == anchors.clone() + &crls)
        .await;

    mesh.hq.cli(&["revoke", "--region", "west"]).ok();
    every.until(|it| !domains(it).contains_key("west.mesh.internal")).await;
    let last = west.until(|it| text(&secrets(it)[0], &[4, 1, 2]) != anchors).await;
    assert!(text(&secrets(&last)[0], &[4, 1, 2]).contains("BEGIN CERTIFICATE"));
}
