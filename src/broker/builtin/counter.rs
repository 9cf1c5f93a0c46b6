//! Serves one agent's calls.

use std::sync::Arc;

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio_util::sync::CancellationToken;

use super::{Office, caller::reply_bytes, sorting::Mailbox};
use crate::{
    identity::{KeyId, Label},
    link::Lane,
    wire::{self, Call, Mail, MailError},
};

const MAX_CALLS: usize = 512;

pub(super) async fn serve(office: Arc<Office>, name: Label, id: KeyId, mut lane: Lane) {
    let (office, mailbox) = (&office, &Mailbox::Agent { name, id });
    let (mut calls, mut fetch) = (FuturesUnordered::new(), CancellationToken::new());
    loop {
        tokio::select! {
            Some(reply) = calls.next() => {
                if lane.outgoing.send(reply).await.is_err() {
                    return;
                }
            }
            parcel = lane.incoming.recv(), if calls.len() < MAX_CALLS => {
                let Some(parcel) = parcel else { return };
                let Ok(Mail::Call { number, call }) = wire::decode(&parcel.bytes) else { return };
                let replaced = matches!(call, Call::Fetch { .. }).then(|| {
                    std::mem::take(&mut fetch).cancel();
                    fetch.clone()
                });
                calls.push(async move {
                    let answer = office.answer(mailbox, call);
                    let answer = match replaced {
                        Some(replaced) => replaced.run_until_cancelled(answer).await,
                        None => Some(answer.await),
                    };
                    drop(parcel);
                    reply_bytes(number, answer.unwrap_or_else(|| Err(MailError::unavailable("a newer fetch took its place"))))
                });
            }
        }
    }
}
