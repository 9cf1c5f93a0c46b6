//! From settings as text to typed values.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use meshjoin_agent::{discovery::sources::Sources, transport::Proxy};
use meshjoin_proto::identity::{DEFAULT_PORT, Secret, Tier};

use super::{ConfigError, Origin, Secrets, Setting, Settings, settings::Given, values::*};

impl Settings {
    /// `default_state_dir` is asked only if `state_dir` is not set.
    pub fn state_dir(
        &self,
        default_state_dir: impl FnOnce() -> Option<PathBuf>,
    ) -> Result<PathBuf, ConfigError> {
        let state_dir = self.path("state_dir")?.or_else(default_state_dir);
        state_dir
            .ok_or_else(|| ConfigError::new("this user has no home directory; pass --state-dir"))
    }

    /// Refuses the settings of a part that this build lacks.
    pub(super) fn check_features(&self) -> Result<(), ConfigError> {
        let features = [
            ("ledger_", "postgres", cfg!(feature = "postgres")),
            ("roster_", "rosters", cfg!(feature = "rosters")),
            ("tailscale_", "rosters", cfg!(feature = "rosters")),
        ];
        for (prefix, feature, _) in features.into_iter().filter(|(.., is_built)| !is_built) {
            if let Some(given) = self.0.values().find(|it| it.setting.key.starts_with(prefix)) {
                return Err(given.error(format!(
                    "this meshjoin was built without the feature `{feature}`; add it to --features, or use a full build"
                )));
            }
        }
        Ok(())
    }

    pub(super) fn secrets(&self) -> Result<Secrets, ConfigError> {
        Ok(Secrets {
            agent: self.secret(Tier::Agent)?,
            region: self.secret(Tier::Region)?,
            global: self.secret(Tier::Global)?,
        })
    }

    pub(super) fn or_default<T>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Result<T, ConfigError> {
        let default =
            || parse(Setting::find(key).map_or("", |it| it.default)).map_err(ConfigError::new);
        self.optional(key, &parse)?.map_or_else(default, Ok)
    }

    pub(super) fn unless_never(&self, key: &str) -> Result<Option<Duration>, ConfigError> {
        let parse =
            |text: &str| (!text.eq_ignore_ascii_case("never")).then(|| duration(text)).transpose();
        Ok(self.optional(key, parse)?.flatten())
    }

    pub fn optional<T>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Result<Option<T>, ConfigError> {
        Ok(self.list(key, parse)?.pop())
    }

    pub(super) fn list<T>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Result<Vec<T>, ConfigError> {
        let Some(given) = self.0.get(key) else { return Ok(Vec::new()) };
        given.values.iter().map(|value| parse(value).map_err(|fault| given.error(fault))).collect()
    }

    /// A list whose items have no commas of their own, so that one may always separate them.
    pub(super) fn words<T>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Result<Vec<T>, ConfigError> {
        let split = |text: &str| {
            text.split(',')
                .map(str::trim)
                .filter(|it| !it.is_empty())
                .map(&parse)
                .collect::<Parsed<Vec<T>>>()
        };
        Ok(self.list(key, split)?.into_iter().flatten().collect())
    }

    /// In a file, a relative path starts at that file's folder.
    fn base_of(&self, key: &str) -> &Path {
        match self.0.get(key).map(|given| &given.origin) {
            Some(Origin::File { path, .. }) => path.parent().unwrap_or(Path::new("")),
            _ => Path::new(""),
        }
    }

    pub(super) fn path(&self, key: &str) -> Result<Option<PathBuf>, ConfigError> {
        let base = self.base_of(key);
        self.optional(key, |text| match text {
            "" => Err("the path is empty".into()),
            "-" => Ok(text.into()),
            _ => Ok(base.join(text)),
        })
    }

    pub fn secret(&self, tier: Tier) -> Result<Option<Secret>, ConfigError> {
        match self.secret_file(tier)? {
            Some((given, path)) => read_secret(&path).map(Some).map_err(|fault| given.error(fault)),
            None => self.optional(&format!("discovery_secret_{tier}"), parse),
        }
    }

    /// The file that the tier's secret comes from, if it does come from one.
    pub fn secret_path(&self, tier: Tier) -> Result<Option<PathBuf>, ConfigError> {
        Ok(self.secret_file(tier)?.map(|(_, path)| path))
    }

    fn secret_file(&self, tier: Tier) -> Result<Option<(&Given, PathBuf)>, ConfigError> {
        let (key, file_key) =
            (format!("discovery_secret_{tier}"), format!("discovery_secret_{tier}_file"));
        let strength = |given: &Given| match given.origin {
            Origin::File { .. } => 0,
            Origin::Environment => 1,
            Origin::Flag => 2,
        };
        let direct = self.0.get(&*key).map(strength);
        match self.0.get(&*file_key).zip(self.path(&file_key)?) {
            Some((file, _)) if direct == Some(strength(file)) => {
                Err(file.error(format!("{key} is set as well; keep one of the two")))
            }
            file => Ok(file.filter(|(file, _)| direct < Some(strength(file)))),
        }
    }

    #[cfg(feature = "postgres")]
    pub(super) fn ledger_url(
        &self,
        key: &str,
    ) -> Result<Option<meshjoin_controller::ledger::LedgerUrl>, ConfigError> {
        let is_flag = self.0.get(key).is_some_and(|given| given.origin == Origin::Flag);
        self.optional(key, |text| match parse::<meshjoin_controller::ledger::LedgerUrl>(text)? {
            url if is_flag && url.has_password() => Err("other users can read a flag; put a URL with a password in MESHJOIN_LEDGER_URL or the settings file".into()),
            url => Ok(url.with_files_under(self.base_of(key))),
        })
    }

    pub(super) fn proxy(&self, key: &str) -> Result<Option<Proxy>, ConfigError> {
        let is_flag = self.0.get(key).is_some_and(|given| given.origin == Origin::Flag);
        let proxy = self.optional(key, |text| match text.trim() {
            text if text.is_empty() || text.eq_ignore_ascii_case("none") => Ok(None),
            text => match parse::<Proxy>(text)? {
                proxy if is_flag && proxy.has_password() => Err("other users can read a flag; put a proxy with a password in MESHJOIN_PROXY or the settings file".into()),
                proxy => Ok(Some(proxy)),
            },
        });
        Ok(proxy?.flatten())
    }

    pub(super) fn ledger_key(&self) -> Result<Option<Secret>, ConfigError> {
        let given = self.0.get("ledger_key_file").zip(self.path("ledger_key_file")?);
        given
            .map(|(given, path)| read_secret(&path).map_err(|fault| given.error(fault)))
            .transpose()
    }

    #[cfg(not(feature = "rosters"))]
    pub(super) fn sources(&self) -> Result<Sources, ConfigError> {
        Ok(Sources::default())
    }

    #[cfg(feature = "rosters")]
    pub(super) fn sources(&self) -> Result<Sources, ConfigError> {
        use meshjoin_agent::discovery::sources::{
            Tailscale, dns_name, http_url, whole_name_pattern,
        };

        let listen = self.optional("listen", listen_address)?;
        let with_prefix =
            |tag: &str| Ok(format!("tag:{}", tag.strip_prefix("tag:").unwrap_or(tag)));
        let tag = self.optional("tailscale_tag", with_prefix)?;
        let host_pattern = self.optional("tailscale_host_pattern", whole_name_pattern)?;
        let default_socket = Setting::find("tailscale_socket").map_or("", |it| it.default);
        let listen_port = listen.map(|it| it.port()).filter(|port| *port != 0);
        let tailscale = Tailscale {
            socket: self.path("tailscale_socket")?.unwrap_or_else(|| default_socket.into()),
            port: self.optional("tailscale_port", port)?.or(listen_port).unwrap_or(DEFAULT_PORT),
            tag,
            host_pattern,
        };
        let selects = tailscale.tag.is_some() || tailscale.host_pattern.is_some();
        if !selects
            && let Some(idle) = self.0.get("tailscale_socket").or(self.0.get("tailscale_port"))
        {
            return Err(idle
                .error("this selects no peer; also set tailscale_tag or tailscale_host_pattern"));
        }
        Ok(Sources {
            roster_file: self.path("roster_file")?,
            roster_url: self.optional("roster_url", http_url)?,
            roster_dns: self.optional("roster_dns", dns_name)?,
            roster_dns_server: self.words("roster_dns_server", |text| socket_address(text, 53))?,
            tailscale: selects.then_some(tailscale),
            roster_poll: self.optional("roster_poll", duration)?,
            has_custom: false,
        })
    }
}
