//! Auto Scaling lifecycle actions, whose fields are the same on every route.

use ebbtide_sdk::{Fate, Hook, Notice, NoticeKind};

use super::{Fields, Message, Parsed, key};
use crate::record::Entry;

/// Auto Scaling refuses a token of any other length. Without one, the instance id names the action.
const TOKEN_LENGTH: usize = 36;
/// Auto Scaling's own limit on `NotificationMetadata`, in characters.
const MAX_METADATA: usize = 4_000;

/// An EventBridge input transformer can dress any event up as a hook, so only instance and transition are required.
pub(super) fn parse(fields: Fields, base: Notice, direct: bool) -> Parsed {
    let hook = Hook {
        name: fields.name("LifecycleHookName")?,
        group: fields.name("AutoScalingGroupName")?,
        origin: fields.text("Origin"),
        destination: fields.text("Destination"),
        metadata: fields.raw("NotificationMetadata").map(|text| text.chars().take(MAX_METADATA).collect()),
        ..Hook::default()
    };
    let action = fields.text("Action");
    let (kind, fate) = match fields.text("LifecycleTransition").unwrap_or_default().as_str() {
        "autoscaling:EC2_INSTANCE_LAUNCHING" => (NoticeKind::LaunchHook, Fate::Unknown),
        "autoscaling:EC2_INSTANCE_TERMINATING" => (NoticeKind::TerminationHook, fate(&hook, action.as_deref())),
        other => return Err(format!("unknown LifecycleTransition `{other}`")),
    };
    let token = fields.raw("LifecycleActionToken");
    let notice = Notice {
        key: key::hook(&hook.name, token.unwrap_or(&key::timed(kind.as_str(), base.time))),
        instance_id: fields.instance_id("EC2InstanceId")?,
        kind,
        fate,
        hook: Some(hook),
        details: action.map(|action| ("action".into(), action)).into_iter().collect(),
        ..base
    };
    let usable = |token: &&str| token.len() == TOKEN_LENGTH && token.bytes().all(|byte| byte.is_ascii_graphic());
    Ok(Message::Notices(vec![Entry { token: token.filter(usable).map(Into::into), direct, ..notice.into() }]))
}

fn fate(hook: &Hook, action: Option<&str>) -> Fate {
    match (hook.destination.as_deref(), action) {
        (_, Some("ReplaceRootVolume")) => Fate::Reboot,
        (Some("WarmPool"), _) => Fate::Stop,
        (Some("EC2") | None, _) => Fate::Terminate,
        _ => Fate::Unknown,
    }
}
