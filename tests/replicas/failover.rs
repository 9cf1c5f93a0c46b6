//! Three replicas and a crowd of agents, each in a network namespace of its own.

use std::{collections::BTreeMap, time::Instant};

use serde_json::Value;

use crate::{
    common::{Host, Site, netns::Namespace, number, postgres::Cluster, until},
    replicas::wait_for_replicas,
};

fn online(replica: &Host) -> usize {
    replica.status()["controller"]["online"].as_u64().unwrap_or(0) as usize
}

fn ids(replica: &Host) -> BTreeMap<String, Value> {
    replica
        .json(&["members"])
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (it["name"].to_string(), it["id"].clone()))
        .collect()
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn no_death_of_a_replica_or_the_database_loses_anything() {
    let crowd = number("FAILOVER_AGENTS", 60) as usize;
    // A third, less four standard deviations.
    let fewest = (crowd as f64 / 3.0 - 4.0 * (crowd as f64 * 2.0 / 9.0).sqrt()) as usize;
    let (site, lan) = (Site::new(), Namespace::switch());
    let machines: Vec<_> =
        (1..=crowd + 4).map(|at| Namespace::on(&lan, &format!("10.1.0.{at}/24"))).collect();
    // So many hosts' IPv6 chatter would be most of this test's work.
    machines.iter().for_each(|it| drop(it.sh("echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6")));
    let cluster =
        Cluster::start_at(&site, "10.1.0.4", machines[3].host(&site, "db").wrapper.clone());
    let mut replicas = [0, 1, 2].map(|at| {
        let name = format!("c{at}");
        cluster
            .serve(machines[at].host(&site, &name))
            .with(&["--role", "region", "--region", "east", "--name", &name, "--heartbeat", "2s"])
            .started()
    });
    wait_for_replicas(&replicas[0], 3);
    let token = replicas[0].token("agent");
    let agent = |machine: &Namespace, name: &str| {
        machine
            .host(&site, name)
            .with_secret("agent", &token)
            .with(&["--name", name, "--parent", "10.1.0.1"])
    };
    // Each knows only the first replica's address.
    let mut agents: Vec<_> = machines[4..]
        .iter()
        .enumerate()
        .map(|(at, machine)| agent(machine, &format!("web{at}")))
        .collect();
    agents.iter_mut().for_each(Host::spawn);
    let spread = |replicas: &[Host]| {
        until("the agents have spread", || {
            let counts: Vec<_> = replicas.iter().map(online).collect();
            counts.iter().sum::<usize>() == crowd && counts.iter().all(|count| *count >= fewest)
        })
    };
    spread(&replicas);

    for round in 0..4 {
        // The last things that the victim confirms.
        let (victim, witness, guest) = (round % 3, (round + 1) % 3, format!("guest{round}"));
        agent(&machines[4], &guest)
            .without("--parent")
            .with(&["--parent", &format!("10.1.0.{}", victim + 1)])
            .join()
            .ok();
        let before = ids(&replicas[victim]);
        replicas[victim].cli(&["revoke", &guest, "--keep-secret"]).ok();
        replicas[victim].cli(&["send", "web7", &guest]).ok();
        let began = Instant::now();
        if round < 3 {
            replicas[victim].kill();
        } else {
            cluster.halt();
            cluster.resume();
            replicas.iter().for_each(|it| wait_for_replicas(it, 3));
        }
        until("all are on a live replica", || replicas.iter().map(online).sum::<usize>() == crowd);
        println!("round {round}: all {crowd} linked after {:.1?}", began.elapsed());

        assert_eq!(
            (ids(&replicas[witness]), replicas[witness].members()[&guest].as_str()),
            (before, "revoked")
        );
        assert_eq!(
            agents[7].cli(&["recv", "--count", "1", "--timeout", "60s"]).ok(),
            format!("c{victim}.east: {guest}")
        );
        if round < 3 {
            wait_for_replicas(&replicas[witness], 2);
            replicas[victim].start();
            spread(&replicas);
        }
    }
}
