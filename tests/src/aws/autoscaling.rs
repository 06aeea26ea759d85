//! The Auto Scaling API.

use std::time::Instant;

use serde_json::{Value, json};

use super::balancers::{Balancer, Kind};
use super::capacity::template;
use super::hooks::TERMINATION;
use super::wire::{Refusal, Reply, Request, refuse, text};
use super::{ACCOUNT, Ending, Hook, Instance, REGION, Route, State, notices, sqs, uuid};

pub(super) fn group_arn(group: &str) -> String {
    let id = "00000000-0000-4000-8000-000000000000";
    format!("arn:aws:autoscaling:{REGION}:{ACCOUNT}:autoScalingGroup:{id}:autoScalingGroupName/{group}")
}

fn describe_hook(group: &str, hook: &Hook) -> Value {
    let target = match &hook.route {
        Route::Direct(queue) => Some(sqs::arn(queue)),
        Route::Sns(queue) => Some(notices::topic_arn(queue)),
        Route::EventBridge(_) | Route::Nowhere => None,
    };
    let role = hook.role.clone().or(target.as_ref().map(|_| format!("arn:aws:iam::{}:role/hooks", super::ACCOUNT)));
    json!({
        "LifecycleHookName": hook.name, "AutoScalingGroupName": group, "LifecycleTransition": hook.transition(),
        "HeartbeatTimeout": hook.heartbeat.as_secs(), "GlobalTimeout": hook.global_timeout().as_secs(),
        "DefaultResult": hook.default_result, "NotificationTargetARN": target, "RoleARN": role,
    })
}

fn describe_instance(instance: &Instance) -> Value {
    json!({
        "InstanceId": instance.id, "InstanceType": instance.instance_type, "AvailabilityZone": instance.zone,
        "AutoScalingGroupName": instance.member_of(), "LifecycleState": instance.lifecycle,
        "HealthStatus": "HEALTHY", "ProtectedFromScaleIn": false, "LaunchTemplate": template(instance.template_version),
    })
}

/// An empty list of names asks for everything.
fn wanted(names: &[&str], name: &str) -> bool {
    names.is_empty() || names.contains(&name)
}

impl State {
    pub(super) fn autoscaling(&mut self, request: &Request) -> Reply {
        match request.action.as_str() {
            "DescribeLifecycleHooks" => {
                let (group, names) = (request.text("AutoScalingGroupName"), request.texts("LifecycleHookNames"));
                let Some(hooks) = self.groups.get(group) else {
                    return refuse("ValidationError", format!("Group {group} not found"));
                };
                let hooks = hooks.iter().filter(|hook| wanted(&names, &hook.name));
                Ok(json!({"LifecycleHooks": hooks.map(|hook| describe_hook(group, hook)).collect::<Vec<_>>()}))
            }
            "PutLifecycleHook" => self.put_termination_hook(request),
            "DescribeAutoScalingInstances" => {
                let ids = request.texts("InstanceIds");
                if ids.len() > 50 {
                    return refuse(
                        "ValidationError",
                        "The number of instance ids that may be passed in is limited to 50",
                    );
                }
                let members = self.instances.values().filter(|it| wanted(&ids, &it.id) && it.member_of().is_some());
                let (page, next) = request.page(members.collect(), "NextToken", "MaxRecords", 50)?;
                let page: Vec<_> = page.into_iter().map(describe_instance).collect();
                Ok(json!({"AutoScalingInstances": page, "NextToken": next}))
            }
            "DescribeAutoScalingGroups" => {
                let names = request.texts("AutoScalingGroupNames");
                let groups = self.groups.keys().filter(|group| wanted(&names, group));
                let groups = groups.filter_map(|group| self.describe_group(group, request.list("Filters")));
                let (page, next) = request.page(groups.collect(), "NextToken", "MaxRecords", 100)?;
                Ok(json!({"AutoScalingGroups": page, "NextToken": next}))
            }
            "RecordLifecycleActionHeartbeat" => {
                let index = self.find_action(request)?;
                self.waiting[index].heartbeats.push(Instant::now());
                Ok(json!({}))
            }
            "CompleteLifecycleAction" => {
                let ending = match request.text("LifecycleActionResult") {
                    "CONTINUE" => Ending::Continue,
                    "ABANDON" => Ending::Abandon,
                    other => {
                        return refuse("ValidationError", format!("'{other}' is not a valid LifecycleActionResult"));
                    }
                };
                self.end_action(self.find_action(request)?, ending);
                Ok(json!({}))
            }
            "TerminateInstanceInAutoScalingGroup" => self.terminate_member(request),
            "EnterStandby" => self.move_between("InService", "Standby", request),
            "ExitStandby" => self.move_between("Standby", "InService", request),
            "SetDesiredCapacity" => self.set_desired(request),
            _ => request.unsupported(),
        }
    }

    /// Only the kind that `ebbtide enroll` makes: one that writes to a queue.
    fn put_termination_hook(&mut self, request: &Request) -> Reply {
        let (name, queue) = (request.text("LifecycleHookName"), request.text("NotificationTargetARN"));
        let mut hook = Hook::terminate(name).heartbeat(request.number("HeartbeatTimeout").unwrap_or(3600));
        hook = hook.route(Route::Direct(queue.rsplit(':').next().unwrap_or_default().into()));
        hook.role = Some(request.text("RoleARN").into());
        let hooks = self.groups.get_mut(request.text("AutoScalingGroupName"));
        let Some(hooks) = hooks.filter(|_| request.text("LifecycleTransition") == hook.transition()) else {
            return refuse("ValidationError", "no such group, or not a termination hook");
        };
        hooks.retain(|other| other.name != name);
        hooks.push(if request.text("DefaultResult") == "CONTINUE" { hook.continues() } else { hook });
        Ok(json!({}))
    }

    fn find_action(&self, request: &Request) -> Result<usize, Refusal> {
        let (token, id) = (request.text("LifecycleActionToken"), request.text("InstanceId"));
        if token.len() != 36 && (!token.is_empty() || id.is_empty()) {
            return refuse(
                "ValidationError",
                "Either a 36-character LifecycleActionToken or an InstanceId is required",
            );
        }
        let found = self.waiting.iter().position(|action| {
            (token.is_empty() || action.token == token)
                && (id.is_empty() || action.instance == id)
                && action.group == request.text("AutoScalingGroupName")
                && action.hook == request.text("LifecycleHookName")
        });
        let by = if token.is_empty() { format!("instance ID {id}") } else { format!("token {token}") };
        found.map_or_else(|| refuse("ValidationError", format!("No active Lifecycle Action found with {by}")), Ok)
    }

    fn terminate_member(&mut self, request: &Request) -> Reply {
        let id = request.text("InstanceId");
        let Some((instance, group)) = self.instances.get(id).and_then(|it| Some((it, it.member_of()?))) else {
            return refuse(
                "ValidationError",
                format!("Instance Id not found - No managed instance found for instance ID: {id}"),
            );
        };
        if request.text("ShouldDecrementDesiredCapacity").is_empty() {
            return refuse("ValidationError", "ShouldDecrementDesiredCapacity is required");
        }
        let activity = json!({"Activity": {
            "ActivityId": uuid(), "AutoScalingGroupName": group, "StatusCode": "InProgress",
            "Cause": "A user request", "StartTime": jiff::Timestamp::now().strftime("%FT%TZ").to_string(),
        }});
        if instance.lifecycle == "EnteringStandby" {
            return refuse("ScalingActivityInProgress", format!("{id} is entering Standby"));
        } else if instance.state == "terminated" {
            self.instances.entry(id.into()).and_modify(|instance| instance.lifecycle = "Terminated");
        } else if !instance.lifecycle.starts_with("Terminating") {
            self.vacate(id, request)?;
            self.drop_actions(id);
            self.fire(id, TERMINATION, true);
        }
        Ok(activity)
    }

    /// A group has the tags of its members, as if all were propagated at launch. `None` if a filter rules it out.
    fn describe_group(&self, group: &str, filters: &[Value]) -> Option<Value> {
        let members: Vec<_> = self.instances.values().filter(|it| it.member_of() == Some(group)).collect();
        let tags = members.iter().flat_map(|member| &member.tags).filter(|(key, _)| !key.starts_with("aws:"));
        let tags: std::collections::BTreeMap<_, _> = tags.collect();
        let passes = |filter: &Value| {
            let wants = |it: &str| filter["Values"].as_array().into_iter().flatten().any(|value| value == it);
            tags.iter().any(|(key, value)| match text(&filter["Name"]) {
                "tag-key" => wants(key),
                "tag-value" => wants(value),
                name => name.strip_prefix("tag:") == Some(key) && wants(value),
            })
        };
        let listed: Vec<_> = members.iter().filter(|it| !it.lifecycle.starts_with("Warmed")).collect();
        let attached: Vec<_> = self.balancers.values().filter(|it| it.checks_for.as_deref() == Some(group)).collect();
        let (classic, groups): (Vec<&Balancer>, Vec<_>) = attached.iter().partition(|it| it.kind == Kind::Classic);
        let setup = self.setup(group);
        let describe_member = |instance: &Instance| {
            let mut member = describe_instance(instance);
            member["WeightedCapacity"] = json!(setup.weight);
            member
        };
        filters.iter().all(passes).then(|| {
            let mut described = json!({
                "AutoScalingGroupName": group, "AutoScalingGroupARN": group_arn(group),
                "DefaultCooldown": 300, "HealthCheckType": if attached.is_empty() { "EC2" } else { "ELB" },
                "TargetGroupARNs": groups.iter().map(|it| it.arn()).collect::<Vec<_>>(),
                "LoadBalancerNames": classic.iter().map(|it| &it.name).collect::<Vec<_>>(),
                "DesiredCapacity": self.desired(group), "LaunchTemplate": template("$Latest"),
                "CreatedTime": "2026-01-01T00:00:00Z",
                "Instances": listed.iter().map(|it| describe_member(it)).collect::<Vec<_>>(),
                "Tags": tags.iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect::<Vec<_>>(),
            });
            crate::merge(&mut described, setup.describe());
            described
        })
    }
}
