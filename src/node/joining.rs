//! Waiting for a node to be joined.

use std::time::Duration;

use meshjoin_agent::Part;
use meshjoin_proto::{
    identity::{Identity, Label},
    join::JoinError,
    state::StateChange,
    wire::Refusal,
};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::{Error, Inner, Obstacle};
use crate::admin::{State, Status};

/// Catches what no channel announces, such as a deadline or a peer that dials in.
const POLL: Duration = Duration::from_millis(50);

/// What came of [`Node::join`](crate::Node::join).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JoinReport {
    /// Whether any certificate file changed.
    pub changed: bool,
    /// The node afterwards.
    #[serde(flatten)]
    pub status: Status,
}

impl Inner {
    pub(super) async fn joined(&self, deadline: Option<Instant>) -> Result<Identity, Error> {
        loop {
            let mut links = self.context.parents.subscribe();
            let mut report = self.uplinks().map(|it| it.report.subscribe());
            let record = self.context.state.get();
            let is_outranked =
                |region: &Label| record.held(region).is_some_and(|it| it.outranked_by.is_some());
            // In this order, a link that appears in between is not taken for settled.
            let state = self.state();
            let is_settled = self.running.get().is_some()
                && links
                    .borrow()
                    .values()
                    .all(|link| link.is_settled && !is_outranked(&link.name.region));
            // A parent that holds it for approval knows the region too.
            if state != State::Searching && self.context.state.get().is_provisional {
                self.context.state.apply([StateChange::Confirmed]).await;
                self.delivery.flush().await?;
            }
            match state {
                // With a deadline it asks again first, since a restore may have undone that.
                State::Revoked if deadline.is_none() => return Err(self.best_reason()),
                State::Joined | State::Standalone if is_settled => {
                    self.delivery.flush().await?;
                    if let Some(leaf) = &self.context.state.get().leaf {
                        return Ok(leaf.identity.clone());
                    }
                }
                _ if report.as_ref().is_some_and(|it| it.borrow().is_final) => {
                    return Err(self.best_reason());
                }
                _ => {}
            }
            // The time is for the search. A proved parent's statement may take longer.
            let is_transferring = self.uplinks().is_some_and(|it| it.is_transferring());
            if !is_transferring && deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Err(self.best_reason());
            }
            tokio::select! {
                _ = links.changed() => {}
                Some(Ok(())) = async { Some(report.as_mut()?.changed().await) } => {}
                () = sleep(POLL) => {}
            }
        }
    }

    /// `changed` is about the changes to the files after the first `changes_before`.
    pub(super) async fn join(
        &self,
        timeout: Duration,
        changes_before: u64,
    ) -> Result<JoinReport, Error> {
        let uplinks = self.uplinks().inspect(|it| it.hurry());
        self.context.state.recheck_files();
        let stray_secret = async { uplinks?.find_stray_secret().await };
        let deadline = Instant::now().checked_add(timeout);
        let joined = async {
            if let Some(uplinks) = uplinks {
                uplinks.look_for_restore().await;
            }
            self.joined(deadline).await
        };
        let (joined, stray_secret) = tokio::join!(joined, stray_secret);
        let stray_pin = || uplinks.filter(|_| joined.is_ok())?.find_stray_pin();
        if let Some(stray) = stray_secret.or_else(stray_pin) {
            return Err(stray.into());
        }
        joined?;
        let mut failed = None;
        for hook in self.delivery.services.hooks().chain([&self.hook]) {
            failed = failed.or(hook.run_if_due().await.err());
        }
        failed.map_or(Ok(()), |it| Err(Obstacle::Hook(it)))?;
        let changed = self.delivery.delivered.borrow().changes > changes_before;
        Ok(JoinReport { changed, status: self.status() })
    }

    pub(super) fn failures(&self) -> Vec<JoinError> {
        let record = self.context.state.get();
        let revocations = record.parents.iter().filter(|it| it.has_revoked_us);
        let revocations = revocations.map(|parent| JoinError::Refused {
            address: parent.address.clone(),
            refusal: Refusal::Revoked,
        });
        let found: Vec<_> =
            self.uplinks().into_iter().flat_map(|it| it.report.borrow().failures.clone()).collect();
        // The search knows better where that was said.
        let is_found = found.iter().any(|it| it.refusal() == Some(&Refusal::Revoked));
        revocations.filter(|_| !is_found).chain(found).collect()
    }

    fn best_reason(&self) -> Error {
        let problem = [Part::Renewal, Part::Clock, Part::Start, Part::StateDirectory]
            .iter()
            .find_map(|part| self.context.problems.get(part));
        let source_fault = self
            .hub
            .states()
            .into_iter()
            .find_map(|it| Some(format!("{}: {}", it.name, it.error?)));
        match (self.failures().into_iter().next(), problem, source_fault) {
            (
                Some(JoinError::NobodyListed | JoinError::NobodyAnswered(_)) | None,
                None,
                Some(fault),
            ) => JoinError::SourceFailed(fault).into(),
            (Some(failure), ..) => failure.into(),
            (None, Some(problem), _) => Obstacle::Problem(problem).into(),
            (None, None, None) => JoinError::TimedOut.into(),
        }
    }
}
