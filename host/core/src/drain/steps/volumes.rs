//! Waiting for volumes to detach, so that the pods' successors can attach them. Another tool may have evicted a pod just
//! before the drain, so this is every volume that no remaining pod uses.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{Plan, Pod};

use super::Step;
use crate::drain::wait::Wait;
use crate::drain::{Context, Reason};
use crate::record::Subject;

/// The pod's claims, as `NAMESPACE/NAME`.
pub fn claims(pod: &Pod) -> impl Iterator<Item = String> {
    pod.claims.iter().map(|claim| format!("{}/{claim}", pod.namespace))
}

#[derive(Debug, Default)]
pub struct AwaitDetach;

impl Step for AwaitDetach {
    fn poll(&mut self, plan: &Plan, cx: &mut Context) -> Option<Wait> {
        let (emptied, node) = (cx.status.times.emptied.filter(|_| plan.evict)?, cx.node()?);
        let remaining = cx.pods().into_iter().flat_map(BTreeMap::values).filter(|pod| !pod.finished);
        let in_use: BTreeSet<String> = remaining.flat_map(|pod| claims(pod)).collect();
        let wait = match cx.view.surroundings.attached(&node.name) {
            Some(attached) => Wait::Volume(attached.difference(&in_use).next()?.clone()),
            None => Wait::VolumeList,
        };
        if cx.await_time(emptied + plan.volume_timeout) {
            let cause = match wait {
                Wait::Volume(claim) => format!("the volume of {claim} is still attached; no longer waiting for it"),
                _ => "cannot list the attached volumes; no longer waiting for them".into(),
            };
            if cx.set_back(Subject::Volumes, &cause) {
                cx.report(Reason::Setback, cause);
            }
            return None;
        }
        cx.out.needs.surroundings = true;
        Some(wait)
    }
}
