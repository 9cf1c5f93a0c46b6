//! The address of a PostgreSQL ledger.

mod keys;

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr},
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use keys::Keys;
use meshjoin_proto::identity::Text;
use tokio_postgres::{
    Config,
    config::{Host, SslMode},
};

const FORM: &str =
    "write it as postgres://user:password@host/database, with special characters percent-encoded";
const DEFAULT_PORT: u16 = 5432;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CONNECT_TIMEOUT: i64 = 60;

/// A `postgres://` URL. Neither `Debug` nor `Display` shows its password.
#[derive(Clone)]
pub struct LedgerUrl {
    /// Never empty.
    pub(crate) hosts: Vec<LedgerHost>,
    /// What all hosts have in common. It names none.
    pub(crate) connection: Config,
    /// For each address of each host.
    pub(crate) connect_timeout: Duration,
    pub(crate) passfile: Option<PathBuf>,
    pub(crate) tls: LedgerTls,
}

#[derive(Clone)]
pub(crate) struct LedgerHost {
    /// A name, an address, or the folder of a Unix socket.
    pub name: String,
    /// Dialled in place of what the name resolves to.
    pub address: Option<IpAddr>,
    pub port: u16,
    pub ssl_mode: SslMode,
}

#[derive(Clone)]
pub(crate) struct LedgerTls {
    /// The CAs that may sign the server's certificate, in place of the system's.
    pub root_certificates: Option<PathBuf>,
    /// This client's certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub is_verify_ca: bool,
    pub sends_name: bool,
    pub needs_tls13: bool,
}

impl LedgerUrl {
    /// Makes the relative paths in it start at `folder`.
    pub fn with_files_under(mut self, folder: &Path) -> Self {
        let identity =
            self.tls.identity.iter_mut().flat_map(|(certificate, key)| [certificate, key]);
        for path in identity.chain(&mut self.tls.root_certificates).chain(&mut self.passfile) {
            *path = folder.join(&path);
        }
        self
    }

    /// Whether the URL itself holds one.
    pub fn has_password(&self) -> bool {
        self.connection.get_password().is_some()
    }
}

impl FromStr for LedgerUrl {
    type Err = String;

    /// No error quotes a value.
    fn from_str(text: &str) -> Result<Self, String> {
        let (base, query) = text.split_once('?').unwrap_or((text, ""));
        if !["postgres://", "postgresql://"].iter().any(|scheme| base.starts_with(scheme))
            || query.contains('@')
        {
            return Err(FORM.into());
        }
        let (base, keys) = (base.parse::<Config>().map_err(|_| FORM)?, Keys::parse(query)?);
        let (mut connection, hosts) = (keys.passed_on()?, hosts(&base, &keys)?);
        if let Some(user) = keys.get("user").or(base.get_user()) {
            connection.user(user);
        }
        if let Some(database) = keys.get("dbname").or(base.get_dbname()) {
            connection.dbname(database);
        }
        if let Some(password) = keys.password.as_ref().map(|it| &it[..]).or(base.get_password()) {
            connection.password(password);
        }
        // An `@` or a `/` in the password would otherwise leave part of it in the host or database.
        let is_stray = |text: &str| text.contains(['@', ':']) && text.parse::<Ipv6Addr>().is_err();
        if hosts.iter().any(|it| !it.is_socket() && is_stray(&it.name))
            || connection.get_dbname().is_some_and(is_stray)
        {
            return Err(FORM.into());
        }
        // To libpq 0 means for ever, which would keep the other hosts from being tried.
        let seconds = keys.one::<i64>("connect_timeout")?.filter(|it| *it > 0);
        let connect_timeout = seconds.map_or(CONNECT_TIMEOUT, |it| {
            Duration::from_secs(it.min(MAX_CONNECT_TIMEOUT).unsigned_abs())
        });
        let passfile = keys.get("passfile").map(PathBuf::from);
        Ok(Self { hosts, connection, connect_timeout, passfile, tls: tls(&keys)? })
    }
}

/// As in libpq, a key replaces what stands before the `?`.
fn hosts(base: &Config, keys: &Keys) -> Result<Vec<LedgerHost>, String> {
    let name = |host: &Host| match host {
        Host::Tcp(name) => name.clone(),
        Host::Unix(path) => path.display().to_string(),
    };
    let addresses: Vec<IpAddr> = keys.list("hostaddr", "")?.unwrap_or_default();
    let mut names: Vec<String> =
        keys.list("host", "")?.unwrap_or_else(|| base.get_hosts().iter().map(name).collect());
    if names.is_empty() {
        names = addresses.iter().map(IpAddr::to_string).collect();
    }
    let ports = keys.list("port", &DEFAULT_PORT.to_string())?.unwrap_or(base.get_ports().into());
    if names.is_empty() || names.iter().any(String::is_empty) {
        return Err(FORM.into());
    } else if ![0, names.len()].contains(&addresses.len()) {
        return Err("give one hostaddr for each host".into());
    } else if ![0, 1, names.len()].contains(&ports.len()) {
        return Err("give one port, or one for each host".into());
    }
    let host = |(at, name)| LedgerHost {
        name,
        address: addresses.get(at).copied(),
        port: ports.get(at).or(ports.first()).copied().unwrap_or(DEFAULT_PORT),
        ssl_mode: SslMode::Disable,
    };
    let mut hosts: Vec<_> = names.into_iter().enumerate().map(host).collect();

    let (mode, is_remote) = (keys.get("sslmode"), !hosts.iter().all(LedgerHost::is_local));
    let is_asked_for = matches!(mode, Some("require" | "verify-ca" | "verify-full"))
        || keys.get("sslrootcert").or(keys.get("sslcert")).is_some();
    for host in &mut hosts {
        if mode != Some("disable") && (is_asked_for || (is_remote && !host.is_socket())) {
            host.ssl_mode = SslMode::Require;
        }
    }
    Ok(hosts)
}

fn tls(keys: &Keys) -> Result<LedgerTls, String> {
    let identity = match (keys.get("sslcert"), keys.get("sslkey")) {
        (None, Some(_)) => return Err("sslkey needs sslcert".into()),
        (certificate, key) => certificate.map(|it| (it.into(), key.unwrap_or(it).into())),
    };
    Ok(LedgerTls {
        root_certificates: keys.get("sslrootcert").filter(|it| *it != "system").map(PathBuf::from),
        identity,
        is_verify_ca: keys.get("sslmode") == Some("verify-ca"),
        sends_name: keys.get("sslsni") != Some("0"),
        needs_tls13: keys.get("ssl_min_protocol_version") == Some("TLSv1.3"),
    })
}

impl LedgerHost {
    pub(crate) fn is_socket(&self) -> bool {
        self.name.starts_with('/') && self.address.is_none()
    }

    fn is_local(&self) -> bool {
        let is_local_name = self.name == "localhost"
            || self.name.starts_with('/')
            || self.name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        is_local_name && self.address.is_none_or(|ip| ip.is_loopback())
    }
}

impl fmt::Display for LedgerHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.parse::<Ipv6Addr>() {
            Ok(ip) => write!(f, "[{ip}]:{}", self.port),
            Err(_) => write!(f, "{}:{}", self.name, self.port),
        }
    }
}

impl fmt::Display for LedgerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(LedgerHost::to_string).collect();
        let database = self.connection.get_dbname().unwrap_or_default();
        let shown = format_args!("postgres://{}/{database}", hosts.join(","));
        Text::new(shown).fmt(f)
    }
}

impl fmt::Debug for LedgerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use SslMode::{Disable, Require};

    use super::*;

    fn parse(url: &str) -> LedgerUrl {
        url.parse().unwrap()
    }

    #[test]
    fn a_remote_host_gets_tls_unless_that_is_refused_by_name() {
        for (url, expected) in [
            ("postgres://u@db.example.com/d", &[Require][..]),
            ("postgres://u@db.example.com/d?sslmode=prefer", &[Require]),
            ("postgres://u@localhost/d?hostaddr=192.0.2.1", &[Require]),
            ("postgres://u@localhost/d?host=db.example.com", &[Require]),
            ("postgres:///d?hostaddr=192.0.2.1", &[Require]),
            ("postgres:///d?host=/run/postgresql&hostaddr=192.0.2.1", &[Require]),
            ("postgres://u@localhost,db.example.com/d", &[Require, Require]),
            ("postgres:///d?host=/run/postgresql,db.example.com", &[Disable, Require]),
            ("postgres://u@db.example.com/d?sslmode=disable", &[Disable]),
            ("postgres://u@127.0.0.1/d", &[Disable]),
            ("postgresql:///d?host=/run/postgresql", &[Disable]),
            ("postgres://u@[::1]/d?sslmode=verify-full", &[Require]),
            ("postgres://u@[::1]/d?sslrootcert=system", &[Require]),
            ("postgres://u@[::1]/d?sslcert=c.pem", &[Require]),
        ] {
            let modes: Vec<_> = parse(url).hosts.iter().map(|it| it.ssl_mode).collect();
            assert_eq!(modes, expected, "{url}");
        }
    }

    #[test]
    fn keys_replace_what_stands_before_them() {
        for (url, shown) in [
            ("postgres://a,[::1]:6/d", "postgres://a:5432,[::1]:6/d"),
            ("postgres://a/d?port=6&dbname=e", "postgres://a:6/e"),
            ("postgres:///d?host=a,b&host=c&port=6,,7", "postgres://a:6,b:5432,c:7/d"),
        ] {
            assert_eq!(parse(url).to_string(), shown);
        }
        let quoted = parse("postgres://a/d?options=x%5C'%20host='b&keepalives_count=9").connection;
        assert_eq!(
            (quoted.get_options(), quoted.get_hosts(), quoted.get_keepalives_retries()),
            (Some(r"x\' host='b"), &[][..], Some(9))
        );
    }

    #[test]
    fn the_password_is_never_shown() {
        for url in [
            "postgres://u:hunter@h/d",
            "postgres://h/d?password=hunter",
            "postgres://h/d?password=a&hunter=b",
            "postgres://h/d?sslpassword=hunter",
            "postgres://u:a?hunter=b@h/d",
            "postgres://u:a@hunter@h/d",
            "postgres://h/d?user=me@corp&password=hunter",
            "postgres://u:a@b/hunter@h/d",
        ] {
            assert!(!format!("{:?}", url.parse::<LedgerUrl>()).contains("hunter"), "{url}");
        }
    }
}
