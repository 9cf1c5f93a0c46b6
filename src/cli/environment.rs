//! Gathers a command's settings from the file, the environment and the flags.

use std::path::{Path, PathBuf};

use clap::ArgMatches;
use meshjoin_agent::{input, store::StateDir, transport::Proxy};
use meshjoin_proto::{
    identity::{Label, Role, Secret, Tier},
    state::StoredState,
};

use super::args::IN_REGION;
use crate::{
    admin::{Client, Failure},
    config::{CATALOGUE, Config, ConfigError, Origin, Setting, Settings},
};

const SYSTEM_FILE: &str = "/etc/meshjoin/config.toml";
const SYSTEM_STATE_DIR: &str = "/var/lib/meshjoin";
const MAX_SETTINGS_FILE: u64 = 1024 * 1024;

pub struct Environment {
    pub settings: Settings,
    pub state_dir: PathBuf,
    pub json: bool,
    /// From `--region`, for a command that can run in another.
    pub region: Option<Label>,
    secret_file: Option<String>,
}

/// The settings of a node that is about to start.
pub struct NodeConfig {
    pub config: Config,
    /// Why the file with the secret that it joined with cannot be read, now that it is a member.
    pub lost_secret: Option<ConfigError>,
}

impl Environment {
    pub fn gather(flags: &ArgMatches, json: bool) -> Result<Self, Failure> {
        let given = |id| Some(flags.try_get_many::<String>(id).ok()??.cloned().collect::<Vec<_>>());
        let mut settings = Settings::default();
        let variable = || std::env::var_os("MESHJOIN_CONFIG").filter(|it| !it.is_empty());
        let named =
            flags.get_one::<PathBuf>("config").cloned().or_else(|| variable().map(PathBuf::from));
        if let Some(path) = named.or_else(|| {
            Some(SYSTEM_FILE.into()).filter(|it: &PathBuf| it.try_exists().unwrap_or(true))
        }) {
            add_file(&mut settings, &path)?;
        }
        let text = |it: std::ffi::OsString| it.to_string_lossy().into_owned();
        settings
            .add_environment(std::env::vars_os().map(|(name, value)| (text(name), text(value))))?;
        for setting in CATALOGUE {
            if let Some(values) = given(setting.key) {
                settings.set(setting, values, Origin::Flag);
            }
        }
        let state_dir = settings.state_dir(default_state_dir)?;
        let secret_file = given("secret_file").and_then(|mut it| it.pop());
        let region = flags.try_get_one::<Label>(IN_REGION).ok().flatten().cloned();
        Ok(Self { settings, state_dir, json, region, secret_file })
    }

    /// A record that cannot be read is reported by whatever opens the node.
    pub fn remembered(&self) -> StoredState {
        StateDir::peek(&self.state_dir).ok().flatten().unwrap_or_default().confirmed()
    }

    /// All the settings. A member starts without the secret that it joined with.
    pub fn node_config(&self) -> Result<NodeConfig, Failure> {
        let (record, tier) = (self.remembered(), self.joins_on()?);
        let settings = self.with_secret_file(tier);
        let is_pasted = |path: &Path| {
            path.parent() == Some(Path::new("")) && path.to_string_lossy().parse::<Secret>().is_ok()
        };
        let is_spare = !record.parents.is_empty()
            && self.join_secret_file()?.is_some_and(|it| !is_pasted(&it));
        let lost_secret = is_spare.then(|| settings.secret(tier).err()).flatten();
        let lost = lost_secret.as_ref().map(|_| tier);
        Ok(NodeConfig {
            config: self.resolve(&settings.without_secrets_of(lost.as_slice()))?,
            lost_secret,
        })
    }

    /// The file with the secret that this node joins with, if it can be read more than once.
    pub fn join_secret_file(&self) -> Result<Option<PathBuf>, Failure> {
        let tier = self.joins_on()?;
        let path = self.with_secret_file(tier).secret_path(tier)?;
        // Docker makes a folder in the place of a file that is missing.
        Ok(path.filter(|it| it.as_os_str() != "-" && (it.is_file() || it.is_dir() || !it.exists())))
    }

    fn joins_on(&self) -> Result<Tier, Failure> {
        let role = self
            .settings
            .optional("role", |text| text.parse::<Role>().map_err(|it| it.to_string()))?;
        Ok(role.or_else(|| self.remembered().role).unwrap_or(Role::Agent).joins_on())
    }

    /// With `--secret-file` standing for that tier's file.
    fn with_secret_file(&self, tier: Tier) -> Settings {
        let mut settings = self.settings.clone();
        if let (Some(path), Some(twin)) =
            (&self.secret_file, Setting::find(&format!("discovery_secret_{tier}_file")))
        {
            settings.set(twin, vec![path.clone()], Origin::Flag);
        }
        settings
    }

    /// The settings with only that tier's secret.
    pub fn config_for(&self, tier: Tier) -> Result<Config, Failure> {
        let others: Vec<_> = Tier::WITH_SECRET.into_iter().filter(|it| *it != tier).collect();
        self.resolve(&self.with_secret_file(tier).without_ledger().without_secrets_of(&others))
    }

    fn resolve(&self, settings: &Settings) -> Result<Config, Failure> {
        let mut config = settings.resolve(self.state_dir.clone())?;
        if settings.shown("proxy").is_none() {
            config.proxy = Proxy::from_variables(|name| std::env::var(name).ok());
        }
        Ok(config)
    }

    /// The settings of a command that needs no secret, and so must not fail on one.
    pub fn config_without_secrets(&self) -> Result<Config, Failure> {
        self.resolve(&self.settings.without_secrets())
    }

    /// For a user who has most likely forgotten sudo. Only root can tell whether that node runs.
    pub fn system_node_advice(&self) -> Option<String> {
        let is_own_default = self.settings.shown("state_dir").is_none()
            && self.state_dir != Path::new(SYSTEM_STATE_DIR);
        let is_used =
            || StateDir::peek(Path::new(SYSTEM_STATE_DIR)).map_or(true, |it| it.is_some());
        (is_own_default && is_used()).then(|| {
            format!("this machine's own node is in {SYSTEM_STATE_DIR}; to reach that one, use sudo")
        })
    }

    /// Adds a note if the failure may come of this being another node than the user means.
    pub fn with_advice(&self, failure: Failure) -> Failure {
        let record = self.remembered();
        let is_unasked = self.settings.shown("role").is_none() && record.parents.is_empty();
        let advice = match (failure.code, record.role) {
            (2, None) if !self.state_dir.exists() => self.system_node_advice(),
            (3 | 4, Some(role)) if role.is_controller() && is_unasked => Some(format!(
                "the node in {} is a {role} controller; to join as an agent, use another --state-dir, or delete that region with `meshjoin reset --yes`",
                self.state_dir.display()
            )),
            _ => None,
        };
        advice.map_or(failure.clone(), |it| {
            Failure::new(failure.code, format!("{failure}\nnote: {it}"))
        })
    }

    pub fn client(&self) -> Client {
        Client::new(&self.state_dir, self.system_node_advice())
    }
}

fn add_file(settings: &mut Settings, path: &Path) -> Result<(), ConfigError> {
    let unreadable = |error| {
        ConfigError::new(format!(
            "cannot read {}: {error}; it must be a readable UTF-8 text file of settings",
            path.display()
        ))
    };
    let bytes = input::read_file(path, MAX_SETTINGS_FILE).map_err(unreadable)?;
    settings.add_file(path, input::text(&bytes).map_err(unreadable)?)
}

fn default_state_dir() -> Option<PathBuf> {
    if nix::unistd::geteuid().is_root() {
        return Some(SYSTEM_STATE_DIR.into());
    }
    let base = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    Some(base.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("meshjoin"))
}
