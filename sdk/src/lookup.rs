//! Look-ups: a policy declares what it wants to read, and the answer is in its next input.

use crate::shapes::is_default;
use crate::{Drain, Map, Plan};

record! {
    /// Objects to read.
    #[derive(Default)]
    pub struct Query {
        /// `RESOURCE[.GROUP]`, such as `configmaps` or `clusters.postgresql.cnpg.io`. The daemon's config has to list it
        /// in `allow.read`.
        pub kind: String,
        /// Empty for all namespaces, and for kinds that have none.
        #[serde(skip_serializing_if = "is_default")]
        pub namespace: String,
        /// Empty for any name.
        #[serde(skip_serializing_if = "is_default")]
        pub name: String,
        /// The objects have all these labels.
        #[serde(skip_serializing_if = "is_default")]
        pub labels: Map,
        /// The paths of the fields to read: see [`Query::field`].
        #[serde(skip_serializing_if = "is_default")]
        pub fields: Vec<String>,
    }

    /// The answer to a query.
    #[derive(Default)]
    pub struct Found {
        /// What was asked.
        pub query: Query,
        /// What fits it, in order of namespace and name.
        pub objects: Vec<Object>,
    }

    /// As much of a Kubernetes object as a query has asked for.
    #[derive(Default)]
    pub struct Object {
        /// Its namespace, if it has one.
        #[serde(skip_serializing_if = "is_default")]
        pub namespace: String,
        /// Its name.
        pub name: String,
        /// The fields that it has, by path. A string stands as it is, and any other value as JSON.
        #[serde(skip_serializing_if = "is_default")]
        pub fields: Map,
    }
}

impl Query {
    /// Every object of a kind.
    pub fn of(kind: impl Into<String>) -> Self {
        Self { kind: kind.into(), ..Self::default() }
    }

    /// Only those in this namespace.
    pub fn within(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = namespace.into();
        self
    }

    /// Only the one of this name.
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Only those with this label.
    pub fn labelled(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Reads a field, such as `status.currentPrimary`. Square brackets take a key with dots in it, or pick an item of a
    /// list by its index, `type` or `name`: `status.conditions[Ready].status`.
    pub fn field(mut self, path: impl Into<String>) -> Self {
        self.fields.push(path.into());
        self
    }
}

impl Object {
    /// The value of a field that the query names.
    pub fn field(&self, path: &str) -> Option<&str> {
        self.fields.get(path).map(String::as_str)
    }
}

impl Plan {
    /// Asks for objects, and gives them. The policies are asked again whenever the answer changes.
    ///
    /// `None` means that they have not been read yet. The drain then waits, so a policy can simply return.
    pub fn look_up<'d>(&mut self, drain: &'d Drain, query: Query) -> Option<&'d [Object]> {
        let found = drain.found.iter().find(|found| found.query == query);
        if !self.lookups.contains(&query) {
            self.lookups.push(query);
        }
        Some(&found?.objects)
    }
}
