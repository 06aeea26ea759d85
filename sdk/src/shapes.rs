//! The two shapes of every type that crosses the sandbox. Both can grow without breaking a policy, in source or compiled.

use std::fmt;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, Visitor};

/// A struct whose missing fields take their defaults and whose unknown fields are skipped.
///
/// `Deserialize` is written out, as assignments to a default value. Derived, it would add 90 KB to every policy.
macro_rules! record {
    ($($(#[$meta:meta])* pub struct $name:ident { $($(#[$field_meta:meta])* pub $field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, Debug, PartialEq, serde::Serialize)]
        #[serde(rename_all = "camelCase")]
        #[cfg_attr(not(feature = "host"), non_exhaustive)]
        $(#[$meta])*
        pub struct $name { $($(#[$field_meta])* pub $field: $type,)* }

        impl $crate::shapes::Record for $name {
            const KEYS: &[&str] = &[$(camel_case!($field)),*];

            fn read<'de, M: serde::de::MapAccess<'de>>(&mut self, index: usize, map: &mut M) -> Result<(), M::Error> {
                #[allow(non_camel_case_types)]
                enum Index { $($field),* }
                match index {
                    $(_ if index == Index::$field as usize => $crate::shapes::assign(&mut self.$field, map),)*
                    _ => map.next_value::<serde::de::IgnoredAny>().map(drop),
                }
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let mut record = Self::default();
                let keys = <Self as $crate::shapes::Record>::KEYS;
                deserializer.deserialize_struct(stringify!($name), keys, $crate::shapes::Fill(&mut record))?;
                Ok(record)
            }
        }
    )*};
}

/// A field's key in JSON.
macro_rules! camel_case {
    ($field:ident) => {{
        const KEY: ([u8; stringify!($field).len()], usize) = $crate::shapes::camel_case(stringify!($field));
        match str::from_utf8(KEY.0.split_at(KEY.1).0) {
            Ok(key) => key,
            Err(_) => panic!("field names are ASCII"),
        }
    }};
}

/// An enum of words that keeps a word it does not know. The first variant is the default.
macro_rules! words {
    ($(#[$meta:meta])* pub enum $name:ident {
        $(#[$first_meta:meta])* $first:ident = $first_word:literal,
        $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(not(feature = "host"), non_exhaustive)]
        pub enum $name {
            #[default]
            $(#[$first_meta])* $first,
            $($(#[$variant_meta])* $variant,)*
            /// A word that this version of the SDK does not know.
            Other(String),
        }

        impl $name {
            /// Every word that this version knows.
            pub const WORDS: &[&str] = &[$first_word, $($word),*];

            /// The word, as it stands in JSON and in settings.
            pub fn as_str(&self) -> &str {
                match self {
                    Self::$first => $first_word,
                    $(Self::$variant => $word,)*
                    Self::Other(word) => word,
                }
            }

            /// False for [`Self::Other`].
            pub fn is_known(&self) -> bool {
                !matches!(self, Self::Other(_))
            }
        }

        impl From<&str> for $name {
            fn from(word: &str) -> Self {
                match word {
                    $first_word => Self::$first,
                    $($word => Self::$variant,)*
                    other => Self::Other(other.to_owned()),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(deserializer).map(|word| Self::from(word.as_str()))
            }
        }
    };
}

/// For `skip_serializing_if`, on records that come by the hundred.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The name without its underscores, and how long that leaves it.
pub(crate) const fn camel_case<const N: usize>(name: &str) -> ([u8; N], usize) {
    let (name, mut key, mut from, mut to) = (name.as_bytes(), [0; N], 0, 0);
    while from < N {
        if name[from] != b'_' {
            key[to] = if from > 0 && name[from - 1] == b'_' { name[from].to_ascii_uppercase() } else { name[from] };
            to += 1;
        }
        from += 1;
    }
    (key, to)
}

/// What `record!` makes.
pub(crate) trait Record {
    const KEYS: &[&str];

    /// Reads the next value into the field at this index of [`Self::KEYS`], or skips it if there is none.
    fn read<'de, M: MapAccess<'de>>(&mut self, index: usize, map: &mut M) -> Result<(), M::Error>;
}

/// One copy for each type, not for each field.
#[inline(never)]
pub(crate) fn assign<'de, T: Deserialize<'de>, M: MapAccess<'de>>(field: &mut T, map: &mut M) -> Result<(), M::Error> {
    map.next_value().map(|value| *field = value)
}

/// Reads a map into a record.
pub(crate) struct Fill<'a, R>(pub &'a mut R);

impl<'de, R: Record> Visitor<'de> for Fill<'_, R> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<(), M::Error> {
        while let Some(index) = map.next_key_seed(IndexIn(R::KEYS))? {
            self.0.read(index, &mut map)?;
        }
        Ok(())
    }
}

/// Reads a key as its place in a list.
struct IndexIn(&'static [&'static str]);

impl<'de> DeserializeSeed<'de> for IndexIn {
    type Value = usize;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<usize, D::Error> {
        deserializer.deserialize_identifier(self)
    }
}

impl Visitor<'_> for IndexIn {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: Error>(self, key: &str) -> Result<usize, E> {
        Ok(self.0.iter().position(|known| *known == key).unwrap_or(usize::MAX))
    }
}
