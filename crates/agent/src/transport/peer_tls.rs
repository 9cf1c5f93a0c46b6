//! rustls configurations for a program's own connections to other members.

use std::sync::Arc;

use meshjoin_proto::{
    identity::Identity,
    state::StoredState,
    trust::{Leaf, TrustError, verify_peer},
};
use parking_lot::Mutex;
use rustls::{
    CertificateError, ClientConfig, CommonState, Error, OtherError, ServerConfig, SignatureScheme,
    client::ResolvesClientCert,
    pki_types::ServerName,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use super::tls::{self, Policy};
use crate::{Clock, Context, StateHandle};

/// Reads the node's present certificate and trust at every handshake.
#[derive(Clone, Debug)]
pub struct PeerTls {
    state: StateHandle,
    clock: Clock,
    loaded: Arc<Mutex<Option<Loaded>>>,
}

/// With the record that it was made from.
type Loaded = (Arc<StoredState>, Arc<CertifiedKey>);

impl PeerTls {
    pub fn new(Context { state, clock, .. }: &Context) -> Self {
        Self { state: state.clone(), clock: clock.clone(), loaded: Arc::default() }
    }

    pub fn client_config(&self) -> ClientConfig {
        tls::client_config(self.clone(), Arc::new(self.clone()))
    }

    pub fn server_config(&self) -> ServerConfig {
        tls::server_config(self.clone(), Arc::new(self.clone()))
    }

    /// Who is at the other end of a finished handshake, by the trust of this moment.
    pub fn peer(&self, connection: &CommonState) -> Result<Identity, TrustError> {
        let chain = connection.peer_certificates().filter(|_| !connection.is_handshaking());
        self.verify(chain.and_then(<[_]>::first).ok_or(TrustError::Profile("there is none"))?)
    }

    pub fn verify(&self, der: &[u8]) -> Result<Identity, TrustError> {
        let (leaf, record) = (Leaf::read(der.into())?, self.state.get());
        let bundle = record
            .bundle
            .as_ref()
            .ok_or_else(|| TrustError::UnknownRegion(leaf.identity.region.clone()))?;
        verify_peer(&leaf, bundle, record.pins(), self.clock.now())?;
        Ok(leaf.identity)
    }

    fn current(&self) -> Option<Arc<CertifiedKey>> {
        let state = self.state.get();
        let (leaf, key) = state.credential()?;
        let mut loaded = self.loaded.lock();
        if loaded.as_ref().is_none_or(|(of, _)| !Arc::ptr_eq(of, state.stored())) {
            // For a peer that has only the root.
            let delegation = state.bundle.as_ref().and_then(|it| it.chain(leaf).delegation);
            *loaded = Some((
                state.stored().clone(),
                tls::certified(
                    key,
                    &Vec::from_iter([leaf.der.clone()].into_iter().chain(delegation)),
                )
                .into(),
            ));
        }
        loaded.as_ref().map(|(_, key)| key.clone())
    }
}

impl Policy for PeerTls {
    fn check(&self, leaf: &[u8], _: usize, server_name: Option<&ServerName>) -> Result<(), Error> {
        let identity = self.verify(leaf).map_err(|error| match error {
            TrustError::Revoked => CertificateError::Revoked,
            TrustError::Expired(_) => CertificateError::Expired,
            TrustError::NotYetValid(_) => CertificateError::NotValidYet,
            TrustError::UnknownIssuer(_) | TrustError::UnknownRegion(_) | TrustError::NotPinned => {
                CertificateError::UnknownIssuer
            }
            other => CertificateError::Other(OtherError(Arc::new(other))),
        })?;
        // Only the name in the mesh counts, which no other region can have been granted.
        match server_name {
            None => Ok(()),
            Some(ServerName::DnsName(name))
                if name
                    .as_ref()
                    .trim_end_matches('.')
                    .eq_ignore_ascii_case(&identity.dns_name()) =>
            {
                Ok(())
            }
            Some(_) => Err(CertificateError::NotValidForName.into()),
        }
    }
}

impl ResolvesServerCert for PeerTls {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.current()
    }
}

impl ResolvesClientCert for PeerTls {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.current()
    }

    fn has_certs(&self) -> bool {
        true
    }
}
