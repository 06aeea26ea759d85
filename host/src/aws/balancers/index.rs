//! The index's state, and each instance's view of it. No I/O and no clock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_core::drain::{Interest, IpGroup, Membership};
use ebbtide_core::notice::outage::Reading;
use ebbtide_sdk::{Duration, Target, Time};
use tokio::sync::Notify;

use super::api::{Direction, Kind, Listed, Page};
use super::balancer::{Balancer, CrossZone, Member, State};
use super::schedule::Attempts;
use super::zones::Zones;
use crate::config;

pub struct Index {
    /// By [`Kind`].
    pub apis: [ApiState; 2],
    /// By instance id.
    pub watched: BTreeMap<String, Watched>,
    pub refresh: Duration,
    pub zones: Zones,
    last_watch: u64,
}

/// The balancers of one API.
#[derive(Default)]
pub struct ApiState {
    pub enabled: bool,
    pub balancers: BTreeMap<String, Balancer>,
    /// When the latest complete listing began.
    pub listed: Option<Time>,
    /// When the listing under way began, and the marker of its next page.
    pub paging: Option<(Time, String)>,
    pub attempts: Attempts,
    /// Reads since the scan last had one.
    pub reads_since_scan: u32,
}

/// An instance that some drain cares about.
#[derive(Default)]
pub struct Watched {
    watches: BTreeMap<u64, Watcher>,
    /// The balancers that it has been in since it was first watched.
    pub was_in: BTreeSet<String>,
    /// When an address was last added. Earlier reads say nothing of it.
    pub asked: Time,
}

struct Watcher {
    interest: Interest,
    wake: Arc<Notify>,
    /// The view when it was last woken, with times reduced to what the interest can tell apart.
    last_notified: Membership,
}

impl Watched {
    pub fn interests(&self) -> impl Iterator<Item = &Interest> {
        self.watches.values().map(|watcher| &watcher.interest)
    }

    /// Whether the instance is in this balancer, and no drain has decided that it leaves. Only then does it matter who
    /// could take over.
    pub fn may_stay(&self, instance: &str, name: &str, balancer: &Balancer) -> bool {
        balancer.is_registered(instance) && !self.interests().any(|interest| interest.leaving.contains(name))
    }

    pub fn addresses(&self) -> impl Iterator<Item = &String> {
        self.interests().flat_map(|interest| &interest.addresses)
    }

    pub fn serving(&self) -> impl Iterator<Item = &String> {
        self.interests().flat_map(|interest| &interest.serving)
    }
}

impl ApiState {
    /// The time by which the listing and all instance balancers, or all `ip` groups, had been read.
    fn scanned(&self, ip: bool) -> Option<Time> {
        let reads = self.balancers.values().filter(|balancer| balancer.ip == ip).map(|balancer| balancer.read);
        if self.enabled { reads.fold(self.listed, Option::min) } else { Some(Time::MAX) }
    }

    /// The `ip` groups in which the address is healthy, once each has been read since then or keeps failing.
    fn ip_groups_of(&self, address: &str, since: Time) -> Option<Vec<IpGroup>> {
        let is_listed = self.listed >= Some(since) || self.attempts.is_hopeless();
        let groups = || self.balancers.iter().filter(|(_, it)| it.ip && !it.attempts.is_hopeless());
        // After one failed read, a group's health is not known until the next.
        let has_it = |group: &Balancer| !group.members(address).is_empty();
        let is_read = |group: &Balancer| group.read >= Some(since) && (group.polled.is_some() || !has_it(group));
        let is_known = !self.enabled || is_listed && groups().all(|(_, it)| is_read(it));
        let serves = groups().filter(|(_, it)| it.members(address).iter().any(|it| it.state == State::Healthy));
        let describe = |(arn, group): (&String, &Balancer)| IpGroup {
            name: arn.rsplit('/').nth(1).unwrap_or(arn).into(),
            healthy: group.healthy_ids().map(String::from).collect(),
        };
        is_known.then(|| serves.map(describe).collect())
    }
}

impl Index {
    pub fn new(config: &config::LoadBalancers) -> Self {
        let apis = [config.target_groups, config.classic].map(|enabled| ApiState { enabled, ..ApiState::default() });
        Self { apis, watched: BTreeMap::new(), refresh: config.refresh, zones: Zones::new(), last_watch: 0 }
    }

    pub fn get(&self, name: &str) -> Option<&Balancer> {
        self.apis[Kind::of(name) as usize].balancers.get(name)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut Balancer> {
        self.apis[Kind::of(name) as usize].balancers.get_mut(name)
    }

    /// Adds the balancer if no listing has shown it yet, unless its kind is switched off.
    fn entry(&mut self, name: &str) -> Option<&mut Balancer> {
        let api = &mut self.apis[Kind::of(name) as usize];
        api.enabled.then(|| api.balancers.entry(name.into()).or_default())
    }

    fn holding(&self, instance: &str) -> BTreeSet<String> {
        let all = self.apis.iter().flat_map(|api| &api.balancers);
        all.filter(|(_, balancer)| !balancer.members(instance).is_empty()).map(|(name, _)| name.clone()).collect()
    }

    /// The watched instances that were in this balancer, and that a read of it leaves out.
    pub fn left_out(&self, name: &str, seen: &[Member]) -> Vec<String> {
        let was_in = |id: &&String| self.get(name).is_some_and(|balancer| !balancer.members(id).is_empty());
        self.watched.keys().filter(was_in).filter(|id| !seen.iter().any(|member| member.is(id))).cloned().collect()
    }

    fn scanned(&self) -> Option<Time> {
        self.apis.iter().map(|api| api.scanned(false)).min().flatten()
    }

    pub fn view(&self, instance: &str) -> Membership {
        match self.watched.get(instance) {
            Some(watched) => self.view_of(instance, watched, self.scanned()),
            None => {
                let passing = Watched { was_in: self.holding(instance), ..Watched::default() };
                self.view_of(instance, &passing, self.scanned())
            }
        }
    }

    fn view_of(&self, instance: &str, watched: &Watched, scanned: Option<Time>) -> Membership {
        let balancers = || watched.was_in.iter().filter_map(|name| Some((name, self.get(name)?)));
        let groups = &self.apis[Kind::TargetGroup as usize];
        let held = |address: &&String| groups.balancers.values().any(|group| !group.members(address).is_empty());
        let known = watched.addresses().next().is_none() || groups.scanned(true) >= Some(watched.asked);
        let rechecked = |(name, balancer): (&String, &Balancer)| {
            if !watched.may_stay(instance, name, balancer) {
                return balancer.read;
            }
            let lacks = balancer.lacks_zones() || balancer.lacks_cross_zone(instance, &self.zones, self.refresh);
            balancer.polled.filter(|_| !lacks)
        };
        Membership {
            targets: balancers().flat_map(|(name, balancer)| balancer.targets(name, instance, &self.zones)).collect(),
            scanned,
            rechecked: balancers().map(rechecked).fold(Some(Time::MAX), Option::min),
            addresses: known.then(|| watched.addresses().filter(held).cloned().collect()),
            serving: watched
                .serving()
                .filter_map(|it| Some((it.clone(), groups.ip_groups_of(it, watched.asked)?)))
                .collect(),
        }
    }

    /// The instance's targets, each with what a replica that acts by itself has to know of it.
    pub fn readings(&self, instance: &str) -> Vec<(Target, Reading)> {
        let reading = |it: &Balancer| Reading { began: it.polled, greater_ids: it.greater_ids(instance, &self.zones) };
        let targets = self.view(instance).targets.into_iter();
        targets.filter_map(|target| self.get(&target.balancer).map(|balancer| (target, reading(balancer)))).collect()
    }

    /// The instances whose zones some drain is waiting to know.
    pub fn wanted_zones(&self) -> BTreeSet<Box<str>> {
        let mut lacking = BTreeMap::new();
        for (instance, watched) in &self.watched {
            let balancers = watched.was_in.iter().filter_map(|name| Some((name, self.get(name)?)));
            lacking.extend(balancers.filter(|(name, it)| it.lacks_zones() && watched.may_stay(instance, name, it)));
        }
        lacking.into_values().flat_map(|balancer| balancer.unplaced(&self.zones)).map(Box::from).collect()
    }

    pub fn watch(&mut self, instance: &str, wake: Arc<Notify>) -> u64 {
        self.last_watch += 1;
        let (id, was_in) = (self.last_watch, self.holding(instance));
        let watched = self.watched.entry(instance.into()).or_insert_with(|| Watched { was_in, ..Watched::default() });
        watched
            .watches
            .insert(id, Watcher { interest: Interest::default(), wake, last_notified: Membership::default() });
        self.notify_watchers(instance, self.scanned());
        id
    }

    pub fn unwatch(&mut self, instance: &str, id: u64) {
        let Some(watched) = self.watched.get_mut(instance) else { return };
        watched.watches.remove(&id);
        if watched.watches.is_empty() {
            self.watched.remove(instance);
        }
    }

    /// Returns whether the interest is a new one.
    pub fn set(&mut self, instance: &str, id: u64, interest: Interest, now: Time) -> bool {
        let Some(watched) = self.watched.get_mut(instance) else { return false };
        let Some(watcher) = watched.watches.get_mut(&id).filter(|it| it.interest != interest) else { return false };
        if !interest.addresses.is_subset(&watcher.interest.addresses)
            || !interest.serving.is_subset(&watcher.interest.serving)
        {
            watched.asked = now;
        }
        let inherited: Vec<_> = interest.leaving.difference(&watched.was_in).cloned().collect();
        watched.was_in.extend(inherited.iter().cloned());
        watcher.interest = interest;
        // An earlier leader deregistered it from these, and it counts as draining until a read says otherwise.
        for name in &inherited {
            if let Some(balancer) = self.entry(name) {
                balancer.put(Member::new(instance, None, State::Draining), now);
            }
        }
        self.count(&inherited);
        self.notify_watchers(instance, self.scanned());
        true
    }

    /// Takes in a page that was asked for at `began`.
    pub fn record_page(&mut self, kind: Kind, page: Page, began: Time) {
        let Self { apis, watched, .. } = self;
        let api = &mut apis[kind as usize];
        let first_began = api.paging.take().map_or(began, |(first_began, _)| first_began);
        let names: Vec<_> = page.balancers.iter().map(|(name, _)| name.clone()).collect();
        for (name, listed) in page.balancers {
            let balancer = api.balancers.entry(name).or_insert_with(|| Balancer::new_since(api.listed));
            balancer.listed = Some(first_began);
            balancer.ip = matches!(listed, Listed::IpGroup);
            match listed {
                Listed::Classic(members) => balancer.record_listing(members, began, |id| watched.contains_key(id)),
                Listed::InstanceGroup(fronts) => balancer.fronts = Some(fronts),
                Listed::IpGroup => {}
            }
        }
        api.paging = page.next.map(|marker| (first_began, marker));
        if api.paging.is_none() {
            api.listed = Some(first_began);
            // Pages shift as balancers come and go, so one that a drain depends on must be reported missing by name.
            let needed = |name: &String| watched.values().any(|watched| watched.was_in.contains(name));
            api.balancers.retain(|name, balancer| balancer.listed == Some(first_began) || needed(name));
        }
        self.changed(if kind == Kind::Classic { &names } else { &[] });
    }

    /// Takes in a read of one balancer that was asked for at `began`.
    pub fn record_members(&mut self, name: &str, members: Vec<Member>, began: Time) {
        if let Some(balancer) = self.get_mut(name) {
            balancer.record_poll(members, began);
        }
        self.changed(&[name.into()]);
    }

    /// Wakes the drains that no longer wait for a read, since it keeps failing.
    pub fn note_failure(&mut self) {
        self.changed(&[]);
    }

    /// Takes in that such a read has failed.
    pub fn record_failed_read(&mut self, name: &str) {
        if let Some(balancer) = self.get_mut(name) {
            balancer.forget_health();
        }
        self.changed(&[name.into()]);
    }

    /// Takes in a read of cross-zone balancing that was asked for at `began`.
    pub fn record_cross_zone(&mut self, name: &str, cross_zone: CrossZone, began: Time) {
        if let Some(balancer) = self.get_mut(name) {
            (balancer.cross_zone, balancer.cross_zone_read) = (cross_zone, Some(began));
        }
        self.changed(&[]);
    }

    /// Takes in the zones of some instances, and forgets those of instances that are in no balancer any more.
    pub fn record_zones(&mut self, found: Vec<(Box<str>, Option<Box<str>>)>) {
        let Self { apis, zones, .. } = self;
        zones.retain(|id, _| apis.iter().flat_map(|api| api.balancers.values()).any(|it| !it.members(id).is_empty()));
        zones.extend(found);
        self.zones_changed();
    }

    /// Has the zones that got no answer asked for again, if they are still wanted.
    pub fn forget_unanswered_zones(&mut self) {
        if self.zones.values().any(Option::is_none) {
            self.zones.retain(|_, zone| zone.is_some());
            self.zones_changed();
        }
    }

    fn zones_changed(&mut self) {
        self.apis.iter_mut().flat_map(|api| api.balancers.values_mut()).for_each(|it| it.count(&self.zones));
        self.changed(&[]);
    }

    /// Takes in a write that has succeeded.
    pub fn record_write(&mut self, direction: Direction, name: &str, targets: &[(&str, Option<u16>)], now: Time) {
        // A target that has just been registered has yet to pass a health check. No classic listing says when it has.
        let state = match (direction, Kind::of(name)) {
            (Direction::Out, _) => State::Draining,
            (Direction::In, Kind::TargetGroup) => State::Unhealthy,
            (Direction::In, Kind::Classic) => State::Unknown,
        };
        if let Some(balancer) = self.entry(name) {
            targets.iter().for_each(|&(id, port)| balancer.put(Member::new(id, port, state), now));
        }
        self.changed(&[name.into()]);
    }

    /// Forgets a balancer that AWS says does not exist.
    pub fn remove(&mut self, name: &str) {
        self.apis[Kind::of(name) as usize].balancers.remove(name);
        self.changed(&[]);
    }

    fn count(&mut self, names: &[String]) {
        for name in names {
            if let Some(balancer) = self.apis[Kind::of(name) as usize].balancers.get_mut(name) {
                balancer.count(&self.zones);
            }
        }
    }

    /// Records who has appeared in these balancers, and wakes every drain that has news.
    fn changed(&mut self, names: &[String]) {
        self.count(names);
        for name in names {
            let Some(balancer) = self.apis[Kind::of(name) as usize].balancers.get(name) else { continue };
            for (_, watched) in self.watched.iter_mut().filter(|(id, _)| !balancer.members(id).is_empty()) {
                watched.was_in.insert(name.clone());
            }
        }
        let scanned = self.scanned();
        for instance in self.watched.keys().cloned().collect::<Vec<_>>() {
            self.notify_watchers(&instance, scanned);
        }
    }

    /// Wakes a drain only if its view has changed in a way that it asked about. Every read of a scan moves
    /// [`Membership::scanned`], so waking on any change would cost groups × nodes steps.
    fn notify_watchers(&mut self, instance: &str, scanned: Option<Time>) {
        let Some(view) = self.watched.get(instance).map(|it| self.view_of(instance, it, scanned)) else { return };
        let reached = |time: Option<Time>, wanted: Option<Time>| {
            time.map(|time| wanted.filter(|wanted| time >= *wanted).unwrap_or_default())
        };
        for watcher in self.watched.get_mut(instance).into_iter().flat_map(|watched| watched.watches.values_mut()) {
            let news = Membership {
                scanned: reached(view.scanned, watcher.interest.scan_since),
                rechecked: reached(view.rechecked, watcher.interest.recheck_since),
                ..view.clone()
            };
            if news != watcher.last_notified {
                watcher.last_notified = news;
                watcher.wake.notify_one();
            }
        }
    }
}
