//! JWT-SVIDs: signed for a service by its region, and checked against that region's keys alone.

use std::time::Duration;

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED, UnparsedPublicKey};
use data_encoding::BASE64URL_NOPAD;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use super::{Bundle, Statement, TrustError};
use crate::identity::{Identity, KeyError, PrivateKey, PublicKey, Time};

pub const LIFETIME: Duration = Duration::from_secs(300);
const MAX_AUDIENCES: usize = 16;
const MAX_AUDIENCE_LEN: usize = 512;

/// Why a token is not made, or not believed. None repeats any of the token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JwtError {
    #[error("name 1 to 16 audiences, of 1 to 512 bytes each")]
    BadAudience,
    #[error(
        "it is not a JWT-SVID in compact form, with sub, aud and exp, and no header but alg, kid and typ"
    )]
    Malformed,
    #[error("its algorithm is not ES256, which is the only one in this mesh")]
    Algorithm,
    #[error("its subject is not in a trust domain of this mesh; see `trusts` in `meshjoin status`")]
    TrustDomain,
    #[error("no current key of its subject's trust domain has signed it; fetch a new one")]
    Signature,
    #[error("it is for another audience")]
    Audience,
    #[error("it has expired, or is not yet valid; fetch a new one, or check both clocks")]
    Dates,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    alg: String,
    kid: Option<String>,
    typ: Option<String>,
}

#[derive(Debug, PartialEq)]
pub struct Validated {
    pub spiffe_id: String,
    pub claims: Map<String, Value>,
}

pub fn check_audience(audience: &[String]) -> Result<(), JwtError> {
    let is_fit = (1..=MAX_AUDIENCES).contains(&audience.len())
        && audience.iter().all(|it| (1..=MAX_AUDIENCE_LEN).contains(&it.len()));
    is_fit.then_some(()).ok_or(JwtError::BadAudience)
}

pub(super) fn sign(
    key: &PrivateKey,
    subject: &Identity,
    audience: &[String],
    now: Time,
) -> Result<String, TrustError> {
    let header = json!({ "alg": "ES256", "kid": key.id().to_string(), "typ": "JWT" });
    let claims = json!({ "sub": subject.spiffe_id(), "aud": audience, "iat": now.seconds(), "exp": (now + LIFETIME).seconds() });
    sign_parts(key, &header, &claims)
}

fn sign_parts(key: &PrivateKey, header: &Value, claims: &Value) -> Result<String, TrustError> {
    let message =
        [header, claims].map(|it| BASE64URL_NOPAD.encode(it.to_string().as_bytes())).join(".");
    // A signer gives DER, and JOSE wants the two numbers side by side.
    let numbers = yasna::parse_der(&key.sign(message.as_bytes())?, |it| {
        it.read_sequence(|it| {
            Ok([it.next().read_bigint_bytes()?.0, it.next().read_bigint_bytes()?.0])
        })
    });
    let padded = |number: Vec<u8>| [&[0; 32], &number[..]].concat().split_off(number.len());
    let signature = numbers.map_err(|_| KeyError::NotP256)?.map(padded).concat();
    Ok(format!("{message}.{}", BASE64URL_NOPAD.encode(&signature)))
}

/// A region's keys as a JWK set.
pub fn key_set(statement: &Statement) -> String {
    let jwk = |key: PublicKey| {
        let [x, y] = [1, 33].map(|at| BASE64URL_NOPAD.encode(&key.point()[at..at + 32]));
        json!({ "kty": "EC", "crv": "P-256", "kid": key.id().to_string(), "x": x, "y": y })
    };
    json!({ "keys": Vec::from_iter(statement.facts().jwt_keys.iter().map(|it| jwk(it.key))) })
        .to_string()
}

fn decode<T: DeserializeOwned>(part: &str) -> Result<T, JwtError> {
    let bytes = BASE64URL_NOPAD.decode(part.as_bytes()).map_err(|_| JwtError::Malformed)?;
    serde_json::from_slice(&bytes).map_err(|_| JwtError::Malformed)
}

/// The trust domain of a well-formed SPIFFE id with a path.
fn trust_domain(id: &str) -> Option<&str> {
    let (domain, path) = id.strip_prefix("spiffe://")?.split_once('/')?;
    let is_segment = |it: &str| {
        !["", ".", ".."].contains(&it)
            && it.bytes().all(|it| it.is_ascii_alphanumeric() || b".-_".contains(&it))
    };
    path.split('/').all(is_segment).then_some(domain)
}

pub fn validate(
    bundle: &Bundle,
    token: &str,
    audience: &str,
    now: Time,
) -> Result<Validated, JwtError> {
    let (message, signature) = token.rsplit_once('.').ok_or(JwtError::Malformed)?;
    let (header, claims) = message.split_once('.').ok_or(JwtError::Malformed)?;
    let (header, claims): (Header, Map<String, Value>) = (decode(header)?, decode(claims)?);
    let (
        Some(Value::String(subject)),
        Some(aud),
        Some(Value::Number(exp)),
        None | Some("JWT" | "JOSE"),
    ) = (claims.get("sub"), claims.get("aud"), claims.get("exp"), header.typ.as_deref())
    else {
        return Err(JwtError::Malformed);
    };
    if header.alg != "ES256" {
        return Err(JwtError::Algorithm);
    }
    let domain = trust_domain(subject).ok_or(JwtError::Malformed)?;
    let region = bundle
        .trusted()
        .find(|it| it.statement.dns_name() == domain)
        .ok_or(JwtError::TrustDomain)?;
    let signature =
        BASE64URL_NOPAD.decode(signature.as_bytes()).map_err(|_| JwtError::Malformed)?;
    let has_signed = |key: &PublicKey| {
        header.kid.as_ref().is_none_or(|kid| *kid == key.id().to_string())
            && UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, key.point())
                .verify(message.as_bytes(), &signature)
                .is_ok()
    };
    let now = now.seconds() as f64;
    let has_begun = claims.get("nbf").is_none_or(|it| it.as_f64().is_some_and(|it| it <= now));
    if !region.statement.facts().jwt_keys.iter().any(|it| has_signed(&it.key)) {
        Err(JwtError::Signature)
    } else if aud != audience
        && aud.as_array().is_none_or(|all| all.iter().all(|it| it != audience))
    {
        Err(JwtError::Audience)
    } else if !has_begun || exp.as_f64().is_none_or(|exp| exp <= now) {
        Err(JwtError::Dates)
    } else {
        Ok(Validated { spiffe_id: subject.clone(), claims })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{East, start};

    #[test]
    fn validation_is_strict_about_algorithm_trust_domain_key_audience_and_dates() {
        let (east, now) = (East::new(), start().time);
        let authority = east.ledger().authority.clone();
        let (bundle, key) =
            (Bundle::new(authority.statement().clone(), false), authority.jwt_key(now).unwrap());
        let (id, exp) = ("spiffe://east.mesh.internal/service/db", now.seconds() + 1);
        let changed = |mut object: Value, change: &Value| {
            object.as_object_mut().unwrap().extend(change.as_object().cloned().unwrap_or_default());
            object.as_object_mut().unwrap().retain(|_, it| !it.is_null());
            object
        };
        let verdict = |key: &PrivateKey, header: &Value, claims: &Value| {
            let token = sign_parts(
                key,
                &changed(json!({ "alg": "ES256" }), header),
                &changed(json!({ "sub": id, "aud": ["a", "b"], "exp": exp }), claims),
            );
            validate(&bundle, &token.unwrap(), "b", now).err()
        };
        let same = || json!({});
        for (header, claims, fault) in [
            (same(), same(), None),
            (
                json!({ "typ": "JOSE", "kid": key.id().to_string() }),
                json!({ "aud": "b", "nbf": exp - 1 }),
                None,
            ),
            (json!({ "alg": "none" }), same(), Some(JwtError::Algorithm)),
            (json!({ "alg": "HS256" }), same(), Some(JwtError::Algorithm)),
            (json!({ "typ": "wit+jwt" }), same(), Some(JwtError::Malformed)),
            (json!({ "crit": ["x"] }), same(), Some(JwtError::Malformed)),
            (json!({ "kid": "other" }), same(), Some(JwtError::Signature)),
            (
                same(),
                json!({ "sub": "spiffe://west.mesh.internal/service/db" }),
                Some(JwtError::TrustDomain),
            ),
            (
                same(),
                json!({ "sub": "spiffe://east.mesh.internal/../x" }),
                Some(JwtError::Malformed),
            ),
            (same(), json!({ "aud": ["a", "bb"] }), Some(JwtError::Audience)),
            (same(), json!({ "aud": null }), Some(JwtError::Malformed)),
            (same(), json!({ "exp": null }), Some(JwtError::Malformed)),
            (same(), json!({ "exp": exp - 1 }), Some(JwtError::Dates)),
            (same(), json!({ "nbf": exp }), Some(JwtError::Dates)),
        ] {
            assert_eq!(verdict(key, &header, &claims), fault, "{header} {claims}");
        }
        assert_eq!(
            verdict(&PrivateKey::generate().unwrap(), &same(), &same()),
            Some(JwtError::Signature)
        );
        // One in 128 has a number that is short.
        assert!((0..600).all(|_| verdict(key, &same(), &same()).is_none()));
    }
}
