//! One leader through many terminations, to see that nothing is left over from any of them.

use ebbtide_sdk::{Duration, InstanceState};
use ebbtide_sim::world::Event;
use ebbtide_sim::{Scenario, World};
use ebbtide_text::toml_file::TomlFile;

use crate::policy::Native;

/// The first node stays, and is drained and put back again and again. The others are terminated and replaced.
const SCENARIO: &str = r#"
node = [{ name = "stays" }, { name = "a" }, { name = "b" }, { name = "c" }, { name = "d" }]
notice = [
    { kind = "request", node = "stays", details = { force = "true" } },
    { kind = "spot", node = "a" },
    { kind = "termination-hook", node = "b" },
]
pod = [{ name = "web", kind = "Pod" }, { name = "logs", kind = "DaemonSet" }]
balancer = [{ name = "front", delay = "5s" }]
settings.default.notice.all.max_per_zone = 2
settings.default.run.tell = { stage = "done", action = "tell" }
"#;
/// The Drain of the node that stays is full after this many terminations, and has to drop old notices.
pub const WARM_UP: u64 = 300;

/// The most that was held at any time in a stretch of terminations.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Peak {
    pub drains: usize,
    /// Of all Drains, as JSON.
    pub stored_bytes: usize,
    /// Of all machines and what they share, as debug text, which leaves out no field.
    pub machine_bytes: usize,
}

impl Peak {
    fn note(&mut self, world: &World) {
        let drains = || world.servers.iter().filter_map(|server| server.drain.as_ref());
        let leader = world.leader.as_ref().expect("the leader lives");
        let machines: usize = leader.drivers.values().map(|driver| format!("{:?}", driver.machine).len()).sum();
        self.drains = self.drains.max(drains().count());
        self.stored_bytes = self.stored_bytes.max(drains().map(|it| serde_json::to_vec(it).unwrap().len()).sum());
        self.machine_bytes = self.machine_bytes.max(machines + format!("{:?}", leader.fleet).len());
    }

    /// Whether it is no more than the earlier one, but for counters that have gained a few digits.
    pub fn is_flat_after(&self, earlier: &Self) -> bool {
        let flat = |now: usize, then: usize| now <= then + then / 25;
        self.drains <= earlier.drains
            && flat(self.stored_bytes, earlier.stored_bytes)
            && flat(self.machine_bytes, earlier.machine_bytes)
    }
}

/// The peak of the first [`WARM_UP`] terminations, and of the rest.
pub fn run(terminations: u64) -> (Peak, Peak) {
    let scenario = Scenario::from_file(&TomlFile::from_bytes("growth", SCENARIO.as_bytes()).unwrap()).unwrap();
    let mut world = World::new(scenario.clone(), Native::new(1, &scenario));
    // The notices are issued here instead.
    while let Some(event) = world.advance() {
        if !matches!(event, Event::Issue(..)) {
            world.handle(event);
        }
    }
    world.settings.keep_drains = Duration::minutes(2);
    let (mut peaks, mut done) = ([Peak::default(); 2], 0);
    while done < terminations {
        let (peak, leaving) = (&mut peaks[usize::from(done >= WARM_UP)], 1..world.servers.len());
        world.after(Duration::ZERO, Event::Issue(0, 0));
        leaving.clone().for_each(|server| world.after(Duration::ZERO, Event::Issue(server, 1 + server % 2)));
        world.after(Duration::seconds(3), Event::Cue(0));
        world.after(Duration::minutes(4), Event::Cancel(0));
        world.after(Duration::minutes(5), Event::Cue(1));
        while let Some(event) = world.advance().filter(|event| !matches!(event, Event::Cue(1))) {
            if matches!(event, Event::Cue(0) | Event::Cancel(_)) {
                peak.note(&world);
            }
            world.handle(event);
        }
        assert!(world.servers[0].status().is_some_and(|status| status.is("Restored")), "{}", world.story());
        for server in leaving {
            let it = &world.servers[server];
            let gone = it.instance.state == InstanceState::Terminated && it.node.is_none() && it.drain.is_none();
            assert!(gone, "after {done} terminations, something is left of one:\n{}", world.story());
            world.replace(server);
            done += 1;
        }
    }
    peaks.into()
}
