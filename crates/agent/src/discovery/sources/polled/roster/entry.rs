//! Turns one written entry, of either form, into a candidate.

use std::fmt;

use meshjoin_proto::{
    discovery::Candidate,
    identity::{ExpectedIdentity, HostPort, Text},
};
use serde_saphyr::Spanned;

use super::{
    RosterError,
    document::{Entry, Field, Identity},
};

/// Room for the longest host name with a port, since an id may be an address.
const MAX_ID_BYTES: usize = 260;
const MAX_QUOTED_CHARS: usize = 80;

pub fn check(entry: Entry, line: u64) -> Result<(String, Candidate), RosterError> {
    let missing = |fault| RosterError::at(line, fault);
    let (addr, host) = (Value::of(&entry.addr), Value::of(&entry.host));
    let (id, address) = match (Value::of(&entry.node_id), Value::of(&entry.id)) {
        (Some(node_id), _) => (node_id, host.or(addr).or(Some(node_id))),
        (None, Some(id)) => (id, addr.or(host)),
        (None, None) => return Err(missing("this entry has no id; add `id` or `node_id`")),
    };
    let address = address.ok_or_else(|| missing("this entry has no address; add `addr`"))?;
    if entry.identity.is_none() && entry.kind.is_some() && entry.value.is_some() {
        return Err(missing("`kind` and `value` stand alone; indent them under `identity`"));
    }
    let identity = entry.identity.as_ref().map(expected_identity).transpose()?;
    Ok((id.as_id()?, Candidate { identity, ..address.as_address()?.into() }))
}

fn expected_identity(identity: &Spanned<Identity>) -> Result<ExpectedIdentity, RosterError> {
    let Identity { kind, value } = &identity.value;
    let (Some(kind), Some(value)) = (Value::of(kind), Value::of(value)) else {
        let fault = "this identity is incomplete; give it both `kind` and `value`";
        return Err(RosterError::at(identity.referenced.line(), fault));
    };
    let name = value.text.to_ascii_lowercase();
    match kind.text.to_ascii_lowercase().as_str() {
        "dns" if matches!(name.parse(), Ok(HostPort::Name(..))) && !name.contains(':') => {
            Ok(ExpectedIdentity::Dns(Text::new(name)))
        }
        "dns" => Err(value.is_not("a DNS name; write one like c1.east.mesh.internal")),
        "ip" => match name.parse() {
            Ok(ip) => Ok(ExpectedIdentity::Ip(ip)),
            Err(_) => Err(value.is_not("an IP address; write one without a port or brackets")),
        },
        "spiffe" if name.starts_with("spiffe://") => Ok(ExpectedIdentity::Spiffe(Text::new(name))),
        "spiffe" => Err(value.is_not("a SPIFFE id; write one that starts with spiffe://")),
        _ => Err(kind.is_not("a kind of identity; use dns, ip or spiffe")),
    }
}

/// A field that is present and not blank.
#[derive(Clone, Copy)]
struct Value<'a> {
    text: &'a str,
    line: u64,
}

impl<'a> Value<'a> {
    fn of(field: &'a Field) -> Option<Self> {
        let field = field.as_ref()?;
        let text = field.value.trim();
        (!text.is_empty()).then(|| Self { text, line: field.referenced.line() })
    }

    fn as_id(self) -> Result<String, RosterError> {
        if self.text.len() > MAX_ID_BYTES || self.text.contains(char::is_control) {
            return Err(self.is_not(format!("an id; use one line of up to {MAX_ID_BYTES} bytes")));
        }
        Ok(self.text.to_lowercase())
    }

    fn as_address(self) -> Result<HostPort, RosterError> {
        self.text.parse().map_err(|advice| self.is_not(format!("an address; {advice}")))
    }

    fn is_not(self, what: impl fmt::Display) -> RosterError {
        RosterError::at(self.line, format!("`{:.MAX_QUOTED_CHARS$}` is not {what}", self.text))
    }
}
