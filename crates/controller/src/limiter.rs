//! Bounds the connections of peers that have proved nothing yet.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use meshjoin_agent::transport::Meter;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot},
    time::{Instant, sleep_until},
};
use tokio_util::task::TaskTracker;

const CAPACITY: usize = 2048;
/// Room for a whole site behind one NAT, and some left for everyone else.
const CAPACITY_PER_ADDRESS: usize = 1536;
const MAX_QUEUED: usize = 2048;
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// Each may hold most of a large frame.
const MAX_OVERSTAYING: usize = 32;
/// Each of these may too, and has proved nothing.
const MAX_UNPROVED_STATEMENTS: usize = 4;
/// No stranger is dropped for a newer one sooner. A crowd then waits in the kernel's queue,
/// instead of pushing out handshakes that are half done.
const GRACE: Duration = Duration::from_secs(1);

pub struct HandshakeLimiter {
    permits: Mutex<Permits>,
    freed: Notify,
    /// The last address that was at its limit. There is no room for two to be.
    crowding: Mutex<Option<IpAddr>>,
    /// Gives that address's connections their turns.
    turns: tokio::sync::Mutex<()>,
    /// Counts those that wait for one.
    queued: TaskTracker,
    overstays: Semaphore,
    unproved_statements: Arc<Semaphore>,
}

impl Default for HandshakeLimiter {
    fn default() -> Self {
        let (permits, freed, crowding, turns, queued) = Default::default();
        Self {
            permits,
            freed,
            crowding,
            turns,
            queued,
            overstays: Semaphore::new(MAX_OVERSTAYING),
            unproved_statements: Semaphore::new(MAX_UNPROVED_STATEMENTS).into(),
        }
    }
}

#[derive(Default)]
struct Permits {
    next: u64,
    taken: BTreeMap<u64, Stranger>,
    by_address: HashMap<IpAddr, BTreeSet<u64>>,
}

struct Stranger {
    address: IpAddr,
    since: Instant,
    /// Dropping it sends the stranger away.
    _stay: oneshot::Sender<()>,
}

impl Permits {
    fn oldest_of(&self, address: IpAddr) -> Option<&u64> {
        self.by_address.get(&address).filter(|it| it.len() >= CAPACITY_PER_ADDRESS)?.first()
    }

    /// Who must leave before one more from `address` fits.
    fn in_the_way(&self, address: IpAddr) -> Option<(u64, Instant)> {
        let oldest_of_all = || self.taken.keys().next().filter(|_| self.taken.len() >= CAPACITY);
        let id = self.oldest_of(address).or_else(oldest_of_all)?;
        Some((*id, self.taken.get(id)?.since))
    }

    fn put(&mut self, id: u64, stranger: Stranger) {
        self.by_address.entry(stranger.address).or_default().insert(id);
        self.taken.insert(id, stranger);
    }

    fn free(&mut self, id: u64) -> Option<Stranger> {
        let stranger = self.taken.remove(&id)?;
        let permits = self.by_address.entry(stranger.address).or_default();
        permits.remove(&id);
        if permits.is_empty() {
            self.by_address.remove(&stranger.address);
        }
        Some(stranger)
    }
}

impl HandshakeLimiter {
    /// Waits while the limiter is full. An address that is at its own limit must not hold up the
    /// others, so its connections queue apart, in the future that this returns. `None` if that
    /// queue is full too.
    pub async fn enter(self: &Arc<Self>, address: IpAddr) -> Option<BoxFuture<'static, Permit>> {
        if self.is_crowding(&self.permits.lock(), address) {
            return self.queue_apart(address);
        }
        Some(std::future::ready(self.permit(address).await).boxed())
    }

    fn is_crowding(&self, permits: &Permits, address: IpAddr) -> bool {
        permits.oldest_of(address).is_some()
            || (*self.crowding.lock() == Some(address) && !self.queued.is_empty())
    }

    fn queue_apart(self: &Arc<Self>, address: IpAddr) -> Option<BoxFuture<'static, Permit>> {
        let queued = self.queued.token();
        *self.crowding.lock() = Some(address);
        let limiter = self.clone();
        (self.queued.len() < MAX_QUEUED).then(|| {
            async move {
                let (_queued, _turn) = (queued, limiter.turns.lock().await);
                limiter.permit(address).await
            }
            .boxed()
        })
    }

    async fn permit(self: &Arc<Self>, address: IpAddr) -> Permit {
        loop {
            let freed = self.freed.notified();
            let (oldest, since) = {
                let mut permits = self.permits.lock();
                match permits.in_the_way(address) {
                    Some(obstacle) => obstacle,
                    None => return self.take(&mut permits, address),
                }
            };
            tokio::select! {
                () = freed => {}
                () = sleep_until(since + GRACE) => drop(self.permits.lock().free(oldest)),
            }
        }
    }

    fn take(self: &Arc<Self>, permits: &mut Permits, address: IpAddr) -> Permit {
        let ((stay, leave), since, id) = (oneshot::channel(), Instant::now(), permits.next);
        permits.next += 1;
        permits.put(id, Stranger { address, since, _stay: stay });
        Permit { limiter: self.clone(), id, leave, deadline: since + TIME_LIMIT }
    }

    /// Frees a file descriptor when the process has run out. Returns whether there was one.
    pub(crate) fn drop_oldest(&self) -> bool {
        let mut permits = self.permits.lock();
        let oldest = permits
            .taken
            .iter()
            .next()
            .filter(|(_, it)| it.since.elapsed() >= GRACE)
            .map(|(id, _)| *id);
        oldest.and_then(|id| permits.free(id)).is_some()
    }
}

/// A stranger's place. Drop it once the peer has proved something.
pub struct Permit {
    limiter: Arc<HandshakeLimiter>,
    id: u64,
    leave: oneshot::Receiver<()>,
    deadline: Instant,
}

impl Permit {
    /// Runs `work`, unless the stranger's time runs out or its permit is needed.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            value = work => Some(value),
            _ = &mut self.leave => None,
            () = sleep_until(self.deadline) => None,
        }
    }

    /// Waits for leave to read a statement from a peer that has proved nothing.
    pub async fn unproved_statement(&mut self) -> Option<OwnedSemaphorePermit> {
        self.during(self.limiter.unproved_statements.clone().acquire_owned()).await?.ok()
    }

    /// For a peer that has proved something, and whose path may be slow: a few such keep their
    /// permits past the time limit, while their bytes arrive and nobody needs the permit.
    pub async fn while_arriving<T>(
        &mut self,
        meter: &Meter,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = std::pin::pin!(meter.while_arriving(TIME_LIMIT, work));
        let value = match self.during(&mut work).await {
            Some(value) => value,
            None if self.leave.is_terminated() => None,
            None => {
                let _permit = self.limiter.overstays.try_acquire().ok()?;
                tokio::select! {
                    value = work => value,
                    _ = &mut self.leave => None,
                }
            }
        };
        self.deadline = Instant::now() + TIME_LIMIT;
        value
    }

    /// Counts the permit against the client that a balancer has named. If that one is at its limit,
    /// the permit is given up, and the connection queues like any other of the client's.
    pub async fn pass_to(self, address: IpAddr) -> Option<Self> {
        let has_room = {
            let mut permits = self.limiter.permits.lock();
            let stranger = permits.free(self.id)?;
            let has_room = !self.limiter.is_crowding(&permits, address);
            if has_room {
                permits.put(self.id, Stranger { address, ..stranger });
            }
            has_room
        };
        if has_room {
            // The balancer's own connections may be waiting for it.
            self.limiter.freed.notify_waiters();
            return Some(self);
        }
        let queued = self.limiter.queue_apart(address);
        let time_left = self.deadline.saturating_duration_since(Instant::now());
        drop(self);
        let mut permit = queued?.await;
        permit.deadline = Instant::now() + time_left;
        Some(permit)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.limiter.permits.lock().free(self.id);
        self.limiter.freed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    async fn fill(limiter: &Arc<HandshakeLimiter>, address: [u8; 4], count: usize) -> Vec<Permit> {
        let mut permits = Vec::new();
        for _ in 0..count {
            permits.push(limiter.enter(address.into()).await.unwrap().await);
        }
        permits
    }

    fn is_evicted(mut permit: Permit) -> bool {
        tokio::task::unconstrained(permit.during(pending::<()>())).now_or_never().is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn a_busy_address_pushes_out_only_its_own_oldest() {
        let (limiter, start) = (Arc::default(), Instant::now());
        let mut other = fill(&limiter, [127, 0, 0, 1], 1).await;
        let mut busy = fill(&limiter, [127, 0, 0, 2], CAPACITY_PER_ADDRESS).await;
        let queued = limiter.enter([127, 0, 0, 2].into()).await.unwrap();
        let _passing = fill(&limiter, [127, 0, 0, 3], 1).await;
        assert_eq!(start.elapsed(), Duration::ZERO);
        busy.push(queued.await);
        assert_eq!(start.elapsed(), GRACE);
        assert!(!is_evicted(other.remove(0)));
        assert!(is_evicted(busy.remove(0)));
        assert!(!is_evicted(busy.remove(0)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_lobby_drops_the_oldest() {
        let limiter = Arc::default();
        let mut first = fill(&limiter, [127, 0, 0, 1], CAPACITY / 2).await;
        let _second = fill(&limiter, [127, 0, 0, 2], CAPACITY / 2 + 1).await;
        assert!(is_evicted(first.remove(0)));
        assert!(!is_evicted(first.remove(0)));
    }

    /// How long each of `count` permits lasts, if its peer sends for a minute at this rate.
    async fn stays(count: usize, bytes_a_second: usize) -> Vec<u64> {
        let (permits, start) = (fill(&Arc::default(), [127, 0, 0, 1], count).await, Instant::now());
        let stay = |mut permit: Permit| async move {
            let meter = Meter::default();
            let upload = async {
                for _ in 0..60 {
                    meter.add(bytes_a_second);
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            };
            permit.while_arriving(&meter, upload).await;
            start.elapsed().as_secs()
        };
        futures_util::future::join_all(permits.into_iter().map(stay)).await
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_few_overstay_and_not_on_a_trickle() {
        assert_eq!(stays(1, 500).await, [10]);
        let stays = stays(MAX_OVERSTAYING + 5, 4000).await;
        let count = |seconds| stays.iter().filter(|it| **it == seconds).count();
        assert_eq!((count(60), count(10)), (MAX_OVERSTAYING, 5));
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_stranger_runs_out_of_time() {
        let start = Instant::now();
        let mut permit = fill(&Arc::default(), [127, 0, 0, 1], 1).await.remove(0);
        assert_eq!(permit.during(pending::<()>()).await, None);
        assert_eq!(start.elapsed(), TIME_LIMIT);
    }
}
