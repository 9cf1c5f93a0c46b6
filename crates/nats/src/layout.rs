//! The names of subjects and streams, and how a letter lies in a stream.

use std::time::Duration;

use meshjoin_proto::{
    identity::{Blob, FullName, Label, Time},
    mail::{repeats::RepeatKey, routing::hashed_id},
    wire::{Letter, MailError, MessageId, MessageKind},
};
use serde::{Deserialize, Serialize};

use super::protocol::Delivery;

/// A member asks its controller on `mail.send.<node>.<region>` and `mail.rewind`.
pub(crate) const SEND: &str = "mail.send";
pub(crate) const REWIND: &str = "mail.rewind";
/// The server passes `mail.<request>` on as `from.<member>.<request>`.
pub(crate) const REQUESTS: &str = "from.>";
/// The controller says here that a reload may have lost requests. Every member may subscribe.
pub(crate) const RELOADED: &str = "_INBOX.reloaded";
pub(crate) const REPEAT_KEY: &str = "Nats-Msg-Id";

const ID: &str = "Mesh-Id";
const FROM: &str = "Mesh-From";
const TO: &str = "Mesh-To";
const KIND: &str = "Mesh-Kind";
const SINCE: &str = "Mesh-Since";
const HOPS: &str = "Mesh-Hops";

/// A stream with its one consumer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Queue {
    /// Of a node in this region.
    Inbox(Label),
    /// For another region.
    Outbox(Label),
}

impl Queue {
    pub(crate) fn toward(to: &FullName, home: &Label) -> Self {
        if to.region == *home {
            Self::Inbox(to.node.clone())
        } else {
            Self::Outbox(to.region.clone())
        }
    }

    pub(crate) fn of_stream(name: &str) -> Option<Self> {
        match name.split_once('_')? {
            ("IN", node) => node.parse().ok().map(Self::Inbox),
            ("OUT", region) => region.parse().ok().map(Self::Outbox),
            _ => None,
        }
    }

    pub fn stream(&self) -> String {
        match self {
            Self::Inbox(node) => format!("IN_{node}"),
            Self::Outbox(region) => format!("OUT_{region}"),
        }
    }

    pub(crate) fn consumer(&self) -> &Label {
        let (Self::Inbox(name) | Self::Outbox(name)) = self;
        name
    }

    pub(crate) fn subjects(&self, home: &Label) -> String {
        match self {
            Self::Inbox(node) => format!("inbox.{home}.{node}.>"),
            Self::Outbox(region) => format!("inbox.{region}.>"),
        }
    }

    /// The subject of a JetStream call about the consumer.
    pub(crate) fn consumer_call(&self, verb: &str) -> String {
        format!("$JS.API.CONSUMER.{verb}.{}.{}", self.stream(), self.consumer())
    }

    /// Both forms. The second has a domain and a hash of the account in front. With a wildcard for
    /// the domain, which is `_` for none, it would also match the first form of any other stream.
    pub(crate) fn acknowledgements(&self) -> [String; 2] {
        ["", "_.*."].map(|front| format!("$JS.ACK.{front}{}.{}.>", self.stream(), self.consumer()))
    }
}

/// The stream's and the consumer's count in an acknowledgement's subject, which goes on
/// `<stream>.<consumer>.<tries>.<a>.<b>.<time>.<pending>`. Only the second form may be longer.
pub(crate) fn numbers_in(ack: &str) -> Option<(u64, u64)> {
    let tokens: Vec<_> = ack.strip_prefix("$JS.ACK.")?.split('.').collect();
    let ([_, _, _, a, b, _, _] | [_, _, _, _, _, a, b, _, _, ..]) = tokens[..] else { return None };
    Some((a.parse().ok()?, b.parse().ok()?))
}

pub(crate) fn subject_between(from: &FullName, to: &FullName) -> String {
    format!("inbox.{}.{}.{}.{}", to.region, to.node, from.region, from.node)
}

pub(crate) fn subjects_from(sender: &FullName) -> String {
    format!("inbox.*.*.{}.{}", sender.region, sender.node)
}

/// The sender and the recipient.
pub(crate) fn names_in(subject: &str) -> Option<(FullName, FullName)> {
    let ["inbox", to_region, to, from_region, from] = subject.split('.').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let name = |node: &str, region: &str| {
        Some(FullName { node: node.parse().ok()?, region: region.parse().ok()? })
    };
    name(from, from_region).zip(name(to, to_region))
}

pub(crate) fn headers_of(letter: &Letter, home: &Label, now: Time) -> [(&'static str, String); 7] {
    let kind = match letter.kind {
        MessageKind::Undelivered(about) => format!("undelivered {about}"),
        MessageKind::Quota => "quota".into(),
        _ => "ordinary".into(),
    };
    [
        (REPEAT_KEY, RepeatKey::of(letter, home).in_stream()),
        (ID, letter.id.to_string()),
        (FROM, letter.from.to_string()),
        (TO, letter.to.to_string()),
        (KIND, kind),
        (SINCE, (now - Duration::from_millis(letter.age_ms)).millis().to_string()),
        (HOPS, letter.hops.to_string()),
    ]
}

/// `None` for a message that the controller did not store.
pub(crate) fn letter_in(stored: &Delivery, age_of: impl Fn(Time) -> Duration) -> Option<Letter> {
    let kind = match stored.header(KIND)? {
        "ordinary" => MessageKind::Ordinary,
        "quota" => MessageKind::Quota,
        other => MessageKind::Undelivered(other.strip_prefix("undelivered ")?.parse().ok()?),
    };
    let since = Time::from_millis(stored.header(SINCE)?.parse().ok()?);
    Some(Letter {
        id: stored.header(ID)?.parse().ok()?,
        from: stored.header(FROM)?.parse().ok()?,
        to: stored.header(TO)?.parse().ok()?,
        kind,
        age_ms: age_of(since).as_millis() as u64,
        hops: stored.header(HOPS)?.parse().ok()?,
        body: Blob(stored.body.clone()),
    })
}

/// The id that any text stands for.
pub(crate) fn id_from(text: &str) -> MessageId {
    text.parse().unwrap_or_else(|_| hashed_id(text))
}

/// The controller's answer to a member. It is a JetStream publish acknowledgement, so that any
/// client's `publish` understands it.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Receipt {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seq: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Fault>,
}

/// An error in JetStream's form.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Fault {
    pub code: u16,
    pub err_code: u32,
    pub description: String,
    pub cause: Option<MailError>,
}

impl From<MailError> for Receipt {
    fn from(cause: MailError) -> Self {
        let code = if matches!(cause, MailError::Unavailable(_)) { 503 } else { 400 };
        let fault = Fault { code, err_code: 0, description: cause.to_string(), cause: Some(cause) };
        Self { error: Some(fault), ..Self::default() }
    }
}

impl Receipt {
    pub fn read(answer: &Delivery) -> Result<Self, MailError> {
        serde_json::from_slice(&answer.body).map_err(MailError::unavailable)
    }

    pub fn checked(self) -> Result<Self, MailError> {
        match self.error {
            Some(fault) => Err(fault.cause.unwrap_or(MailError::unavailable(fault.description))),
            None => Ok(self),
        }
    }
}
