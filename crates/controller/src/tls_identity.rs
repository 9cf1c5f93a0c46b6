//! What a controller presents on the mesh port, in both directions.

use meshjoin_agent::transport::{Acceptor, Dialer};
use meshjoin_proto::trust::{Leaf, TrustError};
use parking_lot::RwLock;

use crate::ledger::Ledger;

#[derive(Clone)]
pub(crate) struct TlsIdentity {
    pub leaf: Leaf,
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
        let (held, ledger) = (self.current.read().clone(), &self.ledger);
        if !ledger.view().authority.may_listen_with(&held.leaf, &ledger.config().ca, ledger.now())
            && let Ok(new) = issue(ledger)
        {
            *self.current.write() = new.clone();
            return new;
        }
        held
    }
}

fn issue(ledger: &Ledger) -> Result<TlsIdentity, TrustError> {
    let ca = &ledger.config().ca;
    let chain = ledger.view().authority.listener_chain(ca, ledger.now())?;
    let leaf = Leaf::read(chain.first().cloned().unwrap_or_default())?;
    Ok(TlsIdentity {
        leaf,
        acceptor: Acceptor::new(&ca.key, &chain),
        dialer: Dialer::new(&ca.key, &chain),
    })
}
