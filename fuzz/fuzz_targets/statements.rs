//! Statements: altered on the way by a stranger, and signed by a region that means harm.

#![no_main]

use std::sync::{Arc, LazyLock};

use libfuzzer_sys::fuzz_target;
use meshjoin_fuzz::{
    decode_checked, plant,
    region::{self, KEYS},
};
use meshjoin_proto::{
    identity::{Blob, TrustMode},
    trust::{Bundle, Statement},
    wire::{self, SignedStatement, StatementBody},
};
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

static GENUINE: LazyLock<[Arc<SignedStatement>; 4]> = LazyLock::new(region::statements);
static AGENT: LazyLock<Bundle> =
    LazyLock::new(|| Bundle::new(GENUINE[0].clone().try_into().unwrap(), false));

fuzz_target!(init: plant("statements", GENUINE.iter().map(wire::encode)), |bytes: &[u8]| {
    let Some(offered) = decode_checked::<Arc<SignedStatement>>(bytes) else { return };
    if let Ok(statement) = Statement::verify(offered.clone(), &[]) {
        let is_genuine = GENUINE.iter().any(|it| claims(&it.body) == claims(&statement));
        assert!(is_genuine, "an altered statement is accepted");
    }
    // With a good signature, the checks behind it are reached.
    let newest = offered.body.lineage.last().map(|it| it.key);
    let Some(key) = KEYS.iter().find(|it| Some(it.public()) == newest) else { return };
    let Ok(signed) = Statement::sign(offered.body.clone(), key) else { return };
    check_merge(signed.signed());
    if let Ok(statement) = Statement::verify(signed.into(), &[]) {
        check_anchors(&statement);
        let stored = serde_json::to_vec(&statement).unwrap();
        let loaded: Statement = serde_json::from_slice(&stored).expect("it cannot be stored");
        assert_eq!(loaded, statement);
    }
});

/// A body without its signatures, which differ from run to run.
fn claims(body: &StatementBody) -> StatementBody {
    let mut body = body.clone();
    body.lineage.iter_mut().for_each(|it| it.endorsement = Blob::default());
    body.entries.iter_mut().for_each(|it| it.value = Blob::default());
    body.anchors.fill(wire::Anchor { certificate: Blob::default(), crl: None });
    body
}

/// Every anchor is confined to the region's own names, and to none other of the mesh.
fn check_anchors(statement: &Statement) {
    let own = format!("{}.{}", statement.region, statement.domain);
    for anchor in
        statement.anchors.iter().map(|it| &it.certificate).chain(&statement.facts().strict)
    {
        let (_, certificate) = parse_x509_certificate(anchor).unwrap();
        let constraint = certificate.name_constraints().unwrap().expect("it is unconstrained");
        let permitted = constraint.value.permitted_subtrees.as_deref().unwrap();
        let mut names = permitted.iter().filter_map(|it| match it.base {
            GeneralName::DNSName(name) => Some(name),
            _ => None,
        });
        let name = names.next().expect("it permits any DNS name");
        let is_confined = match statement.trust {
            TrustMode::RegionalCa => name == own,
            TrustMode::Direct => name.split_once('.').is_some_and(|(_, rest)| rest == own),
        };
        assert!(is_confined, "it speaks for {name}");
        let is_under =
            |name: &str, suffix: &str| format!(".{name}").ends_with(&format!(".{suffix}"));
        let domain = statement.domain.as_str();
        assert!(names.all(|it| !is_under(it, domain) && !is_under(domain, it)));
    }
}

/// A member never changes lineage, steps back or forgets a revocation.
fn check_merge(offered: &Arc<SignedStatement>) {
    let mut bundle = AGENT.clone();
    bundle.merge(vec![offered.clone()], region::now());
    let (before, after) = (&AGENT.home().statement, &bundle.home().statement);
    let identity = |it: &Statement| (it.root(), it.region.clone(), it.domain.clone(), it.trust);
    assert_eq!(identity(before), identity(after));
    assert!(after.order() >= before.order() && !before.has_news_for(after));
    assert_eq!(bundle.regions().count(), 1, "a region that nobody introduced is trusted");
}
