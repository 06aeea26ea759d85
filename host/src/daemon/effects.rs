//! Performs the machine's effects through the adapters.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ebbtide_core::fence::{Fence, Refusal};
use ebbtide_core::group::ScalingGroup;
use ebbtide_core::preconditions;
use ebbtide_core::request::{LocalVolume, NOT_ALLOWED};
use ebbtide_sdk::{Node, Terminate};
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::{Semaphore, watch};
use tracing::debug;

use super::heartbeats::LiveHook;
use super::{Aws, Daemon, Term};
use crate::actions::Call;
use crate::aws::{AwsError, balancers, groups, standby};
use crate::cluster::api::{ApiError, Lane};
use crate::cluster::drains::Stored;
use crate::cluster::relabel::{Relabeller, refusal};
use crate::cluster::scheduling::HOSTNAME;
use crate::cluster::{jobs, nodes, pods, room};
use crate::record::{Status, TargetRef};
use ebbtide_core::drain::{Effect, Outcome, RunOrder, Task};

/// The longest that an eviction waits for the answers to earlier ones.
const SLOW_START: Duration = Duration::from_millis(100);

/// What a driver hears back.
pub enum Answer {
    /// Boxed, since each driver's channel keeps room for 32.
    Outcome(Box<(Task, Outcome)>),
    /// Another leader has written the Drain, so this machine's status is out of date.
    Overtaken,
}

impl Answer {
    pub fn is_of_eviction(&self) -> bool {
        matches!(self, Self::Outcome(ended) if ended.0.is_eviction())
    }
}

/// Performs one driver's effects.
#[derive(Clone)]
pub struct Performer(Arc<Caller>);

struct Caller {
    daemon: Arc<Daemon>,
    instance: String,
    fence: Mutex<Fence>,
    /// Whether a brake holds the drain.
    held: watch::Sender<bool>,
    answers: UnboundedSender<Answer>,
    /// Evictions start slowly: one, and then two more for each answer. Sent all at once, they would race each other for
    /// their budgets and for the API server's time, and the first pod would wait for the last.
    evictions: Semaphore,
    refused_by_elb: AtomicBool,
}

fn done<T, E: Display>(result: Result<T, E>) -> Outcome {
    result.map_or_else(failed, |_| Outcome::Done)
}

fn failed(error: impl Display) -> Outcome {
    Outcome::Failed(error.to_string())
}

fn done_if(finished: bool) -> Outcome {
    if finished { Outcome::Done } else { Outcome::NotYet }
}

fn patch_outcome(error: ApiError) -> Outcome {
    refusal(&error).map_or_else(|| failed(error), Outcome::Refused)
}

/// A budget, a webhook or two budgets on one pod turn an eviction down. No answer, an overload, an expired token or a lost
/// race does not, and must not lead to a deletion.
fn pod_outcome(result: Result<(), ApiError>) -> Outcome {
    let is_passing = |error: &ApiError| {
        error.throttled || matches!(error.code, 401 | 408 | 409) || error.message.starts_with("etcdserver:")
    };
    match result {
        Err(error) if (400..=500).contains(&error.code) && !is_passing(&error) => Outcome::Refused(error.message),
        other => done(other),
    }
}

impl Performer {
    pub fn new(daemon: Arc<Daemon>, term: &Term, drain: &Stored, answers: UnboundedSender<Answer>) -> Self {
        Self(Arc::new(Caller {
            daemon,
            instance: drain.instance_id.clone(),
            fence: Mutex::new(Fence::new(term.name.clone(), drain.status())),
            held: watch::Sender::new(false),
            answers,
            evictions: Semaphore::new(1),
            refused_by_elb: false.into(),
        }))
    }

    pub fn set_held(&self, held: bool) {
        self.0.held.send_if_modified(|current| std::mem::replace(current, held) != held);
    }

    /// The future that performs the effect and answers it.
    pub fn perform(
        &self,
        task: Task,
        effect: Effect,
        urgent: bool,
        drain: &Arc<Stored>,
        hooks: &BTreeMap<String, Arc<LiveHook>>,
    ) -> impl Future<Output = ()> + use<> {
        let (shared, work) = (self.0.clone(), self.work(effect, urgent, drain.clone(), hooks));
        async move {
            let outcome = AssertUnwindSafe(work).catch_unwind().await;
            let outcome = outcome.unwrap_or_else(|_| Outcome::Failed("an internal error, which the log shows".into()));
            if let Outcome::Failed(error) = &outcome {
                debug!(?task, error, "a call failed");
            }
            let _ = shared.answers.send(Answer::Outcome(Box::new((task, outcome))));
        }
    }

    /// Each effect is boxed by itself, so that thousands of evictions are not each as large as the largest.
    fn work(
        &self,
        effect: Effect,
        urgent: bool,
        drain: Arc<Stored>,
        hooks: &BTreeMap<String, Arc<LiveHook>>,
    ) -> BoxFuture<'static, Outcome> {
        let (it, daemon) = (self.0.clone(), self.0.daemon.clone());
        let (lane, pod_lane) = (Lane::Control { urgent }, Lane::Pods { urgent });
        match effect {
            Effect::Store(status) => async move { done(it.store(lane, &drain, &status).await) }.boxed(),
            Effect::Plan(input) => {
                async move { Outcome::Planned(Box::new(daemon.policies.plan(*input).await)) }.boxed()
            }
            Effect::Mark { node, add, remove } => async move {
                let marked = daemon.nodes.mark(&daemon.api, lane, &node, &add, &remove).await;
                let is_there = daemon.nodes.mirror.get(&node.name).is_some_and(|it| it.uid == node.uid);
                if is_there || !daemon.nodes.mirror.is_synced() { done(marked) } else { Outcome::Done }
            }
            .boxed(),
            Effect::Evict { pod, grace } => async move {
                let _turn = tokio::time::timeout(SLOW_START, it.evictions.acquire()).await;
                let outcome = it.unless_held(pods::evict(&daemon.api, pod_lane, &pod, grace)).await;
                it.evictions.add_permits(1);
                outcome
            }
            .boxed(),
            Effect::Delete { pod, grace } => {
                async move { it.unless_held(pods::delete(&daemon.api, pod_lane, &pod, grace)).await }.boxed()
            }
            Effect::Admit(arrival) => {
                async move { Outcome::Admitted(Box::new(daemon.policies.admit(*arrival).await)) }.boxed()
            }
            Effect::ReadNode => {
                async move { done(daemon.nodes.refresh(&daemon.api, lane, &it.instance).await) }.boxed()
            }
            Effect::HealthChecks { group } => async move {
                let answer = |group: Option<ScalingGroup>| {
                    Outcome::Listed(group.filter(|it| it.elb_health_checks).map(|it| it.balancers).unwrap_or_default())
                };
                it.on_aws(async |aws| it.read_group(aws, group, answer).await).await
            }
            .boxed(),
            Effect::Finalizer(present) => {
                async move { done(daemon.drains.set_finalizer(&daemon.api, lane, &drain, present).await) }.boxed()
            }
            Effect::ReadPod(pod) => async move {
                match pods::get(&daemon.api, pod_lane, &pod).await {
                    Ok(Some(it)) if it.metadata.deletion_timestamp.is_none() => Outcome::Refused("it runs on".into()),
                    other => done(other.map(drop)),
                }
            }
            .boxed(),
            Effect::ListPods { node } => async move {
                match pods::list(&daemon.api, pod_lane, &node).await {
                    Ok(pods) => Outcome::Listed(pods.into_iter().map(|pod| pod.uid).collect()),
                    Err(error) => failed(error),
                }
            }
            .boxed(),
            Effect::Deregister(target) => async move {
                it.on_aws(async |aws| Ok(done(aws.balancers.deregister(&it.instance, &target).await))).await
            }
            .boxed(),
            Effect::Register(target) => {
                async move { it.on_aws(async |aws| it.register(aws, &target).await).await }.boxed()
            }
            Effect::DryRunEviction(pod) => {
                async move { it.unless_held(pods::dry_run_eviction(&daemon.api, pod_lane, &pod)).await }.boxed()
            }
            Effect::RemoveLabels { pod, keys, sibling, keep_karpenter_off } => async move {
                let (_unswept, relabeller) =
                    (daemon.sweep.read().await, Relabeller { api: &daemon.api, lane: pod_lane, pod: &pod });
                match (relabeller.remove(&keys, keep_karpenter_off).await, &sibling) {
                    (Ok(outcome @ (Outcome::Done | Outcome::Gone)), Some(pod)) => {
                        Relabeller { pod, ..relabeller }.touch().await.map_or_else(failed, |()| outcome)
                    }
                    (Ok(outcome), _) => outcome,
                    (Err(error), _) => patch_outcome(error),
                }
            }
            .boxed(),
            Effect::RestoreTraffic(pod) => async move {
                let restored = Relabeller { api: &daemon.api, lane: pod_lane, pod: &pod }.restore_traffic().await;
                restored.map_or_else(patch_outcome, |was_out| was_out.map_or(Outcome::Gone, |_| Outcome::Done))
            }
            .boxed(),
            Effect::RestoreLabels(pod) => async move {
                let restored = Relabeller { api: &daemon.api, lane: pod_lane, pod: &pod }.restore().await;
                restored.map_or_else(patch_outcome, done_if)
            }
            .boxed(),
            Effect::Annotate { pod, from, to } => async move {
                if let Err(cause) = to.keys().try_for_each(|key| daemon.config.allow.check_annotation(key)) {
                    return Outcome::Refused(cause);
                }
                pods::annotate(&daemon.api, pod_lane, &pod, &from, &to)
                    .await
                    .map_or_else(patch_outcome, |()| Outcome::Done)
            }
            .boxed(),
            Effect::ReadGroup(_) | Effect::EnterStandby | Effect::Shrink { .. } if !daemon.config.allow.terminate => {
                std::future::ready(Outcome::Refused(NOT_ALLOWED.into())).boxed()
            }
            Effect::ReadGroup(name) => async move {
                let answer = |group: Option<ScalingGroup>| Outcome::Group(group.map(Box::new));
                it.on_aws(async |aws| it.read_group(aws, name, answer).await).await
            }
            .boxed(),
            Effect::EnterStandby => {
                async move { it.on_aws(async |aws| standby::enter(&aws.groups, &it.instance).await).await }.boxed()
            }
            Effect::ExitStandby => {
                async move { it.on_aws(async |aws| standby::exit(&aws.groups, &it.instance).await).await }.boxed()
            }
            Effect::Shrink { group, surplus } => {
                async move { it.on_aws(async |aws| standby::shrink(&aws.groups, &group, &surplus).await).await }.boxed()
            }
            Effect::ListLocalVolumes { node } => async move {
                match daemon.local_volumes(lane, &node).await {
                    Ok(volumes) => Outcome::LocalVolumes(volumes),
                    Err(error) if error.code == 403 => Outcome::Refused(error.message),
                    Err(error) => failed(error),
                }
            }
            .boxed(),
            Effect::FindRoom { node, pods } => async move {
                let search = room::Search::new(&daemon.api, &daemon.nodes, &daemon.cluster);
                search.stranded(&node, &pods).await.map_or_else(failed, Outcome::Stranded)
            }
            .boxed(),
            Effect::Account(account, uncounted) => async move {
                super::accounts::give(&daemon, &account, &uncounted).await;
                Outcome::Done
            }
            .boxed(),
            Effect::ReadJob(key) => async move {
                match jobs::failure(&daemon.api, pod_lane, &key).await {
                    Ok(failure) => failure.map_or(Outcome::Done, Outcome::JobFailed),
                    Err(error) if matches!(error.code, 403 | 404) => Outcome::Refused(error.message),
                    Err(error) => failed(error),
                }
            }
            .boxed(),
            Effect::Answer { key, result } => {
                let hook = hooks.get(&key).cloned();
                async move {
                    let Some(hook) = hook else { return Outcome::NotYet };
                    it.on_aws(async |aws| hook.answer(aws, &result).await).await
                }
                .boxed()
            }
            Effect::Run(order) => async move { it.run(*order, &drain).await }.boxed(),
            Effect::Inspect { lifecycle } => {
                async move { it.on_aws(async |aws| it.inspect(aws, lifecycle).await).await }.boxed()
            }
            Effect::Terminate(how) => async move { it.on_aws(async |aws| it.terminate(aws, &how).await).await }.boxed(),
            Effect::DeleteNode(node) => async move { done(nodes::delete(&daemon.api, lane, &node).await) }.boxed(),
            Effect::Forget => async move { done(daemon.drains.forget(&daemon.api, lane, &drain).await) }.boxed(),
        }
    }
}

impl Daemon {
    async fn local_volumes(&self, lane: Lane, name: &str) -> Result<Vec<LocalVolume>, ApiError> {
        let (volumes, pods) =
            tokio::try_join!(self.volumes.fresh(&self.api, lane), pods::list_as(&self.api, lane, name, |pod| pod))?;
        // Few are looked at, unless a volume turns out to be tied to this one.
        let nodes = Vec::from_iter(self.nodes.mirror.all().into_iter().map(|it| LazyLock::new(move || it.node())));
        // A Node that has been deleted is still named by its volumes.
        let gone = Node { name: name.into(), labels: [(HOSTNAME.into(), name.into())].into(), ..Node::default() };
        let node = self.nodes.mirror.get(name).map_or(gone, |it| it.node());
        Ok(volumes.lost_with(&self.api, lane, &node, &nodes, &pods).await)
    }
}

impl Caller {
    async fn on_aws(&self, work: impl AsyncFnOnce(&Aws) -> Result<Outcome, AwsError>) -> Outcome {
        match &self.daemon.aws {
            None => Outcome::Refused("the daemon runs without AWS".into()),
            Some(_) if !self.daemon.leads() => Outcome::Failed("this replica no longer leads".into()),
            Some(aws) => work(aws).await.unwrap_or_else(|error| Outcome::Failed(error.to_string())),
        }
    }

    /// In a storm, a call that stops a pod can queue for seconds, and a pause must not wait for that.
    async fn unless_held(&self, stop: impl Future<Output = Result<(), ApiError>>) -> Outcome {
        let mut held = self.held.subscribe();
        tokio::select! {
            biased;
            _ = held.wait_for(|held| *held) => Outcome::NotYet,
            result = stop => pod_outcome(result),
        }
    }

    async fn store(&self, lane: Lane, drain: &Stored, status: &Status) -> Result<(), ApiError> {
        let Daemon { api, drains, .. } = &*self.daemon;
        loop {
            let mut stamped = Box::new(status.clone());
            self.fence.lock().stamp(&mut stamped);
            if drains.store(api, lane, drain, stamped).await? {
                self.fence.lock().written();
                return Ok(());
            }
            let fresh = drains.refresh(api, lane, &self.instance).await?.filter(|fresh| fresh.uid == drain.uid);
            let refusal = self.fence.lock().refused(fresh.as_ref().map(|fresh| fresh.status()));
            match refusal {
                Refusal::Behind => {}
                Refusal::Invalid => return Err(ApiError::unanswered("the status was refused")),
                Refusal::Overtaken => {
                    let _ = self.answers.send(Answer::Overtaken);
                    return Err(ApiError::unanswered("another leader has written the Drain"));
                }
            }
        }
    }

    async fn read_group(
        &self,
        aws: &Aws,
        name: Option<String>,
        answer: fn(Option<ScalingGroup>) -> Outcome,
    ) -> Result<Outcome, AwsError> {
        match aws.groups.of(&self.instance, name).await {
            Err(error) if error.is_denial() => Ok(Outcome::Refused(error.to_string())),
            group => group.map(answer),
        }
    }

    async fn run(&self, order: RunOrder, stored: &Stored) -> Outcome {
        while !self.daemon.leads() {
            // Either the Lease is renewed in a moment, or the term ends and this with it.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        let RunOrder { key, name, run, until, resume, drain, pods_unknown, cause, phase, message, workloads } = order;
        let task = Task::Run(name.clone());
        let remember =
            |handle| drop(self.answers.send(Answer::Outcome(Box::new((task.clone(), Outcome::Handle(handle))))));
        let (key, drain_uid) = (format!("{}/{key}", stored.uid), stored.uid.clone());
        let call =
            Call { key, name, run, until, resume, drain, pods_unknown, cause, phase, message, drain_uid, workloads };
        Outcome::Ran(self.daemon.actions.run(call, remember).await)
    }

    /// ELB takes only running instances. After a refusal EC2 is asked first, which spares the few writes that ELB allows.
    async fn register(&self, aws: &Aws, target: &TargetRef) -> Result<Outcome, AwsError> {
        if self.refused_by_elb.load(Ordering::Relaxed) {
            let found = aws.instances.look_up(&self.instance).await?;
            if let Err(outcome) = preconditions::register(found.as_ref().map(|found| &found.state)) {
                return Ok(outcome);
            }
        }
        let result = aws.balancers.register(&self.instance, target).await;
        self.refused_by_elb.store(result.as_ref().is_err_and(balancers::is_invalid_target), Ordering::Relaxed);
        Ok(done(result))
    }

    async fn inspect(&self, aws: &Aws, lifecycle: bool) -> Result<Outcome, AwsError> {
        let instance = aws.instances.look_up(&self.instance).await?.map(|found| Box::new((*found).clone()));
        // What EC2 has said is worth having even if Auto Scaling does not answer.
        let enrolment = if lifecycle { aws.groups.enrolment(&self.instance).await.ok().flatten() } else { None };
        Ok(Outcome::Inspected { instance, lifecycle: enrolment.map(|enrolment| enrolment.state) })
    }

    async fn terminate(&self, aws: &Aws, how: &Terminate) -> Result<Outcome, AwsError> {
        let config = &self.daemon.config;
        if !config.allow.terminate {
            return Ok(Outcome::Refused(NOT_ALLOWED.into()));
        }
        let enrolment = aws.groups.enrolment(&self.instance).await?;
        let group = match preconditions::terminate(enrolment.as_ref()) {
            Ok(enrolment) => &enrolment.group,
            Err(outcome) => return Ok(outcome),
        };
        let hooks = if how.early { aws.groups.definitions(group).await? } else { Vec::new() };
        if let Err(outcome) = preconditions::terminate_with_hooks(how, &hooks, &groups::ownership(config)) {
            return Ok(outcome);
        }
        Ok(match aws.groups.terminate(&self.instance, how.decrement).await {
            Err(error) if error.code == "ValidationError" => Outcome::Refused(error.message),
            other => done(other),
        })
    }
}
