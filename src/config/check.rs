//! Settings that cannot go together.

use std::{collections::BTreeSet, time::Duration};

use meshjoin_agent::{
    mail::BrokerKind,
    store::{CertsFormat, real_path},
};
use meshjoin_proto::identity::{Label, Role, Tier, TrustMode};

use super::{Config, ConfigError};

pub(super) fn require(holds: bool, message: &str) -> Result<(), ConfigError> {
    holds.then_some(()).ok_or_else(|| ConfigError::new(message))
}

impl Config {
    /// Call it once the remembered role and region are filled in.
    pub fn check(&self) -> Result<(), ConfigError> {
        self.check_features()?;
        self.check_ranges()?;
        self.check_pairs()?;
        self.check_role()?;
        self.check_secrets()?;
        self.check_services()?;
        self.check_ledger()
    }

    fn check_services(&self) -> Result<(), ConfigError> {
        let certs_dir = self.certs_dir();
        let mut taken = vec![real_path(&certs_dir), real_path(&self.state_dir)];
        for (name, dir) in
            self.service.iter().filter_map(|(name, it)| Some((name, real_path(it.dir.as_ref()?))))
        {
            let usual = real_path(&certs_dir.join("services"));
            let is_own = !taken.contains(&dir)
                && (!dir.starts_with(&usual) || dir == usual.join(name.as_str()));
            require(
                is_own,
                &format!(
                    "[service.{name}]: dir is the folder of the node or of another service; give each its own"
                ),
            )?;
            taken.push(dir);
        }
        Ok(())
    }

    fn check_ledger(&self) -> Result<(), ConfigError> {
        if !self.is_replica() {
            return require(
                self.ledger_key.is_none(),
                "ledger_key_file is set, but ledger_url is not; set both, or neither for SQLite",
            );
        }
        require(
            self.role().is_controller(),
            "an agent has no ledger; remove ledger_url, or pass --role region",
        )?;
        require(
            self.trust != Some(TrustMode::Direct),
            "replicas need regional-ca trust, because direct trust pins one controller's key; remove ledger_url, or change trust",
        )?;
        require(
            self.broker == BrokerKind::Builtin,
            "replicas need the builtin broker, because NATS keeps messages on one machine; remove ledger_url, or change broker",
        )?;
        let key = self.ledger_key.as_ref().ok_or_else(|| ConfigError::new("ledger_url needs ledger_key_file; make one with `meshjoin secret new`, and give every replica a copy"))?;
        require(
            !Tier::WITH_SECRET
                .iter()
                .filter_map(|tier| self.secrets.get(*tier))
                .any(|it| it.key.same_as(&key.key)),
            "ledger_key_file holds a join secret, which other machines know; make another with `meshjoin secret new`",
        )
    }

    fn check_features(&self) -> Result<(), ConfigError> {
        let is_controller = self.role().is_controller();
        let needs = [
            ("controller", cfg!(feature = "controller"), is_controller, "a controller"),
            (
                "nats",
                cfg!(feature = "nats"),
                is_controller && self.broker == BrokerKind::Nats,
                "broker = nats",
            ),
            ("http", cfg!(feature = "http"), self.http.is_some(), "the setting http"),
            ("dns", cfg!(feature = "dns"), self.dns.is_some(), "the setting dns"),
            (
                "workload",
                cfg!(feature = "workload"),
                self.workload_socket.is_some(),
                "workload_socket",
            ),
            (
                "pkcs12",
                cfg!(feature = "pkcs12"),
                self.certs_formats.contains(&CertsFormat::Pkcs12),
                "pkcs12 in certs_formats",
            ),
        ];
        needs.into_iter().try_for_each(|(feature, is_built, is_needed, what)| {
            require(is_built || !is_needed, &format!("{what} needs the feature `{feature}`, which this meshjoin was built without; add it to --features, or use a full build"))
        })
    }

    pub(crate) fn services_without_files(&self) -> BTreeSet<Label> {
        self.service.iter().filter(|(_, it)| !it.files).map(|(name, _)| name.clone()).collect()
    }

    fn check_pairs(&self) -> Result<(), ConfigError> {
        if let Some(path) = &self.workload_socket {
            let is_uri = path.components().any(|it| it.as_os_str() == "unix:");
            require(!is_uri, "workload_socket takes a path; leave out unix://")?;
            require(
                path.as_os_str().len() <= 107,
                "workload_socket is longer than the 107 bytes that a socket's path may have; choose a shorter one",
            )?;
        }
        for (name, service) in self.service.iter().filter(|(_, it)| !it.files) {
            require(
                self.workload_socket.is_some(),
                &format!(
                    "[service.{name}] has files = false, so only the workload socket can serve it; set workload_socket"
                ),
            )?;
            require(
                service.dir.is_none() && service.on_change.is_empty(),
                &format!("[service.{name}] has files = false; remove its dir and on_change"),
            )?;
        }

        require(
            self.ca_lifetime / 4 >= self.certificate_lifetime,
            "ca_lifetime must be at least four times certificate_lifetime; raise it or lower the other",
        )?;
        require(
            self.sources.roster_poll.is_none_or(|it| it >= Duration::from_millis(10)),
            "roster_poll must be 10ms or more",
        )?;
        #[cfg(feature = "rosters")]
        require(
            self.sources.roster_dns.is_some() || self.sources.roster_dns_server.is_empty(),
            "roster_dns_server has nothing to look up; also set roster_dns",
        )?;
        require(
            self.broker == BrokerKind::Nats || self.nats_port.or(self.nats_bridge_port).is_none(),
            "a NATS port is set, but the broker is the built-in one; set broker to nats, or remove the port",
        )
    }

    fn check_role(&self) -> Result<(), ConfigError> {
        if self.role().is_controller() {
            require(self.region.is_some(), "a controller needs a region; pass --region NAME")?;
            return require(!self.roam, "only an agent can roam; remove roam");
        }
        // On an agent, `listen` only gives Tailscale peers their port.
        let listens = self.listen.is_some();
        #[cfg(feature = "rosters")]
        let listens = listens && self.sources.tailscale.is_none();
        require(
            !listens && self.advertise.is_empty(),
            "an agent listens on no port; remove listen and advertise, or pass --role region for a controller",
        )?;
        require(
            !(self.roam && self.region.is_some()),
            "region holds this agent to one region and roam lets it leave; remove one of them",
        )
    }

    fn check_secrets(&self) -> Result<(), ConfigError> {
        let role = self.role();
        let given = Tier::WITH_SECRET.map(|tier| Some((tier, self.secrets.get(tier)?)));
        let given: Vec<_> = given.into_iter().flatten().collect();
        for (at, (tier, secret)) in given.iter().enumerate() {
            if let Some((other, _)) = given[..at].iter().find(|(_, it)| it.key.same_as(&secret.key))
            {
                return Err(ConfigError::new(format!(
                    "the {other} and {tier} tiers have the same secret; make one for each with `meshjoin secret new`"
                )));
            }
        }
        match given
            .iter()
            .find(|(tier, _)| *tier != role.joins_on() && !role.admits().contains(tier))
        {
            Some((tier, _)) => {
                let needs = if *tier == Tier::Region { Role::Region } else { Role::Global };
                Err(ConfigError::new(format!(
                    "discovery_secret_{tier} is set, but the role {role} has no use for it; remove it, or pass --role {needs}"
                )))
            }
            None => Ok(()),
        }
    }
}
