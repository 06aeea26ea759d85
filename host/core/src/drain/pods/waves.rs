//! Whose wave has come.

#[allow(unused_imports)]
use super::prelude::*;
use ebbtide_sdk::{Duration, NORMAL, PodPlan, Time};

use super::Leaving;

/// How long refused pods hold back a wave that nobody asked for. A budget may open only once a later pod has moved.
const REFUSAL_TIMEOUT: Duration = Duration::seconds(20);

#[derive(Clone, Copy)]
pub struct OpenWaves {
    lowest: Option<i32>,
    /// Imposed waves up to this one are open too.
    imposed: Option<i32>,
}

fn is_imposed(how: &PodPlan) -> bool {
    how.imposed_wave == Some(how.wave)
}

impl OpenWaves {
    /// `leaving` is in the order of its waves. `refused_since` says since when a pod's eviction has been refused.
    pub fn of(leaving: &[Leaving], refused_since: impl Fn(&CachedPod) -> Option<Time>, cx: &mut Context) -> Self {
        let mut open = Self { lowest: leaving.first().map(|(_, how)| how.wave), imposed: None };
        // A pod that the user has put ahead of the ordinary ones stays ahead of all.
        if open.lowest < Some(NORMAL) {
            return open;
        }
        for (pod, how) in
            leaving.iter().filter(|(_, how)| Some(how.wave) == open.lowest || is_imposed(how)).collect::<Vec<_>>()
        {
            open.imposed = Some(how.wave);
            if !refused_since(pod).is_some_and(|since| cx.out.await_time(since + REFUSAL_TIMEOUT)) {
                break;
            }
        }
        open
    }

    pub fn includes(self, how: &PodPlan) -> bool {
        Some(how.wave) == self.lowest || is_imposed(how) && Some(how.wave) <= self.imposed
    }
}
