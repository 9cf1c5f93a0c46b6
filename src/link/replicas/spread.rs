//! Which replica a member should use.

use sha2::{Digest, Sha256};

use crate::{identity::KeyId, wire::Replica};

/// Rendezvous hashing: members spread evenly, and when a replica comes or goes only its share moves.
pub(in crate::link) fn preferred(member: KeyId, replicas: &[Replica]) -> Option<&Replica> {
    let weight = |replica: &&Replica| {
        Sha256::new().chain_update(member.0).chain_update(replica.name.as_str()).finalize()
    };
    replicas.iter().filter(|it| !it.addresses.is_empty()).max_by_key(weight)
}
