//! The Drains in `tests/fixtures/drains`, which every version has to open whole and carry to their end.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_core::drain::Task;
use ebbtide_core::record::{Phase, Spec, Status, stored};
use ebbtide_sandbox::Files;
use ebbtide_sdk::{Duration, Fate, HookState, NoticeKind};
use ebbtide_sim::scenario::{BalancerSpec, NoticeSpec, PodSpec};
use ebbtide_sim::world::Event;
use ebbtide_sim::{Scenario, World};
use ebbtide_tests::{Value, json, root};

/// A file, and what is read from it.
struct Fixture {
    name: String,
    raw: Value,
    instance_id: String,
    spec: Spec,
    status: Status,
}

fn fixtures() -> impl Iterator<Item = Fixture> {
    let paths = std::fs::read_dir(root().join("tests/fixtures/drains")).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|it| it == "json")).map(|path| {
        let raw: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        let instance_id = raw["metadata"]["name"].as_str().unwrap().to_owned();
        let (spec, _) = stored::read_spec(&instance_id, &raw["spec"]);
        let status = stored::read_status(raw["status"].clone());
        Fixture { name: path.file_stem().unwrap().display().to_string(), raw, instance_id, spec, status }
    })
}

fn assert_keeps(written: &Value, stored: &Value, path: &str) {
    match stored {
        Value::Object(fields) => fields.iter().for_each(|(k, v)| assert_keeps(&written[k], v, &format!("{path}.{k}"))),
        _ => assert_eq!(written, stored, "{path}"),
    }
}

#[test]
fn writing_a_stored_drain_back_loses_nothing() {
    let (mut phases, mut unknown) = (BTreeSet::new(), BTreeSet::new());
    for Fixture { name, raw, spec, status, .. } in fixtures() {
        assert_keeps(&json!(spec), &raw["spec"], &name);
        assert_keeps(&stored::write_status(&status), &raw["status"], &name);
        phases.insert(status.phase);
        unknown.extend(status.unknown.as_object().into_iter().flat_map(|fields| fields.keys().cloned()));
    }
    // An unknown field is written back too, so only this shows that a field is no longer read.
    assert_eq!(Vec::from_iter(unknown), ["volumes"]);
    assert_eq!(phases.len(), Phase::Cancelled as usize + 1, "{phases:?}");
}

#[test]
fn every_field_has_a_value_in_some_fixture() {
    // Debug output names every field, even those that JSON leaves out, under the type that it belongs to.
    let mut populated: BTreeMap<String, bool> = BTreeMap::new();
    for drain in fixtures() {
        let text = format!("{:#?}", (drain.spec, drain.status));
        let mut open: Vec<&str> = Vec::new();
        for line in text.lines() {
            open.truncate((line.len() - line.trim_start().len()) / 4);
            if let Some((field, value)) = line.trim().split_once(": ").filter(|(field, _)| !field.starts_with('"')) {
                let empty = ["None,", "{},", "[],", "\"\",", "false,", "0,", "0s,"].contains(&value);
                *populated.entry(format!("{}.{field}", open.last().unwrap())).or_default() |= !empty;
            }
            open.push(line.split_whitespace().rev().nth(1).unwrap_or_default());
        }
    }
    // These two are read from the object's metadata.
    populated.retain(|field, _| !["Spec.deleted", "Spec.finalizer"].contains(&field.as_str()));
    let empty: Vec<&String> = populated.iter().filter(|(_, populated)| !**populated).map(|(field, _)| field).collect();
    assert!(populated.len() > 100 && empty.is_empty(), "of {} fields, these have none: {empty:?}", populated.len());
}

/// A world as the Drain describes it, run from there to its end. Also gives the tasks that were carried out.
fn resume(Fixture { instance_id, spec, status, .. }: Fixture) -> (World, Vec<Task>) {
    let answered = |key: &String| status.notices.get(key).is_some_and(|seen| seen.hook == Some(HookState::Answered));
    let hook = spec.notices.iter().find(|(_, entry)| entry.notice.hook.is_some()).map(|(key, _)| key.clone());
    let pod = |name: &str| PodSpec { name: name.into(), ..PodSpec::default() };
    let balancer = |name: &String| BalancerSpec { name: name.clone(), ..BalancerSpec::default() };
    let mut scenario = Scenario {
        notice: vec![NoticeSpec { kind: NoticeKind::TerminationHook, ..NoticeSpec::default() }],
        pod: if status.is("Drained") { Vec::new() } else { vec![pod("web"), pod("db")] },
        balancer: status.changes.targets.iter().map(|target| balancer(&target.balancer)).collect(),
        ..Scenario::default()
    };
    scenario.notice.retain(|_| hook.as_ref().is_some_and(|key| !answered(key)));
    scenario.settings.insert("default".into(), "run.mute = { stage = 'pre-drain', action = 'mute' }".parse().unwrap());
    let mut world = World::new(scenario.clone(), Box::new(scenario.chain(Files::new()).unwrap()));

    let now = world.now;
    for entry in spec.notices.values().filter(|entry| !entry.withdrawn) {
        if let Some(deadline) = entry.notice.deadline {
            world.after(deadline - now, Event::Down(0, now, entry.notice.fate.clone(), None));
        }
    }
    if hook.as_ref().is_some_and(answered) {
        world.after(Duration::ZERO, Event::Down(0, now, Fate::Terminate, None));
    }
    let server = &mut world.servers[0];
    let (node, marks) = (server.node.as_mut().unwrap(), status.changes.marks.clone());
    if let Some(pinned) = &status.node {
        (node.uid, node.boot_id) = (pinned.uid.clone(), pinned.boot_id.clone());
    }
    (node.cordoned, node.labels, node.annotations, node.taints) =
        (marks.cordon, marks.labels, marks.annotations, marks.taints);
    server.targets.clear();
    (server.instance.id, server.drain) = (instance_id, Some((spec, status)));

    let mut tasks = Vec::new();
    while let Some(event) = world.advance() {
        match event {
            // The hook that the world has just opened is the one that the Drain knows.
            Event::Deliver(_, entry) => {
                let hooks = &mut world.servers[0].hooks;
                let opened = hooks.remove(&entry.notice.key).unwrap();
                hooks.insert(hook.clone().unwrap(), opened);
                continue;
            }
            Event::Land(ref call) => tasks.push(call.task.clone()),
            _ => {}
        }
        world.handle(event);
    }
    (world, tasks)
}

#[test]
fn the_machine_carries_each_stored_drain_to_its_end() {
    use Phase::*;
    // The final phase; then how many evictions, runs and answers are still due; and what becomes of the Node.
    let endings = BTreeMap::from([
        ("pending", (Completed, [2, 1, 1], "deleted")),
        ("scheduled", (Completed, [2, 1, 0], "in service")),
        ("queued", (Completed, [2, 1, 0], "cordoned")),
        ("paused", (Completed, [2, 1, 0], "cordoned")),
        ("relabelled", (Completed, [2, 1, 0], "cordoned")),
        ("skipped", (Completed, [2, 1, 0], "cordoned")),
        ("returning", (Completed, [2, 1, 0], "cordoned")),
        // Its drainer's cordon is not on the Node.
        ("cleared", (Cancelled, [0, 0, 0], "in service")),
        // Its workload is overdue, so its roll gives it back.
        ("rolling", (Completed, [2, 1, 0], "in service")),
        ("halted", (Failed, [0, 0, 0], "in service")),
        ("draining", (Completed, [2, 1, 1], "deleted")),
        ("releasing", (Completed, [0, 0, 1], "deleted")),
        ("restoring", (Cancelled, [0, 0, 0], "in service")),
        ("completed", (Completed, [0, 0, 0], "deleted")),
        ("accounted", (Completed, [0, 0, 0], "deleted")),
        ("failed", (Failed, [0, 0, 0], "cordoned")),
        ("cancelled", (Cancelled, [0, 0, 0], "in service")),
    ]);
    for drain in fixtures() {
        let (name, stored, targets) = (drain.name.clone(), drain.status.clone(), drain.status.changes.targets.len());

        let (world, tasks) = resume(drain);

        let (server, story) = (&world.servers[0], world.story());
        let count = |which: fn(&Task) -> bool| tasks.iter().filter(|task| which(task)).count();
        let calls = [
            count(|task| matches!(task, Task::Evict(_))),
            count(|task| matches!(task, Task::Run(_))),
            count(|task| matches!(task, Task::Answer(_))),
        ];
        let node = match &server.node {
            None => "deleted",
            Some(node) if !node.cordoned && node.labels.is_empty() && server.targets.len() == targets => "in service",
            Some(node) if node.cordoned => "cordoned",
            Some(_) => "half restored",
        };
        let phase = story.nodes[0].phase.unwrap_or(stored.phase);
        assert_eq!((phase, calls, node), endings[name.as_str()], "{name}:\n{story}");
        assert!(story.ended, "{name}:\n{story}");
        assert_eq!(server.drain.is_some(), node == "cordoned", "{name}:\n{story}");
        assert!(stored.times.started.is_none_or(|at| story.nodes[0].started == Some(at)), "{name} starts anew");
    }
}

#[test]
fn a_stored_drain_that_has_scaled_a_deployment_names_it_once() {
    let warning = "an earlier release may have scaled the Deployment default/web to 2; scale it back to 1";
    let mut warned = BTreeMap::new();
    for drain in fixtures() {
        let name = drain.name.clone();

        let story = resume(drain).0.story();

        let lines = story.events.into_iter().filter(|line| line.reason == "Setback" && line.message == warning);
        lines.for_each(|_| *warned.entry(name.clone()).or_insert(0) += 1);
    }
    assert_eq!(warned, BTreeMap::from([("draining".into(), 1), ("restoring".into(), 1)]));
}
