//! Text that came from a peer, and the serde glue for types that travel as text.

use std::{convert::Infallible, fmt, marker::PhantomData, str::FromStr};

use serde::{Deserializer, de};

/// One bounded line without control characters, safe for a log or a terminal.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text(String);

impl Text {
    const MAX_CHARS: usize = 1024;

    pub fn new(text: impl fmt::Display) -> Self {
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        let text = text.to_string();
        Self(text.chars().take(Self::MAX_CHARS).map(printable).collect())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Text {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self::new(text))
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Reads a borrowed string, so that a length claimed by a peer allocates nothing.
pub(crate) fn parse_from<'de, T, D>(deserializer: D) -> Result<T, D::Error>
where
    T: FromStr<Err: fmt::Display>,
    D: Deserializer<'de>,
{
    struct Parser<T>(PhantomData<T>);

    impl<T: FromStr<Err: fmt::Display>> de::Visitor<'_> for Parser<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("text")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            text.parse().map_err(E::custom)
        }
    }

    deserializer.deserialize_str(Parser(PhantomData))
}

/// Serializes through `Display` and validates through `FromStr`.
macro_rules! serde_as_text {
    ($($name:ty),+) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&self.to_string())
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::identity::parse_from(deserializer)
            }
        }
    )+};
}
pub(crate) use serde_as_text;

serde_as_text!(Text);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_cannot_forge_a_log_line_or_drive_the_terminal() {
        assert_eq!(Text::new("a\nb\u{1b}[2J").as_str(), "a b [2J");
        assert_eq!(Text::new("x".repeat(5000)).as_str().len(), 1024);
    }
}
