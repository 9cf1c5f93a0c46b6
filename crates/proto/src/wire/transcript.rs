//! The bytes that a signature covers. A statement travels as exactly these.

use std::str::FromStr;

use super::{
    Anchor, Entry, Introduction, Recovery, SignedStatement, StatementBody, Succession, Wire,
    WireError, read_record,
};
use crate::{
    identity::{Blob, Domain, KeyId, Label, PublicKey, Time},
    wire::encode,
};

const STATEMENT: &str = "meshjoin/1 statement";

/// What the key before it signs, to make `key` the CA with this number.
pub(crate) fn succession_transcript(
    domain: &Domain,
    region: &Label,
    number: u64,
    key: &PublicKey,
) -> Vec<u8> {
    let mut out = Transcript::new("meshjoin/1 succession");
    out.text(domain.as_str()).text(region.as_str()).number(number).bytes(key.point());
    out.0
}

/// What a leaf's key signs, to be certified for this member.
pub(crate) fn leaf_key_transcript(member: KeyId) -> Vec<u8> {
    let mut out = Transcript::new("meshjoin/2 leaf key");
    out.bytes(&member.0);
    out.0
}

/// Which region something is signed for.
#[derive(Clone, Copy)]
pub struct RegionIdentity<'a> {
    pub domain: &'a Domain,
    pub region: &'a Label,
    pub root: KeyId,
}

impl RegionIdentity<'_> {
    fn transcript(&self, purpose: &str, value: &[u8]) -> Vec<u8> {
        let mut out = Transcript::new(purpose);
        out.text(self.domain.as_str()).text(self.region.as_str()).bytes(&self.root.0).bytes(value);
        out.0
    }

    pub(crate) fn recovery(&self, ca: PublicKey, recovery: Recovery) -> Vec<u8> {
        self.transcript("meshjoin/2 recovery", &encode(&(ca, recovery)))
    }

    pub(crate) fn consent(&self) -> Vec<u8> {
        self.transcript("meshjoin/2 consent", &[])
    }

    pub(crate) fn handover(&self, next: PublicKey, at: Time) -> Vec<u8> {
        self.transcript("meshjoin/2 handover", &encode(&(next, at)))
    }

    pub(crate) fn backing(&self, recovery_key: KeyId) -> Vec<u8> {
        self.transcript("meshjoin/2 backing", &recovery_key.0)
    }

    pub(crate) fn voucher(&self, body: &[u8]) -> Vec<u8> {
        self.transcript("meshjoin/2 voucher", body)
    }
}

/// Starts an endorsement that holds a [`Recovery`]. No signature in DER does.
const RECOVERY_MARK: u8 = 0;

impl StatementBody {
    pub fn transcript(&self) -> Vec<u8> {
        // Naming every field makes the compiler refuse a new one that is left unsigned.
        let StatementBody {
            domain,
            region,
            trust,
            generation,
            issued_at,
            lineage,
            anchors,
            renew_below,
            revoked,
            introductions,
            entries,
        } = self;
        let mut out = Transcript::new(STATEMENT);
        out.text(domain.as_str()).text(region.as_str()).text(trust.as_str());
        out.number(*generation).number(issued_at.millis()).count(lineage.len());
        for Succession { key, endorsement, recovery } in lineage {
            let marked = recovery.map(|it| encode(&(RECOVERY_MARK, it))).unwrap_or_default();
            out.bytes(key.point()).bytes(&[&marked[..], endorsement].concat());
        }
        out.count(anchors.len());
        for Anchor { certificate, crl } in anchors {
            out.bytes(certificate).bytes(crl.as_deref().unwrap_or_default());
        }
        out.number(*renew_below).count(revoked.len());
        for key in revoked {
            out.bytes(&key.0);
        }
        out.count(introductions.len());
        for (name, introduction) in introductions {
            out.text(name.as_str())
                .bytes(&introduction.root.0)
                .text(introduction.relation.as_str());
        }
        for Entry { kind, value } in entries {
            out.number((*kind).into()).bytes(value);
        }
        out.0
    }

    fn from_transcript(bytes: &[u8]) -> Option<Self> {
        let input = &mut Reader(bytes);
        input.bytes()?;
        let mut body = Self {
            domain: input.parse()?,
            region: input.parse()?,
            trust: input.parse()?,
            generation: input.number()?,
            issued_at: Time::from_millis(input.number()?),
            lineage: input.list(|it| {
                let key = PublicKey::from_point(it.bytes()?).ok()?;
                let mut rest = it.bytes()?;
                let marked = (rest.first() == Some(&RECOVERY_MARK))
                    .then(|| <(u8, Recovery)>::read(&mut rest));
                let recovery = marked.transpose().ok()?.map(|(_, recovery)| recovery);
                Some(Succession { key, endorsement: rest.into(), recovery })
            })?,
            anchors: input.list(|it| {
                let (certificate, crl) = (it.bytes()?.into(), it.bytes()?);
                Some(Anchor { certificate, crl: (!crl.is_empty()).then(|| crl.into()) })
            })?,
            renew_below: input.number()?,
            revoked: input.list(Reader::key)?,
            introductions: input.list(|it| {
                Some((it.parse()?, Introduction { root: it.key()?, relation: it.parse()? }))
            })?,
            entries: Vec::new(),
        };
        while !input.0.is_empty() {
            body.entries.push(Entry {
                kind: input.number()?.try_into().ok()?,
                value: input.bytes()?.into(),
            });
        }
        // One spelling for each body, so that what is checked and relayed is what was sent.
        (body.transcript() == bytes).then_some(body)
    }
}

impl Wire for SignedStatement {
    fn write(&self, out: &mut Vec<u8>) {
        (Blob::from(self.body.transcript()), self.signature.clone()).write(out);
    }

    fn read(input: &mut &[u8]) -> Result<Self, WireError> {
        let body =
            StatementBody::from_transcript(read_record(input)?).ok_or(WireError::Malformed)?;
        Ok(Self { body, signature: Wire::read(input)? })
    }
}

struct Transcript(Vec<u8>);

impl Transcript {
    fn new(purpose: &str) -> Self {
        let mut transcript = Self(Vec::new());
        transcript.text(purpose);
        transcript
    }

    fn number(&mut self, number: u64) -> &mut Self {
        self.0.extend(number.to_be_bytes());
        self
    }

    fn count(&mut self, count: usize) -> &mut Self {
        self.number(count as u64)
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.count(bytes.len()).0.extend_from_slice(bytes);
        self
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.bytes(text.as_bytes())
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn number(&mut self) -> Option<u64> {
        Some(u64::from_be_bytes(self.0.split_off(..8)?.try_into().ok()?))
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.number()?.try_into().ok()?;
        self.0.split_off(..len)
    }

    fn key(&mut self) -> Option<KeyId> {
        self.bytes()?.try_into().ok().map(KeyId)
    }

    fn parse<T: FromStr>(&mut self) -> Option<T> {
        str::from_utf8(self.bytes()?).ok()?.parse().ok()
    }

    fn list<T, L: FromIterator<T>>(&mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<L> {
        (0..self.number()?).map(|_| item(self)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        testing::*,
        wire::{decode, encode},
    };

    #[test]
    fn a_statement_travels_as_the_bytes_that_were_signed_and_in_no_other_spelling() {
        let statement = East::new().state.home().unwrap().signed().clone();
        let (bytes, signed) = (encode(&statement), statement.body.transcript());
        assert!(bytes.windows(signed.len()).any(|it| it == signed));
        assert_eq!(decode::<SignedStatement>(&bytes).unwrap(), *statement);

        let mut shouted = bytes.clone();
        shouted[bytes.windows(4).position(|it| it == b"east").unwrap()] = b'E';
        assert!(decode::<SignedStatement>(&shouted).is_err());
    }
}
