//! Polling Auto Scaling for instances that wait on our hooks: instead of a queue, or as the backstop for a lost message.

use std::sync::Arc;

use ebbtide_core::notice::open_hooks;
use ebbtide_sdk::{Fate, Hook, Notice, NoticeKind, Source};
use futures::StreamExt;
use tracing::warn;

use super::{Adapters, AwsAdapters, Intake};
use crate::aws::AwsError;
use crate::aws::groups::{self, Action, Definition, Enrolment};
use crate::clock;
use crate::config::Poll;
use crate::record::Entry;

/// Waiting instances that are looked into at once.
const AT_ONCE: usize = 16;

pub async fn run(intake: &Arc<impl Intake>, aws: AwsAdapters<'_>, poll: &Poll) {
    loop {
        match aws.groups.all_enrolments().await {
            Ok(all) => {
                let waiting = futures::stream::iter(all.into_iter().filter(Enrolment::is_waiting));
                let look = async |waiting: Enrolment| {
                    if let Err(error) = look_into(intake, aws, &waiting).await {
                        warn!(instance = waiting.instance_id, %error, "cannot look into a waiting instance");
                    }
                };
                waiting.for_each_concurrent(AT_ONCE, look).await;
            }
            Err(error) => warn!(%error, "cannot poll Auto Scaling"),
        }
        tokio::time::sleep(poll.interval.into()).await;
    }
}

async fn look_into(intake: &Arc<impl Intake>, aws: AwsAdapters<'_>, waiting: &Enrolment) -> Result<(), AwsError> {
    let (Adapters { config, drains, .. }, instance) = (intake.adapters(), &waiting.instance_id);
    let hooks = aws.groups.hooks(&waiting.group).await?;
    for definition in hooks.iter().filter(|hook| groups::is_ours(config, hook, &hooks)) {
        let known = drains.mirror.get(instance).is_some_and(|drain| {
            let mut open =
                open_hooks(&drain.spec, &drain.status().notices).filter_map(|(_, entry)| entry.notice.hook.as_ref());
            open.any(|hook| hook.name == definition.name)
        });
        let Some(notice) = notice(waiting, definition).filter(|_| !known) else { continue };
        let hook = notice.hook.clone().unwrap_or_default();
        let Ok(entry) = intake.admit(Entry::from(notice)).await else { continue };
        // The instance may be waiting only for somebody else's hook. A heartbeat is the one way to tell.
        if config.dry_run || aws.groups.heartbeat(Action { instance, hook: &hook, token: None }).await? {
            intake.record(&entry).await;
        }
    }
    Ok(())
}

/// The notice that this hook would have sent, if an instance in this state can be waiting on it.
fn notice(waiting: &Enrolment, hook: &Definition) -> Option<Notice> {
    let (fate, origin, destination) = match (waiting.state.as_str(), hook.terminating) {
        ("Terminating:Wait", true) => (Fate::Terminate, "AutoScalingGroup", "EC2"),
        ("Warmed:Terminating:Wait", true) => (Fate::Terminate, "WarmPool", "EC2"),
        ("Warmed:Pending:Wait", true) => (Fate::Stop, "AutoScalingGroup", "WarmPool"),
        ("ReplacingRootVolume:Wait", true) => (Fate::Reboot, "AutoScalingGroup", "AutoScalingGroup"),
        ("Pending:Wait", false) => (Fate::Unknown, "EC2", "AutoScalingGroup"),
        ("Warmed:Pending:Wait", false) => (Fate::Unknown, "EC2", "WarmPool"),
        _ => return None,
    };
    let time = clock::now();
    Some(Notice {
        key: format!("hook-polled-{}", time.unix_millis()),
        instance_id: waiting.instance_id.clone(),
        kind: if hook.terminating { NoticeKind::TerminationHook } else { NoticeKind::LaunchHook },
        source: Source::Poll,
        time,
        fate,
        hook: Some(Hook {
            name: hook.name.clone(),
            group: waiting.group.clone(),
            origin: Some(origin.into()),
            destination: Some(destination.into()),
            ..Hook::default()
        }),
        ..Notice::default()
    })
}
