//! What is done to a node that is not running. Every function here blocks.

use std::path::Path;

use meshjoin_agent::store::{CertsDir, StateDir, StoreError};
use meshjoin_proto::{
    control::OperatorError,
    identity::{Label, Role},
};
use nix::unistd::Group;

use super::{Error, status};
use crate::{
    admin::Status,
    config::{Config, ConfigError},
};

/// A group by name or number.
pub fn group_id(name: &str) -> Result<u32, ConfigError> {
    let known = || Group::from_name(name).ok().flatten().map(|group| group.gid.as_raw());
    let unknown = || {
        ConfigError::new(format!(
            "certs_group: there is no group called {name}; create it, or give its number"
        ))
    };
    name.parse().ok().or_else(known).ok_or_else(unknown)
}

/// What the state directory says. It is never healthy.
pub fn status(config: &Config) -> Result<Status, Error> {
    Ok(status::at_rest(config, &StateDir::peek(&config.state_dir)?.unwrap_or_default().confirmed()))
}

/// Drops the node's identity and certificate files. Returns whether there was a node.
pub fn reset(config: &Config) -> Result<bool, Error> {
    if !config.state_dir.exists() {
        return Ok(false);
    }
    let state = StateDir::lock(&config.state_dir)?;
    let record = match StateDir::peek(state.path()) {
        Err(newer @ StoreError::Newer { .. }) => return Err(newer.into()),
        record => record.ok().flatten().unwrap_or_default(),
    };
    let was_used = state.is_used();
    for path in
        [Some(state.path().join("certs")), config.certs_dir.clone(), record.certs_dir.clone()]
            .into_iter()
            .flatten()
            .chain(record.service_dirs.clone())
    {
        let certs = CertsDir { path, ..CertsDir::default() };
        if certs.path.starts_with(state.path()) || certs.claim(&record).is_ok() {
            certs.clear()?;
        }
    }
    state.wipe()?;
    Ok(was_used)
}

/// Makes a controller forget its global or peers, and keep its region. Returns their names.
pub fn leave_parents(state_dir: &Path) -> Result<Vec<Label>, Error> {
    let state = StateDir::lock(state_dir)?;
    let mut record = state.record()?.confirmed();
    if !record.role.is_some_and(Role::is_controller) {
        return Err(OperatorError::NoRegionToKeep.into());
    }
    let left = record.leave_parents();
    state.save(&record)?;
    Ok(left)
}
