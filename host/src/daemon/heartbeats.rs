//! Runs the core's heartbeats: one task for each hook, which needs nothing but Auto Scaling.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use ebbtide_core::drain::{HookView, Outcome};
use ebbtide_core::hook::{Call, Enrolment, Heartbeat, Reply, Unanswered};
use ebbtide_sdk::{Hook, HookResult, HookState, Time};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info_span, warn};

use super::{Aws, Daemon};
use crate::aws::AwsError;
use crate::aws::groups::{self, Action};
use crate::clock;
use crate::metrics::METRICS;
use crate::record::Entry;

/// Heartbeats at once, so that a storm's do not all fall into the same instant.
static BEATS: Semaphore = Semaphore::const_new(16);

/// The hooks that this replica keeps alive, by instance and notice key.
#[derive(Default)]
pub struct Heartbeats(Mutex<HashMap<(String, String), Weak<LiveHook>>>);

/// A hook that is kept alive until the last of these is dropped.
pub struct LiveHook {
    shared: Arc<Beating>,
    /// Without AWS there is none, and no hook is ours.
    task: Option<AbortOnDropHandle<()>>,
}

struct Beating {
    instance: String,
    hook: Hook,
    machine: Mutex<Heartbeat>,
}

impl LiveHook {
    /// This notice's hook, whose heartbeat is started if it has none.
    pub fn of(daemon: &Arc<Daemon>, entry: &Entry) -> Arc<Self> {
        let key = (entry.notice.instance_id.clone(), entry.notice.key.clone());
        let mut all = daemon.heartbeats.0.lock();
        if let Some(live) = all.get(&key).and_then(Weak::upgrade) {
            return live;
        }
        let machine = Mutex::new(Heartbeat::new(entry.clone(), groups::ownership(&daemon.config), clock::now()));
        let shared =
            Arc::new(Beating { instance: key.0.clone(), hook: entry.notice.hook.clone().unwrap_or_default(), machine });
        let span = info_span!(parent: None, "hook", instance = key.0, name = shared.hook.name);
        let spawn = || AbortOnDropHandle::new(tokio::spawn(shared.clone().run(daemon.clone()).instrument(span)));
        let live = Arc::new(Self { task: daemon.aws.is_some().then(spawn), shared });
        if all.len() == all.capacity() {
            all.retain(|_, live| live.strong_count() > 0);
        }
        all.insert(key, Arc::downgrade(&live));
        live
    }

    pub fn view(&self) -> HookView {
        match self.task {
            Some(_) => self.shared.machine.lock().view(),
            None => HookView { state: HookState::Foreign, expires: None },
        }
    }

    /// Completes the hook.
    pub async fn answer(&self, aws: &Aws, result: &HookResult) -> Result<Outcome, AwsError> {
        let Beating { instance, hook, machine } = &*self.shared;
        let token = machine.lock().token().map(String::from);
        if aws.groups.complete(Action { instance, hook, token: token.as_deref() }, result).await? {
            return Ok(Outcome::Done);
        }
        let enrolment = self.shared.enrolment(aws).await;
        Ok(machine.lock().answer_denied(&enrolment, clock::now()))
    }
}

/// Counts a hook as waiting for as long as it lives.
struct Counted;

impl Counted {
    fn new() -> Self {
        METRICS.hooks_waiting.inc();
        Self
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        METRICS.hooks_waiting.dec();
    }
}

fn unanswered(error: AwsError, what: &str) -> Unanswered {
    warn!(%error, "{what}");
    if error.is_denial() { Unanswered::Forbidden } else { Unanswered::Failed }
}

impl Beating {
    async fn run(self: Arc<Self>, daemon: Arc<Daemon>) {
        let Some(aws) = &daemon.aws else { return };
        let (mut calls, mut shown, mut counted) = (FuturesUnordered::new(), HookView::default(), None);
        loop {
            let ((due, wake), view, ours, ended) = {
                let mut machine = self.machine.lock();
                (machine.step(clock::now()), machine.view(), machine.is_ours(), machine.has_ended())
            };
            if std::mem::replace(&mut shown, view) != shown {
                let _ = daemon.changes.send(Some(self.instance.clone()));
            }
            if ended {
                return;
            }
            if ours {
                counted.get_or_insert_with(Counted::new);
            }
            calls.extend(due.into_iter().map(|call| self.call(aws, call)));
            tokio::select! {
                Some(reply) = calls.next() => self.machine.lock().finish(reply, clock::now()),
                () = clock::sleep_until(wake.unwrap_or(Time::MAX)) => {}
            }
        }
    }

    async fn call(&self, aws: &Aws, call: Call) -> Reply {
        match call {
            Call::Describe => {
                let hooks = aws.groups.definitions(&self.hook.group).await;
                Reply::Describe(hooks.map_err(|error| unanswered(error, "cannot read the group's hooks")))
            }
            Call::Enrolment => Reply::Enrolment(self.enrolment(aws).await),
            Call::Beat => {
                let (_turn, token) = (BEATS.acquire().await, self.machine.lock().token().map(String::from));
                let action = Action { instance: &self.instance, hook: &self.hook, token: token.as_deref() };
                Reply::Beat(aws.groups.heartbeat(action).await.map_err(|error| unanswered(error, "a heartbeat failed")))
            }
            Call::Instance => {
                let found = aws.instances.look_up(&self.instance).await.ok().flatten();
                Reply::Instance(found.map(|instance| instance.state.clone()))
            }
        }
    }

    async fn enrolment(&self, aws: &Aws) -> Result<Option<Enrolment>, Unanswered> {
        let found = aws.groups.enrolment(&self.instance).await;
        found.map_err(|error| unanswered(error, "cannot ask Auto Scaling about the instance"))
    }
}
