//! CAs over time. Certificates last an hour here, and CAs four.

use std::time::Duration;

use meshjoin::{Time, TrustError};
use meshjoin_proto::trust::{Authority, Issuer, Pins, verify_peer};

use crate::protocol::fixtures::{HOUR, Region, start, steady};

#[test]
fn a_ca_is_published_a_lifetime_before_it_signs_and_stays_until_its_last_leaf_expires() {
    let mut east = Region::new("east");
    let (mut bundle, mut leaves, mut lagging) = (east.agents_bundle(), Vec::new(), Vec::new());
    for minutes in (0..12 * 60).step_by(10) {
        let now = start() + Duration::from_secs(minutes * 60);
        east.maintain(now);
        bundle.merge(vec![east.signed()], start());
        lagging.push(bundle.clone());
        leaves.push(east.issue("web1", now));
        let hour_old = &lagging[lagging.len().saturating_sub(7)];
        assert_eq!(verify_peer(leaves.last().unwrap(), hour_old, &Pins::default(), now), Ok(()));
        for leaf in leaves.iter().filter(|leaf| leaf.not_after > now) {
            assert_eq!(verify_peer(leaf, &bundle, &Pins::default(), now), Ok(()));
        }
    }
    assert_eq!(east.authority.newest_ca(), 5);
    assert_eq!([3, 4, 5].map(|number| east.ca_key(number).is_some()), [false, true, true]);
}

#[test]
fn a_hurried_ca_signs_at_once_and_disowns_older_leaves() {
    let mut east = Region::new("east");
    let old = east.issue("web1", start());
    east.rotate(false, start());
    assert!(
        east.issue("web2", start()).issuer == Issuer::Ca(0)
            && !east.authority.statement().disowns(&old)
    );
    east.rotate(true, start());
    assert!(
        east.issue("web2", start()).issuer == Issuer::Ca(2)
            && east.authority.statement().disowns(&old)
    );
}

#[test]
fn a_leaf_never_outlives_its_ca() {
    let east = Region::new("east");
    assert_eq!(east.issue("web1", start() + 3 * HOUR + HOUR / 2).not_after, start() + 4 * HOUR);
}

#[test]
fn renewals_fall_between_half_and_two_thirds() {
    let east = Region::new("east");
    let minutes: Vec<_> = (0..100)
        .map(|_| east.issue("web1", start()).renew_at().since(start()).as_secs() / 60)
        .collect();
    assert!(minutes.iter().all(|it| (30..40).contains(it)));
    assert!(minutes.iter().any(|it| *it < 35) && minutes.iter().any(|it| *it >= 35));
}

#[test]
fn nothing_is_signed_in_1970() {
    let (east, epoch) = (Region::new("east"), Time::default());
    assert_eq!(
        Authority::found(&east.ca_config, epoch).unwrap_err(),
        TrustError::ClockNotSet(epoch)
    );
    assert_eq!(
        east.authority.clone().maintain(&east.ca_config, epoch, &steady()).unwrap_err(),
        TrustError::ClockNotSet(epoch)
    );
}
