//! The Drain as a Kubernetes object. Its spec and status are the core's.

use std::collections::BTreeMap;

use ebbtide_core::record::stored;
use kube::api::{ApiResource, GroupVersionKind, Object, ObjectMeta};
use kube::{Api, Client};
use serde_json::Value;
use serde_json::value::RawValue;

pub use ebbtide_core::record::{
    Author, Decision, Entry, Extension, LetGo, MAX_NOTICES, NodeRef, NoticeStatus, Pause, Phase, Spec, Status,
    TargetRef, merge,
};

/// The CustomResourceDefinition, as `ebbtide crd` prints it.
pub const CRD: &str = include_str!("crd.yaml");

/// A spec or a status that is still text, so that one that is nested too deeply does not fail the list of all Drains.
pub type Text = Option<Box<RawValue>>;

pub type Unparsed = Object<Text, Box<RawValue>>;

/// How far down [`parse`] looks for the part that is at fault: as far as one notice, or one pod.
const PART_DEPTH: usize = 2;

/// A part that is nested too deeply becomes a string, of the error and its text. So the rest is read as usual.
pub fn parse(text: &Text) -> Value {
    text.as_ref().map_or(Value::Null, |text| parse_part(text, PART_DEPTH))
}

fn parse_part(text: &RawValue, depth: usize) -> Value {
    serde_json::from_str(text.get()).unwrap_or_else(|error| {
        match serde_json::from_str::<BTreeMap<String, &RawValue>>(text.get()) {
            Ok(parts) if depth > 0 => parts.into_iter().map(|(key, part)| (key, parse_part(part, depth - 1))).collect(),
            _ => format!("{error}: {text}").into(),
        }
    })
}

pub fn resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("ebbtide.dev", "v1", "Drain"))
}

pub fn api(client: &Client) -> Api<Unparsed> {
    Api::all_with(client.clone(), &resource())
}

/// A `drains.ebbtide.dev/v1` object, named by instance id.
#[derive(Clone, Debug)]
pub struct DrainObject {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Status,
    /// What is wrong with the first part that could not be read. All such parts are left out.
    pub complaint: Option<String>,
}

impl DrainObject {
    pub fn read(object: &Unparsed) -> Self {
        let [spec, status] = [&object.spec, &object.status].map(parse);
        let (spec, of_spec) = stored::read_spec(object.metadata.name.as_deref().unwrap_or_default(), &spec);
        // What a daemon has already set aside is no longer part of the status.
        let set_aside = status["unreadable"].clone();
        let status = stored::read_status(status);
        let unreadable = status.unreadable.iter().filter(|(path, part)| set_aside.get(path) != Some(part));
        let of_status = unreadable.map(|(path, _)| format!("status.{path} is not understood"));
        let complaint = of_spec.into_iter().chain(of_status).next();
        Self { metadata: object.metadata.clone(), spec, status, complaint }
    }

    /// The instance's id.
    pub fn instance_id(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }
}
