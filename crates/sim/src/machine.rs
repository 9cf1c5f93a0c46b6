//! A machine: its settings, its disk, and the process that may be running on it.

use std::{
    net::SocketAddr,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use meshjoin_proto::{
    control::ControllerConfig,
    gate::Seal,
    identity::{
        Domain, GlobalMay, Holder, HostPort, Identity, Label, PrivateKey, Role, Secret, SecretKey,
        Tier, Time, TrustMode,
    },
    join::JoinSettings,
    state::StoredState,
    trust::CaConfig,
};

use crate::{ledger::Ledger, process::Process, story::Name};

const HOUR: Duration = Duration::from_secs(3600);
pub const HEARTBEAT: Duration = Duration::from_secs(5);
pub const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub struct Settings {
    pub role: Role,
    pub name: Name,
    /// A controller's own, or the one that an agent was pointed at.
    pub region: Name,
    pub trust: TrustMode,
    pub secret: Option<Secret>,
    pub parents: Vec<HostPort>,
    pub roams: bool,
    pub forgets: bool,
    /// `discovery_secret_agent`, on a controller.
    pub agent_secret: Option<SecretKey>,
    pub ca_lifetime: Duration,
}

pub struct Disk {
    /// Its first. A controller has any later one in `stored`.
    pub key: PrivateKey,
    pub stored: Arc<StoredState>,
    /// A controller's.
    pub ledger: Option<Rc<Ledger>>,
}

impl Disk {
    pub fn new(role: Role) -> Self {
        let key = PrivateKey::generate().expect("there is randomness");
        let stored = StoredState { id: Some(key.id()), ..StoredState::default() }.into();
        let ledger = role.is_controller().then(Ledger::new);
        Self { key, stored, ledger }
    }

    pub fn copy(&self) -> Self {
        let copy = |ledger: &Rc<Ledger>| {
            let copy = Ledger::new();
            copy.become_copy_of(ledger);
            copy
        };
        let ledger = self.ledger.as_ref().map(copy);
        Self { key: self.key.clone(), stored: self.stored.clone(), ledger }
    }
}

pub struct Machine {
    pub name: Name,
    pub address: SocketAddr,
    pub settings: Settings,
    /// Its `stored` is out of date while a process runs.
    pub disk: Disk,
    pub process: Option<Process>,
    pub hours_off: i64,
    pub is_thiefs: bool,
    /// A replica whose ledger is no more.
    pub is_gone: bool,
    /// With when it was taken.
    pub snapshot: Option<(Disk, Instant)>,
    /// The last, with its key.
    pub backup: Option<(Vec<u8>, SecretKey)>,
}

impl Machine {
    /// A region's first controller has the region's name.
    pub fn is_replica(&self) -> bool {
        self.settings.role.is_controller() && !self.is_thiefs && self.name != self.settings.region
    }

    /// What its clock reads at the true time.
    pub fn clock(&self, time: Time) -> Time {
        let off = HOUR * self.hours_off.unsigned_abs() as u32;
        if self.hours_off < 0 { time - off } else { time + off }
    }

    /// What is on its disk, or will be in a moment.
    pub fn stored(&self) -> &StoredState {
        self.process.as_ref().map_or(&self.disk.stored, |it| it.state.stored())
    }

    pub fn copy_disk(&self) -> Disk {
        let stored = self.process.as_ref().map_or(&self.disk.stored, |it| &it.saved).clone();
        Disk { stored, ..self.disk.copy() }
    }

    /// Like `kill -9`: what was not written yet is lost.
    pub fn crash(&mut self) {
        if let Some(process) = self.process.take() {
            self.disk.stored = process.saved;
        }
    }

    pub fn join_settings(&self) -> JoinSettings {
        let Settings { role, name, secret, parents, roams, .. } = self.settings.clone();
        JoinSettings {
            accept_from: Vec::new(),
            role,
            name: Some(label(name)),
            default_name: label(name),
            region: None,
            domain: None,
            trust: None,
            secret,
            heartbeat: HEARTBEAT,
            roams,
            parents,
            probes_on: None,
            has_sources: false,
            is_proxied: Arc::new(|_| false),
        }
    }

    /// So that stories have both kinds.
    pub fn global_may(&self) -> GlobalMay {
        if self.settings.region == "east" { GlobalMay::Manage } else { GlobalMay::Revoke }
    }

    pub fn controller_config(&self) -> ControllerConfig {
        let Settings { role, name, region, trust, forgets, ca_lifetime, .. } = self.settings;
        let identity = Identity {
            holder: Holder::Controller,
            name: label(name),
            region: label(region),
            domain: Domain::default(),
        };
        // A global admits its peers with the secret that it joins them with.
        let peers = self
            .settings
            .secret
            .iter()
            .filter(|_| role == Role::Global)
            .map(|it| Seal::new(it.key.clone(), Tier::Global));
        let agents =
            self.settings.agent_secret.iter().map(|key| Seal::new(key.clone(), Tier::Agent));
        ControllerConfig {
            accept_from: Vec::new(),
            global_may: self.global_may(),
            ca: CaConfig {
                identity,
                trust,
                addresses: Vec::new(),
                certificate_lifetime: CERTIFICATE_LIFETIME,
                ca_lifetime,
            },
            role,
            listener: self.address,
            // So that a thief's members come back to it.
            advertised: Vec::from_iter(self.is_thiefs.then(|| self.address.into())),
            secrets: peers.chain(agents).collect(),
            heartbeat: HEARTBEAT,
            forget_after: forgets.then_some(HOUR / 2),
            storage_limit: 1 << 20,
        }
    }
}

pub fn label(name: Name) -> Label {
    name.parse().expect("the cast's names are labels")
}
