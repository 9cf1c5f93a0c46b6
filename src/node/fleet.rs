//! What an operator does across many members: listing and labelling them, and following messages to them.

use futures_util::future::join_all;
use meshjoin_agent::store::blocking;
use meshjoin_proto::{
    control::{commands::MemberFilter, inventory, labels, orders},
    identity::{FullName, Label, LabelChange, Labels, Role, Target},
    mail::Mailbox,
    wire::{Answer, Member, MemberState, Question, Relation, Unread},
};

use super::{Error, Obstacle, Operator};
use crate::admin::Outbox;

impl Operator {
    pub(super) async fn check_is_child(&self, region: &Label) -> Result<(), Error> {
        let region = region.clone();
        self.decide(move |txn, at| orders::check_is_child(txn, at, &region)).await
    }

    /// This controller's members or, on a global, those of one of its regions, which is asked.
    pub async fn members(&self, region: Option<Label>) -> Result<Vec<Member>, Error> {
        let Some(region) = region.filter(|it| *it != self.region()) else {
            return Ok(self.controller.members().await?);
        };
        self.check_is_child(&region).await?;
        match self.controller.relay(&region, Question::Members, false).await {
            Ok(Answer::Members(members)) => {
                Ok(members.into_iter().filter_map(|it| inventory::as_listed(it, &region)).collect())
            }
            Ok(Answer::Refused(why) | Answer::TryLater(why)) => {
                Err(Obstacle::RegionBusy(region, why).into())
            }
            _ => Err(Obstacle::RegionOffline(region).into()),
        }
    }

    /// This controller's members, then those of each of a global's regions as that last listed them.
    pub async fn all_members(&self, filter: MemberFilter) -> Result<Vec<Member>, Error> {
        let own = self.controller.members().await?;
        let (regions, now) =
            (self.controller.regions_members(&own).await?, self.controller.ledger.now());
        let seen_now = move |it: &Member| match it.state {
            MemberState::Online => Member { last_seen: now.whole_seconds(), ..it.clone() },
            _ => it.clone(),
        };
        Ok(blocking(move || {
            let listed = regions.iter().flat_map(|it| it.members.as_deref()).flatten();
            own.iter().chain(listed).filter(|it| filter.passes(it)).map(seen_now).collect()
        })
        .await)
    }

    /// Sets and removes labels of a member, and returns those that it has now.
    pub async fn label(&self, name: Target, changes: Vec<LabelChange>) -> Result<Labels, Error> {
        let name = self.local(name)?;
        let labels = self.change(move |txn, at| labels::change(txn, at, &name, &changes)).await?;
        self.write_files().await;
        Ok(labels)
    }

    pub(super) async fn unread_here(&self, sender: FullName) -> Result<Vec<Unread>, Error> {
        let unread =
            self.outboxes.as_ref().ok_or(Obstacle::OnlyJoining)?.unread_from(sender).await?;
        Ok(unread
            .into_iter()
            .map(|(to, count)| Unread { to, count, waits_in: self.region() })
            .collect())
    }

    /// The asker's own messages. This broker is read first, so that none is missed on its way to a region.
    pub(super) async fn outbox(&self, only: Option<Label>) -> Result<Outbox, Error> {
        let (actor, state) = (self.actor(), self.controller.context.state.get());
        let mut outbox = Outbox {
            unread: self.unread_here(actor.name.clone()).await?,
            unknown: Vec::new(),
            inbox: 0,
        };
        let is_wanted = |region: &Label| only.as_ref().is_none_or(|it| it == region);
        let children = state
            .home()
            .into_iter()
            .flat_map(|it| it.introduced())
            .filter(|(name, it)| it.relation == Relation::Child && is_wanted(name));
        let regions: Vec<_> = children
            .filter(|_| actor.is_operator && self.config.role() == Role::Global)
            .map(|(name, _)| name.clone())
            .collect();
        outbox.unknown.extend(only.clone().filter(|it| !regions.contains(it)));
        let asks = regions.iter().map(|it| {
            self.controller.relay(it, Question::Unread { sender: actor.name.node.clone() }, false)
        });
        for (region, answer) in regions.iter().zip(join_all(asks).await) {
            match answer {
                // A region speaks only for itself.
                Ok(Answer::Unread(unread)) => outbox.unread.extend(
                    unread
                        .into_iter()
                        .filter(|it| it.to.region == *region && it.waits_in == *region),
                ),
                _ => outbox.unknown.push(region.clone()),
            }
        }
        let name = actor.name.node.clone();
        let own =
            actor.key.map_or(Mailbox::Controller(name.clone()), |id| Mailbox::Agent { name, id });
        outbox.inbox =
            self.outboxes.as_ref().ok_or(Obstacle::OnlyJoining)?.waiting_for(own).await?;
        outbox.unread.retain(|it| is_wanted(&it.to.region));
        outbox.unread.sort_unstable_by(|a, b| (&a.to.region, a).cmp(&(&b.to.region, b)));
        Ok(outbox)
    }
}
