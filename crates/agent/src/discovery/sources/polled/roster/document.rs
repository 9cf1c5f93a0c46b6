//! A roster as it is written, before its values are checked.
//!
//! Derived readers would neither take keys in any letter case nor stop at the entry limit.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::Spanned;

use super::{MAX_ENTRIES, RosterError};

/// A scalar as it was spelled, so that the id `007` is not the number 7.
pub type Field = Option<Spanned<String>>;

/// A mapping, of which only some keys are ours.
trait Mapping: Default {
    const EXPECTED: &str;

    /// Reads the value of `key`, or skips it.
    fn read<'de, M: MapAccess<'de>>(&mut self, key: &str, map: &mut M) -> Result<(), M::Error>;
}

macro_rules! mapping {
    ($name:ident, $expected:literal, { $($field:ident: $type:ty),+ }) => {
        #[derive(Default)]
        pub struct $name {
            $(pub $field: $type),+
        }

        impl Mapping for $name {
            const EXPECTED: &str = $expected;

            fn read<'de, M: MapAccess<'de>>(
                &mut self,
                key: &str,
                map: &mut M,
            ) -> Result<(), M::Error> {
                match key {
                    $(stringify!($field) => read_once(&mut self.$field, key, map),)+
                    _ => skip(key, map),
                }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(MappingVisitor(PhantomData))
            }
        }
    };
}

mapping!(Document, "a mapping with a `nodes` list", { nodes: Option<Entries> });
mapping!(Entry, "an entry with `id` and `addr`, or with `node_id`", {
    id: Field,
    addr: Field,
    node_id: Field,
    host: Field,
    identity: Option<Spanned<Identity>>,
    kind: Option<IgnoredAny>,
    value: Option<IgnoredAny>
});
mapping!(Identity, "an identity with `kind` and `value`", { kind: Field, value: Field });

fn read_once<'de, T: Deserialize<'de>, M: MapAccess<'de>>(
    field: &mut Option<T>,
    key: &str,
    map: &mut M,
) -> Result<(), M::Error> {
    if field.is_some() {
        return Err(Error::custom(format_args!("`{key}` is given twice; keep one")));
    }
    *field = map.next_value()?;
    Ok(())
}

/// Skips another tool's field, unless it is a slip that would silently turn a check off.
fn skip<'de, M: MapAccess<'de>>(key: &str, map: &mut M) -> Result<(), M::Error> {
    const GUARDED: &str = "identity";
    let is_typo = key != GUARDED
        && key.len().abs_diff(GUARDED.len()) <= 1
        && strsim::osa_distance(key, GUARDED) == 1;
    if is_typo {
        return Err(Error::custom(format_args!("`{key}` is not a field; write `{GUARDED}`")));
    }
    // YAML reads such a comment and the quoted key after it as one key.
    if (key.starts_with("//") || key.starts_with("/*")) && key.ends_with('"') {
        return Err(Error::custom(
            "this kind of comment is not read; use `#`, or `//` on a line of its own",
        ));
    }
    map.next_value().map(|IgnoredAny| ())
}

struct MappingVisitor<T>(PhantomData<T>);

impl<'de, T: Mapping> Visitor<'de> for MappingVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    /// The default would quote the text, which is all of the file if that is not a roster.
    fn visit_str<E: Error>(self, _: &str) -> Result<T, E> {
        Err(E::custom(format_args!("this is plain text; write {}", T::EXPECTED)))
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<T, M::Error> {
        let mut mapping = T::default();
        while let Some(key) = map.next_key::<String>()? {
            mapping.read(&key.trim().to_ascii_lowercase(), &mut map)?;
        }
        Ok(mapping)
    }
}

pub struct Entries(pub Vec<Spanned<Entry>>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of nodes")
    }

    fn visit_seq<S: SeqAccess<'de>>(mut self, mut list: S) -> Result<Self, S::Error> {
        while let Some(entry) = list.next_element()? {
            if self.0.len() == MAX_ENTRIES {
                return Err(Error::custom(RosterError::too_long()));
            }
            self.0.push(entry);
        }
        Ok(self)
    }
}
