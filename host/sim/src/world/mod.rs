//! A cluster, its AWS account and a leading daemon, as one queue of events in virtual time.
//!
//! The world holds the truth, and a machine sees only what the daemon would show it. It is stepped only when the daemon
//! would step it, so a wake-up that the machine forgets to ask for shows as a drain that is late or never ends.

mod aws;
mod calls;
mod drainers;
mod event;
mod groups;
mod heartbeats;
mod intake;
mod leader;
mod lookups;
mod mishaps;
mod outage;
mod overrides;
mod pods;
mod server;
mod view;
mod workloads;

use std::collections::BTreeMap;

use ebbtide_sdk::{Admission, Arrival, Drain, Duration, Plan, Query, Time};

pub use self::calls::{Call, Calm, Network, Passage};
pub use self::drainers::{Answered, Draining};
pub use self::event::Event;
pub use self::groups::{Group, Launched};
pub use self::leader::{Driver, Leader};
pub use self::server::{Hook, Server};
pub use self::workloads::Replicated;
use super::scenario::Scenario;
use super::story::{Line, Story};
use ebbtide_core::drain::{Answer, Settings};
use ebbtide_core::record::{Decision, Pause};

/// A machine with nothing else to do looks at its instance at least this often, so after that nothing more will come.
const QUIET: Duration = Duration::minutes(2);
/// Enough for a notice that lasts for weeks, with a look at the instance every minute. A run with more is going in circles.
const MAX_EVENTS_A_NODE: u64 = 200_000;

/// Whatever answers the two questions.
pub trait Policies {
    fn admit(&self, arrival: &Arrival) -> Decision<Admission>;
    fn plan(&self, drain: &Drain) -> Decision<Plan>;

    /// [`Self::admit`], with what the policies logged.
    fn admit_logged(&self, arrival: &Arrival) -> (Decision<Admission>, Vec<Logged>) {
        (self.admit(arrival), Vec::new())
    }

    /// [`Self::plan`], with what the policies logged.
    fn plan_logged(&self, drain: &Drain) -> (Decision<Plan>, Vec<Logged>) {
        (self.plan(drain), Vec::new())
    }

    /// The answer to a look-up, if it is not to come from the scenario.
    fn look_up(&self, _query: &Query) -> Option<Answer> {
        None
    }

    /// Why the config does not let them put an annotation of this key on a pod, if it does not.
    fn refuses_annotation(&self, _key: &str) -> Option<String> {
        None
    }
}

/// A line of a policy's log.
#[derive(Clone, Debug, PartialEq)]
pub struct Logged {
    pub text: String,
    pub warning: bool,
}

/// Everything there is.
pub struct World {
    pub scenario: Scenario,
    pub now: Time,
    /// In the order of the scenario's nodes. Events name them by index.
    pub servers: Vec<Server>,
    /// The groups that the scenario describes, by name.
    pub groups: BTreeMap<String, Group>,
    /// What those have launched. Events name them by index.
    pub launched: Vec<Launched>,
    /// `None` between a crash and the next election.
    pub leader: Option<Leader>,
    pub settings: Settings,
    pub network: Box<dyn Network>,
    /// Whether EC2's state changes arrive as notices.
    pub state_changes: bool,
    /// Whether Services, NetworkPolicies, namespaces and look-ups load only once a drain says that it needs them.
    pub reads_on_demand: bool,
    /// The Deployments, ReplicaSets and StatefulSets, by `NAMESPACE/KIND/NAME`.
    pub replicated: BTreeMap<String, Replicated>,
    /// While this is set, the Kubernetes API is out of reach: watches are broken and calls fail.
    pub blind: bool,
    /// If set, machines step only at multiples of this from the start, as in a busy daemon. One step then serves many wake-ups.
    pub tick: Option<Duration>,
    /// When the last leader died.
    led_until: Time,
    policies: Box<dyn Policies>,
    reloads: u64,
    pause: Option<Pause>,
    workloads: pods::Workloads,
    watched: workloads::Watches,
    agenda: BTreeMap<(Time, u64), Event>,
    /// Numbers events. It is apart from `serial`, so that one more step of a machine renames nothing.
    planned: u64,
    /// Numbers calls, drivers and UIDs.
    serial: u64,
    handled: u64,
    /// How many events on the agenda are [news](Event::is_news), and when the last one or a line of the log came.
    news: (usize, Time),
    lines: Vec<Line>,
}

impl World {
    /// The world at the scenario's start, with all that is to happen on its agenda.
    pub fn new(scenario: Scenario, policies: Box<dyn Policies>) -> Self {
        let (cluster, nodes) = (scenario.cluster.clone(), 0..scenario.node.len());
        let mut world = Self {
            now: scenario.start,
            servers: nodes.clone().map(|index| Server::new(&scenario, index)).collect(),
            groups: BTreeMap::new(),
            launched: Vec::new(),
            leader: None,
            settings: Settings { cluster, aws: true, keep_drains: Duration::hours(1), own_pod: None },
            network: Box::new(Calm),
            state_changes: false,
            reads_on_demand: false,
            replicated: BTreeMap::new(),
            watched: workloads::Watches::default(),
            blind: false,
            led_until: Time::default(),
            tick: None,
            policies,
            reloads: 0,
            pause: None,
            workloads: pods::Workloads::default(),
            agenda: BTreeMap::new(),
            planned: 0,
            serial: 0,
            handled: 0,
            news: (0, scenario.start),
            lines: Vec::new(),
            scenario,
        };
        world.found_groups();
        world.launch_servers();
        world.place_pods_elsewhere();
        world.place_pods(nodes);
        world.after(Duration::ZERO, Event::Elect);
        world.plan_notices();
        world.plan_events();
        world.plan_objects();
        world
    }

    /// Puts an event on the agenda.
    pub fn after(&mut self, span: Duration, event: Event) {
        self.news.0 += usize::from(event.is_news());
        self.planned += 1;
        self.agenda.insert((self.now + span, self.planned), event);
    }

    fn at(&mut self, time: Time, event: Event) {
        self.after(time - self.now, event);
    }

    fn number(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Moves the clock to the next event, which is then to be [handled](Self::handle). `None` at the end.
    pub fn advance(&mut self) -> Option<Event> {
        let (time, _) = *self.agenda.first_key_value()?.0;
        if self.handled > MAX_EVENTS_A_NODE * self.servers.len() as u64
            || time > self.news.1 + QUIET && self.is_at_rest()
        {
            return None;
        }
        let (_, event) = self.agenda.pop_first()?;
        (self.now, self.handled) = (time, self.handled + 1);
        if event.is_news() {
            self.news = (self.news.0 - 1, time);
        }
        Some(event)
    }

    /// Handles events until there is nothing left to wait for.
    pub fn run(&mut self) {
        while let Some(event) = self.advance() {
            self.handle(event);
        }
    }

    /// Whether nothing is to come, and no drain has anything left to do.
    pub fn is_at_rest(&self) -> bool {
        self.news.0 == 0 && self.servers.iter().all(|server| server.is_at_rest(self.now))
    }

    /// Swaps the policies, as a reload does.
    pub fn reload(&mut self, policies: Box<dyn Policies>) {
        (self.policies, self.reloads) = (policies, self.reloads + 1);
        (0..self.servers.len()).for_each(|server| self.wake(server));
    }

    /// `ebbtide pause`, or with `None`, `ebbtide resume`.
    pub fn set_pause(&mut self, pause: Option<Pause>) {
        self.log(None, "Operator", if pause.is_some() { "pauses all drains" } else { "resumes all drains" }.into());
        self.pause = pause;
        (0..self.servers.len()).for_each(|server| self.wake(server));
    }

    /// Launches a new instance in the place of one that has gone with its Drain, and drops the story so far.
    pub fn replace(&mut self, server: usize) {
        self.servers[server] = Server::new(&self.scenario, server);
        self.servers[server].instance.id = format!("i-1{:016x}", self.number());
        self.join(server);
        self.set_ready(server);
        self.drop_pods_elsewhere();
        self.place_pods(server..server + 1);
        (self.handled, self.lines) = (0, Vec::new());
    }

    /// Adds a line to the story.
    pub fn log(&mut self, server: Option<usize>, reason: &str, message: String) -> &mut Line {
        let node = server.map(|server| self.servers[server].story.name.clone()).unwrap_or_default();
        self.news.1 = self.now;
        self.lines.push_mut(Line { time: self.now, node, reason: reason.into(), message, warning: false })
    }

    /// Adds what the policies logged to the story. They are asked again and again, so only what is new.
    fn log_policies(&mut self, server: usize, lines: Vec<Logged>) {
        let before = std::mem::replace(&mut self.servers[server].logged, lines.clone());
        for line in lines.into_iter().filter(|line| !before.contains(line)) {
            self.log(Some(server), "PolicyLog", line.text).warning = line.warning;
        }
    }

    /// The story's lines so far.
    pub fn lines(&self) -> &[Line] {
        &self.lines
    }

    /// What has happened so far, with the scenario's expectations judged.
    pub fn story(&self) -> Story {
        let mut story = Story {
            start: self.scenario.start,
            ended: self.is_at_rest(),
            nodes: self.servers.iter().map(Server::story).collect(),
            workloads: self.workload_stories(),
            events: self.lines.clone(),
            expectations: Vec::new(),
        };
        story.expectations = self.scenario.expect.judge(&story);
        story
    }
}
