//! The gates that keep to the plan's order.

use ebbtide_sdk::Time;

use crate::drain::base::Task;
use crate::drain::pods::blocker::{Blocker, Verdict};
use crate::drain::pods::departure::Departure;
use crate::drain::pods::scene::Scene;

pub fn held(it: &Departure, _: &Scene) -> Verdict {
    it.how.hold.clone().map_or(Ok(()), |reason| Blocker::Held(reason).unless(false))
}

pub fn node(_: &Departure, scene: &Scene) -> Verdict {
    Blocker::Node.unless(!scene.line.is_held)
}

pub fn planned(it: &Departure, scene: &Scene) -> Verdict {
    Blocker::Plan.unless(scene.planner.is_up_to_date(&it.pod))
}

/// A pod that another tool wants keeps half of its hold for its successor.
pub fn wave(it: &Departure, scene: &Scene) -> Verdict {
    if it.has_begun() || scene.line.is_open(&it.how) {
        Ok(())
    } else {
        scene.wait(Blocker::Wave, it.hold_ends.map_or(Time::MAX, |_| scene.facts.halfway(&it.pod.uid)))
    }
}

pub fn finishing(it: &Departure, scene: &Scene) -> Verdict {
    if it.has_begun() { Ok(()) } else { scene.wait(Blocker::Finishing, scene.facts.started + it.how.wait) }
}

pub fn serial(it: &Departure, scene: &Scene) -> Verdict {
    let busy = it.how.serial.as_ref().filter(|group| scene.line.busy_groups.contains(*group));
    busy.map_or(Ok(()), |group| Blocker::Serial(group.clone()).unless(it.has_begun()))
}

/// The annotations are a signal to the pod's operator.
pub fn annotated(it: &Departure, scene: &Scene) -> Verdict {
    Blocker::Annotations
        .unless(it.how.annotations.is_empty() || scene.tasks.is_done(&Task::Annotate(it.pod.uid.clone())))
}

pub fn prepared(it: &Departure, _: &Scene) -> Verdict {
    it.runs.0.first().map_or(Ok(()), |name| Blocker::Action(name.clone()).unless(it.is_prepared))
}

pub fn room(_: &Departure, scene: &Scene) -> Verdict {
    Blocker::Evictions.unless(scene.line.room > 0)
}
