//! Look-ups: which are valid, what a query picks out of an object, and how large an answer may be.

use ebbtide_sdk::{Object, Query};
use serde_json::Value;

/// Of one plan. Each is a watch.
pub const MAX_QUERIES: usize = 16;
/// Of one query.
pub const MAX_FIELDS: usize = 16;
/// Of one answer, which every later plan of the drain has to read.
pub const MAX_OBJECTS: usize = 200;
pub const MAX_BYTES: usize = 64 << 10;

/// What is wrong with a kind, as `RESOURCE[.GROUP]`, if anything.
pub fn check_kind(kind: &str) -> Result<(), &'static str> {
    match kind.split('.').all(is_name) {
        false => Err("is not a resource's plural in lower case, with its group, such as clusters.postgresql.cnpg.io"),
        true if kind.split('.').next() == Some("secrets") => Err("can never be read"),
        true => Ok(()),
    }
}

/// Whether it is fit to name a namespace or a resource.
pub fn is_name(text: &str) -> bool {
    (1..=63).contains(&text.len()) && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// The query in words, such as `configmaps ops/freeze`.
pub fn describe(Query { kind, namespace, name, .. }: &Query) -> String {
    match (namespace.is_empty(), name.is_empty()) {
        (true, true) => kind.clone(),
        (true, false) => format!("{kind} {name}"),
        (false, true) => format!("{kind} in {namespace}"),
        (false, false) => format!("{kind} {namespace}/{name}"),
    }
}

/// The steps of a field's path. `None` if it is malformed.
pub fn steps(mut path: &str) -> Option<Vec<&str>> {
    let mut steps = Vec::new();
    loop {
        let (step, rest) = match path.strip_prefix('[') {
            Some(inner) => inner.split_once(']')?,
            None => path.split_at(path.find(['.', '[']).unwrap_or(path.len())),
        };
        steps.push(Some(step).filter(|step| !step.is_empty())?);
        if rest.is_empty() {
            return Some(steps);
        }
        path = rest.strip_prefix('.').unwrap_or(rest);
    }
}

/// The parts of an object that the query asks for.
pub fn project(query: &Query, object: &Value) -> Object {
    let read = |path: &String| {
        let value = steps(path)?.into_iter().try_fold(object, |value, step| match (value, step.parse::<usize>()) {
            (Value::Array(items), Ok(index)) => items.get(index),
            (Value::Array(items), _) => items.iter().find(|item| item["type"] == step || item["name"] == step),
            _ => value.get(step),
        })?;
        (!value.is_null()).then(|| (path.clone(), value.as_str().map_or_else(|| value.to_string(), String::from)))
    };
    let text = |key: &str| object["metadata"][key].as_str().unwrap_or_default().to_owned();
    Object { namespace: text("namespace"), name: text("name"), fields: query.fields.iter().filter_map(read).collect() }
}

/// What an object adds to an answer.
pub fn size(object: &Object) -> usize {
    object.namespace.len() + object.name.len() + object.fields.iter().map(|(k, v)| k.len() + v.len()).sum::<usize>()
}

/// Why an answer of this many objects and bytes is refused, if it is.
pub fn check_size(objects: usize, bytes: usize) -> Result<(), String> {
    match () {
        () if objects > MAX_OBJECTS => {
            Err(format!("over {MAX_OBJECTS} objects fit it; give it a namespace, name or label"))
        }
        () if bytes > MAX_BYTES => Err(format!("its answer is over {} KiB; ask for smaller fields", MAX_BYTES >> 10)),
        () => Ok(()),
    }
}
