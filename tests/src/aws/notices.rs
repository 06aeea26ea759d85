//! The messages that AWS sends, and the verbs that make it send them.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::autoscaling::group_arn;
use super::{ACCOUNT, Aws, LifecycleAction, REGION, Route, uuid};
use crate::{root, secs};

const SPOT_NOTICE: Duration = secs(120);
const SAMPLE_INSTANCE: &str = "i-0a1b2c3d4e5f60718";
const SAMPLE_TIME: &str = "2026-03-10T14:05:00Z";
const RFC_3339: &str = "%FT%TZ";
const HEALTH_DATE: &str = "%a, %-d %b %Y %T GMT";
pub(super) const METADATA_DATE: &str = "%-d %b %Y %T GMT";

/// The sample `tests/fixtures/events/NAME.json`, made about instance `id` and moved so that it happens now.
pub fn fixture(name: &str, id: &str) -> Value {
    fixture_at(name, id, Timestamp::now())
}

/// The same, happening at `time`. Its other dates keep their distance, and its ids depend on the instance alone.
pub fn fixture_at(name: &str, id: &str, time: Timestamp) -> Value {
    let path = root().join(format!("tests/fixtures/events/{}.json", name.trim_end_matches(".json")));
    let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let mut sample = text.replace(SAMPLE_INSTANCE, id).parse().expect("a JSON sample");
    let shift = SignedDuration::from_secs(time.as_second() - SAMPLE_TIME.parse::<Timestamp>().unwrap().as_second());
    rewrite(&mut sample, "", &mut |key, text| {
        if ["id", "MessageId", "RequestId", "LifecycleActionToken"].contains(&key) {
            let tail = id.get(id.len().saturating_sub(8)..).unwrap_or_default();
            return Some(format!("{}{tail}", text.get(..36 - tail.len())?));
        }
        if let Ok(date) = text.parse::<Timestamp>() {
            return Some((date + shift).to_string());
        }
        let date = jiff::fmt::rfc2822::parse(text).ok()?.timestamp() + shift;
        Some(date.strftime(if text.contains(',') { HEALTH_DATE } else { METADATA_DATE }).to_string())
    });
    sample
}

/// Offers every string to `change` with its key, those inside an SNS envelope's message too.
fn rewrite(value: &mut Value, key: &str, change: &mut dyn FnMut(&str, &str) -> Option<String>) {
    match value {
        Value::Object(fields) => fields.iter_mut().for_each(|(key, value)| rewrite(value, key, change)),
        Value::Array(items) => items.iter_mut().for_each(|value| rewrite(value, key, change)),
        Value::String(text) => match text.parse::<Value>() {
            Ok(mut inner) if key == "Message" => {
                rewrite(&mut inner, "", change);
                *text = inner.to_string();
            }
            _ => *text = change(key, text).unwrap_or_else(|| text.clone()),
        },
        _ => {}
    }
}

fn event(source: &str, kind: &str, resource: String, time: Timestamp, detail: Value) -> Value {
    json!({
        "version": "0", "id": uuid(), "source": source, "detail-type": kind, "account": ACCOUNT, "region": REGION,
        "time": time.strftime(RFC_3339).to_string(), "resources": [resource], "detail": detail,
    })
}

fn instance_event(kind: &str, id: &str, time: Timestamp, mut detail: Value) -> Value {
    detail["instance-id"] = id.into();
    event("aws.ec2", kind, format!("arn:aws:ec2:{REGION}:{ACCOUNT}:instance/{id}"), time, detail)
}

pub(super) fn state_change(id: &str, state: &str) -> Value {
    instance_event("EC2 Instance State-change Notification", id, Timestamp::now(), json!({"state": state}))
}

pub(super) fn topic_arn(name: &str) -> String {
    format!("arn:aws:sns:{REGION}:{ACCOUNT}:{name}")
}

/// The message for a lifecycle action, and the queue that it goes to.
pub(super) fn lifecycle(action: &LifecycleAction) -> Option<(&str, Value)> {
    let now = Timestamp::now();
    let stamp = now.strftime("%FT%T%.3fZ").to_string();
    let detail = json!({
        "LifecycleActionToken": action.token, "AutoScalingGroupName": action.group, "LifecycleHookName": action.hook,
        "EC2InstanceId": action.instance, "LifecycleTransition": action.settings.transition(),
        "Origin": action.passage.0, "Destination": action.passage.1,
    });
    let mut direct = json!({"Service": "AWS Auto Scaling", "Time": stamp, "RequestId": uuid(), "AccountId": ACCOUNT});
    crate::merge(&mut direct, detail.clone());
    Some(match &action.settings.route {
        Route::Direct(queue) => (queue, direct),
        Route::Sns(queue) => (
            queue,
            json!({
                "Type": "Notification", "MessageId": uuid(), "TopicArn": topic_arn(queue), "Timestamp": stamp,
                "Message": direct.to_string(),
            }),
        ),
        Route::EventBridge(queue) => {
            let kind = format!(
                "EC2 Instance-{} Lifecycle Action",
                if action.settings.launch { "launch" } else { "terminate" }
            );
            (queue, event("aws.autoscaling", &kind, group_arn(&action.group), now, detail))
        }
        Route::Nowhere => return None,
    })
}

/// Each verb puts a message on the usual queue and returns it, so that `send_raw` can repeat it.
impl Aws {
    fn announce(&self, message: Value) -> Value {
        self.send_raw(&message);
        message
    }

    /// Sends a [`fixture`]. One for a hook that has fired for this instance carries that action's token.
    pub fn send_fixture(&self, name: &str, id: &str) -> Value {
        let mut message = fixture(name, id);
        let mut hook = String::new();
        rewrite(&mut message, "", &mut |key, text| {
            if key == "LifecycleHookName" {
                hook = text.into();
            }
            None
        });
        if let Some(action) = self.latest_action(id, &hook) {
            rewrite(&mut message, "", &mut |key, _| (key == "LifecycleActionToken").then(|| action.token.clone()));
        }
        self.announce(message)
    }

    /// Warns that a spot instance goes in two minutes, and terminates it then.
    pub fn spot_warning(&self, id: &str) -> Value {
        self.late_spot_warning(id, SPOT_NOTICE)
    }

    /// A spot warning that arrives with only `left` to go (up to a second less, as events carry whole seconds).
    pub fn late_spot_warning(&self, id: &str, left: Duration) -> Value {
        self.state().transitions.push((Instant::now() + left, id.into(), "terminated"));
        let (time, detail) = (Timestamp::now() + left - SPOT_NOTICE, json!({"instance-action": "terminate"}));
        self.announce(instance_event("EC2 Spot Instance Interruption Warning", id, time, detail))
    }

    /// Sends a rebalance recommendation.
    pub fn rebalance(&self, id: &str) -> Value {
        self.announce(instance_event("EC2 Instance Rebalance Recommendation", id, Timestamp::now(), json!({})))
    }

    /// Moves an instance to an EC2 state, and says so.
    pub fn state_change(&self, id: &str, state: &'static str) -> Value {
        self.set_state(id, state);
        self.announce(state_change(id, state))
    }

    /// Announces a reboot for maintenance, in a window that opens after `starts_in` and stays open for `lasts`.
    pub fn maintenance(&self, id: &str, starts_in: Duration, lasts: Duration) -> Value {
        let date = |from_now: Duration| (Timestamp::now() + from_now).strftime(HEALTH_DATE).to_string();
        let code = "AWS_EC2_INSTANCE_REBOOT_MAINTENANCE_SCHEDULED";
        let mut message = fixture("health-retirement", id);
        let detail = json!({
            "eventTypeCode": code, "eventArn": format!("arn:aws:health:{REGION}::event/EC2/{code}/{code}_{}", uuid()),
            "communicationId": uuid(), "startTime": date(starts_in), "endTime": date(starts_in + lasts),
        });
        crate::merge(&mut message, json!({"id": uuid(), "detail": detail}));
        self.announce(message)
    }

    /// Closes a Health event that was sent before.
    pub fn close_maintenance(&self, announcement: &Value) -> Value {
        let (mut message, now) = (announcement.clone(), Timestamp::now());
        let updated = now.strftime(HEALTH_DATE).to_string();
        let detail = json!({"statusCode": "closed", "communicationId": uuid(), "lastUpdatedTime": updated});
        crate::merge(&mut message, json!({"id": uuid(), "time": now.strftime(RFC_3339).to_string(), "detail": detail}));
        self.announce(message)
    }
}
