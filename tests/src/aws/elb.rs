//! The two Elastic Load Balancing APIs.

use serde_json::{Value, json};

use super::balancers::{Kind, Target};
use super::wire::{Refusal, Reply, Request, number, refuse, text};
use super::{Balancer, State};

const DELAY_ATTRIBUTE: &str = "deregistration_delay.timeout_seconds";
const CROSS_ZONE_ATTRIBUTE: &str = "load_balancing.cross_zone.enabled";
const LARGEST_PAGE: usize = 400;
const MOST_TAG_SUBJECTS: usize = 20;

fn target_health(id: &str, port: u16, target: Option<&Target>) -> Value {
    let (state, reason) = match target {
        None => ("unused", Some("Target.NotRegistered")),
        Some(Target { drained: Some(_), .. }) => ("draining", Some("Target.DeregistrationInProgress")),
        Some(Target { healthy: true, .. }) => ("healthy", None),
        Some(_) => ("unhealthy", Some("Target.FailedHealthChecks")),
    };
    json!({"Target": {"Id": id, "Port": port}, "TargetHealth": {"State": state, "Reason": reason}})
}

fn instance_health(id: &str, target: Option<&Target>) -> Value {
    let (state, reason, description) = match target {
        None => ("OutOfService", "N/A", "Instance is not currently registered with the LoadBalancer."),
        Some(Target { drained: Some(_), .. }) => ("InService", "N/A", "Instance deregistration currently in progress."),
        Some(Target { healthy: true, .. }) => ("InService", "N/A", "N/A"),
        Some(_) => (
            "OutOfService",
            "Instance",
            "Instance has failed at least the UnhealthyThreshold number of health checks consecutively.",
        ),
    };
    json!({"InstanceId": id, "State": state, "ReasonCode": reason, "Description": description})
}

/// A classic load balancer stops listing an instance as soon as its deregistration begins.
fn instances(balancer: &Balancer) -> Vec<Value> {
    balancer
        .present()
        .filter(|(.., target)| target.drained.is_none())
        .map(|(id, ..)| json!({"InstanceId": id}))
        .collect()
}

impl State {
    /// By name, or for a target group by ARN.
    fn balancer(&mut self, key: &str, classic: bool) -> Result<&mut Balancer, Refusal> {
        let found = self.balancers.get_mut(key.split('/').nth(1).unwrap_or(key));
        let code = if classic { "LoadBalancerNotFound" } else { "TargetGroupNotFound" };
        let found = found.filter(|balancer| (balancer.kind == Kind::Classic) == classic);
        found.map_or_else(|| refuse(code, format!("'{key}' not found")), Ok)
    }

    /// One page of the balancers named, or of all of that API.
    fn listing(
        &mut self,
        request: &Request,
        keys: &[&str],
        classic: bool,
    ) -> Result<(Vec<&Balancer>, Option<String>), Refusal> {
        let names: Vec<_> =
            keys.iter().map(|key| Ok(self.balancer(key, classic)?.name.clone())).collect::<Result<_, _>>()?;
        let all = self.balancers.values().filter(|balancer| (balancer.kind == Kind::Classic) == classic);
        request.page(
            all.filter(|it| names.is_empty() || names.contains(&it.name)).collect(),
            "Marker",
            "PageSize",
            LARGEST_PAGE,
        )
    }

    /// Only running instances can be registered.
    fn refuse_idle<'a>(&self, request: &Request, mut ids: impl Iterator<Item = &'a str>, code: &str) -> Reply {
        let idle = ids.find(|id| self.instances.get(*id).is_some_and(|instance| instance.state != "running"));
        match idle.filter(|_| request.action.starts_with("Register")) {
            Some(id) => refuse(code, format!("'{id}' is not in a running state and cannot be registered")),
            None => Ok(Value::Null),
        }
    }

    fn describe_tags(&mut self, keys: &[&str], label: &str, classic: bool) -> Reply {
        if !(1..=MOST_TAG_SUBJECTS).contains(&keys.len()) {
            return refuse("ValidationError", "Between 1 and 20 resources can be described at a time");
        }
        let described = keys.iter().map(|key| {
            let tags = self.balancer(key, classic)?.tags.iter().map(|(key, value)| json!({"Key": key, "Value": value}));
            Ok(json!({label: key, "Tags": tags.collect::<Vec<_>>()}))
        });
        Ok(json!({"TagDescriptions": described.collect::<Result<Vec<_>, _>>()?}))
    }

    pub(super) fn elbv2(&mut self, request: &Request) -> Reply {
        match request.action.as_str() {
            "DescribeTargetGroups" => {
                let keys = [request.texts("TargetGroupArns"), request.texts("Names")].concat();
                let (page, next) = self.listing(request, &keys, false)?;
                let groups = page.into_iter().map(|group| {
                    let front = group.front_arn();
                    json!({
                        "TargetGroupArn": group.arn(), "TargetGroupName": group.name, "LoadBalancerArns": [front],
                        "TargetType": if group.kind == Kind::Ip { "ip" } else { "instance" },
                        "Protocol": "HTTP", "Port": Balancer::PORT, "VpcId": "vpc-0123456789abcdef0",
                    })
                });
                return Ok(json!({"TargetGroups": groups.collect::<Vec<_>>(), "NextMarker": next}));
            }
            "DescribeTags" => return self.describe_tags(&request.texts("ResourceArns"), "ResourceArn", false),
            "DescribeLoadBalancerAttributes" => {
                let arn = request.text("LoadBalancerArn");
                let Some(group) = self.balancers.values().find(|group| group.front_arn() == arn) else {
                    return refuse("LoadBalancerNotFound", format!("'{arn}' not found"));
                };
                return Ok(json!({"Attributes": [{"Key": CROSS_ZONE_ATTRIBUTE, "Value": group.cross_zone}]}));
            }
            _ if request.text("TargetGroupArn").is_empty() => return request.unsupported(),
            _ => {}
        }
        self.refuse_idle(request, request.list("Targets").iter().map(|target| text(&target["Id"])), "InvalidTarget")?;
        let group = self.balancer(request.text("TargetGroupArn"), false)?;
        let port = |target: &Value| number(&target["Port"]).map_or(Balancer::PORT, |port| port as u16);
        let targets: Vec<_> =
            request.list("Targets").iter().map(|target| (text(&target["Id"]), port(target))).collect();
        if let Some((id, _)) = targets.iter().find(|(id, _)| id.starts_with("i-") == (group.kind == Kind::Ip)) {
            return refuse("InvalidTarget", format!("'{id}' is not a valid target for this target type"));
        }
        match request.action.as_str() {
            "DescribeTargetHealth" => {
                let find = |id, port| group.present().find(|it| (it.0, it.1) == (id, port)).map(|it| it.2);
                let health: Vec<_> = if targets.is_empty() {
                    group.present().map(|(id, port, target)| target_health(id, port, Some(target))).collect()
                } else {
                    targets.into_iter().map(|(id, port)| target_health(id, port, find(id, port))).collect()
                };
                return Ok(json!({"TargetHealthDescriptions": health}));
            }
            "DescribeTargetGroupAttributes" => {
                let cross_zone = group.own_cross_zone.map_or(json!("use_load_balancer_configuration"), Value::from);
                return Ok(json!({"Attributes": [
                    {"Key": DELAY_ATTRIBUTE, "Value": group.delay.as_secs()},
                    {"Key": CROSS_ZONE_ATTRIBUTE, "Value": cross_zone},
                ]}));
            }
            "RegisterTargets" => targets.into_iter().for_each(|(id, port)| group.register(id, port)),
            "DeregisterTargets" => targets.into_iter().for_each(|(id, port)| group.deregister(id, port)),
            _ => return request.unsupported(),
        }
        Ok(json!({}))
    }

    pub(super) fn elb(&mut self, request: &Request) -> Reply {
        match request.action.as_str() {
            "DescribeLoadBalancers" => {
                let (page, next) = self.listing(request, &request.texts("LoadBalancerNames"), true)?;
                let page = page.into_iter().map(|it| json!({"LoadBalancerName": it.name, "Instances": instances(it)}));
                return Ok(json!({"LoadBalancerDescriptions": page.collect::<Vec<_>>(), "NextMarker": next}));
            }
            "DescribeTags" => return self.describe_tags(&request.texts("LoadBalancerNames"), "LoadBalancerName", true),
            _ => {}
        }
        let ids: Vec<_> = request.list("Instances").iter().map(|instance| text(&instance["InstanceId"])).collect();
        self.refuse_idle(request, ids.iter().copied(), "InvalidInstance")?;
        let unknown = ids.iter().find(|id| !self.instances.contains_key(**id)).copied();
        let balancer = self.balancer(request.text("LoadBalancerName"), true)?;
        if let Some(id) = unknown.filter(|id| !balancer.present().any(|it| it.0 == *id)) {
            return refuse("InvalidInstance", format!("Could not find EC2 instance {id}."));
        }
        match request.action.as_str() {
            "DescribeInstanceHealth" => {
                let health: Vec<_> = if ids.is_empty() {
                    // AWS promises only those that are "currently registered".
                    let registered = balancer.present().filter(|(.., target)| target.drained.is_none());
                    registered.map(|(id, _, target)| instance_health(id, Some(target))).collect()
                } else {
                    ids.iter()
                        .map(|id| instance_health(id, balancer.present().find(|it| it.0 == *id).map(|it| it.2)))
                        .collect()
                };
                return Ok(json!({"InstanceStates": health}));
            }
            "DescribeLoadBalancerAttributes" => {
                let (enabled, timeout) = (!balancer.delay.is_zero(), balancer.delay.as_secs());
                let draining = json!({"Enabled": enabled, "Timeout": if enabled { timeout } else { 300 }});
                let attributes =
                    json!({"ConnectionDraining": draining, "CrossZoneLoadBalancing": {"Enabled": balancer.cross_zone}});
                return Ok(json!({"LoadBalancerAttributes": attributes}));
            }
            "RegisterInstancesWithLoadBalancer" => ids.iter().for_each(|id| balancer.register(id, Balancer::PORT)),
            "DeregisterInstancesFromLoadBalancer" => ids.iter().for_each(|id| balancer.deregister(id, Balancer::PORT)),
            _ => return request.unsupported(),
        }
        Ok(json!({"Instances": instances(balancer)}))
    }
}
