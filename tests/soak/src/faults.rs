//! What goes wrong in a seed: with calls, with the daemon, and at the hands of others.

use std::mem::{Discriminant, discriminant};

use ebbtide_core::drain::{Effect, Task};
use ebbtide_core::record::Entry;
use ebbtide_core::record::Mark;
use ebbtide_sdk::{Duration, Fate, NoticeKind};
use ebbtide_sim::World;
use ebbtide_sim::world::{Call, Calm, Event, Network, Passage};

use super::cast;
use super::dice::Dice;
use super::invariants::Loaded;
use super::policy::{self, Native};
use super::theirs::Theirs;

/// A sound call takes no longer than this each way.
pub const HOP: Duration = Duration::millis(40);
/// A pod watch is no further behind than this.
pub const LAG: Duration = Duration::millis(1_500);
/// The adapters give up on a call after this long.
const HANG: Duration = Duration::seconds(10);
/// The limits of the spans after which things happen, in seconds.
const WHEN: &[u64] = &[2, 30, 200, 1_000];
const MOST_CUES: usize = 30;

/// Calls that fail, hang or lose their replies, watches that lag, and notices that come twice or late.
struct Weather {
    dice: Dice,
    /// In percent.
    failing: u32,
    lag: Duration,
    /// How often EC2 may still deny an instance that it has. Three times in a row would count as proof.
    denials: u32,
    /// The calls of one kind fail this many times in a row, after that many have passed.
    outage: Option<(Discriminant<Task>, usize, usize)>,
}

impl Network for Weather {
    fn passage(&mut self, task: &Task) -> Passage {
        let dice = &mut self.dice;
        let sound = Passage { there: dice.up_to(HOP), back: dice.up_to(HOP), lands: true, answered: true };
        match &mut self.outage {
            // Policies run in the daemon's own process.
            _ if matches!(task, Task::Plan | Task::Admit(_)) => return sound,
            Some((kind, _, before @ 1..)) if *kind == discriminant(task) => *before -= 1,
            Some((kind, left @ 1.., _)) if *kind == discriminant(task) => {
                *left -= 1;
                return Passage { lands: false, ..sound };
            }
            _ => {}
        }
        match dice.maybe(self.failing, |dice| dice.below(6)) {
            None => sound,
            Some(0) => Passage { lands: false, ..sound },
            Some(1) => Passage { lands: false, back: HANG, ..sound },
            Some(2) => Passage { answered: false, ..sound },
            Some(3) => Passage { answered: false, back: HANG, ..sound },
            Some(4) => Passage { there: dice.up_to(HANG), ..sound },
            Some(_) => Passage { back: dice.up_to(HANG), ..sound },
        }
    }

    fn denies_instance(&mut self) -> bool {
        let denies = self.denials > 0 && self.dice.percent(self.failing);
        self.denials -= u32::from(denies);
        denies
    }

    fn lag(&mut self) -> Duration {
        self.dice.up_to(self.lag)
    }

    fn deliveries(&mut self, _: &Entry) -> Vec<Duration> {
        (0..self.dice.pick(&[1, 1, 2, 3])).map(|copy| self.dice.span(&[0, 1, 5, 5 + copy * 100])).collect()
    }
}

/// What happens on a [cue](Event::Cue).
#[derive(Clone, Copy, Debug)]
pub enum Cue {
    Reload,
    /// A reload after which no policy traps.
    Mend,
    /// An operator deletes this server's Drain, if it has its finalizer by then.
    DeleteDrain(usize),
    /// A pod on this server fails its readiness probe.
    Unready(usize),
    /// This server's machine is stepped unasked.
    Probe(usize),
}

/// The faults that are not the network's.
pub struct Faults {
    dice: Dice,
    /// The chance in percent that the leader dies after a call has left or landed, and how often it still may.
    crashing: (u32, usize),
    /// Whether an operator is still to cancel a drain in the middle of its calls.
    cancelling: bool,
    /// The chance in percent that something gets in just ahead of a call.
    racing: u32,
    cues: Vec<Cue>,
}

impl Faults {
    /// For a scenario that says itself what goes wrong.
    pub fn none() -> Self {
        Self { dice: Dice::new(0), crashing: (0, 0), cancelling: false, racing: 0, cues: Vec::new() }
    }

    /// Sets a world up to go wrong. One seed in four has sound calls and no crash, so that times can be checked closely.
    pub fn new(mut dice: Dice, world: &mut World) -> Self {
        let rough = dice.percent(75);
        let name = String::new;
        let kinds = [
            Task::Store,
            Task::Mark,
            Task::Evict(name()),
            Task::Deregister(Default::default()),
            Task::Register(Default::default()),
            Task::Answer(name()),
            Task::Inspect,
            Task::Terminate,
        ];
        let of_rolls =
            [Task::EnterStandby, Task::ExitStandby, Task::ExitStandby, Task::Shrink, Task::ReadGroup, Task::FindRoom];
        // Few seeds terminate anything, so those that do are likely to fail at it.
        let terminates = world.scenario.notice.iter().any(|notice| notice.details.contains_key("terminate"));
        let kind =
            (terminates && dice.percent(60)).then_some(Task::Terminate).or(dice.maybe(30, |dice| dice.pick(&kinds)));
        let surges = world.scenario.notice.iter().any(|notice| notice.details.contains_key("surge"));
        let kind = dice.maybe(if surges { 50 } else { 0 }, |dice| dice.pick(&of_rolls)).or(kind);
        let outage = kind.map(|kind| (discriminant(&kind), dice.pick(&[3, 5, 8, 10, 10]), dice.pick(&[0, 0, 0, 1, 3])));
        world.network = Box::new(Weather {
            failing: if rough { dice.pick(&[0, 5, 20, 40]) } else { 0 },
            lag: Duration::millis(dice.pick(&[10, 10, 300, LAG.as_millis()])),
            denials: 2,
            outage: outage.filter(|_| rough),
            dice: dice.fork(),
        });
        world.reads_on_demand = true;
        world.state_changes = dice.percent(50);
        world.settings.keep_drains = Duration::minutes(6);
        let own = world.servers[0].pods.values().find(|pod| pod.name == cast::OWN_POD);
        world.settings.own_pod = own.map(|pod| pod.uid.clone());

        let mut cues = Vec::new();
        for _ in 0..dice.pick(&[0, 0, 1, 1, 2, 3]) {
            let (at, server) = (dice.span(WHEN), dice.below(world.servers.len()));
            let event = match dice.below(12) {
                0 | 1 => Event::Cancel(server),
                2 if !world.scenario.balancer.is_empty() => Event::Reregister(server, "front-0".into()),
                3 => Event::RemoveNode(server),
                4 | 5 if rough => {
                    world.after(at + HOP + dice.span(&[5, 40, 200]), Event::Blind(false));
                    Event::Blind(true)
                }
                6 if !world.scenario.node[server].cordoned => Event::Uncordon(server),
                choice => {
                    cues.push(if choice >= 10 { Cue::DeleteDrain(server) } else { Cue::Reload });
                    Event::Cue(cues.len() - 1)
                }
            };
            if matches!(event, Event::RemoveNode(_)) && dice.percent(50) {
                let back = at + dice.span(&[5, 100]);
                [Event::Join(server), Event::Ready(server)].into_iter().for_each(|event| world.after(back, event));
            }
            world.after(at, event);
        }
        // The API server is away when a notice comes, and perhaps takes the leader with it.
        let is_shared = world.servers.len() > 1 && world.scenario.balancer.iter().any(|it| it.other_targets == 0);
        if rough && dice.percent(if is_shared { 45 } else { 6 }) {
            let at = dice.pick(&world.scenario.notice).at + dice.span(&[0, 0, 3]);
            world.after(at - HOP, Event::Blind(true));
            world.after(at + HOP + dice.span(&[20, 150]), Event::Blind(false));
            if dice.percent(50) {
                world.after(at + HOP, Event::Crash(Duration::seconds(1)));
            }
        }
        // Its Drain is deleted while an instance is stopped.
        let stop = world.scenario.notice.iter().find(|notice| notice.fate == Some(Fate::Stop));
        if let Some(at) =
            stop.filter(|_| dice.percent(25)).map(|it| it.at + it.deadline.unwrap_or(Duration::minutes(2)))
        {
            cues.push(Cue::DeleteDrain(0));
            world.after(at + dice.span(&[30]), Event::Cue(cues.len() - 1));
        }
        if dice.percent(20) {
            cues.push(Cue::Unready(dice.below(world.servers.len())));
            world.after(dice.span(&[0, 30]), Event::Cue(cues.len() - 1));
        }
        // What a pause is for: other settings are loaded before it ends.
        if let Some(pause) = world.scenario.event.first().cloned().filter(|it| it.kind == "pause" && dice.percent(60)) {
            cues.push(Cue::Reload);
            world.after(pause.at + dice.up_to(pause.lasts), Event::Cue(cues.len() - 1));
        }
        let crashing = if rough { (dice.pick(&[0, 1, 4, 15]), 1 + dice.below(4)) } else { (0, 0) };
        let mut faults = Self { cancelling: dice.percent(15), dice, crashing, racing: 20, cues };
        faults.mend_later(world, &Theirs::of(&world.scenario));
        faults
    }

    /// A policy that holds a drain and then fails keeps it held, rightly, until somebody mends the policy.
    fn mend_later(&mut self, world: &mut World, theirs: &Theirs) {
        let is_brief = world.scenario.notice.iter().any(|notice| notice.kind == NoticeKind::Spot);
        // Most others are mended too, since a hook that is held for hours costs as much as many seeds.
        if (theirs.traps > 0 || theirs.traps_on_answer)
            && (theirs.holds.is_some() || !is_brief && self.dice.percent(85))
        {
            self.cues.push(Cue::Mend);
            world.after(self.dice.span(WHEN), Event::Cue(self.cues.len() - 1));
        }
    }

    /// What gets in just ahead of a call that is about to land: a pod ahead of a cordon, or the loss of another target
    /// ahead of a deregistration.
    pub fn ahead_of(&mut self, world: &World, call: &Call) -> Option<Event> {
        match &call.effect {
            Effect::Mark { add, .. } if add.contains(&Mark::Cordon) => {
                let open = world.servers[call.server].node.as_ref().is_some_and(|node| node.ready && !node.cordoned);
                let table =
                    world.scenario.pod.iter().position(|it| it.kind == "Deployment" && it.name != cast::OWN_POD);
                table.filter(|_| open && self.dice.percent(self.racing)).map(|table| Event::Bind(call.server, table))
            }
            Effect::Deregister(_) if world.servers.len() > 1 && self.dice.percent(self.racing / 4) => {
                Some(Event::RemoveNode((call.server + 1) % world.servers.len()))
            }
            _ => None,
        }
    }

    /// A call has just left or landed, which may be the last thing that this leader does, or cross with a cancel.
    pub fn between_effects(&mut self, world: &mut World, server: usize) {
        if self.cancelling && self.dice.percent(12) {
            self.cancelling = false;
            world.after(Duration::ZERO, Event::Cancel(server));
        }
        let (chance, left) = &mut self.crashing;
        if *left > 0 && self.dice.percent(*chance) {
            *left -= 1;
            // Taking the Lease over needs a call too, so what was on the wire has landed by then.
            world.after(Duration::ZERO, Event::Crash(HOP + self.dice.span(&[0, 1, 15])));
        }
    }

    /// Perhaps picks a moment soon at which to step a machine that has not asked for it.
    pub fn probe_later(&mut self, world: &mut World, server: usize) {
        if self.cues.len() < MOST_CUES && self.dice.percent(15) {
            self.cues.push(Cue::Probe(server));
            world.after(Duration::millis(1) + self.dice.span(&[0, 1, 20]), Event::Cue(self.cues.len() - 1));
        }
    }

    /// What the cue of this number stands for.
    pub fn cue(&self, index: usize) -> Option<Cue> {
        self.cues.get(index).copied()
    }

    /// Loads other settings, perhaps with a policy that traps.
    pub fn reload(&mut self, seed: u64, world: &mut World, may_trap: bool) -> Loaded {
        let mut scenario = world.scenario.clone();
        let mut settings = cast::settings(&mut self.dice);
        let kind = &scenario.notice[0].kind;
        if matches!(kind, NoticeKind::Maintenance | NoticeKind::TerminationHook) && self.dice.percent(40) {
            settings["notice"][kind.as_str()]
                .as_table_mut()
                .expect("it has a table")
                .insert("action".into(), "ignore".into());
        }
        scenario.settings.insert("default".into(), settings);
        let traps = self.dice.maybe(if may_trap { 30 } else { 0 }, |dice| dice.pick(&[50, 100])).unwrap_or(0);
        Theirs { traps, traps_on_answer: false, ..Theirs::of(&scenario) }.put(&mut scenario);
        self.mend_later(world, &Theirs::of(&scenario));
        world.reload(Native::new(seed, &scenario));
        policy::loaded(&scenario)
    }

    /// From now on, nothing goes wrong.
    pub fn cease(&mut self, world: &mut World) {
        (self.crashing, self.cancelling) = ((0, 0), false);
        world.network = Box::new(Calm);
    }
}
