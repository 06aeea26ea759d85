//! A term as leader: one driver for each Drain, and the sources that only the leader runs.

use std::collections::HashMap;
use std::sync::Arc;

use ebbtide_core::drain::{Fleet, Machine};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::broadcast::error::RecvError;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, error, info_span};

use super::cadence::Load;
use super::driver::Driver;
use super::{Daemon, standby, sweep};
use crate::cluster::lease::Role;
use crate::sources;

/// Does whatever this replica's role asks, and drops it all when the role changes.
pub async fn follow_role(daemon: Arc<Daemon>) {
    if daemon.config.dry_run {
        daemon.synced().await;
        return sources::run_as_leader(&daemon).await;
    }
    let mut role = daemon.role.subscribe();
    loop {
        let current = role.borrow_and_update().clone();
        let duty = async {
            match current {
                Role::Leader => lead(&daemon).await,
                Role::Follower | Role::Unsure(..) => standby::run(&daemon).await,
            }
        };
        tokio::select! {
            () = duty => {}
            _ = role.wait_for(|new| (*new == Role::Leader) != (current == Role::Leader)) => {}
        }
    }
}

async fn lead(daemon: &Arc<Daemon>) {
    // Resuming from a stale copy could repeat an action.
    tokio::select! {
        biased;
        () = daemon.synced() => {}
        () = standby::run(daemon) => {}
    }
    let term = Arc::new(Term {
        name: format!("{}/{:04x}", daemon.identity, fastrand::u16(..)),
        fleet: Mutex::default(),
        load: Mutex::default(),
        drivers: Mutex::default(),
        ended: CancellationToken::new(),
    });
    let _end = EndOfTerm(daemon);
    let mut changes = daemon.changes.subscribe();
    let dispatch = async {
        term.ensure_all_drivers(daemon);
        *daemon.term.lock() = Some(term.clone());
        loop {
            match changes.recv().await {
                Ok(Some(instance)) => term.ensure_drivers(daemon, [instance]),
                Ok(None) | Err(RecvError::Lagged(_) | RecvError::Closed) => term.ensure_all_drivers(daemon),
            }
        }
    };
    tokio::join!(dispatch, sources::run_as_leader(daemon), sweep::run(daemon));
}

struct EndOfTerm<'a>(&'a Daemon);

impl Drop for EndOfTerm<'_> {
    fn drop(&mut self) {
        if let Some(term) = self.0.term.lock().take() {
            term.ended.cancel();
        }
    }
}

/// What the drivers of one term share.
pub struct Term {
    /// Written into each status, so that a driver can tell its own writes from another leader's.
    pub(super) name: String,
    fleet: Mutex<Fleet>,
    pub(super) load: Mutex<Load>,
    drivers: Mutex<HashMap<String, Arc<Notify>>>,
    ended: CancellationToken,
}

impl Term {
    /// Works on the fleet, and then wakes whoever was waiting for that.
    pub fn with_fleet<T>(&self, work: impl FnOnce(&mut Fleet) -> T) -> T {
        let mut fleet = self.fleet.lock();
        let (result, wakeups) = (work(&mut fleet), fleet.take_wakeups());
        drop(fleet);
        if !wakeups.is_empty() {
            let drivers = self.drivers.lock();
            wakeups.iter().filter_map(|instance| drivers.get(instance)).for_each(|wake| wake.notify_one());
        }
        result
    }

    fn ensure_all_drivers(self: &Arc<Self>, daemon: &Arc<Daemon>) {
        let mut instances: Vec<String> = self.drivers.lock().keys().cloned().collect();
        instances.extend(daemon.drains.mirror.all().iter().map(|drain| drain.instance_id.clone()));
        self.ensure_drivers(daemon, instances);
    }

    /// Wakes these instances' drivers, and starts one for each Drain that has none.
    pub fn ensure_drivers(self: &Arc<Self>, daemon: &Arc<Daemon>, instances: impl IntoIterator<Item = String>) {
        let mut new = Vec::new();
        for instance in instances {
            let mut drivers = self.drivers.lock();
            if let Some(wake) = drivers.get(&instance) {
                wake.notify_one();
            } else if let Some(drain) = daemon.drains.mirror.get(&instance) {
                let wake = drivers.entry(instance.clone()).or_default().clone();
                drop(drivers);
                let machine = self.with_fleet(|fleet| Machine::new(&instance, drain.status().clone(), fleet));
                new.push((instance, Driver::new(daemon.clone(), self.clone(), drain, machine, wake)));
            }
        }
        // Only now, when the fleet knows who holds which place.
        for (instance, driver) in new {
            let (term, daemon) = (self.clone(), daemon.clone());
            let span = info_span!("drain", instance);
            let driven = tokio::spawn(
                term.ended.clone().run_until_cancelled_owned(Box::pin(Box::new(driver).run())).instrument(span),
            );
            tokio::spawn(async move {
                if let Err(error) = driven.await {
                    error!(instance, %error, "a drain's driver failed; it starts again from the stored status");
                    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
                }
                term.drivers.lock().remove(&instance);
                if daemon.drains.mirror.get(&instance).is_none() {
                    term.with_fleet(|fleet| fleet.remove(&instance));
                }
                if !term.ended.is_cancelled() {
                    term.ensure_drivers(&daemon, [instance]);
                }
            });
        }
    }
}
