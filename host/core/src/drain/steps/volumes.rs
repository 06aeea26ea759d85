//! Waiting for the evicted pods' volumes to detach, so that their successors can attach them.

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
        let emptied = cx.status.times.emptied?;
        let node = cx.node().filter(|_| !cx.status.volumes.is_empty())?;
        let attached = cx.view.surroundings.attached(&node.name);
        // A volume that a remaining pod mounts too will never detach.
        let remaining = cx.pods().into_iter().flat_map(BTreeMap::values).filter(|pod| !pod.finished);
        let in_use: BTreeSet<String> = remaining.flat_map(|pod| claims(pod)).collect();
        let is_attached = |claim: &&String| attached.as_ref().is_none_or(|attached| attached.contains(*claim));
        let claim = cx.status.volumes.difference(&in_use).find(is_attached)?.clone();
        if cx.await_time(emptied + plan.volume_timeout) {
            let cause = format!("the volume of {claim} is still attached; no longer waiting for it");
            if cx.set_back(Subject::Volumes, &cause) {
                cx.report(Reason::Setback, cause);
            }
            return None;
        }
        cx.out.needs.surroundings = true;
        Some(Wait::Volume(claim))
    }
}
