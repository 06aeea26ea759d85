//! Reads TOML as people save it, and says where it is wrong. Config, settings and scenarios all come through here.

use std::fmt;
use std::path::Path;

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use crate::{ReadError, brief, invisible_hint, nearest, read_file, read_text};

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
        Self::new(&path.display().to_string(), read_file(path, MAX_BYTES))
    }

    /// Takes UTF-8, or the UTF-16 that Windows tools write, with any kind of line end.
    pub fn from_bytes(name: &str, bytes: &[u8]) -> Result<Self, Problem> {
        Self::new(name, read_text(bytes, MAX_BYTES))
    }

    fn new(name: &str, text: Result<String, ReadError>) -> Result<Self, Problem> {
        let text = text.map_err(|error| whole_file(name, error.to_string()))?;
        Ok(Self { name: name.into(), text: text.replace("\r\n", "\n").replace('\r', "\n") })
    }

    /// Parses the file.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        let located = |error: &toml::de::Error, key: String| Problem {
            line: error.span().map(|span| self.line_at(span.start)),
            ..self.problem(&key, error.message())
        };
        let document = toml::Deserializer::parse(&self.text).map_err(|error| {
            let mut problem = located(&error, String::new());
            problem.reason += &invisible_hint(&self.text, problem.line.unwrap_or_default());
            problem
        })?;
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
