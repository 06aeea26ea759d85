//! The Drain as a Kubernetes object. Its spec and status are the core's.

mod unparsed;

use ebbtide_core::record::stored;
use kube::api::ObjectMeta;
use kube::{Api, Client};

pub use self::unparsed::{Text, Unparsed, parse};
pub use ebbtide_core::record::{
    Author, Decision, Entry, Extension, LetGo, MAX_NOTICES, NodeRef, NoticeStatus, Pause, Phase, Spec, Status,
    TargetRef, merge,
};

/// The CustomResourceDefinition, as `ebbtide crd` prints it.
pub const CRD: &str = include_str!("crd.yaml");

pub fn api(client: &Client) -> Api<Unparsed> {
    Api::all(client.clone())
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
