//! All that a gate may look at, besides its pod. None of it can be changed from here.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_sdk::{Plan, Time};

use super::blocker::{Blocked, Blocker, Read, Verdict};
use super::departure::Departure;
use super::evictions::Evictions;
use super::line::Line;
use crate::drain::base::{Facts, Lookup, Tasks, Workload};
use crate::drain::planning::Planner;
use crate::drain::traffic::Traffic;
use crate::fleet::{Ledger, Pacing};
use crate::record::{Relabelled, WorkloadStatus};

pub struct Scene<'s> {
    pub facts: &'s Facts<'s>,
    pub plan: &'s Plan,
    pub line: &'s Line,
    pub planner: &'s Planner,
    pub traffic: &'s Traffic,
    pub pacing: &'s Pacing,
    pub tasks: &'s Tasks,
    pub evictions: &'s Evictions,
    /// By UID.
    pub relabelled: &'s BTreeMap<String, Relabelled>,
    /// The workloads that the stored status names.
    pub recorded: &'s BTreeMap<String, WorkloadStatus>,
    /// The reads that RBAC is known to deny.
    pub denied: &'s BTreeSet<Read>,
}

impl Scene<'_> {
    /// The verdict of a gate that opens at this time.
    pub fn wait(&self, why: Blocker, until: Time) -> Verdict {
        if until <= self.facts.now { Ok(()) } else { Err(why.until(until)) }
    }

    /// What has been read, or `None` if it may not be. The pod waits while it is loading.
    pub fn read<T>(&self, read: Read, lookup: Lookup<T>) -> Result<Option<T>, Blocked> {
        match lookup {
            Lookup::Loaded(found) => Ok(Some(found)),
            Lookup::Denied => Blocker::Denied(read).unless(self.denied.contains(&read)).map(|()| None),
            Lookup::Loading => Err(Blocker::Loading(read).until(Time::MAX)),
        }
    }

    /// The pod's workload, if it has one that exists. The pod waits while that is loading.
    pub fn workload(&self, it: &Departure) -> Result<Option<(&Workload, &Ledger)>, Blocked> {
        let Some(ledger) = it.workload.as_ref().and_then(|key| self.pacing.ledgers.get(key)) else { return Ok(None) };
        Blocker::Loading(Read::Workload).unless(ledger.seen.is_some())?;
        Ok(ledger.workload().map(|workload| (&**workload, ledger)))
    }

    /// Whether the pod is Ready, by either watch: one may be ahead of the other.
    pub fn serves(&self, it: &Departure) -> bool {
        let member = || self.workload(it).ok()??.0.members.get(&it.pod.uid);
        it.pod.ready || member().is_some_and(|member| member.ready_since.is_some())
    }

    pub fn is_withdrawn(&self, it: &Departure) -> bool {
        self.relabelled.get(&it.pod.uid).is_some_and(|record| record.withdrawn)
    }
}
