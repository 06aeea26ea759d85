//! What is still done when the Kubernetes API is out of reach: hooks are kept alive, and doomed instances leave their
//! load balancers.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_sdk::{Drain, Fate, Notice, NoticeKind, Plan, Stage};
use futures::future::join_all;
use tracing::{debug, warn};

use super::Daemon;
use super::keeper::Kept;
use crate::clock;
use crate::machine::{LATEST_DEREGISTRATION, open_hooks};
use crate::record::{Entry, TargetRef};

/// How often the load balancer index is looked at again.
const ROUND: Duration = Duration::from_secs(1);
/// In a storm, recording may queue for a few seconds with nothing wrong. The label should then still go first.
const EVACUATION_DELAY: Duration = Duration::from_secs(4);

/// Looks after the Drains as they were last seen, for as long as this is polled.
pub async fn run(daemon: &Arc<Daemon>) {
    let mut kept = Vec::new();
    loop {
        let drains = daemon.drains.mirror.all();
        let hooks = drains.iter().flat_map(|drain| open_hooks(&drain.spec, &drain.status));
        // The new ones are taken before the old ones are dropped, so no keeper restarts.
        let current: Vec<Arc<Kept>> = hooks.map(|(_, entry)| Kept::of(daemon, entry)).collect();
        drop(std::mem::replace(&mut kept, current));
        // First, so that a replica that is merely starting has read the Lease before it would act.
        tokio::time::sleep(ROUND).await;
        let underway =
            drains.iter().filter(|drain| drain.status.times.started.is_some() && !drain.status.phase.is_final());
        let evacuations = underway.filter_map(|drain| {
            let plan = drain.status.plan.as_ref()?;
            Some(evacuate(daemon, &drain.spec.notices.get(&plan.cause)?.notice, plan))
        });
        join_all(evacuations).await;
    }
}

/// Looks after a notice of ours that cannot be recorded, for as long as this is polled.
pub async fn hold_unrecorded(daemon: &Arc<Daemon>, entry: &Entry) {
    let notice = &entry.notice;
    let _kept = notice.hook.is_some().then(|| Kept::of(daemon, entry));
    if !entry.ignored && !entry.withdrawn {
        tokio::time::sleep(EVACUATION_DELAY).await;
        let plan = daemon.policies.plan(daemon.preview(notice)).await.answer;
        loop {
            tokio::join!(evacuate(daemon, notice, &plan), tokio::time::sleep(ROUND));
        }
    }
    std::future::pending().await
}

/// Only for an instance that will not come back, because there is no record to undo this from.
async fn evacuate(daemon: &Daemon, notice: &Notice, plan: &Plan) {
    let doomed = notice.fate == Fate::Terminate && notice.kind != NoticeKind::Maintenance;
    // What the plan puts first stays first, for as long as AWS's deadline allows.
    let gated = plan.runs.values().any(|run| run.blocking && matches!(run.stage, Stage::Received | Stage::PreDrain));
    let pressed = notice.deadline.is_some_and(|deadline| clock::now() + LATEST_DEREGISTRATION >= deadline);
    let held = !pressed && (gated || plan.load_balancers.after_pods || !plan.groups.is_empty());
    let due = plan.start_at.is_none_or(|start| start <= clock::now());
    let Some(aws) = daemon.aws.as_ref().filter(|_| doomed && due && !held && plan.load_balancers.deregister) else {
        return;
    };
    let instance = &notice.instance_id;
    let registered = aws.balancers.view(instance).targets.into_iter().filter(|target| !target.draining);
    join_all(registered.map(async |target| {
        let target = TargetRef { balancer: target.balancer, port: target.port };
        match aws.balancers.deregister(instance, &target).await {
            Ok(()) => warn!(instance, balancer = target.balancer, "deregistered without the Kubernetes API"),
            Err(error) => debug!(instance, %error, "cannot deregister"),
        }
    }))
    .await;
}

impl Daemon {
    /// What the policies would be shown for this notice alone, but for the pods.
    pub fn preview(&self, notice: &Notice) -> Drain {
        let id = &notice.instance_id;
        Drain {
            now: clock::now(),
            cluster: self.config.cluster.clone(),
            instance_id: id.clone(),
            notices: vec![notice.clone()],
            node: self.nodes.of(id).present().map(|member| member.node.clone()),
            instance: self.aws.as_ref().and_then(|aws| aws.instances.warm(id)).map(|instance| (*instance).clone()),
            targets: self.membership(id).targets,
            fleet_size: self.nodes.mirror.count() as u32,
            ..Drain::default()
        }
    }
}
