//! The `[service.NAME]` tables of the settings file.

use std::{collections::BTreeMap, path::Path};

use meshjoin_agent::store::ServiceConfig;
use meshjoin_proto::identity::Label;
use toml::{Spanned, de::DeValue};

use super::{Setting, settings::scalar};

/// Where in the file, and what.
type Fault = (usize, String);

pub(super) fn read(
    tables: &Spanned<DeValue>,
    file: &Path,
) -> Result<BTreeMap<Label, ServiceConfig>, Fault> {
    let not_table = |at: usize| {
        (
            at,
            "service takes a table for each service; write [service.NAME], and its keys below that"
                .into(),
        )
    };
    let mut services = BTreeMap::new();
    for (name, table) in
        tables.get_ref().as_table().ok_or_else(|| not_table(tables.span().start))?
    {
        let (at, mut service) = (name.span().start, ServiceConfig::default());
        let entries = table.get_ref().as_table().ok_or_else(|| not_table(at))?;
        let name: Label =
            name.get_ref().parse().map_err(|error| (at, format!("[service.NAME]: {error}")))?;
        for (key, value) in entries {
            set(&mut service, &key.get_ref().to_ascii_lowercase(), value.get_ref(), file)
                .map_err(|fault| (key.span().start, format!("[service.{name}]: {fault}")))?;
        }
        if services.insert(name.clone(), service).is_some() {
            return Err((at, format!("[service.{name}] is there twice; keep one")));
        }
    }
    Ok(services)
}

fn set(service: &mut ServiceConfig, key: &str, value: &DeValue, file: &Path) -> Result<(), String> {
    match (key, value) {
        ("dir", DeValue::String(dir)) if !dir.is_empty() => service.dir = Some(file.with_file_name("").join(&**dir)),
        ("dir", _) => return Err("dir takes one quoted path".into()),
        ("files", value) => service.files = scalar(value).and_then(|it| it.to_ascii_lowercase().parse().ok()).ok_or("files takes true or false")?,
("on_change", value) => {
            let words = match value {
                DeValue::Array(items) => items.iter().map(|it| scalar(it.get_ref())).collect(),
                one => scalar(one).map(|it| vec![it]),
            };
            let words = words.filter(|it: &Vec<String>| it.first().is_none_or(|it| !it.is_empty()));
            service.on_change = words.ok_or("on_change takes a list of quoted values that starts with a program")?;
        }
        _ if Setting::find(key).is_some() => return Err(format!("{key} is a setting of the node; move it above the first table")),
        _ => return Err("the keys here are dir, on_change and files. The user, names and lifetime are set on the controller, with `meshjoin service`".into()),
    }
    Ok(())
}
