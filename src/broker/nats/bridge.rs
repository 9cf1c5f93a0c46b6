//! Batches of letters between two controllers, as requests over their leaf-node link.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep};

use super::{
    bridge_check,
    bridge_plan::Gate,
    connection::{Connection, Endpoint},
    feed::PULL_LETTERS,
    neighbours::{Acquaintance, Neighbours, mismatch},
    office::Office,
    program::Version,
    tasks,
};
use crate::{
    broker::{
        repeats::{LastBatch, RepeatKey, Source},
        routing::{Licence, hashed_id},
    },
    identity::{Blob, Label, Text},
    wire::{self, Letter, MailError},
};

const MAX_WAITING_BATCHES: usize = 16;
const PATIENCE: Duration = Duration::from_secs(120);
const PROBE_EVERY: Duration = Duration::from_secs(3);
const MAX_PROBES: usize = 40;
const REDIAL: Duration = Duration::from_millis(200);

/// For each letter, why it was refused if it was.
pub(super) type Outcomes = Vec<Option<MailError>>;

pub(super) struct Bridge {
    pub office: Arc<Office>,
    pub version: Version,
    pub neighbours: Arc<Neighbours>,
    /// The bridge server's client port.
    pub server: watch::Receiver<Option<SocketAddr>>,
    pub connections: Mutex<BTreeMap<Gate, Connection>>,
    /// Each is read from the ledger at its first use.
    pub last_batches: Mutex<BTreeMap<Source, Arc<tokio::sync::Mutex<Option<LastBatch>>>>>,
}

fn subject(receiver: &Label) -> String {
    format!("bridge.{receiver}")
}

impl Bridge {
    pub async fn keep_gates(self: &Arc<Self>, mut gates: watch::Receiver<BTreeSet<Gate>>) {
        let mut running = BTreeMap::new();
        loop {
            let wanted = gates.borrow_and_update().clone();
            self.connections.lock().retain(|gate, _| wanted.contains(gate));
            tasks::one_for_each(&mut running, wanted, &self.office.context.notices, |gate| {
                self.clone().keep_gate(gate)
            });
            if gates.changed().await.is_err() {
                return;
            }
        }
    }

    async fn keep_gate(self: Arc<Self>, gate: Gate) {
        let serving = async {
            loop {
                if let Err(error) = self.serve(&gate).await {
                    tracing::debug!("the bridge to {} is closed: {error}", gate.neighbour);
                }
                self.connections.lock().remove(&gate);
                sleep(REDIAL).await;
            }
        };
        tokio::select! {
            never = serving => never,
            _ = bridge_check::keep_checking(&self, &gate.neighbour), if gate.is_dialled => {}
        }
    }

    async fn serve(&self, gate: &Gate) -> Result<(), MailError> {
        let Office { context, registrar, home, .. } = &*self.office;
        let address = *self.server.borrow();
        let address = address.ok_or_else(|| MailError::unavailable("its server is starting"))?;
        let endpoint = Endpoint { address, identity: registrar.charter().identity.dns_name() };
        let password = self.neighbours.settled.own_password().to_string();
        let connection =
            Connection::open(context, &endpoint, Some((&gate.account, &password))).await?;
        let mut batches = connection.subscribe(&subject(&home.region), MAX_WAITING_BATCHES).await?;
        self.connections.lock().insert(gate.clone(), connection.clone());
        loop {
            let batch = batches.next().await?;
            if let (Some(reply), Ok(letters)) =
                (&batch.reply, wire::decode::<Vec<Letter>>(&batch.body))
                && letters.len() <= PULL_LETTERS
            {
                let count = letters.len();
                let received = self.receive(&gate.neighbour, letters).await;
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
        let Office { context, registrar, home, .. } = &*self.office;
        let (record, mut outcomes) = (context.holdings.record(), Outcomes::new());
        let Some(source) = Source::of(record.bundle.as_ref(), neighbour, &letters) else {
            return Ok(outcomes);
        };
        let slot = self.last_batches.lock().entry(source.clone()).or_default().clone();
        let mut slot = slot.lock().await;
        let last = match &mut *slot {
            Some(last) => last,
            unread => {
                let source = source.clone();
                let stored = registrar.ledger.run(move |txn| source.load(txn)).await;
                unread.insert(stored.map_err(MailError::unavailable)?)
            }
        };
        letters.iter_mut().for_each(|it| it.hops = it.hops.saturating_add(1));
        let key_of = |it| hashed_id(&RepeatKey::of(it, &home.region).in_stream()).0[..].into();
        let keys: Vec<Blob> = letters.iter().map(key_of).collect();
        last.begin(&keys);
        let licence = Licence::of(record.bundle.as_ref(), home, neighbour);
        let mut has_unsaved_refusal = false;
        for (letter, key) in letters.iter().zip(keys) {
            let outcome = match licence.answer(letter, &key, last, &outcomes) {
                Some(outcome) => outcome,
                // A stream remembers what it stored. A refusal must outlast a crash too, from
                // before any letter passes it.
                None if std::mem::take(&mut has_unsaved_refusal) => {
                    self.save_and_take(source.clone(), last.clone(), letter).await
                }
                None => self.office.take(letter).await.map(drop),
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
        let saved = self.office.registrar.ledger.run(move |txn| source.save(txn, &last)).await;
        saved.map_err(MailError::unavailable)?;
        self.office.take(letter).await.map(drop)
    }

    /// Hands letters for `region` to the next controller on the way. An empty batch only asks
    /// whether that one is there.
    pub async fn forward(
        &self,
        region: &Label,
        letters: &[&Letter],
    ) -> Result<Outcomes, MailError> {
        let record = self.office.context.holdings.record();
        let route = record.bundle.as_ref().and_then(|it| it.routes().remove(region));
        let via = route.ok_or_else(|| MailError::unavailable("there is no route"))?.via;
        if self.neighbours.known.borrow().get(&via) == Some(&Acquaintance::Builtin) {
            let refusal = MailError::Refused(Text::new(mismatch(&via, &self.office.home.region)));
            return Ok(vec![Some(refusal); letters.len()]);
        }
        self.hand_to(&via, letters).await
    }

    pub async fn hand_to(&self, via: &Label, letters: &[&Letter]) -> Result<Outcomes, MailError> {
        // Between peers, either may be the one that dials.
        let mut connections = self.connections.lock().clone();
        connections.retain(|gate, _| gate.neighbour == *via);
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
