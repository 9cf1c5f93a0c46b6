//! Every setting, once. Its flag, variable, file key, help, default, type and range come from here.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf, time::Duration};

use meshjoin_agent::{
    discovery::sources::Sources,
    mail::BrokerKind,
    store::{CertsFormat, ServiceConfig},
    transport::Proxy,
};
use meshjoin_proto::identity::{
    Domain, GlobalMay, HostPort, Label, Role, Secret, Sender, TrustMode,
};

use super::{
    ConfigError, Secrets, Settings,
    check::require,
    values::{dns_address, *},
};
use crate::IpNet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    One,
    List,
    /// `true` or `false`. The bare flag means `true`.
    Switch,
    /// One value that may have a password in it.
    Url,
    /// Has no flag, because other users can read a command line, and is never printed.
    Secret,
}

#[derive(Debug)]
pub struct Setting {
    pub key: &'static str,
    pub kind: Kind,
    /// What the help calls its value.
    pub value: &'static str,
    /// What applies when it is not set, or "" for nothing.
    pub default: &'static str,
    pub help: &'static str,
}

impl Setting {
    pub fn find(key: &str) -> Option<&'static Self> {
        CATALOGUE.iter().find(|setting| setting.key == key)
    }

    pub fn may_hold_secret(&self) -> bool {
        matches!(self.kind, Kind::Secret | Kind::Url)
    }

    pub fn flag(&self) -> String {
        self.key.replace('_', "-")
    }

    pub fn variable(&self) -> String {
        format!("MESHJOIN_{}", self.key.to_uppercase())
    }
}

const SECOND: Duration = Duration::from_secs(1);

/// Each line is `key: Kind "VALUE" = "default", "help"`. After `=>` come the type of its field in
/// [`Config`], the method of [`Settings`] that reads it, and what is checked. Those without one are
/// a part of `secrets` or `sources`, or are the command's own.
macro_rules! settings {
    ($(
        $key:ident: $kind:ident $value:literal = $default:literal, $help:literal
        $(=> $(#[$only:meta])? $type:ty, $reader:ident($($parser:expr)?)
            $(, unused_on $role:ident)?
            $(, must_be $range:literal |$it:ident| $holds:expr)?
        )?;
    )+) => {
        pub const CATALOGUE: &[Setting] = &[$(Setting {
            key: stringify!($key),
            kind: Kind::$kind,
            value: $value,
            default: $default,
            help: $help,
        }),+];

        /// Everything that a node is told. `docs/settings.md` describes each field under the same name.
        ///
        /// Where `role`, `name`, `region`, `domain` or `trust` is `None`, the value remembered in the
        /// state directory applies, and failing that the default. Without `proxy` none is used;
        /// [`Proxy::from_variables`] makes the one that the command would use.
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        pub struct Config {
            /// Where this node keeps its identity
            pub state_dir: PathBuf,
            /// The `discovery_secret_` settings
            pub secrets: Secrets,
            /// The `roster_` and `tailscale_` settings
            pub sources: Sources,
            /// The contents of `ledger_key_file`
            pub ledger_key: Option<Secret>,
            /// The `[service.NAME]` tables
            pub service: BTreeMap<Label, ServiceConfig>,
            $($(#[doc = $help] $(#[$only])? pub $key: $type,)?)+
        }

        impl Settings {
            /// Parses each setting and reads the secret files. [`Config::check`] compares them.
            pub fn resolve(&self, state_dir: PathBuf) -> Result<Config, ConfigError> {
                self.check_features()?;
                Ok(Config {
                    $($($(#[$only])? $key: self.$reader(stringify!($key), $($parser)?)?,)?)+
                    state_dir,
                    secrets: self.secrets()?,
                    sources: self.sources()?,
                    ledger_key: self.ledger_key()?,
                    service: self.1.clone(),
                })
            }
        }

        impl Config {
            pub(super) fn check_ranges(&self) -> Result<(), ConfigError> {
                $($($(
                    let $it = &self.$key;
                    require($holds, concat!(stringify!($key), " must be ", $range))?;
                )?)?)+
                Ok(())
            }

            /// What was given that only another role reads. One file may serve both.
            pub fn unused_settings(&self) -> impl Iterator<Item = &'static str> {
                let (usual, mut unused) = (Self::new(""), Vec::new());
                $($($(
                    if self.role() == Role::$role && self.$key != usual.$key {
                        unused.push(stringify!($key));
                    }
                )?)?)+
                unused.into_iter()
            }
        }
    };
}

settings! {
    role: One "ROLE" = "agent", "agent, region or global"
        => Option<Role>, optional(parse);
    name: One "NAME" = "", "This node's name; by default from the host name"
        => Option<Label>, optional(parse);
    region: One "REGION" = "", "A controller's region, or the only one that an agent may join"
        => Option<Label>, optional(parse);
    domain: One "DOMAIN" = "mesh.internal", "The DNS suffix of the mesh"
        => Option<Domain>, optional(parse);
    trust: One "MODE" = "regional-ca", "regional-ca or direct"
        => Option<TrustMode>, optional(parse);
    state_dir: One "DIR" = "", "Where this node keeps its identity";
    certs_dir: One "DIR" = "", "Where the files for other programs go; by default certs/ in state_dir"
        => Option<PathBuf>, path();
    certs_group: One "GROUP" = "", "A group that may read key.pem"
        => Option<String>, optional(parse);
    certs_formats: List "FORMAT" = "", "Further files: combined (the key and chain in one PEM), or pkcs12"
        => Vec<CertsFormat>, words(parse);
    discovery_secret_agent: Secret "SECRET" = "", "The secret of the agent tier";
    discovery_secret_region: Secret "SECRET" = "", "The secret of the region tier";
    discovery_secret_global: Secret "SECRET" = "", "The secret of the global tier";
    discovery_secret_agent_file: One "FILE" = "", "A file with the secret of the agent tier";
    discovery_secret_region_file: One "FILE" = "", "A file with the secret of the region tier";
    discovery_secret_global_file: One "FILE" = "", "A file with the secret of the global tier";
    listen: One "ADDRESS" = "", "A controller's TCP address; by default all addresses, port 32005"
        => Option<SocketAddr>, optional(listen_address);
    advertise: List "HOST[:PORT]" = "", "Where others reach this controller, as behind port forwarding"
        => Vec<HostPort>, words(parse),
        must_be "16 addresses at most" |it| it.len() <= 16;
    proxy_protocol_from: List "RANGE" = "", "Addresses of balancers whose connections start with a PROXY header"
        => Vec<IpNet>, words(address_range), unused_on Agent;
    parent: List "HOST[:PORT]" = "", "A controller to ask directly"
        => Vec<HostPort>, words(parse);
    proxy: Url "URL" = "", "An HTTP CONNECT proxy for parents and rosters, or none; by default HTTPS_PROXY. With a password it cannot be a flag"
        => Option<Proxy>, proxy();
    multicast: Switch "BOOL" = "", "Discovery by UDP; on, but a node with another source does not probe"
        => Option<bool>, optional(switch);
    interface: List "NAME" = "", "An interface for UDP discovery; by default every usable one"
        => Vec<String>, words(parse);
    discovery_port: One "PORT" = "32005", "The UDP port of discovery"
        => u16, or_default(port),
        must_be "from 1 to 65535" |it| *it != 0;
    certificate_lifetime: One "DURATION" = "24h", "How long a certificate lasts"
        => Duration, or_default(duration), unused_on Agent,
        must_be "5s or more" |it| *it >= 5 * SECOND;
    ca_lifetime: One "DURATION" = "365d", "How long a CA lasts; it is rotated at half"
        => Duration, or_default(duration), unused_on Agent;
    heartbeat: One "DURATION" = "5s", "A link is lost after three missed"
        => Duration, or_default(duration),
        must_be "from 100ms to 1h" |it| (SECOND / 10..=3600 * SECOND).contains(it);
    forget_after: One "DURATION" = "", "Free the names of members that have been offline this long"
        => Option<Duration>, unless_never(), unused_on Agent,
        must_be "1s or more, or never" |it| it.is_none_or(|it| it >= SECOND);
    global_may: One "WHAT" = "revoke", "What a region's global may do here: revoke (and list) agents, or manage"
        => GlobalMay, or_default(parse), unused_on Agent;
    roam: Switch "BOOL" = "false", "Let an agent that has lost its region join another in its bundle"
        => bool, or_default(switch);
    on_change: List "ARGUMENT" = "", "A command to run when the certificate files have changed"
        => Vec<String>, list(parse),
        must_be "a list that starts with a program, not with an empty name"
        |it| it.first().is_none_or(|it| !it.is_empty());
    on_change_interval: One "DURATION" = "10s", "How long on_change waits to gather changes that only add trust"
        => Duration, or_default(duration),
        must_be "1h or less" |it| *it <= 3600 * SECOND;
    roster_file: One "FILE" = "", "A YAML or JSON list of controllers";
    roster_url: One "URL" = "", "A server whose /peers lists controllers";
    roster_dns: One "NAME" = "", "A DNS name whose SRV records list controllers";
    roster_dns_server: List "IP[:PORT]" = "", "A name server for roster_dns; by default the system's";
    roster_poll: One "DURATION" = "", "How often to read rosters; by default each source's own interval";
    tailscale_tag: One "TAG" = "", "Try the Tailscale peers that have this tag";
    tailscale_host_pattern: One "REGEX" = "", "Try the Tailscale peers whose whole host name matches";
    tailscale_socket: One "PATH" = "/var/run/tailscale/tailscaled.sock", "The socket of tailscaled";
    tailscale_port: One "PORT" = "", "The port of those peers; by default that of `listen`";
    broker: One "KIND" = "builtin", "builtin or nats; agents follow their controller"
        => BrokerKind, or_default(parse), unused_on Agent;
    nats_port: One "PORT" = "", "The NATS port for members; by default 4222, or else a free one"
        => Option<u16>, optional(port);
    nats_bridge_port: One "PORT" = "", "A global's NATS port for regions; by default 7422, or else a free one"
        => Option<u16>, optional(port);
    accept_from: List "SENDER" = "", "Whose messages this node takes: a name, *.REGION or KEY=VALUE; by default anyone's"
        => Vec<Sender>, words(parse),
        must_be "1,024 bytes at most; use a label or *.REGION for many senders" |it| Sender::fit(it);
    storage_limit: One "SIZE" = "64MiB", "What one sender may have waiting on a controller"
        => u64, or_default(size), unused_on Agent,
        must_be "from 1KiB to 1PiB; write it with its unit, like 64MiB"
        |it| (1024..=1 << 50).contains(it);
    storage_check: One "DURATION" = "10m", "How often that is read"
        => Duration, or_default(duration),
        must_be "100ms or more" |it| *it >= SECOND / 10;
    ledger_url: Url "URL" = "", "PostgreSQL, shared by a region's replicas; with a password it cannot be a flag"
        => #[cfg(feature = "postgres")] Option<meshjoin_controller::ledger::LedgerUrl>, ledger_url();
    ledger_key_file: One "FILE" = "", "A file with the secret that encrypts the CA keys and secrets there; it is read again when `ca rotate --now` changes that"
        => Option<PathBuf>, path();
    http: One "ADDRESS" = "", "Serve /healthz, /metrics, /peers and the status page; a bare port binds loopback"
        => Option<SocketAddr>, optional(http_address);
    dns: One "ADDRESS" = "", "Answer DNS for the mesh's domain, and nothing else; a bare port binds loopback"
        => Option<SocketAddr>, optional(dns_address);
    workload_socket: One "PATH" = "", "The socket of the SPIFFE Workload API and Envoy's SDS"
        => Option<PathBuf>, path();
    log: One "FILTER" = "info", "A tracing filter, such as debug";
    log_format: One "FORMAT" = "text", "text or json";
}

/// The variables that the node's own programs must not inherit.
pub fn secret_variables() -> Vec<String> {
    CATALOGUE.iter().filter(|it| it.may_hold_secret()).map(Setting::variable).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_setting_is_documented() {
        let manual = include_str!("../../docs/settings.md");
        for setting in CATALOGUE {
            assert!(manual.contains(&format!("`{}`", setting.key)), "{}", setting.key);
        }
    }

    #[test]
    fn the_defaults_are_read_from_the_help_and_are_in_range() {
        let config = Config::new("state");
        assert_eq!((config.heartbeat, config.storage_limit), (5 * SECOND, 64 << 20));
        assert_eq!(config.check(), Ok(()));
        let error = Config { heartbeat: SECOND / 20, ..config }.check().unwrap_err();
        assert_eq!(error.to_string(), "heartbeat must be from 100ms to 1h");
    }
}
