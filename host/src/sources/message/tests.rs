use std::path::PathBuf;

use ebbtide_sdk::{Duration, Fate, NoticeKind};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

const INSTANCE: &str = "i-0a1b2c3d4e5f60718";

fn time(text: &str) -> Time {
    text.parse().unwrap()
}

fn received() -> Time {
    time("2026-03-10T14:05:09Z")
}

fn folder() -> PathBuf {
    "../tests/fixtures/events".into()
}

fn sample(name: &str) -> Value {
    std::fs::read_to_string(folder().join(format!("{name}.json"))).unwrap().parse().unwrap()
}

fn sample_names() -> Vec<String> {
    let files = std::fs::read_dir(folder()).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<String> = files.filter_map(|file| Some(file.strip_suffix(".json")?.into())).collect();
    names.retain(|name| !name.starts_with("imds-"));
    names.sort();
    names
}

fn read(message: &Value) -> Message {
    parse(&message.to_string(), received())
}

fn entries(message: &Value) -> Vec<Entry> {
    match read(message) {
        Message::Notices(entries) => entries,
        other => panic!("{other:?}"),
    }
}

fn only(name: &str) -> Entry {
    let [entry] = entries(&sample(name)).try_into().unwrap();
    entry
}

fn junk(body: &str) -> String {
    match parse(body, received()) {
        Message::Junk(reason) => reason,
        other => panic!("{other:?}"),
    }
}

#[test]
fn every_sample_is_read_as_what_it_is() {
    // The first prefix that fits a sample's name applies. A number is the seconds from the notice to its deadline.
    let expected = [
        ("asg-launch", "launch-hook unknown"),
        ("asg-terminate-successful", "other"),
        ("asg-terminate-to-warm-pool", "termination-hook stop"),
        ("asg-terminate-replace-root-volume", "termination-hook reboot"),
        ("asg-terminate", "termination-hook terminate"),
        ("asg-", "other"),
        ("capacity-block-expiration", "other"),
        ("capacity-block-interruption", "capacity-reclaim terminate 0"),
        ("capacity-reservation", "capacity-reclaim terminate 120"),
        ("health-backup", "maintenance stop 1166100"),
        ("health-issue-instance", "health-issue unknown"),
        ("health-network", "maintenance unknown 1166100"),
        ("health-reboot", "maintenance reboot 1166100"),
        ("health-retirement-arn", "maintenance stop 2375700"),
        // Its own time is two days after it was received, and so is corrected.
        ("health-retirement-closed", "maintenance stop 1166091"),
        ("health-retirement", "maintenance stop 1166100"),
        ("health-", "other"),
        ("rebalance", "rebalance unknown"),
        ("sns-plain-text", "junk"),
        ("sns-subscription", "arn:aws:sns:us-east-1:123456789012:demo-node-events"),
        ("spot-hibernate", "spot stop 0"),
        ("spot-stop", "spot stop 120"),
        ("spot-terminate", "spot terminate 120"),
        ("state-pending", "other"),
        ("state-running", "running unknown"),
        ("state-stop", "stopping stop"),
        ("state-", "terminated terminate"),
        ("unknown", "other"),
    ];
    for name in sample_names() {
        let summary = match read(&sample(&name)) {
            Message::Notices(entries) => {
                let Notice { kind, fate, deadline, time, account, source, .. } = &entries[0].notice;
                assert_eq!((account.as_deref(), source), (Some("123456789012"), &Source::Queue), "{name}");
                let left = deadline.map(|deadline| format!(" {}", (deadline - *time).as_seconds()));
                format!("{kind} {fate}{}", left.unwrap_or_default())
            }
            Message::Other(_) => "other".into(),
            Message::Unconfirmed(topic) => topic,
            Message::Junk(_) => "junk".into(),
        };
        assert_eq!(summary, expected.iter().find(|(prefix, _)| name.starts_with(prefix)).unwrap().1, "{name}");
    }
}

#[test]
fn one_action_has_one_key_on_every_route_and_only_the_bare_one_is_direct() {
    let routes = ["direct", "sns", "eventbridge"].map(|route| only(&format!("asg-terminate-{route}")));
    for entry in &routes {
        assert_eq!((&entry.notice.key, &entry.notice.hook), (&routes[0].notice.key, &routes[0].notice.hook));
        assert_eq!(entry.token.as_deref(), Some("b30038a2-ebbe-487c-a4c3-83615a696be3"));
    }
    assert_eq!(routes.each_ref().map(|entry| entry.direct), [true, false, false]);
    assert_eq!(routes[0].notice.hook.as_ref().unwrap().metadata.as_deref(), Some(r#"{"cluster":"demo"}"#));
    assert!(routes[0].notice.key.starts_with("hook-node-drain-"));
    assert_ne!(routes[0].notice.key, only("asg-terminate-direct-minimal").notice.key);
    assert_ne!(key::hook("a_b", "token"), key::hook("a.b", "token"));
}

#[test]
fn events_are_keyed_by_their_own_time() {
    assert_eq!(only("spot-terminate"), only("spot-terminate-sns"));
    assert_eq!(only("spot-terminate").notice.key, "spot-20260310-140500");
    assert_eq!(only("state-shutting-down").notice.key, "shutting-down-20260310-140500");
    assert_eq!(only("state-terminated").notice.detail("state"), Some("terminated"));
}

#[test]
fn a_health_event_keeps_its_key_when_moved_or_closed() {
    let (planned, closed) = (only("health-retirement"), only("health-retirement-closed"));
    assert_eq!((&closed.notice.key, planned.withdrawn, closed.withdrawn), (&planned.notice.key, false, true));

    let mut moved = sample("health-retirement");
    moved["time"] = json!("2026-03-11T08:00:00Z");
    moved["detail"]["startTime"] = json!("Wed, 1 Apr 2026 02:00:00 GMT");
    let moved = entries(&moved).remove(0).notice;
    assert_eq!((&moved.key, moved.deadline), (&planned.notice.key, Some(time("2026-04-01T02:00:00Z"))));
    assert!(moved.time > planned.notice.time);
}

#[test]
fn an_end_of_support_is_no_maintenance() {
    let mut event = sample("health-reboot-several-entities");
    event["detail"]["eventTypeCode"] = "AWS_EC2_PLANNED_LIFECYCLE_EVENT".into();

    assert!(matches!(read(&event), Message::Other(what) if what.contains("PLANNED_LIFECYCLE")));
}

#[test]
fn a_health_event_yields_a_notice_for_each_instance_in_its_own_region() {
    let several = entries(&sample("health-reboot-several-entities"));
    assert_eq!(several.iter().map(|entry| entry.withdrawn).collect::<Vec<_>>(), [false, false, true]);
    assert_eq!(several[1].notice.instance_id, "i-0b2c3d4e5f6071829");
    assert_eq!(several[0].notice.window_end, several[0].notice.deadline.map(|start| start + Duration::hours(2)));
    assert_eq!(only("health-retirement-arn-entity").notice.instance_id, INSTANCE);
    assert_eq!(only("health-backup-other-region").notice.region.as_deref(), Some("us-west-2"));
}

#[test]
fn a_hook_from_an_input_transformer_needs_no_time_or_real_token() {
    let mut made = json!({"EC2InstanceId": INSTANCE, "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING"});
    let Entry { notice, token, .. } = entries(&made).remove(0);
    assert_eq!((notice.kind, notice.fate), (NoticeKind::TerminationHook, Fate::Terminate));
    assert_eq!((notice.time, token), (received(), None));

    made["LifecycleActionToken"] = json!("spot");
    assert_eq!(entries(&made)[0].token, None);
}

#[test]
fn junk_is_refused_with_its_cause() {
    assert!(junk("abcd").starts_with("not JSON"));
    assert!(junk("[]").starts_with("not a JSON object"));
    assert!(junk("{}").starts_with("neither"));
    for id in ["i-123", "i-0A1B2C3D4E5F60718", "../i-0a1b2c3d", "i-0a1b2c3d\n"] {
        let body = sample("spot-terminate").to_string().replace(&format!("\"{INSTANCE}\""), &json!(id).to_string());
        assert!(junk(&body).starts_with("instance-id is not an instance id"), "{id}");
    }
}

#[test]
fn size_nesting_and_instances_are_accepted_up_to_their_limits() {
    let spot = sample("spot-terminate").to_string();
    let padded = |size: usize| format!("{spot}{}", " ".repeat(size - spot.len()));
    assert!(matches!(parse(&padded(MAX_BYTES), received()), Message::Notices(_)));
    assert!(junk(&padded(MAX_BYTES + 1)).starts_with("larger than"));

    let nested = |levels: usize| format!("{{\"x\":{}{},{}", "[".repeat(levels - 1), "]".repeat(levels - 1), &spot[1..]);
    assert!(matches!(parse(&nested(MAX_DEPTH), received()), Message::Notices(_)));
    assert!(junk(&nested(MAX_DEPTH + 1)).starts_with("nested more than"));
    assert!(junk(&nested(100_000)).contains("recursion limit"));

    let naming = |count: usize| {
        let mut event = sample("health-retirement");
        event["detail"]["affectedEntities"] =
            (0..count).map(|n| json!({"entityValue": format!("i-{n:017x}")})).collect();
        event
    };
    assert_eq!(entries(&naming(MAX_INSTANCES)).len(), MAX_INSTANCES);
    assert!(junk(&naming(MAX_INSTANCES + 1).to_string()).starts_with("names more than"));
}

fn leaves(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Object(fields) => fields.values_mut().flat_map(leaves).collect(),
        Value::Array(items) => items.iter_mut().flat_map(leaves).collect(),
        leaf => vec![leaf],
    }
}

fn assert_fit_to_store(message: Message) {
    match message {
        Message::Notices(entries) => {
            assert!(!entries.is_empty());
            for entry in entries {
                let key = &entry.notice.key;
                assert!(key.len() <= 63 && key.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'-')), "{key}");
                assert!(is_instance_id(&entry.notice.instance_id));
                let stored = serde_json::to_string(&entry).unwrap();
                assert!(stored.len() < 10_000);
                assert_eq!(serde_json::from_str::<Entry>(&stored).unwrap(), entry);
            }
        }
        Message::Other(text) | Message::Unconfirmed(text) | Message::Junk(text) => {
            assert!(text.len() < 400 && !text.contains(char::is_control), "{text:?}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_sample_with_odd_fields_yields_only_what_is_fit_to_store(
        name in prop::sample::select(sample_names()),
        changes in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![
            "(?s).{0,40}".prop_map(Value::from),
            "[0-9]{4}-[01][0-9]-[0-3][0-9]T[0-2][0-9]:00:60(Z|\\+05:00)".prop_map(Value::from),
            prop::sample::select(vec![json!(null), json!(-1), json!([]), json!({}), json!("é".repeat(20_000))]),
        ]), 1..4),
    ) {
        let mut message = sample(&name);
        for (place, value) in changes {
            **place.get_mut(&mut leaves(&mut message)) = value;
        }
        assert_fit_to_store(read(&message));
    }

    #[test]
    fn any_text_is_answered_briefly(body in "(?s).{0,200}") {
        assert_fit_to_store(parse(&body, received()));
    }
}
