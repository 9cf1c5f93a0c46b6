//! Whole joins a second. Keys are made before the clock starts, for every server alike.

use meshjoin::{AuditEntry, AuditEvent, KeyId, Text, Tier};
use meshjoin_agent::transport::{Connection, Dialer};
use meshjoin_controller::ledger::transact;
use meshjoin_proto::{
    gate::Seal,
    identity::PrivateKey,
    ledger::{IssuedLeaf, MemberRow},
    trust::Terms,
    wire::{Application, LeafKey, Welcome},
};

use crate::{
    common::{Host, Site, postgres::Cluster, raw},
    floor::Floor,
    load::{Run, controller, drive, is_installed, median},
    rivals::{Cfssl, Vault},
};

const JOINS: usize = 4000;
const ROUNDS: usize = 5;

pub fn dialers(count: usize) -> Vec<Dialer> {
    (0..count).map(|_| Dialer::anonymous(&raw::new_key()).unwrap()).collect()
}

pub type Joiner = (Dialer, Application);

pub fn joiners(count: usize) -> Vec<Joiner> {
    let joiner = |key: PrivateKey| {
        let leaf_key = LeafKey::prove(&raw::new_key(), key.id()).ok();
        (
            Dialer::anonymous(&key).unwrap(),
            Application { leaf_key, ..raw::application(&random_name()) },
        )
    };
    (0..count).map(|_| joiner(raw::new_key())).collect()
}

fn random_name() -> String {
    format!("web-{:x}", rand::random::<u64>())
}

/// The real exchange, up to the opened reply with its certificate.
pub async fn join(
    (dialer, application): &Joiner,
    address: &str,
    seal: &Seal,
) -> (Connection, Welcome) {
    let mut connection = raw::dial_with(dialer, address).await;
    let proof = raw::proof(seal, &connection, application);
    let admission = raw::present(&mut connection, seal, proof).await.unwrap().unwrap();
    assert!(admission.issued.leaf.is_some() && admission.issued.voucher.is_some());
    (connection, admission)
}

async fn run(host: &Host, count: usize) -> Run {
    let seal = raw::seal(&host.token("agent"), Tier::Agent);
    drive(host.pid(), joiners(count), async |joiner| {
        drop(join(&joiner, &host.address, &seal).await)
    })
    .await
}

/// Each ratio is the median of those within a round, since the machine's speed drifts.
fn report(names: &[&str], runs: &[Vec<Run>]) {
    println!(
        "{:10} {:>8} {:>10} {:>16} {:>16}",
        "server", "joins/s", "CPU ms", "first's rate ÷", "first's CPU ÷"
    );
    for (name, own) in names.iter().zip(runs).filter(|(_, runs)| !runs.is_empty()) {
        let (Run { per_second, cpu_ms }, pairs) = (Run::median(own), runs[0].iter().zip(own));
        let (rate, cpu) = (
            median(pairs.clone().map(|(a, b)| a.per_second / b.per_second)),
            median(pairs.map(|(a, b)| a.cpu_ms / b.cpu_ms)),
        );
        println!("{name:10} {per_second:8.0} {cpu_ms:10.3} {rate:16.2} {cpu:16.2}");
    }
}

pub async fn against_others() {
    let site = Site::new();
    let (east, floor) = (
        controller(&site, "region", "east").started(),
        Floor::start(format!("{}:32005", site.new_ip())),
    );
    let vault = if is_installed("vault") { Some(Vault::start(&site).await) } else { None };
    let cfssl = is_installed("cfssl").then(|| Cfssl::start(&site));
    let mut runs = vec![Vec::new(); 4];
    for _ in 0..ROUNDS {
        runs[0].push(run(&east, JOINS).await);
        runs[1].push(floor.run(dialers(JOINS)).await);
        if let Some(vault) = &vault {
            runs[2].push(vault.run(JOINS / 8).await);
        }
        if let Some(cfssl) = &cfssl {
            runs[3].push(cfssl.run(JOINS / 8).await);
        }
    }
    assert_eq!(east.status()["controller"]["members"], JOINS * ROUNDS);
    report(&["meshjoin", "floor", "Vault", "cfssl"], &runs);
}

fn filled(site: &Site, members: usize) -> Host {
    fill(controller(site, "region", "east"), members)
}

/// Starts a controller whose ledger has rows like those that `members` joins leave. A tenth have the label `role=r0`.
pub fn fill(host: Host, members: usize) -> Host {
    let mut host = host.started();
    host.stop();
    let (key, now) = (raw::new_key().public(), raw::now());
    transact(&mut host.ledger(), |txn| {
        (0..members).try_for_each(|at| {
            let mut row = MemberRow::new(
                KeyId(rand::random()),
                random_name().parse().unwrap(),
                Tier::Agent,
                None,
                Text::new("127.0.0.1:50000"),
                now,
            );
            row.notes.labels = format!("role=r{},site=oslo", at % 10).parse().unwrap();
            row.notes.version = Some(Text::new(env!("CARGO_PKG_VERSION")));
            row.leaves.push(IssuedLeaf {
                terms: Terms::new(0, now, std::time::Duration::from_secs(86_400)),
                holder: None,
                key: Some(key),
                pinned: None,
            });
            txn.put_member(None, &row)?;
            txn.audit(
                &AuditEntry::new(now, AuditEvent::Joined, "agent, with token 0000000000000000")
                    .about(&row),
            )
        })
    })
    .unwrap();
    host.started()
}

/// Returns the server's CPU time per join, by the number of members.
pub async fn by_ledger_size() -> Vec<(f64, f64)> {
    const SIZES: [usize; 3] = [100_000, 10_000, 1000];
    let (site, mut runs) = (Site::new(), vec![Vec::new(); 3]);
    let largest = filled(&site, SIZES[0]);
    for _ in 0..ROUNDS {
        runs[0].push(run(&largest, JOINS / 2).await);
        // These would outgrow their size, so each round has new ones.
        for at in [1, 2] {
            runs[at].push(run(&filled(&site, SIZES[at]), JOINS / 2).await);
        }
    }
    report(&["100,000", "10,000", "1,000"], &runs);
    SIZES
        .iter()
        .zip(&runs)
        .rev()
        .map(|(size, runs)| (*size as f64, Run::median(runs).cpu_ms))
        .collect()
}

/// PostgreSQL shares core 1 with the load, so the controller has its core to itself.
pub async fn on_postgres() {
    if !is_installed("pg_createcluster") {
        return;
    }
    let site = Site::new();
    let cluster = Cluster::start(&site);
    let hosts = [
        cluster.serve(controller(&site, "region", "east")).started(),
        controller(&site, "region", "west").started(),
    ];
    let mut runs = vec![Vec::new(); 2];
    for _ in 0..ROUNDS {
        for (host, runs) in hosts.iter().zip(&mut runs) {
            runs.push(run(host, JOINS / 2).await);
        }
    }
    report(&["PostgreSQL", "SQLite"], &runs);
}
