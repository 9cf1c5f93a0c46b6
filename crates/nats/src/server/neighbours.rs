//! What controllers tell each other on their link: which broker each runs, and how to bridge.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use meshjoin_agent::{
    Context,
    link::{Channels, Lane},
};
use meshjoin_proto::{
    identity::{FullName, Label, Text},
    link::Neighbour,
    record,
    wire::{self, BrokerOffer, Call, Mail, MailError, Relation, Reply},
};
use tokio::sync::watch;

use super::ports::{Password, Settled};
use crate::feed::PULL_LETTERS;

/// A global's leaf-node port, as this controller dials it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Remote {
    pub controller: FullName,
    pub address: SocketAddr,
    /// Whether its certificate has the IP address, which is what nats-server checks.
    pub is_address_certified: bool,
    pub password: Password,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum NeighbourBroker {
    Builtin,
    /// With a remote if this side dialled the link, and so dials the bridge.
    Nats(Option<Remote>),
}

/// Lets the other end log in to the leaf-node port.
struct Invitation {
    password: [u8; 16],
    certified: Vec<IpAddr>,
}

record! { Invitation { password, certified } }

pub(super) struct Neighbours {
    pub context: Arc<Context>,
    pub settled: Settled,
    /// As of each one's last link, so that a bridge outlasts a lost link.
    pub known: watch::Sender<BTreeMap<Label, NeighbourBroker>>,
}

pub(super) fn mismatch(builtin: &Label, nats: &Label) -> String {
    format!(
        "{builtin} uses the built-in broker and {nats} uses NATS, so no message passes between them; set the same broker on both"
    )
}

impl Channels for Neighbours {
    fn open(self: Arc<Self>, neighbour: Neighbour, lane: Lane) {
        if let Neighbour::Region { name, relation } = neighbour {
            let context = self.context.clone();
            context.clone().spawn(async move {
                self.meet(&context, &name, relation, lane).await;
                context.problems.set(&format!("broker of {name}"), None::<String>);
            });
        }
    }
}

impl Neighbours {
    /// Lasts as long as the link.
    async fn meet(
        &self,
        context: &Context,
        name: &Label,
        relation: Relation,
        mut lane: Lane,
    ) -> Option<()> {
        // The built-in broker answers this call, and never makes it.
        let probe = wire::encode(&Mail::Call { number: 0, call: Call::Forward(Vec::new()) });
        lane.outgoing.send(probe.clone().into()).await.ok()?;
        let first = lane.incoming.recv().await?;
        if first.bytes != probe {
            let problem = mismatch(name, &context.state.get().home()?.region);
            context.problems.set(&format!("broker of {name}"), Some(&problem));
            self.learn(name, NeighbourBroker::Builtin);
            let mut parcel = first;
            loop {
                if let Some(refusal) = refusal(&parcel.bytes, &problem) {
                    lane.outgoing.send(wire::encode(&refusal).into()).await.ok()?;
                }
                parcel = lane.incoming.recv().await?;
            }
        }
        let invitation = self.invitation(context, name).filter(|_| relation != Relation::Parent);
        lane.outgoing.send(wire::encode(&invitation).into()).await.ok()?;
        let theirs: Option<Invitation> = wire::decode(&lane.incoming.recv().await?.bytes).ok()?;
        self.learn(name, NeighbourBroker::Nats(theirs.and_then(|it| remote(context, name, it))));
        while lane.incoming.recv().await.is_some() {}
        None
    }

    fn invitation(&self, context: &Context, name: &Label) -> Option<Invitation> {
        let record = context.state.get();
        let root = record.home()?.introductions.get(name)?.root;
        let certified = record.addressed_credential()?.0.addresses.clone();
        Some(Invitation { password: self.settled.password_of(&record, name, root).0, certified })
    }

    fn learn(&self, name: &Label, new: NeighbourBroker) {
        self.known.send_if_modified(|known| known.insert(name.clone(), new.clone()) != Some(new));
    }
}

fn remote(context: &Context, name: &Label, invitation: Invitation) -> Option<Remote> {
    let link = context.parents.borrow().get(name)?.clone();
    let BrokerOffer::Nats { bridge_port, .. } = link.broker else { return None };
    let address = SocketAddr::new(link.peer.ip().to_canonical(), bridge_port?);
    let is_link_local = matches!(address.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local());
    let problem = format!(
        "NATS cannot bridge to {name} over the link-local address {address}; set parent to an address of it that is not"
    );
    context.problems.set(&format!("broker of {name}"), is_link_local.then_some(problem));
    let is_address_certified = invitation.certified.contains(&address.ip());
    Some(Remote {
        controller: link.name,
        address,
        is_address_certified,
        password: Password(invitation.password),
    })
}

/// The built-in broker returns each refused letter to its sender, with the reason.
fn refusal(parcel: &[u8], problem: &str) -> Option<Mail> {
    let Mail::Call { number, call: Call::Forward(letters) } = wire::decode(parcel).ok()? else {
        return None;
    };
    let count = letters.len().min(PULL_LETTERS);
    let refusals = vec![Some(MailError::Refused(Text::new(problem))); count];
    Some(Mail::Reply { number, reply: Ok(Reply::Forwarded(refusals)) })
}
