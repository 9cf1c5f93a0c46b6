//! An agent's way to its controller's built-in broker: calls on whichever link it has.

use std::sync::Arc;

use meshjoin_proto::{
    link::Neighbour,
    wire::{self, Mail, Reply},
};
use tokio::sync::watch;

use super::{
    Broker, Calls,
    client::{Client, Line},
    reply_bytes,
};
use crate::{
    Context,
    link::{Channels, Lane},
};

pub fn connect(context: &Arc<Context>) -> (Arc<dyn Broker>, Arc<dyn Channels>) {
    let (calls, current) = watch::channel(None);
    (
        Client::start(context, Line::Link(current)),
        Arc::new(CurrentLink { context: context.clone(), calls }),
    )
}

struct CurrentLink {
    context: Arc<Context>,
    calls: watch::Sender<Option<Arc<Calls>>>,
}

impl Channels for CurrentLink {
    fn open(self: Arc<Self>, _: Neighbour, Lane { mut incoming, outgoing }: Lane) {
        let calls = Arc::new(Calls::new(outgoing.clone()));
        self.calls.send_replace(Some(calls.clone()));
        self.context.spawn(async move {
            while let Some(parcel) = incoming.recv().await {
                match wire::decode(&parcel.bytes) {
                    Ok(Mail::Reply { number, reply }) => calls.hear(number, reply),
                    Ok(Mail::Call { number, .. }) => {
                        _ = outgoing.try_send(reply_bytes(number, Ok(Reply::Unsupported)))
                    }
                    Ok(Mail::Unknown(_)) | Err(_) => {}
                }
            }
            calls.hang_up();
        });
    }
}
