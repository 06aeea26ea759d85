//! EC2 instances: batched look-ups, and the warm copies that let a known node be admitted without one.

use std::collections::HashMap;
use std::sync::Arc;

use aws_config::SdkConfig;
use ebbtide_core::packed::{Packed, Pool};
use ebbtide_sdk::{Instance, Map, Time};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use super::AwsError;
use super::batch::Batcher;
use super::client::{Client, EC2, List};

/// Half of what a filter takes: a reply holds several kilobytes for each instance.
const BATCH: usize = 100;
/// Half of the account's rate for this call.
const CALLS_PER_SECOND: u32 = 10;

/// An instance without its tags, and those.
type Warm = (Packed<Instance>, Packed<Map>);

pub struct Instances {
    client: Client,
    by_id: Batcher<String, Arc<Instance>>,
    warm: Mutex<HashMap<String, Warm>>,
    tags: Mutex<Pool>,
    problem: Mutex<Option<String>>,
}

impl Instances {
    pub fn new(sdk: &SdkConfig) -> Self {
        let client = Client::new(sdk, EC2);
        let for_batches = client.clone();
        let by_id = Batcher::start(BATCH, CALLS_PER_SECOND, move |ids| {
            let client = for_batches.clone();
            async move {
                let found = describe(&client, "instance-id", ids).await?;
                Ok(found.into_iter().map(|instance| (instance.id.clone(), Arc::new(instance))).collect())
            }
        });
        Self { client, by_id, warm: Mutex::default(), tags: Mutex::default(), problem: Mutex::default() }
    }

    /// Asks EC2. `None` means that it knows no such instance, which a new one may not mind for a moment.
    pub async fn look_up(&self, id: &str) -> Result<Option<Arc<Instance>>, AwsError> {
        let found = self.by_id.ask(id.into()).await;
        *self.problem.lock() = found.as_ref().err().map(ToString::to_string);
        if let (Ok(Some(found)), Some(warm)) = (&found, self.warm.lock().get_mut(id)) {
            *warm = self.pack(found);
        }
        found
    }

    /// The instances that have one of these private addresses.
    pub async fn at_addresses(&self, addresses: &[String]) -> Result<Vec<Instance>, AwsError> {
        let mut found = Vec::new();
        for some in addresses.chunks(BATCH) {
            found.extend(describe(&self.client, "private-ip-address", some.to_vec()).await?);
        }
        Ok(found)
    }

    pub fn warm(&self, id: &str) -> Option<Instance> {
        self.warm.lock().get(id).map(|(rest, tags)| Instance { tags: tags.unpack(), ..rest.unpack() })
    }

    pub fn keep_warm(&self, instance: &Instance) {
        self.warm.lock().insert(instance.id.clone(), self.pack(instance));
    }

    fn pack(&self, instance: &Instance) -> Warm {
        let mut tags = Packed::new(&instance.tags);
        self.tags.lock().share(&mut tags);
        (Packed::new(&Instance { tags: Map::new(), ..instance.clone() }), tags)
    }

    pub fn keep_only(&self, wanted: impl Fn(&str) -> bool) {
        self.warm.lock().retain(|id, _| wanted(id));
    }

    /// Why the latest look-up failed, if it did.
    pub fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }
}

/// By filter, because one unknown id in `InstanceIds` would fail the call for all.
async fn describe(client: &Client, filter: &str, values: Vec<String>) -> Result<Vec<Instance>, AwsError> {
    let (mut found, mut token) = (Vec::new(), None);
    loop {
        let question = json!({"Filter": [{"Name": filter, "Value": values}], "NextToken": token});
        let page: Page = client.call("DescribeInstances", question).await?;
        let reservations = page.reservation_set.items.into_iter();
        found.extend(reservations.flat_map(|reservation| reservation.instances_set.items).map(Instance::from));
        token = page.next_token.filter(|next| !next.is_empty() && Some(next) != token.as_ref());
        if token.is_none() {
            return Ok(found);
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    /// Required, so that a proxy's page is not read as "no such instance".
    reservation_set: List<Reservation>,
    next_token: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reservation {
    instances_set: List<Described>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Described {
    instance_id: String,
    instance_state: State,
    launch_time: String,
    instance_type: String,
    placement: Placement,
    private_ip_address: String,
    private_dns_name: String,
    tag_set: List<Tag>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Placement {
    availability_zone: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tag {
    key: String,
    value: String,
}

impl From<Described> for Instance {
    fn from(instance: Described) -> Self {
        let launched = instance.launch_time.parse::<jiff::Timestamp>().ok();
        let launched = launched.and_then(|time| time.as_millisecond().try_into().ok()).unwrap_or(0);
        Self {
            id: instance.instance_id,
            state: instance.instance_state.name.as_str().into(),
            launched: Time::from_unix_millis(launched),
            instance_type: instance.instance_type,
            zone: instance.placement.availability_zone,
            private_ip: instance.private_ip_address,
            private_dns: instance.private_dns_name,
            tags: instance.tag_set.items.into_iter().map(|tag| (tag.key, tag.value)).collect(),
        }
    }
}
