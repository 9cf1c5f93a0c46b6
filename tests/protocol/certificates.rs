//! The strict verifier, and the joiner's check of a parent.

use meshjoin::{Holder, ParentMismatch, TrustError, TrustMode};
use meshjoin_proto::{
    identity::{Blob, PrivateKey},
    trust::{Bundle, Leaf, ParentChain, Pins, Terms, presented_key, profile, verify_peer},
    wire::Ancestry,
};
use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, DistinguishedName, DnType, IsCa, Issuer,
    SanType,
};

use crate::{
    common::raw::{identity, new_key},
    protocol::fixtures::{HOUR, Region, federation, start},
};

fn params(name: &str, region: &str) -> CertificateParams {
    profile::leaf_params(&identity(Holder::Agent, name, region), &[], &Terms::new(0, start(), HOUR))
        .unwrap()
}

/// Signs with any key, in the name of CA 0 of any region.
fn forge(params: &CertificateParams, key: &PrivateKey, issuer_region: &str) -> Blob {
    let mut issuer = CertificateParams::default();
    issuer.distinguished_name = DistinguishedName::new();
    for (kind, text) in [
        (DnType::OrganizationName, "mesh.internal"),
        (DnType::OrganizationalUnitName, issuer_region),
        (DnType::CommonName, "meshjoin CA 0"),
    ] {
        issuer.distinguished_name.push(kind, text);
    }
    issuer.key_identifier_method = rcgen::KeyIdMethod::PreSpecified(key.id().0.to_vec());
    params.signed_by(&new_key().public(), &Issuer::new(issuer, &key)).unwrap().der()[..].into()
}

fn verify(der: Blob, bundle: &Bundle, pins: &Pins) -> Result<(), TrustError> {
    verify_peer(&Leaf::read(der)?, bundle, pins, start())
}

#[test]
fn a_region_cannot_sign_for_another() {
    let ([_, _, west], bundle) = federation();
    let check = |region, issuer| {
        verify(
            forge(&params("alice", region), &west.ca_key(0).unwrap(), issuer),
            &bundle,
            &Pins::default(),
        )
    };
    assert_eq!(check("west", "west"), Ok(()));
    assert_eq!(
        check("east", "west"),
        Err(TrustError::Profile("its issuer is not the region in its name"))
    );
    assert_eq!(check("east", "east"), Err(TrustError::UnknownIssuer("east".parse().unwrap())));
}

#[test]
fn a_leaf_must_agree_with_its_one_dns_name_in_everything() {
    let ([_, _, west], bundle) = federation();
    fn uri(text: &str) -> SanType {
        SanType::URI(text.try_into().unwrap())
    }
    type Spoil = fn(&mut CertificateParams);
    let faults: [(Spoil, &str); 9] = [
        (
            |it| it.subject_alt_names[1] = uri("spiffe://east.mesh.internal/agent/bob"),
            "URI and DNS name disagree",
        ),
        (
            |it| it.subject_alt_names[1] = uri("spiffe://west.mesh.internal/agent/carol"),
            "URI and DNS name disagree",
        ),
        (
            |it| it.distinguished_name.push(DnType::CommonName, "carol"),
            "subject and DNS name disagree",
        ),
        (|it| drop(it.subject_alt_names.remove(0)), "one DNS name"),
        (
            |it| {
                it.subject_alt_names
                    .push(SanType::DnsName("c1.west.mesh.internal".try_into().unwrap()))
            },
            "further name",
        ),
        (
            |it| it.subject_alt_names.push(SanType::IpAddress([127, 0, 0, 1].into())),
            "only a controller",
        ),
        (|it| it.is_ca = IsCa::Ca(BasicConstraints::Unconstrained), "usages"),
        (|it| it.extended_key_usages.push(rcgen::ExtendedKeyUsagePurpose::CodeSigning), "usages"),
        (
            |it| {
                it.custom_extensions.push(CustomExtension::from_oid_content(&[1, 2, 3], vec![5, 0]))
            },
            "outside the profile",
        ),
    ];
    for (spoil, expected) in faults {
        let mut params = params("bob", "west");
        spoil(&mut params);
        let outcome =
            verify(forge(&params, &west.ca_key(0).unwrap(), "west"), &bundle, &Pins::default());
        assert!(
            outcome.as_ref().is_err_and(|it| it.to_string().contains(expected)),
            "{expected}: {outcome:?}"
        );
    }
}

#[test]
fn a_services_further_name_has_one_spelling() {
    let read = |alias: &str| {
        let service = identity(Holder::Service, "db", "west");
        let mut params =
            profile::leaf_params(&service, &[], &Terms::new(0, start(), HOUR)).unwrap();
        params.subject_alt_names.push(SanType::DnsName(alias.try_into().unwrap()));
        Leaf::read(forge(&params, &new_key(), "west")).map(|it| it.aliases)
    };
    assert_eq!(read("db.example.com"), Ok(vec!["db.example.com".parse().unwrap()]));
    for alias in ["db.Example.com", "db.example.com."] {
        assert_eq!(read(alias), Err(TrustError::Profile("it has a further name")), "{alias}");
    }
}

#[test]
fn dates_revocation_and_retired_cas_count_between_members() {
    let ([_, _, mut west], mut bundle) = federation();
    let (bob, pins) = (west.issue("bob", start()), Pins::default());
    assert_eq!(
        verify_peer(&bob, &bundle, &pins, start() + HOUR),
        Err(TrustError::Expired(start() + HOUR))
    );
    assert!(matches!(
        verify_peer(&bob, &bundle, &pins, start() - HOUR),
        Err(TrustError::NotYetValid(_))
    ));
    let carol = west.issue("carol", start());
    west.revoke(&bob, start());
    bundle.merge(vec![west.signed()], start());
    assert_eq!(
        [&bob, &carol].map(|it| verify_peer(it, &bundle, &pins, start())),
        [Err(TrustError::Revoked), Ok(())]
    );

    west.rotate(true, start());
    west.maintain(start() + HOUR + HOUR / 2);
    bundle.merge(vec![west.signed()], start());
    assert!(matches!(
        verify_peer(&carol, &bundle, &pins, start()),
        Err(TrustError::UnknownIssuer(_))
    ));
}

#[test]
fn in_direct_trust_a_pinned_peer_can_vouch_for_nobody() {
    let east = Region::with("east", TrustMode::Direct);
    let (bundle, mut pins, mallory) =
        (Bundle::new(east.authority.statement().clone(), true), Pins::default(), new_key());
    let own_leaf = |holder, name| {
        profile::direct_leaf(
            &identity(holder, name, "east"),
            &mallory,
            &[],
            &Terms::new(0, start(), HOUR),
        )
        .unwrap()
    };
    let pinned = own_leaf(Holder::Agent, "mallory");
    pins.set(mallory.id(), vec![pinned.clone()]);
    assert_eq!(verify(pinned, &bundle, &pins), Ok(()));
    assert_eq!(verify(east.signed().body.anchors[0].certificate.clone(), &bundle, &pins), Ok(()));
    assert!(
        verify(east.chain(start()).remove(0), &bundle, &pins).is_err(),
        "a listener's leaf is for nothing else"
    );

    assert_eq!(
        verify(own_leaf(Holder::Agent, "alice"), &bundle, &pins),
        Err(TrustError::NotPinned)
    );
    assert_eq!(
        verify(own_leaf(Holder::Controller, "c1"), &bundle, &pins),
        Err(TrustError::NotPinned)
    );
    let minted = params("alice", "east")
        .signed_by(&new_key().public(), &Issuer::new(params("mallory", "east"), &mallory));
    assert!(verify(minted.unwrap().der()[..].into(), &bundle, &pins).is_err());
    assert!(verify(forge(&params("alice", "east"), &mallory, "east"), &bundle, &pins).is_err());
}

pub fn check_parent(
    parent: &Region,
    pin: Option<&Region>,
    known: Option<&Region>,
) -> Result<(), ParentMismatch> {
    let chain = ParentChain::read(&parent.chain(start()))?;
    let (pin, bundle) = (
        pin.map(|it| it.authority.statement().newest_key().id()),
        known.map(Region::agents_bundle),
    );
    let known = bundle.as_ref().map(Bundle::home);
    let ancestry =
        chain.needs_ancestry(pin, known).then(|| parent.authority.statement().ancestry());
    chain.check(pin, known, ancestry.as_ref(), start()).map(drop)
}

#[test]
fn a_parent_must_hold_the_newest_known_ca_or_a_successor() {
    let first = Region::new("east");
    let rotated = |region: &Region| {
        let mut next = region.clone();
        next.rotate(false, start());
        next
    };
    let (second, fork, stranger) =
        (rotated(&first), rotated(&first), rotated(&Region::new("east")));
    for parent in [&first, &second, &rotated(&second)] {
        assert_eq!(
            (check_parent(parent, Some(&first), None), check_parent(parent, None, Some(&first))),
            (Ok(()), Ok(()))
        );
    }
    for parent in [&first, &fork, &rotated(&fork)] {
        assert_eq!(check_parent(parent, None, Some(&second)), Err(ParentMismatch::SteppedBack));
        assert_eq!(check_parent(parent, Some(&second), None), Err(ParentMismatch::Pin));
    }
    assert_eq!(check_parent(&stranger, None, Some(&first)), Err(ParentMismatch::OtherLineage));
}

#[test]
fn a_borrowed_ca_or_succession_makes_no_parent() {
    let (east, mut thief) = (Region::new("east"), Region::new("east"));
    let borrowed = [thief.chain(start()).remove(0), east.chain(start()).remove(1)];
    assert!(matches!(
        ParentChain::read(&borrowed),
        Err(ParentMismatch::Invalid(TrustError::UnknownIssuer(_)))
    ));

    thief.rotate(true, start());
    let (real, chain) =
        (east.authority.statement(), ParentChain::read(&thief.chain(start())).unwrap());
    let grafted = Ancestry {
        lineage: vec![real.lineage[0].clone(), thief.authority.statement().lineage[1].clone()],
        ..real.ancestry()
    };
    assert!(chain.check(Some(real.root()), None, Some(&grafted), start()).is_err());
    let mut rotated = east.clone();
    rotated.rotate(true, start());
    assert!(
        chain
            .check(
                Some(real.root()),
                None,
                Some(&rotated.authority.statement().ancestry()),
                start()
            )
            .is_err()
    );
    assert!(chain.check_statement(rotated.authority.statement()).is_err());
}

#[test]
fn the_example_certificates_follow_the_profile() {
    let read = |text: &str| Blob::from(pem::parse(text).unwrap().contents());
    let (agent, ca) = (
        Leaf::read(read(include_str!("../../certs/agent.pem"))).unwrap(),
        read(include_str!("../../certs/ca.pem")),
    );
    assert_eq!(agent.identity.spiffe_id(), "spiffe://east.mesh.internal/agent/web1");
    let service = Leaf::read(read(include_str!("../../certs/service.pem"))).unwrap();
    assert_eq!(service.aliases, ["db.example.com".parse().unwrap()]);
    assert!([&agent, &service].iter().all(|it| it.is_signed_by(presented_key(&ca).unwrap())));
    assert!(
        Leaf::read(read(include_str!("../../certs/direct-agent.pem"))).unwrap().is_self_signed()
    );
}
