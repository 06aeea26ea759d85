//! A map of the input from which keys are taken one by one, so that none can be dropped without a word.

use serde_json::{Map, Value};

use super::Translation;

/// The keys that have not been dealt with yet.
pub struct Fields {
    /// What goes before a key's name in a note.
    prefix: String,
    rest: Map<String, Value>,
}

/// Charts render an unset option as an empty one, which therefore counts as not given.
pub fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// A string as it is, and anything else as JSON.
pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// The items of a list, or none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The entries of a map, or none.
pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

impl Fields {
    /// A value that is no map is kept whole, for [`Self::finish`] to name.
    pub fn new(prefix: &str, value: Value) -> Self {
        match value {
            Value::Object(rest) => Self { prefix: prefix.into(), rest },
            other => {
                Self { prefix: String::new(), rest: Map::from_iter([(prefix.trim_end_matches('.').into(), other)]) }
            }
        }
    }

    /// Null if the key is missing or blank.
    pub fn take(&mut self, key: &str) -> Value {
        self.rest.remove(key).filter(|value| !is_blank(value)).unwrap_or_default()
    }

    /// Takes all these keys, and returns the first that is set.
    pub fn first_of(&mut self, keys: &[&str]) -> Value {
        let values: Vec<_> = keys.iter().map(|key| self.take(key)).collect();
        values.into_iter().find(|value| !value.is_null()).unwrap_or_default()
    }

    /// Takes a map, whose own keys are then to be dealt with.
    pub fn child(&mut self, key: &str) -> Self {
        Self::new(&format!("{}{key}.", self.prefix), self.take(key))
    }

    /// Drops keys that are known not to matter.
    pub fn skip(&mut self, keys: &[&str]) {
        self.rest.retain(|key, _| !keys.contains(&key.as_str()));
    }

    /// Takes a key that cannot be carried over, and says what to do if it is set.
    pub fn name(&mut self, key: &str, advice: &str, out: &mut Translation) {
        if !self.take(key).is_null() {
            out.note(&format!("{}{key}", self.prefix), &format!("not carried over; {advice}"));
        }
    }

    /// Names whatever is left.
    pub fn finish(self, out: &mut Translation) {
        let set = self.rest.iter().filter(|(_, value)| !is_blank(value));
        out.note_unknown(set.map(|(key, _)| format!("{}{key}", self.prefix)));
    }
}
