//! Finds Nodes whose instance went without a notice, and gives each the notice that it missed.

use std::collections::HashMap;
use std::sync::Arc;

use ebbtide_sdk::{Fate, InstanceState, Notice, NoticeKind, Source};
use futures::future::join_all;
use tracing::{info, warn};

use super::{Adapters, AwsAdapters, Intake, Verdict};
use crate::clock;
use crate::config::Reaper;

/// In how many passes in a row EC2 must deny an instance. One "not found" is no proof.
const MISSES: u32 = 3;

pub async fn run(intake: &Arc<impl Intake>, aws: AwsAdapters<'_>, reaper: &Reaper) {
    let Adapters { nodes, drains, .. } = intake.adapters();
    let mut misses: HashMap<String, u32> = HashMap::new();
    loop {
        let members = nodes.mirror.all();
        let silent = members.iter().filter(|member| !member.ready).filter_map(|member| member.instance_id.clone());
        // A Drain that is still open watches its instance itself.
        let unattended =
            |id: &String| drains.mirror.get(id).is_none_or(|drain| drain.status().times.restored.is_some());
        let suspects: Vec<String> = silent.filter(unattended).collect();
        let found = join_all(suspects.iter().map(|id| aws.instances.look_up(id))).await;
        let earlier = std::mem::take(&mut misses);
        let mut room = reaper.max_per_pass;
        for (instance_id, found) in suspects.into_iter().zip(found) {
            let gone = match found {
                Ok(Some(instance)) => instance.state == InstanceState::Terminated,
                Ok(None) => {
                    *misses.entry(instance_id.clone()).or_insert(earlier.get(&instance_id).unwrap_or(&0) + 1) >= MISSES
                }
                Err(error) => {
                    warn!(instance = instance_id, %error, "the reaper cannot look an instance up");
                    false
                }
            };
            if gone && room > 0 {
                let (key, kind, fate) = ("reaped".into(), NoticeKind::Terminated, Fate::Terminate);
                let notice = Notice {
                    key,
                    instance_id,
                    kind,
                    fate,
                    source: Source::Reaper,
                    time: clock::now(),
                    ..Notice::default()
                };
                if intake.submit(notice.clone().into()).await == Verdict::Taken {
                    info!(instance = notice.instance_id, "the instance of a Node is gone");
                    room -= 1;
                }
            }
        }
        tokio::time::sleep(reaper.interval.into()).await;
    }
}
