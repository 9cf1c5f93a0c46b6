//! A node inside another program.

use meshjoin::{
    Error, Event, Holder, JoinError, Node, Refusal, Role, State, Tier, TrustMode,
    rustls::crypto::CryptoProvider,
};

use crate::common::{
    Site,
    embedded::{handshake, joined, soon, status_when},
    in_time,
};

#[tokio::test]
async fn the_tls_configurations_check_names_and_follow_revocations() {
    let site = Site::new();
    let east = Node::start(site.controller_config(Role::Region, "east")).await.unwrap();
    let other = Node::start(site.controller_config(Role::Region, "east")).await.unwrap();
    let (web, db) = (
        joined(site.agent_config(&east, "web")).await,
        joined(site.agent_config(&east, "db")).await,
    );
    let peer = handshake(&web, &db, "db.east.mesh.internal").await.unwrap();
    assert_eq!(
        (peer.holder, peer.name.as_str(), peer.region.as_str()),
        (Holder::Agent, "web", "east")
    );
    assert!(
        handshake(&web, &db, "c1.east.mesh.internal")
            .await
            .unwrap_err()
            .contains("NotValidForName")
    );
    assert!(
        handshake(&joined(site.agent_config(&other, "web")).await, &db, "db.east.mesh.internal")
            .await
            .is_err()
    );

    let (mut at_db, mut at_web) = (db.events(), web.events());
    east.operator().unwrap().revoke("web".parse().unwrap(), false).await.unwrap();
    while at_web.recv().await.unwrap() != Event::Revoked {}
    // Earlier news may still be on its way to `db`.
    while in_time(at_db.recv()).await.unwrap() != Event::TrustChanged
        || !handshake(&db, &web, "web.east.mesh.internal").await.unwrap_err().contains("Revoked")
    {
    }
    // It would hear of no further revocation, so it trusts nobody.
    assert!(
        handshake(&web, &db, "db.east.mesh.internal")
            .await
            .unwrap_err()
            .starts_with("client: invalid peer")
    );
    assert!(CryptoProvider::get_default().is_none());
}

#[tokio::test]
async fn a_configuration_that_is_kept_presents_the_renewed_certificate() {
    let site = Site::new();
    let east = Node::start(site.controller_config(Role::Region, "east")).await.unwrap();
    let web = joined(site.agent_config(&east, "web")).await;
    let (kept, schemes) =
        (web.client_config(), [meshjoin::rustls::SignatureScheme::ECDSA_NISTP256_SHA256]);
    let presented = || kept.client_auth_cert_resolver.resolve(&[], &schemes).unwrap().cert.clone();
    let first = presented();
    east.operator().unwrap().rotate_ca(true).await.unwrap();
    soon("a new certificate", async || (presented() != first).then_some(())).await;
}

#[tokio::test]
async fn agents_under_peered_globals_do_mutual_tls() {
    let site = Site::new();
    let hq = Node::start(site.controller_config(Role::Global, "hq")).await.unwrap();
    let mut config = site.controller_config(Role::Global, "far");
    config.secrets.global = hq.operator().unwrap().token(Tier::Global).ok();
    let far = joined(config).await;
    let (web, db) =
        (joined(site.agent_config(&hq, "web")).await, joined(site.agent_config(&far, "db")).await);
    assert_eq!(
        handshake(&web, &db, "db.far.mesh.internal").await.unwrap().dns_name(),
        "web.hq.mesh.internal"
    );
}

#[tokio::test]
async fn in_direct_trust_only_parent_and_child_know_each_other() {
    let site = Site::new();
    let mut config = site.controller_config(Role::Region, "east");
    config.trust = Some(TrustMode::Direct);
    let east = Node::start(config.clone()).await.unwrap();
    let (web, db) = (
        joined(site.agent_config(&east, "web")).await,
        joined(site.agent_config(&east, "db")).await,
    );
    assert!(handshake(&web, &db, "db.east.mesh.internal").await.is_err());
    east.shutdown().await;
    let east = Node::start(config).await.unwrap();
    handshake(&web, &east, "c1.east.mesh.internal").await.unwrap();
    east.operator().unwrap().revoke("web".parse().unwrap(), false).await.unwrap();
    assert!(handshake(&web, &east, "c1.east.mesh.internal").await.is_err());
}

#[tokio::test]
async fn errors_are_typed_and_a_refused_node_keeps_trying() {
    let site = Site::new();
    let east = Node::start(site.controller_config(Role::Region, "east")).await.unwrap();
    assert!(matches!(Node::start(site.config("nobody")).await, Err(Error::Config(_))));
    joined(site.agent_config(&east, "web")).await.shutdown().await;
    let second = Node::start(site.agent_config(&east, "web")).await.unwrap();
    let Err(Error::Join(error)) = second.joined().await else { panic!() };
    assert!(matches!(*error, JoinError::Refused { refusal: Refusal::NameTaken(_), .. }));
    east.operator().unwrap().revoke("web".parse().unwrap(), true).await.unwrap();
    status_when(&second, "it gets in", |it| it.state == State::Joined).await;
}
