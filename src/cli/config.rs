//! `meshjoin config check`

use meshjoin_agent::store::StateDir;
use meshjoin_proto::{
    identity::{Tier, redact_tokens},
    state::StoredState,
};
use serde_json::{Map, Value, json};

use super::{Environment, Outcome, environment::NodeConfig, log::LogSettings, output};
use crate::{
    config::{CATALOGUE, Config, Kind, Origin, Setting},
    node::{offline::group_id, settle},
};

pub fn run(environment: &Environment) -> Outcome {
    let record = StateDir::peek(&environment.state_dir)?.unwrap_or_default().confirmed();
    let NodeConfig { config, lost_secret } = environment.node_config()?;
    let config = settle(config, &record)?;
    lost_secret.inspect(|fault| output::note(format_args!("warning: {fault}")));
    config.certs_group.as_deref().map(group_id).transpose()?;
    LogSettings::of(environment)?;

    let (mut values, mut rows) = (Map::new(), Vec::new());
    for setting in CATALOGUE {
        let given = environment.settings.shown(setting.key);
        let origin = match given.map(|(_, origin)| origin) {
            Some(Origin::Flag) => "flag".into(),
            Some(Origin::Environment) => "environment".into(),
            Some(Origin::File { path, line }) => format!("{}:{line}", path.display()),
            None if record.role.is_some()
                && ["role", "name", "region", "domain", "trust"].contains(&setting.key) =>
            {
                "remembered".into()
            }
            None if setting.key == "proxy" && config.proxy.is_some() => "HTTPS_PROXY".into(),
            None => String::new(),
        };
        let typed = given
            .filter(|_| setting.kind != Kind::Secret)
            .map(|(values, _)| values.iter().map(|it| redact_tokens(it)).collect());
        let words: Vec<String> = derived(setting, &config, &record)
            .map(|it| vec![it])
            .or(typed)
            .unwrap_or_else(|| default_of(setting));
        let value = match (setting.kind, words.first()) {
            (Kind::List, _) => json!(words),
            (Kind::Switch, Some(word)) => json!(word == "true"),
            (_, word) => word.map_or(Value::Null, |word| {
                word.parse::<u16>()
                    .ok()
                    .filter(|_| setting.value == "PORT")
                    .map_or(json!(word), Value::from)
            }),
        };
        values.insert(setting.key.into(), value);
        if !words.is_empty() {
            rows.push([setting.key.into(), words.join(", "), origin]);
        }
    }
    let mut tables = Map::new();
    for (name, service) in &config.service {
        let (dir, words) = (
            service.dir.as_ref().map(|it| it.display().to_string()),
            Vec::from_iter(service.on_change.iter().map(|it| redact_tokens(it))),
        );
        rows.extend(dir.clone().map(|it| [format!("service.{name}.dir"), it, String::new()]));
        rows.extend(
            (!words.is_empty())
                .then(|| [format!("service.{name}.on_change"), words.join(", "), String::new()]),
        );
        rows.extend(
            (!service.files)
                .then(|| [format!("service.{name}.files"), "false".into(), String::new()]),
        );
        tables.insert(
            name.to_string(),
            json!({ "dir": dir, "on_change": words, "files": service.files }),
        );
    }
    values.insert("service".into(), tables.into());
    environment.report(&values, |_| {
        format!("{}\n\nThe settings are valid.", output::table(["SETTING", "VALUE", "FROM"], rows))
    })
}

fn default_of(setting: &Setting) -> Vec<String> {
    Some(setting.default.to_owned()).filter(|it| !it.is_empty()).into_iter().collect()
}

/// The values that depend on other settings or on the state directory.
fn derived(setting: &Setting, config: &Config, record: &StoredState) -> Option<String> {
    fn text(value: Option<impl ToString>) -> Option<String> {
        value.map(|it| it.to_string())
    }
    let home = record.home();
    match setting.key {
        "role" => text(Some(config.role())),
        "name" => text(config.name.as_ref().or(record.name.as_ref())),
        "region" => text(config.region.as_ref().or(home.map(|it| &it.region))),
        "domain" => text(config.domain.as_ref().or(home.map(|it| &it.domain))),
        "trust" => text(config.trust.or(home.map(|it| it.trust))),
        "state_dir" => text(Some(config.state_dir.display())),
        "certs_dir" => text(Some(config.certs_dir().display())),
        "listen" if config.role().is_controller() => text(Some(config.listen_address())),
        "multicast" => text(Some(config.probes())),
        "roam" => text(Some(config.roam)),
        "proxy" => text(config.proxy.as_ref()),
        #[cfg(feature = "postgres")]
        "ledger_url" => text(config.ledger_url.as_ref()),
        key => {
            let tier: Tier = key.strip_prefix("discovery_secret_")?.parse().ok()?;
            config.secrets.get(tier).map(|secret| {
                if secret.pin.is_some() { "(set, with a pin)" } else { "(set)" }.into()
            })
        }
    }
}
