//! What every polled source guarantees, checked against each of them.

use std::net::SocketAddr;

use meshjoin::{Candidate, Health};
use meshjoin_proto::discovery::Change;
use tempfile::TempDir;

use crate::sources::{
    rigs::{Rig, Stall},
    running::{Running, warnings},
};

pub fn hosts(numbers: &[u8]) -> Vec<SocketAddr> {
    numbers.iter().map(|n| SocketAddr::from(([127, 0, 0, *n], 4000))).collect()
}

pub fn shown(numbers: &[u8]) -> Vec<String> {
    hosts(numbers).iter().map(SocketAddr::to_string).collect()
}

/// A source that has delivered hosts 1 and 2.
pub async fn settled<R: Rig>() -> (R, Running, TempDir) {
    let (rig, state) = (R::start().await, TempDir::new().unwrap());
    rig.list(&hosts(&[1, 2]));
    let mut source = Running::start(rig.settings(), state.path());
    assert_eq!(source.snapshot().await.len(), 2);
    (rig, source, state)
}

async fn the_first_snapshot_is_whole_and_sorted<R: Rig>() {
    let (rig, state) = (R::start().await, TempDir::new().unwrap());
    rig.list(&hosts(&[3, 1, 2]));
    let mut source = Running::start(rig.settings(), state.path());
    let address = |change| match change {
        Change::<Candidate>::Put { item, .. } => item.address.to_string(),
        other => panic!("{other:?}"),
    };
    let delivered: Vec<_> = source.snapshot().await.into_iter().map(address).collect();
    assert_eq!(delivered, shown(&[1, 2, 3]));
    let state = source.state();
    assert_eq!((state.name.as_str(), state.ready, state.health), (R::NAME, true, Health::Ok));
    assert_eq!(warnings(), [""; 0]);
}

async fn an_empty_first_snapshot_is_delivered<R: Rig>() {
    let (rig, state) = (R::start().await, TempDir::new().unwrap());
    rig.list(&[]);
    let mut source = Running::start(rig.settings(), state.path());
    assert_eq!(source.snapshot().await, []);
    assert!(source.state().ready);
}

async fn only_a_changed_set_is_delivered<R: Rig>() {
    let (rig, mut source, _state) = settled::<R>().await;
    rig.list(&hosts(&[2, 1]));
    rig.polled().await;
    source.assert_quiet();
    assert_eq!(source.state().generation, 1);

    rig.list(&hosts(&[2, 3]));
    assert!(matches!(source.snapshot().await[..], [Change::Remove { .. }, Change::Put { .. }]));
    assert_eq!((source.addresses(), source.state().generation), (shown(&[2, 3]), 2));

    rig.list(&[]);
    assert_eq!(source.snapshot().await.len(), 2);
    assert_eq!((source.addresses(), source.state().health), (vec![], Health::Ok));
}

async fn every_error_leaves_the_roster_and_warns_once<R: Rig>() {
    let (rig, mut source, _state) = settled::<R>().await;
    // The first fault comes back at the end, and is no longer news.
    for fault in R::FAULTS.iter().chain(&R::FAULTS[..1]) {
        rig.fail(fault);
        source.error(fault).await;
        rig.polled().await;
        source.assert_quiet();
        assert_eq!((source.addresses(), source.state().health), (shown(&[1, 2]), Health::Degraded));
    }
    rig.list(&hosts(&[1, 2]));
    source.healthy().await;
    rig.polled().await;
    source.assert_quiet();
    assert_eq!(source.state().error, None);

    let (logged, expected) = (warnings(), [R::FAULTS, &["works again"]].concat());
    assert_eq!(logged.len(), expected.len(), "{logged:#?}");
    assert!(logged.iter().zip(&expected).all(|(line, words)| line.contains(words)), "{logged:#?}");

    rig.fail(R::FAULTS[0]);
    source.error(R::FAULTS[0]).await;
    assert_eq!(warnings().len(), expected.len() + 1, "a new outage is news");
}

async fn it_is_not_ready_before_a_good_snapshot<R: Rig>() {
    let (rig, state) = (R::start().await, TempDir::new().unwrap());
    rig.fail(R::FAULTS[0]);
    let mut source = Running::start(rig.settings(), state.path());
    source.error(R::FAULTS[0]).await;
    source.assert_quiet();
    assert!(!source.state().ready);
    rig.list(&hosts(&[1]));
    assert_eq!(source.snapshot().await.len(), 1);
}

async fn a_restart_during_an_outage_starts_stale_and_counts_on<R: Rig>() {
    let (rig, mut source, state) = settled::<R>().await;
    rig.list(&hosts(&[3]));
    source.snapshot().await;
    source.stop().await;

    rig.fail(R::FAULTS[0]);
    let mut source = Running::start(rig.settings(), state.path());
    source.snapshot().await;
    source.error(R::FAULTS[0]).await;
    let stale = source.state();
    assert_eq!((stale.ready, stale.health, stale.generation), (true, Health::Stale, 2));
    assert_eq!(source.addresses(), shown(&[3]));

    rig.list(&hosts(&[3]));
    source.healthy().await;
    source.assert_quiet();
    rig.list(&hosts(&[4]));
    source.snapshot().await;
    assert_eq!((source.addresses(), source.state().generation), (shown(&[4]), 3));
}

async fn a_roster_stored_under_another_setting_is_not_used<R: Rig>() {
    let (_first, source, state) = settled::<R>().await;
    source.stop().await;
    let other = R::start().await;
    other.fail(R::FAULTS[0]);
    let mut source = Running::start(other.settings(), state.path());
    source.error(R::FAULTS[0]).await;
    assert_eq!((source.state().ready, source.addresses()), (false, vec![]));
    other.list(&hosts(&[1, 2]));
    source.snapshot().await;
    assert_eq!((source.addresses(), source.state().generation), (shown(&[1, 2]), 2));
}

async fn cancelling_ends_it<R: Rig>() {
    let (_rig, source, _state) = settled::<R>().await;
    source.stop().await;
}

async fn silence_times_out<R: Stall>() {
    let (rig, mut source, _state) = settled::<R>().await;
    rig.stall().await;
    tokio::time::pause();
    source.error("timed out").await;
    tokio::time::resume();
    source.assert_quiet();
    assert_eq!(source.addresses(), shown(&[1, 2]));
}

async fn cancelling_does_not_wait_for_an_answer<R: Stall>() {
    let (rig, source, _state) = settled::<R>().await;
    rig.stall().await;
    source.stop().await;
    assert_eq!(warnings(), [""; 0], "it waited for the timeout");
}

macro_rules! suite {
    ($module:ident, $rig:ident $(, $more:ident)*) => {
        mod $module {
            suite!(@tests $rig:
                the_first_snapshot_is_whole_and_sorted,
                an_empty_first_snapshot_is_delivered,
                only_a_changed_set_is_delivered,
                every_error_leaves_the_roster_and_warns_once,
                it_is_not_ready_before_a_good_snapshot,
                a_restart_during_an_outage_starts_stale_and_counts_on,
                a_roster_stored_under_another_setting_is_not_used,
                cancelling_ends_it
                $(, $more)*
            );
        }
    };
    (@tests $rig:ident: $($test:ident),+) => {$(
        #[tokio::test]
        async fn $test() {
            super::$test::<crate::sources::rigs::$rig>().await;
        }
    )+};
}

suite!(file, FileRig);
suite!(http, HttpRig, silence_times_out, cancelling_does_not_wait_for_an_answer);
suite!(dns, DnsRig, silence_times_out, cancelling_does_not_wait_for_an_answer);
suite!(tailscale, TailscaleRig, silence_times_out, cancelling_does_not_wait_for_an_answer);
