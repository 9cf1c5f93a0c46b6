//! Which statements to send a neighbour. It keeps two numbers per link, whatever the mesh's size.

use std::{collections::HashMap, sync::Arc};

use crate::{
    identity::Label,
    trust::{Bundle, Held},
    wire::{Fingerprint, Frame, SignedStatement},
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
}

impl TrustSync {
    pub fn for_parent(bundle: &Bundle, is_confined: bool) -> Self {
        Self { announced: Some(bundle.removals()), is_confined, ..Self::default() }
    }

    /// The child hears the parent out first, so that it offers nothing that is merely old.
    pub fn for_child(parent_holds: Vec<(Label, Fingerprint)>) -> Self {
        Self { theirs: Some(parent_holds.into_iter().collect()), ..Self::default() }
    }

    pub fn heard_holds(&mut self, holds: Vec<(Label, Fingerprint)>) {
        (self.theirs, self.owes_answer) = (Some(holds.into_iter().collect()), true);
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
        if theirs.is_none() && self.offered.is_none_or(|offered| offered == bundle.revision()) {
            return frames;
        }
        let is_news = |held: &&Held| {
            let region = &held.statement.region;
            let has_it = theirs
                .as_ref()
                .and_then(|it| it.get(region))
                .is_some_and(|it| *it == held.fingerprint());
            let sent_it = held.statements().all(|it| received.contains(it.signed()));
            !has_it && !sent_it && (!self.is_confined || *region == bundle.home().statement.region)
        };
        let news = bundle.changed_since(self.offered.filter(|_| theirs.is_none())).filter(is_news);
        let (mut statements, mut bytes) = (Vec::new(), 0);
        for statement in news.flat_map(Held::statements) {
            if bytes > BATCH_BYTES {
                frames.push(Frame::Trust {
                    statements: std::mem::take(&mut statements),
                    is_answer: false,
                });
                bytes = 0;
            }
            bytes += statement.size();
            statements.push(statement.signed().clone());
        }
        if is_answer || !statements.is_empty() {
            frames.push(Frame::Trust { statements, is_answer });
        }
        self.offered = Some(bundle.revision());
        frames
    }
}
