//! Many drains at once, in virtual time.

use ebbtide_core::drain::Task;
use ebbtide_sandbox::Files;
use ebbtide_sdk::Duration;
use ebbtide_sim::world::{Calm, Network, Passage};
use ebbtide_sim::{Scenario, World};
use ebbtide_text::toml_file::TomlFile;

/// Evictions of these pods hang, and then fail.
struct Hanging(Vec<String>);

impl Network for Hanging {
    fn passage(&mut self, task: &Task) -> Passage {
        match task {
            Task::Evict(uid) if self.0.contains(uid) => {
                Passage { lands: false, back: Duration::seconds(10), ..Calm.passage(task) }
            }
            _ => Calm.passage(task),
        }
    }
}

#[test]
fn evictions_are_shared_out_and_those_that_hang_hold_no_other_pod_back() {
    // With 40 drains, each has room for 20 evictions.
    let nodes: String = (0..40).map(|number| format!("{{name = 'node-{number}'}},")).collect();
    let text = format!(
        "node = [{nodes}]
        notice = [{{kind = 'request'}}]
        pod = [{{name = 'hangs', node = 'node-0', replicas = 60}}, {{name = 'last', node = 'node-0'}}, {{name = 'slow', stuck = true}}]
        settings.default.notice.request = {{max_parallel = 40, pace = false}}"
    );
    let scenario = Scenario::from_file(&TomlFile::from_bytes("crowd", text.as_bytes()).unwrap()).unwrap();
    let mut world = World::new(scenario.clone(), Box::new(scenario.chain(Files::new()).unwrap()));
    let hanging = world.servers[0].pods.values().filter(|pod| pod.name.starts_with("hangs"));
    world.network = Box::new(Hanging(hanging.map(|pod| pod.uid.clone()).collect()));

    let mut most = 0;
    while let Some(event) = world.advance().filter(|_| world.now < scenario.start + Duration::seconds(45)) {
        world.handle(event);
        most = most.max(world.calls().filter(|call| call.server == 0 && matches!(call.task, Task::Evict(_))).count());
    }

    assert_eq!(most, 20);
    assert!(world.lines().iter().any(|line| line.reason == "Evicted" && line.message.contains("default/last")));
}
