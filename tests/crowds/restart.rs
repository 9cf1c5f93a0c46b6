//! A controller with hundreds of members restarts.

use std::time::Duration;

use meshjoin_proto::trust::Leaf;
use tokio::{
    net::TcpSocket,
    time::{self, Instant, timeout},
};

use crate::{
    common::{PATIENCE, Site, swarm::Swarm},
    crowds::resources::{peak_mib, raise_open_file_limit},
};

const MEMBERS: usize = 300;

#[tokio::test]
async fn a_crowd_returns_spread_out_and_keeps_its_renewal_times() {
    raise_open_file_limit();
    let site = Site::new();
    let mut east = site.region("east");
    let idle = peak_mib(&east);
    let mut swarm = Swarm::new(&east, Duration::from_secs(5));
    swarm.grow(MEMBERS);
    swarm.all_linked().await;
    for member in &swarm.agents {
        let mut links = member.parents.subscribe();
        let counted = links.wait_for(|it| it.values().any(|link| link.crowd as usize == MEMBERS));
        drop(timeout(PATIENCE, counted).await.expect("a member never heard of the crowd"));
    }
    let before = leaves(&swarm);

    east.kill();
    let spread = spread_of_dials(&east.address).await;
    // The jitter that every redial has gives 225 ms. With 1.2 ms for each link it is about 420.
    assert!((320..570).contains(&spread.as_millis()), "{spread:?}");
    east.start();
    swarm.all_linked().await;

    assert_eq!(east.members().len(), MEMBERS);
    let growth = peak_mib(&east).saturating_sub(idle);
    assert!(growth * 1024 < 85 * MEMBERS as u64, "{growth} MiB");
    assert!(leaves(&swarm) == before, "the restart made members renew");
    assert_renewals_are_spread(&before);
}

fn leaves(swarm: &Swarm) -> Vec<Leaf> {
    swarm.agents.iter().map(|it| it.state.get().leaf.clone().unwrap()).collect()
}

/// The time in which the middle nine tenths dial. This stands in for the controller and never
/// answers, so that each dials once. The clock is paused, so that a busy machine adds no spread.
async fn spread_of_dials(address: &str) -> Duration {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(address.parse().unwrap()).unwrap();
    let (listener, mut dials) = (socket.listen(MEMBERS as u32).unwrap(), Vec::new());
    time::pause();
    while dials.len() < MEMBERS {
        let dial = timeout(PATIENCE, listener.accept()).await.expect("a member never dialled");
        dials.push((dial.unwrap(), Instant::now()));
    }
    time::resume();
    dials[MEMBERS - MEMBERS / 20].1 - dials[MEMBERS / 20].1
}

/// They fall between half and two thirds of the lifetime, and each tenth of that has its share.
fn assert_renewals_are_spread(leaves: &[Leaf]) {
    let mut tenths = [0; 10];
    for leaf in leaves {
        let share = leaf.renew_at().since(leaf.issued_at()).div_duration_f64(leaf.lifetime());
        tenths[((share - 0.5) * 60.0) as usize] += 1;
    }
    assert!(tenths.iter().all(|count| *count > leaves.len() / 40), "{tenths:?}");
}
