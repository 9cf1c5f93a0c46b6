//! What a controller does because time has passed, and when.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    ControllerConfig, Inputs, LedgerView, catching_up, federation, members::revoke_row, operators,
    rotation,
};
use crate::{
    identity::{ClockStep, KeyId, Label, Role},
    ledger::{AuditEntry, AuditEvent, LedgerCache, LedgerError, MemberRow, Txn},
    state::StateChange,
    trust::{Authority, Bundle, TrustError},
    wire::Replica,
};

/// The time of day is looked at this often, so that a jump or a sleep is noticed at once.
const TICK: Duration = Duration::from_millis(250);
const SECOND: Duration = Duration::from_secs(1);
/// After a start, members get this long to come back before any name is freed.
const RETURN_GRACE: Duration = Duration::from_secs(60);
/// An expired token is remembered this long, so that its holder is told why it fails.
const EXPIRED_TOKEN_KEPT: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chore {
    /// Run [`follow_revocations`].
    FollowRevocations,
    /// Run [`roll_over`], [`follow_neighbours`], [`own_leaf`] and [`renew_own`](super::service_leaves::renew_own), each if it is due.
    KeepTrustCurrent,
    /// See whether a ledger that failed works again, and sum up the strangers.
    Review,
    RefreshAddresses,
    DeliverOrders,
    StoreClock,
    Prune,
    FreeAbsentNames,
    /// Run [`announce`].
    Announce,
    /// Run [`catching_up::end`].
    EndCatchUp,
    /// Run [`rotation::finish`].
    DropDisownedCas,
}

/// The schedule.
pub struct Upkeep {
    started: Instant,
    due: Vec<(Chore, Instant)>,
    /// The bundle's revision when revocations were last followed.
    followed: Option<u64>,
    /// Who is online is in doubt for a while after an outage, or when a replica comes or goes.
    steady_since: Instant,
    replicas: Arc<Vec<Replica>>,
    has_announced: bool,
    /// Since when the ledger has been waiting for reports in an era, and for renewals under a CA.
    waits: [Option<(u64, Instant)>; 2],
}

impl Upkeep {
    pub fn new(config: &ControllerConfig, now: Instant) -> Self {
        use Chore::*;
        let mut due = vec![
            (KeepTrustCurrent, now),
            (Review, now),
            (RefreshAddresses, now),
            (StoreClock, now + SECOND),
            (Prune, now),
        ];
        due.extend((config.role == Role::Global).then_some((DeliverOrders, now)));
        due.extend(config.forget_after.map(|_| (FreeAbsentNames, now)));
        Self {
            started: now,
            due,
            followed: None,
            steady_since: now,
            replicas: Arc::default(),
            has_announced: false,
            waits: [None; 2],
        }
    }

    /// Call it when the node's state changes, and at the deadline that it returns.
    pub fn poll(
        &mut self,
        at: &Inputs,
        ledger: &LedgerView,
        ledger_works: bool,
        clock: ClockStep,
        now: Instant,
    ) -> (Vec<Chore>, Instant) {
        if ledger.authority.stop().is_some() {
            return (Vec::new(), now + SECOND);
        }
        if std::mem::replace(&mut self.replicas, at.state.replicas().clone()) != self.replicas
            || !ledger_works
        {
            self.steady_since = now;
        }
        let absence = at.config.forget_after.unwrap_or_default();
        let mut chores =
            Vec::from_iter((revision(at) != self.followed).then_some(Chore::FollowRevocations));
        chores.extend(self.overdue(at, ledger, now));
        chores.extend(
            (ledger_works
                && (!self.has_announced
                    || needs_backup(&ledger.cache) != ledger.authority.facts().needs_backup))
                .then_some(Chore::Announce),
        );
        for (chore, due) in &mut self.due {
            if *due > now && !(*chore == Chore::StoreClock && clock == ClockStep::Back) {
                continue;
            }
            *due = now
                + match chore {
                    Chore::Review => SECOND,
                    Chore::RefreshAddresses | Chore::DeliverOrders => 10 * SECOND,
                    // Sooner at first, so that a controller that keeps crashing loses half of each run at most.
                    Chore::StoreClock => (now - self.started).clamp(SECOND, 600 * SECOND),
                    Chore::Prune => 60 * SECOND,
                    Chore::FreeAbsentNames => (absence / 8).clamp(TICK, RETURN_GRACE),
                    _ => TICK,
                };
            if *chore != Chore::FreeAbsentNames {
                chores.push(*chore);
            } else if now >= self.steady_since + absence.min(RETURN_GRACE) {
                // First, or an outage could begin and end during the others.
                chores.insert(0, *chore);
            }
        }
        (chores, self.due.iter().map(|(_, due)| *due).min().unwrap_or(now + TICK))
    }

    /// These go by this process's own time, which no clock can shorten.
    fn overdue(
        &mut self,
        at: &Inputs,
        LedgerView { authority, .. }: &LedgerView,
        now: Instant,
    ) -> Vec<Chore> {
        let kinds = [
            (
                authority.catch_up().map(|_| authority.era()),
                catching_up::HEARTBEATS,
                Chore::EndCatchUp,
            ),
            (
                authority.has_disowned_cas().then(|| authority.body().renew_below),
                rotation::HEARTBEATS - 1,
                Chore::DropDisownedCas,
            ),
        ];
        let mut chores = Vec::new();
        for (wait, (reason, heartbeats, chore)) in self.waits.iter_mut().zip(kinds) {
            *wait = reason.map(|reason| {
                wait.filter(|(before, _)| *before == reason).unwrap_or((reason, now))
            });
            chores.extend(
                wait.filter(|(_, since)| now >= *since + at.config.heartbeat * heartbeats)
                    .map(|_| chore),
            );
        }
        chores
    }

    /// Tell it of each chore that has worked. `at` is what [`Self::poll`] was given.
    pub fn done(&mut self, chore: Chore, at: &Inputs) {
        self.has_announced |= chore == Chore::Announce;
        if chore == Chore::FollowRevocations {
            self.followed = revision(at);
        }
    }
}

fn revision(at: &Inputs) -> Option<u64> {
    at.state.bundle.as_ref().map(Bundle::revision)
}

/// An error says that the clock is not set.
pub fn is_rollover_due(ledger: &LedgerView, at: &Inputs) -> Result<bool, TrustError> {
    Authority::clone(&ledger.authority).maintain(&at.config.ca, at.now, &ledger.cache.clock)
}

fn needs_backup(cache: &LedgerCache) -> bool {
    cache.members > 0
        && cache.authority.as_ref().is_some_and(|it| it.facts().recovery.keys.is_empty())
}

/// Publishes a statement of this run, so that every node can show that the run took place.
pub fn announce(txn: &mut Txn, at: &Inputs) -> Result<(), LedgerError> {
    let needs_backup = needs_backup(txn.cache());
    txn.authority_mut(at.now).map(|it| it.set_needs_backup(needs_backup))
}

/// Adds and drops CAs, or in direct trust the controller's leaves, as far as that is due.
pub fn roll_over(txn: &mut Txn, at: &Inputs) -> Result<(), LedgerError> {
    let (before, clock) = (txn.authority()?.newest_ca(), txn.clock());
    let authority = txn.authority_mut(at.now)?;
    authority.maintain(&at.config.ca, at.now, &clock)?;
    let number = authority.newest_ca();
    if number == before {
        return Ok(());
    }
    tracing::info!("published CA {number}");
    txn.audit(&AuditEntry::new(at.now, AuditEvent::CaRotated, format!("CA {number}, on schedule")))
}

/// The controller's next leaf for other programs, if one is due.
pub fn own_leaf(authority: &Authority, at: &Inputs) -> Result<Vec<StateChange>, TrustError> {
    at.check_leads(authority).map_err(|_| TrustError::Revoked)?;
    let current = at.state.leaf.as_ref().filter(|_| at.state.leaf_key.is_some());
    let next = authority.next_own_leaf(&at.config.ca, current, at.now)?;
    let addressed =
        |own| authority.next_addressed_leaf(&at.config.ca, own, at.state.addressed_leaf.as_ref());
    let addressed =
        next.as_ref().map(|it| &it.leaf).or(current).map(addressed).transpose()?.flatten();
    Ok(next
        .map(StateChange::OwnLeaf)
        .into_iter()
        .chain(addressed.map(StateChange::AddressedLeaf))
        .collect())
}

/// `linked` are the regions that have dialled this controller.
pub fn lags_neighbours(ledger: &LedgerView, at: &Inputs, linked: &BTreeSet<Label>) -> bool {
    at.state.bundle.as_ref().is_some_and(|it| ledger.authority.lags_neighbours(it, linked, at.now))
}

/// A region takes up what its global grants, and a global's root signs for its regions' CAs.
pub fn follow_neighbours(
    txn: &mut Txn,
    at: &Inputs,
    linked: &BTreeSet<Label>,
) -> Result<(), LedgerError> {
    txn.settle()?;
    let Some(bundle) = &at.state.bundle else { return Ok(()) };
    Ok(txn.authority_mut(at.now)?.follow_neighbours(bundle, linked, at.now)?)
}

/// Does here too what other regions have done: about roaming agents, shared secrets and moves.
pub fn follow_revocations(txn: &mut Txn, at: &Inputs) -> Result<(), LedgerError> {
    let is_revoked =
        |id: &KeyId| at.state.bundle.as_ref().is_some_and(|it| it.is_revoked_anywhere(*id));
    for id in txn.roaming_members()?.into_iter().filter(is_revoked) {
        if let Some(row) = txn.member(id)? {
            revoke_row(txn, at, &row, false, "by a region that it roamed to or from")?;
        }
    }
    operators::take_back_secrets(txn, at)?;
    federation::follow_suspensions(txn, at)?;
    federation::let_go_of_moved(txn, at)
}

pub fn prune(txn: &mut Txn, at: &Inputs) -> Result<(), LedgerError> {
    let cutoff = txn.clock().cutoff(at.now, EXPIRED_TOKEN_KEPT);
    txn.edit_tokens(|tokens| {
        tokens.retain(|token| token.limits.as_ref().is_none_or(|it| it.expires_at > cutoff))
    })?;
    txn.forget_outcomes_before(txn.clock().cutoff(at.now, operators::OUTCOME_KEPT))?;
    txn.prune_inventories()?;
    txn.trim_audit()
}

/// Frees the names of agents that have been away for `forget_after`. Their keys stay good.
pub fn free_absent_names(
    txn: &mut Txn,
    at: &Inputs,
    online: &HashSet<KeyId>,
) -> Result<(), LedgerError> {
    let Some(limit) = at.config.forget_after else { return Ok(()) };
    let absent = txn.agents_unseen_since(txn.clock().cutoff(at.now, limit))?;
    // An operator is away most of the time, and other machines obey its name.
    for before in absent.into_iter().filter(|it| it.notes.operator.is_none()) {
        if online.contains(&before.id) {
            txn.touch_member(before.id, &before.address, at.now)?;
            continue;
        }
        txn.put_member(Some(&before), &MemberRow { holds_name: false, ..before.clone() })?;
        let detail = format!("offline since {}", before.last_seen);
        txn.audit(&AuditEntry::new(at.now, AuditEvent::Forgotten, detail).about(&before))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{East, after, start};

    #[test]
    fn no_name_is_freed_until_members_have_had_time_to_return_from_a_start_or_an_outage() {
        let east = East::new();
        let (at, ledger) = (east.inputs(), east.ledger());
        let mut upkeep = Upkeep::new(&at.config, start().instant);
        let mut frees = |seconds, ledger_works| {
            upkeep
                .poll(
                    &at,
                    &ledger,
                    ledger_works,
                    ClockStep::Steady,
                    after(seconds * SECOND).instant,
                )
                .0
                .first()
                == Some(&Chore::FreeAbsentNames)
        };
        assert_eq!(
            [
                frees(0, true),
                frees(60, true),
                frees(119, false),
                frees(120, true),
                frees(180, true)
            ],
            [false, true, false, false, true]
        );
    }

    #[test]
    fn revocations_are_followed_until_that_has_worked_and_a_step_back_is_stored_at_once() {
        let east = East::new();
        let (at, ledger) = (east.inputs(), east.ledger());
        let mut upkeep = Upkeep::new(&at.config, start().instant);
        upkeep.poll(&at, &ledger, true, ClockStep::Steady, start().instant);
        assert_eq!(
            upkeep.poll(&at, &ledger, true, ClockStep::Steady, start().instant).0,
            [Chore::FollowRevocations, Chore::Announce]
        );
        upkeep.done(Chore::FollowRevocations, &at);
        upkeep.done(Chore::Announce, &at);
        assert_eq!(
            upkeep.poll(&at, &ledger, true, ClockStep::Back, start().instant),
            (vec![Chore::StoreClock], after(TICK).instant)
        );
    }

    #[test]
    fn the_ca_rolls_over_at_half_its_life() {
        let mut east = East::new();
        for (hours, newest) in [(3, 0), (4, 1), (5, 1)] {
            east.now = after(hours * 3600 * SECOND);
            east.decide(roll_over);
            assert_eq!(east.ledger().authority.newest_ca(), newest);
        }
    }
}
