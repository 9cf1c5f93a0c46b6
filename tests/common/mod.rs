//! Runs the real binary as a user would. Everything stays on loopback.

#![allow(dead_code, reason = "each test binary uses its own part")]

pub mod embedded;
pub mod grpc;
mod host;
pub mod netns;
pub mod postgres;
pub mod raw;
pub mod relay;
pub mod swarm;

use std::{
    collections::BTreeSet,
    net::{Ipv4Addr, UdpSocket},
    path::{Path, PathBuf},
    sync::{
        OnceLock, RwLock,
        atomic::{AtomicU8, Ordering},
    },
    time::{Duration, Instant},
};

pub use host::{Host, Output};
use tempfile::TempDir;
use x509_parser::prelude::{CertificateRevocationList, FromDer};

pub const BINARY: &str = env!("CARGO_BIN_EXE_meshjoin");
/// What hosts run in its place, in the benchmark.
pub static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
/// Docker changes this machine's interfaces, at which Chromium aborts its requests. Tests of Docker share this, and a browser has it alone.
pub static INTERFACES: RwLock<()> = RwLock::new(());
/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A long wait looks less often, since looking costs the nodes CPU time too.
fn pause_after(waited: Duration) -> Duration {
    (waited / 8).clamp(Duration::from_millis(30), Duration::from_millis(250))
}

/// A number from the environment, for a longer run than CI has time for.
pub fn number(variable: &str, default: u64) -> u64 {
    match std::env::var(variable) {
        Err(std::env::VarError::NotPresent) => default,
        text => text.unwrap().parse().unwrap_or_else(|_| panic!("{variable} must be a number")),
    }
}

/// Waits until `look` finds something. `what` names it if that never happens.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        std::thread::sleep(pause_after(start.elapsed()));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

pub async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("it never happened")
}

/// A process that has ended and has not been waited for does not count.
pub fn is_alive(id: impl std::fmt::Display) -> bool {
    std::fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|it| !it.contains(") Z "))
}

/// Every serial in a file of CRLs.
pub fn serials(crls: &str) -> BTreeSet<Vec<u8>> {
    let listed = |block: pem::Pem| {
        let (_, crl) = CertificateRevocationList::from_der(block.contents()).unwrap();
        crl.iter_revoked_certificates().map(|it| it.raw_serial().to_vec()).collect::<Vec<_>>()
    };
    pem::parse_many(crls).unwrap().into_iter().flat_map(listed).collect()
}

/// The key of each certificate in a file.
pub fn keys(certificates: &str) -> Vec<Vec<u8>> {
    let key = |it: pem::Pem| {
        x509_parser::parse_x509_certificate(it.contents()).unwrap().1.public_key().raw.to_vec()
    };
    pem::parse_many(certificates).unwrap().into_iter().map(key).collect()
}

/// The machines of one test: a folder, a discovery port and loopback addresses of their own.
pub struct Site {
    folder: TempDir,
    /// Held so that no other test gets the same port.
    discovery: UdpSocket,
    next_address: AtomicU8,
    /// Given to every controller.
    controller_flags: Vec<String>,
}

impl Site {
    pub fn new() -> Self {
        Self::with(&[])
    }

    pub fn with(controller_flags: &[&str]) -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            discovery: UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap(),
            next_address: 1.into(),
            controller_flags: controller_flags.iter().map(|it| it.to_string()).collect(),
        }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file, and returns its path.
    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name).display().to_string()
    }

    pub fn discovery_port(&self) -> u16 {
        self.discovery.local_addr().unwrap().port()
    }

    /// A loopback address that nothing else uses, so that any port on it is free.
    pub fn new_ip(&self) -> Ipv4Addr {
        let [high, low] = self.discovery_port().to_be_bytes();
        Ipv4Addr::new(127, high, low, self.next_address.fetch_add(1, Ordering::Relaxed))
    }

    /// A machine with only its state directory set, and discovery kept on loopback.
    pub fn host(&self, folder: &str) -> Host {
        let port = self.discovery_port().to_string();
        Host::new(self.path(folder)).with(&["--interface", "lo", "--discovery-port", &port])
    }

    /// The controller `c1` of a region, not yet started. Its address survives restarts.
    pub fn controller(&self, role: &str, region: &str) -> Host {
        let ip = self.new_ip();
        let flags: Vec<_> = self.controller_flags.iter().map(String::as_str).collect();
        let mut host = self.host(&format!("{region}-{}", ip.octets()[3]));
        host.address = format!("{ip}:32005");
        let listen = host.address.clone();
        host.with(&["--role", role, "--region", region, "--name", "c1", "--listen", &listen])
            .with(&flags)
    }

    /// A running region with no global.
    pub fn region(&self, region: &str) -> Host {
        self.controller("region", region).started()
    }

    pub fn global(&self, region: &str) -> Host {
        self.controller("global", region).started()
    }

    /// A running region that has joined `global`.
    pub fn region_under(&self, global: &Host, region: &str) -> Host {
        self.controller("region", region).child_of(global, "region").joined()
    }

    /// A running global that has peered with `other`.
    pub fn peer_of(&self, other: &Host, region: &str) -> Host {
        self.controller("global", region).child_of(other, "global").joined()
    }

    /// An agent with its parent's token and address, not yet started.
    pub fn agent(&self, parent: &Host, name: &str) -> Host {
        let folder = format!("{name}-{}", self.new_ip().octets()[3]);
        self.host(&folder).with(&["--name", name]).child_of(parent, "agent")
    }
}

/// A global, two regions, and an agent in each: `alice.east` and `bob.west`.
pub struct Federation {
    pub alice: Host,
    pub bob: Host,
    pub east: Host,
    pub west: Host,
    pub hq: Host,
}

impl Federation {
    pub fn start(site: &Site) -> Self {
        let hq = site.global("hq");
        let (east, west) = (site.region_under(&hq, "east"), site.region_under(&hq, "west"));
        let (alice, bob) = (site.agent(&east, "alice").joined(), site.agent(&west, "bob").joined());
        if hq.status()["trust"] == "regional-ca" {
            alice.wait_for_regions(&["east", "hq", "west"]);
            bob.wait_for_regions(&["east", "hq", "west"]);
        }
        Self { alice, bob, east, west, hq }
    }
}

/// Runs each of these functions of that module as two tests, with the name of each broker.
#[allow(unused_macros, reason = "the benchmarks have no tests")]
macro_rules! on_both_brokers {
    ($module:path: $($test:ident),+ $(,)?) => {
        mod builtin {
            use $module as cases;

            $(#[test]
            fn $test() {
                cases::$test("builtin");
            })+
        }

        mod nats {
            use $module as cases;

            $(#[test]
            #[ignore = "needs nats-server"]
            fn $test() {
                cases::$test("nats");
            })+
        }
    };
}

#[allow(unused_imports, reason = "the benchmarks have no tests")]
pub(crate) use on_both_brokers;
