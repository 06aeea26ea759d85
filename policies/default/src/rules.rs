//! `[[rule]]` and `[run.NAME]`: what the settings say of single pods, and which actions they call.

use ebbtide_sdk::{Drain, Map, NoticeKind, Plan, Pod, Run, Stage};

use crate::plan::set;
use crate::settings::{Rule, RunSettings, Settings};

/// The host's limit on runs for single pods.
const MAX_POD_RUNS: usize = 256;

fn includes(labels: &Map, wanted: &Map) -> bool {
    wanted.iter().all(|(key, value)| labels.get(key) == Some(value))
}

impl Rule {
    pub fn matches(&self, pod: &Pod, kind: &NoticeKind, drain: &Drain) -> bool {
        let is_owner = |owner: &String| {
            let (kind, name) = owner.split_once('/').map_or((owner.as_str(), None), |(kind, name)| (kind, Some(name)));
            let controller = pod.controller.as_ref();
            controller.is_some_and(|it| it.kind.eq_ignore_ascii_case(kind) && name.is_none_or(|name| name == it.name))
        };
        self.notices.as_ref().is_none_or(|kinds| kinds.contains(kind))
            && self.namespace.as_ref().is_none_or(|namespace| *namespace == pod.namespace)
            && includes(drain.namespaces.get(&pod.namespace).unwrap_or(&Map::new()), &self.namespace_labels)
            && includes(&pod.labels, &self.labels)
            && self.owner.as_ref().is_none_or(is_owner)
    }

    /// The pod annotations that would do the same, without their prefix.
    pub fn annotations(&self) -> impl Iterator<Item = (&'static str, String)> {
        fn text(value: Option<impl ToString>) -> Option<String> {
            value.map(|value| value.to_string())
        }
        let all = [
            ("wave", self.wave.as_ref().map(|wave| wave.0.clone())),
            ("evict", text(self.evict)),
            ("grace", text(self.grace)),
            ("wait", text(self.wait)),
            ("one-at-a-time", self.one_at_a_time.clone()),
            ("replace-first", text(self.replace_first)),
            ("max-unavailable", text(self.max_unavailable)),
            ("pace", text(self.pace)),
            ("traffic-first", text(self.traffic_first)),
            ("local-traffic", text(self.local_traffic)),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }
}

impl RunSettings {
    fn applies(&self, kind: &NoticeKind, drain: &Drain) -> bool {
        self.notices.as_ref().map_or(*kind != NoticeKind::LaunchHook, |kinds| kinds.contains(kind))
            && drain.node.as_ref().map_or(self.node_selector.is_empty(), |node| node.matches(&self.node_selector))
    }

    fn tune(&self, run: &mut Run) {
        run.at(self.stage.clone()).on_failure(self.on_failure.clone()).params = self.params.clone();
        set(&mut run.blocking, &self.blocking);
        set(&mut run.timeout, &self.timeout);
        set(&mut run.retries, &self.retries);
    }
}

/// Plans the runs of `[run.NAME]`.
pub fn node_runs(settings: &Settings, kind: &NoticeKind, drain: &Drain, plan: &mut Plan) {
    for (name, wanted) in settings.run.iter().filter(|(_, wanted)| wanted.applies(kind, drain)) {
        wanted.tune(plan.run(name, &wanted.action));
    }
}

/// Plans the rules' runs: one for each pod that leaves, or at any other stage, one for the node.
pub fn pod_runs(settings: &Settings, kind: &NoticeKind, drain: &Drain, plan: &mut Plan) {
    let mut count = 0;
    for (index, rule) in settings.rule.iter().enumerate() {
        let Some(wanted) = rule.run.as_ref().filter(|wanted| wanted.applies(kind, drain)) else { continue };
        if !wanted.is_for_one_pod() {
            if drain.all_pods().any(|pod| rule.matches(pod, kind, drain)) {
                wanted.tune(plan.run(format!("rule-{}", index + 1), &wanted.action));
            }
            continue;
        }
        for pod in drain.pods().filter(|pod| !pod.finished && rule.matches(pod, kind, drain)) {
            if plan.pod(pod).stay {
                continue;
            }
            count += 1;
            match wanted.stage {
                _ if count > MAX_POD_RUNS => plan.pod(pod).warning = "the node has too many pods with runs".into(),
                Stage::PreEvict => wanted.tune(plan.before(pod, &wanted.action)),
                _ => wanted.tune(plan.after(pod, &wanted.action)),
            }
        }
    }
}
