//! The two Elastic Load Balancing APIs, behind one set of calls.

use aws_config::SdkConfig;
use aws_sdk_elasticloadbalancing as elb;
use aws_sdk_elasticloadbalancingv2 as elbv2;
use aws_sdk_elasticloadbalancingv2::types::{
    TargetDescription, TargetHealthDescription, TargetHealthReasonEnum as Reason, TargetHealthStateEnum as Health,
    TargetTypeEnum,
};
use ebbtide_sdk::Duration;

use super::balancer::{CrossZone, Member, State};
use crate::aws::{AwsError, call};

/// The largest page that either API gives.
const PAGE_SIZE: i32 = 400;
/// An attribute of both target groups and their load balancers.
const CROSS_ZONE: &str = "load_balancing.cross_zone.enabled";

/// Which API a balancer belongs to. Each has rate limits of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    TargetGroup,
    Classic,
}

impl Kind {
    pub const BOTH: [Self; 2] = [Self::TargetGroup, Self::Classic];

    /// A classic load balancer's name cannot hold a colon.
    pub fn of(balancer: &str) -> Self {
        if balancer.starts_with("arn:") { Self::TargetGroup } else { Self::Classic }
    }
}

/// Whether a write registers or deregisters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    In,
    Out,
}

/// One page of a listing.
#[derive(Default)]
pub struct Page {
    pub balancers: Vec<(String, Listed)>,
    pub next: Option<String>,
}

/// What a listing tells of one balancer.
pub enum Listed {
    /// With the ARNs of its load balancers.
    InstanceGroup(Vec<String>),
    IpGroup,
    Classic(Vec<Member>),
}

/// Whether the balancer has been deleted.
pub fn is_not_found(error: &AwsError) -> bool {
    // The second is the classic API's code on the wire, and the third its name in the API model.
    matches!(error.code.as_str(), "TargetGroupNotFound" | "LoadBalancerNotFound" | "AccessPointNotFound")
}

/// Whether AWS refuses one of a call's instances: a terminated one, or for registering any that is not running.
pub fn is_invalid_target(error: &AwsError) -> bool {
    matches!(error.code.as_str(), "InvalidTarget" | "InvalidInstance")
}

/// Whether this is the ARN of an Application Load Balancer, whose cross-zone balancing only a group can switch off.
pub fn is_application(front: &str) -> bool {
    front.contains(":loadbalancer/app/")
}

pub struct Api {
    groups: elbv2::Client,
    classic: elb::Client,
}

impl Api {
    pub fn new(sdk: &SdkConfig) -> Self {
        Self { groups: elbv2::Client::new(sdk), classic: elb::Client::new(sdk) }
    }

    pub async fn list(&self, kind: Kind, marker: Option<String>) -> Result<Page, AwsError> {
        let (balancers, next) = match kind {
            Kind::TargetGroup => {
                let request = self.groups.describe_target_groups().page_size(PAGE_SIZE).set_marker(marker);
                let page = call("elbv2", request.send()).await?;
                let groups = page.target_groups().iter().filter_map(|group| {
                    let listed = match group.target_type() {
                        Some(TargetTypeEnum::Instance) | None => {
                            Listed::InstanceGroup(group.load_balancer_arns().to_vec())
                        }
                        Some(TargetTypeEnum::Ip) => Listed::IpGroup,
                        Some(_) => return None,
                    };
                    Some((group.target_group_arn()?.into(), listed))
                });
                (groups.collect(), page.next_marker)
            }
            Kind::Classic => {
                let request = self.classic.describe_load_balancers().page_size(PAGE_SIZE).set_marker(marker);
                let page = call("elb", request.send()).await?;
                let balancers = page.load_balancer_descriptions().iter().filter_map(|balancer| {
                    let ids = balancer.instances().iter().filter_map(|instance| instance.instance_id());
                    let members = ids.map(|id| Member::new(id, None, State::Unknown).or_draining()).collect();
                    Some((balancer.load_balancer_name()?.into(), Listed::Classic(members)))
                });
                (balancers.collect(), page.next_marker)
            }
        };
        Ok(Page { balancers, next: next.filter(|marker| !marker.is_empty()) })
    }

    /// Who is registered or draining.
    pub async fn members(&self, balancer: &str) -> Result<Vec<Member>, AwsError> {
        Ok(match Kind::of(balancer) {
            Kind::TargetGroup => {
                let reply = call("elbv2", self.groups.describe_target_health().target_group_arn(balancer).send());
                reply.await?.target_health_descriptions().iter().filter_map(group_member).collect()
            }
            Kind::Classic => {
                let reply = call("elb", self.classic.describe_instance_health().load_balancer_name(balancer).send());
                reply.await?.instance_states().iter().filter_map(classic_member).collect()
            }
        })
    }

    /// Which of these instances a classic load balancer is still draining. It is only sure to say so if asked by name.
    pub async fn draining(&self, balancer: &str, ids: &[String]) -> Result<Vec<Member>, AwsError> {
        let instances = ids.iter().map(|id| elb::types::Instance::builder().instance_id(id).build()).collect();
        let request = self.classic.describe_instance_health().load_balancer_name(balancer);
        let reply = call("elb", request.set_instances(Some(instances)).send()).await?;
        let members = reply.instance_states().iter().filter_map(classic_member);
        Ok(members.filter(|member| member.state == State::Draining).collect())
    }

    /// How long a deregistered target drains.
    pub async fn delay(&self, balancer: &str) -> Result<Duration, AwsError> {
        let seconds = match Kind::of(balancer) {
            Kind::TargetGroup => {
                let request = self.groups.describe_target_group_attributes().target_group_arn(balancer);
                let reply = call("elbv2", request.send()).await?;
                let delay =
                    reply.attributes().iter().find(|it| it.key() == Some("deregistration_delay.timeout_seconds"));
                delay.and_then(|delay| delay.value()?.parse().ok())
            }
            Kind::Classic => {
                let request = self.classic.describe_load_balancer_attributes().load_balancer_name(balancer);
                let reply = call("elb", request.send()).await?;
                let draining = reply.load_balancer_attributes().and_then(|it| it.connection_draining());
                draining.filter(|it| it.enabled()).and_then(|it| it.timeout()?.try_into().ok())
            }
        };
        Ok(Duration::seconds(seconds.unwrap_or(0)))
    }

    /// A classic load balancer's or a target group's own setting. `None` if a group leaves it to its load balancers.
    pub async fn cross_zone(&self, balancer: &str) -> Result<Option<CrossZone>, AwsError> {
        Ok(match Kind::of(balancer) {
            Kind::TargetGroup => {
                let request = self.groups.describe_target_group_attributes().target_group_arn(balancer);
                let reply = call("elbv2", request.send()).await?;
                let setting = reply.attributes().iter().find(|it| it.key() == Some(CROSS_ZONE));
                let own = setting.and_then(|it| it.value()).filter(|it| *it != "use_load_balancer_configuration");
                own.map(|value| CrossZone::of(value.parse().ok()))
            }
            Kind::Classic => {
                let request = self.classic.describe_load_balancer_attributes().load_balancer_name(balancer);
                let reply = call("elb", request.send()).await?;
                let setting = reply.load_balancer_attributes().and_then(|it| it.cross_zone_load_balancing());
                Some(CrossZone::of(setting.map(|it| it.enabled())))
            }
        })
    }

    /// The setting of a target group's load balancer.
    pub async fn inherited_cross_zone(&self, front: &str) -> Result<CrossZone, AwsError> {
        let request = self.groups.describe_load_balancer_attributes().load_balancer_arn(front);
        let reply = call("elbv2", request.send()).await?;
        let setting = reply.attributes().iter().find(|it| it.key() == Some(CROSS_ZONE));
        Ok(CrossZone::of(setting.and_then(|it| it.value()?.parse().ok())))
    }

    pub async fn write(
        &self,
        direction: Direction,
        balancer: &str,
        targets: &[(&str, Option<u16>)],
    ) -> Result<(), AwsError> {
        let described = || {
            let target = |&(id, port): &(&str, Option<u16>)| {
                TargetDescription::builder().id(id).set_port(port.map(Into::into)).build()
            };
            Some(targets.iter().map(target).collect())
        };
        let instances =
            || Some(targets.iter().map(|(id, _)| elb::types::Instance::builder().instance_id(*id).build()).collect());
        match (Kind::of(balancer), direction) {
            (Kind::TargetGroup, Direction::Out) => {
                let request = self.groups.deregister_targets().target_group_arn(balancer);
                call("elbv2", request.set_targets(described()).send()).await.map(drop)
            }
            (Kind::TargetGroup, Direction::In) => {
                let request = self.groups.register_targets().target_group_arn(balancer);
                call("elbv2", request.set_targets(described()).send()).await.map(drop)
            }
            (Kind::Classic, Direction::Out) => {
                let request = self.classic.deregister_instances_from_load_balancer().load_balancer_name(balancer);
                call("elb", request.set_instances(instances()).send()).await.map(drop)
            }
            (Kind::Classic, Direction::In) => {
                let request = self.classic.register_instances_with_load_balancer().load_balancer_name(balancer);
                call("elb", request.set_instances(instances()).send()).await.map(drop)
            }
        }
    }
}

fn group_member(described: &TargetHealthDescription) -> Option<Member> {
    let (target, health) = (described.target()?, described.target_health());
    let (id, port) = (target.id()?, target.port().and_then(|port| port.try_into().ok()));
    let member = |state| Member::new(id, port, state);
    Some(match (health.and_then(|it| it.state()), health.and_then(|it| it.reason())) {
        (_, Some(Reason::NotRegistered)) => return None,
        (Some(Health::Draining), _) | (_, Some(Reason::DeregistrationInProgress)) => member(State::Draining),
        (Some(Health::UnhealthyDraining), _) => member(State::Unhealthy).or_draining(),
        // Without health checks, every target gets traffic.
        (Some(Health::Healthy), _) | (_, Some(Reason::HealthCheckDisabled)) => member(State::Healthy),
        (Some(Health::Initial | Health::Unhealthy | Health::Unused), _) => member(State::Unhealthy),
        _ => member(State::Unknown),
    })
}

/// The state alone cannot tell: a draining instance is `InService`, and `OutOfService` also means merely unhealthy.
fn classic_member(described: &elb::types::InstanceState) -> Option<Member> {
    let state = match described.description().unwrap_or_default() {
        text if text.contains("deregistration currently in progress") => State::Draining,
        text if text.contains("not currently registered") => return None,
        _ if described.state() == Some("InService") => State::Healthy,
        _ if described.state() == Some("OutOfService") => State::Unhealthy,
        _ => State::Unknown,
    };
    Some(Member::new(described.instance_id()?, None, state))
}
