//! One node per zone leaves at a time, and maintenance drains start while somebody is at work, Monday to Friday.
//!
//! ```toml
//! first_hour = 9     # the earliest start is 9:00
//! last_hour = 16     # the latest is 16:00
//! utc_offset = -5    # in hours; a policy knows no time zones
//! ```
#![forbid(unsafe_code)]

use ebbtide_sdk::*;

#[derive(serde::Deserialize)]
#[serde(default)]
struct Settings {
    first_hour: u8,
    last_hour: u8,
    utc_offset: i8,
}

impl Default for Settings {
    fn default() -> Self {
        Self { first_hour: 9, last_hour: 16, utc_offset: 0 }
    }
}

impl Settings {
    /// The last moment of office hours that is not after `time`.
    fn latest_until(&self, time: Time) -> Time {
        let offset = Duration::hours(self.utc_offset.unsigned_abs().into());
        let local = if self.utc_offset < 0 { time - offset } else { time + offset };
        let (first, last) = (Duration::hours(self.first_hour.into()), Duration::hours(self.last_hour.into()));
        let midnights = (0..7).map(|days| local - local.time_of_day() - Duration::hours(24 * days));
        let mut days = midnights.filter(|midnight| midnight.weekday() < 5 && *midnight + first <= local);
        days.next().map_or(time, |midnight| time - (local - (midnight + last)))
    }
}

struct OfficeHours;

impl Policy for OfficeHours {
    type Settings = Settings;

    fn validate(settings: &Settings, _: &Setup) -> Result<(), String> {
        if !(settings.first_hour..24).contains(&settings.last_hour) {
            return Err("last_hour: must be from first_hour to 23".into());
        }
        if !(-12..=14).contains(&settings.utc_offset) {
            return Err("utc_offset: must be from -12 to 14".into());
        }
        Ok(())
    }

    fn plan(settings: &Settings, drain: &Drain, plan: &mut Plan) {
        let Some(cause) = drain.notice(&plan.cause) else { return };
        // The other kinds either cannot wait for a turn or drain nothing.
        let can_wait =
            [NoticeKind::Maintenance, NoticeKind::TerminationHook, NoticeKind::Request, NoticeKind::Rebalance];
        if let Some(zone) = drain.zone().filter(|_| can_wait.contains(&cause.kind)) {
            plan.limit(format!("office-hours/{zone}"), 1);
        }
        if let Some(planned) = plan.start_at.filter(|_| cause.kind == NoticeKind::Maintenance) {
            // Counted from the notice, not from now, so that planning again gives the same answer.
            let start = settings.latest_until(planned);
            if start >= cause.time {
                plan.start_at = Some(start);
                plan.because("maintenance starts in the last office hours before it is due");
            }
        }
    }
}

export!(OfficeHours);

#[cfg(test)]
mod tests {
    use super::*;

    /// When maintenance starts that was announced on Tuesday the 10th at 14:05 UTC, and planned for `planned`.
    fn start(utc_offset: i8, planned: &str) -> String {
        let drain = Drain::caused_by(NoticeKind::Maintenance);
        let mut plan = Plan::default();
        plan.cause.clone_from(&drain.notices[0].key);
        plan.start_at = Some(format!("2026-03-{planned}:00Z").parse().unwrap());
        OfficeHours::plan(&Settings { utc_offset, ..Settings::default() }, &drain, &mut plan);
        plan.start_at.unwrap().to_string()[8..16].into()
    }

    #[test]
    fn maintenance_is_brought_forward_to_the_last_office_hours_before_it() {
        assert_eq!(start(0, "12T10:30"), "12T10:30");
        assert_eq!(start(0, "12T03:00"), "11T16:00");
        assert_eq!(start(0, "16T08:59"), "13T16:00", "from Monday morning to Friday");
        assert_eq!(start(-5, "12T03:00"), "11T21:00");
        assert_eq!(start(9, "12T03:00"), "12T03:00");
    }

    #[test]
    fn maintenance_with_no_office_hours_before_it_keeps_its_time() {
        assert_eq!(start(9, "10T20:00"), "10T20:00");
    }

    #[test]
    fn a_scale_in_waits_for_its_zone_but_a_spot_interruption_does_not() {
        let groups = |kind| testing::plan::<OfficeHours>(&Settings::default(), &Drain::caused_by(kind)).groups;
        assert_eq!(groups(NoticeKind::TerminationHook)["office-hours/us-east-1a"].limit, 1);
        assert!(groups(NoticeKind::Spot).is_empty());
    }
}
