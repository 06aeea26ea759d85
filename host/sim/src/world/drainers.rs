//! Another tool that drains a node, and the webhook that answers its evictions.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use ebbtide_core::drain::ClusterView;
use ebbtide_core::eviction::{self, Record};
use ebbtide_core::notice::intake::Ruling;
use ebbtide_core::record::{Ask, CLAIM_DEADLINE, DO_NOT_DISRUPT, DRAINER, Drainer, Entry};
use ebbtide_sdk::{Duration, Fate, NoticeKind, Pod, Taint, TaintEffect, Time};

use super::{Event, World};
use crate::scenario::NoticeSpec;

/// When a tool gives up whose scenario does not say.
const PATIENCE: Duration = Duration::minutes(30);
/// cluster-autoscaler's, for each pod.
const AUTOSCALER_PATIENCE: Duration = Duration::minutes(2);

/// A tool at work on one node.
pub struct Draining {
    pub tool: Drainer,
    pub since: Time,
    /// The UIDs of the pods that it has listed, each with how often the webhook has refused it in a row.
    pub pods: BTreeMap<String, u32>,
    /// No webhook holds its evictions.
    is_unheld: bool,
    gives_up: Time,
    deadline: Option<Time>,
    back_after: Option<Duration>,
    /// What the webhook's replica has yet to record.
    entry: Option<Entry>,
    asks: Tries,
}

/// By UID. A write takes them as they are when it is made.
pub type Tries = Rc<RefCell<BTreeMap<String, Ask>>>;

/// What the webhook makes of one try.
#[derive(Clone, Debug, PartialEq)]
pub enum Answered {
    Held(String),
    Admitted,
}

fn retry_interval(tool: Drainer) -> Duration {
    Duration::seconds(match tool {
        Drainer::Kubectl => 5,
        Drainer::Karpenter | Drainer::Autoscaler => 10,
        Drainer::Eks | Drainer::Other => 20,
    })
}

fn user(tool: Drainer) -> &'static str {
    match tool {
        Drainer::Kubectl => "operator",
        Drainer::Eks => "eks:node-manager",
        _ => "system:serviceaccount:kube-system:drainer",
    }
}

impl World {
    /// The tool marks the Node, and asks for all its pods but those of DaemonSets.
    pub(super) fn begin_draining(&mut self, server: usize, spec: &NoticeSpec) {
        let name = spec.details.get(DRAINER).map_or("kubectl", String::as_str);
        let tool = Drainer::ALL.into_iter().find(|it| it.to_string() == name).unwrap_or(Drainer::Kubectl);
        let (it, now) = (&mut self.servers[server], self.now);
        let Some(node) = it.node.as_mut().filter(|_| it.draining.is_none() && !self.blind) else { return };
        match tool.taint() {
            Some(key) => drop(node.taints.insert(key.into(), Taint::new("", TaintEffect::NoSchedule))),
            None => it.has_their_cordon |= !std::mem::replace(&mut node.cordoned, true),
        }
        let listed = it.pods.values().filter(|pod| !pod.mirror && !pod.controlled_by("DaemonSet"));
        let pods = BTreeMap::from_iter(listed.map(|pod| (pod.uid.clone(), 0)));
        let patience = if tool == Drainer::Autoscaler { AUTOSCALER_PATIENCE } else { PATIENCE };
        let gives_up = now + spec.withdrawn_at.map_or(patience, |at| at - spec.at);
        let (deadline, back_after) = (spec.deadline.map(|span| now + span), spec.back_after);
        it.draining = Some(Draining {
            tool,
            since: now,
            pods,
            is_unheld: spec.unheld,
            gives_up,
            deadline,
            back_after,
            entry: None,
            asks: Tries::default(),
        });
        self.log(Some(server), "Drainer", format!("{tool} begins to drain the node"));
        deadline.into_iter().for_each(|at| self.at(at, Event::Down(server, now, Fate::Terminate, None)));
        self.node_changed(server);
        self.retry_evictions(server);
    }

    /// Has it try each pod that is left, unless its drain is over.
    pub(super) fn retry_evictions(&mut self, server: usize) {
        let it = &mut self.servers[server];
        // Its tries do not get through, so to the webhook the next one begins a new attempt.
        if let Some(draining) = it.draining.as_mut().filter(|it| self.blind && it.tool != Drainer::Eks) {
            draining.pods.values_mut().for_each(|refusals| *refusals = 0);
        }
        let it = &self.servers[server];
        let Some(draining) = &it.draining else { return };
        let (tool, left) = (draining.tool, Vec::from_iter(draining.pods.keys().filter_map(|uid| it.pods.get(uid))));
        let is_marked = it.node.as_ref().is_some_and(|node| tool.has_marked(node));
        if !self.blind && (left.is_empty() || !is_marked || draining.gives_up <= self.now) {
            return self.end_draining(server, left.is_empty() && is_marked);
        }
        let is_spared = |pod: &Pod| tool == Drainer::Karpenter && pod.annotation(DO_NOT_DISRUPT) == Some("true");
        let wanted = left.iter().filter(|pod| pod.stops_by.is_none() && !is_spared(pod));
        for uid in Vec::from_iter(wanted.map(|pod| pod.uid.clone())) {
            self.after(Duration::ZERO, Event::TryEviction(server, uid));
        }
        self.after(retry_interval(tool), Event::RetryEvictions(server));
    }

    /// A tool that taints ends the node or takes its taint off. One that cordons leaves the cordon, unless the scenario says.
    fn end_draining(&mut self, server: usize, is_empty: bool) {
        let Some(Draining { tool, back_after, .. }) = self.servers[server].draining.take() else { return };
        self.log(
            Some(server),
            "Drainer",
            format!("{tool} {}", if is_empty { "has emptied the node" } else { "gives up" }),
        );
        match (tool.taint(), is_empty) {
            (Some(_), true) => {
                self.after(Duration::ZERO, Event::Down(server, self.now, Fate::Terminate, None));
                self.after(Duration::ZERO, Event::RemoveNode(server));
            }
            (Some(key), false) => {
                self.servers[server].node.iter_mut().for_each(|node| drop(node.taints.remove(key)));
                self.node_changed(server);
            }
            (None, true) if tool == Drainer::Eks => {
                self.issue_as(server, &NoticeSpec { kind: NoticeKind::TerminationHook, ..NoticeSpec::default() });
            }
            (None, _) if self.servers[server].has_their_cordon => {
                back_after.into_iter().for_each(|span| self.after(span, Event::Uncordon(server)));
            }
            (None, _) => {}
        }
    }

    /// `None` if the try does not get as far as the webhook.
    pub fn try_eviction(&mut self, server: usize, uid: &str) -> Option<Answered> {
        let pod = self.servers[server].pods.get(uid).filter(|_| !self.blind)?.clone();
        let Some(refusal) = self.ask_webhook(server, &pod) else {
            // Its budget may refuse it now. Only EKS counts that together with the webhook's refusals.
            if let Some(draining) = self.servers[server].draining.as_mut().filter(|it| it.tool != Drainer::Eks) {
                draining.pods.insert(uid.into(), 0);
            }
            self.stop_pod(server, uid, None, false);
            return Some(Answered::Admitted);
        };
        *self.servers[server].draining.as_mut()?.pods.get_mut(uid)? += 1;
        Some(Answered::Held(refusal))
    }

    fn ask_webhook(&mut self, server: usize, pod: &Pod) -> Option<String> {
        let (it, now, none) = (&self.servers[server], self.now, Default::default());
        let (draining, node) = it.draining.as_ref().filter(|it| !it.is_unheld).zip(it.node.as_ref())?;
        let is_paused = self.brakes().pause.is_some_and(|pause| pause.is_in_force(now));
        let drainer = eviction::drainer(node, user(draining.tool)).filter(|_| !is_paused && eviction::can_help(pod))?;
        let (spec, status) = it.drain.as_ref().unwrap_or(&none);
        let mut entry = Record { spec, status }.notice(&it.instance.id, drainer, user(draining.tool), false, now);
        entry.notice.deadline = entry.notice.deadline.or(draining.deadline);
        entry.notice.details.extend(draining.deadline.map(|deadline| (CLAIM_DEADLINE.into(), deadline.to_string())));
        if let Some(known) = draining.entry.as_ref().filter(|it| it.notice.key == entry.notice.key) {
            entry = known.clone();
        } else if !spec.notices.contains_key(&entry.notice.key) {
            let Ruling::Record(admitted) = self.admit(server, &entry) else { return None };
            entry = *admitted;
        }
        let it = &mut self.servers[server];
        let (draining, (spec, status)) = (it.draining.as_mut()?, it.drain.as_ref().unwrap_or(&none));
        let answer = Record { spec, status }.answer(pod, &entry.notice, draining.asks.borrow().get(&pod.uid), now);
        draining.asks.borrow_mut().insert(pod.uid.clone(), answer.ask?);
        let asks = draining.asks.clone();
        draining.entry = Some(entry.clone());
        let lag = self.network.lag();
        self.after(lag, Event::RecordAsks(server, Box::new(entry), asks));
        answer.refusal
    }

    pub(super) fn record_asks(&mut self, server: usize, entry: Entry, asks: &Tries) {
        if self.blind {
            return;
        }
        self.merge(server, entry);
        let Some((spec, status)) = &mut self.servers[server].drain else { return };
        let Some(patch) = (Record { spec, status }).patch(&asks.borrow(), self.now) else { return };
        let mut merged = serde_json::json!(spec.evictions);
        json_patch::merge(&mut merged, &patch);
        spec.evictions = serde_json::from_value(merged).unwrap_or_default();
        self.wake(server);
    }
}
