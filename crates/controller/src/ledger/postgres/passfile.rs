//! libpq's password file: lines of `host:port:database:user:password`.

use std::path::Path;

use nix::unistd::{Uid, User};
use tokio_postgres::{Config, config::Host};
use zeroize::Zeroizing;

use super::{fault::Fault, files::NamedFile};

pub(super) struct Passfile {
    text: Zeroizing<Vec<u8>>,
    /// Who logs in if the URL names nobody.
    own_user: String,
}

impl Passfile {
    /// It blocks.
    pub fn read(path: &Path) -> Result<Self, Fault> {
        let own_user = User::from_uid(Uid::effective()).ok().flatten().map(|it| it.name);
        let text = NamedFile { key: "passfile", path }.read_secret()?;
        Ok(Self { text, own_user: own_user.unwrap_or_default() })
    }

    /// From the first line that matches a connection to one host.
    pub fn password(&self, connection: &Config) -> Option<Zeroizing<Vec<u8>>> {
        let hosts = match connection.get_hosts().first()? {
            Host::Tcp(name) => vec![name.as_str()],
            Host::Unix(folder) => vec![folder.to_str()?, "localhost"],
        };
        let port = connection.get_ports().first()?.to_string();
        let user = connection.get_user().unwrap_or(&self.own_user);
        let wanted = [&hosts[..], &[&*port], &[connection.get_dbname().unwrap_or(user)], &[user]];
        self.text.split(|it| *it == b'\n').find_map(|line| {
            let mut rest = line.strip_suffix(b"\r").unwrap_or(line);
            for names in wanted {
                let (is_any, (field, after)) = (rest.starts_with(b"*:"), next_field(rest));
                let is_match = is_any || names.iter().any(|it| it.as_bytes() == *field);
                rest = after.filter(|_| is_match)?;
            }
            Some(next_field(rest).0)
        })
    }
}

/// The text up to a colon that no backslash escapes, and what follows that colon.
fn next_field(line: &[u8]) -> (Zeroizing<Vec<u8>>, Option<&[u8]>) {
    let (mut field, mut bytes) = (Zeroizing::new(Vec::with_capacity(line.len())), line.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b':' => return (field, Some(bytes.as_slice())),
            b'\\' => field.push(*bytes.next().unwrap_or(byte)),
            _ => field.push(*byte),
        }
    }
    (field, None)
}
