//! Where secrets come from.

use std::io::Read;
use std::path::PathBuf;

use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, de};

/// Far more than any token needs, and little enough that naming the wrong file does no harm.
const MAX_SECRET: u64 = 64 << 10;

/// Where a secret is kept. It is read at every use, so a rotated file takes effect at once.
#[derive(Clone, Debug)]
pub struct Secret(Place);

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Place {
    File(PathBuf),
    Env(String),
}

/// A value that stands in the config, or is a secret as a whole.
#[derive(Clone)]
pub enum Text {
    Inline(String),
    Secret(Secret),
}

impl Secret {
    /// The value, without the white space that editors and `echo` put round it.
    pub(crate) fn read(&self) -> Result<String, String> {
        let (place, value) = match &self.0 {
            Place::Env(name) => (format!("${name}"), std::env::var(name).map_err(|_| "not set to any text".to_owned())),
            Place::File(path) => {
                let mut text = String::new();
                let read =
                    std::fs::File::open(path).and_then(|file| file.take(MAX_SECRET + 1).read_to_string(&mut text));
                (path.display().to_string(), read.map(|_| text).map_err(|error| error.to_string()))
            }
        };
        let value = value.map_err(|error| format!("the secret in {place} cannot be read: {error}"))?;
        match value.trim_start_matches('\u{feff}').trim() {
            "" => Err(format!("the secret in {place} is empty")),
            _ if value.len() as u64 > MAX_SECRET => Err(format!("the secret in {place} is over {MAX_SECRET} bytes")),
            value => Ok(value.into()),
        }
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> de::Visitor<'de> for Either {
            type Value = Text;
            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a string, { file = \"PATH\" } or { env = \"NAME\" }")
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Text, E> {
                Ok(Text::Inline(text.into()))
            }
            fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Text, A::Error> {
                let place = Place::deserialize(MapAccessDeserializer::new(&mut map))?;
                match map.next_key::<de::IgnoredAny>()? {
                    None => Ok(Text::Secret(Secret(place))),
                    Some(_) => Err(de::Error::custom("takes one key, file or env")),
                }
            }
        }
        deserializer.deserialize_any(Either)
    }
}

/// By way of [`Text`], because serde's own complaint about a string would quote it.
impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Text::deserialize(deserializer)? {
            Text::Secret(secret) => Ok(secret),
            Text::Inline(_) => Err(de::Error::custom("must be { file = \"PATH\" } or { env = \"NAME\" }")),
        }
    }
}
