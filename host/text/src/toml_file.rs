//! Reads TOML as people save it, and says where it is wrong. Config, settings and scenarios all come through here.

use std::fmt;
use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use crate::{brief, nearest};

/// The largest file that is read: all that a ConfigMap can hold.
pub const MAX_BYTES: usize = 1 << 20;

/// What is wrong with a file, and where.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub file: String,
    pub line: Option<usize>,
    /// The dotted path of the key; empty if the problem is not with one.
    pub key: String,
    pub reason: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file)?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        if !self.key.is_empty() {
            write!(f, ": {}", self.key)?;
        }
        write!(f, ": {}", self.reason)
    }
}

impl std::error::Error for Problem {}

/// A TOML file's name and text.
#[derive(Clone, Debug)]
pub struct TomlFile {
    name: String,
    text: String,
}

impl TomlFile {
    /// Reads a file from disk.
    pub fn read(path: &Path) -> Result<Self, Problem> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        match std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)) {
            Ok(_) => Self::from_bytes(&name, &bytes),
            Err(error) => Err(whole_file(&name, format!("cannot be read: {error}"))),
        }
    }

    /// Takes UTF-8, or the UTF-16 that Windows tools write, with any kind of line end.
    pub fn from_bytes(name: &str, bytes: &[u8]) -> Result<Self, Problem> {
        if bytes.len() > MAX_BYTES {
            return Err(whole_file(name, format!("is larger than the limit of {MAX_BYTES} bytes")));
        }
        let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
            String::from_utf16(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
        };
        let text = match bytes {
            [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
            [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
            _ => String::from_utf8(bytes.to_vec()).ok(),
        };
        let text = text.ok_or_else(|| whole_file(name, "is not UTF-8 text; save it as UTF-8".into()))?;
        Ok(Self {
            name: name.into(),
            text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"),
        })
    }

    /// Parses the file.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        let located = |error: &toml::de::Error, key: String| Problem {
            line: error.span().map(|span| self.line_at(span.start)),
            ..self.problem(&key, error.message())
        };
        let document = toml::Deserializer::parse(&self.text).map_err(|error| located(&error, String::new()))?;
        serde_path_to_error::deserialize(document).map_err(|error| {
            let key = error.path().to_string().replace('[', ".").replace(']', "");
            located(error.inner(), key.trim_matches('.').into())
        })
    }

    /// A problem with the key at a dotted path, such as `queue.0.url`. Serde's list of valid names is cut down to the
    /// nearest one.
    pub fn problem(&self, key: &str, reason: &str) -> Problem {
        Problem { file: self.name.clone(), line: self.line_of(key), key: brief(key, 200), reason: suggest(reason) }
    }

    fn line_at(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
    }

    /// The line of the key, or of as much of its path as the file has.
    fn line_of(&self, key: &str) -> Option<usize> {
        let root = DeValue::Table(DeTable::parse(&self.text).ok()?.into_inner());
        let (mut value, mut offset) = (&root, None);
        for part in key.split('.') {
            let child = match value {
                DeValue::Table(table) => {
                    table.iter().find(|(name, _)| name.get_ref() == part).map(|(name, child)| (name.span(), child))
                }
                DeValue::Array(items) => {
                    part.parse().ok().and_then(|index: usize| items.get(index)).map(|child| (child.span(), child))
                }
                _ => None,
            };
            let Some((span, child)) = child else { break };
            (value, offset) = (child.get_ref(), Some(span.start));
        }
        offset.map(|offset| self.line_at(offset))
    }
}

fn whole_file(name: &str, reason: String) -> Problem {
    Problem { file: name.into(), line: None, key: String::new(), reason }
}

/// Turns serde's "unknown field `a`, expected one of `b`, `c`" into a suggestion.
fn suggest(reason: &str) -> String {
    let noun = [("unknown field `", "key"), ("unknown variant `", "value")]
        .into_iter()
        .find_map(|(start, noun)| reason.starts_with(start).then_some(noun));
    let mut quoted = reason.split('`').skip(1).step_by(2);
    if let (Some(noun), Some(word)) = (noun, quoted.next())
        && let Some(meant) = nearest(word, quoted)
    {
        return format!("unknown {noun} `{}`; did you mean `{meant}`?", brief(word, 100));
    }
    if reason == "invalid type: map, expected a sequence" {
        return "is a list; a table in it takes double brackets, as in [[queue]]".into();
    }
    brief(reason, 600)
}
