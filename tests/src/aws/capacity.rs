//! A group's desired capacity: Standby, the places that wait for a launch, and launch template versions.

use serde_json::{Value, json};

use super::wire::{Reply, Request, refuse};
use super::{Aws, Balancer, GROUP, Instance, State, uuid};

const TEMPLATE: &str = "lt-0123456789abcdef0";

pub(super) fn template(version: impl ToString) -> Value {
    json!({"LaunchTemplateId": TEMPLATE, "LaunchTemplateName": "workers", "Version": version.to_string()})
}

impl Instance {
    fn fills_a_place(&self) -> bool {
        self.lifecycle == "InService" || self.lifecycle.starts_with("Pending")
    }
}

impl State {
    pub(super) fn desired(&self, group: &str) -> usize {
        let filled = self.instances.values().filter(|it| it.member_of() == Some(group) && it.fills_a_place());
        filled.chain(self.vacancies.iter().filter(|it| it.member_of() == Some(group))).count()
    }

    /// Leaves the instance's place open, unless the request shrinks the group.
    pub(super) fn vacate(&mut self, id: &str, request: &Request) {
        let instance = self.instances.get(id).filter(|it| it.fills_a_place());
        self.vacancies.extend(instance.filter(|_| request.text("ShouldDecrementDesiredCapacity") == "false").cloned());
    }

    pub(super) fn move_between(&mut self, from: &str, to: &'static str, request: &Request) -> Reply {
        for id in request.texts("InstanceIds") {
            let group = Some(request.text("AutoScalingGroupName"));
            if !self.instances.get(id).is_some_and(|it| it.member_of() == group && it.lifecycle == from) {
                return refuse("ValidationError", format!("The instance {id} is not in {from}."));
            }
            self.vacate(id, request);
            for balancer in self.balancers.values_mut().filter(|it| it.checks_for.as_deref() == group) {
                let change = if to == "Standby" { Balancer::deregister } else { Balancer::register };
                change(balancer, id, Balancer::PORT);
            }
            self.instances.entry(id.into()).and_modify(|instance| instance.lifecycle = to);
        }
        Ok(json!({"Activities": [{"ActivityId": uuid(), "StatusCode": "InProgress"}]}))
    }

    /// Only as far as that closes open places.
    pub(super) fn set_desired(&mut self, request: &Request) -> Reply {
        let group = request.text("AutoScalingGroupName");
        let wanted = request.number("DesiredCapacity").unwrap_or_default() as usize;
        while self.desired(group) != wanted {
            let open = self.vacancies.iter().position(|it| it.member_of() == Some(group));
            let Some(index) = open.filter(|_| self.desired(group) > wanted) else { return request.unsupported() };
            self.vacancies.remove(index);
        }
        Ok(json!({}))
    }

    pub(super) fn describe_templates(&self) -> Reply {
        let latest = self.template_version;
        Ok(
            json!({"launchTemplates": [{"launchTemplateId": TEMPLATE, "defaultVersionNumber": 1, "latestVersionNumber": latest}]}),
        )
    }
}

impl Aws {
    /// Adds a version of the launch template. Every group launches the latest.
    pub fn revise_template(&self) {
        self.state().template_version += 1;
    }

    /// The desired capacity of the usual group.
    pub fn desired_capacity(&self) -> usize {
        self.state().desired(GROUP)
    }

    /// Launches an instance into a place that Standby or a termination has left open, if there is one.
    pub fn fill_vacancy(&self) -> Option<Instance> {
        let (old, template_version) = {
            let mut state = self.state();
            (state.vacancies.pop()?, state.template_version)
        };
        let new = Instance { zone: old.zone, tags: old.tags, template_version, ..Instance::new() };
        self.launch(&new);
        Some(new)
    }
}
