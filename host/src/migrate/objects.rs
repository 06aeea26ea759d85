//! The Kubernetes objects of the input, and which of them have been used.

use std::cell::Cell;
use std::collections::HashMap;

use serde_json::{Value, json};

use super::Translation;
use super::fields::text;

/// Kinds that only hold the peer's permissions or place, for which the chart has its own.
const REPLACED: &[&str] =
    &["Namespace", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "PodSecurityPolicy", "HelmRepository"];

/// Every object, in the order of the input.
pub struct Objects {
    all: Vec<(Value, Cell<bool>)>,
    /// Positions in `all`, by `KIND/NAME`.
    index: HashMap<String, usize>,
}

/// `KIND/NAME`.
pub fn title(object: &Value) -> String {
    format!("{}/{}", text(&object["kind"]), object["metadata"]["name"].as_str().unwrap_or_default())
}

impl Objects {
    pub fn new(objects: Vec<Value>) -> Self {
        let index = objects.iter().enumerate().map(|(at, object)| (title(object), at)).collect();
        Self { all: objects.into_iter().map(|object| (object, Cell::new(false))).collect(), index }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// The objects that fit, which then count as used.
    pub fn take(&self, fits: impl Fn(&Value) -> bool) -> Vec<&Value> {
        let found = self.all.iter().filter(|(object, _)| fits(object));
        found.inspect(|(_, used)| used.set(true)).map(|(object, _)| object).collect()
    }

    /// The object of this kind and name, which then counts as used.
    pub fn named(&self, kind: &str, name: &Value) -> Option<&Value> {
        let (object, used) = &self.all[*self.index.get(&format!("{kind}/{}", name.as_str()?))?];
        used.set(true);
        Some(object)
    }

    /// The text under a key of a ConfigMap.
    pub fn config_text(&self, name: &Value, key: &str) -> Option<&str> {
        self.named("ConfigMap", name)?["data"][key].as_str()
    }

    /// Carries monitors over, and names the objects that nothing has used.
    pub fn finish(self, out: &mut Translation) {
        let is_monitor = |object: &Value| object["kind"] == "ServiceMonitor" || object["kind"] == "PodMonitor";
        for monitor in self.take(|object| is_monitor(object) && super::names_a_peer(&title(object))) {
            super::pod::carry_monitor(&monitor["metadata"]["labels"], &json!(null), out);
        }
        let unused =
            self.all.iter().filter(|(it, used)| !used.get() && !REPLACED.iter().any(|kind| it["kind"] == *kind));
        if let Some(titles) = super::listed(unused.map(|(object, _)| title(object))) {
            out.notes.push(format!("objects that were not read, so remove or adapt the old tool's: {titles}"));
        }
    }
}
