//! Drain objects: their cache, merging notices in, and the leader's writes.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use ebbtide_core::eviction::Record;
use ebbtide_core::record::{Ask, FINALIZER, stored};
use ebbtide_text::brief;
use http::Method;
use serde::de::IgnoredAny;
use serde_json::json;
use tracing::warn;

use super::api::{Api, ApiError, Lane, tolerating};
use super::cache::{Cache, Change, Scope};
use super::object::Object;
use crate::clock;
use crate::record::{Entry, Spec, Status, Text, merge, parse};

const PATH: &str = "/apis/ebbtide.dev/v1/drains";

type Raw = Object<Text, Text>;

/// A Drain as it was last seen.
#[derive(Debug)]
pub struct Stored {
    pub instance_id: String,
    pub uid: String,
    pub version: String,
    pub spec: Spec,
    /// Most statuses that the watch delivers are never read: the leader has written them, and knows what they say.
    raw_status: Text,
    status: OnceLock<Box<Status>>,
}

impl Stored {
    pub fn status(&self) -> &Status {
        self.status.get_or_init(|| Box::new(stored::read_status(parse(&self.raw_status))))
    }
}

impl PartialEq for Stored {
    fn eq(&self, other: &Self) -> bool {
        (&self.uid, &self.version) == (&other.uid, &other.version)
    }
}

/// People can write Drains too, and one that is malformed must not hide the others, or its own good parts.
fn convert(Object { metadata, spec, status }: Raw) -> Stored {
    let instance = metadata.name;
    let (mut spec, complaints) = stored::read_spec(&instance, &parse(&spec));
    for complaint in complaints {
        warn!(instance, complaint = brief(&complaint, 400), "skipping a malformed part of a Drain");
    }
    spec.deleted = metadata.deletion_timestamp.map(clock::from_timestamp);
    spec.finalizer = metadata.finalizers.iter().any(|name| name == FINALIZER);
    let (uid, version) = (metadata.uid, metadata.resource_version);
    Stored { instance_id: instance, uid, version, spec, raw_status: status, status: OnceLock::new() }
}

/// All Drains, by instance id.
pub struct Drains {
    pub mirror: Cache<Stored>,
}

impl Drains {
    /// `changed` hears of the instance whose Drain came, went or got a new spec, or of `None` when it may be any.
    pub fn new(changed: impl Fn(Option<&str>) + Send + Sync + 'static) -> Self {
        let cache = Cache::new(move |change: Change<Stored>| match change {
            Change::Item { old: Some(old), new: Some(new) } if (&old.uid, &old.spec) == (&new.uid, &new.spec) => {}
            Change::Item { old, new } => changed(new.or(old).map(|drain| drain.instance_id.as_str())),
            Change::Sync => changed(None),
        });
        Self { mirror: cache }
    }

    pub async fn follow(&self, api: &Api) {
        self.mirror.follow(api, Scope::all(PATH), convert).await;
    }

    /// Why the cache is out of sync, if it is.
    pub fn problem(&self) -> Option<String> {
        let hint = "the CRD is not installed: run `ebbtide crd | kubectl apply --server-side -f -`";
        if self.mirror.is_kind_missing() { Some(hint.into()) } else { self.mirror.problem() }
    }

    fn cache_reply(&self, raw: Raw) -> Option<Arc<Stored>> {
        let drain = convert(raw);
        let (instance, version) = (drain.instance_id.clone(), drain.version.clone());
        self.mirror.insert_reply(&instance, &version, drain);
        self.mirror.get(&instance)
    }

    /// Reads a Drain afresh.
    pub async fn refresh(&self, api: &Api, lane: Lane, instance: &str) -> Result<Option<Arc<Stored>>, ApiError> {
        let found = tolerating(&[404], api.get(lane, &format!("{PATH}/{instance}")).await)?;
        if found.is_none() {
            self.mirror.remove(instance);
        }
        Ok(found.and_then(|raw| self.cache_reply(raw)))
    }

    /// Merges a notice into its instance's Drain. Once this succeeds, the notice is safe. After a 422, a retry fails too.
    pub async fn record(&self, api: &Api, lane: Lane, entry: &Entry) -> Result<(), ApiError> {
        self.record_asks(api, lane, entry, &BTreeMap::new()).await
    }

    /// The same, with the pods that the notice's drainer has asked for, by UID.
    pub async fn record_asks(
        &self,
        api: &Api,
        lane: Lane,
        entry: &Entry,
        asks: &BTreeMap<String, Ask>,
    ) -> Result<(), ApiError> {
        let instance = &entry.notice.instance_id;
        let mut known = self.mirror.get(instance);
        if known.is_none() {
            let drain = json!({
                "apiVersion": "ebbtide.dev/v1",
                "kind": "Drain",
                "metadata": {"name": instance, "finalizers": [FINALIZER]},
                "spec": Spec { notices: [(entry.notice.key.clone(), entry.clone())].into(), evictions: asks.clone(), ..Spec::default() },
            });
            if let Some(created) = tolerating(&[409], api.call(lane, Method::POST, PATH, &drain).await)? {
                self.cache_reply(created);
                return Ok(());
            }
            known = self.refresh(api, lane, instance).await?;
        }
        let known = known.ok_or_else(|| ApiError::unanswered("the Drain was deleted meanwhile"))?;
        let unprocessable = |message| ApiError { code: 422, message, throttled: false };
        let mut spec = merge::patch(&known.spec, known.status(), entry).map_err(unprocessable)?.unwrap_or_default();
        if let Some(asks) = (Record { spec: &known.spec, status: known.status() }).patch(asks, clock::now()) {
            spec["evictions"] = asks;
        }
        if spec.is_null() {
            return Ok(());
        }
        let patched = api.call(lane, Method::PATCH, &format!("{PATH}/{instance}"), &json!({"spec": spec})).await;
        if patched.as_ref().is_err_and(|error| error.code == 404) {
            self.mirror.remove(instance);
        }
        self.cache_reply(patched?);
        Ok(())
    }

    /// Writes the status if the stored one is its predecessor. False if it is not.
    pub async fn store(&self, api: &Api, lane: Lane, drain: &Stored, status: Box<Status>) -> Result<bool, ApiError> {
        let mut patch = json!([
            {"op": "test", "path": "/metadata/uid", "value": drain.uid},
            {"op": "test", "path": "/status/revision", "value": status.revision.saturating_sub(1)},
            {"op": "replace", "path": "/status"},
        ]);
        patch[2]["value"] = stored::write_status(&status);
        // The status keeps unknown fields, so the search for them would find nothing.
        let path = format!("{PATH}/{}/status?fieldValidation=Ignore", drain.instance_id);
        let write = api.call::<IgnoredAny>(lane, Method::PATCH, &path, &patch);
        // The call has it as text, and may queue for seconds.
        drop((patch, status));
        Ok(tolerating(&[404, 422], write.await)?.is_some())
    }

    /// Adds our finalizer, or removes it unless a notice has been added since `drain` was seen.
    pub(crate) async fn set_finalizer(
        &self,
        api: &Api,
        lane: Lane,
        drain: &Stored,
        present: bool,
    ) -> Result<(), ApiError> {
        let path = format!("{PATH}/{}", drain.instance_id);
        let Some(fresh): Option<Raw> = tolerating(&[404], api.get(lane, &path).await)? else {
            self.mirror.remove(&drain.instance_id);
            return Ok(());
        };
        let (mut finalizers, version) = (fresh.metadata.finalizers.clone(), fresh.metadata.resource_version.clone());
        finalizers.retain(|name| name != FINALIZER);
        finalizers.extend(present.then(|| FINALIZER.into()));
        let goes = fresh.metadata.deletion_timestamp.is_some() && finalizers.is_empty();
        if !self.cache_reply(fresh).is_some_and(|fresh| fresh.uid == drain.uid && (present || fresh.spec == drain.spec))
        {
            return Err(ApiError::unanswered("the Drain has changed"));
        }
        let patch = json!({"metadata": {"resourceVersion": version, "finalizers": finalizers}});
        let patched = api.call(lane, Method::PATCH, &path, &patch).await?;
        match goes {
            true => self.mirror.remove(&drain.instance_id),
            false => drop(self.cache_reply(patched)),
        }
        Ok(())
    }

    /// Deletes a Drain, unless a notice has been added since it was seen.
    pub async fn forget(&self, api: &Api, lane: Lane, drain: &Stored) -> Result<(), ApiError> {
        let options = json!({"preconditions": {"uid": drain.uid, "resourceVersion": drain.version}});
        let path = format!("{PATH}/{}", drain.instance_id);
        tolerating(&[404], api.call::<IgnoredAny>(lane, Method::DELETE, &path, &options).await)?;
        self.mirror.remove(&drain.instance_id);
        Ok(())
    }
}
