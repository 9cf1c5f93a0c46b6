//! A clock that jumps ages nothing.

use std::time::{Duration, Instant};

use meshjoin::{Config, MessageKind, Node, Role, Tier, TokenRequest};

use crate::common::{
    PATIENCE, Site,
    embedded::{Dial, joined, soon, status_when},
    until,
};

const DAY: i64 = 24 * 3600;

async fn names(node: &Node) -> Vec<String> {
    node.operator()
        .unwrap()
        .members(None)
        .await
        .unwrap()
        .iter()
        .map(|it| it.name.to_string())
        .collect()
}

fn anchors(config: &Config) -> String {
    std::fs::read_to_string(config.certs_dir().join("bundle.pem")).unwrap()
}

/// Tokens are pruned and mail is swept right after a start. Mail for a revoked member comes back
/// in the same sweep, which shows when that is over.
async fn restart_and_sweep(node: Node, config: &Config, dial: &Dial, revoked: &str) -> Node {
    node.shutdown().await;
    let node = dial.start(config.clone()).await;
    let operator = node.operator().unwrap();
    operator.revoke(revoked.parse().unwrap(), false).await.unwrap();
    let mut inbox = node.inbox().await.unwrap();
    let notice = tokio::time::timeout(PATIENCE, inbox.recv()).await.unwrap().unwrap();
    assert!(notice.body.ends_with(b"revoked"), "{notice:?}");
    inbox.ack(&notice);
    inbox.flush().await.unwrap();
    drop(inbox);
    node
}

#[tokio::test]
async fn mail_tokens_and_anchors_outlast_a_clock_that_was_a_year_ahead_or_behind() {
    let (site, dial) = (Site::new(), Dial::at(400 * DAY));
    let config = site.controller_config(Role::Region, "east");
    let east = dial.start(config.clone()).await;
    let agents = ["reader", "first", "second"].map(|name| site.agent_config(&east, name));
    for agent in &agents {
        joined(agent.clone()).await.shutdown().await;
    }
    // It has run for long enough that only the jump stands between these and their end.
    dial.pass(40 * DAY);
    let request = TokenRequest {
        tier: Tier::Agent,
        ttl: Duration::from_secs(3600),
        uses: 1,
        name: None,
        approval: false,
    };
    let token = east.operator().unwrap().create_token(request).await.unwrap();
    for name in ["reader", "first", "second"] {
        east.send(name.parse().unwrap(), "fresh").await.unwrap();
    }
    let ca = anchors(&config);

    dial.set(805 * DAY);
    let east = restart_and_sweep(east, &config, &dial, "first").await;
    let ahead = east.status().certificate.unwrap().not_after;
    dial.set(75 * DAY);
    status_when(&east, "it has seen that date", |it| {
        it.certificate.as_ref().is_some_and(|it| it.not_after < ahead)
    })
    .await;
    east.send("reader".parse().unwrap(), "dated a year back").await.unwrap();
    dial.set(440 * DAY);
    let east = restart_and_sweep(east, &config, &dial, "second").await;

    assert!(anchors(&config).contains(&ca));
    let mut newcomer = site.agent_config(&east, "newcomer");
    newcomer.secrets.agent = Some(token);
    joined(newcomer).await;
    let reader = joined(agents[0].clone()).await;
    let mut inbox = reader.inbox().await.unwrap();
    for text in ["fresh", "dated a year back"] {
        let message = tokio::time::timeout(PATIENCE, inbox.recv()).await.unwrap().unwrap();
        assert_eq!((message.kind, &message.body[..]), (MessageKind::Ordinary, text.as_bytes()));
    }
}

#[tokio::test]
async fn a_message_that_crosses_a_bridge_during_a_jump_keeps_its_age() {
    let (site, hq_dial, dial) = (Site::new(), Dial::default(), Dial::default());
    let hq_config = site.controller_config(Role::Global, "hq");
    let hq = hq_dial.start(hq_config.clone()).await;
    let mut config = site.controller_config(Role::Region, "east");
    config.parent = vec![hq_config.listen.unwrap().into()];
    config.secrets.region = hq.operator().unwrap().token(Tier::Region).ok();
    let east = dial.start(config).await;
    east.join(PATIENCE).await.unwrap();
    let (reader, other) = (site.agent_config(&hq, "reader"), site.agent_config(&hq, "other"));
    for agent in [&reader, &other] {
        joined(agent.clone()).await.shutdown().await;
    }
    hq_dial.pass(10 * DAY);
    hq.send("other".parse().unwrap(), "to come back").await.unwrap();
    hq.shutdown().await;

    east.send("reader.hq".parse().unwrap(), "fresh").await.unwrap();
    east.send("c1.hq".parse().unwrap(), "behind it").await.unwrap();
    dial.set(100 * DAY);
    let hq = hq_dial.start(hq_config.clone()).await;
    let mut inbox = hq.inbox().await.unwrap();
    let arrived = tokio::time::timeout(PATIENCE, inbox.recv()).await.unwrap().unwrap();
    inbox.ack(&arrived);
    inbox.flush().await.unwrap();
    drop(inbox);
    let _hq = restart_and_sweep(hq, &hq_config, &hq_dial, "other").await;
    let reader = joined(reader).await;
    let message = tokio::time::timeout(PATIENCE, reader.inbox().await.unwrap().recv()).await;
    assert_eq!(message.unwrap().unwrap().body, "fresh");
}

#[tokio::test]
async fn a_name_is_freed_by_time_that_passed_and_not_by_a_jump() {
    let (site, dial) = (Site::new(), Dial::default());
    let mut config = site.controller_config(Role::Region, "east");
    config.forget_after = Some(Duration::from_secs(3600));
    let east = dial.start(config).await;
    joined(site.agent_config(&east, "long-gone")).await.shutdown().await;
    dial.pass(2 * 3600);
    joined(site.agent_config(&east, "just-left")).await.shutdown().await;
    dial.set(100 * DAY);
    // The controller looks once a minute, by the runtime's time.
    tokio::time::pause();
    for _ in 0..600 {
        tokio::time::sleep(Duration::from_secs(1)).await;
        names(&east).await;
    }
    assert_eq!(names(&east).await, ["just-left"]);
}

#[tokio::test]
async fn a_name_that_is_reused_during_a_jump_costs_its_former_holder_only_the_leaf() {
    let (site, dial) = (Site::new(), Dial::default());
    let mut config = site.controller_config(Role::Region, "east");
    config.forget_after = Some(Duration::from_secs(1));
    let east = dial.start(config.clone()).await;
    let former = site.agent_config(&east, "web1");
    joined(former.clone()).await.shutdown().await;
    soon("the name is free", async || names(&east).await.is_empty().then_some(())).await;
    dial.set(2 * DAY);
    let _newcomer = joined(site.agent_config(&east, "web1")).await;
    let listed = || {
        crate::common::serials(
            &std::fs::read_to_string(config.certs_dir().join("crl.pem")).unwrap(),
        )
    };
    soon("the leaf is listed", async || (listed().len() == 1).then_some(())).await;
    let former = Node::start(former).await.unwrap();
    let refusal = former.join(PATIENCE).await.unwrap_err().to_string();
    assert!(refusal.contains("name") && !refusal.contains("revoked"), "{refusal}");
}

#[test]
fn a_controller_that_keeps_being_killed_still_retires_its_old_ca() {
    let site = Site::with(&["--certificate-lifetime", "5s"]);
    let mut east = site.region("east");
    east.cli(&["ca", "rotate", "--now"]).ok();
    let mut started = Instant::now();
    until("the old CA goes", || {
        if started.elapsed() > Duration::from_millis(2500) {
            east.crash_and_restart();
            started = Instant::now();
        }
        east.certificates("bundle.pem").len() == 1
    });
}

#[tokio::test]
async fn an_order_that_is_delivered_during_a_jump_spares_nobody_who_was_there_before_it() {
    let (site, dial) = (Site::new(), Dial::default());
    let hq_config = site.controller_config(Role::Global, "hq");
    let hq = dial.start(hq_config.clone()).await;
    let mut config = site.controller_config(Role::Region, "east");
    config.parent = vec![hq_config.listen.unwrap().into()];
    config.secrets.region = hq.operator().unwrap().token(Tier::Region).ok();
    let east_dial = Dial::default();
    let east = east_dial.start(config.clone()).await;
    east.join(PATIENCE).await.unwrap();
    // The name has changed hands, so its holder is spared if it is newer than the order.
    joined(site.agent_config(&east, "web1")).await.shutdown().await;
    east.operator().unwrap().revoke("web1".parse().unwrap(), true).await.unwrap();
    joined(site.agent_config(&east, "web1")).await.shutdown().await;
    east.shutdown().await;

    east_dial.set(3600);
    let order = hq.operator().unwrap().revoke("web1.east".parse().unwrap(), false).await;
    assert!(order.unwrap().queued);
    dial.set(100 * DAY);
    let _east = east_dial.start(config).await;
    let outcome = soon("the order is answered", async || {
        let entries = hq.operator().unwrap().audit(None, 20).await.unwrap();
        entries.into_iter().map(|it| it.detail.to_string()).find(|it| it.contains("done"))
    });
    assert_eq!(outcome.await, "revoke web1.east: done");
}
