//! The daemon's heartbeats: which hooks each replica keeps alive, and what Auto Scaling says to their calls.

use std::collections::BTreeMap;

use ebbtide_core::drain::HookView;
use ebbtide_core::hook::{Call, Definition, Enrolment, Heartbeat, Ownership, Reply};
use ebbtide_core::notice::open_hooks;
use ebbtide_core::record::Entry;
use ebbtide_sdk::{Duration, Time};

use super::{Event, World};

/// From the start of a heartbeat to the answers to its first two calls. Later calls take no time.
const FIRST_ANSWERS: Duration = Duration::millis(60);
/// The ARN of the daemon's queue, which every hook targets that is not somebody else's.
const QUEUE: &str = "arn:aws:sqs:us-east-1:123456789012:ebbtide";

/// One hook's heartbeat in the daemon.
pub(super) struct Running {
    id: u64,
    pub machine: Heartbeat,
    /// When its next step is.
    due: Option<Time>,
}

/// The daemon's config lists the launch hook, so it has to list the others too.
pub(super) fn ownership(hooks: &[Definition]) -> Ownership {
    let ours = hooks.iter().filter(|hook| hook.target == QUEUE);
    Ownership { names: Some(ours.map(|hook| hook.name.clone()).collect()), queues: Vec::new() }
}

impl World {
    /// The hooks of the server's group, as `DescribeLifecycleHooks` gives them. Every group has the hook `drain`.
    pub(super) fn definitions(&self, server: usize) -> Vec<Definition> {
        let defined = self.servers[server].hooks.values().map(|hook| Definition {
            name: hook.name.clone(),
            terminating: !hook.launching,
            target: if hook.foreign { String::new() } else { QUEUE.into() },
            heartbeat_timeout: hook.timeout,
            global_timeout: hook.limit - hook.opened,
        });
        let usual =
            Definition { name: "drain".into(), terminating: true, target: QUEUE.into(), ..Definition::default() };
        let mut all: Vec<Definition> = defined.collect();
        all.extend(all.iter().all(|hook| hook.name != usual.name).then_some(usual));
        all
    }

    pub(super) fn enrolment(&self, server: usize) -> Enrolment {
        let (it, group) = (&self.servers[server], self.scenario.node[server].group.clone());
        Enrolment { instance_id: it.instance.id.clone(), group, state: it.lifecycle.into() }
    }

    /// Starts and stops heartbeats, so that there is one for each hook that is open by the leader's machine or by the
    /// stored Drain, and for each whose message is held.
    pub(super) fn sync_heartbeats(&mut self, server: usize) {
        let it = &self.servers[server];
        let needed = self.driver(server).map(|driver| &driver.needs.hooks);
        let open = it.drain.iter().flat_map(|(spec, status)| {
            open_hooks(spec, &status.notices)
                .chain(spec.notices.iter().filter(|(key, _)| needed.is_some_and(|it| it.contains(*key))))
        });
        let held = it.unrecorded.iter().filter(|(_, entry)| entry.notice.hook.is_some());
        let wanted: BTreeMap<&String, &Entry> = open.chain(held).collect();
        if wanted.keys().copied().eq(it.heartbeats.keys()) {
            return;
        }
        let wanted: BTreeMap<String, Entry> = wanted.into_iter().map(|(key, it)| (key.clone(), it.clone())).collect();
        self.servers[server].heartbeats.retain(|key, _| wanted.contains_key(key));
        for (key, entry) in wanted {
            if !self.servers[server].heartbeats.contains_key(&key) {
                let (id, due) = (self.number(), self.now + FIRST_ANSWERS);
                let machine = Heartbeat::new(entry, ownership(&self.definitions(server)), self.now);
                self.servers[server].heartbeats.insert(key.clone(), Running { id, machine, due: Some(due) });
                self.at(due, Event::CheckHook(server, id, key));
            }
        }
    }

    pub(super) fn hook_views(&self, server: usize) -> BTreeMap<String, HookView> {
        self.servers[server].heartbeats.iter().map(|(key, running)| (key.clone(), running.machine.view())).collect()
    }

    /// Steps a heartbeat, and answers its calls until it has no more.
    pub(super) fn check_hook(&mut self, server: usize, id: u64, key: String) {
        let is_due = |running: &Running| (running.id, running.due) == (id, Some(self.now));
        if !self.servers[server].heartbeats.get(&key).is_some_and(is_due) {
            return;
        }
        let Some(mut running) = self.servers[server].heartbeats.remove(&key) else { return };
        let before = running.machine.view();
        running.due = loop {
            let (calls, wake) = running.machine.step(self.now);
            if calls.is_empty() {
                break wake;
            }
            for call in calls {
                let reply = self.answer_heartbeat(server, &key, call);
                running.machine.finish(reply, self.now);
            }
        };
        let (due, changed) = (running.due, running.machine.view() != before);
        self.servers[server].heartbeats.insert(key.clone(), running);
        due.into_iter().for_each(|due| self.at(due, Event::CheckHook(server, id, key.clone())));
        if changed {
            self.wake(server);
        }
    }

    fn answer_heartbeat(&mut self, server: usize, key: &str, call: Call) -> Reply {
        match call {
            Call::Describe => Reply::Describe(Ok(self.definitions(server))),
            Call::Enrolment => Reply::Enrolment(Ok(Some(self.enrolment(server)))),
            Call::Beat => Reply::Beat(Ok(self.extend_hook(server, key))),
            Call::Instance => Reply::Instance(Some(self.servers[server].instance.state.clone())),
        }
    }
}
