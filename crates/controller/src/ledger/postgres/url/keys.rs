//! The `key=value` pairs of a ledger's URL, under libpq's names.

use std::{collections::HashMap, str::FromStr};

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use zeroize::Zeroizing;

use super::FORM;

/// The client library reads these itself.
const PASSED_ON: &[&str] = &[
    "application_name",
    "channel_binding",
    "dbname",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
    "options",
    "sslnegotiation",
    "tcp_user_timeout",
    "user",
];
/// What a URL leaves unsaid. A dead server is noticed within seconds.
const DEFAULTS: &str = "application_name=meshjoin tcp_user_timeout=3000 keepalives_idle=3 keepalives_interval=1 keepalives_retries=3";
const LISTS: &[&str] = &["host", "hostaddr", "port"];
const FREE_TEXT: &[&str] = &[
    "connect_timeout",
    "fallback_application_name",
    "passfile",
    "sslcert",
    "sslkey",
    "sslrootcert",
];
/// The other values of these ask for what a ledger cannot use, or what is not implemented.
const CHOICES: &[(&str, &[&str])] = &[
    ("client_encoding", &["UTF8", "utf8", "UTF-8", "utf-8", "auto"]),
    ("gssencmode", &["disable", "prefer"]),
    ("load_balance_hosts", &["disable", "random"]),
    ("ssl_min_protocol_version", &["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"]),
    ("sslcompression", &["0"]),
    ("sslmode", &["disable", "allow", "prefer", "require", "verify-ca", "verify-full"]),
    ("sslsni", &["0", "1"]),
    ("target_session_attrs", &["primary", "read-write", "any"]),
];

#[derive(Default)]
pub(super) struct Keys {
    values: HashMap<String, String>,
    pub password: Option<Zeroizing<Vec<u8>>>,
}

impl Keys {
    /// An error may name a key, and never quotes a value.
    pub fn parse(query: &str) -> Result<Self, String> {
        let mut keys = Self::default();
        for pair in query.split('&').filter(|it| !it.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or(FORM)?;
            let value = percent_decode_str(value);
            if key == "password" {
                keys.password = Some(Zeroizing::new(value.collect()));
            } else {
                keys.add(key, &value.decode_utf8().map_err(|_| FORM)?)?;
            }
        }
        Ok(keys)
    }

    fn add(&mut self, key: &str, value: &str) -> Result<(), String> {
        let (key, value) = match (key, value) {
            ("ssl", "true") => ("sslmode", "require"),
            ("keepalives_count", _) => ("keepalives_retries", value),
            other => other,
        };
        match CHOICES.iter().find(|(name, _)| *name == key) {
            Some((_, choices)) if !choices.contains(&value) => {
                return Err(format!("set {key} to {}, or leave it out", choices.join(" or ")));
            }
            None if ![PASSED_ON, LISTS, FREE_TEXT].concat().contains(&key) => {
                return Err(self.unsupported(key));
            }
            _ => {}
        }
        match self.values.get_mut(key) {
            Some(list) if LISTS.contains(&key) => list.extend([",", value]),
            _ => drop(self.values.insert(key.into(), value.into())),
        }
        Ok(())
    }

    fn unsupported(&self, key: &str) -> String {
        let is_word =
            key.len() <= 32 && key.bytes().all(|it| it.is_ascii_alphabetic() || it == b'_');
        match key {
            "sslpassword" => "sslpassword is not supported; decrypt the sslkey with `openssl pkey`, and let only this user read it".into(),
            // It may be the rest of a password that has an `&` in it.
            _ if self.password.is_some() => "a key after password is not supported; percent-encode the password, or put it last to have that key named".into(),
            _ if is_word => format!("the key {key} is not supported; remove it"),
            _ => FORM.into(),
        }
    }

    /// As in libpq, empty is unset.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str).filter(|it| !it.is_empty())
    }

    pub fn one<T: FromStr>(&self, key: &str) -> Result<Option<T>, String> {
        self.get(key).map(|it| it.parse().map_err(|_| invalid(key))).transpose()
    }

    /// `blank` stands for an empty item.
    pub fn list<T: FromStr>(&self, key: &str, blank: &str) -> Result<Option<Vec<T>>, String> {
        let item =
            |it: &str| if it.is_empty() { blank } else { it }.parse().map_err(|_| invalid(key));
        self.get(key).map(|list| list.split(',').map(item).collect()).transpose()
    }

    /// The settings that the client library reads. They name no host.
    pub fn passed_on(&self) -> Result<Config, String> {
        let mut settings = DEFAULTS.to_owned();
        for (key, value) in PASSED_ON.iter().filter_map(|key| Some((key, self.get(key)?))) {
            let pair = format!(" {key}='{}'", value.replace('\\', "\\\\").replace('\'', "\\'"));
            pair.parse::<Config>().map_err(|_| invalid(key))?;
            settings += &pair;
        }
        settings.parse().map_err(|_| FORM.into())
    }
}

fn invalid(key: &str) -> String {
    format!("the value of {key} is not valid; write it as for libpq")
}
