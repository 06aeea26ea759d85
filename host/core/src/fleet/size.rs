//! How many pods a workload should have, where only its pods tell. One that is missing may be about to be made again.

use std::collections::BTreeSet;

use ebbtide_sdk::{Duration, Time};

use crate::view::Workload;

/// A workload that has had fewer pods for this long, all Ready, has been scaled down.
const SETTLING_TIME: Duration = Duration::minutes(1);

#[derive(Debug, Default)]
pub struct Size {
    /// The most pods that it has had since it last settled.
    pub most: u32,
    /// The UIDs of the pods that drains have asked to go. Each is wanted back, however long that takes.
    pub taken: BTreeSet<String>,
    /// How many more new pods have come than an earlier leader had left missing.
    returned: i64,
    smaller_since: Option<Time>,
}

impl Size {
    /// `before` is the workload at the last call, and `recorded` the size that is on record. Says when to look again.
    pub fn follow(&mut self, workload: &Workload, before: Option<&Workload>, recorded: u32, now: Time) -> Option<Time> {
        let count = workload.members.len() as u32;
        let new =
            before.map_or(0, |before| workload.members.keys().filter(|uid| !before.members.contains_key(*uid)).count());
        let inherited = if self.most == 0 { recorded.saturating_sub(count) } else { 0 };
        self.returned = (self.returned + new as i64 - i64::from(inherited)).min(self.taken.len() as i64);
        self.most = self.most.max(count + inherited);
        let is_settling = count < self.most
            && self.returned == self.taken.len() as i64
            && workload.members.values().all(|member| member.ready_since.is_some());
        self.smaller_since = is_settling.then(|| self.smaller_since.unwrap_or(now));
        if self.smaller_since.take_if(|since| *since + SETTLING_TIME <= now).is_some() {
            self.most = count;
        }
        Some(self.smaller_since? + SETTLING_TIME)
    }
}
