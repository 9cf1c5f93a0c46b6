//! Which statements a bundle takes.

use std::sync::Arc;

use meshjoin::TrustError;
use meshjoin_proto::{
    link::TrustSync,
    trust::{Bundle, Shown, Statement, verify_peer},
    wire::{self, Frame, Relation, SignedStatement},
};

use crate::protocol::{
    fixtures::{Region, federation, names, start},
    gate::alterations,
};

fn held(bundle: &Bundle, region: &Region) -> Arc<SignedStatement> {
    bundle.get(&region.ca_config.identity.region).unwrap().statement.signed().clone()
}

#[test]
fn no_altered_statement_verifies() {
    let ([mut hq, east, _], _) = federation();
    hq.revoke(&east.issue("alice", start()), start());
    let bytes = wire::encode(&hq.signed());
    for altered in alterations(&bytes)
        .step_by(8)
        .filter_map(|it| wire::decode::<Arc<SignedStatement>>(&it).ok())
    {
        assert!(Statement::verify(altered, &[]).is_err());
    }
}

#[test]
fn an_older_statement_never_replaces_a_newer() {
    let ([_, _, mut west], mut bundle) = federation();
    let mut thief = west.clone();
    west.rotate(true, start());
    bundle.merge(vec![west.signed()], start());
    // However high its generation, and whatever it revokes.
    let victim = west.issue("bob", start());
    (0..5).for_each(|_| thief.revoke(&victim, start()));
    bundle.merge(vec![thief.signed()], start());
    assert_eq!(held(&bundle, &west), west.signed());
    assert!(
        !bundle
            .get(&west.ca_config.identity.region)
            .unwrap()
            .statement
            .has_revoked(victim.key.id())
    );
    assert_eq!(west.authority.judge(thief.authority.statement(), start()), Shown::Doubted);
}

#[test]
fn a_forked_succession_is_refused_and_reported() {
    let ([_, _, mut west], mut bundle) = federation();
    let mut fork = west.clone();
    west.rotate(false, start());
    bundle.merge(vec![west.signed()], start());
    fork.rotate(false, start());
    for _ in 0..2 {
        fork.rotate(false, start());
        assert_eq!(
            bundle.merge(vec![fork.signed()], start()).refused,
            [("west".parse().unwrap(), TrustError::Fork)]
        );
        assert_eq!(held(&bundle, &west), west.signed());
    }
}

#[test]
fn the_first_binding_of_a_name_stands_between_globals() {
    let ([mut hq, east, west], mut bundle) = federation();
    let (mut far, other_west, other_east) =
        (Region::new("far"), Region::new("west"), Region::new("east"));
    far.introduce(&other_west, Relation::Child);
    far.introduce(&other_east, Relation::Child);
    hq.introduce(&far, Relation::Peer);
    bundle
        .merge(vec![other_west.signed(), other_east.signed(), far.signed(), hq.signed()], start());
    assert_eq!((held(&bundle, &west), held(&bundle, &east)), (west.signed(), east.signed()));
    assert_eq!(
        bundle.disputed_names().iter().map(|it| it.as_str()).collect::<Vec<_>>(),
        ["east", "west"]
    );
}

#[test]
fn only_a_global_introduces_regions() {
    let ([_, _, mut west], mut bundle) = federation();
    let [bank, shop, unknown] = ["bank", "shop", "unknown"].map(Region::new);
    west.introduce(&bank, Relation::Child);
    west.introduce(&shop, Relation::Peer);
    bundle.merge(vec![west.signed(), bank.signed(), shop.signed(), unknown.signed()], start());
    assert_eq!(names(&bundle), ["east", "hq", "west"]);
}

#[test]
fn a_region_revokes_only_its_own() {
    let ([hq, east, mut west], mut bundle) = federation();
    let alice = east.issue("alice", start());
    west.revoke(&alice, start());
    [&hq, &east].into_iter().for_each(|other| west.withdraw(other));
    bundle.merge(vec![west.signed()], start());
    assert_eq!(names(&bundle), ["east", "hq", "west"]);
    assert_eq!(verify_peer(&alice, &bundle, &Default::default(), start()), Ok(()));
}

#[test]
fn a_ca_that_is_not_confined_to_its_region_is_refused() {
    let west = Region::new("west");
    let key = west.ca_key(0).unwrap();
    let mut params = rcgen::CertificateParams::default();
    params.distinguished_name = rcgen::DistinguishedName::new();
    for (oid, text) in [(10, "mesh.internal"), (11, "west"), (3, "meshjoin CA 0")] {
        params.distinguished_name.push(rcgen::DnType::from_oid(&[2, 5, 4, oid]), text);
    }
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Constrained(0));
    params.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign, rcgen::KeyUsagePurpose::CrlSign];
    params.subject_alt_names =
        vec![rcgen::SanType::URI("spiffe://west.mesh.internal".try_into().unwrap())];
    for (permitted, is_good) in
        [(Some("west.mesh.internal"), true), (Some("mesh.internal"), false), (None, false)]
    {
        let only = |name: &str| rcgen::NameConstraints {
            permitted_subtrees: vec![rcgen::GeneralSubtree::DnsName(name.into())],
            excluded_subtrees: Vec::new(),
        };
        params.name_constraints = permitted.map(only);
        let mut body = west.signed().body.clone();
        body.anchors[0].certificate = params.self_signed(&key).unwrap().der()[..].into();
        assert_eq!(Statement::sign(body, &key).is_ok(), is_good, "{permitted:?}");
    }
}

#[test]
fn a_link_carries_only_what_changed() {
    let ([_, _, mut west], mut bundle) = federation();
    let regions_in = |frames: Vec<Frame>| -> Vec<String> {
        let statements = frames.into_iter().flat_map(|it| {
            if let Frame::Trust { statements, .. } = it { statements } else { Vec::new() }
        });
        statements.map(|it| it.body.region.to_string()).collect()
    };
    let mut sync = TrustSync::for_parent(&bundle, false, true);
    sync.heard_holds(
        bundle.fingerprints().into_iter().filter(|(name, _)| name.as_str() != "hq").collect(),
    );
    assert_eq!(regions_in(sync.frames(&bundle, &[], false)), ["hq"]);
    assert_eq!(sync.frames(&bundle, &[], false), []);
    for (came_from_there, expected) in [(false, &["west"][..]), (true, &[])] {
        west.rotate(false, start());
        bundle.merge(vec![west.signed()], start());
        assert_eq!(
            regions_in(sync.frames(
                &bundle,
                came_from_there.then(|| west.signed()).as_slice(),
                false
            )),
            expected
        );
    }
}

#[test]
fn a_region_that_is_first_heard_of_in_the_old_form_gets_no_anchor_into_the_bundle() {
    let ([hq, east, west], _) = federation();
    let old_form = wire::StatementBody { entries: Vec::new(), ..west.signed().body.clone() };
    let old_form =
        Statement::sign(old_form, &crate::common::raw::ca_key(&west.authority, 0).unwrap())
            .unwrap();
    for (offered, count) in [(west.signed(), 1), (old_form.into(), 0)] {
        let mut bundle = Bundle::new(east.authority.statement().clone(), false);
        bundle.merge(vec![hq.signed(), offered], start());
        assert_eq!(bundle.anchors()[&west.ca_config.identity.region].len(), count);
    }
}
