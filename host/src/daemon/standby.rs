//! What a replica does without the Lease. It keeps hooks alive, in case the leader cannot. And if the Kubernetes API is out
//! of reach, so that nobody leads, it takes instances that are sure to end out of their load balancers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ebbtide_core::notice::open_hooks;
use ebbtide_core::notice::outage;
use ebbtide_sdk::{Drain, Notice, Plan};
use futures::future::join_all;
use tracing::{debug, warn};

use super::Daemon;
use super::heartbeats::LiveHook;
use crate::clock;
use crate::cluster::lease::Role;
use crate::record::{Entry, TargetRef};

/// How often the Drains and the load balancer index are looked at again.
const PASS_INTERVAL: Duration = Duration::from_secs(1);

/// Looks after the Drains as they were last seen, for as long as this is polled.
pub async fn run(daemon: &Arc<Daemon>) {
    let (mut live, began) = (Vec::new(), Instant::now());
    loop {
        let drains = daemon.drains.mirror.all();
        let hooked = drains.iter().filter(|drain| drain.spec.notices.values().any(|it| it.notice.hook.is_some()));
        let hooks = hooked.flat_map(|drain| open_hooks(&drain.spec, &drain.status().notices));
        // The new ones are taken before the old ones are dropped, so no heartbeat restarts.
        let current: Vec<Arc<LiveHook>> = hooks.map(|(_, entry)| LiveHook::of(daemon, entry)).collect();
        drop(std::mem::replace(&mut live, current));
        // First, so that a replica that is merely starting has read the Lease before it would act.
        tokio::time::sleep(PASS_INTERVAL).await;
        if *daemon.role.borrow() != Role::Follower && began.elapsed() >= Duration::from(outage::HANDOVER) {
            let under_way = drains.iter().filter_map(|drain| outage::under_way(&drain.spec, drain.status()));
            join_all(under_way.map(|(notice, plan)| deregister(daemon, notice, plan))).await;
        }
    }
}

/// Looks after a notice of ours that cannot be recorded, for as long as this is polled.
pub async fn hold_unrecorded(daemon: &Arc<Daemon>, entry: &Entry) {
    let notice = &entry.notice;
    let _live = notice.hook.is_some().then(|| LiveHook::of(daemon, entry));
    if outage::needs_plan(entry, clock::now()) {
        tokio::time::sleep(outage::UNRECORDED_TIMEOUT.into()).await;
        let plan = daemon.policies.plan(daemon.preview(notice)).await.answer;
        loop {
            tokio::join!(deregister(daemon, notice, &plan), tokio::time::sleep(PASS_INTERVAL));
        }
    }
    std::future::pending().await
}

async fn deregister(daemon: &Daemon, notice: &Notice, plan: &Plan) {
    let due = outage::may_deregister(notice, plan, daemon.pause.borrow().as_ref(), clock::now());
    let Some(aws) = daemon.aws.as_ref().filter(|_| due) else { return };
    let instance = &notice.instance_id;
    if aws.balancers.view(instance).targets.iter().all(|target| target.draining) {
        return;
    }
    let targets = aws.balancers.read_afresh(instance, PASS_INTERVAL).await;
    let now = clock::now();
    let leaving = targets.into_iter().filter(|(target, reading)| {
        !target.draining
            && !outage::stays_in(target, notice, plan, now)
            && outage::has_turn(target, *reading, notice, plan, now)
    });
    let writes = join_all(leaving.map(async |(target, _)| {
        let target = TargetRef { balancer: target.balancer, port: target.port };
        match aws.balancers.deregister(instance, &target).await {
            Ok(()) => warn!(instance, balancer = target.balancer, "deregistered without the Kubernetes API"),
            Err(error) => debug!(instance, %error, "cannot deregister"),
        }
    }));
    let _ = tokio::time::timeout(outage::WRITE_TIMEOUT.into(), writes).await;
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
            horizon: outage::horizon(notice, clock::now()),
            node: self.nodes.of(id).present().map(|member| member.node()),
            instance: self.aws.as_ref().and_then(|aws| aws.instances.warm(id)),
            targets: self.membership(id).targets,
            fleet_size: self.nodes.able_to_take_pods(),
            ..Drain::default()
        }
    }
}
