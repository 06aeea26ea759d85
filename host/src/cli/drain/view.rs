//! The progress of a set of requests: one view that is redrawn on a terminal, and lines for a log anywhere else.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::Duration;
use kube::ResourceExt;

use super::request::{End, News, Request};
use crate::cli::operator::{self, Screen, columns, say, time_of_day};
use crate::clock;

/// The most nodes of a zone that get a mark of their own.
const MOST_MARKS: usize = 60;

pub struct View {
    screen: Option<Screen>,
    width: usize,
    warned: BTreeSet<String>,
    tally: String,
}

/// Each state's mark and name, in the order in which they are counted.
const STATES: [(char, &str); 5] =
    [('#', "drained"), ('>', "under way"), ('.', "waiting"), ('!', "failed"), ('-', "given back")];

fn state(request: &Request) -> usize {
    match &request.end {
        Some(End::Drained) => 0,
        None if request.activity.is_some() => 1,
        None => 2,
        Some(End::Failed(_)) => 3,
        Some(End::Untouched) => 4,
    }
}

impl View {
    pub fn new(requests: &[Request]) -> Self {
        let width = requests.iter().map(|request| request.node.name_any().len()).max().unwrap_or(0);
        // One node's whole story fits on a screen.
        Self {
            screen: Screen::open().filter(|_| requests.len() > 1),
            width,
            warned: BTreeSet::new(),
            tally: String::new(),
        }
    }

    pub fn tell(&mut self, node: &str, news: Vec<News>) {
        for news in news {
            match news {
                News::Line(time, text) if self.screen.is_none() => {
                    say(format!("{}  {node:1$}  {text}", time_of_day(time), self.width))
                }
                News::Warning(text) if self.warned.insert(text.clone()) => {
                    self.screen.iter_mut().for_each(|screen| drop(screen.draw("")));
                    crate::cli::warn(text);
                }
                _ => {}
            }
        }
    }

    pub fn show(&mut self, requests: &[Request], elapsed: Duration) {
        let counts = STATES.iter().enumerate().filter_map(|(index, (mark, name))| {
            let count = requests.iter().filter(|request| state(request) == index).count();
            let mark = if self.screen.is_some() { format!(" ({mark})") } else { String::new() };
            (count > 0).then(|| format!("{count} {name}{mark}"))
        });
        let tally = format!("{} nodes: {}", requests.len(), Vec::from_iter(counts).join(", "));
        let Some(screen) = &mut self.screen else {
            if requests.len() > 1 && std::mem::replace(&mut self.tally, tally) != self.tally {
                say(format!("{}  {}", time_of_day(clock::now()), self.tally));
            }
            return;
        };
        let mut zones: BTreeMap<&str, String> = BTreeMap::new();
        requests
            .iter()
            .for_each(|request| zones.entry(operator::zone(&request.node)).or_default().push(STATES[state(request)].0));
        let zones = zones.into_iter().map(|(zone, marks)| vec![zone.into(), ebbtide_text::brief(&marks, MOST_MARKS)]);
        let open = requests.iter().filter(|request| request.end.is_none());
        let active = open.filter_map(|request| Some(vec![request.node.name_any(), request.activity.clone()?]));
        // A terminal that has gone must not stop the work that it was watching.
        let _ = screen.draw(&format!("{tally}; {}\n{}", operator::whole(elapsed), columns(zones.chain(active))));
    }
}
