//! The pause and the ceiling, as the operator has set them for all drains.

use serde::{Deserialize, Serialize};

use crate::record::Pause;

#[derive(Clone, Debug, Default)]
pub struct Brakes {
    pub pause: Option<Pause>,
    /// The config's, if it sets one.
    pub ceiling: Option<Ceiling>,
}

/// The most nodes that may be out of service: `"20%"`, or a count.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value", into = "String")]
pub enum Ceiling {
    Percent(u32),
    Count(u32),
}

impl TryFrom<serde_json::Value> for Ceiling {
    type Error = &'static str;

    fn try_from(value: serde_json::Value) -> Result<Self, Self::Error> {
        let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into());
        // Helm hands every number on as a float.
        let count = |text: &str| text.trim().trim_end_matches(".0").parse().ok();
        let ceiling = match text.strip_suffix('%') {
            Some(percent) => count(percent).filter(|percent| (1..=100).contains(percent)).map(Self::Percent),
            None => count(&text).filter(|count| *count > 0).map(Self::Count),
        };
        ceiling.ok_or("must be a share of the nodes from \"1%\" to \"100%\", or a count of 1 or more")
    }
}

impl From<Ceiling> for String {
    fn from(ceiling: Ceiling) -> Self {
        match ceiling {
            Ceiling::Percent(percent) => format!("{percent}%"),
            Ceiling::Count(count) => count.to_string(),
        }
    }
}

impl Ceiling {
    pub(crate) fn of(self, nodes: u32) -> u32 {
        match self {
            Self::Percent(percent) => (nodes.saturating_mul(percent) / 100).max(1),
            Self::Count(count) => count,
        }
    }
}
