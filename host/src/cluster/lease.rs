//! Leader election on a Lease, with a hand-over for a leader whose own node is leaving, or who has lost AWS.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_sdk::Map;
use http::Method;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use super::api::{Api, ApiError, Lane, tolerating};
use super::cache::{Cache, Scope};
use super::object::{Object, escaped};
use crate::clock;
use crate::config::{Config, WebhookMode};
use crate::record::Pause;

/// The Lease's name.
pub const NAME: &str = "ebbtide";
/// How long others wait for a renewal. With the time to take over, it stays under 15 s.
const LEASE_DURATION: Duration = Duration::from_secs(12);
/// How long we may act after a renewal. The rest of the duration is for calls that are already on their way.
const LEASE_VALIDITY: Duration = Duration::from_secs(9);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
/// After a failure, so that several more tries fit into the validity.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// The leader's node, so that others can tell when it is leaving.
const NODE_ANNOTATION: &str = "ebbtide.dev/node";
/// Set while the leader cannot reach AWS.
const CUT_OFF_ANNOTATION: &str = "ebbtide.dev/cut-off";
/// A replica that is better placed than the leader, offering to take over.
const SUCCESSOR_ANNOTATION: &str = "ebbtide.dev/successor";

/// What this replica is to the others.
#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Leader,
    /// Another replica holds the Lease.
    Follower,
    /// The Lease cannot be read or written, for this reason and since this time, so nobody may be leading.
    Unsure(String, Instant),
}

impl Role {
    pub fn unsure_since(&self) -> Option<Instant> {
        if let Self::Unsure(_, since) = self { Some(*since) } else { None }
    }
}

/// What the leader can do, for the commands to go by.
#[derive(Serialize, Deserialize)]
pub struct Powers {
    /// The config's `allow.terminate`.
    pub terminate: bool,
    /// The ARN of its IAM user or role, once it knows that.
    pub principal: Option<String>,
    pub protection: Option<Protection>,
    pub policies: Option<PolicySummary>,
}

/// What a daemon does for the pods of a leaving node, besides pacing its own drains.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Protection {
    pub relabel_pods: bool,
    /// Whether it holds other tools' evictions.
    pub webhook: bool,
}

impl Protection {
    /// That of the chart with no setting.
    pub const FULL: Self = Self { relabel_pods: true, webhook: true };

    pub fn of(config: &Config, is_webhook_reached: bool) -> Self {
        let holds = config.webhook().is_some_and(|webhook| webhook.mode == WebhookMode::Protect);
        Self { relabel_pods: config.allow.relabel_pods, webhook: holds && is_webhook_reached }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicySummary {
    /// Each as `NAME@DIGEST`.
    pub in_force: Vec<String>,
    /// Why the newest set of the source is not in force, if it is not.
    pub rejected: Option<String>,
}

impl Powers {
    pub const ANNOTATION: &str = "ebbtide.dev/powers";
}

/// The pause that is in force, by a Lease's annotations.
pub fn pause_in(annotations: &Map) -> Option<Pause> {
    Some(Pause::read(annotations.get(Pause::ANNOTATION)?)).filter(|pause| pause.is_in_force(clock::now()))
}

type Lease = Object<Spec>;

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    holder_identity: String,
    renew_time: String,
    lease_transitions: i32,
}

/// Whether this replica may act at this very moment.
#[derive(Clone, Default)]
pub struct LeaseValidity(Arc<Mutex<Option<Instant>>>);

impl LeaseValidity {
    /// Asks the clock, so that it is false at once in a process that was suspended for longer than the validity.
    pub fn holds(&self) -> bool {
        self.0.lock().is_some_and(|until| Instant::now() < until)
    }
}

/// One replica's part in the election.
pub struct Elector {
    pub api: Api,
    pub namespace: String,
    pub identity: String,
    /// The node that this replica runs on, if it runs in the cluster.
    pub node: Option<String>,
    pub is_leaving: Box<dyn Fn(&str) -> bool + Send + Sync>,
    /// Whether this replica cannot reach AWS.
    pub is_cut_off: Box<dyn Fn() -> bool + Send + Sync>,
    pub powers: Box<dyn Fn() -> Powers + Send + Sync>,
    pub entitlement: LeaseValidity,
    pub role: watch::Sender<Role>,
    /// The operator's pause, as of the latest look at the Lease. That comes before any term as leader.
    pub pause: watch::Sender<Option<Pause>>,
}

impl Elector {
    /// Campaigns and renews for as long as this is polled.
    pub async fn run(&self) {
        let changed = Arc::new(Notify::new());
        let notify = changed.clone();
        let cache = Cache::new(move |_| notify.notify_one());
        let scope = Scope { field_selector: format!("metadata.name={NAME}"), ..Scope::all(&self.collection()) };
        // While we lead, our own renewals need not wake us.
        let relevant = |lease: Lease| {
            let renewed = (lease.spec.holder_identity != self.identity).then_some(lease.spec);
            (renewed, lease.metadata.annotations)
        };
        let campaign = async {
            let mut observed = (Spec::default(), Instant::now());
            loop {
                let tried = timeout(RENEW_INTERVAL + RENEW_INTERVAL, self.observe_and_renew(&mut observed)).await;
                let interval = match tried
                    .unwrap_or_else(|_| Err(ApiError::unanswered("the API server did not answer")))
                {
                    Ok(interval) => interval,
                    // Somebody else has written it; the next look shows who.
                    Err(error) if error.code == 409 => RETRY_INTERVAL / 10,
                    Err(error) => {
                        // A failed read is no outage until the last renewal that we saw has run out.
                        let has_leader = *self.role.borrow() == Role::Follower && observed.1.elapsed() < LEASE_DURATION;
                        if !self.entitlement.holds() && !has_leader {
                            let since = self.role.borrow().unsure_since().unwrap_or_else(Instant::now);
                            self.set_role(Role::Unsure(error.message, since));
                        }
                        RETRY_INTERVAL
                    }
                };
                let _ = timeout(interval, changed.notified()).await;
            }
        };
        // The campaign reads the Lease itself every few seconds, so the watch needs no probes.
        let probes = watch::Sender::new(false);
        tokio::join!(cache.follow_probing_while(&probes, &self.api, scope, relevant), campaign);
    }

    /// Looks at the Lease and does what is due. `observed` is its last change, by our own clock. Returns when to look again.
    async fn observe_and_renew(&self, observed: &mut (Spec, Instant)) -> Result<Duration, ApiError> {
        let began = Instant::now();
        let lease = self.get().await?;
        let spec = lease.as_ref().map(|lease| lease.spec.clone()).unwrap_or_default();
        if spec != observed.0 {
            *observed = (spec.clone(), Instant::now());
        }
        let annotation = |key: &str| lease.as_ref().and_then(|lease| lease.metadata.annotations.get(key));
        self.set_pause(annotation(Pause::ANNOTATION).map(|text| Pause::read(text)));
        let ours = spec.holder_identity == self.identity;
        if let Some(successor) =
            annotation(SUCCESSOR_ANNOTATION).filter(|successor| ours && **successor != self.identity)
        {
            info!(successor, "handing over, because this replica's node is leaving or AWS is out of its reach");
            self.set_role(Role::Follower);
            self.set_holder(lease.as_ref(), successor).await?;
        } else if ours || spec.holder_identity.is_empty() || observed.1.elapsed() >= LEASE_DURATION {
            self.set_holder(lease.as_ref(), &self.identity).await?;
            *self.entitlement.0.lock() = Some(began + LEASE_VALIDITY);
            self.set_role(Role::Leader);
        } else {
            self.set_role(Role::Follower);
            let leaving = |node: Option<&String>| node.is_some_and(|node| (self.is_leaving)(node));
            // Losing AWS is worse than being on a node that is leaving.
            let leader = (annotation(CUT_OFF_ANNOTATION).is_some(), leaving(annotation(NODE_ANNOTATION)));
            if ((self.is_cut_off)(), leaving(self.node.as_ref())) < leader && annotation(SUCCESSOR_ANNOTATION).is_none()
            {
                self.patch(lease.as_ref(), json!({"metadata": {"annotations": {SUCCESSOR_ANNOTATION: self.identity}}}))
                    .await?;
            }
            return Ok(RENEW_INTERVAL.min(LEASE_DURATION.saturating_sub(observed.1.elapsed())));
        }
        Ok(RENEW_INTERVAL)
    }

    /// Frees the Lease if it is ours, so that another replica takes over at once. Call it once `run` has been dropped.
    pub async fn resign(&self) -> Result<(), ApiError> {
        self.set_role(Role::Follower);
        match self.get().await?.filter(|lease| lease.spec.holder_identity == self.identity) {
            Some(lease) => self.set_holder(Some(&lease), "").await,
            None => Ok(()),
        }
    }

    fn set_pause(&self, pause: Option<Pause>) {
        if *self.pause.borrow() != pause {
            match &pause {
                Some(Pause { by, reason, until, all, .. }) => warn!(by, reason, ?until, all, "paused"),
                None => info!("resumed"),
            }
            self.pause.send_replace(pause);
        }
    }

    fn set_role(&self, role: Role) {
        if role != Role::Leader {
            *self.entitlement.0.lock() = None;
        }
        let same = std::mem::discriminant(&*self.role.borrow()) == std::mem::discriminant(&role);
        match &role {
            _ if same => {}
            Role::Leader => info!(identity = self.identity, "leading"),
            Role::Follower => info!(identity = self.identity, "standing by"),
            Role::Unsure(problem, _) => warn!(problem, "cannot reach the Lease; keeping hooks alive meanwhile"),
        }
        self.role.send_if_modified(|current| std::mem::replace(current, role.clone()) != role);
    }

    fn collection(&self) -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", escaped(&self.namespace))
    }

    async fn get(&self) -> Result<Option<Lease>, ApiError> {
        tolerating(&[404], self.api.get(Lane::Lease, &format!("{}/{NAME}", self.collection())).await)
    }

    async fn set_holder(&self, lease: Option<&Lease>, holder: &str) -> Result<(), ApiError> {
        let now = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.6fZ").to_string();
        let node = self.node.as_ref().filter(|_| holder == self.identity);
        let cut_off = (holder == self.identity && (self.is_cut_off)()).then_some("true");
        let mut change = json!({
            "metadata": {"annotations": {NODE_ANNOTATION: node, CUT_OFF_ANNOTATION: cut_off, SUCCESSOR_ANNOTATION: null}},
            "spec": {"holderIdentity": holder, "leaseDurationSeconds": LEASE_DURATION.as_secs(), "renewTime": now},
        });
        if holder == self.identity {
            change["metadata"]["annotations"][Powers::ANNOTATION] = json!(json!((self.powers)()).to_string());
        }
        if lease.is_none_or(|lease| lease.spec.holder_identity != holder) {
            change["spec"]["acquireTime"] = json!(now);
            change["spec"]["leaseTransitions"] =
                json!(lease.map_or(0, |lease| lease.spec.lease_transitions.saturating_add(1)));
        }
        self.patch(lease, change).await
    }

    /// Changes the Lease only if it is still as it was read, or creates it if there was none.
    async fn patch(&self, lease: Option<&Lease>, mut change: Value) -> Result<(), ApiError> {
        let written = match lease {
            Some(lease) => {
                change["metadata"]["resourceVersion"] = json!(lease.metadata.resource_version);
                self.api.call(Lane::Lease, Method::PATCH, &format!("{}/{NAME}", self.collection()), &change).await
            }
            None => {
                let mut lease = json!({"metadata": {"name": NAME}});
                json_patch::merge(&mut lease, &change);
                self.api.call(Lane::Lease, Method::POST, &self.collection(), &lease).await
            }
        };
        written.map(|_: Lease| ())
    }
}
