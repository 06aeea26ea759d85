//! Auto Scaling: hooks, whose they are, and the calls on lifecycle actions.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use aws_config::SdkConfig;
use aws_sdk_autoscaling::Client;
use aws_sdk_autoscaling::types::{AutoScalingGroup, LifecycleHook};
use ebbtide_core::group::{GroupMember, ScalingGroup};
use ebbtide_core::hook::{self, Ownership};
pub use ebbtide_core::hook::{EKS_HOOKS, Enrolment};
use ebbtide_sdk::{Hook, HookResult};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::batch::Batcher;
use super::{AwsError, call};
use crate::config::Config;

/// The most ids that `DescribeAutoScalingInstances` takes.
const BATCH: usize = 50;
/// AWS does not publish this limit, and the cluster autoscaler shares it.
const CALLS_PER_SECOND: u32 = 5;
/// A storm on one group reads its hooks once, and a changed timeout is still noticed soon.
const HOOKS_FRESH: Duration = Duration::from_secs(10);
/// Group names come from messages, so their number needs a bound.
const MAX_GROUPS: usize = 1_000;
/// Heartbeats and answers that have failed for this long, and are still failing, show that Auto Scaling is out of reach.
const UNREACHABLE_TIMEOUT: Duration = Duration::from_secs(3);
/// A failure this old says nothing any more. While there is a hook to keep alive, calls come more often.
const FAILURE_EXPIRY: Duration = Duration::from_secs(30);

/// A lifecycle hook of a group.
#[derive(Clone, Debug, Default)]
pub struct Definition {
    pub name: String,
    pub terminating: bool,
    /// The ARN that it notifies.
    pub target: String,
    pub heartbeat_timeout: Duration,
    pub global_timeout: Duration,
}

impl From<LifecycleHook> for Definition {
    fn from(hook: LifecycleHook) -> Self {
        let seconds = |count: Option<i32>| count.and_then(|count| count.try_into().ok()).map(Duration::from_secs);
        let heartbeat_timeout = seconds(hook.heartbeat_timeout).unwrap_or(Duration::from_secs(30));
        Self {
            name: hook.lifecycle_hook_name.unwrap_or_default(),
            terminating: hook.lifecycle_transition.is_some_and(|transition| transition.ends_with("TERMINATING")),
            target: hook.notification_target_arn.unwrap_or_default(),
            heartbeat_timeout,
            global_timeout: seconds(hook.global_timeout)
                .unwrap_or((heartbeat_timeout * 100).min(Duration::from_hours(48))),
        }
    }
}

impl Definition {
    fn for_core(&self) -> hook::Definition {
        let Self { name, terminating, target, heartbeat_timeout, global_timeout } = self.clone();
        let (heartbeat_timeout, global_timeout) = (heartbeat_timeout.into(), global_timeout.into());
        hook::Definition { name, terminating, target, heartbeat_timeout, global_timeout }
    }
}

/// What the config says about whose a hook is.
pub fn ownership(config: &Config) -> Ownership {
    let queues = config.queues.iter().map(|queue| queue.url.path().trim_end_matches('/').replace('/', ":"));
    Ownership { names: config.hooks.clone(), queues: queues.collect() }
}

/// Whether a hook is ours, given all hooks of its group.
pub fn is_ours(config: &Config, hook: &Definition, all: &[Definition]) -> bool {
    ownership(config).is_ours(&hook.for_core(), &Vec::from_iter(all.iter().map(Definition::for_core)))
}

/// One lifecycle action.
pub struct Action<'a> {
    pub instance: &'a str,
    pub hook: &'a Hook,
    /// Without it, the call means whichever action of this hook the instance has.
    pub token: Option<&'a str>,
}

type Cached = Arc<tokio::sync::Mutex<Option<(Instant, Result<Arc<[Definition]>, AwsError>)>>>;

pub struct Groups {
    pub(super) client: Client,
    enrolments: Batcher<String, Enrolment>,
    hooks: Mutex<HashMap<String, Cached>>,
    descriptions: Batcher<String, ScalingGroup>,
    /// When the current run of failed heartbeats and answers began, and when the latest of them ended.
    failing: Mutex<Option<(Instant, Instant)>>,
}

impl Groups {
    pub fn new(sdk: &SdkConfig) -> Self {
        let client = Client::new(sdk);
        let for_batches = client.clone();
        let enrolments = Batcher::start(BATCH, CALLS_PER_SECOND, move |ids| {
            let client = for_batches.clone();
            async move {
                Ok(describe(&client, Some(ids)).await?.into_iter().map(|it| (it.instance_id.clone(), it)).collect())
            }
        });
        let for_batches = client.clone();
        let descriptions =
            Batcher::start(BATCH, CALLS_PER_SECOND, move |names| describe_groups(for_batches.clone(), names));
        Self { client, enrolments, hooks: Mutex::default(), descriptions, failing: Mutex::default() }
    }

    /// Whether this replica has been unable to keep hooks alive or answer them.
    pub(crate) fn is_unreachable(&self) -> bool {
        let failing = *self.failing.lock();
        failing.is_some_and(|(first, last)| last - first >= UNREACHABLE_TIMEOUT && last.elapsed() < FAILURE_EXPIRY)
    }

    /// The group of this name, if there is one.
    pub(crate) async fn describe(&self, name: &str) -> Result<Option<ScalingGroup>, AwsError> {
        self.descriptions.ask(name.into()).await
    }

    /// The instance's group, if it has one. Knowing its `name` saves a call.
    pub(crate) async fn of(&self, instance: &str, mut name: Option<String>) -> Result<Option<ScalingGroup>, AwsError> {
        if name.is_none() {
            name = self.enrolment(instance).await?.map(|enrolment| enrolment.group);
        }
        let Some(name) = name else { return Ok(None) };
        self.describe(&name).await
    }

    /// As [`Self::hooks`], in the core's terms.
    pub(crate) async fn definitions(&self, group: &str) -> Result<Vec<hook::Definition>, AwsError> {
        Ok(self.hooks(group).await?.iter().map(Definition::for_core).collect())
    }

    /// Awaits a call on a lifecycle action. False if there is no such action: besides "No active Lifecycle Action", a
    /// made-up group or token gives a `ValidationError`.
    async fn on_action<T>(&self, call: impl Future<Output = Result<T, AwsError>>) -> Result<bool, AwsError> {
        let began = Instant::now();
        let result = match call.await {
            Err(error) if error.code == "ValidationError" => Ok(false),
            other => other.map(|_| true),
        };
        // Another replica would be throttled too.
        let failed = result.as_ref().is_err_and(|error| !error.is_throttle());
        let mut failing = self.failing.lock();
        let first = failing.filter(|(_, last)| last.elapsed() < FAILURE_EXPIRY).map_or(began, |(first, _)| first);
        *failing = failed.then(|| (first, Instant::now()));
        result
    }

    /// `None` if the instance is in no group.
    pub async fn enrolment(&self, instance: &str) -> Result<Option<Enrolment>, AwsError> {
        self.enrolments.ask(instance.into()).await
    }

    /// Every instance of every group in the region.
    pub async fn all_enrolments(&self) -> Result<Vec<Enrolment>, AwsError> {
        describe(&self.client, None).await
    }

    /// The hooks of a group. One that does not exist has none.
    pub async fn hooks(&self, group: &str) -> Result<Arc<[Definition]>, AwsError> {
        let slot = {
            let mut groups = self.hooks.lock();
            if groups.len() >= MAX_GROUPS {
                groups.clear();
            }
            groups.entry(group.into()).or_default().clone()
        };
        let asked = Instant::now();
        let mut slot = slot.lock().await;
        // A failure is shared only with those who were already waiting for it.
        if let Some((at, known)) = &*slot
            && (*at >= asked || known.is_ok() && at.elapsed() < HOOKS_FRESH)
        {
            return known.clone();
        }
        let read =
            match call("autoscaling", self.client.describe_lifecycle_hooks().auto_scaling_group_name(group).send())
                .await
            {
                Ok(reply) => Ok(reply.lifecycle_hooks.unwrap_or_default().into_iter().map(Definition::from).collect()),
                Err(error) if error.code == "ValidationError" => Ok(Arc::default()),
                Err(error) => Err(error),
            };
        slot.insert((Instant::now(), read)).1.clone()
    }

    /// Restarts the action's timeout. False if there is no such action.
    pub async fn heartbeat(&self, Action { instance, hook, token }: Action<'_>) -> Result<bool, AwsError> {
        let request = self.client.record_lifecycle_action_heartbeat().instance_id(instance);
        let request = request.auto_scaling_group_name(&hook.group).lifecycle_hook_name(&hook.name);
        self.on_action(call("autoscaling", request.set_lifecycle_action_token(token.map(String::from)).send())).await
    }

    /// Answers the action. False if there is no such action.
    pub async fn complete(
        &self,
        Action { instance, hook, token }: Action<'_>,
        result: &HookResult,
    ) -> Result<bool, AwsError> {
        let result = if *result == HookResult::Abandon { "ABANDON" } else { "CONTINUE" };
        let request = self.client.complete_lifecycle_action().instance_id(instance).lifecycle_action_result(result);
        let request = request.auto_scaling_group_name(&hook.group).lifecycle_hook_name(&hook.name);
        self.on_action(call("autoscaling", request.set_lifecycle_action_token(token.map(String::from)).send())).await
    }

    pub async fn terminate(&self, instance: &str, decrement: bool) -> Result<(), AwsError> {
        let request = self.client.terminate_instance_in_auto_scaling_group().instance_id(instance);
        call("autoscaling", request.should_decrement_desired_capacity(decrement).send()).await.map(drop)
    }
}

/// By group. No more names are asked for than fit on a page.
async fn describe_groups(client: Client, names: Vec<String>) -> Result<HashMap<String, ScalingGroup>, AwsError> {
    let request = client.describe_auto_scaling_groups().set_auto_scaling_group_names(Some(names));
    let groups = call("autoscaling", request.send()).await?.auto_scaling_groups.unwrap_or_default();
    Ok(groups.iter().map(scaling_group).map(|group| (group.name.clone(), group)).collect())
}

fn scaling_group(group: &AutoScalingGroup) -> ScalingGroup {
    let count = |count: Option<i32>| count.and_then(|count| count.try_into().ok()).unwrap_or(0);
    let members = Vec::from_iter(group.instances().iter().map(|member| GroupMember {
        id: member.instance_id().unwrap_or_default().into(),
        state: member.lifecycle_state().map_or("", |state| state.as_str()).into(),
        weight: member.weighted_capacity().and_then(|weight| weight.parse().ok()),
    }));
    let reuse = group.warm_pool_configuration().and_then(|pool| pool.instance_reuse_policy()?.reuse_on_scale_in());
    ScalingGroup {
        name: group.auto_scaling_group_name().unwrap_or_default().into(),
        arn: group.auto_scaling_group_arn().unwrap_or_default().into(),
        min: count(group.min_size()),
        max: count(group.max_size()),
        desired: count(group.desired_capacity()),
        // Weights that are all 1 change nothing.
        weighted: group.desired_capacity_type().is_some_and(|unit| unit != "units")
            || members.iter().any(|member| member.weight.is_some_and(|weight| weight != 1)),
        members,
        zones: group.availability_zones().len(),
        suspended: group.suspended_processes().iter().filter_map(|it| it.process_name().map(String::from)).collect(),
        balancers: [group.load_balancer_names(), group.target_group_arns()].concat(),
        elb_health_checks: group.health_check_type().is_some_and(|kind| kind.contains("ELB")),
        reuses_instances: reuse == Some(true),
    }
}

async fn describe(client: &Client, ids: Option<Vec<String>>) -> Result<Vec<Enrolment>, AwsError> {
    let request = client.describe_auto_scaling_instances().set_instance_ids(ids);
    let (mut found, mut token) = (Vec::new(), None);
    loop {
        let page = call("autoscaling", request.clone().set_next_token(token).send()).await?;
        found.extend(page.auto_scaling_instances.unwrap_or_default().into_iter().map(|instance| Enrolment {
            instance_id: instance.instance_id.unwrap_or_default(),
            group: instance.auto_scaling_group_name.unwrap_or_default(),
            state: instance.lifecycle_state.unwrap_or_default(),
        }));
        token = page.next_token.filter(|token| !token.is_empty());
        if token.is_none() {
            return Ok(found);
        }
        tokio::time::sleep(Duration::from_secs(1) / CALLS_PER_SECOND).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Queue;

    #[test]
    fn without_a_list_a_hook_is_ours_if_it_notifies_our_queue_or_stands_alone() {
        let url = "https://sqs.us-east-1.amazonaws.com/123456789012/ebbtide".parse().unwrap();
        let config = Config { queues: vec![Queue { url, shared: false }], ..Config::default() };
        let hook = |name: &str, queue: &str| Definition {
            name: name.into(),
            terminating: true,
            target: format!("arn:aws:sqs:us-east-1:123456789012:{queue}"),
            ..Definition::default()
        };
        let both = [hook("drain", "ebbtide"), hook("backup", "not-ebbtide")];
        assert!(is_ours(&config, &both[0], &both));
        assert!(!is_ours(&config, &both[1], &both));
        assert!(is_ours(&config, &both[1], &both[1..]));
        let eks = [hook("Terminate-LC-Hook", "ebbtide")];
        assert!(!is_ours(&config, &eks[0], &eks));
    }
}
