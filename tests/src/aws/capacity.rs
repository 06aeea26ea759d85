//! A group's desired capacity: its limits, Standby, the places that wait for a launch, and launch template versions.

use serde_json::{Value, json};

use super::wire::{Refusal, Reply, Request, refuse};
use super::{Aws, Balancer, GROUP, Instance, REGION, State, uuid};

const TEMPLATE: &str = "lt-0123456789abcdef0";

/// How a group is set up.
#[derive(Clone, Debug)]
pub struct GroupSetup {
    /// `MinSize`.
    pub min: usize,
    /// `MaxSize`.
    pub max: usize,
    /// The last letters of its zones.
    pub zones: &'static str,
    /// Its suspended processes, such as `Launch`.
    pub suspended: Vec<&'static str>,
    /// What it says each instance weighs.
    pub weight: Option<u32>,
    /// Whether it has a warm pool that takes back the instances that it scales in.
    pub reuses_instances: bool,
    /// Whether an instance stays `EnteringStandby` until [`Aws::finish_standby`], as it does while its targets drain.
    pub slow_standby: bool,
}

impl Default for GroupSetup {
    fn default() -> Self {
        let (suspended, weight, reuses_instances, slow_standby) = Default::default();
        Self { min: 0, max: 10_000, zones: "a", suspended, weight, reuses_instances, slow_standby }
    }
}

impl GroupSetup {
    /// Its part of the group's description.
    pub(super) fn describe(&self) -> Value {
        let pool = json!({"InstanceReusePolicy": {"ReuseOnScaleIn": true}});
        json!({
            "MinSize": self.min, "MaxSize": self.max,
            "AvailabilityZones": Vec::from_iter(self.zones.chars().map(|zone| format!("{REGION}{zone}"))),
            "SuspendedProcesses": Vec::from_iter(self.suspended.iter().map(|name| json!({"ProcessName": name}))),
            "WarmPoolConfiguration": self.reuses_instances.then_some(pool),
        })
    }
}

pub(super) fn template(version: impl ToString) -> Value {
    json!({"LaunchTemplateId": TEMPLATE, "LaunchTemplateName": "workers", "Version": version.to_string()})
}

impl Instance {
    fn fills_a_place(&self) -> bool {
        self.lifecycle == "InService" || self.lifecycle.starts_with("Pending")
    }
}

impl State {
    pub(super) fn setup(&self, group: &str) -> GroupSetup {
        self.setups.get(group).cloned().unwrap_or_default()
    }

    pub(super) fn desired(&self, group: &str) -> usize {
        let filled = self.instances.values().filter(|it| it.member_of() == Some(group) && it.fills_a_place());
        filled.chain(self.vacancies.iter().filter(|it| it.member_of() == Some(group))).count()
    }

    fn check_size(&self, group: &str, desired: usize) -> Result<(), Refusal> {
        let GroupSetup { min, max, .. } = self.setup(group);
        match (min..=max).contains(&desired) {
            true => Ok(()),
            false => refuse("ValidationError", format!("a desired capacity of {desired} is outside {min} to {max}")),
        }
    }

    /// Leaves the instance's place open, unless the request shrinks the group.
    pub(super) fn vacate(&mut self, id: &str, request: &Request) -> Result<(), Refusal> {
        let Some(instance) = self.instances.get(id).filter(|it| it.fills_a_place()).cloned() else { return Ok(()) };
        let group = instance.member_of().unwrap_or_default();
        if request.text("ShouldDecrementDesiredCapacity") != "false" {
            return self.check_size(group, self.desired(group) - 1);
        }
        self.vacancies.push(instance);
        Ok(())
    }

    pub(super) fn move_between(&mut self, from: &str, to: &'static str, request: &Request) -> Reply {
        let group = request.text("AutoScalingGroupName");
        for id in request.texts("InstanceIds") {
            if !self.instances.get(id).is_some_and(|it| it.member_of() == Some(group) && it.lifecycle == from) {
                return refuse("ValidationError", format!("The instance {id} is not in {from}."));
            }
            let enters = to == "Standby";
            if enters { self.vacate(id, request) } else { self.check_size(group, self.desired(group) + 1) }?;
            for balancer in self.balancers.values_mut().filter(|it| it.checks_for.as_deref() == Some(group)) {
                let change = if enters { Balancer::deregister } else { Balancer::register };
                change(balancer, id, Balancer::PORT);
            }
            let lifecycle = if enters && self.setup(group).slow_standby { "EnteringStandby" } else { to };
            self.instances.entry(id.into()).and_modify(|instance| instance.lifecycle = lifecycle);
        }
        Ok(json!({"Activities": [{"ActivityId": uuid(), "StatusCode": "InProgress"}]}))
    }

    /// Only as far as that closes open places.
    pub(super) fn set_desired(&mut self, request: &Request) -> Reply {
        let group = request.text("AutoScalingGroupName");
        let wanted = request.number("DesiredCapacity").unwrap_or_default() as usize;
        self.check_size(group, wanted)?;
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
    /// Changes how the usual group is set up.
    pub fn set_up_group(&self, setup: GroupSetup) {
        self.state().setups.insert(GROUP.into(), setup);
    }

    /// Lets an instance that is `EnteringStandby` arrive there.
    pub fn finish_standby(&self, id: &str) {
        let mut state = self.state();
        let entering = state.instances.get_mut(id).filter(|it| it.lifecycle == "EnteringStandby");
        entering.unwrap_or_else(|| panic!("{id} is not entering Standby")).lifecycle = "Standby";
    }

    /// Adds a version of the launch template. Every group launches the latest.
    pub fn revise_template(&self) {
        self.state().template_version += 1;
    }

    /// The desired capacity of the usual group.
    pub fn desired_capacity(&self) -> usize {
        self.state().desired(GROUP)
    }

    /// The ids of its members that are not on their way out, those in Standby included.
    pub fn members(&self) -> Vec<String> {
        let state = self.state();
        let members = state.instances.values().filter(|it| it.member_of() == Some(GROUP));
        members.filter(|it| !it.lifecycle.starts_with("Terminat")).map(|it| it.id.clone()).collect()
    }

    /// Launches an instance into a place that Standby or a termination has left open, if there is one.
    pub fn fill_vacancy(&self) -> Option<Instance> {
        self.fill_vacancy_with(|instance| instance)
    }

    /// The same with a changed instance, such as one in another zone.
    pub fn fill_vacancy_with(&self, change: impl FnOnce(Instance) -> Instance) -> Option<Instance> {
        // Under one lock, or the desired capacity would seem to dip in between.
        let mut state = self.state();
        let (old, template_version) = (state.vacancies.pop()?, state.template_version);
        let launched = jiff::Timestamp::now();
        let new = change(Instance { zone: old.zone, tags: old.tags, template_version, launched, ..Instance::new() });
        state.instances.insert(new.id.clone(), new.clone());
        state.fire(&new.id, super::hooks::LAUNCH, true);
        Some(new)
    }
}
