//! The local users that a service's key is given to.

use meshjoin_proto::identity::LocalUser;
use nix::unistd::{User, geteuid};
use rustix::thread::{CapabilitySet, capabilities};

/// Why a user cannot have a service's files.
#[derive(Debug, thiserror::Error)]
pub enum UserError {
    #[error("there is no user called {0}; create it there, or give its number")]
    Unknown(LocalUser),
    #[error(
        "meshjoin may not give a file to the user {0}; run it as root or with CAP_CHOWN, as the packaged service does, or set files = false and use the workload socket"
    )]
    NotPermitted(LocalUser),
}

/// It blocks.
pub fn user_id(user: &LocalUser) -> Result<u32, UserError> {
    let known = || User::from_name(user.as_str()).ok().flatten().map(|it| it.uid.as_raw());
    // To chown, the highest number means "as it is".
    user.as_str()
        .parse()
        .ok()
        .or_else(known)
        .filter(|id| *id != u32::MAX)
        .ok_or_else(|| UserError::Unknown(user.clone()))
}

/// The id of a user to whom this process can give a file. It blocks.
pub fn file_owner(user: &LocalUser) -> Result<u32, UserError> {
    let id = user_id(user)?;
    let may = id == geteuid().as_raw() || may_give_files();
    may.then_some(id).ok_or_else(|| UserError::NotPermitted(user.clone()))
}

pub(super) fn may_give_files() -> bool {
    capabilities(None).is_ok_and(|it| it.effective.contains(CapabilitySet::CHOWN))
}
