//! Lenient, bounded reading of JSON from outside. A field of the wrong type counts as missing.

use ebbtide_sdk::Time;
use ebbtide_text::brief;
use serde_json::Value;

use crate::aws::is_instance_id;
use crate::clock::from_timestamp;

/// The most that is kept of a word or a name. Auto Scaling's names, the longest, have up to 255 characters.
const MAX_TEXT: usize = 255;

/// A JSON object, or anything else, which then has no fields.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub &'a Value);

impl<'a> Fields<'a> {
    pub fn child(self, name: &str) -> Self {
        Self(&self.0[name])
    }

    /// A string as it came, unless it is empty.
    pub fn raw(self, name: &str) -> Option<&'a str> {
        self.0[name].as_str().filter(|text| !text.is_empty())
    }

    /// A string that is safe to store and print.
    pub fn text(self, name: &str) -> Option<String> {
        self.raw(name).map(|text| brief(text, MAX_TEXT)).filter(|text| !text.is_empty())
    }

    /// A name that goes back to AWS, and so is kept whole or refused.
    pub fn name(self, name: &str) -> Result<String, String> {
        let text = self.raw(name).unwrap_or_default();
        if text.chars().count() > MAX_TEXT || text.contains(char::is_control) {
            return Err(format!("{name} is not a name: {}", brief(text, 40)));
        }
        Ok(text.into())
    }

    pub fn time(self, name: &str) -> Option<Time> {
        parse_time(self.raw(name)?)
    }

    pub fn instance_id(self, name: &str) -> Result<String, String> {
        match self.raw(name) {
            Some(id) if is_instance_id(id) => Ok(id.into()),
            Some(other) => Err(format!("{name} is not an instance id: {}", brief(other, 40))),
            None => Err(format!("{name} is missing")),
        }
    }

    /// An array's items, or a lone value as the only item.
    pub fn list(self, name: &str) -> &'a [Value] {
        match &self.0[name] {
            Value::Array(items) => items,
            Value::Null => &[],
            lone => std::slice::from_ref(lone),
        }
    }
}

/// Reads RFC 3339, or the RFC 2822 dates of AWS Health and the metadata service.
pub fn parse_time(text: &str) -> Option<Time> {
    static DATES: jiff::fmt::rfc2822::DateTimeParser = jiff::fmt::rfc2822::DateTimeParser::new().relaxed_weekday(true);
    text.parse().or_else(|_| DATES.parse_timestamp(text)).ok().map(from_timestamp)
}
