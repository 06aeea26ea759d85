//! Notices: how they are issued, admitted and merged into a Drain.

use ebbtide_sdk::{Arrival, Duration, Fate, Hook, InstanceState, Notice, NoticeKind, Owner, Source};

use super::{Event, World};
use crate::scenario::{NoticeSpec, applies};
use ebbtide_core::drain::{Outcome, Reason};
use ebbtide_core::record::{Entry, merge};

const SPOT_WARNING: Duration = Duration::minutes(2);
/// Far enough ahead for the bundled policy to schedule the drain.
const MAINTENANCE_WARNING: Duration = Duration::hours(2);
/// How soon a notice that could not be dealt with is tried again, and for how long if nobody can tell whose it is.
const REDELIVERY: Duration = Duration::seconds(5);
const RETENTION: Duration = Duration::minutes(5);

impl World {
    pub(super) fn plan_notices(&mut self) {
        for (index, spec) in self.scenario.notice.clone().iter().enumerate() {
            for server in 0..self.servers.len() {
                if applies(&spec.node, &self.servers[server].story.name) {
                    self.after(spec.at, Event::Issue(server, index));
                }
            }
        }
    }

    pub(super) fn issue(&mut self, server: usize, index: usize) {
        let spec = self.scenario.notice[index].clone();
        self.servers[server].story.noticed.get_or_insert(self.now);
        self.issue_as(server, &spec);
    }

    pub(super) fn issue_as(&mut self, server: usize, spec: &NoticeSpec) {
        use NoticeKind::*;
        let it = &self.servers[server];
        let possible = match spec.kind {
            TerminationHook => self.is_running(server) && it.lifecycle != "Terminating:Proceed",
            LaunchHook => self.is_running(server) && it.lifecycle == "InService",
            Spot | CapacityReclaim | Rebalance | Stopping => self.is_running(server),
            _ => ![InstanceState::ShuttingDown, InstanceState::Terminated].contains(&it.instance.state),
        };
        if !possible {
            return;
        }
        let (usual_fate, usual_warning) = match spec.kind {
            Spot | CapacityReclaim => (Fate::Terminate, Some(SPOT_WARNING)),
            Maintenance => (Fate::Reboot, Some(MAINTENANCE_WARNING)),
            TerminationHook | Terminated => (Fate::Terminate, None),
            Stopping => (Fate::Stop, None),
            _ => (Fate::Unknown, None),
        };
        // A second hook is one more stop on the same way.
        let first = it.hooks.values().find(|hook| hook.waiting && !hook.launching && spec.kind == TerminationHook);
        let fate = first.map(|hook| hook.fate.clone()).or(spec.fate.clone()).unwrap_or(usual_fate);
        let warning = spec.deadline.or(usual_warning);
        let hook = matches!(spec.kind, TerminationHook | LaunchHook).then(|| Hook {
            name: match (&spec.kind, it.hooks.values().filter(|hook| !hook.launching).count()) {
                (LaunchHook, _) => "launch".into(),
                (_, 0) => "drain".into(),
                (_, earlier) => format!("drain-{}", earlier + 1),
            },
            group: self.scenario.node[server].group.clone(),
            destination: (fate == Fate::Stop).then(|| "WarmPool".into()),
            ..Hook::default()
        });
        let notice = Notice {
            deadline: warning.map(|warning| self.now + warning),
            hook,
            details: spec.details.clone(),
            ..self.notice(server, spec.kind.clone(), fate.clone())
        };
        let mut acts = match spec.kind {
            TerminationHook if spec.disguised => Some(SPOT_WARNING),
            TerminationHook | LaunchHook => {
                self.open_hook(server, &notice.key, spec, fate.clone());
                None
            }
            Stopping | Terminated => Some(Duration::ZERO),
            _ => warning,
        };
        if let Some(moved) = spec.moved_at.map(|at| at - spec.at).filter(|moved| Some(*moved) < acts) {
            acts = acts.map(|acts| acts + spec.moved_by);
            let (time, deadline) = (self.now + moved, acts.map(|acts| self.now + acts));
            self.send(server, moved, Notice { time, deadline, ..notice.clone() }.into());
        }
        let withdrawn = spec.withdrawn_at.map(|at| at - spec.at);
        if let Some(acts) = acts.filter(|acts| withdrawn.is_none_or(|withdrawn| withdrawn >= *acts)) {
            self.after(acts, Event::Down(server, self.now, fate, spec.back_after));
        }
        if let Some(withdrawn) = withdrawn {
            self.send(server, withdrawn.max(spec.late), Entry { withdrawn: true, ..notice.clone().into() });
        }
        self.send(server, spec.late, notice.into());
    }

    fn notice(&mut self, server: usize, kind: NoticeKind, fate: Fate) -> Notice {
        Notice {
            key: format!("{kind}-{}", self.number()),
            instance_id: self.servers[server].instance.id.clone(),
            source: if kind == NoticeKind::Request { Source::Operator } else { Source::Queue },
            time: self.now,
            kind,
            fate,
            ..Notice::default()
        }
    }

    fn send(&mut self, server: usize, late: Duration, entry: Entry) {
        for delay in self.network.deliveries(&entry) {
            self.after(late + delay, Event::Deliver(server, Box::new(entry.clone())));
        }
    }

    pub(super) fn announce_state(&mut self, server: usize) {
        let (kind, fate) = match self.servers[server].instance.state {
            InstanceState::Stopping | InstanceState::Stopped => (NoticeKind::Stopping, Fate::Stop),
            InstanceState::ShuttingDown | InstanceState::Terminated => (NoticeKind::Terminated, Fate::Terminate),
            _ => (NoticeKind::Running, Fate::Unknown),
        };
        let notice = self.notice(server, kind, fate);
        self.send(server, Duration::ZERO, notice.into());
    }

    /// `TerminateInstanceInAutoScalingGroup`, in a group that has a termination hook.
    pub(super) fn terminate(&mut self, server: usize) -> Outcome {
        if !self.is_running(server) {
            self.go_down(server, &Fate::Terminate, None);
        } else if !self.servers[server].lifecycle.starts_with("Terminating") {
            self.issue_as(server, &NoticeSpec { kind: NoticeKind::TerminationHook, ..NoticeSpec::default() });
        }
        Outcome::Done
    }

    pub(super) fn deliver(&mut self, server: usize, mut entry: Entry) {
        let (it, key) = (&self.servers[server], entry.notice.key.clone());
        let ages = !matches!(entry.notice.kind, NoticeKind::Request | NoticeKind::LaunchHook);
        let duplicate = it.drain.as_ref().is_some_and(|(spec, status)| merge::is_duplicate(spec, status, &entry));
        if duplicate || ages && entry.notice.time < it.instance.launched {
            return;
        }
        if self.blind {
            // The replica that holds the message keeps the hook alive meanwhile.
            self.keep_hook(server, &key, true);
            return self.after(REDELIVERY, Event::Deliver(server, Box::new(entry)));
        }
        let decision = self.policies.admit(&Arrival {
            now: self.now,
            cluster: self.scenario.cluster.clone(),
            notice: entry.notice.clone(),
            node: it.node.clone(),
            instance: Some(it.instance.clone()),
            instance_missing: false,
        });
        let (admission, known) = (decision.answer, it.drain.as_ref().map(|(spec, _)| spec.notices.contains_key(&key)));
        if admission.owner == Owner::CannotTell && self.now < entry.notice.time + RETENTION {
            return self.after(REDELIVERY, Event::Deliver(server, Box::new(entry)));
        }
        (entry.ignored, entry.admitted_by) = (!admission.act, decision.authors);
        let ours = admission.owner == Owner::Ours;
        if known != Some(true) && (entry.ignored || !ours) {
            let message = format!("{} notice: {}", entry.notice.kind, admission.reason);
            self.log(Some(server), &Reason::NoticeIgnored.to_string(), message);
        }
        let tells_of_return = entry.notice.kind == NoticeKind::Running && known.is_some();
        if !ours {
            self.keep_hook(server, &key, false);
        } else if known == Some(true) || tells_of_return || !entry.ignored || entry.notice.hook.is_some() {
            self.merge(server, entry);
        }
    }

    fn merge(&mut self, server: usize, entry: Entry) {
        let (spec, status) = self.servers[server].drain.get_or_insert_default();
        let Ok(Some(patch)) = merge::patch(spec, status, &entry) else { return };
        let mut merged = serde_json::json!(spec);
        json_patch::merge(&mut merged, &patch);
        let Ok(merged) = serde_json::from_value(merged) else { return };
        *spec = merged;
        self.keep_hook(server, &entry.notice.key, true);
        self.take_up(server);
        self.stir(server);
    }

    pub(super) fn cancel(&mut self, server: usize) {
        if let Some((spec, _)) = self.servers[server].drain.as_mut().filter(|_| !self.blind) {
            spec.cancel = true;
            self.log(Some(server), "Operator", "cancels the drain".into());
            self.stir(server);
        }
    }
}
