//! The policies and the config that the cluster's own daemon has, and answers to their look-ups.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use ebbtide_core::drain::Answer;
use ebbtide_sdk::{Admission, Arrival, Drain, Owner, Plan, Query};
use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::cluster::api::{Api, ApiError, Lane, tolerating};
use crate::cluster::lookups;
use crate::cluster::object::{List, escaped};
use crate::config::Config;
use crate::config::toml_file::TomlFile;
use crate::policy::{Chain, Files, files};
use crate::record::Decision;
use ebbtide_sim::world::Policies;

/// What the chart and the plain manifests leave in a cluster. Without them, the bundled policy and the default config.
#[derive(Default)]
pub struct Installed {
    pub config: Config,
    /// The kinds that the daemon's policies may read, if its config was found.
    pub readable: Option<Vec<String>>,
    /// The ConfigMap of policies, as `NAMESPACE/NAME`, and its files.
    pub policies: Option<(String, Files)>,
    pub warning: Option<String>,
}

pub(super) fn is_forbidden(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ApiError>().is_some_and(|error| error.code == 403)
}

impl Installed {
    pub async fn read(api: &Api) -> anyhow::Result<Self> {
        match Self::find(api).await.context("cannot read the daemon's config and policies") {
            Err(error) if is_forbidden(&error) => {
                Ok(Self { warning: Some(format!("{error}, so the defaults are assumed")), ..Self::default() })
            }
            other => other,
        }
    }

    async fn find(api: &Api) -> Result<Self, ApiError> {
        let list = async |query: &str| {
            let found: List<ConfigMap> = api.get(Lane::Background, &format!("/api/v1/configmaps?{query}")).await?;
            Ok::<_, ApiError>(found.items.unwrap_or_default())
        };
        let ours = list("labelSelector=app.kubernetes.io/name%3Debbtide").await?;
        let text = ours.iter().find_map(|configmap| configmap.data.as_ref()?.get("ebbtide.toml"));
        let config = text.map(|text| TomlFile::from_bytes("the daemon's config", text.as_bytes())?.parse::<Config>());
        let mut warning =
            config.as_ref().and_then(|config| Some(format!("{}; the defaults are assumed", config.as_ref().err()?)));
        let config = config.and_then(Result::ok);
        let (readable, config) = (config.as_ref().map(|it| it.allow.read.clone()), config.unwrap_or_default());
        let configmap = match config.policy.configmap.as_ref().and_then(|path| path.split_once('/')) {
            Some((namespace, name)) => {
                let path = format!("/api/v1/namespaces/{}/configmaps/{}", escaped(namespace), escaped(name));
                tolerating(&[404], api.get::<ConfigMap>(Lane::Background, &path).await)?
            }
            None if config.policy.dir.is_some() => {
                warning = Some("the daemon has its policies in a directory; --policies takes a copy of it".into());
                None
            }
            None => list("fieldSelector=metadata.name%3Debbtide-policies").await?.into_iter().next(),
        };
        let policies = configmap.map(|configmap| {
            let [namespace, name] =
                [&configmap.metadata.namespace, &configmap.metadata.name].map(|it| it.clone().unwrap_or_default());
            (format!("{namespace}/{name}"), files::of_configmap(configmap))
        });
        Ok(Self { config, readable, policies, warning })
    }
}

/// A chain whose look-ups are each read from the cluster once. Its calls block.
#[derive(Clone)]
pub struct LivePolicies(Arc<Loaded>);

struct Loaded {
    chain: Chain,
    api: Api,
    runtime: Handle,
    readable: Option<Vec<String>>,
    answers: Mutex<HashMap<String, Answer>>,
}

impl LivePolicies {
    pub fn new(chain: Chain, api: Api, readable: Option<Vec<String>>) -> Self {
        Self(Arc::new(Loaded { chain, api, readable, runtime: Handle::current(), answers: Mutex::default() }))
    }

    pub fn names(&self) -> Vec<String> {
        self.0.chain.policies().map(|(name, _)| name.into()).collect()
    }
}

impl Policies for LivePolicies {
    /// EC2 is not asked, so a policy that goes by tags cannot tell. The node is then taken to be the daemon's.
    fn admit(&self, arrival: &Arrival) -> Decision<Admission> {
        let mut decision = self.0.chain.admit(&Arrival { instance: None, ..arrival.clone() });
        if decision.answer.owner == Owner::CannotTell {
            decision.answer.accept("it is a Node of this cluster");
        }
        decision
    }

    fn plan(&self, drain: &Drain) -> Decision<Plan> {
        self.0.chain.plan(drain)
    }

    fn look_up(&self, query: &Query) -> Option<Answer> {
        let Loaded { api, runtime, readable, answers, .. } = &*self.0;
        if let Some(Err(refusal)) = readable.as_ref().map(|kinds| lookups::check_allowed(query, kinds)) {
            return Some(Err(refusal));
        }
        Some(
            answers
                .lock()
                .entry(lookups::key(query))
                .or_insert_with(|| runtime.block_on(lookups::read(api, query)))
                .clone(),
        )
    }
}
