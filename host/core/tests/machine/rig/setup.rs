//! Making a rig, and changing its world.

use super::*;

impl Default for Rig {
    /// A Ready Node with the pod `web`, in no load balancer, under the plain plan. It has no notice.
    fn default() -> Self {
        let node = Node { name: "node".into(), uid: "uid".into(), ready: true, ..Node::default() };
        let rig = Self {
            id: "i-0".into(),
            now: at(0),
            settings: Settings { aws: true, keep_drains: Duration::hours(1), ..Settings::default() },
            spec: Spec::default(),
            stored: Status::default(),
            node: Seen::Present(node),
            pods: BTreeMap::new(),
            pod_watch_works: true,
            unwatched: Vec::new(),
            stop_time: secs(5),
            start_time: secs(10),
            workload_lag: Duration::ZERO,
            instance: Some(Instance::default()),
            lifecycle: None,
            health_checked: Vec::new(),
            local_volumes: Vec::new(),
            stranded: Vec::new(),
            membership: Membership::default(),
            scans_work: true,
            drain_time: secs(12),
            hooks: BTreeMap::new(),
            cluster: Cluster::default(),
            admission: Admission { owner: Owner::Ours, act: true, ..Admission::default() },
            failing_policy: None,
            fails_on: |_| false,
            steps: 0,
            out: Output::default(),
            planning: Box::new(|_, _| {}),
            policies: 0,
            machine: None,
            fleet: Rc::default(),
            scripts: Vec::new(),
            under_way: Vec::new(),
            changes: Vec::new(),
            calls: Vec::new(),
            reports: Vec::new(),
        };
        rig.pod(Pod::named("web"))
    }
}

/// Maintenance whose window opens at this second.
pub fn maintenance(fate: Fate, opens: u32) -> Notice {
    Notice { fate, deadline: Some(at(opens)), ..Notice::of(Maintenance) }
}

/// How the plan has this pod leave.
pub fn how<'p>(plan: &'p mut Plan, pod: &str) -> &'p mut PodPlan {
    plan.pod(&Pod::named(pod))
}

pub fn pause() -> Pause {
    Pause { by: "ana".into(), ..Pause::default() }
}

impl Rig {
    /// With the usual notice of this kind, whose key is the kind's name.
    pub fn new(kind: NoticeKind) -> Self {
        Self::of(Notice::of(kind))
    }

    pub fn of(notice: Notice) -> Self {
        let mut rig = Self::default();
        rig.record(notice);
        rig
    }

    /// Under the same leader as another rig.
    pub fn beside(mut self, other: &Rig, id: &str) -> Self {
        (self.fleet, self.id, self.now) = (other.fleet.clone(), id.into(), other.now);
        (self.cluster.shared, self.cluster.group) = (other.cluster.shared.clone(), other.cluster.group.clone());
        self
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// What the policies make of the plain plan, whose cause is the latest notice.
    pub fn plan(self, planning: impl Fn(&mut Plan) + 'static) -> Self {
        self.policy(move |_, plan| planning(plan))
    }

    pub fn policy(mut self, planning: impl Fn(&Drain, &mut Plan) + 'static) -> Self {
        self.planning = Box::new(planning);
        self
    }

    pub fn pod(self, pod: Pod) -> Self {
        self.with(|rig| rig.put_pod(pod))
    }

    /// The pod's budget allows nothing.
    pub fn blocked(mut self, pod: &str) -> Self {
        self.cluster.budgets.insert(pod.into(), 0);
        self
    }

    /// A healthy target, beside another.
    pub fn target(self, balancer: &str) -> Self {
        self.with(|rig| rig.register(balancer))
    }

    /// Adds the notice to the Drain. A hook of its waits. A request has `force`, since `web` has no controller.
    pub fn record(&mut self, mut notice: Notice) {
        if notice.kind == Request || notice.detail(DRILL).is_some() {
            notice.details.insert(FORCE.into(), "true".into());
        }
        if notice.hook.is_some() {
            self.hooks.insert(notice.key.clone(), HookView { state: HookState::Waiting, ..HookView::default() });
        }
        self.spec.notices.insert(notice.key.clone(), Entry { admitted_by: self.authors(), ..notice.into() });
    }

    /// Adds the usual notice of this kind, issued now.
    pub fn notify(&mut self, kind: NoticeKind) {
        let usual = Notice::of(kind);
        let deadline = usual.deadline.map(|deadline| self.now + (deadline - usual.time));
        self.record(Notice { time: self.now, deadline, ..usual });
    }

    pub fn entry(&mut self, kind: NoticeKind) -> &mut Entry {
        self.spec.notices.get_mut(kind.as_str()).unwrap()
    }

    pub fn hook(&mut self, kind: NoticeKind) -> &mut HookView {
        self.hooks.get_mut(kind.as_str()).unwrap()
    }

    /// Loads other policies.
    pub fn reload(&mut self, planning: impl Fn(&mut Plan) + 'static) {
        self.policies += 1;
        self.planning = Box::new(move |_, plan| planning(plan));
    }

    pub fn node(&mut self) -> &mut Node {
        let Seen::Present(node) = &mut self.node else { panic!("there is no Node") };
        node
    }

    pub fn put_pod(&mut self, pod: Pod) {
        self.pods.insert(pod.uid.clone(), pod.into());
    }

    pub fn power(&mut self, state: InstanceState) {
        self.instance.get_or_insert_default().state = state;
    }

    pub fn register(&mut self, balancer: &str) {
        self.membership.targets.retain(|target| target.balancer != balancer);
        let target = Target { balancer: balancer.into(), healthy: true, healthy_others: 1, ..Target::default() };
        self.membership.targets.push(target);
    }

    pub(super) fn authors(&self) -> Vec<Author> {
        let author = |(index, name): (usize, &str)| Author {
            name: name.into(),
            digest: format!("{name}-{}", self.policies),
            error: (self.failing_policy == Some(index)).then(|| "it panicked".into()),
            ..Author::default()
        };
        ["default", "custom"].into_iter().enumerate().map(author).collect()
    }
}
