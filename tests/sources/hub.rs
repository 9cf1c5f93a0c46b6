//! The hub's rules.

use std::collections::BTreeMap;

use futures_util::FutureExt;
use meshjoin::{Publisher, StaleGeneration};
use meshjoin_agent::discovery::hub::{Hub, HubError, Subscription};
use meshjoin_proto::discovery::Change;
use proptest::{prelude::*, test_runner::RngSeed};

type Items = BTreeMap<String, u32>;

fn hub() -> (Hub<u32>, Publisher<u32>) {
    let mut hub = Hub::default();
    let publisher = hub.publisher("one").unwrap();
    (hub, publisher)
}

fn items(pairs: &[(&str, u32)]) -> Items {
    pairs.iter().map(|(key, item)| (key.to_string(), *item)).collect()
}

fn put(key: &str, item: u32, initial: bool) -> Change<u32> {
    Change::Put { key: key.into(), item, initial }
}

fn drain(subscription: &mut Subscription<u32>) -> Vec<Change<u32>> {
    std::iter::from_fn(|| subscription.try_next()).map(|(_, change)| change).collect()
}

#[test]
fn a_collection_has_exactly_one_publisher() {
    let (mut hub, _publisher) = hub();
    assert_eq!(hub.publisher("one").err(), Some(HubError::SecondPublisher("one".into())));
    assert_eq!(hub.subscribe("two").err(), Some(HubError::NoPublisher("two".into())));
}

#[test]
fn a_source_cannot_touch_the_items_of_another() {
    let (mut hub, one) = hub();
    let two = hub.publisher("two").unwrap();
    one.put("a", 1);
    two.put("a", 2);
    two.replace(Items::new());
    assert_eq!(drain(&mut hub.subscribe("one").unwrap()), [put("a", 1, true)]);
}

#[test]
fn a_subscriber_gets_the_present_in_key_order_then_sync_then_changes() {
    let (hub, publisher) = hub();
    publisher.put("b", 2);
    publisher.put("a", 1);
    let mut early = hub.subscribe("one").unwrap();
    assert_eq!(drain(&mut early), [put("a", 1, true), put("b", 2, true)]);
    publisher.ready();
    assert_eq!(drain(&mut early), [Change::Sync]);

    let mut late = hub.subscribe("one").unwrap();
    publisher.put("c", 3);
    publisher.remove("a");
    let (replay, removal) =
        ([put("a", 1, true), put("b", 2, true)], Change::Remove { key: "a".into() });
    assert_eq!(
        drain(&mut late),
        [&replay[..], &[Change::Sync, put("c", 3, false), removal]].concat()
    );
}

#[tokio::test]
async fn a_waiting_subscriber_is_woken() {
    let (hub, publisher) = hub();
    let mut subscription = hub.subscribe_all();
    assert_eq!(subscription.next().now_or_never(), None);
    let waiter = tokio::spawn(async move { subscription.next().await });
    tokio::task::yield_now().await;
    publisher.put("a", 1);
    assert_eq!(waiter.await.unwrap(), ("one".into(), put("a", 1, false)));
}

#[test]
fn an_older_generation_is_rejected_and_the_same_changes_nothing() {
    let (hub, publisher) = hub();
    publisher.replace_at(5, items(&[("a", 1)])).unwrap();
    let older = publisher.replace_at(4, items(&[("b", 2)]));
    assert_eq!(older, Err(StaleGeneration { offered: 4, held: 5 }));
    publisher.replace_at(5, items(&[("c", 3)])).unwrap();
    assert_eq!(drain(&mut hub.subscribe_all()), [put("a", 1, true), Change::Sync]);
}

#[test]
fn the_backlog_of_a_stalled_subscriber_stays_small() {
    let (hub, publisher) = hub();
    let mut stalled = hub.subscribe_all();
    for n in 0..20_000 {
        publisher.replace(items(&[("steady", n), (&format!("passing-{n}"), n)]));
    }
    let backlog = drain(&mut stalled);
    assert!(backlog.len() < 1000, "{}", backlog.len());
    assert!(backlog.ends_with(&[put("steady", 19_999, false), Change::Sync]));
}

#[derive(Clone, Debug)]
enum Step {
    Put(String, u32),
    Remove(String),
    Replace(Items),
    Subscribe,
    /// Which subscriber reads, and how many changes at most.
    Read(prop::sample::Index, usize),
}

fn step() -> impl Strategy<Value = Step> {
    let key = || (0..40u8).prop_map(|n| n.to_string());
    prop_oneof![
        20 => (key(), 0..4u32).prop_map(|(key, item)| Step::Put(key, item)),
        10 => key().prop_map(Step::Remove),
        10 => prop::collection::btree_map(key(), 0..4u32, 0..30).prop_map(Step::Replace),
        1 => Just(Step::Subscribe),
        4 => (any::<prop::sample::Index>(), 0..300usize).prop_map(|(who, n)| Step::Read(who, n)),
    ]
}

struct Mirror {
    subscription: Subscription<u32>,
    items: Items,
    synced: bool,
}

impl Mirror {
    fn of(hub: &Hub<u32>) -> Self {
        Self { subscription: hub.subscribe_all(), items: Items::new(), synced: false }
    }

    fn read(&mut self, most: usize) {
        for (_, change) in std::iter::from_fn(|| self.subscription.try_next()).take(most) {
            match change {
                Change::Put { key, item, .. } => drop(self.items.insert(key, item)),
                Change::Remove { key } => drop(self.items.remove(&key)),
                Change::Sync => self.synced = true,
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// All on one thread, so a publisher that waited for a subscriber would never return.
    #[test]
    fn any_subscriber_ends_with_the_publishers_items(steps in prop::collection::vec(step(), 0..400)) {
        let (hub, publisher) = hub();
        let (mut published, mut mirrors) = (Items::new(), vec![Mirror::of(&hub)]);
        let stalled = Mirror::of(&hub);
        for step in steps {
            match step {
                Step::Put(key, item) => {
                    publisher.put(&key, item);
                    published.insert(key, item);
                }
                Step::Remove(key) => {
                    publisher.remove(&key);
                    published.remove(&key);
                }
                Step::Replace(items) => {
                    publisher.replace(items.clone());
                    published = items;
                }
                Step::Subscribe => mirrors.push(Mirror::of(&hub)),
                Step::Read(who, most) => who.get_mut(&mut mirrors).read(most),
            }
        }
        for mut mirror in mirrors.into_iter().chain([stalled, Mirror::of(&hub)]) {
            mirror.read(usize::MAX);
            prop_assert_eq!(&mirror.items, &published);
            prop_assert_eq!(mirror.synced, publisher.state().ready);
        }
    }
}
