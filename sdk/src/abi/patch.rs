//! Makes JSON merge patches (RFC 7386).

use serde_json::Value;

/// Cuts `after` down to the patch that turns `before` into it, and says whether they differ.
pub fn keep_changes(before: &Value, after: &mut Value) -> bool {
    let (Value::Object(before), Value::Object(fields)) = (before, &mut *after) else {
        return before != after;
    };
    let mut changes = serde_json::Map::new();
    for key in before.keys().filter(|key| !fields.contains_key(*key)) {
        changes.insert(key.clone(), Value::Null);
    }
    for (key, value) in fields {
        if before.get(key).is_none_or(|old| keep_changes(old, value)) {
            changes.insert(key.clone(), value.take());
        }
    }
    let differ = !changes.is_empty();
    *after = Value::Object(changes);
    differ
}
