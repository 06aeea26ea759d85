//! One Auto Scaling group, which rigs beside each other share. It launches only what a test tells it to.

use ebbtide_core::group::{GroupMember, ScalingGroup, Surplus};

use super::*;

pub struct Group {
    pub described: ScalingGroup,
    /// The Nodes of the instances that it has launched, each of its instance's name.
    pub nodes: BTreeMap<String, Node>,
}

impl Default for Group {
    fn default() -> Self {
        Self { described: ScalingGroup { name: "workers".into(), max: 100, ..Default::default() }, nodes: [].into() }
    }
}

impl Group {
    pub fn state(&self, id: &str) -> &str {
        self.described.member(id).map_or("", |member| &member.state)
    }

    pub fn set_state(&mut self, id: &str, state: &str) {
        self.described.members.retain(|member| member.id != id);
        self.described.members.push(GroupMember { id: id.into(), state: state.into(), weight: None });
    }

    /// Makes the instance a member that the group has had all along.
    pub(super) fn enrol(&mut self, id: &str) {
        if self.described.member(id).is_none() {
            self.described.desired += 1;
            self.set_state(id, "InService");
        }
    }

    /// Fills an open place with an instance of this name.
    pub fn launch(&mut self, id: &str) {
        self.set_state(id, "InService");
    }

    pub fn join(&mut self, id: &str, ready: bool) {
        self.nodes.insert(id.into(), Node { name: id.into(), uid: id.into(), ready, ..Node::default() });
    }

    pub fn terminate(&mut self, id: &str, decrement: bool) -> Outcome {
        if decrement && self.described.desired <= self.described.min {
            return refused();
        }
        self.described.desired -= u32::from(decrement);
        self.set_state(id, "Terminating");
        self.nodes.remove(id);
        Done
    }

    pub fn exit_standby(&mut self, id: &str) -> Outcome {
        if self.state(id) == "Standby" {
            if self.described.desired >= self.described.max {
                return refused();
            }
            self.described.desired += 1;
            self.set_state(id, "InService");
        }
        Done
    }

    pub(super) fn shrink(&mut self, surplus: Surplus) -> Outcome {
        match surplus {
            Surplus::Instance(id) => return self.terminate(&id, true),
            Surplus::Vacancy if !self.described.has_vacancy() => return NotYet,
            Surplus::Vacancy if self.described.desired <= self.described.min => return refused(),
            Surplus::Vacancy => self.described.desired -= 1,
        }
        Done
    }
}

impl Rig {
    pub fn group(&self) -> std::cell::RefMut<'_, Group> {
        self.cluster.group.borrow_mut()
    }
}
