//! A controller's ledger and signing state, as its other parts use them.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::Tally;
use crate::{
    discovery::udp::Announcer,
    gate::{Keyring, Seal},
    identity::{Clock, ClockHistory, ClockWatch, HostPort, Role, Step, Tier, Time},
    notices::Notices,
    store::{
        Holdings,
        ledger::{Books, Database, Effects, Ledger, LedgerError, TokenRow, Txn},
    },
    transport::{Acceptor, Dialer},
    trust::{Authority, Bundle, Charter, Leaf, Terms, TrustError},
    wire::DiscoveryNode,
};

/// How others reach this controller.
#[derive(Clone, Debug)]
pub struct Contact {
    pub listener: SocketAddr,
    pub advertised: Vec<HostPort>,
}

#[derive(Clone)]
pub struct Setup {
    pub role: Role,
    pub contact: Contact,
    /// The standing secrets that come from the settings.
    pub secrets: Vec<Seal>,
    /// Whether other controllers use the same ledger.
    pub is_shared: bool,
    pub heartbeat: Duration,
    pub forget_after: Option<Duration>,
    pub holdings: Arc<Holdings>,
    pub notices: Arc<Notices>,
    pub clock: Clock,
}

/// The ledger as of its last commit.
#[derive(Clone)]
struct View {
    books: Books,
    authority: Arc<Authority>,
    keyring: Arc<Keyring>,
}

/// What this controller presents on the mesh port, in both directions.
#[derive(Clone)]
pub(super) struct Face {
    pub leaf: Leaf,
    pub acceptor: Acceptor,
    pub dialer: Dialer,
}

pub struct Registrar {
    pub setup: Setup,
    pub ledger: Ledger,
    pub tally: Tally,
    /// Set before the first member is admitted.
    pub broker: std::sync::OnceLock<crate::wire::BrokerOffer>,
    charter: RwLock<Arc<Charter>>,
    view: Arc<RwLock<View>>,
    pub(super) face: RwLock<Face>,
    members_changed: Arc<watch::Sender<()>>,
    clock_watch: Arc<Mutex<ClockWatch>>,
}

impl Registrar {
    /// Founds the region if the ledger is empty, and gives every tier a secret. It blocks.
    pub fn open(
        setup: Setup,
        charter: Charter,
        mut database: Box<dyn Database>,
    ) -> Result<Self, LedgerError> {
        let now = setup.clock.now();
        let books = crate::store::ledger::transact(&mut *database, |txn| {
            let authority = match txn.books().authority.clone() {
                Some(authority) => authority.maintain(&charter, now, &ClockHistory::default())?,
                None => Some(Authority::found(&charter, now)?),
            };
            authority.map(|it| txn.set_authority(it)).transpose()?;
            take_seat(txn, &setup, &charter, &[])?;
            keep_standing_secrets(txn, &setup, now)?;
            load_pins(txn, &setup.holdings)?;
            Ok(txn.books().clone())
        })?;
        let view = View::of(books, &setup.secrets)
            .ok_or_else(|| LedgerError::Damaged("it holds no region".into()))?;
        let face = RwLock::new(Face::new(&view.authority, &charter, now)?);
        let (view, members_changed) =
            (Arc::new(RwLock::new(view)), Arc::new(watch::Sender::new(())));
        let observer = observer(&setup, view.clone(), members_changed.clone());
        let ledger = Ledger::start(database, observer)
            .map_err(|error| LedgerError::Unavailable(error.to_string()))?;
        Ok(Self {
            setup,
            ledger,
            tally: Tally::default(),
            broker: Default::default(),
            charter: RwLock::new(Arc::new(charter)),
            view,
            face,
            members_changed,
            clock_watch: Arc::default(),
        })
    }

    /// Makes the ledger's statement the node's own. Whatever newer one the node held is taken in.
    pub async fn assume_region(self: &Arc<Self>) -> Result<(), LedgerError> {
        let holdings = &self.setup.holdings;
        if let Some(held) = holdings.record().home() {
            self.absorb(held.clone()).await?;
        }
        let statement = self.authority().statement().clone();
        holdings.update(|record| {
            (record.role, record.name) =
                (Some(self.setup.role), Some(self.charter().identity.name.clone()));
            record
                .bundle
                .get_or_insert_with(|| Bundle::new(statement.clone(), true))
                .publish(statement);
        });
        Ok(self.refresh_certificates()?)
    }

    pub fn now(&self) -> Time {
        self.setup.clock.now()
    }

    /// Outside a transaction: the history of the clock up to now, that time, and how it follows.
    pub fn read_clock(&self) -> (ClockHistory, Time, Step) {
        let (mut history, mut watch) =
            ((*self.books().clock).clone(), self.clock_watch.lock().clone());
        let now = self.now();
        let step = watch.read(&mut history, now, self.setup.clock.uptime());
        (history, now, step)
    }

    /// How old something with this date surely is.
    pub fn age_of(&self, date: Time) -> Duration {
        let (history, now, _) = self.read_clock();
        history.age(now, date)
    }

    pub fn charter(&self) -> Arc<Charter> {
        self.charter.read().clone()
    }

    pub fn set_addresses(&self, addresses: Vec<IpAddr>) {
        Arc::make_mut(&mut self.charter.write()).addresses = addresses;
    }

    /// Keeps what the other replicas know of this one up to date.
    pub async fn keep_seat(&self) -> Result<(), LedgerError> {
        let (setup, face) = (self.setup.clone(), self.current_face());
        let leaves: Vec<_> =
            setup.holdings.record().leaf.iter().chain([&face.leaf]).map(Terms::of).collect();
        self.transact(move |txn, charter, _| take_seat(txn, &setup, charter, &leaves)).await
    }

    pub fn authority(&self) -> Arc<Authority> {
        self.view.read().authority.clone()
    }

    pub fn books(&self) -> Books {
        self.view.read().books.clone()
    }

    pub fn dialer(&self) -> Dialer {
        self.current_face().dialer
    }

    /// Ticks when a member's row or link changes.
    pub fn member_changes(&self) -> &watch::Sender<()> {
        &self.members_changed
    }

    /// Runs `work` on the ledger, with the charter and the time.
    pub async fn transact<T: Send + 'static>(
        &self,
        mut work: impl FnMut(&mut Txn, &Charter, Time) -> Result<T, LedgerError> + Send + 'static,
    ) -> Result<T, LedgerError> {
        let (charter, clock, watch) =
            (self.charter(), self.setup.clock.clone(), self.clock_watch.clone());
        self.ledger
            .run(move |txn| {
                check_not_revoked(txn, &charter)?;
                let now = clock.now();
                txn.note_time(&mut watch.lock(), now, clock.uptime())?;
                work(txn, &charter, now)
            })
            .await
    }
}

impl Announcer for Registrar {
    fn keyring(&self) -> Arc<Keyring> {
        self.view.read().keyring.clone()
    }

    fn describe(&self, tier: Tier) -> DiscoveryNode {
        let (view, identity) = (self.view.read(), &self.charter().identity);
        DiscoveryNode {
            tier,
            role: self.setup.role,
            region: identity.region.clone(),
            name: identity.name.clone(),
            root: view.authority.statement().root(),
            address: self.setup.contact.listener.into(),
            advertised: self.setup.contact.advertised.clone(),
            members: (tier != Tier::Network).then_some(view.books.members),
        }
    }
}

impl View {
    fn of(books: Books, secrets: &[Seal]) -> Option<Self> {
        let stored = books.tokens.iter().map(|token| Seal::new(token.key.clone(), token.tier));
        let keyring = Arc::new(Keyring::new(stored.chain(secrets.iter().cloned())));
        Some(Self { authority: books.authority.clone()?, books, keyring })
    }
}

impl Face {
    pub(super) fn new(
        authority: &Authority,
        charter: &Charter,
        now: Time,
    ) -> Result<Self, TrustError> {
        let chain = authority.listener_chain(charter, now)?;
        Ok(Self {
            leaf: Leaf::read(chain.first().cloned().unwrap_or_default())?,
            acceptor: Acceptor::new(&charter.key, &chain),
            dialer: Dialer::new(&charter.key, &chain),
        })
    }
}

/// Brings the running node into line with each commit, before anyone is told of it.
fn observer(
    setup: &Setup,
    view: Arc<RwLock<View>>,
    members_changed: Arc<watch::Sender<()>>,
) -> impl FnMut(&Books, Effects) + use<> {
    let (holdings, secrets) = (setup.holdings.clone(), setup.secrets.clone());
    move |books, effects| {
        view.write().books.members = books.members;
        if effects.books_changed
            && let Some(new) = View::of(books.clone(), &secrets)
        {
            let statement = new.authority.statement().clone();
            *view.write() = new;
            holdings.update(|record| record.bundle.as_mut().map(|it| it.publish(statement)));
        }
        for (key, leaves) in effects.pins {
            holdings.pin(key, leaves);
        }
        if effects.members_changed {
            members_changed.send_replace(());
        }
    }
}

fn check_not_revoked(txn: &Txn, charter: &Charter) -> Result<(), LedgerError> {
    match txn.authority()?.statement().revoked.contains(&charter.key.id()) {
        true => Err(LedgerError::Refused(
            "this replica is revoked; run `meshjoin reset --yes` to add it anew".into(),
        )),
        false => Ok(()),
    }
}

/// Reserves this controller's name, and tells other replicas where it is.
fn take_seat(
    txn: &mut Txn,
    setup: &Setup,
    charter: &Charter,
    in_use: &[Terms],
) -> Result<(), LedgerError> {
    let (name, id, Contact { listener, advertised }) =
        (&charter.identity.name, charter.key.id(), &setup.contact);
    let refused = |why: String| Err(LedgerError::Refused(why));
    check_not_revoked(txn, charter)?;
    if txn.controller(name).is_some_and(|it| it.id != id) || txn.holder_of(name)?.is_some() {
        return refused(format!(
            "the name {name} is taken in this region; give this replica its own --name, or if it replaces that node run `meshjoin forget {name}` on another"
        ));
    }
    if let Some(other) = txn.books().controllers.iter().find(|it| it.role != setup.role) {
        return refused(format!(
            "this region's controller {} has the role {}; give every replica the same",
            other.name, other.role
        ));
    }
    let is_far_reaching = |ip: &&IpAddr| !ip.is_loopback() || listener.ip().is_loopback();
    let own = charter
        .addresses
        .iter()
        .filter(is_far_reaching)
        // A `join` binds nothing, so it has not picked a port.
        .filter(|_| listener.port() != 0)
        .map(|ip| SocketAddr::new(*ip, listener.port()).into());
    let addresses = if advertised.is_empty() { own.take(8).collect() } else { advertised.clone() };
    let mut leaves = txn.controller(name).map(|it| it.leaves.clone()).unwrap_or_default();
    for terms in in_use.iter().filter(|it| !leaves.contains(it)).copied().collect::<Vec<_>>() {
        leaves.retain(|older| older.not_after > terms.issued_at);
        leaves.push(terms);
    }
    txn.put_controller(
        name,
        Some(crate::store::ledger::ControllerRow {
            name: name.clone(),
            id,
            role: setup.role,
            addresses,
            leaves,
        }),
    )
}

/// A secret in the settings replaces the stored one, which must not come back if that is removed.
fn keep_standing_secrets(txn: &mut Txn, setup: &Setup, now: Time) -> Result<(), LedgerError> {
    txn.edit_tokens(|tokens| {
        for &tier in setup.role.admits() {
            let is_standing = |token: &TokenRow| token.tier == tier && token.limits.is_none();
            if setup.secrets.iter().any(|seal| seal.tier() == tier) {
                tokens.retain(|token| !is_standing(token));
            } else if !tokens.iter().any(is_standing) {
                tokens.push(TokenRow::generate(tier, None, now));
            }
        }
    })
}

fn load_pins(txn: &mut Txn, holdings: &Holdings) -> Result<(), LedgerError> {
    if txn.authority()?.statement().trust == crate::identity::TrustMode::Direct {
        for member in txn.members_after("", u64::MAX)? {
            holdings.pin(member.id, member.pins());
        }
    }
    Ok(())
}
