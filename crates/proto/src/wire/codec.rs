//! Values to bytes. Records and choices carry their length, so that a later version can add to
//! them and an earlier one can skip what was added.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use bincode::config::{Configuration, standard};
use serde::{Serialize, de::DeserializeOwned};

use super::{SecretTag, mail::MessageId, statement::Fingerprint};
use crate::{
    identity::{
        Blob, Domain, FullName, HostName, HostPort, KeyId, Label, Labels, LocalUser, Pattern,
        PublicKey, Role, SecretId, Sender, Text, Tier, Time, TrustMode,
    },
    trust::Serial,
};

/// The largest frame from a peer that has proved nothing yet.
pub const STRANGER_FRAME_LIMIT: usize = 4 * 1024;
/// The largest frame of all: room for the largest statement, or a large region's member list.
pub const MEMBER_FRAME_LIMIT: usize = 32 * 1024 * 1024;
/// A frame or a statement's entry of this kind or a higher one is not safe to ignore.
pub const FIRST_CRITICAL_KIND: u32 = 128;

const FORMAT: Configuration = standard();

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("a message of {len} bytes is over the limit of {limit}")]
    TooLarge { len: usize, limit: usize },
    #[error("a message is malformed")]
    Malformed,
    #[error("{0}")]
    Io(#[from] std::io::Error),
}

/// A value with a layout on the wire.
pub trait Wire: Sized {
    fn write(&self, out: &mut Vec<u8>);

    /// Takes the value from the start of `input`.
    fn read(input: &mut &[u8]) -> Result<Self, WireError>;

    /// Reads a field of a record, which an earlier version may have ended before it.
    fn read_field(input: &mut &[u8]) -> Result<Self, WireError> {
        Self::read(input)
    }
}

pub fn encode<T: Wire>(value: &T) -> Vec<u8> {
    let mut out = Vec::new();
    value.write(&mut out);
    out
}

/// Decodes a value that fills `bytes` exactly.
pub fn decode<T: Wire>(mut bytes: &[u8]) -> Result<T, WireError> {
    let value = T::read(&mut bytes)?;
    bytes.is_empty().then_some(value).ok_or(WireError::Malformed)
}

/// Writes `fields` behind their length.
pub fn write_record(out: &mut Vec<u8>, fields: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    fields(out);
    let len = out.len() - start;
    (len as u64).write(out);
    out[start..].rotate_left(len);
}

/// Takes a record's fields, known or not.
pub fn read_record<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], WireError> {
    let len = u64::read(input)?.try_into().map_err(|_| WireError::Malformed)?;
    input.split_off(..len).ok_or(WireError::Malformed)
}

/// Gives a struct its layout: the fields in this order, behind their length.
#[macro_export]
macro_rules! record {
    ($($name:ident { $($field:ident),* })+) => {$(
        impl $crate::wire::Wire for $name {
            fn write(&self, out: &mut Vec<u8>) {
                $crate::wire::write_record(out, |out| { $($crate::wire::Wire::write(&self.$field, out);)* });
            }

            fn read(input: &mut &[u8]) -> Result<Self, $crate::wire::WireError> {
                let mut fields = $crate::wire::read_record(input)?;
                Ok(Self { $($field: $crate::wire::Wire::read_field(&mut fields)?),* })
            }
        }
    )+};
}

/// Gives an enum its layout: the number of its kind, then that kind's fields as a record. Any
/// other kind is either kept by number in the variant after `else`, or read as the value after `or`.
#[macro_export]
macro_rules! choice {
    (
        $name:ident { $($kind:literal $variant:ident $(($($item:ident),*))? $({ $($field:ident),* })?,)+ }
        $(else $unknown:ident)? $(or $fallback:expr)?
    ) => {
        impl $crate::wire::Wire for $name {
            fn write(&self, out: &mut Vec<u8>) {
                use $crate::wire::{Wire, write_record};
                match self {
                    $(Self::$variant $(($($item),*))? $({ $($field),* })? => {
                        <u32 as Wire>::write(&$kind, out);
                        write_record(out, |_out| {
                            $($(Wire::write($item, _out);)*)?
                            $($(Wire::write($field, _out);)*)?
                        });
                    })+
                    $(Self::$unknown(kind) => Wire::write(&(*kind, 0u8), out),)?
                }
            }

            fn read(input: &mut &[u8]) -> Result<Self, $crate::wire::WireError> {
                use $crate::wire::{Wire, read_record};
                let (kind, mut _fields) = (<u32 as Wire>::read(input)?, read_record(input)?);
                Ok(match kind {
                    $($kind => {
                        $($(let $item = Wire::read_field(&mut _fields)?;)*)?
                        $($(let $field = Wire::read_field(&mut _fields)?;)*)?
                        Self::$variant $(($($item),*))? $({ $($field),* })?
                    })+
                    _ => $(Self::$unknown(kind))? $($fallback)?,
                })
            }
        }
    };
}

fn write_plain(value: &impl Serialize, out: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(value, out, FORMAT)
        .expect("memory takes any plain value");
}

fn read_plain<T: DeserializeOwned>(input: &mut &[u8]) -> Result<T, WireError> {
    let decoded = bincode::serde::borrow_decode_from_slice(input, FORMAT);
    let (value, len) = decoded.map_err(|_| WireError::Malformed)?;
    *input = &input[len..];
    Ok(value)
}

/// Values that never grow. None of them may allocate for a length that is only claimed.
macro_rules! plain {
    ($($name:ty),+) => {
        $(impl Wire for $name {
            fn write(&self, out: &mut Vec<u8>) {
                write_plain(self, out);
            }

            fn read(input: &mut &[u8]) -> Result<Self, WireError> {
                read_plain(input)
            }
        })+

        #[cfg(test)]
        const PLAIN_READERS: &[fn(&[u8])] = &[$(|bytes| drop(decode::<$name>(bytes))),+];
    };
}

plain! {
    (), bool, u8, u16, u32, u64, f32, [u8; 16], IpAddr, Blob, Text, Time,
    Label, Domain, FullName, HostName, Pattern, LocalUser, HostPort, Role, Tier, TrustMode,
    Sender, PublicKey, KeyId, SecretId, SecretTag, Serial, MessageId, Fingerprint
}

/// Not plain, since serde's would reserve the length that is claimed.
impl Wire for String {
    fn write(&self, out: &mut Vec<u8>) {
        write_plain(self, out);
    }

    fn read(input: &mut &[u8]) -> Result<Self, WireError> {
        Self::from_utf8(read_record(input)?.into()).map_err(|_| WireError::Malformed)
    }
}

impl Wire for Labels {
    fn write(&self, out: &mut Vec<u8>) {
        self.to_string().write(out);
    }

    fn read(input: &mut &[u8]) -> Result<Self, WireError> {
        String::read(input)?.parse().map_err(|_| WireError::Malformed)
    }
}

impl<T: Wire> Wire for Option<T> {
    fn write(&self, out: &mut Vec<u8>) {
        self.is_some().write(out);
        self.iter().for_each(|value| value.write(out));
    }

    fn read(input: &mut &[u8]) -> Result<Self, WireError> {
        bool::read(input)?.then(|| T::read(input)).transpose()
    }

    fn read_field(input: &mut &[u8]) -> Result<Self, WireError> {
        if input.is_empty() { Ok(None) } else { Self::read(input) }
    }
}

impl<T: Wire, E: Wire> Wire for Result<T, E> {
    fn write(&self, out: &mut Vec<u8>) {
        self.is_err().write(out);
        match self {
            Ok(value) => value.write(out),
            Err(error) => error.write(out),
        }
    }

    fn read(input: &mut &[u8]) -> Result<Self, WireError> {
        if bool::read(input)? { E::read(input).map(Err) } else { T::read(input).map(Ok) }
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn write(&self, out: &mut Vec<u8>) {
        (self.len() as u64).write(out);
        self.iter().for_each(|item| item.write(out));
    }

    fn read(input: &mut &[u8]) -> Result<Self, WireError> {
        (0..u64::read(input)?).map(|_| T::read(input)).collect()
    }
}

/// A list of pairs. Of two with one key, the later counts.
impl<K: Wire + Ord, V: Wire> Wire for BTreeMap<K, V> {
    fn write(&self, out: &mut Vec<u8>) {
        (self.len() as u64).write(out);
        for (key, value) in self {
            key.write(out);
            value.write(out);
        }
    }

    fn read(input: &mut &[u8]) -> Result<Self, WireError> {
        let mut map = Self::new();
        for _ in 0..u64::read(input)? {
            map.insert(K::read(input)?, V::read(input)?);
        }
        Ok(map)
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn write(&self, out: &mut Vec<u8>) {
        self.0.write(out);
        self.1.write(out);
    }

    fn read(input: &mut &[u8]) -> Result<Self, WireError> {
        Ok((A::read(input)?, B::read(input)?))
    }
}

impl<T: Wire> Wire for Box<T> {
    fn write(&self, out: &mut Vec<u8>) {
        T::write(self, out);
    }

    fn read(input: &mut &[u8]) -> Result<Self, WireError> {
        T::read(input).map(Self::new)
    }
}

impl<T: Wire> Wire for Arc<T> {
    fn write(&self, out: &mut Vec<u8>) {
        T::write(self, out);
    }

    fn read(input: &mut &[u8]) -> Result<Self, WireError> {
        T::read(input).map(Self::new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_that_is_only_claimed_reserves_nothing() {
        // Reserving this much would end the process.
        let claim = encode(&(u64::MAX / 4));
        assert!(decode::<String>(&claim).is_err() && decode::<Labels>(&claim).is_err());
        for before in [&b""[..], b"\x00", b"\x01", b"\x01a"] {
            PLAIN_READERS.iter().for_each(|read| read(&[before, &claim].concat()));
        }
    }
}
