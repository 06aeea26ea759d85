//! The gates that only another tool's drain needs.

use ebbtide_sdk::{Pod, Time};

use crate::drain::pods::blocker::{Blocker, Verdict};
use crate::drain::pods::departure::Departure;
use crate::drain::pods::scene::Scene;
use crate::record::{DO_NOT_DISRUPT, OLD_KARPENTER};
use crate::view::Workload;

/// Karpenter is going in circles if it has had this many successors started for each pod of a workload, of late.
const MOST_MOVES: usize = 5;

/// A drainer ends the node once it is empty, so its last pod stays until no load balancer sends there.
pub fn last_pod(it: &Departure, scene: &Scene) -> Verdict {
    let (facts, wish) = (scene.facts, &scene.plan.load_balancers);
    let is_last = !it.has_begun() && scene.line.yet_to_begin == 1;
    let has_drainer = || facts.all_asks().any(|(uid, ..)| facts.is_wanted(uid));
    if !(is_last && has_drainer() && wish.deregister && !wish.after_pods) || facts.has_open_hook {
        return Ok(());
    }
    let (membership, excluded) = (facts.view.membership, facts.times.excluded.unwrap_or(Time::MAX));
    let has_left = membership.targets.iter().all(|target| scene.traffic.spared.has(target, facts));
    if has_left && membership.scanned >= Some(excluded) {
        Ok(())
    } else {
        // What comes after this gate needs its time too.
        let latest = it.last.order.min(it.last.availability) - (it.how.traffic_first + it.runs.1);
        scene.wait(Blocker::LastPod, latest.min(excluded + wish.timeout))
    }
}

/// Why the pod must not wait for a successor, if Karpenter would then buy room for both, and soon want to move them again.
/// `pod` has its annotations.
pub fn karpenter_obstacle(pod: &Pod, workload: &Workload, scene: &Scene) -> Option<String> {
    let notice = scene.facts.karpenter_wants(&pod.uid).filter(|_| !scene.relabelled.contains_key(&pod.uid))?;
    let moves = scene.pacing.recent_moves(&pod.workload()?, scene.facts.now);
    match notice.detail(OLD_KARPENTER) {
        Some(version) => Some(format!("Karpenter {version} would buy a node for it as well; from 1.12 on it does not")),
        None if pod.annotation(DO_NOT_DISRUPT).is_some() => Some(format!("it has a {DO_NOT_DISRUPT} of its own")),
        None if moves >= MOST_MOVES * workload.wanted.max(1) as usize => {
            Some("Karpenter is moving its workload again and again".into())
        }
        None => None,
    }
}
