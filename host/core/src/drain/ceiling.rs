//! Which nodes are out of service, and the line of drains that wait for room under the ceiling.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::Time;

/// A place in line: by priority, then by age, then by instance.
type Place = (Reverse<i32>, Time, String);

#[derive(Debug, Default)]
pub struct Count {
    out_of_service: BTreeSet<String>,
    /// A line for each limit: `max_share` can give some drains a higher one, and those must not wait behind the rest.
    lines: BTreeMap<u32, BTreeSet<Place>>,
    places: BTreeMap<String, (u32, Place)>,
    /// The instances that have become first in a line, or are first and may have room now.
    pub wakeups: BTreeSet<String>,
}

impl Count {
    pub fn set(&mut self, instance: &str, out_of_service: bool) {
        if out_of_service {
            if !self.out_of_service.contains(instance) {
                self.out_of_service.insert(instance.into());
            }
        } else if self.out_of_service.remove(instance) {
            self.wakeups.extend(self.lines.values().filter_map(|line| Some(line.first()?.2.clone())));
        }
    }

    /// True if there is room, and nobody ahead in line. Otherwise the drain is in line until it [leaves](Self::leave_line).
    pub fn await_room(&mut self, instance: &str, limit: u32, priority: i32, since: Time) -> bool {
        let place = (limit, (Reverse(priority), since, instance.to_owned()));
        if self.places.get(instance) != Some(&place) {
            self.leave_line(instance);
            self.lines.entry(limit).or_default().insert(place.1.clone());
            self.places.insert(instance.into(), place);
        }
        self.out_of_service.len() < limit as usize && self.is_first(instance)
    }

    pub fn is_first(&self, instance: &str) -> bool {
        self.places.get(instance).is_some_and(|(limit, place)| self.lines[limit].first() == Some(place))
    }

    pub fn leave_line(&mut self, instance: &str) {
        let was_first = self.is_first(instance);
        let Some((limit, place)) = self.places.remove(instance) else { return };
        let line = self.lines.entry(limit).or_default();
        line.remove(&place);
        match line.first() {
            Some((.., next)) => self.wakeups.extend(was_first.then(|| next.clone())),
            None => drop(self.lines.remove(&limit)),
        }
    }
}
