//! The text of secrets, and hiding tokens in messages.

#![no_main]

use libfuzzer_sys::fuzz_target;
use meshjoin_fuzz::plant;
use meshjoin_proto::identity::{KeyId, Secret, SecretKey, redact_tokens};

const PREFIX: &str = "mj1-";
/// Long text that is no token costs an Argon2 hash, so only one such input in this many is read.
const STRETCH_ONE_IN: u64 = 4096;

fuzz_target!(init: plant("tokens", seeds()), |bytes: &[u8]| {
    check_spelling(bytes);
    if let Ok(text) = str::from_utf8(bytes) {
        check_reading(text);
        check_redaction(text);
    }
});

fn secret(key: &[u8; 20], pin: Option<[u8; 20]>) -> Secret {
    Secret { key: SecretKey::from_bytes(key).unwrap(), pin: pin.map(KeyId) }
}

fn seeds() -> Vec<Vec<u8>> {
    let [plain, pinned] = [None, Some([2; 20])].map(|pin| secret(&[1; 20], pin).expose_token());
    let texts = [
        plain.to_string(),
        pinned.to_uppercase(),
        format!("\u{feff} \"{}\"\r\n", *pinned),
        format!("TOKEN={}", *plain),
        "0123456789abcdef0123456789abcdef".into(),
    ];
    texts.map(String::into_bytes).into()
}

/// Any key and pin make a token that reads back, and that does not survive a typo.
fn check_spelling(bytes: &[u8]) {
    let Some(([place, typo], rest)) = bytes.split_first_chunk() else { return };
    let Some((key, rest)) = rest.split_first_chunk() else { return };
    let secret = secret(key, rest.first_chunk().copied());
    let token = secret.expose_token();
    let read: Secret = token.parse().expect("a token does not read back");
    assert!(read.key.same_as(&secret.key) && read.pin == secret.pin);

    let place = PREFIX.len() + usize::from(*place) % (token.len() - PREFIX.len());
    let damaged = format!("{}{}{}", &token[..place], char::from(*typo), &token[place + 1..]);
    assert_eq!(damaged.parse::<Secret>().is_ok(), damaged.eq_ignore_ascii_case(&token));
}

fn check_reading(text: &str) {
    let lower = text.to_ascii_lowercase();
    let bare = lower.trim_start_matches('\u{feff}').trim();
    let unquoted = ['"', '\''].iter().find_map(|&it| bare.strip_prefix(it)?.strip_suffix(it));
    let bare = unquoted.unwrap_or(bare).trim();
    let (is_token, is_long) = (bare.starts_with(PREFIX), bare.chars().count() >= 32);
    if is_long && !is_token && !is_sampled(text) {
        return;
    }
    match text.parse::<Secret>() {
        Ok(secret) if is_token => assert_eq!(*secret.expose_token(), bare, "a second spelling"),
        Ok(secret) => assert!(is_long && secret.pin.is_none(), "guessable text is a secret"),
        Err(_) => {}
    }
}

fn is_sampled(text: &str) -> bool {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::new().hash_one(text).is_multiple_of(STRETCH_ONE_IN)
}

/// A token is hidden whatever stands around it.
fn check_redaction(text: &str) {
    let token = secret(b"not in any seed file", None).expose_token();
    let body = &token[PREFIX.len()..];
    let message = redact_tokens(&format!("{text}{}{text}", *token));
    assert!(!message.contains(body) || text.contains(body), "a token is shown");
}
