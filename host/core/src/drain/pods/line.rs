//! Whose turn has come among one node's pods.

use std::collections::BTreeSet;

use ebbtide_sdk::{Duration, NORMAL, PodPlan, Time};

use super::departure::{Departure, PodState};
use crate::drain::base::Outbox;

/// How long refused pods hold back a wave that nobody asked for. A budget may open only once a later pod has moved.
const REFUSAL_TIMEOUT: Duration = Duration::seconds(20);
/// The evictions that all drains together have under way, and the least that one may have. More would only wait for
/// the API server, and take memory.
const MOST_EVICTIONS: usize = 800;
const LEAST_SHARE: usize = 4;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Line {
    /// The whole drain waits for something.
    pub is_held: bool,
    pub lowest_wave: Option<i32>,
    /// Imposed waves up to this one are open too.
    pub imposed_wave: Option<i32>,
    /// The one-at-a-time groups that have a pod leaving.
    pub busy_groups: BTreeSet<String>,
    /// How many pods' turns have yet to come.
    pub yet_to_begin: usize,
    /// How many more evictions may be sent.
    pub room: usize,
}

fn is_imposed(how: &PodPlan) -> bool {
    how.imposed_wave == Some(how.wave)
}

impl Line {
    /// `pods` has each with the time since which its eviction has been refused. `drains` is how many are running.
    pub fn of<'d>(
        pods: impl Iterator<Item = (&'d Departure, Option<Time>)> + Clone,
        is_held: bool,
        drains: usize,
        out: &mut Outbox,
    ) -> Self {
        let lowest_wave = pods.clone().map(|(it, _)| it.how.wave).min();
        let mut line =
            Self { is_held, lowest_wave, room: (MOST_EVICTIONS / drains.max(1)).max(LEAST_SHARE), ..Self::default() };
        // A pod that the user has put ahead of the ordinary ones stays ahead of all.
        line.imposed_wave = (lowest_wave >= Some(NORMAL)).then_some(i32::MAX);
        for (it, refused) in pods {
            let is_ahead = Some(it.how.wave) == lowest_wave || is_imposed(&it.how);
            if is_ahead && !refused.is_some_and(|since| out.await_time(since + REFUSAL_TIMEOUT)) {
                line.imposed_wave = line.imposed_wave.min(Some(it.how.wave));
            }
            line.count(it);
            line.yet_to_begin += usize::from(!it.has_begun());
        }
        line
    }

    /// Keeps the later waves waiting for a pod that its drainer is about to ask for.
    pub fn expect(&mut self, how: &PodPlan) {
        self.lowest_wave = Some(self.lowest_wave.map_or(how.wave, |lowest| lowest.min(how.wave)));
        self.imposed_wave = self.imposed_wave.min(Some(how.wave));
    }

    /// Takes in a pod that may have begun to go.
    pub fn count(&mut self, it: &Departure) {
        self.room = self.room.saturating_sub(usize::from(it.state == PodState::Evicting));
        self.busy_groups.extend(it.how.serial.iter().filter(|_| it.has_begun()).cloned());
    }

    pub fn is_open(&self, how: &PodPlan) -> bool {
        Some(how.wave) == self.lowest_wave || is_imposed(how) && Some(how.wave) <= self.imposed_wave
    }
}
