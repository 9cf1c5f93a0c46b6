//! The storage readings, and the return of letters that will never be read.

use std::{sync::Arc, time::Duration};

use meshjoin_proto::ledger::LedgerError;
use tokio::time::{sleep, timeout};

use super::MailStore;

const SWEEP: Duration = Duration::from_secs(60);
/// A burst of revocations gets one sweep.
const SWEEP_PAUSE: Duration = Duration::from_millis(500);

impl MailStore {
    pub async fn keep_up(self: Arc<Self>, storage_check: Duration) {
        let readings = async {
            loop {
                sleep(storage_check).await;
                // A failure is the ledger's, which reports it.
                let _ = self.transact(0, move |mail| mail.take_reading(storage_check)).await;
            }
        };
        let sweeps = async {
            let mut record = self.context.state.watch();
            loop {
                sleep(SWEEP_PAUSE).await;
                record.mark_unchanged();
                let _ = self.sweep().await;
                let _ = timeout(SWEEP, record.changed()).await;
            }
        };
        tokio::join!(readings, sweeps);
    }

    /// In small transactions, so that other work gets the ledger in between.
    async fn sweep(&self) -> Result<(), LedgerError> {
        while self.transact(0, |mail| mail.return_expired()).await? {}
        let mut done = Some(String::new());
        while let Some(after) = done {
            done = self.transact(0, move |mail| mail.return_orphans(after.clone())).await?;
        }
        Ok(())
    }
}
