//! A Drain as the API server has it. People and later releases write Drains too, so reading one never fails, and writing
//! its status back loses nothing that this release does not understand.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use serde_path_to_error::Segment;

use super::changes::Changes;
use super::journal::Journal;
use super::pods::Roster;
use super::spec::{Entry, Spec};
use super::state::State;
use super::status::{Phase, Status};

/// How many unreadable parts of a status are set aside one by one. Each costs a pass over it, so any further ones take
/// their whole top-level field with them.
const MAX_PARTS: usize = 32;

/// The spec's readable parts, and a complaint for each of the others.
pub fn read_spec(instance_id: &str, raw: &Value) -> (Spec, Vec<String>) {
    let mut complaints = Vec::new();
    let mut spec = Spec {
        notices: read_each::<Entry>(raw, "notices", &mut complaints).collect(),
        cancel: raw["cancel"] == true,
        extend: read_each(raw, "extend", &mut complaints).collect(),
        let_go: read_each(raw, "letGo", &mut complaints).collect(),
        evictions: read_each(raw, "evictions", &mut complaints).collect(),
        ..Spec::default()
    };
    for (key, entry) in &mut spec.notices {
        (entry.notice.key, entry.notice.instance_id) = (key.clone(), instance_id.into());
    }
    (spec, complaints)
}

fn read_each<T: DeserializeOwned>(
    spec: &Value,
    field: &str,
    complaints: &mut Vec<String>,
) -> impl Iterator<Item = (String, T)> {
    spec[field].as_object().into_iter().flatten().filter_map(move |(key, raw)| {
        let read = T::deserialize(raw).inspect_err(|error| complaints.push(format!("spec.{field}.{key}: {error}")));
        Some((key.clone(), read.ok()?))
    })
}

/// The status. A part that cannot be read moves to [`Status::unreadable`], and one that is not known to
/// [`Status::unknown`].
pub fn read_status(raw: Value) -> Status {
    let mut raw = if raw.is_object() { raw } else { json!({}) };
    let (mut unreadable, mut passes) = (Vec::new(), 0);
    let mut status: Status = loop {
        let error = match serde_path_to_error::deserialize(&raw) {
            Ok(status) => break status,
            Err(error) => error,
        };
        // serde does not say where in a flattened part the error is.
        let error = fault::<Changes>(&raw).or(fault::<Roster>(&raw)).or(fault::<Journal>(&raw)).unwrap_or(error);
        passes += 1;
        let mut path: Vec<&Segment> = error.path().iter().collect();
        // A plan that lacks one field could be rougher than the whole, and can always be made again.
        if passes > MAX_PARTS || error.path().to_string().starts_with("plan.") {
            path.truncate(1);
        }
        match remove(&mut raw, &path) {
            Some(part) => unreadable.push((Vec::from_iter(path.iter().map(|it| it.to_string())).join("."), part)),
            None => unreadable.push(("status".into(), std::mem::replace(&mut raw, json!({})))),
        }
    };
    if unreadable.iter().any(|(path, _)| path == "phase") {
        status.phase = phase_by_times(&status);
    }
    status.unknown = difference(raw, &json!(status)).unwrap_or_default();
    status.unreadable.extend(unreadable);
    status
}

fn fault<T: DeserializeOwned>(raw: &Value) -> Option<serde_path_to_error::Error<serde_json::Error>> {
    serde_path_to_error::deserialize::<_, T>(raw).err()
}

/// What to store for a status: its own fields, and the unknown ones whose parents are still there.
pub fn write_status(status: &Status) -> Value {
    let mut raw = json!(status);
    put_back(&mut raw, &status.unknown);
    raw
}

fn remove(raw: &mut Value, path: &[&Segment]) -> Option<Value> {
    let (last, parents) = path.split_last()?;
    let parent = parents.iter().try_fold(raw, |value, segment| match segment {
        Segment::Map { key } => value.get_mut(key),
        Segment::Seq { index } => value.get_mut(index),
        _ => None,
    })?;
    match (parent, last) {
        (Value::Object(fields), Segment::Map { key }) => fields.remove(key),
        (Value::Array(items), Segment::Seq { index }) => (*index < items.len()).then(|| items.remove(*index)),
        _ => None,
    }
}

fn phase_by_times(status: &Status) -> Phase {
    match State::of(status) {
        State::Planning | State::Scheduled => Phase::Pending,
        State::Queued => Phase::Queued,
        State::Draining => Phase::Draining,
        State::Releasing => Phase::Releasing,
        State::Finished if status.failure.is_some() => Phase::Failed,
        State::Finished => Phase::Completed,
        State::Restoring => Phase::Restoring,
        State::Restored => Phase::Cancelled,
    }
}

/// The fields of `raw` that `known` lacks. Each stands in an array, to tell it from the objects on the way to it.
fn difference(raw: Value, known: &Value) -> Option<Value> {
    let Value::Object(fields) = raw else { return None };
    let unknown = fields.into_iter().filter_map(|(key, value)| match known.get(&key) {
        Some(known) => Some((key, difference(value, known)?)),
        None => Some((key, json!([value]))),
    });
    Some(unknown.collect::<Map<_, _>>()).filter(|unknown| !unknown.is_empty()).map(Value::Object)
}

fn put_back(raw: &mut Value, unknown: &Value) {
    let (Value::Object(fields), Value::Object(unknown)) = (raw, unknown) else { return };
    for (key, part) in unknown {
        match (fields.get_mut(key), part.get(0)) {
            (Some(parent), _) => put_back(parent, part),
            (None, Some(value)) => drop(fields.insert(key.clone(), value.clone())),
            (None, None) => {}
        }
    }
}
