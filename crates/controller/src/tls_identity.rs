//! What a controller presents on the mesh port, in both directions.

use meshjoin_agent::transport::{Acceptor, Dialer};
use meshjoin_proto::trust::{ParentChain, TrustError};
use parking_lot::RwLock;

use crate::ledger::Ledger;

#[derive(Clone)]
pub(crate) struct TlsIdentity {
    pub chain: ParentChain,
    pub acceptor: Acceptor,
    pub dialer: Dialer,
}

pub(crate) struct TlsIdentities {
    ledger: Ledger,
    current: RwLock<TlsIdentity>,
}

impl TlsIdentities {
    pub fn new(ledger: Ledger) -> Result<Self, TrustError> {
        Ok(Self { current: issue(&ledger)?.into(), ledger })
    }

    /// Checked at every connection, because a member that has heard of a new CA accepts no other.
    pub fn current(&self) -> TlsIdentity {
        let (held, ledger, at) = (self.current.read().clone(), &self.ledger, self.ledger.inputs());
        if !ledger.view().authority.may_listen_with(
            &held.chain,
            &at.config.ca,
            at.state.key().public(),
            at.now,
        ) && let Ok(new) = issue(ledger)
        {
            *self.current.write() = new.clone();
            return new;
        }
        held
    }
}

fn issue(ledger: &Ledger) -> Result<TlsIdentity, TrustError> {
    let (at, authority) = (ledger.inputs(), ledger.view().authority.clone());
    let (key, chain) =
        (at.state.key(), authority.listener_chain(&at.config.ca, at.state.key().public(), at.now)?);
    Ok(TlsIdentity {
        chain: ParentChain::read(&chain)
            .map_err(|_| TrustError::Profile("it is not a listener's"))?,
        acceptor: Acceptor::new(key, &chain),
        dialer: Dialer::new(key, &chain),
    })
}
