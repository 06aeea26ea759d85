//! EC2 instances: batched look-ups, and the warm copies that let a known node be admitted without one.

use std::collections::HashMap;
use std::sync::Arc;

use aws_config::SdkConfig;
use aws_sdk_ec2::Client;
use aws_sdk_ec2::types::{self, Filter};
use ebbtide_sdk::{Instance, Time};
use parking_lot::Mutex;

use super::batch::Batcher;
use super::{AwsError, call};

/// Half of what a filter takes: a reply holds several kilobytes for each instance.
const BATCH: usize = 100;
/// Half of the account's rate for this call.
const CALLS_PER_SECOND: u32 = 10;

pub struct Instances {
    client: Client,
    by_id: Batcher<String, Arc<Instance>>,
    warm: Mutex<HashMap<String, Arc<Instance>>>,
    problem: Mutex<Option<String>>,
}

impl Instances {
    pub fn new(sdk: &SdkConfig) -> Self {
        let client = Client::new(sdk);
        let for_batches = client.clone();
        let by_id = Batcher::start(BATCH, CALLS_PER_SECOND, move |ids| {
            let client = for_batches.clone();
            async move {
                let found = describe(&client, "instance-id", ids).await?;
                Ok(found.into_iter().map(|instance| (instance.id.clone(), Arc::new(instance))).collect())
            }
        });
        Self { client, by_id, warm: Mutex::default(), problem: Mutex::default() }
    }

    /// Asks EC2. `None` means that it knows no such instance, which a new one may not mind for a moment.
    pub async fn look_up(&self, id: &str) -> Result<Option<Arc<Instance>>, AwsError> {
        let found = self.by_id.ask(id.into()).await;
        *self.problem.lock() = found.as_ref().err().map(ToString::to_string);
        if let (Ok(Some(found)), Some(warm)) = (&found, self.warm.lock().get_mut(id)) {
            warm.clone_from(found);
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

    pub fn warm(&self, id: &str) -> Option<Arc<Instance>> {
        self.warm.lock().get(id).cloned()
    }

    pub fn keep_warm(&self, instance: Arc<Instance>) {
        self.warm.lock().insert(instance.id.clone(), instance);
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
    let request = client.describe_instances().filters(Filter::builder().name(filter).set_values(Some(values)).build());
    let (mut found, mut token) = (Vec::new(), None);
    loop {
        let page = call("ec2", request.clone().set_next_token(token).send()).await?;
        let reservations = page.reservations.unwrap_or_default().into_iter();
        found.extend(reservations.flat_map(|reservation| reservation.instances.unwrap_or_default()).map(convert));
        token = page.next_token.filter(|token| !token.is_empty());
        if token.is_none() {
            return Ok(found);
        }
    }
}

fn convert(instance: types::Instance) -> Instance {
    let launched = instance.launch_time.and_then(|time| time.to_millis().ok()?.try_into().ok()).unwrap_or(0);
    let tags = instance.tags.unwrap_or_default().into_iter();
    Instance {
        id: instance.instance_id.unwrap_or_default(),
        state: instance.state.and_then(|state| state.name).map(|name| name.as_str().into()).unwrap_or_default(),
        launched: Time::from_unix_millis(launched),
        instance_type: instance.instance_type.map(|kind| kind.as_str().into()).unwrap_or_default(),
        zone: instance.placement.and_then(|placement| placement.availability_zone).unwrap_or_default(),
        private_ip: instance.private_ip_address.unwrap_or_default(),
        private_dns: instance.private_dns_name.unwrap_or_default(),
        tags: tags.filter_map(|tag| Some((tag.key?, tag.value.unwrap_or_default()))).collect(),
    }
}
