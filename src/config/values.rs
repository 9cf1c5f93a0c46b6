//! Reading one value from its text. An error says how to write it.

use std::{
    fmt::Display,
    io,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    num::NonZeroU16,
    path::Path,
    str::FromStr,
    time::Duration,
};

use meshjoin_agent::input;
use meshjoin_proto::identity::{DEFAULT_PORT, Secret};

use crate::IpNet;

const MAX_SECRET_FILE: u64 = 8192;

pub(super) type Parsed<T> = Result<T, String>;

/// Reads a secret from a file, or from standard input for `-`.
pub fn read_secret(path: &Path) -> Parsed<Secret> {
    let bytes = match path.to_str() {
        Some("-") => input::read(io::stdin(), MAX_SECRET_FILE),
        _ => input::read_file(path, MAX_SECRET_FILE),
    };
    let result = bytes.and_then(|bytes| Ok(input::text(&bytes)?.parse::<Secret>()));
    let could_be_secret = !path.exists() && could_be_secret(path);
    match result {
        Ok(secret) => secret.map_err(|error| format!("{}: {error}", path.display())),
        Err(_) if could_be_secret => {
            Err("there is no such file; check the path, which is not shown in case it is the secret itself".into())
        }
        Err(error) => Err(format!(
            "cannot read {}: {error}; it must be a readable UTF-8 text file",
            path.display()
        )),
    }
}

/// Whether what follows the last folder that exists is long enough. Base64 has slashes too.
fn could_be_secret(path: &Path) -> bool {
    let known = path.ancestors().find(|it| it.exists()).map_or(0, |it| it.as_os_str().len());
    path.as_os_str().len() - known >= 32
}

pub(super) fn parse<T: FromStr<Err: Display>>(text: &str) -> Parsed<T> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

pub(super) fn switch(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "on" | "yes" | "1" => Ok(true),
        "false" | "off" | "no" | "0" => Ok(false),
        _ => Err("use true or false".into()),
    }
}

pub(super) fn port(text: &str) -> Parsed<u16> {
    text.parse().map(NonZeroU16::get).map_err(|_| "a port is a number from 1 to 65535".into())
}

pub fn duration(text: &str) -> Parsed<Duration> {
    // `M` is months to the parser and minutes to most people.
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("M could be minutes or months; write `m` or `months`".into());
    }
    let duration = humantime::parse_duration(&text.to_ascii_lowercase()).ok();
    let duration = duration.filter(|it| it.as_secs() <= 100 * 366 * 24 * 3600);
    duration.ok_or_else(|| {
        "write a duration with its unit, like 90s, 24h or 365d, up to 100 years".into()
    })
}

pub(super) fn socket_address(text: &str, default_port: u16) -> Parsed<SocketAddr> {
    let text = text.to_ascii_lowercase().replacen("localhost", "127.0.0.1", 1);
    let bare = || text.trim_matches(['[', ']']).parse().map(|ip: IpAddr| (ip, default_port).into());
    text.parse().or_else(|_| bare()).map_err(|_| {
        format!("write an IP address with an optional port, like 127.0.0.1:{default_port} or [::1]:{default_port}")
    })
}

pub(super) fn listen_address(text: &str) -> Parsed<SocketAddr> {
    match text.strip_prefix(':').unwrap_or(text).parse() {
        Ok(port) => Ok((Ipv6Addr::UNSPECIFIED, port).into()),
        Err(_) => socket_address(text, DEFAULT_PORT),
    }
}

/// The metrics have no login, so a bare port stays on loopback.
pub(super) fn http_address(text: &str) -> Parsed<SocketAddr> {
    local_address(text, DEFAULT_PORT + 1)
}

pub(super) fn dns_address(text: &str) -> Parsed<SocketAddr> {
    local_address(text, 53)
}

fn local_address(text: &str, default_port: u16) -> Parsed<SocketAddr> {
    match text.strip_prefix(':').unwrap_or(text).parse::<u16>() {
        Ok(port) => Ok(([127, 0, 0, 1], port).into()),
        Err(_) => socket_address(text, default_port),
    }
}

pub(super) fn size(text: &str) -> Parsed<u64> {
    let size =
        text.parse::<bytesize::ByteSize>().map_err(|_| "write a size like 512KiB or 64MiB")?;
    Ok(size.as_u64())
}

/// A range, or one address.
pub(super) fn address_range(text: &str) -> Result<IpNet, String> {
    let single = || text.parse().map(|ip: IpAddr| ip.to_canonical().into());
    text.parse().or_else(|_| single()).map_err(|_| {
        "write an IP address or a range, like 10.0.0.5, 10.0.0.0/24 or fd00::/64".into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_for_the_status_page_is_on_loopback_and_on_its_own_port() {
        assert!(http_address("nope").unwrap_err().contains("like 127.0.0.1:32006"));
    }
}
