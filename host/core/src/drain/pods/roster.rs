//! The pods that a round has to move: which have left, and who has taken their place.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_sdk::{Duration, Successor};

use crate::drain::base::{CachedPod, Facts, Member, Seen};
use crate::fleet::{Ledger, Pacing};
use crate::packed::Packed;
use crate::record::PodStatus;

/// These bound the Drain's size: the labels of one pod, and of all.
const LABEL_BYTES: (usize, usize) = (1 << 10, 256 << 10);

/// By UID.
type Records = BTreeMap<String, Arc<PodStatus>>;

/// Puts a pod that has to leave on record. If its labels are too many, the shortest are kept.
pub fn enter(pod: &CachedPod, records: &mut Records, batch: usize, facts: &Facts) {
    if records.contains_key(&pod.uid)
        || records.len() >= batch && records.extract_if(.., |_, it| it.gone).next().is_none()
    {
        return;
    }
    let share = LABEL_BYTES.0.min(LABEL_BYTES.1 / facts.pods().map_or(1, BTreeMap::len).max(records.len()));
    let (mut labels, mut used) = (Vec::from_iter(pod.labels().unpack()), 0);
    labels.sort_by_key(|(key, value)| key.len() + value.len());
    let labels = labels.into_iter().take_while(|(key, value)| {
        used += key.len() + value.len();
        used <= share
    });
    let record = PodStatus {
        namespace: pod.namespace.clone(),
        name: pod.name.clone(),
        controller: pod.controller.clone(),
        labels: Packed::new(&labels.collect()),
        stopped: pod.stops_by.is_some(),
        ..PodStatus::default()
    };
    records.insert(pod.uid.clone(), Arc::new(record));
}

/// `changed` are the workloads that have changed since the last call.
pub fn follow(records: &mut Records, changed: &BTreeSet<String>, pacing: &Pacing, facts: &Facts) {
    let mut awaited = Vec::new();
    for (uid, record) in records.iter_mut() {
        let was_stopped = record.stopped;
        if !record.gone && (facts.pods().is_some() || facts.view.node == Seen::Absent) {
            let pod = facts.pods().and_then(|pods| pods.get(uid));
            let (stopped, gone) = (pod.is_none_or(|pod| pod.stops_by.is_some()), pod.is_none());
            if stopped != record.stopped || gone || stopped && record.waits_for.is_some() {
                let record = Arc::make_mut(record);
                (record.stopped, record.gone) = (stopped, gone);
                record.waits_for.take_if(|_| stopped);
            }
        }
        let is_due = record.stopped
            && !(was_stopped && changed.is_empty())
            && !record.successor.as_ref().is_some_and(|it| it.ready);
        let key = record
            .controller
            .as_ref()
            .filter(|_| is_due)
            .map(|it| [record.namespace.as_str(), &it.kind, &it.name].join("/"));
        let ledger = key.filter(|key| !was_stopped || changed.contains(key)).and_then(|key| pacing.ledgers.get(&key));
        awaited.extend(ledger.filter(|it| it.workload().is_some()).map(|ledger| (uid.clone(), ledger)));
    }
    for (uid, ledger) in awaited {
        let successor = find_successor(&uid, ledger, records, facts).map(|it| Successor {
            name: it.name.clone(),
            node: it.node.clone(),
            ready: it.ready_since.is_some(),
        });
        if let Some(record) = records.get_mut(&uid).filter(|it| it.successor != successor) {
            Arc::make_mut(record).successor = successor;
        }
    }
}

/// A namesake is the pod's successor, and a StatefulSet's has no other. Other successors are alike, so each pod gets a new
/// one that no other has, and of those the one that is furthest from Ready.
fn find_successor<'l>(uid: &str, ledger: &'l Ledger, records: &Records, facts: &Facts) -> Option<&'l Member> {
    let (record, workload) = (&records[uid], ledger.workload()?);
    let others = || workload.members.iter().filter(|(other, _)| *other != uid).map(|(_, member)| member);
    let named = |name: &String| others().find(|member| member.name == *name);
    let known = named(&record.name).or_else(|| named(&record.successor.as_ref()?.name));
    if known.is_some() || record.controller.as_ref().is_some_and(|controller| controller.kind == "StatefulSet") {
        return known;
    }
    let siblings = records.values().filter(|other| other.namespace == record.namespace);
    let taken =
        BTreeSet::from_iter(siblings.flat_map(|other| other.successor.iter().map(|it| &it.name).chain([&other.name])));
    // While the workload lacks a pod, a new one that is Ready may have come for another node's.
    let is_complete = others().count() as u32 >= ledger.wanted;
    // Creation times are whole seconds.
    let new =
        others().filter(|it| it.created + Duration::seconds(1) > facts.first_started && !taken.contains(&it.name));
    new.filter(|it| is_complete || it.ready_since.is_none()).max_by_key(|it| (it.ready_since.is_none(), it.created))
}
