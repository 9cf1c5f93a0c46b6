//! Where a letter may come from, where it goes, and what happens if it cannot get there.
//!
//! These rules hold for both brokers. They use no store, no socket and no clock.

use std::{collections::HashSet, fmt::Display};

use sha2::{Digest, Sha256};

use super::repeats::LastBatch;
use crate::{
    identity::{Blob, FullName, Label, Text},
    trust::{Bundle, Route},
    wire::{Letter, MailError, MessageId, MessageKind, Relation},
};

const MAX_HOPS: u8 = 32;

pub const EXPIRED: &str = "it was unread for 7 days";
pub const RECIPIENT_REVOKED: &str = "the recipient was revoked";
pub const RECIPIENT_GONE: &str = "the recipient is no longer a member";
pub const REGION_GONE: &str = "its region is no longer part of this mesh";

pub fn knows_region(bundle: Option<&Bundle>, region: &Label) -> bool {
    bundle.is_some_and(|it| it.get(region).is_some())
}

/// What one neighbour may bring to this controller.
pub struct ForwardRules<'a> {
    home: &'a FullName,
    neighbour: &'a Label,
    /// `None` if the bundle does not hold the neighbour.
    relation: Option<Relation>,
    senders: HashSet<Label>,
}

impl<'a> ForwardRules<'a> {
    pub fn of(bundle: Option<&Bundle>, home: &'a FullName, neighbour: &'a Label) -> Self {
        let (mut senders, routes) =
            bundle.map(|it| (it.behind(neighbour), it.routes())).unwrap_or_default();
        // What another neighbour or one of its own regions sends comes over that one's link.
        let is_anothers = |region: &Label, route: &Route| {
            route.via != *neighbour
                && (route.via == *region
                    || (route.via == route.introducer && route.relation == Relation::Child))
        };
        senders.retain(|region| routes.get(region).is_some_and(|it| !is_anothers(region, it)));
        let route = routes.get(neighbour).filter(|it| it.via == *neighbour);
        Self { home, neighbour, relation: route.map(|it| it.relation), senders }
    }

    /// `None` if the letter is to be stored now. It has this hop counted, and `earlier` has the
    /// refusals of those before it in its batch.
    pub fn answer(
        &self,
        letter: &Letter,
        key: &Blob,
        last: &LastBatch,
        earlier: &[Option<MailError>],
    ) -> Option<Result<(), MailError>> {
        last.outcome_of(key).or_else(|| self.check(letter, earlier).err().map(Err))
    }

    fn check(&self, letter: &Letter, earlier: &[Option<MailError>]) -> Result<(), MailError> {
        let Self { home, neighbour, .. } = self;
        let refused = |why: String| Err(MailError::Refused(Text::new(why)));
        let is_dead_end =
            self.relation == Some(Relation::Parent) && letter.to.region != home.region;
        let is_delay = |it: &&MailError| matches!(it, MailError::Unavailable(_));
        if let Some(delay) = earlier.iter().flatten().find(is_delay) {
            // What follows a delayed letter must not overtake it.
            Err(delay.clone())
        } else if self.relation.is_none() {
            Err(MailError::unavailable(format!("{home} knows no {neighbour}")))
        } else if !self.senders.contains(&letter.from.region) {
            refused(format!("{neighbour} cannot speak for {}", letter.from.region))
        } else if letter.hops > MAX_HOPS || is_dead_end {
            refused(format!("{home} has no way to {}", letter.to.region))
        } else {
            Ok(())
        }
    }
}

/// The refusal of a letter that would take the disk space that joins need.
pub fn no_room(home: &FullName, letter: &Letter) -> MailError {
    // A bridge keeps what was confirmed, and tries again. A notice from here must not wait, or
    // the letter that it replaces could never make room.
    let kind = if letter.hops == 0 { MailError::Full } else { MailError::Unavailable };
    kind(Text::new(nearly_full(home)))
}

pub fn nearly_full(home: &FullName) -> String {
    format!(
        "the disk of {home} is nearly full; free some space there, or have the waiting messages read"
    )
}

/// The problem that `status` lists for letters that do not leave.
pub fn waiting(regions: impl Display) -> String {
    format!(
        "messages for {regions} are waiting; see `meshjoin status` here and on the controllers on the way"
    )
}

/// What is owed for a letter that is dropped.
pub struct Bounce {
    /// For its sender. A notice gets none, or two could answer each other for ever.
    pub notice: Option<Letter>,
    /// For the audit log, if no notice can be stored.
    pub loss: String,
}

pub fn bounce(home: &FullName, letter: &Letter, why: impl Display) -> Bounce {
    let Letter { id, from, to, kind, .. } = letter;
    let text = format!("message {id} to {to} was not delivered: {why}");
    let notice = (*kind == MessageKind::Ordinary).then(|| {
        // The same every time, so that a second try is a repeat.
        let own_id = hashed_id(&format!("about {id} from {from} to {to}"));
        notice(own_id, home, from, MessageKind::Undelivered(*id), &text)
    });
    Bounce { notice, loss: loss(from, &text) }
}

/// A letter in the controller's own name.
pub fn notice(
    id: MessageId,
    home: &FullName,
    to: &FullName,
    kind: MessageKind,
    text: &str,
) -> Letter {
    let (from, to, body) = (home.clone(), to.clone(), text.as_bytes().into());
    Letter { id, from, to, kind, age_ms: 0, hops: 0, body }
}

/// What the audit log gets in the place of a notice.
pub fn loss(to: &FullName, text: &str) -> String {
    format!("a notice for {to}: {text}")
}

pub fn hashed_id(text: &str) -> MessageId {
    let hash = Sha256::digest(text);
    MessageId(std::array::from_fn(|i| hash[i]))
}
