//! The timeline of one seed, for whoever has to find out why it failed.

use std::collections::BTreeMap;

use ebbtide_core::drain::{Effect, Task};
use ebbtide_sdk::Time;
use ebbtide_sim::World;
use ebbtide_sim::world::{Call, Event};

use super::faults::HOP;

/// A run that goes in circles is cut to its first and last this many lines.
const MOST_LINES: usize = 400;

#[derive(Default)]
pub struct Trace {
    lines: Vec<(Time, String)>,
    /// How many lines of the story have been taken in.
    told: usize,
    /// What each machine last said of itself.
    states: BTreeMap<usize, String>,
}

impl Trace {
    fn catch_up(&mut self, world: &World) {
        for line in &world.lines()[self.told..] {
            self.lines.push((line.time, format!("{} {}: {}", line.node, line.reason, line.message)));
        }
        self.told = world.lines().len();
    }

    pub fn note(&mut self, world: &World, text: String) {
        self.catch_up(world);
        self.lines.push((world.now, text));
    }

    pub fn event(&mut self, world: &World, event: &Event) {
        let text = match event {
            Event::Deliver(server, entry) => {
                let (notice, withdrawn) = (&entry.notice, if entry.withdrawn { ", withdrawn" } else { "" });
                let deadline = notice.deadline.map(|at| format!(", deadline {}", at - world.scenario.start));
                format!("node-{server} gets {}{}{withdrawn}", notice.key, deadline.unwrap_or_default())
            }
            Event::PodGone(server, uid) => format!("node-{server} loses {uid}"),
            _ => return,
        };
        self.note(world, text);
    }

    pub fn status(&mut self, world: &World, server: usize) {
        let Some(status) = world.driver(server).map(|driver| driver.machine.status()) else { return };
        let state = format!("round {} is {} for {}: {}", status.round, status.phase, status.cause, status.message);
        if self.states.insert(server, state.clone()).as_ref() != Some(&state) {
            self.note(world, format!("node-{server} {state}"));
        }
    }

    pub fn call(&mut self, world: &World, Call { server, task, effect, passage, .. }: &Call) {
        let fate = match (passage.lands, passage.answered) {
            (false, _) => format!(": fails after {}", passage.there + passage.back),
            (true, false) => format!(": lands, and seems to fail after {}", passage.there + passage.back),
            _ if passage.there.max(passage.back) > HOP => format!(": takes {} and {}", passage.there, passage.back),
            _ if *task == Task::Inspect => return,
            _ => String::new(),
        };
        let what = match effect {
            Effect::Mark { add, remove, .. } => format!("Mark, adding {add:?} and removing {remove:?}"),
            Effect::Evict { pod, .. } | Effect::Delete { pod, .. } => format!("{task:?} {}", pod.name),
            _ => format!("{task:?}"),
        };
        self.note(world, format!("node-{server}   -> {what}{fate}"));
    }

    /// The calls and faults, merged with the story.
    pub fn with_story(mut self, world: &World) -> String {
        self.note(world, "the run stops".into());
        let shown = |index: &usize| *index < MOST_LINES || self.lines.len() - index <= MOST_LINES;
        let lines = (0..self.lines.len()).filter(shown).map(|index| &self.lines[index]);
        lines.map(|(time, text)| format!("{:>14} {text}\n", (*time - world.scenario.start).to_string())).collect()
    }
}
