//! The pods that a round has to move: which have left, and who has taken their place.

#[allow(unused_imports)]
use super::prelude::*;
use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_sdk::{Duration, Pod, Successor};

/// These bound the Drain's size. A kubelet runs fewer pods.
const MAX_PODS: usize = 256;
const LABEL_BYTES: usize = 1 << 10;

/// Puts a pod that has to leave on record. If its labels are too many, the shortest are kept.
pub fn enter(pod: &CachedPod, cx: &mut Context) {
    if cx.status.roster.pods.len() >= MAX_PODS || cx.status.roster.pods.contains_key(&pod.uid) {
        return;
    }
    let Pod { namespace, name, uid, controller, labels, stops_by, .. } = pod.whole();
    let (mut labels, mut used) = (Vec::from_iter(labels), 0);
    labels.sort_by_key(|(key, value)| key.len() + value.len());
    let labels = labels.into_iter().take_while(|(key, value)| {
        used += key.len() + value.len();
        used <= LABEL_BYTES
    });
    let (labels, stopped) = (Arc::new(labels.collect()), stops_by.is_some());
    cx.status
        .roster
        .pods
        .insert(uid, PodStatus { namespace, name, controller, labels, stopped, ..PodStatus::default() });
}

pub fn follow(cx: &mut Context) {
    if let Some(pods) = cx.facts.pods() {
        for (uid, record) in cx.status.roster.pods.iter_mut().filter(|(_, record)| !record.gone) {
            let pod = pods.get(uid);
            (record.stopped, record.gone) = (pod.is_none_or(|pod| pod.stops_by.is_some()), pod.is_none());
        }
    } else if cx.view.node == Seen::Absent {
        cx.status.roster.pods.values_mut().for_each(|record| (record.stopped, record.gone) = (true, true));
    }
    let awaited = |record: &PodStatus| record.stopped && !record.successor.as_ref().is_some_and(|it| it.ready);
    let uids = Vec::from_iter(cx.status.roster.pods.iter().filter(|(_, it)| awaited(it)).map(|(uid, _)| uid.clone()));
    for uid in uids {
        let PodStatus { namespace, controller, .. } = &cx.status.roster.pods[&uid];
        let key =
            Workload::key_of(&Pod { namespace: namespace.clone(), controller: controller.clone(), ..Pod::default() });
        if let Some(workload) = key.and_then(|key| recovery::loaded(&key, cx)) {
            let successor = find_successor(&uid, &workload, cx).map(|it| Successor {
                name: it.name.clone(),
                node: it.node.clone(),
                ready: it.ready_since.is_some(),
            });
            cx.status.roster.pods.entry(uid).and_modify(|record| record.successor = successor);
        }
    }
}

/// A StatefulSet's pod has a namesake. Other successors are alike, so each pod gets a new one that no other has, and of
/// those the one that is furthest from Ready.
fn find_successor<'w>(uid: &str, workload: &'w Workload, cx: &Context) -> Option<&'w Member> {
    let record = &cx.status.roster.pods[uid];
    let others = || workload.members.iter().filter(|(other, _)| *other != uid).map(|(_, member)| member);
    if record.controller.as_ref().is_some_and(|controller| controller.kind == "StatefulSet") {
        return others().find(|member| member.name == record.name);
    }
    let known = record.successor.as_ref().and_then(|known| others().find(|member| member.name == known.name));
    known.or_else(|| {
        let siblings = cx.status.roster.pods.values().filter(|other| other.namespace == record.namespace);
        let taken: BTreeSet<&String> =
            siblings.flat_map(|other| other.successor.iter().map(|it| &it.name).chain([&other.name])).collect();
        // Creation times are whole seconds.
        let new = others().filter(|member| member.created + Duration::seconds(1) > cx.facts.first_started);
        new.filter(|member| !taken.contains(&member.name)).max_by_key(|it| (it.ready_since.is_none(), it.created))
    })
}
