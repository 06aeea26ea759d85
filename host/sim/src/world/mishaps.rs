//! Bringing about the scenario's events and faults.

use ebbtide_core::drain::Task;
use ebbtide_core::record::Pause;
use ebbtide_sdk::Duration;

use super::{Event, Passage, World};
use crate::scenario::applies;

impl World {
    pub(super) fn plan_events(&mut self) {
        for spec in self.scenario.event.clone() {
            let (since, table) =
                (self.now + spec.at, self.scenario.pod.iter().position(|it| Some(&it.name) == spec.pod.as_ref()));
            let on_nodes = |event: &dyn Fn(usize) -> Event| {
                let servers = 0..self.servers.len();
                servers.filter(|server| applies(&spec.node, &self.servers[*server].story.name)).map(event).collect()
            };
            let events: Vec<Event> = match spec.kind.as_str() {
                "cancel" => on_nodes(&Event::Cancel),
                "delete-drain" => on_nodes(&Event::DeleteDrain),
                "uncordon" => on_nodes(&Event::Uncordon),
                "delete-node" => on_nodes(&Event::RemoveNode),
                "bind-pod" => on_nodes(&|server| Event::Bind(server, table.unwrap_or_default())),
                "let-go" => on_nodes(&|server| Event::LetGo(server, table, spec.run.clone())),
                "extend" => on_nodes(&|server| Event::Extend(server, spec.lasts)),
                "leader-dies" => vec![Event::Crash(spec.lasts)],
                "api-outage" => vec![Event::Blind(true)],
                "pause" => {
                    let until = Some(since + spec.lasts);
                    vec![Event::Pause(Pause {
                        by: "an operator".into(),
                        since,
                        until,
                        all: spec.all,
                        ..Pause::default()
                    })]
                }
                _ => Vec::new(),
            };
            events.into_iter().for_each(|event| self.after(spec.at, event));
            match spec.kind.as_str() {
                "api-outage" => self.after(spec.at + spec.lasts, Event::Blind(false)),
                // The run must not be taken for over while a pause holds something back.
                "pause" => self.after(spec.at + spec.lasts, Event::Cue(usize::MAX)),
                _ => {}
            }
        }
    }

    /// How a call that leaves now fares.
    pub(super) fn passage(&mut self, server: usize, task: &Task) -> Passage {
        let (usual, clock) = (self.network.passage(task), self.now - self.scenario.start);
        let fault = self.scenario.fault.iter().find(|fault| {
            fault.covers(clock) && fault.names(task) && applies(&fault.node, &self.servers[server].story.name)
        });
        match fault.map(|fault| fault.takes) {
            None => usual,
            Some(None) => Passage { lands: false, ..usual },
            Some(Some(takes)) => Passage { there: takes.max(Duration::millis(1)), ..usual },
        }
    }

    pub(super) fn uncordon(&mut self, server: usize) {
        if let Some(node) = self.servers[server].node.as_mut().filter(|_| !self.blind) {
            node.cordoned = false;
            self.servers[server].has_their_cordon = false;
            self.log(Some(server), "Operator", "uncordons the Node".into());
            self.node_changed(server);
        }
    }
}
