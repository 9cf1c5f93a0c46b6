//! Join secrets, and the tokens that spell them.

use std::{fmt, str::FromStr};

use argon2::{Algorithm, Argon2, Params, Version};
use data_encoding::BASE32_NOPAD;
use hkdf::Hkdf;
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use super::{Tier, key::KeyId};
use crate::byte_id;

const PREFIX: &str = "mj1-";
const KEY_LEN: usize = 20;
const CHECKSUM_LEN: usize = 5;
const MIN_CHARS: usize = 32;
const MAX_BYTES: usize = 4096;

byte_id! {
    /// Names a secret on one tier without revealing it.
    SecretId, 8
}

/// What is wrong with a secret's text. No message repeats any of it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SecretError {
    /// There is nothing.
    #[error("the secret is blank; get one with `meshjoin token show` on the controller")]
    Blank,
    /// A token's checksum does not match.
    #[error("the token is cut short or has a typo; copy it again from `meshjoin token show`")]
    Damaged,
    /// Other text has fewer than 32 characters.
    #[error(
        "the secret is shorter than 32 characters, so it could be guessed offline; make one with `meshjoin secret new`"
    )]
    Short,
    /// It has more than 4,096 bytes.
    #[error("the secret is longer than 4096 bytes; check that this is the right file")]
    Long,
    /// There is a token among other text.
    #[error("the text holds a token and something else; keep only the token")]
    Mixed,
}

/// The key inside a secret.
#[derive(Clone)]
pub struct SecretKey(Zeroizing<[u8; KEY_LEN]>);

impl SecretKey {
    /// A new random one.
    pub fn generate() -> Self {
        Self(Zeroizing::new(rand::random()))
    }

    /// `None` unless there are 20 bytes.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Zeroizing::new).map(Self)
    }

    /// The key itself.
    pub fn expose(&self) -> &[u8] {
        &*self.0
    }

    /// HKDF-SHA-256 of this key.
    pub fn derive<const N: usize>(&self, salt: &[u8], label: &str) -> Zeroizing<[u8; N]> {
        const { assert!(N <= 32) };
        let mut output = Zeroizing::new([0; N]);
        Hkdf::<Sha256>::new(Some(salt), self.expose())
            .expand(label.as_bytes(), &mut *output)
            .expect("one block is within HKDF's limit");
        output
    }

    /// What names it on that tier.
    pub fn id(&self, tier: Tier) -> SecretId {
        SecretId(*self.derive(&[], &format!("meshjoin/1 {tier} id")))
    }

    /// Compares in constant time.
    pub fn same_as(&self, other: &Self) -> bool {
        aws_lc_rs::constant_time::verify_slices_are_equal(self.expose(), other.expose()).is_ok()
    }

    fn stretch(text: &str) -> Self {
        let params = Params::new(19 * 1024, 2, 1, Some(KEY_LEN)).expect("fixed, valid parameters");
        let mut key = Zeroizing::new([0; KEY_LEN]);
        Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
            .hash_password_into(text.as_bytes(), b"meshjoin/1 secret", &mut *key)
            .expect("the text's length was checked");
        Self(key)
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// A join secret: a token, or random text from another tool.
#[derive(Clone, Debug)]
pub struct Secret {
    /// What is proved at a join.
    pub key: SecretKey,
    /// The key that the parent's trust must descend from.
    pub pin: Option<KeyId>,
}

impl Secret {
    /// A new random one, with no pin.
    pub fn generate() -> Self {
        Self { key: SecretKey::generate(), pin: None }
    }

    /// The token that spells this secret.
    pub fn expose_token(&self) -> Zeroizing<String> {
        let pin = self.pin.as_ref().map_or(&[][..], |pin| &pin.0);
        let body = Zeroizing::new([self.key.expose(), pin].concat());
        let bytes = Zeroizing::new([&body[..], &checksum(&body)].concat());
        let mut text = Zeroizing::new(BASE32_NOPAD.encode(&bytes));
        text.make_ascii_lowercase();
        Zeroizing::new([PREFIX, &text].concat())
    }

    fn from_token(encoded: &str) -> Option<Self> {
        let upper = Zeroizing::new(encoded.to_ascii_uppercase());
        let bytes = Zeroizing::new(BASE32_NOPAD.decode(upper.as_bytes()).ok()?);
        let (body, sum) = bytes.split_last_chunk()?;
        let (key, pin) = body.split_at_checked(KEY_LEN)?;
        let pin = match pin {
            [] => None,
            pin => Some(KeyId(pin.try_into().ok()?)),
        };
        let key = SecretKey::from_bytes(key)?;
        (checksum(body) == *sum).then_some(Self { key, pin })
    }
}

fn checksum(body: &[u8]) -> [u8; CHECKSUM_LEN] {
    let hash = Sha256::new().chain_update(PREFIX).chain_update(body).finalize();
    std::array::from_fn(|i| hash[i])
}

/// Drops what editors and shells leave around a secret.
fn unwrap_text(text: &str) -> &str {
    let text = text.trim_start_matches('\u{feff}').trim();
    let inside = |quote: char| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(text).trim()
}

impl FromStr for Secret {
    type Err = SecretError;

    fn from_str(text: &str) -> Result<Self, SecretError> {
        let text = unwrap_text(text);
        let lower = Zeroizing::new(text.to_ascii_lowercase());
        if text.is_empty() {
            Err(SecretError::Blank)
        } else if text.len() > MAX_BYTES {
            Err(SecretError::Long)
        } else if let Some(encoded) = lower.strip_prefix(PREFIX) {
            Self::from_token(encoded).ok_or(SecretError::Damaged)
        } else if holds_token(&lower) {
            Err(SecretError::Mixed)
        } else if ends_like_token(&lower) {
            // Its prefix is damaged, or a double click has left it out.
            Err(SecretError::Damaged)
        } else if text.chars().count() < MIN_CHARS {
            Err(SecretError::Short)
        } else {
            // Tools wrap long random text, and the line ends differ between systems.
            let lines = Zeroizing::new(text.replace("\r\n", "\n"));
            Ok(Self { key: SecretKey::stretch(&lines), pin: None })
        }
    }
}

fn ends_like_token(text: &str) -> bool {
    let tail = |bytes: usize| text.get(text.len().checked_sub(bytes * 8 / 5)?..);
    [KEY_LEN, KEY_LEN + size_of::<KeyId>()]
        .into_iter()
        .any(|len| tail(len + CHECKSUM_LEN).and_then(Secret::from_token).is_some())
}

fn holds_token(text: &str) -> bool {
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric());
    text.contains(PREFIX) && words.any(|word| Secret::from_token(word).is_some())
}

/// Hides tokens in a message that quotes what a user typed in the wrong place.
pub fn redact_tokens(message: &str) -> String {
    let lower = message.to_ascii_lowercase();
    let (mut clean, mut copied) = (String::new(), 0);
    for (start, _) in lower.match_indices(PREFIX) {
        let body = lower[start + PREFIX.len()..].bytes();
        let len = body.take_while(|b| b.is_ascii_alphanumeric() || *b == b'-').count();
        if len > 0 && start >= copied {
            clean += &message[copied..start];
            clean += "<secret>";
            copied = start + PREFIX.len() + len;
        }
    }
    clean + &message[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pinned() -> Secret {
        Secret { key: SecretKey::from_bytes(&[7; 20]).unwrap(), pin: Some(KeyId([9; 20])) }
    }

    #[test]
    fn a_token_survives_editors_and_shells() {
        let token = pinned().expose_token();
        let token = token.as_str();
        for text in [
            format!("{token}\n"),
            format!("\u{feff}{token} \r\n\r\n"),
            format!("\"{token}\"\n"),
            format!(" '{token}'"),
            token.to_uppercase(),
        ] {
            let secret: Secret = text.parse().unwrap();
            assert!(secret.key.same_as(&pinned().key));
            assert_eq!(secret.pin, pinned().pin);
        }
    }

    #[test]
    fn every_cut_and_every_typo_is_caught() {
        let token = pinned().expose_token();
        for at in PREFIX.len()..token.len() {
            let other = if &token[at..=at] == "a" { "b" } else { "a" };
            let typo = format!("{}{other}{}", &token[..at], &token[at + 1..]);
            for text in [&token[..at], &typo] {
                assert_eq!(text.parse::<Secret>().unwrap_err(), SecretError::Damaged);
            }
        }
        for prefix in ["", "j1-", "mjl-", "mj1"] {
            assert_eq!(
                format!("{prefix}{}", &token[4..]).parse::<Secret>().unwrap_err(),
                SecretError::Damaged
            );
        }
        let assignment = format!("TOKEN={}", *token);
        assert_eq!(assignment.parse::<Secret>().unwrap_err(), SecretError::Mixed);
    }

    #[test]
    fn other_text_must_be_long_enough() {
        assert_eq!("\"\"\n".parse::<Secret>().unwrap_err(), SecretError::Blank);
        assert_eq!("x".repeat(31).parse::<Secret>().unwrap_err(), SecretError::Short);
        let [a, b, c] = ["x", "x", "y"].map(|it| it.repeat(32).parse::<Secret>().unwrap().key);
        assert!(a.same_as(&b) && !a.same_as(&c));
    }

    #[test]
    fn nothing_shows_the_key() {
        assert!(!format!("{:?}", pinned()).contains('7'));
        let message = format!("unexpected '{}' found; try mj1-...", *pinned().expose_token());
        assert_eq!(redact_tokens(&pinned().expose_token().repeat(2)), "<secret>");
        assert_eq!(redact_tokens(&message), "unexpected '<secret>' found; try mj1-...");
    }
}
