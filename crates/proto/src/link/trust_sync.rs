//! Which statements to send a neighbour. It keeps two numbers per link, whatever the mesh's size.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use crate::{
    identity::Label,
    trust::{Bundle, Held, Statement},
    wire::{Difference, Fingerprint, Frame, OutOfTurn, SignedStatement},
};

/// Keeps a frame of many statements well under the limit.
const BATCH_BYTES: usize = 8 * 1024 * 1024;

#[derive(Debug, Default)]
pub struct TrustSync {
    /// The bundle's revision at the last offer. Nothing is offered before the neighbour has said
    /// what it holds.
    offered: Option<u64>,
    /// The bundle's removals when this side last said what it holds.
    announced: Option<u64>,
    /// What the neighbour said that it holds, until that is answered.
    theirs: Option<HashMap<Label, Fingerprint>>,
    owes_answer: bool,
    /// In direct trust an agent is told only of its own controller.
    is_confined: bool,
    /// An agent relays nothing, so it has no differences to send.
    is_to_agent: bool,
}

impl TrustSync {
    pub fn for_parent(bundle: &Bundle, is_confined: bool, is_to_agent: bool) -> Self {
        Self { announced: Some(bundle.removals()), is_confined, is_to_agent, ..Self::default() }
    }

    /// The child hears the parent out first, so that it offers nothing that is merely old.
    pub fn for_child(parent_holds: Vec<(Label, Fingerprint)>) -> Self {
        Self { theirs: Some(parent_holds.into_iter().collect()), ..Self::default() }
    }

    pub fn heard_holds(&mut self, holds: Vec<(Label, Fingerprint)>) {
        (self.theirs, self.owes_answer) = (Some(holds.into_iter().collect()), true);
    }

    /// The statements that these differences mean. If one does not fit, this side says again what it holds.
    pub fn apply(
        &mut self,
        bundle: Option<&Bundle>,
        differences: &[Difference],
    ) -> Result<Vec<Arc<SignedStatement>>, OutOfTurn> {
        let regions: BTreeSet<_> = differences.iter().map(|it| &it.region).collect();
        if regions.len() < differences.len() || (self.is_to_agent && !differences.is_empty()) {
            return Err(OutOfTurn);
        }
        let mut statements = Vec::new();
        for difference in differences {
            let Some(held) = bundle
                .and_then(|it| it.shared().find(|it| it.statement.region == difference.region))
            else {
                continue;
            };
            match held.apply(difference) {
                Some(statement) => statements.push(statement),
                None if held.statement.fingerprint() == difference.result => {}
                None => self.announced = None,
            }
        }
        Ok(statements)
    }

    /// The frames that are due. `received` has just come from the neighbour and is not sent back.
    pub fn frames(
        &mut self,
        bundle: &Bundle,
        received: &[Arc<SignedStatement>],
        was_answered: bool,
    ) -> Vec<Frame> {
        let mut frames = Vec::new();
        // A region that was dropped may have kept out another of its name, so ask again.
        if self.announced.replace(bundle.removals()) != Some(bundle.removals()) {
            frames.push(Frame::Holds(bundle.fingerprints()));
        }
        let is_answer = std::mem::take(&mut self.owes_answer);
        let theirs = self.theirs.take_if(|_| is_answer || was_answered);
        // It has lost something that this side holds, which must get back to its region.
        let refused: Vec<_> = received
            .iter()
            .filter_map(|it| bundle.get(&it.body.region).filter(|held| held.is_older_than(it)))
            .collect();
        if theirs.is_none()
            && refused.is_empty()
            && self.offered.is_none_or(|offered| offered == bundle.revision())
        {
            return frames;
        }
        let since = self.offered.filter(|_| theirs.is_none());
        let is_wanted = |held: &&Held| {
            !self.is_confined || held.statement.region == bundle.home().statement.region
        };
        let may_offer = theirs.is_some() || self.offered.is_some();
        let mut batch = Batch { frames, ..Batch::default() };
        for held in bundle.changed_since(since).filter(|_| may_offer).filter(is_wanted) {
            let base = theirs.as_ref().and_then(|it| it.get(&held.statement.region)).copied();
            let is_held = base == Some(held.statement.fingerprint())
                || received.contains(held.statement.signed())
                || refused.iter().any(|it| it.statement == held.statement);
            match base
                .and_then(|it| held.difference_from(it))
                .or_else(|| held.difference_since(since?))
            {
                _ if is_held => {}
                Some(difference) => batch.add_difference(difference),
                None => batch.add(&held.statement),
            }
            held.in_transit()
                .iter()
                .filter(|it| !self.is_to_agent && !received.contains(it.signed()))
                .for_each(|it| batch.add(it));
            if theirs.is_some() && !self.is_to_agent {
                held.displaced().for_each(|it| batch.add(it));
            }
        }
        refused.into_iter().for_each(|held| batch.add(&held.statement));
        self.offered = may_offer.then(|| bundle.revision());
        batch.finish(is_answer)
    }
}

#[derive(Default)]
struct Batch {
    frames: Vec<Frame>,
    statements: Vec<Arc<SignedStatement>>,
    differences: Vec<Difference>,
    bytes: usize,
}

impl Batch {
    fn add(&mut self, statement: &Statement) {
        self.make_room(statement.size());
        self.statements.push(statement.signed().clone());
    }

    fn add_difference(&mut self, difference: Difference) {
        self.make_room(difference.steps.iter().map(|it| it.len()).sum());
        self.differences.push(difference);
    }

    fn make_room(&mut self, bytes: usize) {
        if self.bytes > BATCH_BYTES {
            self.flush(false);
        }
        self.bytes += bytes;
    }

    fn flush(&mut self, is_answer: bool) {
        let (statements, differences) =
            (std::mem::take(&mut self.statements), std::mem::take(&mut self.differences));
        self.frames.push(Frame::Trust { statements, is_answer, differences });
        self.bytes = 0;
    }

    fn finish(mut self, is_answer: bool) -> Vec<Frame> {
        if is_answer || self.bytes > 0 {
            self.flush(is_answer);
        }
        self.frames
    }
}
