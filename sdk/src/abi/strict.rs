//! Reads a JSON value into any type, and refuses keys that the type does not have.
//!
//! `serde_ignored` can report such keys too, but not the names that would have been right, and it doubles the code that
//! a policy carries for its settings.

use std::fmt;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Error, Visitor};
use serde_json::Value;

/// Why a value was refused.
#[derive(Debug, PartialEq)]
pub struct Rejection {
    /// The dotted path of the key, or nothing.
    pub key: String,
    /// What is wrong with it.
    pub reason: String,
}

impl Rejection {
    /// Takes `KEY: REASON` apart. Any other text is all reason.
    pub fn from_sentence(text: String) -> Self {
        match text.split_once(':').filter(|(key, reason)| !key.contains(' ') && reason.starts_with(' ')) {
            Some((key, reason)) => Self { key: key.into(), reason: reason[1..].into() },
            None => Self { key: String::new(), reason: text },
        }
    }

    fn under(mut self, parent: &str) -> Self {
        self.key = if self.key.is_empty() { parent.into() } else { [parent, ".", &self.key].concat() };
        self
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.key, if self.key.is_empty() { "" } else { ": " }, self.reason)
    }
}

impl std::error::Error for Rejection {}

impl Error for Rejection {
    fn custom<T: fmt::Display>(reason: T) -> Self {
        Self { key: String::new(), reason: reason.to_string() }
    }

    // Serde's own wording would bring 20 KB of float formatting into every policy.
    fn invalid_type(_: de::Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        Self::custom(format_args!("expected {expected}"))
    }

    fn invalid_value(found: de::Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        Self::invalid_type(found, expected)
    }
}

impl From<serde_json::Error> for Rejection {
    fn from(error: serde_json::Error) -> Self {
        Self::custom(error)
    }
}

/// Reads the value. `()` is read from an empty object.
pub fn read<T: DeserializeOwned>(value: &Value) -> Result<T, Rejection> {
    T::deserialize(Strict(value))
}

struct Strict<'a>(&'a Value);

impl<'a> Strict<'a> {
    fn only(&self, names: &'static [&'static str], expected: &dyn de::Expected) -> Result<Fields<'a>, Rejection> {
        let Value::Object(object) = self.0 else {
            return Err(Error::invalid_type(de::Unexpected::Unit, expected));
        };
        match object.keys().find(|key| !names.contains(&key.as_str())) {
            Some(key) => Err(Rejection::unknown_field(key, names).under(key)),
            None => Ok(Fields(object.iter(), None)),
        }
    }
}

impl<'de> de::Deserializer<'de> for Strict<'_> {
    type Error = Rejection;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Rejection> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(*flag),
            Value::Number(number) => match (number.as_u64(), number.as_i64()) {
                (Some(number), _) => visitor.visit_u64(number),
                (_, Some(number)) => visitor.visit_i64(number),
                _ => visitor.visit_f64(number.as_f64().unwrap_or(f64::NAN)),
            },
            Value::String(text) => visitor.visit_str(text),
            Value::Array(items) => {
                let mut rest = Items(items.iter().enumerate());
                let read = visitor.visit_seq(&mut rest)?;
                if rest.0.len() == 0 { Ok(read) } else { Err(Error::custom("has too many items")) }
            }
            Value::Object(object) => visitor.visit_map(Fields(object.iter(), None)),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Rejection> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Rejection> {
        self.only(&[], &"no settings").and_then(|_| visitor.visit_unit())
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Rejection> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Rejection> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Rejection> {
        visitor.visit_map(self.only(names, &"a table")?)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Rejection> {
        match self.0 {
            Value::String(word) => visitor.visit_enum(StrDeserializer::new(word)),
            Value::Object(object) if object.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(Fields(object.iter(), None)))
            }
            _ => Err(Error::custom("expected a word in quotes")),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf seq tuple tuple_struct map
        identifier ignored_any
    }
}

/// The entries still to come, and the one whose key has been read.
struct Fields<'a>(serde_json::map::Iter<'a>, Option<(&'a String, &'a Value)>);

impl<'de> de::MapAccess<'de> for Fields<'_> {
    type Error = Rejection;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Rejection> {
        self.1 = self.0.next();
        let Some((key, _)) = self.1 else { return Ok(None) };
        seed.deserialize(StrDeserializer::<Rejection>::new(key)).map(Some).map_err(|error| error.under(key))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Rejection> {
        let Some((key, value)) = self.1.take() else { return Err(Error::custom("a value without a key")) };
        seed.deserialize(Strict(value)).map_err(|error| error.under(key))
    }
}

struct Items<'a>(std::iter::Enumerate<std::slice::Iter<'a, Value>>);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Rejection;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Rejection> {
        let Some((index, item)) = self.0.next() else { return Ok(None) };
        seed.deserialize(Strict(item)).map(Some).map_err(|error| error.under(&index.to_string()))
    }
}
