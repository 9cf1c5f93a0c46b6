//! Sources that fail or panic.

use std::time::Duration;

use futures_util::future::BoxFuture;
use meshjoin::{Candidate, Health, HostPort, Publisher, Source, SourceError};
use meshjoin_agent::discovery::supervise;
use meshjoin_proto::discovery::Change;
use tokio::{sync::mpsc, time::Instant};

use crate::sources::running::{Running, until, warnings};

enum Order {
    Put(&'static str),
    Ready,
    Fail,
    Panic,
}

/// Does as it is told.
struct Puppet(&'static str, mpsc::Receiver<Order>);

impl Puppet {
    fn boxed(name: &'static str) -> (Box<dyn Source>, impl Fn(Order)) {
        let (orders, inbox) = mpsc::channel(32);
        (Box::new(Self(name, inbox)), move |order| orders.try_send(order).unwrap())
    }
}

impl Source for Puppet {
    fn name(&self) -> &str {
        self.0
    }

    fn run<'a>(
        &'a mut self,
        publisher: &'a Publisher<Candidate>,
    ) -> BoxFuture<'a, Result<(), SourceError>> {
        Box::pin(async move {
            while let Some(order) = self.1.recv().await {
                match order {
                    Order::Put(key) => publisher.put(key, "localhost".parse::<HostPort>()?.into()),
                    Order::Ready => publisher.ready(),
                    Order::Fail => return Err("told to fail".into()),
                    Order::Panic => panic!("told to panic"),
                }
            }
            Ok(())
        })
    }
}

#[tokio::test(start_paused = true)]
async fn items_stay_degraded_until_the_restarted_source_is_ready() {
    for (mishap, words) in [(Order::Fail, "told to fail"), (Order::Panic, "panicked")] {
        let (puppet, tell) = Puppet::boxed("puppet");
        let mut source = Running::supervise(puppet);
        [Order::Put("kept"), Order::Put("gone"), Order::Ready, mishap].into_iter().for_each(&tell);
        source.snapshot().await;
        source.error(words).await;
        let state = source.state();
        assert_eq!((state.ready, state.health, state.items), (true, Health::Degraded, 2));

        [Order::Put("kept"), Order::Put("new")].into_iter().for_each(&tell);
        until("the restart", || (source.state().items == 3).then_some(())).await;
        assert_eq!(source.state().health, Health::Degraded);

        tell(Order::Ready);
        assert_eq!(source.snapshot().await[1..], [Change::Remove { key: "gone".into() }]);
        assert_eq!((source.state().health, source.state().items), (Health::Ok, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn restarts_back_off_while_other_sources_go_on() {
    let ((failing, tell_failing), (steady, tell_steady)) = (Puppet::boxed("a"), Puppet::boxed("b"));
    let mut source = Running::supervise(failing);
    tokio::spawn(supervise(steady, source.hub.publisher("b").unwrap()));
    let mut steady = source.hub.subscribe("b").unwrap();
    let started = Instant::now();
    (0..6).for_each(|_| tell_failing(Order::Fail));
    tell_failing(Order::Ready);

    source.error("told to fail").await;
    tell_steady(Order::Ready);
    assert_eq!(steady.next().await.1, Change::Sync);
    assert!(!source.state().ready);

    source.healthy().await;
    // On the paused clock: six steps that double from half a second, each cut by up to half.
    let steps = Duration::from_millis(500 * 63);
    assert!((steps / 2..steps + Duration::from_secs(1)).contains(&started.elapsed()));
    assert_eq!(warnings().len(), 1);
}
