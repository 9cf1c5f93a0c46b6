//! Where a letter goes and whether it is taken, decided inside one ledger transaction.

use std::sync::Arc;

use bytesize::ByteSize;

use super::{
    BATCH_BYTES, BATCH_LETTERS,
    accepting::{self, NOT_ACCEPTED},
    quota,
    repeats::RepeatKey,
    routing,
};
use crate::{
    control::{ControllerConfig, Inputs, catching_up},
    identity::{Blob, FullName, KeyId, Label, Text, Tier, Time},
    ledger::{AuditEntry, AuditEvent, LedgerError, Standing, Stored, Txn, charge_for, repeat_key},
    state::NodeState,
    wire::{Letter, MAX_MESSAGE_LEN, MailError, MessageId, MessageKind},
};

pub(super) const AGENT_QUEUE: &str = "agent/";
pub const REGION_QUEUE: &str = "region/";

/// Another region could invent senders, so all of its own together get this many ceilings.
const REGION_SHARE: u64 = 16;

/// The owner of an inbox on this controller.
#[derive(Clone, Debug)]
pub enum Mailbox {
    Agent { name: Label, id: KeyId },
    Controller(Label),
}

impl Mailbox {
    pub fn name(&self) -> &Label {
        let (Self::Agent { name, .. } | Self::Controller(name)) = self;
        name
    }

    /// An agent's goes by its key, so that whoever gets its name later does not get its mail.
    pub fn queue(&self) -> String {
        match self {
            Self::Agent { id, .. } => format!("{AGENT_QUEUE}{id}"),
            Self::Controller(name) => format!("controller/{name}"),
        }
    }
}

/// Problems have an account for each reader, with a ceiling and no quota. So one reader's cannot
/// stop their author from writing to others, and a forged one cannot stop its reader.
fn payer_of(letter: &Letter) -> String {
    match letter.kind {
        MessageKind::Ordinary => letter.from.to_string(),
        _ => format!("notices for {}", letter.to),
    }
}

type Outcome<T = ()> = Result<Result<T, MailError>, LedgerError>;

/// A transaction, as the built-in broker uses it.
pub struct MailTxn<'a, 'b> {
    pub txn: &'a mut Txn<'b>,
    /// This controller.
    pub home: FullName,
    pub(super) state: Arc<NodeState>,
    pub(super) limit: u64,
    config: Arc<ControllerConfig>,
    pub now: Time,
}

impl<'a, 'b> MailTxn<'a, 'b> {
    pub fn new(txn: &'a mut Txn<'b>, at: &Inputs) -> Self {
        Self {
            txn,
            home: at.config.ca.identity.full_name(),
            state: at.state.clone(),
            limit: at.config.storage_limit,
            config: at.config.clone(),
            now: at.now,
        }
    }

    pub fn knows_region(&self, region: &Label) -> bool {
        routing::knows_region(self.state.bundle.as_ref(), region)
    }

    fn queue_for(&mut self, to: &FullName) -> Outcome<String> {
        let authority = self.txn.authority()?;
        if to.region != self.home.region {
            let queue = || format!("{REGION_QUEUE}{}", to.region);
            return Ok(self.knows_region(&to.region).then(queue).ok_or_else(|| {
                catching_up::unless_early(&authority, MailError::UnknownRegion(to.clone()))
            }));
        }
        if self.txn.controller(&to.node).is_some() {
            return Ok(Ok(Mailbox::Controller(to.node.clone()).queue()));
        }
        let member = self
            .txn
            .holder_of(&to.node)?
            .filter(|row| row.tier == Tier::Agent && row.standing == Standing::Approved);
        Ok(member.map(|row| Mailbox::Agent { name: row.name, id: row.id }.queue()).ok_or_else(
            || catching_up::unless_early(&authority, MailError::UnknownRecipient(to.clone())),
        ))
    }

    /// A letter from the owner of an inbox here, who can name no other sender.
    pub fn post(&mut self, sender: &Mailbox, id: MessageId, to: FullName, body: Blob) -> Outcome {
        if matches!(sender, Mailbox::Agent { id, .. } if self.txn.authority()?.statement().has_revoked(*id))
        {
            return Ok(Err(MailError::Revoked));
        }
        let from = FullName { node: sender.name().clone(), region: self.home.region.clone() };
        self.take(&Letter { id, from, to, kind: MessageKind::Ordinary, age_ms: 0, hops: 0, body })
    }

    /// A letter whose sender has been checked. A repeat succeeds and stores nothing.
    pub fn take(&mut self, letter: &Letter) -> Outcome {
        let key = self.key_of(letter);
        if letter.body.len() > MAX_MESSAGE_LEN {
            return Ok(Err(MailError::TooLarge));
        } else if self.txn.has_seen(&key)? {
            return Ok(Ok(()));
        }
        let queue = match self.queue_for(&letter.to)? {
            Ok(queue) => queue,
            Err(unknown) => return Ok(Err(unknown)),
        };
        let (payer, is_foreign) = (payer_of(letter), letter.from.region != self.home.region);
        let region_account = is_foreign.then(|| format!("*.{}", letter.from.region));
        if self.is_owed(letter)? {
            self.store(&queue, letter, (&letter.to.to_string(), None))?;
        } else if let Some(refusal) = self.objection(letter, region_account.as_deref())? {
            return Ok(Err(refusal));
        } else if !self.is_accepted(letter)? {
            if is_foreign {
                return Ok(Err(MailError::Refused(Text::new(NOT_ACCEPTED))));
            }
            let routing::Bounce { notice, loss } =
                routing::bounce(&self.home, letter, NOT_ACCEPTED);
            self.notify(notice, loss)?;
        } else {
            self.store(&queue, letter, (&payer, region_account.as_deref()))?;
        }
        Ok(Ok(()))
    }

    fn is_accepted(&mut self, letter: &Letter) -> Result<bool, LedgerError> {
        if letter.kind != MessageKind::Ordinary || letter.to.region != self.home.region {
            return Ok(true);
        }
        let list = accepting::list_of(self.txn, &self.config, &letter.to.node)?;
        accepting::accepts(self.txn, &self.home.region, &list, &letter.from)
    }

    /// The next letters of an inbox. Those from before its owner's `accept_from`, and those of a revoked
    /// operator, go back to their senders instead. `None` if there were only such, so that there may be more.
    pub fn fetch(
        &mut self,
        mailbox: &Mailbox,
        after: u64,
    ) -> Result<Option<Vec<Stored>>, LedgerError> {
        let letters =
            self.txn.letters(&mailbox.queue(), after, BATCH_LETTERS, BATCH_BYTES, self.now)?;
        if letters.is_empty() {
            return Ok(Some(letters));
        }
        let (list, mut taken) =
            (accepting::list_of(self.txn, &self.config, mailbox.name())?, Vec::new());
        for stored in letters {
            let Letter { kind, from, .. } = &stored.letter;
            if *kind != MessageKind::Ordinary {
                taken.push(stored);
            } else if accepting::is_from_revoked(&self.state, &stored.letter, self.now) {
                self.bounce(&stored, accepting::SENDER_REVOKED)?;
            } else if accepting::accepts(self.txn, &self.home.region, &list, from)? {
                taken.push(stored);
            } else {
                self.bounce(&stored, NOT_ACCEPTED)?;
            }
        }
        Ok(Some(taken).filter(|it| !it.is_empty()))
    }

    pub fn key_of(&self, letter: &Letter) -> Blob {
        RepeatKey::of(letter, &self.home.region).in_ledger()
    }

    /// Whether this is the notice about a message that its recipient did send from here. That
    /// goes on the recipient's account, so that causing notices costs nobody else.
    fn is_owed(&mut self, letter: &Letter) -> Result<bool, LedgerError> {
        match letter.kind {
            MessageKind::Undelivered(about)
                if letter.body.len() <= 2048 && letter.to.region == self.home.region =>
            {
                self.txn.has_seen(&repeat_key(about, &letter.to, 0))
            }
            _ => Ok(false),
        }
    }

    fn objection(
        &mut self,
        letter: &Letter,
        region_account: Option<&str>,
    ) -> Result<Option<MailError>, LedgerError> {
        let (sender, controller, charge) = (&letter.from, &self.home, charge_for(&letter.body));
        let (account, ceiling) = (self.txn.account(&payer_of(letter))?, quota::ceiling(self.limit));
        let full = |text: String| Ok(Some(MailError::Full(Text::new(text))));
        if account.marks.is_stopped {
            Ok(Some(MailError::Stopped { sender: sender.clone(), controller: controller.clone() }))
        } else if account.bytes + charge > ceiling {
            full(format!(
                "{sender} may have at most {} waiting on {controller}; send again once some is read, or raise storage_limit",
                ByteSize(ceiling)
            ))
        } else if let Some(name) = region_account
            && self.txn.account(name)?.bytes + charge > REGION_SHARE * ceiling
        {
            full(format!(
                "the region {} has too much waiting on {controller}; send again once some is read",
                sender.region
            ))
        } else if self.txn.room()? < charge {
            Ok(Some(routing::no_room(controller, letter)))
        } else {
            Ok(None)
        }
    }

    fn store(
        &mut self,
        queue: &str,
        letter: &Letter,
        accounts: (&str, Option<&str>),
    ) -> Result<(), LedgerError> {
        self.txn.store_letter(queue, letter, self.key_of(letter), accounts, self.now)
    }

    /// Writes to a sender about its quota.
    pub fn warn(&mut self, to: &FullName, text: &str) -> Result<(), LedgerError> {
        let notice =
            routing::notice(MessageId::new(self.now), &self.home, to, MessageKind::Quota, text);
        self.notify(Some(notice), routing::loss(to, text))
    }

    /// Drops a letter that cannot be delivered, and tells its sender or, failing that, the audit log.
    pub fn bounce(
        &mut self,
        stored: &Stored,
        why: impl std::fmt::Display,
    ) -> Result<(), LedgerError> {
        if !self.txn.remove_letter(stored.queue.as_str(), stored.slot())? {
            return Ok(());
        }
        let routing::Bounce { notice, loss } = routing::bounce(&self.home, &stored.letter, why);
        self.notify(notice, loss)
    }

    fn notify(&mut self, notice: Option<Letter>, loss: String) -> Result<(), LedgerError> {
        match notice {
            Some(notice) if self.store_notice(&notice)? => Ok(()),
            _ => self.txn.audit(&AuditEntry::new(self.now, AuditEvent::Undelivered, loss)),
        }
    }

    /// Returns whether it is stored, now or from before.
    fn store_notice(&mut self, notice: &Letter) -> Result<bool, LedgerError> {
        let to = &notice.to;
        let region_account = (to.region != self.home.region).then(|| format!("*.{}", to.region));
        let is_owed = region_account.is_none() && notice.kind != MessageKind::Quota;
        let payer = if is_owed { to.to_string() } else { payer_of(notice) };
        // Another region could cause notices without end, and never fetch them.
        let has_room = region_account.is_none()
            || self.objection(notice, region_account.as_deref())?.is_none();
        match self.queue_for(to)? {
            Ok(_) if self.txn.has_seen(&self.key_of(notice))? => Ok(true),
            Ok(queue) if has_room => {
                self.store(&queue, notice, (&payer, region_account.as_deref())).map(|()| true)
            }
            _ => Ok(false),
        }
    }
}
