//! Reads a JSON value into any type, and says at which key it failed.
//!
//! `serde_json` with `serde_ignored` and `serde_path_to_error` would do nearly that, but cannot offer the names that
//! would have been right, and would double the size of a policy.

use std::fmt;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Error, Visitor};
use serde_json::Value;

/// Why a value was refused. It is boxed because every result that it passes through would grow otherwise.
#[derive(Debug, PartialEq)]
pub struct Rejection(Box<(String, String)>);

impl Rejection {
    /// Takes `KEY: REASON` apart. Any other text is all reason.
    pub fn from_sentence(text: String) -> Self {
        match text.split_once(':').filter(|(key, reason)| !key.contains(' ') && reason.starts_with(' ')) {
            Some((key, reason)) => Self(Box::new((key.into(), reason.trim_ascii_start().into()))),
            None => Self(Box::new((String::new(), text))),
        }
    }

    /// The dotted path of the key, or nothing.
    pub fn key(&self) -> &str {
        &self.0.0
    }

    /// What is wrong with it.
    pub fn reason(&self) -> &str {
        &self.0.1
    }

    #[inline(never)]
    fn under(mut self, parent: &str) -> Self {
        self.0.0 = if self.key().is_empty() { parent.into() } else { format!("{parent}.{}", self.key()) };
        self
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.key(), if self.key().is_empty() { "" } else { ": " }, self.reason())
    }
}

impl std::error::Error for Rejection {}

impl Error for Rejection {
    fn custom<T: fmt::Display>(reason: T) -> Self {
        Self(Box::new((String::new(), reason.to_string())))
    }

    // Serde's own wording would bring 20 KB of float formatting into every policy.
    fn invalid_type(found: de::Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        match found {
            de::Unexpected::Str(_) => Self::custom(format_args!("expected {expected}, not text in quotes")),
            _ => mismatch(expected),
        }
    }

    fn invalid_value(_: de::Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        mismatch(expected)
    }
}

impl From<serde_json::Error> for Rejection {
    fn from(error: serde_json::Error) -> Self {
        Self::custom(error)
    }
}

/// Reads the value, and refuses keys that the type does not have. `()` is read from an empty object.
pub fn strictly<T: DeserializeOwned>(value: &Value) -> Result<T, Rejection> {
    T::deserialize(Reader(value, true))
}

/// Reads the value, and skips keys that the type does not have.
pub fn leniently<T: DeserializeOwned>(value: &Value) -> Result<T, Rejection> {
    T::deserialize(Reader(value, false))
}

/// A value, and whether to be strict.
#[derive(Clone, Copy)]
struct Reader<'a>(&'a Value, bool);

impl<'a> Reader<'a> {
    #[inline(never)]
    fn fields(self, expected: &dyn de::Expected) -> Result<Fields<'a>, Rejection> {
        let object = self.0.as_object().ok_or_else(|| mismatch(expected))?;
        Ok(Fields { rest: object.iter(), current: None, strict: self.1 })
    }

    #[inline(never)]
    fn only(self, names: &'static [&'static str]) -> Result<Fields<'a>, Rejection> {
        if self.1
            && let Some(key) = self.0.as_object().and_then(|map| map.keys().find(|key| !names.contains(&key.as_str())))
        {
            return Err(Rejection::unknown_field(key, names).under(key));
        }
        self.fields(&"a table")
    }
}

#[inline(never)]
fn mismatch(expected: &dyn de::Expected) -> Rejection {
    Rejection::custom(format_args!("expected {expected}"))
}

impl<'de> de::Deserializer<'de> for Reader<'_> {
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
            Value::Array(_) => self.deserialize_seq(visitor),
            Value::Object(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Rejection> {
        self.deserialize_str(visitor)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Rejection> {
        let text = self.0.as_str().ok_or_else(|| mismatch(&visitor))?;
        visitor.visit_str(text)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Rejection> {
        let mut rest = Items(self.0.as_array().ok_or_else(|| mismatch(&"a list"))?.iter().enumerate(), self.1);
        let read = visitor.visit_seq(&mut rest)?;
        if rest.0.len() == 0 { Ok(read) } else { Err(mismatch(&"fewer items")) }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Rejection> {
        visitor.visit_map(self.fields(&"a table")?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Rejection> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Rejection> {
        self.only(&[]).and_then(|_| visitor.visit_unit())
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
        visitor.visit_map(self.only(names)?)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Rejection> {
        match self.0 {
            Value::String(word) => visitor.visit_enum(StrDeserializer::new(word)),
            Value::Object(object) if object.len() == 1 => visitor.visit_enum(self.fields(&"a table")?),
            _ => Err(mismatch(&"a word in quotes")),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char bytes byte_buf tuple tuple_struct identifier
        ignored_any
    }
}

struct Fields<'a> {
    rest: serde_json::map::Iter<'a>,
    /// The entry whose key has been read.
    current: Option<(&'a String, &'a Value)>,
    strict: bool,
}

impl Fields<'_> {
    fn value<T>(&self, read: impl FnOnce(Reader<'_>) -> Result<T, Rejection>) -> Result<T, Rejection> {
        let (key, value) = self.current.ok_or_else(|| mismatch(&"a key"))?;
        read(Reader(value, self.strict)).map_err(|error| error.under(key))
    }
}

impl<'de> de::MapAccess<'de> for Fields<'_> {
    type Error = Rejection;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Rejection> {
        self.current = self.rest.next();
        let Some((key, _)) = self.current else { return Ok(None) };
        seed.deserialize(Key(key)).map(Some).map_err(|error| error.under(key))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Rejection> {
        self.value(|value| seed.deserialize(value))
    }
}

/// A variant with data is a table with one key.
impl<'de> de::EnumAccess<'de> for Fields<'_> {
    type Error = Rejection;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(mut self, seed: S) -> Result<(S::Value, Self), Rejection> {
        let variant = de::MapAccess::next_key_seed(&mut self, seed)?;
        Ok((variant.ok_or_else(|| mismatch(&"a key"))?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Fields<'_> {
    type Error = Rejection;

    fn unit_variant(self) -> Result<(), Rejection> {
        self.value(|value| value.only(&[]).map(drop))
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Rejection> {
        self.value(|value| seed.deserialize(value))
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Rejection> {
        self.value(|value| de::Deserializer::deserialize_seq(value, visitor))
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Rejection> {
        self.value(|value| visitor.visit_map(value.only(names)?))
    }
}

struct Items<'a>(std::iter::Enumerate<std::slice::Iter<'a, Value>>, bool);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Rejection;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Rejection> {
        let Some((index, item)) = self.0.next() else { return Ok(None) };
        seed.deserialize(Reader(item, self.1)).map(Some).map_err(|error| error.under(&index.to_string()))
    }
}

/// A key. It is always text, but may stand for a number or a wrapper, as in a map by port.
struct Key<'a>(&'a str);

macro_rules! numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Rejection> {
            let number = self.0.parse().map_err(|_| mismatch(&visitor))?;
            visitor.visit_i64(number)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Key<'_> {
    type Error = Rejection;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Rejection> {
        visitor.visit_str(self.0)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Rejection> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Rejection> {
        visitor.visit_enum(StrDeserializer::new(self.0))
    }

    numbers! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_u8 deserialize_u16 deserialize_u32
        deserialize_u64
    }

    serde::forward_to_deserialize_any! {
        bool f32 f64 char str string bytes byte_buf option unit unit_struct seq tuple tuple_struct map struct identifier
        ignored_any
    }
}
