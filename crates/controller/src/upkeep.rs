//! Carries out a controller's chores as they fall due.

use std::{
    collections::HashSet,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use meshjoin_agent::{CRASHED, Part, discovery::udp, steady_now};
use meshjoin_proto::{
    control::{
        catching_up, rotation, service_leaves,
        upkeep::{self, Chore, Upkeep},
    },
    identity::{HostPort, KeyId},
    ledger::{AuditEntry, AuditEvent, LedgerError},
};

use crate::Controller;

const MAX_IP_NAMES: usize = 32;

pub async fn keep_up(controller: Arc<Controller>) {
    let Controller { context, ledger, .. } = &*controller;
    let (mut schedule, mut state) =
        (Upkeep::new(&ledger.config(), steady_now()), context.state.watch());
    while !ledger.has_ended() {
        let at = ledger.inputs();
        let (chores, deadline) = schedule.poll(
            &at,
            &ledger.view(),
            ledger.fault().is_none(),
            ledger.read_clock().2,
            steady_now(),
        );
        for chore in chores {
            // A failure is the ledger's, which reports it. The chore falls due again.
            if controller.carry_out(chore).await.is_ok() {
                schedule.done(chore, &at);
            }
        }
        let _ = tokio::time::timeout_at(deadline.into(), state.changed()).await;
    }
    context.problems.fail(CRASHED);
}

impl Controller {
    async fn carry_out(self: &Arc<Self>, chore: Chore) -> Result<(), LedgerError> {
        let ledger = &self.ledger;
        match chore {
            Chore::FollowRevocations => ledger.decide(upkeep::follow_revocations).await?,
            Chore::KeepTrustCurrent => {
                let fault = self.keep_trust_current().await.err();
                self.context
                    .problems
                    .set(Part::Clock, fault.filter(|it| matches!(it, LedgerError::Trust(_))));
            }
            Chore::Review => {
                ledger.probe().await;
                if let Some(summary) = self.counters.summary() {
                    tracing::warn!("{summary}");
                    ledger
                        .decide(move |txn, at| {
                            txn.audit(&AuditEntry::new(at.now, AuditEvent::Refused, &summary))
                        })
                        .await?;
                }
            }
            Chore::RefreshAddresses => {
                let config = ledger.config();
                ledger
                    .set_addresses(certified_addresses(config.listener, &config.advertised).await);
            }
            Chore::DeliverOrders => self.context.spawn(self.clone().deliver_orders(None)),
            Chore::Announce => ledger.decide(upkeep::announce).await?,
            Chore::EndCatchUp => ledger.decide(catching_up::end).await?,
            Chore::DropDisownedCas => ledger.decide(rotation::finish).await?,
            Chore::StoreClock => ledger.store_clock().await,
            Chore::Prune => ledger.decide(upkeep::prune).await?,
            Chore::FreeAbsentNames => {
                let online = self.online().await?;
                ledger.decide(move |txn, at| upkeep::free_absent_names(txn, at, &online)).await?;
            }
        }
        Ok(())
    }

    /// The members that are linked to any replica.
    pub async fn online(&self) -> Result<HashSet<KeyId>, LedgerError> {
        Ok(self.linked_elsewhere().await?.into_keys().chain(self.links.online()).collect())
    }

    /// Rolls the CA over, signs for other regions' CAs and renews the controller's own leaves, as far as they are due.
    pub async fn keep_trust_current(&self) -> Result<(), LedgerError> {
        let (ledger, _alone) = (&self.ledger, self.renewing.lock().await);
        if upkeep::is_rollover_due(&ledger.view(), &ledger.inputs())? {
            ledger.decide(upkeep::roll_over).await?;
        }
        let linked = self.links.regions();
        if upkeep::lags_neighbours(&ledger.view(), &ledger.inputs(), &linked) {
            ledger.decide(move |txn, at| upkeep::follow_neighbours(txn, at, &linked)).await?;
        }
        self.context
            .state
            .apply(upkeep::own_leaf(&ledger.view().authority, &ledger.inputs())?)
            .await;
        if service_leaves::is_own_due(&ledger.view().authority, &ledger.inputs()) {
            self.context.state.apply(ledger.decide(service_leaves::renew_own).await?).await;
        }
        Ok(())
    }
}

/// The addresses that go into a controller's certificate.
pub async fn certified_addresses(listener: SocketAddr, advertised: &[HostPort]) -> Vec<IpAddr> {
    let mut own = vec![listener.ip()];
    if listener.ip().is_unspecified() {
        own = udp::interfaces(&[]).await.into_iter().flat_map(|it| it.addresses).collect();
        own.retain(
            |ip| !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local() || listener.is_ipv4()),
        );
        own.sort();
        own.truncate(MAX_IP_NAMES);
    }
    own.extend(advertised.iter().filter_map(HostPort::ip));
    own.sort();
    own.dedup();
    own
}
