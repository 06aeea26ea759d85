//! Where secrets come from.

use std::path::PathBuf;

use ebbtide_text::{ReadError, read_file, read_text};
use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, de};

/// Far more than any token needs, and little enough that naming the wrong file does no harm.
const MAX_SECRET: usize = 64 << 10;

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
            Place::Env(name) => {
                let unset = |_| ReadError::Unreadable(std::io::Error::other("not set to any text"));
                let value = std::env::var(name).map_err(unset);
                (format!("${name}"), value.and_then(|value| read_text(value.as_bytes(), MAX_SECRET)))
            }
            Place::File(path) => (path.display().to_string(), read_file(path, MAX_SECRET)),
        };
        match value.map_err(|error| format!("the secret in {place} {error}"))?.trim() {
            "" => Err(format!("the secret in {place} is empty")),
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
