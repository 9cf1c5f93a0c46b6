//! Settings as text, each with the place that it came from.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
};

use meshjoin_agent::store::ServiceConfig;
use meshjoin_proto::identity::{Label, Tier};
use toml::de::{DeTable, DeValue};
use zeroize::Zeroizing;

use super::{CATALOGUE, ConfigError, Kind, Setting};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    File { path: PathBuf, line: usize },
    Environment,
    Flag,
}

#[derive(Clone)]
pub(super) struct Given {
    pub setting: &'static Setting,
    pub values: Zeroizing<Vec<String>>,
    pub origin: Origin,
}

impl Given {
    pub fn error(&self, fault: impl fmt::Display) -> ConfigError {
        let place = match &self.origin {
            Origin::File { path, line } => {
                format!("{}:{line}: {}", path.display(), self.setting.key)
            }
            Origin::Environment => self.setting.variable(),
            Origin::Flag => format!("--{}", self.setting.flag()),
        };
        ConfigError::new(format!("{place}: {fault}"))
    }
}

/// Add the file, then the environment, then the flags: what comes later wins.
#[derive(Clone, Default)]
pub struct Settings(
    pub(super) BTreeMap<&'static str, Given>,
    pub(super) BTreeMap<Label, ServiceConfig>,
);

impl Settings {
    pub fn set(&mut self, setting: &'static Setting, values: Vec<String>, origin: Origin) {
        self.0.insert(setting.key, Given { setting, values: values.into(), origin });
    }

    pub fn without_secrets(&self) -> Self {
        self.without_secrets_of(&Tier::WITH_SECRET).without_ledger()
    }

    pub fn without_ledger(&self) -> Self {
        let mut rest = self.clone();
        rest.0.retain(|key, _| !key.starts_with("ledger_"));
        rest
    }

    pub fn without_secrets_of(&self, tiers: &[Tier]) -> Self {
        let mut rest = self.clone();
        for tier in tiers {
            rest.0.retain(|key, _| !key.starts_with(&format!("discovery_secret_{tier}")));
        }
        rest
    }

    /// The text of a setting and where it came from. Never a secret's.
    pub fn shown(&self, key: &str) -> Option<(&[String], &Origin)> {
        let given = self.0.get(key)?;
        let values = if given.setting.may_hold_secret() { &[][..] } else { &given.values };
        Some((values, &given.origin))
    }

    pub fn add_file(&mut self, path: &Path, text: &str) -> Result<(), ConfigError> {
        let line_at = |offset: usize| text.bytes().take(offset).filter(|&b| b == b'\n').count() + 1;
        let error_at = |offset: usize, fault: &str| {
            ConfigError::new(format!("{}:{}: {fault}", path.display(), line_at(offset)))
        };
        // The parser's own rendering quotes the line, which may hold a secret.
        let table = DeTable::parse(text).map_err(|error| {
            let fault = format!("this is not TOML ({}); write `key = \"value\"`", error.message());
            error_at(error.span().map_or(0, |span| span.start), &fault)
        })?;
        for (key, value) in table.get_ref() {
            let (at, key) = (key.span().start, key.get_ref().to_ascii_lowercase());
            if key == "service" {
                self.1 = super::services::read(value, path)
                    .map_err(|(at, fault)| error_at(at, &fault))?;
                continue;
            }
            let setting = Setting::find(&key).ok_or_else(|| error_at(at, &unknown_key(&key)))?;
            if self.0.contains_key(setting.key) {
                return Err(error_at(at, &format!("{key} is set twice; keep one")));
            }
            let values = match (value.get_ref(), setting.kind) {
                (DeValue::Array(items), Kind::List) => {
                    items.iter().map(|it| scalar(it.get_ref())).collect()
                }
                (value, _) => scalar(value).map(|it| vec![it]),
            };
            let values = values
                .ok_or_else(|| error_at(at, &format!("{key} takes {}", expected(setting))))?;
            if !matches!(&values[..], [only] if only.trim().is_empty()) {
                self.set(setting, values, Origin::File { path: path.into(), line: line_at(at) });
            }
        }
        Ok(())
    }

    /// A variable that is nearly a setting's is an error. Others may belong to someone else, as
    /// those that Kubernetes makes for a service called meshjoin.
    pub fn add_environment(
        &mut self,
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> Result<(), ConfigError> {
        // Compose and templates pass what is unset as empty.
        for (variable, value) in variables.into_iter().filter(|(_, it)| !it.trim().is_empty()) {
            let Some(key) = variable.strip_prefix("MESHJOIN_").map(str::to_ascii_lowercase) else {
                continue;
            };
            let Some(setting) = Setting::find(&key) else {
                if let Some(near) = nearest(&key) {
                    return Err(ConfigError::new(format!(
                        "{variable} is not a setting; did you mean {}?",
                        near.variable()
                    )));
                }
                continue;
            };
            let values = match setting.kind {
                Kind::Secret => vec![value],
                Kind::List => value.split(',').map(|it| it.trim().to_owned()).collect(),
                Kind::One | Kind::Url | Kind::Switch => vec![value.trim().to_owned()],
            };
            self.set(setting, values, Origin::Environment);
        }
        Ok(())
    }
}

pub(super) fn scalar(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) if number.radix() == 10 => Some(number.as_str().to_owned()),
        DeValue::Boolean(switch) => Some(switch.to_string()),
        _ => None,
    }
}

fn expected(setting: &Setting) -> &'static str {
    match setting.kind {
        Kind::List => "a list of quoted values",
        Kind::Switch => "true or false",
        Kind::One | Kind::Url | Kind::Secret => "one quoted value",
    }
}

fn nearest(key: &str) -> Option<&'static Setting> {
    let distance = |setting: &&Setting| strsim::damerau_levenshtein(key, setting.key);
    CATALOGUE.iter().min_by_key(distance).filter(|it| distance(it) <= 1 + key.len() / 8)
}

fn unknown_key(key: &str) -> String {
    if strsim::damerau_levenshtein(key, "service") <= 1 {
        return format!("{key} is not a setting; did you mean a table such as [service.db]?");
    }
    match nearest(key) {
        Some(near) => format!("{key} is not a setting; did you mean {}?", near.key),
        // Long enough to be a secret that was pasted in the wrong place.
        None if key.len() >= 32 => {
            "this key is not a setting; `meshjoin run --help` lists them".into()
        }
        None => format!("{key} is not a setting; `meshjoin run --help` lists them"),
    }
}
