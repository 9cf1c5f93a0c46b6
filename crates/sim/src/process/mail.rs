//! Drives the built-in broker between controllers.

use std::time::{Duration, Instant};

use meshjoin_proto::{
    ledger::{LedgerError, Stored},
    link::{Link, Neighbour},
    mail::{Bridge, MailTxn},
    wire::{self, Call, Frame, Mail, MailError, Reply},
};

use super::{Io, Process};
use crate::network::Socket;

const RETRY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Forwarding {
    /// The batch that awaits its reply.
    batch: Vec<Stored>,
    last_queue: String,
    not_before: Option<Instant>,
}

fn bridge(link: &impl Link) -> Option<Bridge> {
    match link.neighbour() {
        Neighbour::Region { name, relation } => Some(Bridge { name, relation }),
        _ => None,
    }
}

fn send(socket: &Socket, mail: &Mail) {
    socket.send(&Frame::Mail { piece: wire::encode(mail).into(), is_last: true });
}

impl Process {
    pub fn with_mail<T>(
        &mut self,
        io: &Io,
        work: impl FnOnce(&mut MailTxn) -> Result<T, LedgerError>,
    ) -> Result<T, LedgerError> {
        self.decide(io, |txn, at| work(&mut MailTxn::new(txn, at)))
    }

    fn has_mail(&self) -> bool {
        self.controller.as_ref().is_some_and(|it| it.has_mail)
    }

    pub(super) fn forward(
        &mut self,
        socket: &Socket,
        link: &impl Link,
        own: &mut Forwarding,
        io: &Io,
    ) {
        let may = self.has_mail()
            && own.batch.is_empty()
            && own.not_before.is_none_or(|it| it <= io.now.instant);
        let Some(bridge) = may.then(|| bridge(link)).flatten() else { return };
        own.batch =
            self.with_mail(io, |mail| bridge.next_batch(mail, &own.last_queue)).unwrap_or_default();
        if let Some(first) = own.batch.first() {
            own.last_queue = first.queue.to_string();
            send(
                socket,
                &Mail::Call {
                    number: 0,
                    call: Call::Forward(own.batch.iter().map(|it| it.letter.clone()).collect()),
                },
            );
        }
    }

    pub(super) fn take_mail(
        &mut self,
        socket: &Socket,
        link: &impl Link,
        own: &mut Forwarding,
        mail: Mail,
        io: &Io,
    ) {
        match (mail, bridge(link)) {
            (Mail::Call { number, call: Call::Forward(letters) }, Some(bridge)) => {
                let outcomes = self.with_mail(io, |mail| bridge.receive(mail, &letters));
                send(
                    socket,
                    &Mail::Reply {
                        number,
                        reply: outcomes.map(Reply::Forwarded).map_err(MailError::unavailable),
                    },
                );
            }
            (Mail::Reply { reply, .. }, _) => {
                let batch = std::mem::take(&mut own.batch);
                own.not_before = Some(io.now.instant + RETRY);
                if let Ok(Reply::Forwarded(outcomes)) = reply {
                    let _ = self.with_mail(io, |mail| Bridge::settle(mail, &batch, &outcomes));
                }
            }
            _ => unreachable!("only controllers send each other mail here"),
        }
    }

    pub(super) fn sweep_mail(&mut self, io: &Io) -> Result<(), LedgerError> {
        let mut done = self.has_mail().then(String::new);
        while done.is_some() && self.with_mail(io, |mail| mail.return_expired())? {}
        while let Some(after) = done {
            done = self.with_mail(io, |mail| mail.return_orphans(after))?;
        }
        Ok(())
    }
}
