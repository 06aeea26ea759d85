//! What is known of one load balancer, and how reads and writes that cross each other are reconciled.

use std::collections::BTreeMap;

use ebbtide_sdk::{Duration, Target, Time};

use super::schedule::Attempts;
use super::zones::Zones;

/// ELB's reads can trail its writes. For this long after a deregistration, "registered" is taken for an old answer.
const READ_LAG: Duration = Duration::seconds(2);
/// A classic listing tells nothing of health. It leaves standing what a read found at most this long before it.
const HEALTH_LIFE: Duration = Duration::minutes(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Healthy,
    Unhealthy,
    /// It is registered, and its health has not been read, or could not be.
    Unknown,
    Draining,
}

/// Whether traffic that arrives in one zone goes to targets in the others.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CrossZone {
    On,
    Off,
    #[default]
    Unknown,
}

impl CrossZone {
    pub fn of(enabled: Option<bool>) -> Self {
        enabled.map_or(Self::Unknown, |enabled| if enabled { Self::On } else { Self::Off })
    }
}

/// An instance or an address, on one port.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    id: Box<str>,
    port: Option<u16>,
    pub state: State,
    /// The read that found it would say the same of a draining target.
    ambiguous: bool,
    /// When we wrote this state, or first saw it draining. No read that began by then can change it.
    pub since: Time,
}

impl Member {
    pub fn new(id: &str, port: Option<u16>, state: State) -> Self {
        Self { id: id.into(), port, state, ambiguous: false, since: Time::default() }
    }

    /// Marks a reading that leaves a draining target draining.
    pub fn or_draining(self) -> Self {
        Self { ambiguous: true, ..self }
    }

    pub fn is(&self, id: &str) -> bool {
        *self.id == *id
    }

    fn key(&self) -> (&str, Option<u16>) {
        (&self.id, self.port)
    }
}

#[derive(Debug, Default)]
pub struct Balancer {
    /// Whether its targets are addresses.
    pub ip: bool,
    /// Sorted by id and port. A vector, as every node of a cluster may be in each of hundreds of groups.
    members: Vec<Member>,
    /// How many different ids are healthy.
    healthy: u32,
    /// The same for each zone, of those whose zone is known.
    healthy_by_zone: BTreeMap<Box<str>, u32>,
    /// Whether it has a member whose zone has not been asked for.
    has_unplaced: bool,
    /// The ARNs of a target group's load balancers, once it has been listed.
    pub fronts: Option<Vec<String>>,
    pub cross_zone: CrossZone,
    /// When the latest read of that began.
    pub cross_zone_read: Option<Time>,
    pub cross_zone_attempts: Attempts,
    /// When the latest listing that showed it began.
    pub listed: Option<Time>,
    /// When the latest read of who is registered began.
    pub read: Option<Time>,
    /// The same for who is healthy or draining, which a classic listing does not tell.
    pub polled: Option<Time>,
    /// Its deregistration delay, known only while something drains.
    pub delay: Option<Duration>,
    pub attempts: Attempts,
}

impl Balancer {
    /// One that did not exist at the last listing, and so was empty then. A scan that has ended stays ended.
    pub fn new_since(listed: Option<Time>) -> Self {
        Self { read: listed, ..Self::default() }
    }

    /// One id's places, a port each.
    pub fn members(&self, id: &str) -> &[Member] {
        let rest = &self.members[self.members.partition_point(|member| *member.id < *id)..];
        &rest[..rest.partition_point(|member| *member.id == *id)]
    }

    pub fn targets(&self, name: &str, id: &str, zones: &Zones) -> impl Iterator<Item = Target> {
        let healthy_others = if self.crosses_zones() { self.others(id) } else { self.others_in_zone(id, zones) };
        let zone = zone_of(id, zones).filter(|_| !self.crosses_zones());
        self.members(id).iter().map(move |member| Target {
            balancer: name.into(),
            port: member.port,
            draining: member.state == State::Draining,
            healthy: member.state == State::Healthy,
            health_unknown: member.state == State::Unknown,
            healthy_others,
            zone: zone.map(String::from),
        })
    }

    pub fn is_registered(&self, id: &str) -> bool {
        self.members(id).iter().any(|member| member.state != State::Draining)
    }

    fn crosses_zones(&self) -> bool {
        self.cross_zone == CrossZone::On
    }

    fn others(&self, id: &str) -> u32 {
        self.healthy.saturating_sub(is_healthy(self.members(id)).into())
    }

    /// The healthy instances that are known to share this one's zone.
    pub fn others_in_zone(&self, id: &str, zones: &Zones) -> u32 {
        let healthy = zone_of(id, zones).and_then(|zone| self.healthy_by_zone.get(zone));
        healthy.map_or(0, |healthy| healthy.saturating_sub(is_healthy(self.members(id)).into()))
    }

    /// How many of those that can take over from this instance have a greater id.
    pub fn greater_ids(&self, id: &str, zones: &Zones) -> u32 {
        let zone = zone_of(id, zones);
        let can_take_over = |other: &str| self.crosses_zones() || zone.is_some() && zone_of(other, zones) == zone;
        self.healthy_ids().filter(|other| *other > id && can_take_over(other)).count() as u32
    }

    /// Whether cross-zone balancing makes a difference to this instance, and has not been read within `refresh`.
    pub fn lacks_cross_zone(&self, id: &str, zones: &Zones, refresh: Duration) -> bool {
        let is_old = self.cross_zone_read.is_none_or(|read| Some(read + refresh) < self.read);
        is_old && self.others_in_zone(id, zones) < self.others(id)
    }

    /// Whether the zones of its members may matter, and some have yet to be asked for.
    pub fn lacks_zones(&self) -> bool {
        self.has_unplaced && !self.crosses_zones()
    }

    pub fn unplaced(&self, zones: &Zones) -> impl Iterator<Item = &str> {
        self.members.iter().map(|member| &*member.id).filter(|id| !zones.contains_key(*id))
    }

    /// Records a write that has just succeeded.
    pub fn put(&mut self, member: Member, now: Time) {
        let member = Member { since: now, ..member };
        match self.members.binary_search_by(|other| other.key().cmp(&member.key())) {
            Ok(place) => self.members[place] = member,
            Err(place) => self.members.insert(place, member),
        }
    }

    /// After a read that failed, the earlier ones no longer count.
    pub fn forget_health(&mut self) {
        self.polled = None;
        let registered = self.members.iter_mut().filter(|member| member.state != State::Draining);
        registered.for_each(|member| member.state = State::Unknown);
    }

    /// Takes in a read of members and their health.
    pub fn record_poll(&mut self, seen: Vec<Member>, began: Time) {
        if self.merge(seen, began, |_| false) {
            self.polled = Some(began);
        }
        if self.members.iter().all(|member| member.state != State::Draining) {
            self.delay = None;
        }
    }

    /// Takes in a classic listing. An instance that it leaves out may be draining, so a `watched` one awaits a poll.
    pub fn record_listing(&mut self, mut seen: Vec<Member>, began: Time, watched: impl Fn(&str) -> bool) {
        let health_stands = self.polled.is_some_and(|polled| began <= polled + HEALTH_LIFE);
        for member in seen.iter_mut().filter(|_| health_stands) {
            let old = self.members(&member.id).iter().find(|old| old.state != State::Draining);
            member.state = old.map_or(State::Unknown, |old| old.state);
        }
        self.merge(seen, began, watched);
    }

    /// Whether its members' health has never been read, or a listing has outlived it.
    pub fn lacks_health(&self) -> bool {
        self.polled.is_none_or(|polled| Some(polled + HEALTH_LIFE) < self.read)
    }

    /// Returns false for a read that a later one has overtaken.
    fn merge(&mut self, mut seen: Vec<Member>, began: Time, may_be_draining: impl Fn(&str) -> bool) -> bool {
        if self.read > Some(began) {
            return false;
        }
        self.read = Some(began);
        seen.sort_by(|a, b| a.key().cmp(&b.key()));
        seen.dedup_by(|a, b| a.key() == b.key());
        for member in seen.iter_mut().filter(|member| member.state == State::Draining) {
            member.since = began;
        }
        let mut unseen = Vec::new();
        for old in std::mem::take(&mut self.members) {
            let (newer, draining) = (old.since >= began, old.state == State::Draining);
            match seen.binary_search_by(|member| member.key().cmp(&old.key())) {
                Ok(place) => {
                    let new = &mut seen[place];
                    let still = new.state == State::Draining || new.ambiguous || began < old.since + READ_LAG;
                    if newer || draining && still {
                        *new = old;
                    }
                }
                Err(_) if newer || draining && may_be_draining(&old.id) => unseen.push(old),
                Err(_) if may_be_draining(&old.id) => {
                    unseen.push(Member { state: State::Draining, since: began, ..old })
                }
                Err(_) => {}
            }
        }
        seen.append(&mut unseen);
        seen.sort_by(|a, b| a.key().cmp(&b.key()));
        seen.shrink_to_fit();
        self.members = seen;
        true
    }

    /// Brings the counts up to date, after any change to the members or their zones.
    pub fn count(&mut self, zones: &Zones) {
        let mut by_zone = BTreeMap::<&str, u32>::new();
        self.healthy_ids().filter_map(|id| zone_of(id, zones)).for_each(|zone| *by_zone.entry(zone).or_default() += 1);
        self.healthy_by_zone = by_zone.into_iter().map(|(zone, count)| (zone.into(), count)).collect();
        self.healthy = self.healthy_ids().count().try_into().unwrap_or(u32::MAX);
        let has_unplaced = self.unplaced(zones).next().is_some();
        self.has_unplaced = has_unplaced;
    }

    pub fn healthy_ids(&self) -> impl Iterator<Item = &str> {
        self.members.chunk_by(|a, b| a.id == b.id).filter(|ports| is_healthy(ports)).map(|ports| &*ports[0].id)
    }
}

fn is_healthy(ports: &[Member]) -> bool {
    ports.iter().any(|member| member.state == State::Healthy)
}

fn zone_of<'a>(id: &str, zones: &'a Zones) -> Option<&'a str> {
    zones.get(id)?.as_deref()
}
