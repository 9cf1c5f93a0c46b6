//! Text that came from a peer, and the serde glue for types that travel as text.

use std::{convert::Infallible, fmt, marker::PhantomData, str::FromStr};

use serde::{Deserializer, de};

/// Whether a terminal or a log viewer would act on the character, or hide it: controls, line
/// separators, and marks that reorder what follows. The joiners that scripts and emoji need pass.
pub fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{fff9}'..='\u{fffb}')
}

/// Writes each unprintable character as an escape such as `\n` or `\u{202e}`.
pub fn escape_unprintable(text: &str) -> String {
    if is_plain(text) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped
}

/// One bounded line without control characters, safe for a log or a terminal.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text(String);

impl Text {
    const MAX_CHARS: usize = 1024;

    /// Cuts it to 1,024 characters, and escapes or blanks what cannot be printed.
    pub fn new(text: impl fmt::Display) -> Self {
        let spaced = |c: char| if c.is_control() { ' ' } else { c };
        let text: String = text.to_string().chars().take(Self::MAX_CHARS).map(spaced).collect();
        Self(escape_unprintable(&text).chars().take(Self::MAX_CHARS).collect())
    }

    /// The line.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Text {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let is_as_it_must_be = text.len() <= Self::MAX_CHARS && is_plain(text);
        Ok(if is_as_it_must_be { Self(text.into()) } else { Self::new(text) })
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Reads a borrowed string, so that a length claimed by a peer allocates nothing.
pub fn parse_from<'de, T, D>(deserializer: D) -> Result<T, D::Error>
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

/// Printable ASCII, as nearly all text is.
fn is_plain(text: &str) -> bool {
    text.as_bytes().iter().all(|it| matches!(it, b' '..=b'~'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_cannot_forge_a_log_line_or_drive_the_terminal() {
        assert_eq!(Text::new("a\nb\u{1b}[2J").as_str(), "a b [2J");
        assert_eq!(Text::new("a\u{202e}b\u{2028}é").as_str(), "a\\u{202e}b\\u{2028}é");
        assert_eq!(Text::new("x".repeat(5000)).as_str().len(), 1024);
        for sent in ["a b~", "a\u{7f}", "a\u{1f}", "a\u{202e}", &"x".repeat(1025)] {
            assert_eq!(sent.parse(), Ok(Text::new(sent)));
        }
    }
}
