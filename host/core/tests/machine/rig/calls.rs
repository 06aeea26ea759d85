//! The machine's effects. Each has a name such as `evict web`, by whose first words a test scripts it or asks about it.
//! Unless it is scripted, a call succeeds at once. A new effect needs nothing here: it is named after its variant, as
//! `find-room` is, and a test scripts its outcome. What it does to the world is modelled in `host/sim`.

use ebbtide_core::group::Surplus;

use super::*;

pub fn failed() -> Outcome {
    Outcome::Failed("no answer".into())
}

pub fn refused() -> Outcome {
    Outcome::Refused("not allowed".into())
}

pub struct Script {
    name: String,
    takes: Duration,
    /// In place of doing it.
    outcome: Option<Outcome>,
}

pub struct Call {
    task: Task,
    effect: Effect,
    outcome: Option<Outcome>,
    pub ends: Time,
}

fn name(effect: &Effect) -> String {
    let marks = |sign: &str, marks: &[Mark]| {
        let word = |mark: &Mark| match mark {
            Mark::Cordon => format!(" {sign}cordon"),
            Mark::Label(key, _) if key == EXCLUDE_LABEL => format!(" {sign}exclude"),
            Mark::Label(key, _) | Mark::Annotation(key, _) | Mark::Taint(key, _) => format!(" {sign}{key}"),
        };
        marks.iter().map(word).collect::<String>()
    };
    match effect {
        Effect::Admit(arrival) => format!("admit {}", arrival.notice.key),
        Effect::Mark { node, add, remove } if node.name != "node" => {
            format!("mark-{}{}{}", node.name, marks("+", add), marks("-", remove))
        }
        Effect::Mark { add, remove, .. } => format!("mark{}{}", marks("+", add), marks("-", remove)),
        Effect::Evict { pod, .. } => format!("evict {}", pod.name),
        Effect::Delete { pod, .. } => format!("delete {}", pod.name),
        Effect::DryRunEviction(pod) => format!("dry-run {}", pod.name),
        Effect::RemoveLabels { pod, keys, .. } => format!("unlabel {} {}", keys.join(","), pod.name),
        Effect::RestoreTraffic(pod) => format!("rejoin {}", pod.name),
        Effect::RestoreLabels(pod) => format!("relabel {}", pod.name),
        Effect::Deregister(target) => format!("deregister {}", target.balancer),
        Effect::Register(target) => format!("register {}", target.balancer),
        Effect::Answer { key, result } => format!("answer {result} {key}"),
        Effect::Run(order) => format!("run {}", order.name),
        Effect::Finalizer(on) => format!("finalizer {}", if *on { "on" } else { "off" }),
        Effect::Annotate { pod, .. } => format!("annotate {}", pod.name),
        Effect::EnterStandby => "standby on".into(),
        Effect::Shrink { surplus: Surplus::Vacancy, .. } => "shrink vacancy".into(),
        Effect::Shrink { surplus: Surplus::Instance(id), .. } => format!("shrink {id}"),
        Effect::ListLocalVolumes { .. } => "list-volumes".into(),
        Effect::ExitStandby => "standby off".into(),
        other => {
            let debug = format!("{other:?}");
            let word = debug.chars().take_while(char::is_ascii_alphabetic);
            word.flat_map(|c| [c.is_uppercase().then_some('-'), Some(c.to_ascii_lowercase())])
                .flatten()
                .skip(1)
                .collect()
        }
    }
}

fn is_named(name: &str, words: &str) -> bool {
    name.strip_prefix(words).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
}

impl Rig {
    /// From now on these calls take this long, and then end so, or else succeed.
    pub fn script(&mut self, name: &str, takes: impl Into<f64>, outcome: Option<Outcome>) {
        self.scripts.insert(0, Script { name: name.into(), takes: secs(takes), outcome });
    }

    pub fn slow(self, name: &str, takes: impl Into<f64>) -> Self {
        self.with(|rig| rig.script(name, takes, None))
    }

    /// These calls change nothing, and end so.
    pub fn answering(self, name: &str, outcome: Outcome) -> Self {
        self.with(|rig| rig.script(name, 0, Some(outcome)))
    }

    /// When these calls were made.
    pub fn times(&self, name: &str) -> Vec<f64> {
        self.calls.iter().filter(|call| is_named(&call.1, name)).map(|call| seconds(call.0)).collect()
    }

    pub fn first(&self, name: &str) -> Option<f64> {
        self.times(name).first().copied()
    }

    pub fn effects(&self, name: &str) -> Vec<&Effect> {
        self.calls.iter().filter(|call| is_named(&call.1, name)).map(|call| &call.2).collect()
    }

    /// The full names of the calls of any of these names, in order.
    pub fn order(&self, names: &[&str]) -> Vec<&str> {
        let calls = self.calls.iter().map(|call| call.1.as_str());
        calls.filter(|call| names.iter().any(|name| is_named(call, name))).collect()
    }

    /// What the policies were last shown.
    pub fn briefing(&self) -> &Drain {
        let Some(Effect::Plan(drain)) = self.effects("plan").pop() else { panic!("they have not been asked") };
        drain
    }

    pub(super) fn begin(&mut self, task: Task, effect: Effect) {
        let name = name(&effect);
        assert!(self.under_way.iter().all(|call| call.task != task), "`{name}` is under way already");
        let script = self.scripts.iter().find(|script| is_named(&name, &script.name));
        let (takes, outcome) = script.map(|script| (script.takes, script.outcome.clone())).unwrap_or_default();
        self.calls.push((self.now, name, effect.clone()));
        self.under_way.push(Call { task, effect, outcome, ends: self.now + takes });
    }

    pub(super) fn end(&mut self, Call { task, effect, outcome, .. }: Call) {
        match outcome {
            // The run goes on for ever.
            Some(handle @ Outcome::Handle(_)) => {
                self.machine.as_mut().unwrap().finish(task.clone(), handle);
                self.under_way.push(Call { task, effect, outcome: None, ends: Time::MAX });
            }
            outcome => {
                let outcome = outcome.unwrap_or_else(|| self.perform(effect));
                self.machine.as_mut().unwrap().finish(task, outcome);
            }
        }
    }

    fn perform(&mut self, effect: Effect) -> Outcome {
        match effect {
            Effect::Store(status) => {
                assert_eq!(status.revision, self.stored.revision + 1);
                self.stored = (*status).clone();
            }
            Effect::Plan(drain) => return Outcome::Planned(Box::new(self.decide(&drain))),
            Effect::Admit(_) => {
                return Outcome::Admitted(Box::new(Decision {
                    answer: self.admission.clone(),
                    authors: self.authors(),
                }));
            }
            Effect::Mark { node, add, remove } => {
                match (self.cluster.group.borrow_mut().nodes.get_mut(&node.name), &mut self.node) {
                    (Some(other), _) => Mark::patch(other, &add, &remove),
                    (None, Seen::Present(own)) if node.name == own.name => Mark::patch(own, &add, &remove),
                    _ => {}
                }
            }
            Effect::Evict { pod, .. } | Effect::DryRunEviction(pod)
                if self.cluster.budgets.get(&pod.name) == Some(&0) =>
            {
                return Outcome::Refused("its budget allows nothing".into());
            }
            Effect::Evict { pod, grace } | Effect::Delete { pod, grace } => self.stop(pod.uid, grace),
            Effect::ReadPod(pod) if self.pods.get(&pod.uid).is_some_and(|it| it.stops_by.is_none()) => {
                return refused();
            }
            Effect::RemoveLabels { pod, .. } => self.succeed(&pod.uid),
            Effect::RestoreLabels(pod) => self.adopt(&pod.uid),
            Effect::ListPods { .. } => {
                return Outcome::Listed(self.pods.keys().chain(&self.unwatched).cloned().collect());
            }
            Effect::Deregister(target) => self.deregister(target.balancer),
            Effect::Register(target) => self.register(&target.balancer),
            Effect::HealthChecks { .. } => return Outcome::Listed(self.health_checked.clone()),
            Effect::Answer { key, .. } => self.hooks.entry(key).or_default().state = HookState::Answered,
            Effect::Run(_) => return Outcome::Ran(RunResult { ok: true, ..RunResult::default() }),
            Effect::Inspect { lifecycle } => {
                let lifecycle = self.lifecycle.clone().filter(|_| lifecycle);
                return Outcome::Inspected { instance: self.instance.clone().map(Box::new), lifecycle };
            }
            Effect::DeleteNode(_) => self.node = Seen::Absent,
            Effect::Finalizer(on) => self.spec.finalizer = on,
            // A driver would drop the machine.
            Effect::Forget => self.script("forget", 1e9, None),
            Effect::Terminate(how) => return self.group().terminate(&self.id, how.decrement),
            Effect::EnterStandby => self.group().set_state(&self.id, "Standby"),
            Effect::ExitStandby => return self.group().exit_standby(&self.id),
            Effect::Shrink { surplus, .. } => return self.group().shrink(surplus),
            Effect::ReadGroup(_) => return Outcome::Group(Some(Box::new(self.group().described.clone()))),
            Effect::ListLocalVolumes { .. } => return Outcome::LocalVolumes(self.local_volumes.clone()),
            Effect::FindRoom { pods, .. } => {
                let is_stranded =
                    |uid: &String| self.pods.get(uid).is_some_and(|it| self.stranded.contains(&&*it.name));
                return Outcome::Stranded(
                    pods.into_iter().filter(is_stranded).map(|uid| (uid, "no room".into())).collect(),
                );
            }
            _ => {}
        }
        Done
    }

    fn decide(&self, drain: &Drain) -> Decision<Plan> {
        let mut answer = Plan::default();
        if self.failing_policy != Some(0) {
            answer.cause = drain.notices.last().map(|notice| notice.key.clone()).unwrap_or_default();
            (self.planning)(drain, &mut answer);
        }
        let mut authors = self.authors();
        if (self.fails_on)(drain) {
            (answer.lookups, authors[1].error) = (Vec::new(), Some("it panicked".into()));
        }
        Decision { answer, authors }
    }

    pub fn stop(&mut self, uid: String, grace: Option<Duration>) {
        let Some(pod) = self.pods.get(&uid).map(CachedPod::whole) else { return };
        self.lose(&uid);
        self.put_pod(Pod { stops_by: Some(self.now + grace.unwrap_or(pod.grace)), ..pod });
        self.on(self.now + self.stop_time, move |rig| drop(rig.pods.remove(&uid)));
    }

    fn deregister(&mut self, balancer: String) {
        self.membership.targets.iter_mut().filter(|it| it.balancer == balancer).for_each(|it| it.draining = true);
        self.on(self.now + self.drain_time, move |rig| {
            rig.membership.targets.retain(|it| it.balancer != balancer || !it.draining);
        });
    }
}
