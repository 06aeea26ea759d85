//! Resource requests, and Kubernetes' way of writing amounts.

use std::collections::BTreeMap;

use ebbtide_sdk::{Map, Requests};
use serde::Deserialize;

/// By resource: cores, bytes or a count.
pub type Amounts = BTreeMap<String, f64>;

/// A container's `resources`.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: Map,
    pub limits: Map,
}

/// Such as `250m`, `1.5Gi` or `2e3`. The API server has checked it.
fn quantity(text: &str) -> f64 {
    let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let power = |letters: &str| suffix.chars().next().and_then(|letter| letters.find(letter)).map_or(0, |at| at as i32);
    let unit = match suffix {
        "n" | "u" | "m" => 1e3_f64.powi(-power(" mun")),
        _ if suffix.ends_with('i') => 1024_f64.powi(power(" KMGTPE")),
        _ => 1e3_f64.powi(power(" kMGTPE")),
    };
    number.parse().unwrap_or(0.0) * unit
}

pub fn amounts(quantities: &Map) -> Amounts {
    quantities.iter().map(|(name, text)| (name.clone(), quantity(text))).collect()
}

/// What the scheduler sets aside: the sum over the containers that run together, or more if an init container needs it.
pub fn total<'a>(together: impl Iterator<Item = &'a Map>, init: impl Iterator<Item = &'a Map>) -> Amounts {
    let mut total = Amounts::new();
    for (name, amount) in together.flat_map(amounts) {
        *total.entry(name).or_default() += amount;
    }
    for (name, amount) in init.flat_map(amounts) {
        total.entry(name).and_modify(|sum| *sum = sum.max(amount)).or_insert(amount);
    }
    total
}

pub fn rounded(amounts: &Amounts) -> Requests {
    let of = |name: &str| amounts.get(name).copied().unwrap_or_default();
    let devices = amounts.iter().filter(|(name, _)| name.contains('/'));
    Requests {
        cpu_millis: (of("cpu") * 1e3).round() as u32,
        memory_mib: (of("memory") / f64::from(1 << 20)).round() as u32,
        devices: devices.map(|(name, count)| (name.clone(), *count as u32)).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_in_each_of_their_forms() {
        let forms = [
            ("2", 2.0),
            ("250m", 0.25),
            ("1.5Ki", 1536.0),
            ("1Gi", 1_073_741_824.0),
            ("3k", 3e3),
            ("2e3", 2e3),
            ("1E", 1e18),
        ];
        for (text, amount) in forms {
            assert_eq!(quantity(text), amount, "{text}");
        }
    }
}
