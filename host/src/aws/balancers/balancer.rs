//! What is known of one load balancer, and how reads and writes that cross each other are reconciled.

use ebbtide_sdk::{Duration, Target, Time};

use super::schedule::Attempts;

/// ELB's reads can trail its writes. For this long after a deregistration, "registered" is taken for an old answer.
const READ_LAG: Duration = Duration::seconds(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Healthy,
    Unhealthy,
    Draining,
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
    /// When the latest listing that showed it began.
    pub listed: Option<Time>,
    /// When the latest read of who is registered began.
    pub read: Option<Time>,
    /// The same for who is draining, which a classic listing does not tell.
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

    pub fn targets(&self, name: &str, id: &str) -> impl Iterator<Item = Target> {
        let members = self.members(id);
        let counted = members.iter().any(|member| member.state == State::Healthy);
        members.iter().map(move |member| Target {
            balancer: name.into(),
            port: member.port,
            draining: member.state == State::Draining,
            healthy: member.state == State::Healthy,
            healthy_others: self.healthy - u32::from(counted),
        })
    }

    /// Records a write that has just succeeded.
    pub fn put(&mut self, member: Member, now: Time) {
        let member = Member { since: now, ..member };
        match self.members.binary_search_by(|other| other.key().cmp(&member.key())) {
            Ok(place) => self.members[place] = member,
            Err(place) => self.members.insert(place, member),
        }
        self.count();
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
    pub fn record_listing(&mut self, seen: Vec<Member>, began: Time, watched: impl Fn(&str) -> bool) {
        self.merge(seen, began, watched);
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
        self.count();
        true
    }

    fn count(&mut self) {
        let ids = self.members.chunk_by(|a, b| a.id == b.id);
        let healthy = ids.filter(|ports| ports.iter().any(|member| member.state == State::Healthy));
        self.healthy = healthy.count().try_into().unwrap_or(u32::MAX);
    }
}
