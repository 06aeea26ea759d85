//! `[[event]]` and `[[fault]]`: what operators do during a run, and what goes wrong in it.

use ebbtide_core::drain::Task;
use ebbtide_sdk::Duration;
use serde::{Deserialize, Serialize};

use super::scenario::{Flaw, Scenario, one_of, require, table};

/// Of each of the two tables. It keeps a run within seconds.
const MAX_TABLES: usize = 100;
const EVENTS: [&str; 10] = [
    "pause",
    "cancel",
    "delete-drain",
    "uncordon",
    "delete-node",
    "bind-pod",
    "leader-dies",
    "api-outage",
    "let-go",
    "extend",
];
const CALLS: [&str; 12] = [
    "store",
    "mark",
    "evict",
    "delete",
    "deregister",
    "register",
    "answer-hook",
    "inspect",
    "terminate",
    "enter-standby",
    "exit-standby",
    "shrink",
];

table! {
    /// `[[event]]`.
    EventSpec {
        kind: String = String::new(),
        at: Duration = Duration::ZERO,
        node: Option<String> = None,
        pod: Option<String> = None,
        run: Option<String> = None,
        lasts: Duration = Duration::minutes(1),
        all: bool = false,
    }
}

table! {
    /// `[[fault]]`.
    FaultSpec {
        call: String = String::new(),
        read: Option<Read> = None,
        denied: bool = false,
        node: Option<String> = None,
        at: Duration = Duration::ZERO,
        lasts: Duration = Duration::minutes(1),
        takes: Option<Duration> = None,
    }
}

/// What the daemon watches, beside Nodes and their pods.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Read {
    Workloads,
    Services,
    NetworkPolicies,
    Namespaces,
    LookUps,
    Budgets,
    Claims,
    Volumes,
}

impl Read {
    pub const ALL: [Self; 8] = {
        use Read::*;
        [Workloads, Services, NetworkPolicies, Namespaces, LookUps, Budgets, Claims, Volumes]
    };

    /// Whether the daemon tells a refusal from a read that has yet to succeed.
    pub fn can_be_denied(self) -> bool {
        !matches!(self, Self::Budgets | Self::Claims | Self::Volumes)
    }
}

impl FaultSpec {
    /// Whether it is in force this long after the start.
    pub fn covers(&self, clock: Duration) -> bool {
        (self.at..self.at + self.lasts).contains(&clock)
    }

    /// Whether it is about this kind of call.
    pub(super) fn names(&self, task: &Task) -> bool {
        self.call
            == match task {
                Task::Store => "store",
                Task::Mark => "mark",
                Task::Evict(_) => "evict",
                Task::Delete(_) => "delete",
                Task::Deregister(_) => "deregister",
                Task::Register(_) => "register",
                Task::Answer(_) => "answer-hook",
                Task::Inspect => "inspect",
                Task::Terminate => "terminate",
                Task::EnterStandby => "enter-standby",
                Task::ExitStandby => "exit-standby",
                Task::Shrink => "shrink",
                _ => return false,
            }
    }
}

pub(super) fn check(scenario: &Scenario) -> Result<(), Flaw> {
    let nodes: Vec<&str> = scenario.node.iter().map(|node| node.name.as_str()).collect();
    let pods: Vec<&str> = scenario.pod.iter().map(|pod| pod.name.as_str()).collect();
    for (name, count) in [("event", scenario.event.len()), ("fault", scenario.fault.len())] {
        require(count <= MAX_TABLES, name, &format!("takes up to {MAX_TABLES} tables"))?;
    }
    for (index, event) in scenario.event.iter().enumerate() {
        let key = |name: &str| format!("event.{index}.{name}");
        require(!event.kind.is_empty(), &key("kind"), "is missing")?;
        one_of(key("kind"), &event.kind, &EVENTS)?;
        event.node.iter().try_for_each(|node| one_of(key("node"), node, &nodes))?;
        event.pod.iter().try_for_each(|pod| one_of(key("pod"), pod, &pods))?;
        let for_all = matches!(event.kind.as_str(), "pause" | "leader-dies" | "api-outage");
        require(!for_all || event.node.is_none(), &key("node"), &format!("is not for {}", event.kind))?;
        let lets_go = event.kind == "let-go";
        require(lets_go || event.run.is_none(), &key("run"), "is only for let-go")?;
        if lets_go {
            require(event.pod.is_some() || event.run.is_some(), &key("kind"), "let-go takes a `pod` or a `run`")?;
        } else {
            let binds = event.kind == "bind-pod";
            require(event.pod.is_some() == binds, &key("pod"), "goes with bind-pod or let-go, and only with those")?;
        }
        let takes_time = for_all || event.kind == "extend" || event.lasts == EventSpec::default().lasts;
        require(takes_time, &key("lasts"), &format!("is not for {}", event.kind))?;
        require(!event.all || event.kind == "pause", &key("all"), "is only for a pause")?;
    }
    for (index, fault) in scenario.fault.iter().enumerate() {
        let key = |name: &str| format!("fault.{index}.{name}");
        if let Some(read) = fault.read {
            require(read.can_be_denied() || !fault.denied, &key("denied"), "is not for this read, which just waits")?;
            require(fault.call.is_empty(), &key("call"), "cannot go with `read`")?;
            require(fault.takes.is_none(), &key("takes"), "is only for a call")?;
            require(fault.node.is_none(), &key("node"), "is only for a call")?;
            continue;
        }
        require(!fault.denied, &key("denied"), "is only for a read")?;
        require(!fault.call.is_empty(), &key("call"), "is missing")?;
        one_of(key("call"), &fault.call, &CALLS)?;
        fault.node.iter().try_for_each(|node| one_of(key("node"), node, &nodes))?;
    }
    Ok(())
}
