//! Which annotations are kept. Large ones are other tools' state, and would be most of the daemon's memory.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use ebbtide_sdk::Map;

/// The longest value that is kept.
const MAX_VALUE_BYTES: usize = 1024;
/// The most that is kept of one object, keys included. Kubernetes allows 256 KiB, and most objects have under one.
const MAX_TOTAL_BYTES: usize = 16 << 10;
/// kubectl's copy of the manifest, which holds a pod's environment.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The annotations that were dropped, each with a hash of its value.
#[derive(Debug, Default, PartialEq)]
pub struct Hidden(BTreeMap<String, u64>);

impl Hidden {
    /// `None` if no annotation of this key was dropped, else whether it had this value.
    pub fn matches(&self, key: &str, value: &str) -> Option<bool> {
        self.0.get(key).map(|found| *found == hash(value))
    }
}

fn hash(value: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// The annotations that policies may see.
pub fn visible_annotations(annotations: Map) -> Map {
    partition(annotations).0
}

/// The annotations that policies may see, and a record of the others.
pub fn split(annotations: Map) -> (Map, Hidden) {
    let (visible, dropped) = partition(annotations);
    (visible, Hidden(dropped.into_iter().map(|(key, value)| (key, hash(&value))).collect()))
}

/// Where there are too many, ours are kept first, and then the shortest.
fn partition(annotations: Map) -> (Map, Map) {
    let mut sorted = Vec::from_iter(annotations);
    sorted.sort_by_key(|(key, value)| (!key.starts_with("ebbtide.dev/"), value.len()));
    let mut total = 0;
    sorted.into_iter().partition(|(key, value)| {
        let size = key.len() + value.len();
        let keep = value.len() <= MAX_VALUE_BYTES && key != LAST_APPLIED && total + size <= MAX_TOTAL_BYTES;
        total += if keep { size } else { 0 };
        keep
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_over_the_limit_is_hidden_but_can_still_be_compared() {
        let (fits, long) = ("x".repeat(MAX_VALUE_BYTES), "x".repeat(MAX_VALUE_BYTES + 1));

        let (visible, hidden) = split([("fits".into(), fits.clone()), ("long".into(), long.clone())].into());

        assert_eq!(Vec::from_iter(visible.keys()), ["fits"]);
        let answers =
            [("long", &long), ("long", &fits), ("fits", &fits)].map(|(key, value)| hidden.matches(key, value));
        assert_eq!(answers, [Some(true), Some(false), None]);
    }

    #[test]
    fn many_values_that_each_fit_do_not_push_out_those_that_steer_a_drain() {
        let mut annotations: Map = (0..200).map(|number| (format!("a/{number:03}"), "x".repeat(1_019))).collect();
        annotations.insert("ebbtide.dev/long".into(), "x".repeat(1_020));
        annotations.insert("karpenter.sh/do-not-disrupt".into(), "true".into());

        let visible = visible_annotations(annotations);

        assert!(visible.contains_key("ebbtide.dev/long") && visible.contains_key("karpenter.sh/do-not-disrupt"));
        assert_eq!(visible.len(), 2 + 14);
    }
}
