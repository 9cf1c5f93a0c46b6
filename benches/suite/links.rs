//! Ten thousand live links, and a restart under them.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::{
    common::{Site, swarm::Swarm},
    load::{controller, cpu_time, resident_kib},
};

const STEPS: [usize; 4] = [1000, 2500, 5000, 10_000];
const IDLE: Duration = Duration::from_secs(15);

/// Returns the controller's resident MiB, by the number of links.
pub async fn hold_and_restart() -> Vec<(f64, f64)> {
    let site = Site::new();
    let mut east = controller(&site, "region", "east").started();
    let (mut swarm, empty, mut memory) =
        (Swarm::new(&east, Duration::from_secs(5)), resident_kib(east.pid()), Vec::new());
    for size in STEPS {
        while swarm.agents.len() < size {
            swarm.grow(250);
            swarm.all_linked().await;
        }
        memory.push((size as f64, resident_kib(east.pid()) / 1024.0));
    }
    let (links, cpu) = (swarm.agents.len() as f64, cpu_time(east.pid()));
    sleep(IDLE).await;
    let share = 100.0 * (cpu_time(east.pid()) - cpu).as_secs_f64() / IDLE.as_secs_f64();
    let per_link = |east: &crate::common::Host| (resident_kib(east.pid()) - empty) / links;
    println!(
        "{links} links: {:.1} KiB each above {:.1} MiB, and {share:.1}% of a core when idle",
        per_link(&east),
        empty / 1024.0
    );
    assert_eq!(east.status()["controller"]["online"], links as u64);

    let began = Instant::now();
    east.kill();
    east.spawn();
    swarm.all_linked_again().await;
    let took = began.elapsed().as_secs_f64();
    let refusals = east.log().lines().filter(|line| line.contains("refused")).count();
    println!(
        "after kill -9: all back in {took:.1} s, {refusals} refusals in the log, then {:.1} KiB a link",
        per_link(&east)
    );
    memory
}
