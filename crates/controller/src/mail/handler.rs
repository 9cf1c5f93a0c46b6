//! Serves one agent's calls.

use std::sync::Arc;

use futures_util::{StreamExt, stream::FuturesUnordered};
use meshjoin_agent::{
    link::{Lane, Parcel},
    mail::{ReaderEpoch, reply_bytes},
};
use meshjoin_proto::{
    identity::{KeyId, Label},
    mail::Mailbox,
    wire::{self, Call, Mail, MailError},
};
use tokio_util::sync::CancellationToken;

use super::MailStore;

const MAX_CALLS: usize = 512;

/// A reply waits for the link inside its own call. The loop never does, since the calls that it
/// polls hold shares of the ledger that every member needs.
pub(super) async fn serve(store: Arc<MailStore>, name: Label, id: KeyId, lane: Lane) {
    let (Lane { mut incoming, outgoing }, mailbox) = (lane, Mailbox::Agent { name, id });
    let reader = ReaderEpoch::default();
    let answer = async |number, call, parcel: Parcel| {
        let answer = store.answer(&mailbox, &reader, call).await;
        drop(parcel);
        let _ = outgoing.send(reply_bytes(number, answer)).await;
    };
    let answer_unless = async |replaced: CancellationToken, number, call, parcel| {
        if replaced.run_until_cancelled(answer(number, call, parcel)).await.is_none() {
            let refusal = Err(MailError::unavailable("a newer fetch took its place"));
            let _ = outgoing.send(reply_bytes(number, refusal)).await;
        }
    };
    let (mut calls, mut fetch, never) =
        (FuturesUnordered::new(), CancellationToken::new(), CancellationToken::new());
    loop {
        tokio::select! {
            Some(()) = calls.next() => {}
            parcel = incoming.recv(), if calls.len() < MAX_CALLS => {
                let Some(parcel) = parcel else { return };
                let (number, call) = match wire::decode(&parcel.bytes) {
                    Ok(Mail::Call { number, call }) => (number, call),
                    Ok(Mail::Unknown(_)) => continue,
                    _ => return,
                };
                let is_fetch = matches!(call, Call::Fetch { .. });
                if is_fetch {
                    std::mem::take(&mut fetch).cancel();
                }
                let replaced = if is_fetch { &fetch } else { &never };
                calls.push(answer_unless(replaced.clone(), number, call, parcel));
            }
        }
    }
}
