//! The members that are linked to this controller right now.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fmt::Display,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering},
    },
    time::Duration,
};

use meshjoin_agent::{
    link::questions::{Ask, MAX_OPEN},
    transport::Meter,
};
use meshjoin_proto::{
    identity::{KeyId, Label, Tier},
    wire::{Answer, Question},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::Controller;

/// How long the holder of a link has to answer when its key dials in a second time.
const CLONE_CHECK: Duration = Duration::from_millis(1500);
const ASK_TIMEOUT: Duration = Duration::from_secs(5);
/// While bytes arrive, which may be the answer on a slow path, or only mail.
const LONGEST_ASK: Duration = Duration::from_secs(25);

/// One live link.
pub struct MemberLink {
    /// The id of its row in the ledger.
    pub member: KeyId,
    /// The name in that row: an agent's, or a region's.
    pub name: Label,
    /// The node's own name.
    pub node: Label,
    pub tier: Tier,
    pub address: SocketAddr,
    pub(crate) instance: u64,
    pub(crate) meter: Meter,
    pub(crate) latency_us: AtomicU32,
    /// By the link that replaces it, or when the node stops.
    pub(crate) closing: CancellationToken,
    /// Says that `signals` has something new.
    pub(crate) signal: Notify,
    pub(crate) signals: Mutex<Signals>,
}

#[derive(Default)]
pub(crate) struct Signals {
    /// Told when the member answers a ping.
    pub watchers: Vec<oneshot::Sender<()>>,
    pub asks: Vec<Ask>,
    pub has_ended: bool,
}

impl MemberLink {
    pub fn latency_ms(&self) -> Option<f32> {
        Some(self.latency_us.load(Ordering::Relaxed))
            .filter(|us| *us > 0)
            .map(|us| us as f32 / 1000.0)
    }

    /// Tells the status page of something about this member.
    pub(crate) fn note(&self, controller: &Controller, kind: &str, cause: impl Display) {
        let name = Some(self.name.clone());
        let about = if self.tier == Tier::Agent { (name, None) } else { (None, name) };
        controller.context.journal.note(controller.ledger.now(), kind, about, cause);
    }

    /// `None` if it is silent.
    async fn ask(&self, question: Question) -> Option<Answer> {
        let (reply, answer) = oneshot::channel();
        {
            let mut signals = self.signals.lock();
            if signals.has_ended || signals.asks.len() >= MAX_OPEN {
                return None;
            }
            signals.asks.push((question, reply));
        }
        self.signal.notify_one();
        timeout(LONGEST_ASK, self.meter.while_arriving(ASK_TIMEOUT, answer)).await.ok()??.ok()
    }

    async fn answers(&self) -> bool {
        let (watcher, answer) = oneshot::channel();
        {
            let mut signals = self.signals.lock();
            signals.watchers.retain(|it| !it.is_closed());
            if signals.has_ended {
                return false;
            }
            signals.watchers.push(watcher);
        }
        self.signal.notify_one();
        matches!(timeout(CLONE_CHECK, answer).await, Ok(Ok(())))
    }
}

#[derive(Default)]
pub struct Links {
    /// By the key at the other end.
    links: Mutex<HashMap<KeyId, Arc<MemberLink>>>,
    /// Those of them that are controllers, of which there are few.
    controllers: Mutex<HashMap<KeyId, Arc<MemberLink>>>,
    changes: AtomicU64,
}

impl Links {
    /// Takes the place of the key's earlier link, unless another process still answers on that.
    pub(crate) async fn enter(&self, key: KeyId, link: &Arc<MemberLink>) -> bool {
        let earlier = self.links.lock().get(&key).cloned();
        if let Some(earlier) = earlier
            && earlier.instance != link.instance
            && earlier.answers().await
        {
            return false;
        }
        if let Some(replaced) = self.links.lock().insert(key, link.clone()) {
            replaced.closing.cancel();
        }
        if link.tier != Tier::Agent {
            self.controllers.lock().insert(key, link.clone());
        }
        self.changes.fetch_add(1, Ordering::Release);
        true
    }

    pub(crate) fn leave(&self, key: KeyId, link: &Arc<MemberLink>) {
        *link.signals.lock() = Signals { has_ended: true, ..Signals::default() };
        for map in [&self.links, &self.controllers] {
            let mut map = map.lock();
            if map.get(&key).is_some_and(|it| Arc::ptr_eq(it, link)) {
                map.remove(&key);
            }
        }
        self.changes.fetch_add(1, Ordering::Release);
    }

    /// Rises after each link that has come or gone.
    pub fn changes(&self) -> u64 {
        self.changes.load(Ordering::Acquire)
    }

    /// By the id of each member's row.
    pub fn present(&self) -> HashMap<KeyId, Arc<MemberLink>> {
        self.links.lock().values().map(|it| (it.member, it.clone())).collect()
    }

    pub fn online(&self) -> HashSet<KeyId> {
        self.links.lock().values().map(|it| it.member).collect()
    }

    pub fn count(&self) -> usize {
        self.links.lock().len()
    }

    pub fn controllers(&self) -> Vec<Arc<MemberLink>> {
        self.controllers.lock().values().cloned().collect()
    }

    pub fn regions(&self) -> BTreeSet<Label> {
        self.controllers.lock().values().map(|it| it.name.clone()).collect()
    }

    /// The linked controllers of this link's region. An agent has none.
    pub(crate) fn nodes_of(&self, link: &MemberLink) -> BTreeSet<Label> {
        self.controllers
            .lock()
            .values()
            .filter(|it| it.name == link.name)
            .map(|it| it.node.clone())
            .collect()
    }

    pub(crate) fn address_of(&self, key: KeyId) -> Option<SocketAddr> {
        self.links.lock().get(&key).map(|it| it.address)
    }

    /// The links on which this question to that member can go. Only the rare one to an agent looks through them all.
    pub(crate) fn to(&self, member: &Label, question: &Question) -> Vec<Arc<MemberLink>> {
        let links = if matches!(question, Question::CheckUser { .. }) {
            &self.links
        } else {
            &self.controllers
        };
        links.lock().values().filter(|it| it.name == *member).cloned().collect()
    }

    /// `None` if the member is not linked or is silent.
    pub async fn ask(&self, member: &Label, question: Question) -> Option<Answer> {
        let (mut excuse, mut was_silent) = (None, false);
        // Each is one of a region's replicas, and another may be able where the first is not.
        for link in self.to(member, &question) {
            match link.ask(question.clone()).await {
                Some(later @ Answer::TryLater(_)) => excuse = Some(later),
                Some(answer) => return Some(answer),
                None => was_silent = true,
            }
        }
        // The silent one may have done it.
        excuse.filter(|_| !was_silent)
    }
}
