//! The address of a PostgreSQL ledger.

use std::{fmt, path::PathBuf, str::FromStr};

use reqwest::Url;
use tokio_postgres::config::{Host, SslMode};

/// A `postgres://` URL. Neither `Debug` nor `Display` shows its password.
#[derive(Clone)]
pub struct LedgerUrl {
    pub(crate) connection: tokio_postgres::Config,
    /// The CAs that may sign the server's certificate, in place of the system's.
    pub(crate) root_certificates: Option<PathBuf>,
    shown: String,
}

impl LedgerUrl {
    pub fn has_password(&self) -> bool {
        self.connection.get_password().is_some()
    }

    fn is_local(connection: &tokio_postgres::Config) -> bool {
        let is_local = |host: &Host| match host {
            Host::Tcp(name) => {
                name == "localhost"
                    || name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
            }
            Host::Unix(_) => true,
        };
        connection.get_hosts().iter().all(is_local)
            && connection.get_hostaddrs().iter().all(|ip| ip.is_loopback())
    }
}

impl FromStr for LedgerUrl {
    type Err = &'static str;

    /// No error quotes the text.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write it as postgres://user:password@host/database, with special characters percent-encoded";
        let (base, query) = text.split_once('?').unwrap_or((text, ""));
        if !["postgres://", "postgresql://"].iter().any(|scheme| base.starts_with(scheme))
            || query.contains('@')
        {
            return Err(FORM);
        }
        // The client library knows neither libpq's stricter modes nor its CA file.
        let is_ours =
            |pair: &&str| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert=");
        let (ours, theirs): (Vec<_>, Vec<_>) =
            query.split('&').filter(|it| !it.is_empty()).partition(is_ours);
        let ours = Url::parse(&format!("options:?{}", ours.join("&"))).map_err(|_| FORM)?;
        let option = |name| {
            ours.query_pairs()
                .filter(|(key, _)| key == name)
                .last()
                .map(|(_, value)| value.into_owned())
        };
        let mut connection: tokio_postgres::Config =
            format!("{base}?{}", theirs.join("&")).parse().map_err(|_| FORM)?;
        // An `@` or a `/` in the password would otherwise leave part of it in the host or database.
        let is_stray =
            |text: &str| text.contains(['@', ':']) && text.parse::<std::net::Ipv6Addr>().is_err();
        let has_stray_host =
            connection.get_hosts().iter().any(|it| matches!(it, Host::Tcp(name) if is_stray(name)));
        if connection.get_hosts().is_empty()
            || has_stray_host
            || connection.get_dbname().is_some_and(is_stray)
        {
            return Err(FORM);
        }

        let root_certificates =
            option("sslrootcert").filter(|it| it != "system").map(PathBuf::from);
        let uses_tls = match option("sslmode").as_deref() {
            Some("disable") => false,
            Some("require" | "verify-ca" | "verify-full") => true,
            None | Some("allow" | "prefer") => {
                root_certificates.is_some() || !Self::is_local(&connection)
            }
            Some(_) => return Err("sslmode must be disable, or verify-full"),
        };
        connection.ssl_mode(if uses_tls { SslMode::Require } else { SslMode::Disable });
        let host = |host: &Host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(path) => path.display().to_string(),
        };
        let hosts: Vec<_> = connection.get_hosts().iter().map(host).collect();
        let port = connection.get_ports().first().unwrap_or(&5432);
        let shown = format!(
            "postgres://{}:{port}/{}",
            hosts.join(","),
            connection.get_dbname().unwrap_or_default()
        );
        Ok(Self { connection, root_certificates, shown })
    }
}

impl fmt::Display for LedgerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

impl fmt::Debug for LedgerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_host_gets_tls_unless_that_is_refused_by_name() {
        for (url, expected) in [
            ("postgres://u@db.example.com/d", SslMode::Require),
            ("postgres://u@db.example.com/d?sslmode=prefer", SslMode::Require),
            ("postgres://u@localhost/d?hostaddr=192.0.2.1", SslMode::Require),
            ("postgres://u@db.example.com/d?sslmode=disable", SslMode::Disable),
            ("postgres://u@127.0.0.1/d", SslMode::Disable),
            ("postgresql:///d?host=/run/postgresql", SslMode::Disable),
            ("postgres://u@[::1]/d?sslmode=verify-full", SslMode::Require),
        ] {
            assert_eq!(
                url.parse::<LedgerUrl>().unwrap().connection.get_ssl_mode(),
                expected,
                "{url}"
            );
        }
    }

    #[test]
    fn the_password_is_never_shown() {
        for url in [
            "postgres://u:hunter2@h/d",
            "postgres://h/d?password=hunter2",
            "postgres://u:a@hunter2@h/d",
            "postgres://h/d?user=me@corp&password=hunter2",
            "postgres://u:a@b/hunter2@h/d",
        ] {
            assert!(!format!("{:?}", url.parse::<LedgerUrl>()).contains("hunter2"), "{url}");
        }
    }
}
