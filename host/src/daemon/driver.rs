//! Drives one Drain's machine: shows it the world, performs its effects, and sleeps until something changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_core::drain::{
    Brakes, Budget, ClusterView, Lookup, Machine, Membership, Needs, Output, Seen, Service, Settings, View, Workload,
};
use ebbtide_sdk::{Map, Node, Pod, Query, Replacement, Time};
use futures::FutureExt;
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tracing::{Instrument, info};

use super::cadence::Cadence;
use super::effects::{Answer, Performer};
use super::heartbeats::LiveHook;
use super::reports::Reporter;
use super::watches::HeldWatches;
use super::{Daemon, Term};
use crate::clock;
use crate::cluster::api::Lane;
use crate::cluster::drains::Stored;
use crate::cluster::lookups;
use crate::cluster::pods::PodWatch;
use crate::metrics::METRICS;

pub struct Driver {
    daemon: Arc<Daemon>,
    term: Arc<Term>,
    drain: Arc<Stored>,
    machine: Machine,
    settings: Settings,
    wake: Arc<Notify>,
    /// Hears of the budgets and volumes around the node. It causes a step only while the machine waits for such news.
    nearby: Arc<Notify>,
    pods: Option<PodWatch>,
    watches: HeldWatches,
    hooks: BTreeMap<String, Arc<LiveHook>>,
}

impl Driver {
    pub fn new(daemon: Arc<Daemon>, term: Arc<Term>, drain: Arc<Stored>, machine: Machine, wake: Arc<Notify>) -> Self {
        let (nearby, watches) = Default::default();
        let settings = Settings { aws: daemon.aws_for(&drain.instance_id).is_some(), ..daemon.settings.clone() };
        Self { daemon, term, drain, machine, settings, wake, nearby, pods: None, watches, hooks: BTreeMap::new() }
    }

    /// Runs until the Drain is deleted, or turns out to have been written by another leader.
    pub async fn run(mut self: Box<Self>) {
        let daemon = self.daemon.clone();
        let (answer, mut answers) = mpsc::unbounded_channel();
        let performer = Performer::new(daemon.clone(), &self.term, &self.drain, answer);
        let id = self.drain.instance_id.clone();
        let balancers = daemon.aws_for(&id).map(|aws| aws.balancers.watch(&id, self.wake.clone()));
        let mut reporter = Reporter::new(&self.drain.instance_id, self.machine.status());
        let mut effects = JoinSet::new();
        let (mut surroundings, mut nodes) = (daemon.surroundings_changed.subscribe(), daemon.nodes_changed.subscribe());
        let (mut policies, mut pause) = (daemon.policies.changes(), daemon.pause.subscribe());
        let (mut needs, mut cadence) = (Needs::default(), Cadence::default());
        let mut evicting = 0;
        while let Some(drain) = daemon.drains.mirror.get(&self.drain.instance_id).filter(|it| it.uid == self.drain.uid)
        {
            self.drain = drain;
            surroundings.mark_unchanged();
            nodes.mark_unchanged();
            let generation = *policies.borrow_and_update();
            pause.mark_unchanged();
            let output = self.step(generation);
            performer.set_held(output.held);
            reporter.report(&daemon, &self.drain, self.machine.status(), output.reports);
            if let Some(watch) = balancers.as_ref().filter(|_| output.needs.balancers != needs.balancers) {
                watch.set(output.needs.balancers.clone());
            }
            needs = output.needs;
            self.watch(&needs, output.urgent);
            while effects.try_join_next().is_some() {}
            for (task, effect) in output.effects {
                evicting += usize::from(task.is_eviction());
                effects
                    .spawn(performer.perform(task, effect, output.urgent, &self.drain, &self.hooks).in_current_span());
            }
            let mut due = None;
            let mut heard = Vec::new();
            while due.is_none_or(|due| due > Instant::now()) {
                let is_news = tokio::select! {
                    // The last of them has left room for more.
                    Some(answer) = answers.recv() => heard.push_mut(answer).is_of_eviction() && heard.len() < evicting,
                    () = self.wake.notified(), if due.is_none() => true,
                    () = self.nearby.notified(), if due.is_none() && needs.surroundings => true,
                    _ = surroundings.changed(), if due.is_none() && needs.surroundings => true,
                    _ = nodes.changed(), if due.is_none() && needs.surroundings => true,
                    () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => false,
                    () = clock::sleep_until(output.wake.unwrap_or(Time::MAX)) => false,
                    _ = policies.changed() => false,
                    _ = pause.changed() => false,
                };
                if !is_news {
                    break;
                }
                let pods = self.machine.status().roster.pods.len();
                due.get_or_insert_with(|| cadence.next(pods, &mut self.term.load.lock(), Instant::now()));
            }
            // The next step sees all that has come by now.
            self.wake.notified().now_or_never();
            for answer in heard.into_iter().chain(std::iter::from_fn(|| answers.try_recv().ok())) {
                evicting -= usize::from(answer.is_of_eviction());
                match answer {
                    Answer::Outcome(ended) => self.machine.finish(ended.0, ended.1),
                    Answer::Overtaken => return info!("another leader has written this Drain; taking it up afresh"),
                }
            }
        }
    }

    /// Drains step one at a time, so that a limit over all of them is checked and used up at once. Nothing that a step
    /// reads may therefore cost more in a larger cluster.
    fn step(&mut self, policies: u64) -> Output {
        let (daemon, id) = (&*self.daemon, &self.drain.instance_id);
        let whole = daemon.nodes.of(id).map(|member| member.node());
        let node = match &whole {
            Seen::Present(node) => Seen::Present(node),
            Seen::Absent => Seen::Absent,
            Seen::Unknown => Seen::Unknown,
        };
        let watch = self.pods.as_ref().filter(|watch| node.present().is_some_and(|node| node.uid == watch.node_uid));
        let pods = watch.and_then(PodWatch::pods);
        let instance = daemon.aws.as_ref().and_then(|aws| aws.instances.warm(id));
        let view = View {
            now: clock::now(),
            settings: &self.settings,
            spec: &self.drain.spec,
            node,
            pods: pods.as_deref(),
            instance: instance.as_ref(),
            membership: &daemon.membership(id),
            hooks: &self.hooks.iter().map(|(key, hook)| (key.clone(), hook.view())).collect(),
            policies,
            surroundings: daemon,
        };
        self.term.with_fleet(|fleet| {
            let began = Instant::now();
            let output = self.machine.step(&view, fleet);
            METRICS.step_seconds.inc_by(began.elapsed().as_secs_f64());
            output
        })
    }

    /// Starts and stops watches and heartbeats to match what the machine needs.
    fn watch(&mut self, needs: &Needs, urgent: bool) {
        let daemon = &self.daemon;
        let node = daemon.nodes.of(&self.drain.instance_id).present().filter(|_| needs.pods);
        if self.pods.as_ref().map(|watch| &watch.node_uid) != node.as_ref().map(|node| &node.uid) {
            let (lane, wake, nearby) = (Lane::Control { urgent }, self.wake.clone(), self.nearby.clone());
            self.pods = node.map(|node| daemon.cluster.watch_pods(&daemon.api, lane, &node.node(), wake, nearby));
        }
        daemon.watches.hold(&mut self.watches, needs, &daemon.config.allow.read, &daemon.api, &self.wake);
        self.hooks.retain(|key, _| needs.hooks.contains(key));
        for (key, entry) in self.drain.spec.notices.iter().filter(|(key, _)| needs.hooks.contains(*key)) {
            self.hooks.entry(key.clone()).or_insert_with(|| {
                // A heartbeat that was there before may have news already.
                self.wake.notify_one();
                LiveHook::of(daemon, entry)
            });
        }
    }
}

impl Daemon {
    /// Without AWS there are no load balancers to wait for.
    pub(super) fn membership(&self, instance: &str) -> Membership {
        let none = || Membership {
            targets: Vec::new(),
            scanned: Some(Time::MAX),
            rechecked: Some(Time::MAX),
            addresses: Some(BTreeSet::new()),
            serving: BTreeMap::new(),
        };
        self.aws_for(instance).map_or_else(none, |aws| aws.balancers.view(instance))
    }
}

impl ClusterView for Daemon {
    fn budgets(&self, pod: &Pod) -> Lookup<Vec<Budget>> {
        self.cluster.budgets(pod)
    }

    fn attached(&self, node: &str) -> Option<BTreeSet<String>> {
        self.cluster.attached(node)
    }

    fn replacements(&self, wanted: &Replacement) -> Vec<String> {
        let members = self.nodes.created_since(wanted.since);
        let fits = members.iter().filter(|member| {
            let instance = || self.aws.as_ref()?.instances.warm(member.instance_id.as_ref()?);
            let in_group = |group: &str| instance().is_some_and(|instance| instance.group() == Some(group));
            let is_open = member.ready && !member.cordoned;
            is_open
                && wanted.group.as_deref().is_none_or(in_group)
                && (wanted.labels.is_empty() || member.node().matches(&wanted.labels))
        });
        fits.map(|member| member.name.clone()).collect()
    }

    fn node_of(&self, instance: &str) -> Seen<Node> {
        self.nodes.of(instance).map(|member| member.node())
    }

    fn brakes(&self) -> Brakes {
        Brakes { pause: self.pause.borrow().clone(), ceiling: self.config.max_out_of_service }
    }

    fn has_hidden_annotation(&self, node: &str, key: &str, value: &str) -> Option<bool> {
        self.nodes.mirror.get(node)?.has_hidden_annotation(key, value)
    }

    fn workload(&self, key: &str) -> Lookup<Option<Arc<Workload>>> {
        self.watches.workloads.get(key)
    }

    fn services(&self, pod: &Pod) -> Lookup<Vec<Service>> {
        self.watches.services.read(&pod.namespace, |services| services.selecting(pod))
    }

    fn network_policy_keys(&self, pod: &Pod) -> Lookup<Map> {
        self.watches.network_policies.read("", |policies| policies.keys(pod))
    }

    fn namespace_labels(&self, namespace: &str) -> Lookup<Option<Map>> {
        self.watches.namespaces.read("", |namespaces| namespaces.labels(namespace))
    }

    fn look_up(&self, query: &Query) -> Option<ebbtide_core::drain::Answer> {
        if let Err(error) = lookups::check_allowed(query, &self.config.allow.read) {
            return Some(Err(error));
        }
        match self.watches.lookups.read(&lookups::key(query), |watched| Lookup::Loaded(watched.answer())) {
            Lookup::Loaded(answer) => answer,
            Lookup::Loading | Lookup::Denied => None,
        }
    }

    fn is_shared(&self, claim: &str) -> Lookup<bool> {
        self.cluster.is_shared(claim)
    }

    fn may_relabel(&self) -> bool {
        self.config.allow.relabel_pods
    }

    fn fleet_size(&self) -> u32 {
        self.nodes.able_to_take_pods()
    }
}
