//! Which nodes are out of service, and the line of drains that wait for room under the ceiling.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::Time;

/// A place in line: by priority, then by age, then by instance.
type Place = (Reverse<i32>, Time, String);

#[derive(Debug, Default)]
pub struct Count {
    out_of_service: BTreeSet<String>,
    line: BTreeSet<Place>,
    places: BTreeMap<String, Place>,
    /// The instances that have become first in line, or are first and may have room now.
    pub wakeups: BTreeSet<String>,
}

impl Count {
    pub fn set(&mut self, instance: &str, out_of_service: bool) {
        if out_of_service {
            if !self.out_of_service.contains(instance) {
                self.out_of_service.insert(instance.into());
            }
        } else if self.out_of_service.remove(instance) {
            self.wake_first();
        }
    }

    /// True if there is room, and nobody ahead in line. Otherwise the drain is in line until it [leaves](Self::leave_line).
    pub fn await_room(&mut self, instance: &str, limit: u32, priority: i32, since: Time) -> bool {
        let place = (Reverse(priority), since, instance.to_owned());
        if self.places.get(instance) != Some(&place) {
            self.leave_line(instance);
            self.line.insert(place.clone());
            self.places.insert(instance.into(), place);
        }
        self.out_of_service.len() < limit as usize && self.is_first(instance)
    }

    pub fn is_first(&self, instance: &str) -> bool {
        self.line.first().is_some_and(|(.., first)| first == instance)
    }

    pub fn leave_line(&mut self, instance: &str) {
        let was_first = self.is_first(instance);
        let Some(place) = self.places.remove(instance) else { return };
        self.line.remove(&place);
        if was_first {
            self.wake_first();
        }
    }

    fn wake_first(&mut self) {
        self.wakeups.extend(self.line.first().map(|(.., instance)| instance.clone()));
    }
}
