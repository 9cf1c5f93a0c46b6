//! Batches of letters between two controllers, as requests over their leaf-node link.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use meshjoin_proto::{
    identity::{Blob, Label, Text},
    mail::{
        repeats::{LastBatch, RepeatKey, Source},
        routing::{ForwardRules, hashed_id},
    },
    wire::{self, Letter, MailError},
};
use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep};

use super::{
    bridge_check,
    bridge_plan::BridgeAccount,
    neighbours::{NeighbourBroker, Neighbours, mismatch},
    program::Version,
    store::MailStore,
    tasks,
};
use crate::{
    connection::{Connection, Endpoint},
    feed::PULL_LETTERS,
};

const MAX_WAITING_BATCHES: usize = 16;
const PATIENCE: Duration = Duration::from_secs(120);
const PROBE_EVERY: Duration = Duration::from_secs(3);
const MAX_PROBES: usize = 40;
const REDIAL: Duration = Duration::from_millis(200);

/// For each letter, why it was refused if it was.
pub(super) type Outcomes = Vec<Option<MailError>>;

pub(super) struct Bridge {
    pub store: Arc<MailStore>,
    pub version: Version,
    pub neighbours: Arc<Neighbours>,
    /// The bridge server's client port.
    pub server: watch::Receiver<Option<SocketAddr>>,
    pub connections: Mutex<BTreeMap<BridgeAccount, Connection>>,
    /// Each is read from the ledger at its first use.
    pub last_batches: Mutex<BTreeMap<Source, Arc<tokio::sync::Mutex<Option<LastBatch>>>>>,
}

fn subject(receiver: &Label) -> String {
    format!("bridge.{receiver}")
}

impl Bridge {
    pub(crate) async fn keep_accounts(
        self: &Arc<Self>,
        mut accounts: watch::Receiver<BTreeSet<BridgeAccount>>,
    ) {
        let mut running = BTreeMap::new();
        loop {
            let wanted = accounts.borrow_and_update().clone();
            self.connections.lock().retain(|account, _| wanted.contains(account));
            tasks::one_for_each(&mut running, wanted, &self.store.context.problems, |account| {
                self.clone().keep_account(account)
            });
            if accounts.changed().await.is_err() {
                return;
            }
        }
    }

    async fn keep_account(self: Arc<Self>, account: BridgeAccount) {
        let serving = async {
            loop {
                if let Err(error) = self.serve(&account).await {
                    tracing::debug!("the bridge to {} is closed: {error}", account.neighbour);
                }
                self.connections.lock().remove(&account);
                sleep(REDIAL).await;
            }
        };
        tokio::select! {
            never = serving => never,
            _ = bridge_check::keep_checking(&self, &account.neighbour), if account.is_dialled => {}
        }
    }

    async fn serve(&self, account: &BridgeAccount) -> Result<(), MailError> {
        let MailStore { context, ledger, home, .. } = &*self.store;
        let address = *self.server.borrow();
        let address = address.ok_or_else(|| MailError::unavailable("its server is starting"))?;
        let endpoint = Endpoint { address, identity: ledger.config().ca.identity.dns_name() };
        let password = self.neighbours.settled.own_password().to_string();
        let connection =
            Connection::open(context, &endpoint, Some((&account.name, &password))).await?;
        let mut batches = connection.subscribe(&subject(&home.region), MAX_WAITING_BATCHES).await?;
        self.connections.lock().insert(account.clone(), connection.clone());
        loop {
            let batch = batches.next().await?;
            if let (Some(reply), Ok(letters)) =
                (&batch.reply, wire::decode::<Vec<Letter>>(&batch.body))
                && letters.len() <= PULL_LETTERS
            {
                let count = letters.len();
                let received = self.receive(&account.neighbour, letters).await;
                let outcomes = received.unwrap_or_else(|delay| vec![Some(delay); count]);
                connection.publish(reply, "", &wire::encode(&outcomes)).await?;
            }
        }
    }

    /// One letter at a time, so that none overtakes one that fails.
    async fn receive(
        &self,
        neighbour: &Label,
        mut letters: Vec<Letter>,
    ) -> Result<Outcomes, MailError> {
        let MailStore { context, ledger, home, .. } = &*self.store;
        let (record, mut outcomes) = (context.state.get(), Outcomes::new());
        let Some(source) = Source::of(record.bundle.as_ref(), neighbour, &letters) else {
            return Ok(outcomes);
        };
        let slot = self.last_batches.lock().entry(source.clone()).or_default().clone();
        let mut slot = slot.lock().await;
        let last = match &mut *slot {
            Some(last) => last,
            unread => {
                let source = source.clone();
                let stored = ledger.run(move |txn| source.load(txn)).await;
                unread.insert(stored.map_err(MailError::unavailable)?)
            }
        };
        letters.iter_mut().for_each(|it| it.hops = it.hops.saturating_add(1));
        let key_of = |it| hashed_id(&RepeatKey::of(it, &home.region).in_stream()).0[..].into();
        let keys: Vec<Blob> = letters.iter().map(key_of).collect();
        last.begin(&keys);
        let rules = ForwardRules::of(record.bundle.as_ref(), home, neighbour);
        let mut has_unsaved_refusal = false;
        for (letter, key) in letters.iter().zip(keys) {
            let outcome = match rules.answer(letter, &key, last, &outcomes) {
                Some(outcome) => outcome,
                // A stream remembers what it stored. A refusal must outlast a crash too, from
                // before any letter passes it.
                None if std::mem::take(&mut has_unsaved_refusal) => {
                    self.save_and_take(source.clone(), last.clone(), letter).await
                }
                None => self.store.take(letter).await.map(drop),
            };
            has_unsaved_refusal |= outcome.is_err();
            last.note(key, &outcome);
            outcomes.push(outcome.err());
        }
        Ok(outcomes)
    }

    async fn save_and_take(
        &self,
        source: Source,
        last: LastBatch,
        letter: &Letter,
    ) -> Result<(), MailError> {
        let saved = self.store.ledger.run(move |txn| source.save(txn, &last)).await;
        saved.map_err(MailError::unavailable)?;
        self.store.take(letter).await.map(drop)
    }

    /// Hands letters for `region` to the next controller on the way. An empty batch only asks
    /// whether that one is there.
    pub async fn forward(
        &self,
        region: &Label,
        letters: &[&Letter],
    ) -> Result<Outcomes, MailError> {
        let record = self.store.context.state.get();
        let route = record.bundle.as_ref().and_then(|it| it.routes().remove(region));
        let via = route.ok_or_else(|| MailError::unavailable("there is no route"))?.via;
        if self.neighbours.known.borrow().get(&via) == Some(&NeighbourBroker::Builtin) {
            let refusal = MailError::Refused(Text::new(mismatch(&via, &self.store.home.region)));
            return Ok(vec![Some(refusal); letters.len()]);
        }
        self.hand_to(&via, letters).await
    }

    pub(crate) async fn hand_to(
        &self,
        via: &Label,
        letters: &[&Letter],
    ) -> Result<Outcomes, MailError> {
        // Between peers, either may be the one that dials.
        let mut connections = self.connections.lock().clone();
        connections.retain(|account, _| account.neighbour == *via);
        for connection in connections.values() {
            if let Some(outcomes) = exchange(connection, &subject(via), letters).await {
                return Ok(outcomes);
            }
        }
        Err(MailError::unavailable(format!("the NATS bridge to {via} does not answer")))
    }
}

/// No time limit tells a slow line from a lost batch, and sending it again would slow the line
/// more. But batches are answered in order, so one is lost once an empty one behind it is over.
async fn exchange(connection: &Connection, subject: &str, letters: &[&Letter]) -> Option<Outcomes> {
    let (batch, empty) =
        (letters.iter().copied().cloned().collect::<Vec<_>>(), Vec::<Letter>::new());
    let (batch, empty) = (wire::encode(&batch), wire::encode(&empty));
    let probes = stream::repeat(()).then(|()| sleep(PROBE_EVERY));
    let probes = probes.map(|()| connection.request(subject, &[], &empty, PATIENCE));
    let mut probes = probes.buffer_unordered(MAX_PROBES).boxed();
    let answer = tokio::select! {
        biased;
        answer = connection.request(subject, &[], &batch, PATIENCE) => answer.ok()?,
        _ = probes.next() => return None,
    };
    wire::decode::<Outcomes>(&answer.body).ok().filter(|it| it.len() == letters.len())
}
