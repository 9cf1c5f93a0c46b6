//! What needs someone's attention, in a controller's region and in those below it. The page and the metrics both go by it.

use meshjoin_agent::hook::HookError;
use meshjoin_proto::{
    identity::{Text, Tier, Time},
    wire::{Member, MemberState},
};

use super::RegionList;

#[derive(Default)]
pub struct Concerns<'a> {
    /// Regions and peers without a link.
    pub silent: Vec<&'a Member>,
    /// Operators are never among them, since a laptop may be shut.
    pub offline: Vec<&'a Member>,
    pub pending: Vec<&'a Member>,
    pub expiring: Vec<&'a Member>,
    /// What online members say of themselves.
    pub hooks: Vec<(&'a Member, &'a Text)>,
    pub problems: Vec<(&'a Member, &'a Text)>,
    pub online: usize,
    /// The agents of silent regions.
    pub unknown: usize,
    /// Regions and peers with a link.
    pub regions_online: usize,
}

/// Whether it should be online.
pub fn is_expected(member: &Member) -> bool {
    member.operator.is_none()
        && matches!(member.state, MemberState::Online | MemberState::Offline | MemberState::Unknown)
}

impl<'a> Concerns<'a> {
    pub fn of(own: &'a [Member], regions: &'a [RegionList], now: Time) -> Self {
        let (mut all, listed) =
            (Self::default(), regions.iter().flat_map(|it| it.members.as_deref()).flatten());
        for member in own.iter().chain(listed) {
            let (state, is_expected) = (member.state, is_expected(member));
            match (member.tier, state) {
                (_, MemberState::Pending) => all.pending.push(member),
                _ if !is_expected => {}
                (Tier::Agent, MemberState::Online) => all.online += 1,
                (Tier::Agent, MemberState::Offline) => all.offline.push(member),
                (Tier::Agent, _) => all.unknown += 1,
                (_, MemberState::Online) => all.regions_online += 1,
                _ => all.silent.push(member),
            }
            if is_expected
                && member.tier == Tier::Agent
                && state != MemberState::Unknown
                && member.overdue_at.is_some_and(|it| it < now)
            {
                all.expiring.push(member);
            }
            for problem in member.problems.iter().filter(|_| state == MemberState::Online) {
                if HookError::is_in(problem.as_str()) { &mut all.hooks } else { &mut all.problems }
                    .push((member, problem));
            }
        }
        all
    }
}
