use ebbtide_sdk::{Duration, Fate, Time};
use serde_json::{Value, json};

use super::report::{KEEP_WITHDRAWN, MAX_PER_TOPIC, Report, Topic};
use crate::record::Entry;
use crate::sources::message::{Message, parse};

const INSTANCE: &str = "i-0a1b2c3d4e5f60718";

macro_rules! sample {
    ($name:literal) => {
        include_str!(concat!("../../../../tests/fixtures/events/", $name, ".json"))
    };
}

fn at(minutes: u64) -> Time {
    "2026-03-10T14:05:01Z".parse::<Time>().unwrap() + Duration::minutes(minutes)
}

/// What an agent that has just restarted reports, given its earlier report.
fn next(earlier: &[Entry], topic: Topic, document: Option<&str>, now: Time) -> Vec<Entry> {
    let mut report = Report::resume(INSTANCE, Some(&json!(earlier).to_string()));
    report.update(topic, document, now).unwrap();
    report.annotation().map(|text| serde_json::from_str(&text).unwrap()).unwrap_or_default()
}

#[test]
fn spot_and_rebalance_notices_match_the_copies_on_the_queue() {
    for (topic, document, message) in [
        (Topic::Spot, sample!("imds-spot-instance-action"), sample!("spot-terminate")),
        (Topic::Spot, r#"{"action": "hibernate", "time": "2026-03-10T14:05:00Z"}"#, sample!("spot-hibernate")),
        (Topic::Rebalance, sample!("imds-rebalance"), sample!("rebalance-recommendation")),
    ] {
        let Message::Notices(queued) = parse(message, at(0)) else { panic!("{message}") };
        let essence =
            |Entry { notice, .. }: &Entry| (notice.key.clone(), notice.time, notice.deadline, notice.fate.clone());
        assert_eq!(essence(&next(&[], topic, Some(document), at(1))[0]), essence(&queued[0]));
    }
}

#[test]
fn an_unchanged_document_gives_an_unchanged_report() {
    for (topic, document) in [
        (Topic::Spot, sample!("imds-spot-instance-action")),
        (Topic::Rebalance, sample!("imds-rebalance")),
        (Topic::Maintenance, sample!("imds-maintenance-scheduled")),
        (Topic::Lifecycle, "Terminated"),
    ] {
        let first = next(&[], topic, Some(document), at(0));
        assert_eq!(first.len(), 1, "{topic:?}");
        assert_eq!(next(&first, topic, Some(document), at(5)), first);
    }
}

#[test]
fn maintenance_keeps_its_key_when_it_is_moved_and_when_it_ends_in_any_way() {
    let planned = sample!("imds-maintenance-scheduled");
    let first = next(&[], Topic::Maintenance, Some(planned), at(0));
    assert_eq!((&first[0].notice.fate, first[0].notice.deadline), (&Fate::Reboot, "2026-03-24T02:00:00Z".parse().ok()));

    let moved = next(&first, Topic::Maintenance, Some(&planned.replace("24 Mar", "25 Mar")), at(1));
    assert_eq!((&moved[0].notice.key, moved[0].notice.time), (&first[0].notice.key, at(1)));

    let (cancelled, completed) = (planned.replace("active", "canceled"), planned.replace("active", "completed"));
    for end in [Some(&*cancelled), Some(&completed), Some(sample!("imds-maintenance-empty")), None] {
        let ended = next(&moved, Topic::Maintenance, end, at(2));
        assert_eq!(
            (&ended[0].notice.key, ended[0].notice.time, ended[0].withdrawn),
            (&first[0].notice.key, at(2), true)
        );
        assert_eq!(next(&ended, Topic::Maintenance, end, at(1) + KEEP_WITHDRAWN), ended);
        assert_eq!(next(&ended, Topic::Maintenance, end, at(2) + KEEP_WITHDRAWN), []);
    }
}

#[test]
fn a_document_that_is_missing_for_one_poll_loses_no_notice() {
    for (topic, document) in [
        (Topic::Spot, sample!("imds-spot-instance-action")),
        (Topic::Rebalance, sample!("imds-rebalance")),
        (Topic::Maintenance, sample!("imds-maintenance-scheduled")),
        (Topic::Lifecycle, "Terminated"),
    ] {
        let missing = next(&next(&[], topic, Some(document), at(0)), topic, None, at(1));
        let back = next(&missing, topic, Some(document), at(2));
        let live: Vec<_> = back.iter().filter(|entry| !entry.withdrawn).collect();
        assert_eq!(live.len(), 1, "{topic:?}");
        assert!(missing.iter().all(|withdrawn| withdrawn.notice.key != live[0].notice.key), "{topic:?}");
        assert_eq!(next(&back, topic, Some(document), at(3)), back);
    }
}

#[test]
fn each_trip_to_the_warm_pool_is_a_notice_of_its_own() {
    let states = ["InService", "Warmed:Stopped", "InService", "Warmed:Stopped"];
    let trips = states
        .iter()
        .zip(0..)
        .fold(Vec::new(), |earlier, (state, minute)| next(&earlier, Topic::Lifecycle, Some(state), at(minute)));
    let trips: Vec<_> = trips.iter().map(|entry| (entry.notice.fate.clone(), entry.withdrawn)).collect();
    assert_eq!(trips, [(Fate::Stop, true), (Fate::Stop, false)]);
}

#[test]
fn an_unreadable_document_withdraws_nothing() {
    let mut report = Report::resume(INSTANCE, None);
    report.update(Topic::Spot, Some(sample!("imds-spot-instance-action")), at(0)).unwrap();
    let before = report.annotation();
    for document in ["<html>", "{}", r#"{"action": "stop", "time": "soon"}"#] {
        assert!(report.update(Topic::Spot, Some(document), at(1)).is_err());
        assert_eq!(report.annotation(), before);
    }
}

#[test]
fn the_report_of_an_earlier_instance_with_the_same_node_name_is_dropped() {
    let earlier = json!(next(&[], Topic::Lifecycle, Some("Terminated"), at(0))).to_string();
    assert_eq!(Report::resume("i-0b2c3d4e5f6071829", Some(&earlier)).annotation(), None);
}

#[test]
fn past_the_limit_the_latest_maintenance_is_left_out() {
    for count in [MAX_PER_TOPIC, MAX_PER_TOPIC + 1] {
        let event = |day| {
            let start = format!("{day} Apr 2026 02:00:00 GMT");
            json!({"Code": "system-reboot", "EventId": start, "NotBefore": start, "State": "active"})
        };
        let events: Value = (1..=count).rev().map(event).collect();
        let report = next(&[], Topic::Maintenance, Some(&events.to_string()), at(0));
        let last = report.iter().filter_map(|entry| entry.notice.deadline).max();
        assert_eq!((report.len(), last), (MAX_PER_TOPIC, "2026-04-08T02:00:00Z".parse().ok()));
    }
}
