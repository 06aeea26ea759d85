//! Copies the chart's `values.schema.json` from standard input, with its `definitions` made anew from the types of the
//! daemon's config and the bundled policy's settings.
//!
//! A type is asked for its shape by deserialising it from a [`Probe`], so neither needs any code for this.

use std::collections::BTreeMap;
use std::{fmt, io, iter};

use ebbtide::internals::Config;
use ebbtide_policy_default::Settings;
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde_json::{Value, json};

/// What a type asked its deserialiser for. It travels back as the error.
#[derive(Debug)]
enum Shape {
    Struct(&'static str, &'static [&'static str]),
    Enum(&'static [&'static str]),
    Map,
    List,
    /// A type of JSON Schema.
    Scalar(&'static str),
    /// A key was refused, and these are the ones that would do.
    Keys(&'static [&'static str]),
    /// The type takes several shapes, or a real error stopped the probe.
    Any,
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for Shape {}

impl de::Error for Shape {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::Any
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self::Keys(expected)
    }
}

/// A document with one value, at this path of keys. Any key steps into a map or a list.
struct Probe<'a>(&'a [&'static str]);

impl IntoDeserializer<'_, Shape> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl Probe<'_> {
    fn enter<'de, V: Visitor<'de>>(self, shape: Shape, visitor: V) -> Result<V::Value, Shape> {
        match (self.0.split_first(), shape) {
            (None, shape) => Err(shape),
            (Some((_, rest)), Shape::List) => visitor.visit_seq(SeqDeserializer::new(iter::once(Probe(rest)))),
            (Some((key, rest)), _) => visitor.visit_map(MapDeserializer::new(iter::once((*key, Probe(rest))))),
        }
    }
}

macro_rules! scalars {
    ($($name:literal: $($method:ident)*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Shape> {
            Err(Shape::Scalar($name))
        }
    )*)*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Shape;

    scalars! {
        "boolean": deserialize_bool;
        "integer": deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64;
        "integer": deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64;
        "number": deserialize_f32 deserialize_f64;
        "string": deserialize_char deserialize_str deserialize_string;
    }

    serde::forward_to_deserialize_any! {
        bytes byte_buf unit unit_struct newtype_struct tuple tuple_struct identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Shape> {
        self.enter(Shape::Any, visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Shape> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Shape> {
        self.enter(Shape::List, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Shape> {
        self.enter(Shape::Map, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Shape> {
        self.enter(Shape::Struct(name, keys), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        words: &'static [&'static str],
        _: V,
    ) -> Result<V::Value, Shape> {
        Err(Shape::Enum(words))
    }
}

/// The schema of each key, by the name of its struct.
type Structs = BTreeMap<&'static str, Vec<(&'static str, Value)>>;

/// The schema of the value at `path`. Null is allowed anywhere, because that is how Helm unsets a value.
fn schema<T: DeserializeOwned>(path: &[&'static str], structs: &mut Structs) -> Value {
    let mut below = |key| schema::<T>(&[path, &[key]].concat(), structs);
    match T::deserialize(Probe(path)).err().unwrap_or(Shape::Any) {
        Shape::Struct(name, keys) => {
            let properties = keys.iter().map(|key| (*key, below(key))).collect();
            let namesake = structs.insert(name, properties);
            assert!(namesake.is_none_or(|other| other == structs[name]), "two structs are named {name}");
            json!({"$ref": format!("#/definitions/{name}")})
        }
        Shape::Enum(words) => json!({"enum": words.iter().map(Some).chain([None]).collect::<Vec<_>>()}),
        Shape::Map => json!({"type": ["object", "null"], "additionalProperties": below("name")}),
        Shape::List => json!({"type": ["array", "null"], "items": below("item")}),
        Shape::Scalar(name) => json!({"type": [name, "null"]}),
        // Where one of the shapes is a table, as for a secret, its keys can still be checked.
        Shape::Any | Shape::Keys(_) => match T::deserialize(Probe(&[path, &["?"]].concat())) {
            Err(Shape::Keys(keys)) => json!({"propertyNames": {"enum": keys}}),
            _ => json!({}),
        },
    }
}

fn main() -> anyhow::Result<()> {
    let current = io::read_to_string(io::stdin())?;
    let (kept, _) = current.split_once("  \"definitions\":").ok_or(anyhow::anyhow!("the schema has no definitions"))?;
    let mut structs = Structs::new();
    schema::<Config>(&[], &mut structs);
    schema::<Settings>(&[], &mut structs);
    // A schema cannot word its refusal, so this key is let through to the template that names its successor.
    structs
        .entry("Allow")
        .or_default()
        .push(("scale_deployments", json!({"description": "Removed: use relabel_pods."})));
    // Laid out here, with a line for each key, so that a change reads well in a diff.
    let definition = |(name, keys): (&&str, &Vec<(&str, Value)>)| {
        let keys: Vec<_> = keys.iter().map(|(key, schema)| format!("        \"{key}\": {schema}")).collect();
        format!(
            "    \"{name}\": {{\n      \"$comment\": \"Written by `make generate`.\",\n      \
             \"type\": [\"object\", \"null\"],\n      \"additionalProperties\": false,\n      \
             \"properties\": {{\n{}\n      }}\n    }}",
            keys.join(",\n")
        )
    };
    println!(
        "{kept}  \"definitions\": {{\n{}\n  }}\n}}",
        structs.iter().map(definition).collect::<Vec<_>>().join(",\n")
    );
    Ok(())
}
