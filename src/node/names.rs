//! What any node can say about the mesh's names: where one is, and which root vouches for them.

use std::net::IpAddr;

use meshjoin_agent::store::to_pem;
use meshjoin_proto::{
    control::{NamingError, OperatorError, resolving},
    identity::{HostName, Text, TrustMode},
    state::StoredState,
    wire::Answer,
};

use super::{Error, Inner, Obstacle};

/// In PEM.
pub fn root(record: &StoredState) -> Result<String, Error> {
    let bundle = record.bundle.as_ref().ok_or(Obstacle::NotJoined)?;
    if bundle.home().statement.trust == TrustMode::Direct {
        return Err(OperatorError::from(NamingError::DirectTrust).into());
    }
    let root = bundle.top().and_then(|it| it.facts().root.as_ref()).ok_or(Obstacle::NoRoot)?;
    Ok(to_pem("CERTIFICATE", [&root.certificate]))
}

impl Inner {
    pub(super) async fn resolve(&self, name: &HostName) -> Result<Vec<IpAddr>, Error> {
        let state = self.context.state.get();
        let whole = resolving::full_name(state.bundle.as_ref().ok_or(Obstacle::NotJoined)?, name);
        match self
            .running()?
            .uplinks
            .resolve(whole.ok_or_else(|| Error::NoSuchName(name.clone()))?)
            .await
        {
            Some(Answer::Addresses(addresses)) => Ok(addresses),
            Some(Answer::NoSuchName) => Err(Error::NoSuchName(name.clone())),
            Some(Answer::TryLater(why)) => Err(Obstacle::Unresolved(name.clone(), why).into()),
            _ => Err(Obstacle::Unresolved(
                name.clone(),
                Text::new("this node's controller does not answer"),
            )
            .into()),
        }
    }

    #[cfg(feature = "dns")]
    pub(super) fn start_dns(self: &std::sync::Arc<Self>) -> Result<(), Error> {
        let Some(address) = self.config.dns.filter(|_| !self.is_one_shot) else { return Ok(()) };
        self.start_port("dns", move |this| {
            let (tcp, address) = super::builder::listen("dns", address)?;
            let udp = crate::dns::bind(address).map_err(|source| Error::Listen {
                setting: "dns",
                address,
                source,
            })?;
            this.dns.get_or_init(|| address);
            this.context.spawn_essential(crate::dns::serve(udp, tcp, this.clone()));
            Ok(())
        })
    }
}

#[cfg(feature = "dns")]
impl crate::dns::Zone for Inner {
    fn domain(&self) -> Option<meshjoin_proto::identity::Domain> {
        self.context.state.get().home().map(|it| it.domain.clone())
    }

    async fn look_up(&self, name: HostName) -> Option<Answer> {
        self.uplinks()?.resolve(name).await
    }
}
