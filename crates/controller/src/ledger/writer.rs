//! The thread that owns the database and commits work in groups.

use std::{sync::Arc, thread::JoinHandle, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use meshjoin_agent::store::blocking;
use meshjoin_proto::ledger::{Committed, Database, LedgerCache, LedgerError, Txn, commit};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::TaskTracker;

const QUEUE: usize = 4096;
const MAX_GROUP: usize = 256;
/// A sync costs as much CPU as a third of a join, so in a crowd the first job waits for company.
const LINGER: Duration = Duration::from_millis(4);
const CROWD: usize = 6;

type Work = Box<dyn FnMut(&mut Txn) -> Result<(), LedgerError> + Send>;

/// It has no type parameter, so that the queue's code exists once.
struct Job {
    work: Work,
    reply: oneshot::Sender<Result<(), LedgerError>>,
}

fn stopping() -> LedgerError {
    LedgerError::Unavailable("the controller is stopping".into())
}

/// Hears of each commit before any caller does.
type Observer = Box<dyn FnMut(&mut Committed<()>) + Send>;

pub struct Writer {
    /// `None` asks the thread to stop.
    jobs: mpsc::Sender<Option<Job>>,
    fault: Arc<Mutex<Option<LedgerError>>>,
    thread: Mutex<Option<JoinHandle<()>>>,
    /// Counts the work that is on its way.
    expected: TaskTracker,
}

impl Writer {
    pub fn start(
        database: Box<dyn Database + Send>,
        observer: impl FnMut(&mut Committed<()>) + Send + 'static,
    ) -> std::io::Result<Self> {
        let (jobs, queue) = mpsc::channel(QUEUE);
        let (fault, expected) = (Arc::default(), TaskTracker::new());
        let worker = Worker {
            database,
            cache: None,
            observer: Box::new(observer),
            fault: Arc::clone(&fault),
            expected: expected.clone(),
        };
        let thread =
            std::thread::Builder::new().name("ledger".into()).spawn(|| worker.serve(queue))?;
        Ok(Self { jobs, fault, thread: Mutex::new(Some(thread)), expected })
    }

    /// Says, for as long as the value is kept, that work is about to come.
    pub(crate) fn expect_work(&self) -> impl Send + use<> {
        self.expected.token()
    }

    /// Runs `work` in a transaction and returns once that is on disk.
    ///
    /// If its group fails it is run again alone, so it must change nothing outside the ledger.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnMut(&mut Txn) -> Result<T, LedgerError> + Send + 'static,
    ) -> Result<T, LedgerError> {
        self.submit(work).await.await
    }

    /// Queues `work`, and returns the wait for it. Work runs in the order that it was queued.
    pub(crate) async fn submit<T, F>(
        &self,
        mut work: F,
    ) -> impl Future<Output = Result<T, LedgerError>> + use<T, F>
    where
        T: Send + 'static,
        F: FnMut(&mut Txn) -> Result<T, LedgerError> + Send + 'static,
    {
        let value = Arc::new(Mutex::new(None));
        let slot = value.clone();
        let answer =
            self.queue(Box::new(move |txn| work(txn).map(|it| *slot.lock() = Some(it)))).await;
        async move {
            answer.await.map_err(|_| stopping())??;
            value.lock().take().ok_or_else(stopping)
        }
    }

    fn queue(&self, work: Work) -> BoxFuture<'_, oneshot::Receiver<Result<(), LedgerError>>> {
        let (reply, answer) = oneshot::channel();
        Box::pin(self.jobs.send(Some(Job { work, reply })).map(|_| answer))
    }

    /// Why the last write failed, until [`Self::probe`] succeeds.
    pub fn fault(&self) -> Option<LedgerError> {
        self.fault.lock().clone()
    }

    /// Whether its thread has ended, which before [`Self::close`] takes a panic.
    pub fn has_ended(&self) -> bool {
        self.jobs.is_closed()
    }

    /// After a fault, finds out whether writes work again.
    pub async fn probe(&self) {
        // As large as a join's pages, so that it does not fit where a join would not.
        let write = |txn: &mut Txn| {
            txn.put_document("probe", &rand::random::<u64>().to_string().repeat(2048))
        };
        if self.fault().is_some() && self.run(write).await.is_ok() {
            *self.fault.lock() = None;
            tracing::info!("the ledger can be written again");
        }
    }

    /// Finishes the work that is queued and closes the database.
    pub async fn close(&self) {
        let _ = self.jobs.send(None).await;
        let thread = self.thread.lock().take();
        blocking(|| drop(thread.map(JoinHandle::join))).await;
    }
}

struct Worker {
    database: Box<dyn Database + Send>,
    /// `None` when it must be read again.
    cache: Option<LedgerCache>,
    observer: Observer,
    expected: TaskTracker,
    fault: Arc<Mutex<Option<LedgerError>>>,
}

impl Worker {
    fn serve(mut self, mut queue: mpsc::Receiver<Option<Job>>) {
        let mut received = Vec::new();
        while queue.blocking_recv_many(&mut received, MAX_GROUP) > 0 {
            if self.expected.len() > CROWD && received.len() < MAX_GROUP / 4 {
                std::thread::sleep(LINGER);
                received.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(MAX_GROUP));
            }
            let must_stop = received.iter().any(Option::is_none);
            self.settle(received.drain(..).flatten().collect());
            if must_stop {
                return;
            }
        }
    }

    fn settle(&mut self, mut group: Vec<Job>) {
        let mut has_begun = false;
        let outcome = self.commit(|txn| {
            has_begun = true;
            group.iter_mut().try_for_each(|job| (job.work)(txn))
        });
        if outcome.is_err() && has_begun && group.len() > 1 && self.database.is_connected() {
            // One bad job, or a full disk, must not fail the jobs that only read.
            return group.into_iter().for_each(|job| self.settle(vec![job]));
        }
        if let Err(
            error @ (LedgerError::Unavailable(_) | LedgerError::Damaged(_) | LedgerError::Newer(_)),
        ) = &outcome
            && self.fault.lock().replace(error.clone()).is_none()
        {
            tracing::error!("{error}");
        }
        group.into_iter().for_each(|job| _ = job.reply.send(outcome.clone()));
    }

    fn commit(
        &mut self,
        work: impl FnOnce(&mut Txn) -> Result<(), LedgerError>,
    ) -> Result<(), LedgerError> {
        let mut committed = commit(&mut *self.database, self.cache.clone(), work)?;
        (self.observer)(&mut committed);
        self.cache = Some(committed.cache);
        Ok(())
    }
}
