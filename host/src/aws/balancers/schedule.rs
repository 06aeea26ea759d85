//! Which read comes next. No I/O and no clock.

use ebbtide_sdk::{Duration, Time};

use super::api::Kind;
use super::balancer::{Balancer, Member, State};
use super::index::{ApiState, Index};
use super::rate_limit::back_off;
use crate::aws::AwsError;

/// Between polls of a target whose deregistration delay is over: the most that a release can be late by.
const FAST_POLL_INTERVAL: Duration = Duration::seconds(1);
/// Between polls before that, which only notice an early end or a controller that has registered it again.
const SLOW_POLL_INTERVAL: Duration = Duration::seconds(15);
/// Between polls of a pod's address that is still registered. Its controller deregisters it, at a time we cannot know.
const ADDRESS_POLL_INTERVAL: Duration = Duration::seconds(3);
/// The longest that a failed read is put off. Rights that have been restored are noticed within this.
const MAX_RETRY_INTERVAL: Duration = Duration::seconds(30);
/// Failures in a row that make a problem. They take some seconds, which a passing fault does not.
const PERSISTENT_FAILURES: u32 = 5;

/// One read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job<Name = String> {
    /// The next page of the listing.
    List,
    Members(Name),
    Delay(Name),
    CrossZone(Name),
}

/// Why a read is wanted, the most pressing reason first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    /// A release may wait on nothing else.
    Release,
    Poll,
    Scan,
    Background,
}

impl Reason {
    /// How many reads may go before a scan's, if this is the reason for the next. No number of polls can starve a scan.
    fn precedence(self) -> u32 {
        if self == Self::Release { 4 } else { 1 }
    }
}

/// How the reads of one balancer, or of the listing, are going.
#[derive(Debug, Default)]
pub struct Attempts {
    under_way: bool,
    failures: u32,
    retry: Time,
    error: Option<AwsError>,
}

impl Attempts {
    pub fn end(&mut self, error: Option<AwsError>, now: Time) {
        *self = match error {
            None => Self::default(),
            error => {
                let retry = now + back_off(self.failures, MAX_RETRY_INTERVAL.into()).into();
                Self { under_way: false, failures: self.failures.saturating_add(1), retry, error }
            }
        };
    }

    /// Whether waiting for the read is in vain. A throttled one gets through in the end.
    pub fn is_hopeless(&self) -> bool {
        self.persistent_error().is_some_and(|error| !error.is_throttle())
    }

    fn persistent_error(&self) -> Option<&AwsError> {
        self.error.as_ref().filter(|_| self.failures >= PERSISTENT_FAILURES)
    }
}

/// A read that is wanted, now or later.
struct Want<'a> {
    job: Job<&'a str>,
    reason: Reason,
    due: Time,
    /// When it was last made. Among equal reasons the stalest goes first, which makes the scan a rolling one.
    last: Option<Time>,
}

impl ApiState {
    pub fn attempts(&mut self, job: &Job) -> Option<&mut Attempts> {
        match job {
            Job::List => Some(&mut self.attempts),
            Job::Members(name) | Job::Delay(name) => Some(&mut self.balancers.get_mut(name)?.attempts),
            Job::CrossZone(name) => Some(&mut self.balancers.get_mut(name)?.cross_zone_attempts),
        }
    }

    /// Notes that a job from [`Index::next`] is being carried out.
    pub fn begin(&mut self, job: &Job, reason: Reason) {
        self.reads_since_scan = if reason < Reason::Scan { self.reads_since_scan.saturating_add(1) } else { 0 };
        if let Some(attempts) = self.attempts(job) {
            attempts.under_way = true;
        }
    }

    fn attempts_at(&self, job: Job<&str>) -> &Attempts {
        match job {
            Job::List => &self.attempts,
            Job::Members(name) | Job::Delay(name) => &self.balancers[name].attempts,
            Job::CrossZone(name) => &self.balancers[name].cross_zone_attempts,
        }
    }
}

impl Index {
    /// The read to make now, or else when to ask again.
    pub fn next(&self, kind: Kind, now: Time) -> Result<(Job, Reason), Time> {
        let api = &self.apis[kind as usize];
        let mut wants = self.wants(kind);
        wants.retain_mut(|want| {
            let attempts = api.attempts_at(want.job);
            want.due = want.due.max(attempts.retry);
            !attempts.under_way
        });
        let due = || wants.iter().filter(|want| want.due <= now);
        let order = |want: &&Want| (want.reason, want.last, want.job != Job::List);
        let Some(first) = due().min_by_key(order) else {
            return Err(wants.iter().map(|want| want.due).min().unwrap_or(Time::MAX));
        };
        let scan = due().filter(|want| want.reason == Reason::Scan).min_by_key(order);
        let want = scan.filter(|_| api.reads_since_scan >= first.reason.precedence()).unwrap_or(first);
        let job = match want.job {
            Job::List => Job::List,
            Job::Members(name) => Job::Members(name.into()),
            Job::Delay(name) => Job::Delay(name.into()),
            Job::CrossZone(name) => Job::CrossZone(name.into()),
        };
        Ok((job, want.reason))
    }

    /// A read that is still wanted and keeps failing.
    pub fn problem(&self) -> Option<String> {
        Kind::BOTH.into_iter().find_map(|kind| {
            self.wants(kind).into_iter().find_map(|want| {
                let error = self.apis[kind as usize].attempts_at(want.job).persistent_error()?;
                Some(match (want.job, kind) {
                    (Job::List, Kind::TargetGroup) => format!("cannot list target groups: {error}"),
                    (Job::List, Kind::Classic) => format!("cannot list classic load balancers: {error}"),
                    (Job::Members(name) | Job::Delay(name) | Job::CrossZone(name), _) => {
                        format!("cannot read {name}: {error}")
                    }
                })
            })
        })
    }

    fn wants(&self, kind: Kind) -> Vec<Want<'_>> {
        let mut wants = Vec::new();
        if self.apis[kind as usize].enabled {
            self.want_scans(kind, &mut wants);
            self.want_polls(kind, &mut wants);
        }
        wants
    }

    fn want_scans<'a>(&'a self, kind: Kind, wants: &mut Vec<Want<'a>>) {
        let api = &self.apis[kind as usize];
        let sorted = |mut times: Vec<Time>| {
            times.sort();
            times
        };
        let interests = self.watched.values().flat_map(|watched| watched.interests());
        let for_instances = sorted(interests.filter_map(|interest| interest.scan_since).collect());
        let asking = self
            .watched
            .values()
            .filter(|it| kind == Kind::TargetGroup && it.addresses().chain(it.serving()).next().is_some());
        let for_addresses = sorted(asking.map(|watched| watched.asked).collect());
        let mut want = |job, last: Option<Time>, ip: bool| {
            let times = if ip { &for_addresses } else { &for_instances };
            if let Some(&due) = times.get(times.partition_point(|since| Some(*since) <= last)) {
                wants.push(Want { job, reason: Reason::Scan, due, last });
            }
            if !ip {
                let due = last.map_or(Time::default(), |last| last + self.refresh);
                wants.push(Want { job, reason: Reason::Background, due, last });
            }
        };
        want(Job::List, api.listed, false);
        want(Job::List, api.listed, true);
        // The listing reads every classic load balancer, bar one that it no longer shows.
        let unlisted = |balancer: &Balancer| balancer.listed < api.listed;
        for (name, balancer) in api.balancers.iter().filter(|(_, it)| kind == Kind::TargetGroup || unlisted(it)) {
            want(Job::Members(name), balancer.read, balancer.ip);
        }
    }

    fn want_polls<'a>(&'a self, kind: Kind, wants: &mut Vec<Want<'a>>) {
        let api = &self.apis[kind as usize];
        for (instance, watched) in &self.watched {
            let recheck = watched.interests().filter_map(|interest| interest.recheck_since).max();
            for (name, balancer) in watched.was_in.iter().filter_map(|name| api.balancers.get_key_value(name)) {
                let may_stay = watched.may_stay(instance, name, balancer);
                if may_stay {
                    self.want_health(instance, name, balancer, recheck, wants);
                }
                let by_listing = kind == Kind::Classic && balancer.listed >= api.listed;
                let (job, last) = (if by_listing { Job::List } else { Job::Members(name.as_str()) }, balancer.read);
                if let Some(due) = recheck.filter(|since| !may_stay && last < Some(*since)) {
                    wants.push(Want { job, reason: Reason::Release, due, last });
                }
                // Left to the recheck, a target that is registered again would take traffic for the rest of the drain.
                if watched.interests().any(|interest| interest.leaving.contains(name)) {
                    wants.push(Want {
                        job,
                        reason: Reason::Background,
                        due: last.unwrap_or_default() + SLOW_POLL_INTERVAL,
                        last,
                    });
                }
                for member in balancer.members(instance).iter().filter(|member| member.state == State::Draining) {
                    want_end_of(member, name, balancer, wants);
                }
            }
            for address in watched.addresses().chain(watched.serving()) {
                for (name, group) in api.balancers.iter().filter(|(_, group)| group.ip) {
                    group.members(address).iter().for_each(|member| want_end_of(member, name, group, wants));
                }
            }
        }
    }

    /// The reads that tell who could take over from an instance. Only a balancer that some drain may stay in gets them.
    fn want_health<'a>(
        &self,
        instance: &str,
        name: &'a str,
        balancer: &Balancer,
        recheck: Option<Time>,
        wants: &mut Vec<Want<'a>>,
    ) {
        let mut want = |job, reason, due| wants.push(Want { job, reason, due, last: balancer.polled });
        if let Some(since) = recheck.filter(|since| balancer.polled < Some(*since)) {
            want(Job::Members(name), Reason::Release, since);
        } else if balancer.lacks_health() {
            want(Job::Members(name), Reason::Background, Time::default());
        }
        if balancer.lacks_cross_zone(instance, &self.zones, self.refresh) {
            let reason = match (recheck, balancer.others_in_zone(instance, &self.zones)) {
                (None, _) => Reason::Background,
                (Some(_), 0) => Reason::Release,
                (Some(_), 1..) => Reason::Poll,
            };
            want(Job::CrossZone(name), reason, Time::default());
        }
    }
}

/// The reads that will find this member gone.
fn want_end_of<'a>(member: &Member, name: &'a str, balancer: &Balancer, wants: &mut Vec<Want<'a>>) {
    let last = balancer.polled;
    let after = |pause| last.unwrap_or_default() + pause;
    let mut want = |job, reason, due| wants.push(Want { job, reason, due, last });
    if member.state != State::Draining {
        return want(Job::Members(name), Reason::Poll, after(ADDRESS_POLL_INTERVAL));
    }
    // Only a read that begins after the write counts.
    let began = member.since + Duration::millis(1);
    match balancer.delay {
        // Many balancers have no delay, and then one read does for both.
        None if last < Some(member.since) => want(Job::Members(name), Reason::Release, began),
        None => want(Job::Delay(name), Reason::Release, member.since),
        Some(delay) => {
            want(Job::Members(name), Reason::Release, after(FAST_POLL_INTERVAL).max(began + delay));
            want(Job::Members(name), Reason::Poll, after(SLOW_POLL_INTERVAL).max(began + SLOW_POLL_INTERVAL));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::api::{Direction, Listed, Page};
    use super::*;
    use ebbtide_core::drain::Interest;

    const GROUPS: usize = 500;

    /// An index whose reads are made one at a time, five a second, and find every group empty.
    struct Reader(Index, Time);

    fn group(number: usize) -> String {
        format!("arn:{number:03}")
    }

    impl Reader {
        fn warm() -> Self {
            let config = crate::config::LoadBalancers { classic: false, ..Default::default() };
            let mut reader = Self(Index::new(&config), Time::default() + Duration::hours(1));
            assert_eq!(std::iter::from_fn(|| reader.read()).count(), GROUPS + 1);
            reader
        }

        fn read(&mut self) -> Option<(Job, Reason)> {
            let Self(index, now) = self;
            *now = *now + Duration::millis(200);
            let (job, reason) = index.next(Kind::TargetGroup, *now).ok()?;
            index.apis[0].begin(&job, reason);
            if let Job::Members(name) = &job {
                index.record_members(name, Vec::new(), *now);
            } else {
                let balancers = (0..GROUPS).map(|number| (group(number), Listed::InstanceGroup(Vec::new()))).collect();
                index.record_page(Kind::TargetGroup, Page { balancers, next: None }, *now);
            }
            index.apis[0].attempts(&job).unwrap().end(None, *now);
            Some((job, reason))
        }

        fn start_drain(&mut self, instance: &str) {
            let id = self.0.watch(instance, Default::default());
            let since = self.1 + Duration::millis(1);
            self.0.set(instance, id, Interest { scan_since: Some(since), ..Interest::default() }, self.1);
        }
    }

    #[test]
    fn drains_that_start_one_after_another_share_one_rolling_scan() {
        let mut reader = Reader::warm();
        for number in 0..50 {
            reader.read();
            reader.start_drain(&format!("i-{number}"));
        }
        let last_start = reader.1;
        assert_eq!(std::iter::from_fn(|| reader.read()).count(), GROUPS + 1);
        assert!(reader.0.view("i-49").scanned > Some(last_start));
    }

    #[test]
    fn polls_go_ahead_of_the_scan_but_leave_it_every_fifth_read() {
        let mut reader = Reader::warm();
        reader.start_drain("i-0");
        for number in GROUPS - 8..GROUPS {
            reader.0.record_write(Direction::Out, &group(number), &[("i-0", Some(80))], reader.1);
        }
        let reasons: Vec<_> = std::iter::from_fn(|| reader.read()).map(|(_, reason)| reason).take(11).collect();
        let turn = [Reason::Release, Reason::Release, Reason::Release, Reason::Release, Reason::Scan];
        assert_eq!(reasons, [&turn[..], &turn, &[Reason::Scan]].concat());
    }
}
