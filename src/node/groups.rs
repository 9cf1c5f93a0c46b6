//! Group messages. Each copy is an ordinary message, so the quota and both brokers apply as ever.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use meshjoin_proto::{
    control::commands::Command,
    identity::{Blob, FullName, Label, Labels, Target},
    mail::accepting::NOT_ACCEPTED,
    wire::Relation,
};

use super::{Inner, Obstacle, mail::UNCONFIRMED, remote::Report};
use crate::admin::{FailedCopy, FailedRegion, Failure, GroupSent, Regions, SentCopy};

const AT_ONCE: usize = 16;

/// Each recipient, with whether it takes this node's messages.
type Group = BTreeMap<FullName, bool>;

impl Inner {
    pub(super) async fn send_to_group(
        &self,
        labels: Labels,
        regions: Regions,
        body: Blob,
        patience: Duration,
    ) -> Result<GroupSent, Failure> {
        let (mut report, is_away) = (GroupSent::default(), &AtomicBool::new(false));
        let group = self.find_group(&labels, regions, &mut report.failed_regions).await?;
        let send = |(to, is_accepted): (FullName, bool)| {
            let (target, body) =
                (Target { node: to.node.clone(), region: Some(to.region.clone()) }, body.clone());
            async move {
                let outcome = match (is_accepted, is_away.load(Ordering::Relaxed)) {
                    (false, _) => Err(Failure::new(1, NOT_ACCEPTED)),
                    (_, true) => {
                        Err(Failure::new(1, "it was not tried, since the controller is away"))
                    }
                    _ => self.send(target, body, patience).await,
                };
                is_away.fetch_or(
                    outcome.as_ref().is_err_and(|it| it.code == UNCONFIRMED),
                    Ordering::Relaxed,
                );
                (to, outcome)
            }
        };
        let mut copies = stream::iter(group).map(send).buffered(AT_ONCE);
        while let Some((to, outcome)) = copies.next().await {
            match outcome {
                Ok((id, _)) => report.sent.push(SentCopy { to, id }),
                Err(failure) if failure.code == UNCONFIRMED => report.unconfirmed.push(to),
                Err(failure) => report.failed.push(FailedCopy { to, error: failure.message }),
            }
        }
        Ok(report)
    }

    async fn find_group(
        &self,
        labels: &Labels,
        regions: Regions,
        failed: &mut Vec<FailedRegion>,
    ) -> Result<Group, Failure> {
        let state = self.context.state.get();
        let home = state.home().ok_or(Obstacle::NotJoined)?;
        let children: Vec<_> = home
            .introduced()
            .filter(|(_, it)| it.relation == Relation::Child)
            .map(|(name, _)| name.clone())
            .collect();
        let (first, others) = match regions {
            Regions::One(region) => (region.unwrap_or_else(|| home.region.clone()), Vec::new()),
            Regions::All => (home.region.clone(), children.clone()),
        };
        let mut group = self.group_in(labels, &first).await?;
        let ask = |region: Label| async move { (self.group_in(labels, &region).await, region) };
        let (count, mut answers) = (others.len(), stream::iter(others).map(ask).buffered(AT_ONCE));
        while let Some((answer, region)) = answers.next().await {
            match answer {
                Ok(more) => group.extend(more),
                Err(failure) => failed.push(FailedRegion { region, error: failure.message }),
            }
        }
        if group.is_empty() && failed.is_empty() {
            let with = if labels.is_empty() { String::new() } else { format!(" with {labels}") };
            let place = if count == 0 { first.to_string() } else { "the fleet".into() };
            let step = if count == 0 && first == home.region && !children.is_empty() {
                "add --region or --all-regions"
            } else {
                "`meshjoin members --all` lists them"
            };
            return Err(Failure::new(
                1,
                format!("{place} has no agent{with}, so nothing was sent; {step}"),
            ));
        }
        Ok(group)
    }

    async fn group_in(&self, labels: &Labels, region: &Label) -> Result<Group, Failure> {
        let Report::Other(named) =
            self.command(Command::Group { labels: labels.clone() }, Some(region.clone())).await?
        else {
            return Ok(Group::new());
        };
        Ok(own_agents(
            serde_json::from_value(named).map_err(|error| Failure::new(1, error))?,
            region,
        ))
    }
}

/// Each once. A region must not steer a message, under its sender's name, into another.
fn own_agents(named: Vec<(FullName, bool)>, region: &Label) -> Group {
    named.into_iter().filter(|(it, _)| it.region == *region).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_names_only_its_own_agents_as_a_group_and_each_once() {
        let named = ["web1.east", "db1.west", "web1.east"].map(|it| (it.parse().unwrap(), true));
        assert_eq!(
            own_agents(named.into(), &"east".parse().unwrap()),
            [("web1.east".parse().unwrap(), true)].into()
        );
    }
}
