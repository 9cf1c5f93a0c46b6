//! Says why a bridge that this controller dials is down. nats-server only keeps trying.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use meshjoin_agent::mail::stall::{QUIET_FOR, Stall};
use meshjoin_proto::identity::Label;
use tokio::{
    io::BufReader,
    net::TcpStream,
    time::{Instant, sleep, timeout},
};

use super::{
    bridge::Bridge, bridge_plan::DIAL_PATIENCE, neighbours::NeighbourBroker, program::Version,
};
use crate::protocol;

const RETRY: Duration = Duration::from_secs(1);
const EXAMINE_EVERY: Duration = Duration::from_secs(60);
/// A little less than a server's fixed wait, for the sake of jitter.
const SLOW: Duration = Duration::from_millis(900);

pub(super) async fn keep_checking(bridge: &Bridge, neighbour: &Label) -> Infallible {
    let mut stall = Stall::new(&bridge.store.context.problems, format!("bridge to {neighbour}"));
    let mut examined_at = None::<Instant>;
    loop {
        if bridge.hand_to(neighbour, &[]).await.is_ok() {
            stall.end();
            examined_at = None;
            sleep(QUIET_FOR).await;
            continue;
        }
        stall.begin();
        let known = bridge.neighbours.known.borrow().get(neighbour).cloned();
        if let Some(NeighbourBroker::Nats(Some(remote))) = known
            && stall.is_long()
            && examined_at.is_none_or(|it| it.elapsed() > EXAMINE_EVERY)
        {
            let cause = examine(remote.address, bridge.version).await;
            stall.fail(format!("the NATS bridge to {neighbour} is down: {cause}"));
            examined_at = Some(Instant::now());
        }
        sleep(RETRY).await;
    }
}

/// Dials the port as the server does, and times the two steps.
async fn examine(address: SocketAddr, version: Version) -> String {
    let started = Instant::now();
    let steps = async {
        let mut stream = BufReader::new(TcpStream::connect(address).await?);
        let connecting = started.elapsed();
        protocol::read(&mut stream).await.map(|_| (connecting, started.elapsed() - connecting))
    };
    match timeout(DIAL_PATIENCE, steps).await.unwrap_or_else(|late| Err(late.into())) {
        Ok((connecting, greeting))
            if (connecting > SLOW && !version.can_wait_for_connection())
                || (greeting > SLOW && !version.can_wait_for_greeting()) =>
        {
            format!(
                "a round trip to {address} takes {:.1}s, and this nats-server waits only 1s; install 2.14.5 or later here, or use the built-in broker",
                connecting.max(greeting).as_secs_f64()
            )
        }
        Ok(_) => format!(
            "{address} answers, but nothing passes; check both clocks and `meshjoin status` there, and see the server's log with --log debug"
        ),
        Err(error) => format!(
            "{address} does not answer ({error}); check that its controller runs, and that nats_bridge_port is open there"
        ),
    }
}
