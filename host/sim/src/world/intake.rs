//! Notices: how they are issued, admitted and merged into a Drain.

use ebbtide_core::drain::{Outcome, Reason};
use ebbtide_core::notice::intake::{self, Home, Judgement, Ruling};
use ebbtide_core::preconditions;
use ebbtide_core::record::{Entry, Spec, merge};
use ebbtide_sdk::{Arrival, Duration, Fate, Hook, InstanceState, Notice, NoticeKind, Source, Terminate};

use super::{Event, World, heartbeats};
use crate::scenario::{NoticeSpec, applies};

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
        if spec.kind == NoticeKind::Eviction {
            self.begin_draining(server, &spec)
        } else {
            self.issue_as(server, &spec)
        }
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
                (LaunchHook, _) => format!("launch{}", "+".repeat(it.hooks.values().filter(|it| it.launching).count())),
                // No hook of the group has this name.
                _ if spec.disguised => "spot".into(),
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
                let name = notice.hook.as_ref().map_or("", |hook| &hook.name);
                self.open_hook(server, &notice.key, name, spec, fate.clone());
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
        if let Some(acts) = acts.filter(|acts| !spec.mistaken && withdrawn.is_none_or(|at| at >= *acts)) {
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

    /// `TerminateInstanceInAutoScalingGroup`, unless the daemon finds that it should not call it.
    pub(super) fn terminate(&mut self, server: usize, how: &Terminate) -> Result<(), Outcome> {
        let hooks = self.definitions(server);
        if self.is_running(server) || self.servers[server].is_in_standby() {
            preconditions::terminate(Some(&self.enrolment(server)))?;
        }
        if self.is_running(server) {
            preconditions::terminate_with_hooks(how, &hooks, &heartbeats::ownership(&hooks))?;
        }
        if how.decrement && self.group_of(server).active().any(|id| *id == self.servers[server].instance.id) {
            self.lower(&self.scenario.node[server].group.clone());
        }
        if self.is_running(server) {
            self.issue_as(server, &NoticeSpec { kind: NoticeKind::TerminationHook, ..NoticeSpec::default() });
        } else {
            if self.servers[server].is_in_standby() {
                self.servers[server].lifecycle = "Terminating";
            }
            self.go_down(server, &Fate::Terminate, None);
        }
        Ok(())
    }

    pub(super) fn deliver(&mut self, server: usize, entry: Entry) {
        self.servers[server].unrecorded.remove(&entry.notice.key);
        match self.admit(server, &entry) {
            Ruling::Record(admitted) if self.blind => {
                self.hold_unrecorded(server, *admitted);
                self.after(REDELIVERY, Event::Deliver(server, Box::new(entry)));
            }
            Ruling::Record(admitted) => self.merge(server, *admitted),
            Ruling::CannotTell(_) if self.blind || self.now < entry.notice.time + RETENTION => {
                self.after(REDELIVERY, Event::Deliver(server, Box::new(entry)));
            }
            Ruling::Another(why) | Ruling::CannotTell(why) => {
                let message = format!("{} notice: {why}", entry.notice.kind);
                self.log(Some(server), &Reason::NoticeIgnored.to_string(), message);
            }
            Ruling::Duplicate | Ruling::Stale(_) | Ruling::Ignored(_) => {}
        }
        self.sync_heartbeats(server);
    }

    pub(super) fn admit(&mut self, server: usize, entry: &Entry) -> Ruling {
        let it = &self.servers[server];
        if let Some(ruling) = intake::screen(entry, Home::default(), it.drain.as_ref().map(|(spec, it)| (spec, it))) {
            return ruling;
        }
        let node = self.seen_node(server);
        let arrival = Arrival {
            now: self.now,
            cluster: self.scenario.cluster.clone(),
            notice: entry.notice.clone(),
            node: node.present().cloned(),
            instance: Some(it.instance.clone()),
            instance_missing: false,
        };
        let (decision, lines) = self.policies.admit_logged(&arrival);
        let Judgement { ruling, ignored } = intake::judge(
            entry.clone(),
            &arrival,
            node.map(drop),
            it.drain.as_ref().map(|(spec, it)| (spec, it)),
            decision,
        );
        self.log_policies(server, lines);
        if let Some(message) = ignored.filter(|_| !self.blind) {
            self.log(Some(server), &Reason::NoticeIgnored.to_string(), message);
        }
        ruling
    }

    pub(super) fn merge(&mut self, server: usize, entry: Entry) {
        let (spec, status) = self.servers[server].drain.get_or_insert_default();
        let Ok(Some(patch)) = merge::patch(spec, status, &entry) else { return };
        let mut merged = serde_json::json!(spec);
        json_patch::merge(&mut merged, &patch);
        let Ok(merged) = serde_json::from_value(merged) else { return };
        *spec = Spec { deleted: spec.deleted, finalizer: spec.finalizer, ..merged };
        self.take_up(server);
        self.wake(server);
    }

    /// `kubectl delete drain`.
    pub fn delete_drain(&mut self, server: usize) {
        if let Some((spec, _)) = self.servers[server].drain.as_mut().filter(|_| !self.blind) {
            spec.deleted.get_or_insert(self.now);
            self.log(Some(server), "Operator", "deletes the Drain".into());
            self.collect_drain(server);
        }
    }

    /// A Drain that has been deleted goes once it has no finalizer.
    pub(super) fn collect_drain(&mut self, server: usize) {
        match self.servers[server].drain.take_if(|(spec, _)| spec.deleted.is_some() && !spec.finalizer) {
            Some(_) => self.drop_driver(server),
            None => self.wake(server),
        }
    }

    pub(super) fn cancel(&mut self, server: usize) {
        if let Some((spec, _)) = self.servers[server].drain.as_mut().filter(|_| !self.blind) {
            spec.cancel = true;
            self.log(Some(server), "Operator", "cancels the drain".into());
            self.wake(server);
        }
    }
}
