//! What one local user can take of the node, and of its controller.

use super::serving;
use crate::common::{Site, embedded::soon, grpc::*};

#[tokio::test(flavor = "multi_thread")]
async fn streams_that_are_never_read_count_against_their_user_and_hold_up_no_other_stream() {
    let site = Site::new();
    let east = site.region("east");
    let host = serving(&site, &east, &["api"]);
    let client = Client::to(&host).await;
    let (mut reader, mut stalled) = (client.call("FetchX509SVID", &[]).await, Vec::new());
    let first = get(&reader.next().await.unwrap(), &[1, 2]);
    for _ in 0..11 {
        let deaf = Client::with_window(&host, 1).await.unwrap();
        for _ in 0..93 {
            stalled.push(deaf.call("FetchX509SVID", &[]).await);
        }
    }
    assert_eq!(client.ask("FetchX509SVID", &[]).await, Err(UNAVAILABLE));
    east.cli(&["service", "update", "api", "--lifetime", "1h"]).ok();
    reader.until(|it| get(it, &[1, 2]) != first).await;
    stalled.pop();
    soon("there is a place again", async || client.ask("FetchX509SVID", &[]).await.ok()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn long_requests_unfinished_ones_and_many_tokens_are_refused() {
    let site = Site::new();
    let east = site.region("east");
    let host = serving(&site, &east, &["api"]);
    let client = Client::to(&host).await;
    let announce = async |len: u32| {
        let mut call = client.open("/SpiffeWorkloadAPI/ValidateJWTSVID", Some("true")).await;
        call.requests.send_data([&[0][..], &len.to_be_bytes()].concat().into(), false).unwrap();
        call
    };
    assert_eq!(announce(256 * 1024 + 1).await.end().await, RESOURCE_EXHAUSTED);
    assert_eq!(client.secrets(&["ALL"; 65]).await.next().await, Err(INVALID_ARGUMENT));
    let mut ends = Vec::new();
    for _ in 0..17 {
        ends.push(Box::pin(announce(256 * 1024).await.end()));
    }
    assert_eq!(futures_util::future::select_all(ends).await.0, UNAVAILABLE);

    let calls = (0..20_000).map(|it| it.to_string());
    let mut replies = futures_util::StreamExt::buffered(
        futures_util::stream::iter(calls.map(async |it| client.token(&it).await)),
        32,
    );
    let mut signed = 0;
    while futures_util::StreamExt::next(&mut replies).await.expect("it signs without end").is_ok() {
        signed += 1;
    }
    assert!((128..1500).contains(&signed), "{signed}");
}

#[tokio::test(flavor = "multi_thread")]
async fn users_without_a_service_share_a_few_connections() {
    let site = Site::new();
    let east = site.region("east");
    let host = serving(&site, &east, &[]);
    let mut open = Vec::new();
    for _ in 0..70 {
        open.extend(Client::with_window(&host, 65_535).await);
    }
    assert_eq!(open.len(), 64);
    // Nothing that they send is read.
    assert_eq!(
        open[0].open("/SpiffeWorkloadAPI/FetchJWTSVID", Some("true")).await.end().await,
        PERMISSION_DENIED
    );
    crate::services::create(&east, &format!("api --on web1 --user {}", super::me()));
    soon("a user with one has its own", async || Client::with_window(&host, 65_535).await).await;
}
