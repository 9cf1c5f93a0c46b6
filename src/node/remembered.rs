//! Settings that the state directory remembers.

use std::fmt::Display;

use meshjoin_proto::{
    identity::{Label, TrustMode},
    state::StoredState,
};

use crate::config::{Config, ConfigError};

pub(super) fn host_label() -> Label {
    Label::from_host_name(&nix::unistd::gethostname().unwrap_or_default().to_string_lossy())
}

/// Fills in what the node remembers, refuses what contradicts it, and checks the result.
pub fn settle(mut config: Config, record: &StoredState) -> Result<Config, ConfigError> {
    let home = record.home();
    let place = config.state_dir.display().to_string();
    agree(&place, "role", &config.role, record.role.as_ref())?;
    agree(&place, "name", &config.name, record.name.as_ref())?;
    agree(&place, "region", &config.region, home.map(|it| &it.region))?;
    agree(&place, "domain", &config.domain, home.map(|it| &it.domain))?;
    agree(&place, "trust", &config.trust, home.map(|it| &it.trust))?;
    config.role = config.role.or(record.role);
    // An agent's come from its parent, so as settings they would only tie it down.
    if config.role().is_controller() {
        config.name = config.name.or(record.name.clone()).or_else(|| Some(host_label()));
        config.region = config.region.or(home.map(|it| it.region.clone()));
        config.domain =
            Some(config.domain.or(home.map(|it| it.domain.clone())).unwrap_or_default());
        config.trust = config.trust.or(home.map(|it| it.trust)).or(Some(TrustMode::RegionalCa));
    }
    config.check()?;
    Ok(config)
}

fn agree<T: PartialEq + Display>(
    place: &str,
    key: &str,
    given: &Option<T>,
    remembered: Option<&T>,
) -> Result<(), ConfigError> {
    match given.as_ref().zip(remembered) {
        Some((given, remembered)) if given != remembered => Err(ConfigError::new(format!(
            "{key} is set to {given}, but the node in {place} has the {key} {remembered}; drop the setting, use another --state-dir, or start over with `meshjoin reset --yes`"
        ))),
        _ => Ok(()),
    }
}

/// Whether settled settings describe another node than the record, which may be half written.
pub(super) fn contradicts(config: &Config, record: &StoredState) -> bool {
    record.role != config.role || settle(config.clone(), record).is_err()
}

/// Whether the node has a parent to look for.
pub(super) fn seeks_parent(config: &Config, record: &StoredState) -> bool {
    config.join_secret().is_some() || !record.parents.is_empty()
}

/// A replica may get one from the others, and a restored controller from what its members hold.
pub(super) fn may_get_parent(config: &Config, record: &StoredState) -> bool {
    seeks_parent(config, record) || config.is_replica() || record.was_restored
}

pub(super) fn no_secret(config: &Config, record: &StoredState) -> ConfigError {
    let tier = config.role().joins_on();
    // The role may be one that the user no longer means.
    let node = record.role.filter(|it| it.is_controller()).map_or("this node".into(), |role| {
        format!(
            "the node in {} is a {role} controller (`meshjoin reset --yes` deletes it); it",
            config.state_dir.display()
        )
    });
    ConfigError::new(format!(
        "{node} has not joined yet and has no secret; get one with `meshjoin token show --tier {tier}` on the controller, and pass it in MESHJOIN_DISCOVERY_SECRET_{} or with --secret-file",
        tier.as_str().to_uppercase()
    ))
}
