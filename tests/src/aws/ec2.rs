//! EC2: instances and their states.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::wire::{Reply, Request, refuse, text};
use super::{ACCOUNT, Aws, CLUSTER, GROUP, QUEUE, REGION, State, notices};
use crate::support::fault::matches;
use crate::{eventually, secs};

const GROUP_TAG: &str = "aws:autoscaling:groupName";
const STATES: [(&str, u8); 6] =
    [("pending", 0), ("running", 16), ("shutting-down", 32), ("terminated", 48), ("stopping", 64), ("stopped", 80)];

/// Describes an instance.
#[derive(Clone, Debug)]
pub struct Instance {
    /// Its id, unique in this process.
    pub id: String,
    /// Its private address, likewise.
    pub ip: String,
    /// Its availability zone.
    pub zone: String,
    /// Its instance type.
    pub instance_type: String,
    /// Its tags.
    pub tags: BTreeMap<String, String>,
    /// Its latest launch: a day ago at first, so that notices can be backdated.
    pub launched: Timestamp,
    /// Its EC2 state, such as `running`.
    pub state: &'static str,
    /// Its Auto Scaling state, such as `InService`.
    pub lifecycle: &'static str,
    /// Whether it is a spot instance.
    pub spot: bool,
    /// The version of the launch template that it came from.
    pub template_version: u32,
}

impl Default for Instance {
    fn default() -> Self {
        Self::new()
    }
}

impl Instance {
    /// A running instance in [`GROUP`], tagged for [`CLUSTER`].
    pub fn new() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(1);
        let number = MADE.fetch_add(1, Ordering::Relaxed);
        Self {
            id: format!("i-0{:08x}{number:08x}", fastrand::u32(..)),
            ip: Ipv4Addr::from(u32::from_be_bytes([10, 0, 0, 0]) + number).to_string(),
            zone: format!("{REGION}a"),
            instance_type: "m6i.large".into(),
            tags: BTreeMap::new(),
            launched: Timestamp::now() - secs(86_400),
            state: "running",
            lifecycle: "InService",
            spot: false,
            template_version: 1,
        }
        .group(GROUP)
        .cluster(CLUSTER)
    }

    /// Gives it this private address.
    pub fn ip(self, ip: &str) -> Self {
        Self { ip: ip.into(), ..self }
    }

    /// Puts it in this zone.
    pub fn zone(self, zone: &str) -> Self {
        Self { zone: zone.into(), ..self }
    }

    /// Adds a tag.
    pub fn tag(mut self, key: &str, value: &str) -> Self {
        self.tags.insert(key.into(), value.into());
        self
    }

    /// Removes the tags that fit `pattern` (`*` stands for anything).
    pub fn untag(mut self, pattern: &str) -> Self {
        self.tags.retain(|key, _| !matches(pattern, key));
        self
    }

    /// Tags it for this cluster instead.
    pub fn cluster(self, cluster: &str) -> Self {
        self.untag("kubernetes.io/cluster/*").tag(&format!("kubernetes.io/cluster/{cluster}"), "owned")
    }

    /// Puts it in this Auto Scaling group instead.
    pub fn group(self, group: &str) -> Self {
        self.tag(GROUP_TAG, group)
    }

    /// Takes it out of Auto Scaling.
    pub fn without_group(self) -> Self {
        self.untag(GROUP_TAG)
    }

    /// Its private DNS name.
    pub fn dns_name(&self) -> String {
        format!("ip-{}.ec2.internal", self.ip.replace('.', "-"))
    }

    /// The group that it is a member of, which ends with the instance. In Standby no health check notices that end.
    pub(super) fn member_of(&self) -> Option<&str> {
        self.tags
            .get(GROUP_TAG)
            .filter(|_| self.state != "terminated" || self.lifecycle == "Standby")
            .map(String::as_str)
    }

    /// A terminated instance has given up its address.
    fn address(&self) -> Option<(&str, String)> {
        (self.state != "terminated").then(|| (self.ip.as_str(), self.dns_name()))
    }

    /// The values that a filter looks at; `None` for an unknown filter.
    fn facet(&self, filter: &str) -> Option<Vec<String>> {
        Some(match filter {
            "instance-id" => vec![self.id.clone()],
            "instance-state-name" => vec![self.state.into()],
            "availability-zone" => vec![self.zone.clone()],
            "private-ip-address" | "network-interface.addresses.private-ip-address" => {
                self.address().map(|(ip, _)| ip.into()).into_iter().collect()
            }
            "private-dns-name" => self.address().map(|(_, name)| name).into_iter().collect(),
            "tag-key" => self.tags.keys().cloned().collect(),
            _ => self.tags.get(filter.strip_prefix("tag:")?).cloned().into_iter().collect(),
        })
    }

    fn reservation(&self) -> Value {
        let (ip, dns_name) = self.address().unzip();
        let code = STATES.iter().find(|(name, _)| *name == self.state).map(|(_, code)| code);
        let tags: Vec<_> = self.tags.iter().map(|(key, value)| json!({"key": key, "value": value})).collect();
        json!({"reservationId": self.id.replace("i-", "r-"), "ownerId": ACCOUNT, "instancesSet": [{
            "instanceId": self.id, "instanceType": self.instance_type, "tagSet": tags,
            "instanceState": {"code": code, "name": self.state},
            "instanceLifecycle": self.spot.then_some("spot"),
            "launchTime": self.launched.strftime("%FT%T.000Z").to_string(),
            "placement": {"availabilityZone": self.zone},
            "privateIpAddress": ip, "privateDnsName": dns_name.unwrap_or_default(),
        }]})
    }
}

impl State {
    pub(super) fn describe_instances(&self, request: &Request) -> Reply {
        let (ids, paged) = (request.texts("InstanceId"), request.number("MaxResults"));
        if !ids.is_empty() && paged.is_some() {
            return refuse("InvalidParameterCombination", "The parameter instancesSet cannot be used with maxResults");
        }
        if paged.is_some_and(|size| !(5..=1000).contains(&size)) {
            return refuse("InvalidParameterValue", "maxResults must be between 5 and 1000");
        }
        if let Some(id) = ids.iter().find(|id| !self.instances.contains_key(**id)) {
            return refuse("InvalidInstanceID.NotFound", format!("The instance ID '{id}' does not exist"));
        }
        let filters: Vec<(&str, Vec<&str>)> = (request.list("Filter").iter())
            .map(|filter| (text(&filter["Name"]), filter["Value"].as_array().into_iter().flatten().map(text).collect()))
            .collect();
        if filters.iter().map(|(_, values)| values.len()).sum::<usize>() > 200 {
            return refuse(
                "FilterLimitExceeded",
                "The maximum number of filter values specified on a single call is 200",
            );
        }
        if let Some((name, _)) = filters.iter().find(|(name, _)| Instance::new().facet(name).is_none()) {
            return refuse("InvalidParameterValue", format!("The filter '{name}' is invalid"));
        }
        // Looking ids up, rather than comparing each with every instance, keeps a large fleet cheap.
        let by_id = filters.iter().find(|(name, values)| *name == "instance-id" && !values.concat().contains('*'));
        let mut found: Vec<_> = match by_id {
            Some((_, values)) => values.iter().filter_map(|id| self.instances.get(*id)).collect(),
            None => self.instances.values().collect(),
        };
        found.sort_by_key(|instance| &instance.id);
        found.dedup_by_key(|instance| instance.id.clone());
        found.retain(|instance| {
            (ids.is_empty() || ids.contains(&instance.id.as_str()))
                && filters.iter().all(|(name, wanted)| {
                    instance
                        .facet(name)
                        .iter()
                        .flatten()
                        .any(|value| wanted.iter().any(|pattern| matches(pattern, value)))
                })
        });
        let (page, next) = request.page(found, "NextToken", "MaxResults", 1000)?;
        let page: Vec<_> = page.into_iter().map(Instance::reservation).collect();
        Ok(json!({"reservationSet": page, "nextToken": next}))
    }

    pub(super) fn set_state(&mut self, id: &str, state: &'static str) {
        let Some(instance) = self.instances.get_mut(id).filter(|it| it.state != state && it.state != "terminated")
        else {
            return;
        };
        if matches!(state, "pending" | "running") && instance.state != "pending" {
            instance.launched = Timestamp::now();
        }
        instance.state = state;
        if state == "terminated" {
            self.drop_actions(id);
        }
        if self.announce_states {
            self.send(QUEUE, notices::state_change(id, state).to_string());
        }
    }

    pub(super) fn shut_down(&mut self, id: &str) {
        self.set_state(id, "shutting-down");
        self.transitions.push((Instant::now() + self.shutdown_time, id.into(), "terminated"));
    }

    pub(super) fn apply_transitions(&mut self) {
        let now = Instant::now();
        let due: Vec<_> = self.transitions.extract_if(.., |(at, ..)| *at <= now).collect();
        due.into_iter().for_each(|(_, id, state)| self.set_state(&id, state));
    }
}

impl Aws {
    /// Adds or replaces an instance, with no Node and no launch hook, and returns it.
    pub fn add_instance(&self, instance: Instance) -> Instance {
        let mut state = self.state();
        if let Some(group) = instance.member_of() {
            state.groups.entry(group.into()).or_default();
        }
        state.instances.insert(instance.id.clone(), instance.clone());
        instance
    }

    /// The instance as it is now.
    pub fn instance(&self, id: &str) -> Instance {
        self.state().instances.get(id).cloned().unwrap_or_else(|| panic!("no instance {id}"))
    }

    /// Moves an instance to an EC2 state. Starting it renews its launch time; terminating it ends its hooks.
    pub fn set_state(&self, id: &str, state: &'static str) {
        assert!(STATES.iter().any(|(name, _)| *name == state), "EC2 has no state `{state}`");
        self.state().set_state(id, state);
    }

    /// Makes EC2 forget an instance, as it does about an hour after termination.
    pub fn forget_instance(&self, id: &str) {
        let mut state = self.state();
        state.drop_actions(id);
        state.instances.remove(id);
    }

    /// Sets how long a released instance stays `shutting-down`: no time at first.
    pub fn set_shutdown_time(&self, time: Duration) {
        self.state().shutdown_time = time;
    }

    /// From now on, every change of state also puts its event on the usual queue.
    pub fn announce_state_changes(&self) {
        self.state().announce_states = true;
    }

    /// Waits until an instance is terminated.
    pub async fn terminated(&self, id: &str) {
        eventually(&format!("{id} is terminated"), || async { self.instance(id).state == "terminated" }).await;
    }
}
